"""Model recovery: which model toys choose, and how well each model finds the signal strength in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, choose, listing, located, shown
from hepfit.execution.memory import require_memory
from hepfit.execution.run import Run, RunOptions
from hepfit.inference.hypothesis_tests.calculators.outcomes import TIE
from hepfit.inference.toys import checked_toys, seed_of
from hepfit.likelihood.problem import Problem
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, phrase, with_error
from hepfit.studies.backgrounds.cross_fits import STREAM, CrossFits, cross_fits, measures
from hepfit.studies.backgrounds.toy_pulls import HEADER, PULLS, ToyPulls, fraction_error, pulls_of
from hepfit.studies.backgrounds.truth import rules_by_model, true_points
from hepfit.studies.linearity import require_linear_signal
from hepfit.workspace import Workspace, with_common_bins

MODEL_CRITERIA = {"likelihood": "likelihood", "aic": "AIC", "bic": "BIC (n = events)", "bic_bins": "BIC (n = bins)"}
MOST_FAILURES = 0.05
"""With a larger share of one model's toys undecided, the result is not valid."""
SAME_EDGE = 1e-3
"""Two models' edges are the same if they lie within this fraction of the narrowest bin."""
NUMBERS_PER_FIT = 10
"""Roughly how many numbers are in memory for each toy and fitted model."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Recovery(Result):
    """The result of `recovery`: which model the toys choose, and how well each model measures the signal in them.

    Arrays follow the order of `models`, and their first index is the model that generated the toys. The result is not
    valid if more than 5% of one model's toys are `failures`.

    `plot()` draws the confusion matrix, and `plot(show="pulls")` the pulls. `plot(show="landscapes")` draws the ln L
    of one fit against that of another for up to 1,000 toys, with a row for each generating model. With more than three
    models, all toys share one panel for each pair of fits, and `generated=name` shows only one model's toys.
    """

    models: tuple[str, ...]
    """The names of the models, in the order given."""
    criterion: str
    """The criterion by which each toy chose a model."""
    confusion: Array
    """The fraction of the toys of each model (row) that choose each model (column). Failures count in no column."""
    confusion_error: Array
    """The binomial errors of `confusion`."""
    ties: NDArray[np.int64]
    """How many of each model's toys have best scores within 1e-6. Such a toy is shared equally among those models."""
    failures: NDArray[np.int64]
    """How many of each model's toys choose no model, because a fit failed or no model allows them."""
    free_parameters: tuple[int, ...]
    """Each model's number of free parameters without a constraint, which the criteria and the envelope charge for."""
    poi: str | None
    """The name of the signal strength, or `None` if no model has a free one."""
    pull: str
    """The kind of pull."""
    pulls: Mapping[str, Mapping[str, ToyPulls]]
    """`pulls[generated][fitted]` has the pull, bias and coverage, for each fitted model whose `poi` is free."""
    envelope: Mapping[str, ToyPulls]
    """`envelope[generated]` has the same for the envelope, with a penalty of 1 for each free parameter."""
    envelope_models: tuple[str, ...]
    """The names of the models in the envelope."""
    truth: Mapping[str, Mapping[str, float]]
    """The true parameter values of each model. For a parameter that varies from toy to toy, this is its mean."""
    bins: int
    """The number of bins that are fitted."""
    toys: int
    """The number of toys drawn from each model."""
    seed: int
    """The seed of the toys."""
    _cross_fits: CrossFits

    @property
    def failed_toys(self) -> int:
        """The sum of `failures` over all models."""
        return int(self.failures.sum())

    @property
    def landscapes(self) -> dict[str, Array]:
        """For each generating model, the ln L of every fit, with a row for each toy and a column for each fitted model.

        It is relative to a model that matches every bin exactly. Toys among the `failures` are left out. A toy that a
        model forbids has minus infinity in that column.
        """
        landscapes = {}
        for name, twice_nll in zip(self.models, self._cross_fits.fits.free, strict=True):
            landscapes[name] = -0.5 * twice_nll[_decided(twice_nll)]
        return landscapes

    def by(self, criterion: str) -> Self:
        """The result for the same toys if they choose their model by another criterion."""
        choices = _choices(self._cross_fits, self.free_parameters, self.bins, criterion)
        return replace(self, criterion=criterion, **choices._asdict())

    def _row(self, fitted: str, chosen: str, pulls: ToyPulls | None = None) -> list[str]:
        row = [fitted, chosen]
        if pulls is not None:
            row += pulls.row()
        elif self.pulls:
            row += ["" for _ in HEADER]
        return row

    def _rows_of(self, generated: int) -> list[list[str]]:
        """Of one model's toys."""
        source = self.models[generated]
        pulls = self.pulls.get(source, {})
        rows = []
        for fitted, name in enumerate(self.models):
            chosen = with_error(self.confusion[generated, fitted], self.confusion_error[generated, fitted])
            rows.append(self._row(name, chosen, pulls.get(name)))
        if source in self.envelope:
            rows.append(self._row("(envelope)", "", self.envelope[source]))
        if self.ties[generated]:
            rows.append(self._row("(ties, shared)", phrase("{toys} toys", toys=number(self.ties[generated]))))
        if self.failures[generated]:
            rows.append(self._row("(failures)", phrase("{toys} toys", toys=number(self.failures[generated]))))
        return rows

    def _table(self) -> Table:
        rows = []
        for generated, source in enumerate(self.models):
            first, *others = self._rows_of(generated)
            rows.append([source, *first])
            rows += [["", *row] for row in others]
        title = (
            f"Model recovery by {MODEL_CRITERIA[self.criterion]}: {self.toys:,} toys a model, "
            f"{self.ties.sum()} tied and {self.failed_toys} failed"
        )
        header = ["generated", "fitted", "chosen"]
        if self.pulls:
            title += f"; pulls of {self.poi}"
            header += HEADER
        return Table(title, rows, header)


class _ModelChoices(NamedTuple):
    """The fields of a `Recovery` that depend on the criterion."""

    confusion: Array
    confusion_error: Array
    ties: NDArray[np.int64]
    failures: NDArray[np.int64]


def _decided(twice_nll: Array) -> NDArray[np.bool_]:
    """Whether each toy can choose: no model's fit failed, and some model allows it."""
    return np.asarray(np.isfinite(twice_nll.min(axis=-1)))


def _price(criterion: str, events: Array, bins: int) -> float | Array:
    """What a free parameter adds to -2 ln L."""
    if criterion == "likelihood":
        return 0.0
    if criterion == "aic":
        return 2.0
    if criterion == "bic":
        return np.asarray(np.log(np.maximum(events, 1))[..., None])
    return float(np.log(bins))


def _choices(table: CrossFits, free_parameters: Sequence[int], bins: int, criterion: str) -> _ModelChoices:
    """The axes of the arrays are the generating model, the toy and the fitted model."""
    choose("criterion", criterion, MODEL_CRITERIA)
    scores = table.fits.free + _price(criterion, table.events, bins) * np.array(free_parameters)
    decided = _decided(table.fits.free)
    is_best = (scores <= scores.min(axis=2, keepdims=True) + TIE) & decided[..., None]
    best_models = is_best.sum(axis=2)
    shares = is_best / np.maximum(best_models, 1)[..., None]
    confusion = shares.mean(axis=1)
    return _ModelChoices(
        confusion=confusion,
        confusion_error=fraction_error(confusion, toys=decided.shape[1]),
        ties=(best_models > 1).sum(axis=1),
        failures=(~decided).sum(axis=1),
    )


def _have_same_bins(ours: Workspace, theirs: Workspace) -> bool:
    """The name of an only channel does not matter."""
    if len(ours.channels) != len(theirs.channels):
        return False
    for our, their in zip(ours.channels, theirs.channels, strict=True):
        if len(ours.channels) > 1 and our.name != their.name:
            return False
        tolerance = SAME_EDGE * np.diff(our.edges).min()
        if our.bins != their.bins or not np.allclose(our.edges, their.edges, rtol=0, atol=tolerance):
            return False
    return True


def _problems(models: object) -> dict[str, Problem]:
    if not isinstance(models, Mapping) or not models:
        raise HepfitError(
            f"recovery takes workspaces by name, as in {{'flat': ws1, 'linear': ws2}}, not {models!r:.60}"
        )
    for name, workspace in models.items():
        if not isinstance(name, str) or not isinstance(workspace, Workspace):
            raise HepfitError(f"model {name!r} must be a Workspace under a name that is text, not {shown(workspace)}")
    workspaces = dict(zip(models, with_common_bins(list(models.values())), strict=True))
    first = next(iter(workspaces))
    problems: dict[str, Problem] = {}
    for name, workspace in workspaces.items():
        if not _have_same_bins(workspace, workspaces[first]):
            raise HepfitError(
                f"models {first!r} and {name!r} have different bins, so they cannot fit the same toy; "
                "give all the same channels, in the same order, and the same edges"
            )
        with located(f"model {name!r}"):
            problems[name] = workspace.problem
    return problems


def _signal_strength(poi: str | None, problems: Mapping[str, Problem]) -> str | None:
    """The given parameter, or else the first parameter of interest that a model leaves free."""
    free = []
    for problem in problems.values():
        candidates = problem.pois if poi is None else problem.names
        free += [name for name in candidates if measures(problem, name)]
    if poi is None:
        return free[0] if free else None
    choose("free parameter", poi, free)
    return poi


def _envelope_models(envelope: object, measuring: Sequence[str]) -> tuple[str, ...]:
    if envelope is False:
        return ()
    if envelope is True:
        return tuple(measuring) if len(measuring) > 1 else ()
    if not isinstance(envelope, list | tuple):
        raise HepfitError(f"envelope must be True, False or a list of the models' names, not {envelope!r:.60}")
    for name in envelope:
        choose("model with a free signal strength, in envelope", name, measuring)
    return tuple(name for name in measuring if name in envelope)


def _truths(truth: object, problems: Mapping[str, Problem], poi: str | None, toys: int, seed: int) -> dict[str, Array]:
    """Each model's true points. Without a rule, a free signal strength is 0."""
    truths = {}
    for index, (name, rules) in enumerate(rules_by_model(truth, problems).items()):
        problem = problems[name]
        if poi is not None and poi in problem.pois and measures(problem, poi):
            rules.setdefault(poi, problem.parameters[problem.index[poi]].background)
        with located(f"model {name!r}"):
            truths[name] = true_points(problem, rules, toys, np.random.default_rng([seed, STREAM, index]))
    return truths


def _require_slope_at_truth(problems: Mapping[str, Problem], truths: Mapping[str, Array], poi: str) -> None:
    """Where the prediction has no slope, as kappa^2 has none at 0, a fit cannot start and a pull has no sign."""
    has_truth_of_zero = any(
        poi not in problem.index or not truths[name][:, problem.index[poi]].any() for name, problem in problems.items()
    )
    for name, problem in problems.items():
        if has_truth_of_zero and measures(problem, poi) and problem.is_flat_at_zero(problem.index[poi]):
            with located(f"model {name!r}"):
                require_linear_signal(problem, f"give every model a `truth` of {poi} other than 0, or a plain factor")


def _failure_warning(source: str, failures: int, twice_nll: Array, models: Sequence[str]) -> str:
    """`twice_nll` is of the source's toys, by toy and fitted model."""
    culprits = [name for fitted, name in enumerate(models) if np.isnan(twice_nll[:, fitted]).any()]
    return f"{failures} toys of {source!r} choose no model: fits by {listing(culprits or models)} failed"


@checks_options
def recovery(
    models: Mapping[str, Workspace],
    *,
    toys: int = 1000,
    criterion: str = "aic",
    truth: Mapping[str, object] | str | None = None,
    envelope: bool | Sequence[str] = True,
    pull: str = "profile",
    poi: str | None = None,
    rng: int | np.random.Generator | None = None,
    **run: Unpack[RunOptions],
) -> Recovery:
    """Draw toys from each of several models, and fit every toy with all of them.

    This shows whether data can tell the models apart, and what a wrong model does to the signal strength. By default
    the toys have no signal, and the other parameters are the model's fit to its data at a signal strength of 0. A
    blinded workspace is fitted to its remaining bins, and one without data keeps its starting values.

    Args:
        models: `{name: workspace}`. All need the same bins. They need no data, signal strength or free parameter.
        toys: how many toys to draw from each model.
        criterion: how a toy chooses its model. It takes the lowest -2 ln L after a price is added for each free
            parameter without a constraint. The price is 2 for "aic", ln(the toy's events) for "bic", ln(bins) for
            "bic_bins", and 0 for "likelihood", which always favours the larger of two nested models.
        truth: the true parameter values. `{"mu": 1}` sets a value in every model that has the parameter, and the
            others are fitted with it held. A range such as `(0, 2)` draws a uniform value for each toy, and an object
            with `rvs`, such as `scipy.stats.norm(1, 0.1)`, draws from that distribution. "covariance" draws the
            fitted parameters from the fit's covariance, cut off at their bounds; beside other rules, write
            `{"mu": 1, "*": "covariance"}`. `{model: rules}` overrides the common rules for one model. A true signal
            strength of 0 is refused if the prediction has no slope there, as with `mu = kappa^2`.
        envelope: the names of the models in the envelope, or `False` for none. By default it has all models with a
            free signal strength.
        pull: "profile" is sign(estimate - truth) sqrt(-2 ln L(truth) / L(best)). "hessian" is estimate - truth,
            divided by the error of the toy's fit. "fisher" takes that error from the expected Hessian. The last two
            are several times slower, and give no pull for a toy whose estimate is on a bound.
        poi: the signal strength; by default the first free parameter of interest.
        rng: a seed or a numpy generator. If it is left out, a fixed seed is used.
        executor, checkpoint, progress: as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=([1000, 607, 368, 223, 135, 82], [1, 2, 3, 4, 5, 6, 7]))
        >>> models = {name: ws.with_background(name) for name in ("exponential", "power_law")}
        >>> hepfit.recovery(models, toys=100).confusion.round(1).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    problems = _problems(models)
    toys = checked_toys(toys)
    seed = seed_of(rng)
    runner = Run(**run)
    require_memory(NUMBERS_PER_FIT * toys * len(problems) ** 2, f"{toys:,} toys of each model", "ask for fewer")
    choose("criterion", criterion, MODEL_CRITERIA)
    choose("pull", pull, PULLS)
    poi = _signal_strength(poi, problems)
    names = tuple(problems)
    measuring = [name for name in names if measures(problems[name], poi)]
    envelope_models = _envelope_models(envelope, measuring)

    truths = _truths(truth, problems, poi, toys, seed)
    if poi is not None:
        _require_slope_at_truth(problems, truths, poi)
    table = cross_fits(problems, truths, poi, pull, toys, seed, runner)
    free_parameters = tuple(problem.free_count for problem in problems.values())
    bins = int((~problems[names[0]].left_out).sum())
    choices = _choices(table, free_parameters, bins, criterion)

    in_envelope = [names.index(name) for name in envelope_models]
    penalties = np.array(free_parameters, dtype=float)[in_envelope]
    pulls: dict[str, dict[str, ToyPulls]] = {}
    envelope_pulls: dict[str, ToyPulls] = {}
    warnings = _same_toys_warnings(problems, truths, poi)
    for generated, source in enumerate(names):
        if choices.failures[generated]:
            warnings.append(_failure_warning(source, choices.failures[generated], table.fits.free[generated], names))
        for name in measuring:
            found = pulls_of(table.of(generated, [names.index(name)]), np.zeros(1), pull)
            if found is not None:
                pulls.setdefault(source, {})[name] = found
            missing = toys if found is None else found.failed_toys
            if missing:
                warnings.append(
                    f"{missing} toys of {source!r} have no pull by {name!r}: its fit fails, forbids the true {poi}, "
                    "or gives no error"
                )
        if in_envelope:
            found = pulls_of(table.of(generated, in_envelope), penalties, pull)
            if found is not None:
                envelope_pulls[source] = found

    mean_truths = {}
    for name, problem in problems.items():
        mean_truths[name] = dict(zip(problem.names, truths[name].mean(axis=0).tolist(), strict=True))
    return Recovery(
        models=names,
        criterion=criterion,
        **choices._asdict(),
        free_parameters=free_parameters,
        poi=poi,
        pull=pull,
        pulls=pulls,
        envelope=envelope_pulls,
        envelope_models=envelope_models,
        truth=mean_truths,
        bins=bins,
        toys=toys,
        seed=seed,
        _cross_fits=table,
        valid=bool(choices.failures.max() <= MOST_FAILURES * toys),
        warnings=tuple(warnings),
    ).announced()


def _same_toys_warnings(problems: Mapping[str, Problem], truths: Mapping[str, Array], poi: str | None) -> list[str]:
    """For models whose toys are alike because they differ only in a signal that is switched off."""
    if poi is None:
        return []
    means = {}
    for name, problem in problems.items():
        if not measures(problem, poi):
            continue
        strengths = truths[name][:, problem.index[poi]]
        if not strengths.any():
            means[name] = problem.mean(truths[name][0])
    for a, b in combinations(means, 2):
        if problems[a].names == problems[b].names and np.allclose(means[a], means[b], rtol=1e-6):
            return [f"{a!r} and {b!r} give the same toys at {poi} = 0; to compare signals, give truth={{{poi!r}: 1}}"]
    return []


def background_recovery(workspace: Workspace, *, functions: Sequence[str | Shape] = (), **options: Any) -> Recovery:
    """`recovery` for one workspace with each of these background functions."""
    models = {str(function): workspace.with_background(function) for function in functions}
    if not functions or len(models) < len(functions):
        raise HepfitError("give `functions`, a list of different backgrounds such as exponential and power_law")
    return recovery(models, **options)
