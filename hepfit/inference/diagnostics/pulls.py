"""How far a fit moves and constrains its nuisance parameters, and how they are correlated."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import combinations

import numpy as np

from hepfit.errors import HepfitError, listing, suggestion
from hepfit.inference.diagnostics.bin_parameters import BinParameters, bin_parameters_of, in_words
from hepfit.inference.fits.fit import Estimate, Fit
from hepfit.inference.fits.fitting import fit_to_data
from hepfit.inference.fits.formulas import Measurable, measurable_of
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.envelope import EnvelopeLikelihood
from hepfit.likelihood.problem import Problem, ProblemSource, problem_of
from hepfit.model.histogram import finite
from hepfit.model.parameter import AssumedBounds, width_at
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, formatted, number, phrase, plain, with_error

MOST_ROWS = 15
MOST_CORRELATED = 40
FEW_PARAMETERS = 12
"""Up to this many, the correlations of all are shown."""
MANY_PARAMETERS = 1000
"""With more, the covariance's columns of per-bin parameters are not looked through."""
LARGE_PULL = 2.0
ON_ASIMOV_DATA = "some bins are blinded or have no data, so this is for Asimov data"
UNCONSTRAINED = 0.9999
"""Where the fitted error is this share of the auxiliary one, the data say nothing and a shift has no significance."""


@dataclass(frozen=True)
class Pull(Estimate):
    """A fitted parameter beside its constraint. The last three fields are `None` for a free factor."""

    pull: float | None
    """(value - auxiliary measurement) / its error."""
    constraint: float | None
    """The fitted error over the auxiliary one."""
    significance: float | None
    """The shift over its own expected spread, sqrt(auxiliary error^2 - fitted error^2)."""

    def to_dict(self) -> dict[str, object]:
        return dict(plain(asdict(self)))

    def describe(self) -> str:
        if self.pull is None or self.constraint is None:
            return phrase("free: {free_factor}", free_factor=self.cell())
        return with_error(self.pull, self.constraint)


def valid_fit(source: ProblemSource) -> Fit:
    """The fit of a workspace, or the fit that was given; it must have a covariance."""
    problem = problem_of(source)
    if isinstance(problem.likelihood, EnvelopeLikelihood):
        raise HepfitError("an envelope has no single set of parameters; take one of its `workspaces`")
    fit = source if isinstance(source, Fit) else fit_to_data(problem)
    fit.inverse  # noqa: B018  (raises unless the fit is valid)
    return fit


def fit_of_the_measurement(source: ProblemSource, poi: str | None) -> Fit:
    """A valid fit, free of a bound at 0 that a model file did not state.

    Blinded data are replaced by Asimov data with the nominal signal, fitted to the remaining bins.
    """
    given = problem_of(source)
    given.require_data()
    measured = {*measurable_of(given, poi).parameters, *(given.index[name] for name in given.pois)}
    problem = _without_assumed_bounds(given, measured)
    if problem.is_complete:
        return valid_fit(source if problem is given else problem)
    names = [name for name in problem.pois or [poi] if name in problem.index]
    pois = {name: problem.parameters[problem.index[name]].signal for name in names if name}
    pois = {name: value for name, value in pois.items() if not problem.bounds.held[problem.index[name]]}
    truth = fit_with(problem, pois).required("the fit of the bins that have data").point
    fit = valid_fit(problem.with_data(problem.asimov(truth)).starting(truth))
    note = f"{ON_ASIMOV_DATA} with {', '.join(f'{name} = {value:g}' for name, value in pois.items())}"
    return replace(fit, warnings=(note, *fit.warnings))


def fit_with(problem: Problem, values: Mapping[str, float]) -> Minimum:
    """With these parameters held."""
    indices, start = [problem.index[name] for name in values], problem.start.copy()
    start[indices] = list(values.values())
    return problem.holding(*indices).minimise(start)


def _without_assumed_bounds(problem: Problem, indices: Iterable[int]) -> Problem:
    for index in indices:
        if isinstance(problem.parameters[index].bounds, AssumedBounds):
            problem = problem.bounding(index, -math.inf, problem.bounds.upper[index])
    return problem


def rests_on_bound(fit: Fit, index: int) -> bool:
    """Whether a parameter ends on a bound of its own, rather than where a yield reaches zero."""
    bounds = fit.solved.bounds
    return not bounds.lower[index] < fit.point[index] < bounds.upper[index]


def bound_warnings(fit: Fit, target: Measurable, hidden: str) -> tuple[str, ...]:
    """Where a bound or an empty bin keeps a parameter that is measured from moving."""
    index = next((each for each in target.parameters if fit[fit.solved.names[each]].at_bound), None)
    if index is None:
        return ()
    name = fit.solved.names[index]
    remedy = "use `asimov` data"
    if rests_on_bound(fit, index):
        remedy = f"widen its bounds with `configure`, or {remedy}"
    return (f"{name!r} rests on a bound, which can hide {hidden}, so a zero here is no result; {remedy}",)


def signed(shift: float, error: float, at_bound: bool) -> str:
    """A shift, with the decimals that show three digits of the error. A zero that is due to a bound is not shown."""
    decimals = 3
    if 0 < error < math.inf:
        decimals = max(2 - math.floor(math.log10(error)), 0)
    if at_bound and round(shift, decimals) == 0:
        return "(bound)"
    return formatted(shift, f"+z.{decimals}f")


def unit_vector(fit: Fit, index: int) -> Array:
    vector = np.zeros(len(fit.point))
    vector[index] = 1.0
    return vector


def covariances_with(fit: Fit, index: int) -> Array:
    """One parameter's column of the covariance, without forming the rest."""
    return fit.inverse.times(unit_vector(fit, index))


def gradient_of(fit: Fit, target: Measurable) -> Array:
    return target.gradient(fit.point, fit.inverse) if target.index is None else unit_vector(fit, target.index)


def pull_of(fit: Fit, name: str) -> Pull:
    estimate = fit[name]
    prior = fit.likelihood.parameters[fit.likelihood.index[name]].constraint
    if prior is None:
        return Pull(**vars(estimate), pull=None, constraint=None, significance=None)
    width = width_at(prior, estimate.value)
    pull = (estimate.value - prior.centre) / width
    constraint = estimate.error / width
    significance = pull / math.sqrt(1 - constraint**2) if constraint < UNCONSTRAINED else None
    return Pull(**vars(estimate), pull=pull, constraint=constraint, significance=significance)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Pulls(Result):
    """How far a fit has moved and narrowed each parameter. `hepfit.pulls` returns it.

    `pulls[name]` has the fitted `.value` and `.error`, and three fields that compare them with the parameter's
    auxiliary measurement, which is the centre and the width of its constraint:

    - `.pull` is the shift from the centre, in units of the width.
    - `.constraint` is the fitted error over the width.
    - `.significance` is the shift over its own expected spread. It is `None` if the data do not narrow the error.

    All three are `None` for a free factor, which has no constraint.
    """

    parameters: dict[str, Pull]
    """The pull of every parameter that is not fixed, by its name."""
    _per_bin: BinParameters

    def __getitem__(self, name: str) -> Pull:
        if name not in self.parameters:
            raise HepfitError(f"{name!r} is no free parameter; {suggestion(name, self.parameters)}")
        return self.parameters[name]

    def _table(self) -> Table:
        def size(parameter: Pull) -> float:
            """Free factors come first."""
            return math.inf if parameter.pull is None else abs(parameter.pull)

        ranked = sorted(self.parameters.values(), key=size, reverse=True)
        rows = [[in_words(p.name, self._per_bin), p.describe(), number(p.significance, 2)] for p in ranked]
        return Table("Pulls", rows, ["parameter", "pull", "significance"], shown=range(MOST_ROWS))


@checks_options
def pulls(workspace: ProblemSource) -> Pulls:
    """Find how far the fit moves each parameter from the centre of its constraint, and how much it narrows its error.

    Per-bin factors, such as those for MC statistics, are treated like all others. A warning names the parameters that
    are pulled by over two sigma. On a blinded workspace the fit uses the remaining bins.

    Args:
        workspace: a workspace, or its fit.

    Example:
        >>> systematics = {"jes": {"background": 0.1}}
        >>> ws = hepfit.Workspace(data=[130, 440], signal=[25, 0], background=[100, 400], systematics=systematics)
        >>> jes = hepfit.pulls(ws)["jes"]
        >>> round(jes.pull, 2), round(jes.constraint, 2)
        (0.8, 0.46)
    """
    fit = valid_fit(workspace)
    found = {}
    for name in fit:
        pull = pull_of(fit, name)
        if not pull.fixed:
            found[name] = pull
    warnings = fit.warnings
    far = [name for name, pull in found.items() if pull.pull is not None and abs(pull.pull) > LARGE_PULL]
    if far:
        warnings += (f"the data pull {listing(far)} by over {LARGE_PULL:g} sigma; check the model",)
    return Pulls(parameters=found, _per_bin=bin_parameters_of(fit.likelihood), warnings=warnings).announced()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Correlations(Result):
    """The correlations between a fit's most correlated parameters. `hepfit.correlations` returns it."""

    names: tuple[str, ...]
    """The parameters that were kept, in the order of the matrix."""
    matrix: Array
    """Their correlation coefficients."""
    _per_bin: BinParameters

    def _table(self) -> Table:
        pairs = sorted(combinations(range(len(self.names)), 2), key=lambda pair: -abs(self.matrix[pair]))
        rows = [[self.names[i], self.names[j], formatted(self.matrix[i, j], "+.2f")] for i, j in pairs]
        return Table("Largest correlations", rows, ["parameter", "with", "correlation"], shown=range(MOST_ROWS))


def _correlations_with(fit: Fit, errors: Array, index: int) -> Array:
    """One parameter's with all; 0 for those without an error."""
    return np.asarray(covariances_with(fit, index) / errors[index] / np.where(errors, errors, 1))


def _strongest_correlations(fit: Fit, errors: Array, free: list[int]) -> Array:
    """The size of each parameter's largest correlation with another."""
    probes = free
    if len(free) > MANY_PARAMETERS:
        # Per-bin parameters are correlated through the others, so the others' columns show all that matters.
        probes = [index for index in free if fit.solved.names[index] not in fit.likelihood.bin_modifiers]
    strongest = np.zeros(len(errors))
    for index in probes:
        sizes = np.abs(_correlations_with(fit, errors, index))
        sizes[index] = 0.0
        strongest = np.maximum(strongest, sizes)
        strongest[index] = max(strongest[index], sizes.max())
    return strongest


@checks_options
def correlations(workspace: ProblemSource, *, threshold: float = 0.2) -> Correlations:
    """Find the largest correlations between the fitted parameters.

    It keeps the parameters of interest and those most correlated with any other, 40 at most.
    `fit.covariance.correlation()` has them all. On a blinded workspace the fit uses the remaining bins.

    Args:
        workspace: a workspace, or its fit.
        threshold: if there are more than 12 free parameters, those with no correlation of this size are left out.

    Example:
        >>> ws = hepfit.Workspace(data=[130], signal=[25], background=[100], systematics={"jes": {"background": 0.1}})
        >>> found = hepfit.correlations(ws)
        >>> found.names, round(float(found.matrix[0, 1]), 2)
        (('mu', 'jes'), -0.66)
    """
    fit = valid_fit(workspace)
    threshold = finite(threshold, "the threshold")
    problem = fit.solved
    errors = np.sqrt(fit.inverse.variances)
    free = np.flatnonzero(errors > 0).tolist()
    strongest = _strongest_correlations(fit, errors, free)
    for poi in problem.pois:
        strongest[problem.index[poi]] = 2.0  # above any correlation, so that it is kept

    kept = sorted(free, key=lambda index: -strongest[index])[:MOST_CORRELATED]
    if len(free) > FEW_PARAMETERS:
        kept = [index for index in kept if strongest[index] >= threshold]
    kept.sort()
    matrix = np.empty((len(kept), len(kept)))
    for line, index in enumerate(kept):
        matrix[line] = _correlations_with(fit, errors, index)[kept]
    names = tuple(problem.names[index] for index in kept)
    per_bin = bin_parameters_of(fit.likelihood)
    return Correlations(names=names, matrix=matrix, _per_bin=per_bin, warnings=fit.warnings).announced()
