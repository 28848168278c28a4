"""Discrete profiling: the choice among background functions as one more nuisance parameter.

The method is that of Dauncey, Kenzie, Wardle and Davies, JINST 10 (2015) P04015.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Unpack

from hepfit.errors import HepfitError, choose, located
from hepfit.execution.run import RunOptions
from hepfit.inference.fits.fit import Estimate, Fit, fit_of
from hepfit.inference.fits.interval import Interval, interval_of
from hepfit.inference.fits.profile import Profile
from hepfit.likelihood.envelope import EnvelopeLikelihood
from hepfit.likelihood.problem import Problem, ProblemSource
from hepfit.model.channel import Channel
from hepfit.model.histogram import finite
from hepfit.model.parameter import Parameter
from hepfit.model.sample import refuse_repeats
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import Displayed, Table, formatted
from hepfit.workspace import Workspace, with_common_bins

MOST_MODELS = 1024
MOST_SHOWN = 6
"""Of the other models, in a fit's table."""


class Envelope(Displayed, ProblemSource):
    """Several models of the same data, among which each fit chooses. `hepfit.envelope` makes one.

    `workspaces` holds the models by name, and `penalty` is what each free parameter adds to a model's -2 ln L.
    `parameters` holds those that all models share: the signal's, and the constrained ones.
    """

    def __init__(self, workspaces: Mapping[str, Workspace], penalty: float) -> None:
        self.workspaces = dict(zip(workspaces, with_common_bins(list(workspaces.values())), strict=True))
        self.penalty = penalty
        self._first = first = next(iter(self.workspaces.values()))
        signals = set().union(*(sample.parameter_names() for sample in first.model.samples if first.is_signal(sample)))
        self.parameters: dict[str, Parameter] = {
            name: parameter
            for name, parameter in first.parameters.items()
            if (name in signals or parameter.constraint) and all(name in ws.parameters for ws in workspaces.values())
        }
        """Those that all the models share: the signal's, and the constrained ones."""

    @property
    def poi(self) -> str | None:
        """The name of the parameter of interest."""
        return self._first.poi

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The channels of the first model."""
        return self._first.channels

    @cached_property
    def likelihood(self) -> EnvelopeLikelihood:
        """The likelihood, whose -2 ln L is the lowest among the models once their penalties are added."""
        return EnvelopeLikelihood(
            {name: ws.likelihood for name, ws in self.workspaces.items()}, [*self.parameters], self.penalty
        )

    @cached_property
    def problem(self) -> Problem:
        """The likelihood with its data, starts and bounds, as fits and tests use it."""
        return Problem.of(self.likelihood)

    def mapped(self, change: Callable[[Workspace], Workspace]) -> "Envelope":
        """A new envelope, in which `change` has been applied to the workspace of every model."""
        return Envelope({name: change(workspace) for name, workspace in self.workspaces.items()}, self.penalty)

    def fix(self, values: Mapping[str, float] | None = None, /, **named: float) -> "Envelope":
        """A new envelope, in which these parameters are held at these values in every model."""
        return self.mapped(lambda workspace: workspace.fix(values, **named))

    def table(self) -> Table:
        """A table of the models and their penalties."""
        penalties = self.likelihood.penalties
        rows = [[name, formatted(penalty, "g")] for name, penalty in zip(self.workspaces, penalties, strict=True)]
        return Table("Envelope", rows, ["model", "penalty"])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EnvelopeFit(Fit):
    """The fit of an envelope, with the parameters of the model that fits best.

    The error of a parameter of interest is half the length of its interval over the whole envelope, so it includes
    the choice of model.
    """

    function: str
    """The name of the model that fits best."""
    twice_delta_nll: Mapping[str, float]
    """How far each model's lowest -2 ln L, with its penalty, lies above that of the best model."""
    _envelope: Problem
    _shared: Collection[str]
    """The parameters that all models have."""

    def interval(self, name: str) -> Interval:
        """The one-sigma profile interval of a parameter, over the whole envelope if all models share it."""
        if name in self._shared and name not in self._intervals:
            self._intervals[name] = interval_of(Profile(self._envelope, self._envelope.free_index(name)))
        choose("parameter", name, self._solved.index)  # a formula would be profiled in the best model alone
        return super().interval(name)

    def __getitem__(self, name: str) -> Estimate:
        estimate = super().__getitem__(name)
        if name not in self._measured():
            return estimate
        half_length = self.interval(name).error
        return replace(estimate, error=2 * half_length if estimate.at_bound else half_length)

    def _table(self) -> Table:
        rises = sorted((rise, name) for name, rise in self.twice_delta_nll.items() if name != self.function)
        others = ", ".join(f"{name} +{rise:.1f}" for rise, name in rises[:MOST_SHOWN])
        table = super()._table()
        rows = [*table.rows, ["best model", f"{self.function} ({others})"]]
        return replace(table, title="Fit of an envelope", rows=rows, shown={*(table.shown or ()), len(table.rows)})


def envelope_fit(problem: Problem, seed: int, **run: Unpack[RunOptions]) -> EnvelopeFit:
    """The fit of the best model, with the envelope's intervals."""
    likelihood = problem.likelihood
    assert isinstance(likelihood, EnvelopeLikelihood)
    least = problem.minimise()
    chosen = round(least.point[-1])
    best = fit_of(likelihood.problem_of_member(problem, chosen, least.point), seed, **run)
    if least.failure:
        best = replace(best, valid=False, reason=least.failure, warnings=(f"the fit is not valid: {least.failure}",))
    rises = {
        likelihood.labels[round(each.point[-1])]: each.twice_nll - least.twice_nll for each in (least, *least.others)
    }
    return EnvelopeFit(
        **best.fields(),
        function=likelihood.labels[chosen],
        twice_delta_nll=rises,
        _envelope=problem,
        _shared=likelihood.shared,
    )


def _with_each_choice(workspace: Workspace, functions: Sequence[str | Shape]) -> dict[str, Workspace]:
    """By the functions' names, in the order of the channels."""
    channels = [channel.name for channel in workspace.channels]
    if len(functions) ** len(channels) > MOST_MODELS:
        raise HepfitError(
            f"{len(functions)} functions in each of {len(channels)} channels are over {MOST_MODELS} models; "
            "give those that matter as {name: workspace.with_background(...)}"
        )
    workspaces = {}
    for choice in product(functions, repeat=len(channels)):
        name = " & ".join(map(str, choice))
        with located(f"function {name!r}"):
            workspaces[name] = workspace.with_background(dict(zip(channels, choice, strict=True)))
    return workspaces


@checks_options
def envelope(
    workspace: Workspace | Mapping[str, Workspace],
    functions: Sequence[str | Shape] | None = None,
    *,
    penalty: float = 1.0,
) -> Envelope:
    """Let the fit choose among several background functions, so that errors and limits include that choice.

    The method is called discrete profiling. The envelope's -2 ln L is the lowest of its models', after `penalty` has
    been added for each free parameter. `fit`, `interval`, `scan`, `significance`, `exclusion`, `upper_limit` and
    `mass_scan` take the result in place of a workspace.

    Each channel chooses its own function, so the models are all combinations, of which there may be up to 1,024. To
    have fewer, make them with `ws.with_background`, which takes one function or `{channel: function}`.

    Args:
        workspace: a workspace, or `{name: workspace}` if you have made the models yourself.
        functions: the names, formulas or shapes that replace the backgrounds of a single workspace.
        penalty: what each free parameter adds to a model's -2 ln L.

    Example:
        >>> data = [1000, 607, 368, 223, 135, 82], [1, 2, 3, 4, 5, 6, 7]
        >>> ws = hepfit.Workspace(data=data, signal=hepfit.Shape("gaussian", mass=4, sigma=0.5, events=50))
        >>> hepfit.fit(hepfit.envelope(ws, ["exponential", "power_law"])).function
        'exponential'
    """
    if finite(penalty, "the penalty") < 0:
        raise HepfitError(f"the penalty cannot be negative, as {penalty:g} is")
    if isinstance(workspace, Workspace) and isinstance(functions, list | tuple) and functions:
        refuse_repeats([str(function) for function in functions], "the function")
        return Envelope(_with_each_choice(workspace, functions), penalty)
    if functions is None and isinstance(workspace, Mapping) and {type(ws) for ws in workspace.values()} == {Workspace}:
        return Envelope(workspace, penalty)
    raise HepfitError("an envelope takes a Workspace and a list of functions, or {name: Workspace}")
