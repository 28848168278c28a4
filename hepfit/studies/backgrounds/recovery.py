"""Model recovery: which model toys choose, and how well each model finds the signal strength in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.execution.memory import require_memory
from hepfit.execution.run import Run, RunOptions
from hepfit.inference.hypothesis_tests.calculators.outcomes import TIE
from hepfit.inference.toys import checked_toys, seed_of
from hepfit.likelihood.problem import Problem
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, with_error
from hepfit.studies.backgrounds.cross_fits import STREAM, CrossFits, cross_fits, measures
from hepfit.studies.backgrounds.toy_pulls import HEADER, PULLS, Pulls, fraction_error, pulls_of
from hepfit.studies.backgrounds.truth import rules_by_model, true_points
from hepfit.workspace import Workspace, with_common_bins

MODEL_CRITERIA = {"likelihood": "likelihood", "aic": "AIC", "bic": "BIC (n = events)", "bic_bins": "BIC (n = bins)"}
MOST_FAILURES = 0.05
"""With a larger share of one model's toys undecided, the result is not valid."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Recovery(Result):
    """Toys from each model, fitted with all. Arrays follow `models`, with the generating model first."""

    models: tuple[str, ...]
    criterion: str
    confusion: Array
    """The fraction of each row's toys that choose each column. A row sums to 1 less its share of `failures`."""
    confusion_error: Array
    ties: NDArray[np.int64]
    """How many of each model's toys have several best models. Such a toy is shared equally among them."""
    failures: NDArray[np.int64]
    """How many of each model's toys choose none, since a fit failed or no model allows them."""
    free_parameters: tuple[int, ...]
    """Those without a constraint, which the criteria and the envelope charge for."""
    poi: str | None
    pull: str
    pulls: Mapping[str, Mapping[str, Pulls]]
    """By generating model, then by fitted model, for those that measure the `poi`."""
    envelope: Mapping[str, Pulls]
    """By generating model, for the least over `envelope_models` of -2 ln L + 1 per free parameter."""
    envelope_models: tuple[str, ...]
    truth: Mapping[str, Mapping[str, float]]
    """Each model's true parameters; of sampled ones, the mean."""
    bins: int
    toys: int
    seed: int
    _fits: CrossFits

    @property
    def failed_toys(self) -> int:
        return int(self.failures.sum())

    @property
    def landscapes(self) -> dict[str, Array]:
        """By generating model, ln L relative to the saturated model: a line a toy, a column a fitted model.

        Toys among the `failures` are left out. A toy that one model forbids has minus infinity there.
        """
        return {name: -0.5 * free[_decided(free)] for name, free in zip(self.models, self._fits.free, strict=True)}

    def by(self, criterion: str) -> Self:
        """The same toys, judged by another criterion."""
        return replace(self, **_choices(self._fits, self.free_parameters, self.bins, criterion))

    def _table(self) -> Table:
        measured = bool(self.pulls)
        rows = []
        for i, source in enumerate(self.models):
            lines = [
                (
                    name,
                    with_error(self.confusion[i, j], self.confusion_error[i, j]),
                    self.pulls.get(source, {}).get(name),
                )
                for j, name in enumerate(self.models)
            ]
            if source in self.envelope:
                lines.append(("(envelope)", "", self.envelope[source]))
            lines += [("(ties, shared)", f"{self.ties[i]} toys", None)] * bool(self.ties[i])
            lines += [("(failures)", f"{self.failures[i]} toys", None)] * bool(self.failures[i])
            for line, (name, chosen, pulls) in enumerate(lines):
                rows.append(["" if line else source, name, chosen, *(pulls.row() if pulls else [""] * 4 * measured)])
        title = (
            f"Model recovery by {MODEL_CRITERIA[self.criterion]}: {self.toys:,} toys a model, "
            f"{self.ties.sum()} tied and {self.failed_toys} failed"
        )
        header = ["generated", "fitted", "chosen", *HEADER * measured]
        return Table(title + f"; pulls of {self.poi}" * measured, rows, header)


def _decided(free: Array) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(free.min(axis=-1)))


def _choices(fits: CrossFits, free_parameters: Sequence[int], bins: int, criterion: str) -> dict[str, Any]:
    """The fields of a result that depend on the criterion."""
    choose("criterion", criterion, MODEL_CRITERIA)
    events = np.maximum(fits.events, 1)[..., None]
    price = {"likelihood": 0, "aic": 2, "bic": np.log(events), "bic_bins": np.log(bins)}[criterion]
    scores, decided = fits.free + price * np.array(free_parameters), _decided(fits.free)
    best = (scores <= scores.min(axis=2, keepdims=True) + TIE) & decided[..., None]
    confusion = (best / np.maximum(best.sum(axis=2, keepdims=True), 1)).mean(axis=1)
    return {
        "criterion": criterion,
        "confusion": confusion,
        "confusion_error": fraction_error(confusion, decided.shape[1]),
        "ties": (best.sum(axis=2) > 1).sum(axis=1),
        "failures": (~decided).sum(axis=1),
    }


def _problems(models: Any) -> dict[str, Problem]:
    if not isinstance(models, Mapping) or not models:
        raise HepfitError(
            f"recovery takes workspaces by name, as in {{'flat': ws1, 'linear': ws2}}, not {models!r:.60}"
        )
    for name, workspace in models.items():
        if not isinstance(name, str) or not isinstance(workspace, Workspace):
            raise HepfitError(f"model {name!r} must be a Workspace under a name that is text, not {workspace!r:.60}")
    models = dict(zip(models, with_common_bins(list(models.values())), strict=True))
    first = next(iter(models))
    problems: dict[str, Problem] = {}
    for name, workspace in models.items():
        ours, theirs = ({c.name: c.edges for c in each.channels} for each in (workspace, models[first]))
        if (len(ours) + len(theirs) > 2 and list(ours) != list(theirs)) or not all(
            len(a) == len(b) and np.allclose(a, b, rtol=0, atol=1e-3 * np.diff(a).min())
            for a, b in zip(ours.values(), theirs.values(), strict=True)
        ):
            raise HepfitError(
                f"models {first!r} and {name!r} have different bins, so they cannot fit the same toy; "
                "give all the same channels, in the same order, and the same edges"
            )
        with located(f"model {name!r}"):
            problems[name] = workspace.problem
    return problems


def _envelope_models(envelope: Any, measuring: Sequence[str]) -> tuple[str, ...]:
    if isinstance(envelope, bool):
        return tuple(measuring) if envelope and len(measuring) > 1 else ()
    if not isinstance(envelope, list | tuple):
        raise HepfitError(f"envelope must be True, False or a list of the models' names, not {envelope!r:.60}")
    for name in envelope:
        choose("model with a free signal strength, in envelope", name, measuring)
    return tuple(name for name in measuring if name in envelope)


@checks_options
def recovery(
    models: Mapping[str, Workspace],
    *,
    toys: int = 1000,
    criterion: str = "aic",
    truth: Mapping[str, Any] | str | None = None,
    envelope: bool | Sequence[str] = True,
    pull: str = "profile",
    poi: str | None = None,
    rng: Any = None,
    **run: Unpack[RunOptions],
) -> Recovery:
    """Draw `toys` from each workspace, and fit each toy with all of them. They must have the same bins.

    Args:
        criterion: a toy chooses the least of -2 ln L + price * (free parameters without a constraint). The price is
            2 for "aic", ln(the toy's events) for "bic", ln(bins) for "bic_bins", and 0 for "likelihood", which always
            favours the larger of two nested models.
        truth: by default a free signal strength is 0, and the rest are the model's fit to its data there, or with no
            data its starts. `{parameter: rule}` changes that for all models, and `{model: {parameter: rule}}` for one.
            A rule is a number, a range `(lower, upper)`, or a distribution with `rvs`. "covariance", as the whole, as
            a model's, or as the rule of "*", samples the parameters that have no rule from that fit.
        envelope: the models of the envelope; by default all that measure the signal strength.
        pull: "profile" is sign(estimate - truth) sqrt(-2 ln L(truth) / L(best)). "hessian" is (estimate - truth) over
            the Hessian's error, and "fisher" takes the expected Hessian. Those are slower, and missing on a bound.
        poi: the signal strength; by default the first free parameter of interest.
    """
    problems, toys, seed, runner = _problems(models), checked_toys(toys), seed_of(rng), Run(**run)
    require_memory(10 * toys * len(problems) ** 2, f"{toys:,} toys of each model", "ask for fewer")
    choose("criterion", criterion, MODEL_CRITERIA)
    choose("pull", pull, PULLS)
    if poi is None:
        poi = next((name for p in problems.values() for name in p.pois if measures(p, name)), None)
    else:
        choose("free parameter", poi, [name for p in problems.values() for name in p.names if measures(p, name)])
    names, measuring = tuple(problems), [name for name, problem in problems.items() if measures(problem, poi)]
    enveloped = _envelope_models(envelope, measuring)
    truths = {}
    for index, (name, rules) in enumerate(rules_by_model(truth, problems).items()):
        problem, generator = problems[name], np.random.default_rng([seed, STREAM, index])
        no_signal = {poi: 0.0} if poi and poi in problem.pois and name in measuring else {}
        with located(f"model {name!r}"):
            truths[name] = true_points(problem, no_signal | rules, toys, generator)
    fits = cross_fits(problems, truths, poi, pull, toys, seed, runner)

    sizes = tuple(problem.free_count for problem in problems.values())
    bins = int((~problems[names[0]].left_out).sum())
    columns = [names.index(name) for name in enveloped]
    choices = _choices(fits, sizes, bins, criterion)
    pulls: dict[str, dict[str, Pulls]] = {}
    envelopes, warnings = {}, _twins(problems, truths, poi)
    for source, failures, table in zip(names, choices["failures"], np.stack(fits[:4], axis=1), strict=True):
        if failures:
            culprits = [name for name, free in zip(names, table[0].T, strict=True) if np.isnan(free).any()]
            warnings.append(
                f"{failures} toys of {source!r} choose no model: fits by {listing(culprits or names)} failed"
            )
        for name in measuring:
            if found := pulls_of(table[..., [names.index(name)]], np.zeros(1), pull):
                pulls.setdefault(source, {})[name] = found
            if missing := found.failed_toys if found else toys:
                warnings.append(
                    f"{missing} toys of {source!r} have no pull by {name!r}: its fit fails, forbids the true {poi}, "
                    "or gives no error"
                )
        if columns and (found := pulls_of(table[..., columns], np.array(sizes, dtype=float)[columns], pull)):
            envelopes[source] = found
    return Recovery(
        models=names,
        **choices,
        free_parameters=sizes,
        poi=poi,
        pull=pull,
        pulls=pulls,
        envelope=envelopes,
        envelope_models=enveloped,
        truth={n: dict(zip(p.names, truths[n].mean(axis=0).tolist(), strict=True)) for n, p in problems.items()},
        bins=bins,
        toys=toys,
        seed=seed,
        _fits=fits,
        valid=bool(choices["failures"].max() <= MOST_FAILURES * toys),
        warnings=tuple(warnings),
    ).announced()


def _twins(problems: Mapping[str, Problem], truths: Mapping[str, Array], poi: str | None) -> list[str]:
    """A warning for models whose toys are alike because they differ only in a signal that is switched off."""
    means = {
        name: problem.mean(truths[name][0])
        for name, problem in problems.items()
        if poi and measures(problem, poi) and not truths[name][:, problem.index[poi]].any()
    }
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
