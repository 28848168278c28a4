"""The test of one point in several parameters, such as the Standard Model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Unpack

import numpy as np

from hepfit.errors import FitError, HepfitError, choose, shown
from hepfit.execution.run import Run, RunOptions
from hepfit.inference.diagnostics.pulls import fit_with
from hepfit.inference.fits.goodness import chi2_test
from hepfit.inference.fits.profile import Profile
from hepfit.inference.hypothesis_tests.calculators.choice import ENOUGH_EVENTS
from hepfit.inference.hypothesis_tests.calculators.evidence import evidence_between
from hepfit.inference.hypothesis_tests.calculators.outcomes import TIE
from hepfit.inference.hypothesis_tests.calculators.sampling import MOST_FAILED
from hepfit.inference.hypothesis_tests.tested import measured
from hepfit.inference.normal import sigmas
from hepfit.inference.toys import Seed, Toys, checked_toys, seed_of
from hepfit.likelihood.problem import Problem, ProblemSource, problem_of
from hepfit.model.histogram import finite
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, phrase

COMPATIBILITY_METHODS = ("auto", "asymptotic", "toys")
TOY_COUNTS = (2000, 8000, 32_000)
ENOUGH_IN_TAIL = 100
"""More toys are drawn until so many are as extreme as the data."""
BEYOND_TOYS = 1e-5
"""Below this asymptotic p-value, "auto" draws none."""
FAR_FROM_BOUND = 3.0
STREAM = (7,)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Compatibility(Result):
    """The test of one point in the parameters against the best fit. `hepfit.compatibility` returns it."""

    point: dict[str, float]
    """The values that were tested, by parameter."""
    best: dict[str, float]
    """The best fit of the same parameters."""
    statistic: float
    """-2 ln L(point) / L(best), with all other parameters fitted in both."""
    ndof: int
    """The number of parameters that were tested."""
    p_value: float
    """How often data drawn at the point would fit it as badly as these do, or worse."""
    p_value_error: float
    """The error that the finite number of toys leaves on the p-value; 0 without toys."""
    asymptotic_p_value: float
    """The p-value from chi-squared with `ndof` degrees of freedom."""
    method: str
    """The method that was used: "asymptotic" or "toys"."""
    reason: str | None
    """Why `method="auto"` chose this method, unless the asymptotic formula simply holds."""
    toys: int
    """The number of toys; 0 if there were none."""
    seed: int
    """The seed of the toys. Pass it as `rng` to repeat them."""

    @property
    def significance(self) -> float:
        """The distance in sigma, counted to both sides of a Gaussian, that has this p-value."""
        if self.p_value > 0:
            return max(sigmas(math.log(self.p_value / 2)), 0.0)
        return math.sqrt(self.statistic)  # it is too small for a float

    def _table(self) -> Table:
        rows = [
            [name, phrase("{tested}, best fit {best}", tested=number(value), best=number(self.best[name], 3))]
            for name, value in self.point.items()
        ]
        rows.append(
            ["-2 delta ln L", phrase("{} for {ndof} parameters", number(self.statistic, 3), ndof=number(self.ndof))]
        )
        p_value, distance = measured(self.p_value, self.p_value_error), number(self.significance, 2)
        rows.append(["p-value", phrase("{} ({sigma} sigma)", p_value, sigma=distance)])
        if self.toys:
            rows.append(["asymptotic", number(self.asymptotic_p_value, 3)])
        if self.reason:
            rows.append(["why", self.reason])
        return Table(f"Compatibility ({f'{self.toys:,} toys' if self.toys else self.method})", rows)


class _Tested(NamedTuple):
    indices: tuple[int, ...]
    truth: Array
    """The fit with those parameters held."""


@checks_options
def compatibility(
    workspace: ProblemSource,
    point: Mapping[str, float] | None = None,
    *,
    method: str = "auto",
    toys: int | None = None,
    rng: Seed = None,
    **run: Unpack[RunOptions],
) -> Compatibility:
    """Test whether the data agree with one point in several parameters, such as the Standard Model.

    The statistic is -2 ln of the likelihood at the point over that at the best fit. All other parameters are fitted in
    both. A blinded workspace is refused.

    Args:
        workspace: a workspace, or its fit.
        point: `{parameter: value}`. By default it is the nominal signal in all parameters of interest.
        method: "asymptotic" takes the p-value from chi-squared, and "toys" from toys drawn at the point. "auto" takes
            chi-squared if the prediction is linear in the tested parameters, no bound lies within three sigma, and each
            rests on 100 effective events. Otherwise it draws toys, unless chi-squared gives less than 1e-5.
        toys: the number of toys. By default it grows from 2,000 to at most 32,000, until 100 toys are as extreme as the
            data.
        rng: the seed of the toys.
        **run: `executor`, `checkpoint` and `progress`, as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=[1300], signal=[250], background=[1000])
        >>> test = hepfit.compatibility(ws, {"mu": 1})
        >>> test.method, round(test.p_value, 2), round(test.significance, 1)
        ('asymptotic', 0.16, 1.4)
    """
    choose("method", method, COMPATIBILITY_METHODS)
    problem, seed = problem_of(workspace), seed_of(rng)
    counts = TOY_COUNTS if toys is None else (checked_toys(toys),)
    values = _checked_point(problem, point)
    if not problem.is_complete:
        raise HepfitError("there is no observed statistic: the workspace is blinded or has no data")
    held = fit_with(problem, values)
    if held.twice_nll == math.inf:
        raise FitError(f"this point cannot give these data: {held.failure}")
    tested = _Tested(tuple(problem.index[name] for name in values), held.required("the fit at the point").point)
    best = min(problem.minimise(), problem.minimise(held.point), key=lambda fit: (bool(fit.failure), fit.twice_nll))
    statistic = max(held.twice_nll - best.required("the fit").twice_nll, 0.0)
    by_formula = chi2_test(statistic, len(values)).p_value or 0.0
    result = Compatibility(
        point=values,
        best={name: float(best.point[problem.index[name]]) for name in values},
        statistic=statistic,
        ndof=len(values),
        p_value=by_formula,
        p_value_error=0.0,
        asymptotic_p_value=by_formula,
        method="asymptotic",
        reason=_doubt(problem, tested) if method == "auto" else None,
        toys=0,
        seed=seed,
    )
    if result.reason and by_formula < BEYOND_TOYS:
        return replace(result, reason=f"it is beyond toys, so this is the asymptotic value, though {result.reason}")
    if result.reason or method == "toys":
        result = _with_toys(result, problem, tested, counts, Run(**run))
    return result.announced()


def _checked_point(problem: Problem, point: Mapping[str, float] | None) -> dict[str, float]:
    if point is None:
        free = problem.free_pois or [problem.names[problem.free_index(None)]]
        point = {name: problem.parameters[problem.index[name]].signal for name in free}
    if not isinstance(point, Mapping) or not point:
        raise HepfitError(f"a point is given by name, as in {{'kappa_V': 1, 'kappa_F': 1}}, not as {shown(point)}")
    for name, value in point.items():
        index = problem.free_index(name)
        lower, upper = problem.bounds.lower[index], problem.bounds.upper[index]
        if not lower <= finite(value, f"the value of {name!r}") <= upper:
            raise HepfitError(f"{name} = {value:g} lies outside its bounds [{lower:g}, {upper:g}]; change either")
    return {name: float(value) for name, value in point.items()}


def _doubt(problem: Problem, tested: _Tested) -> str | None:
    """Why chi-squared cannot be trusted here, if so. It reads the expected data alone."""
    expected = problem.with_data(problem.asimov(tested.truth))
    for index in tested.indices:
        if problem.names[index] in problem.likelihood.curved:
            return f"the prediction is curved in {problem.names[index]!r}"
    best = expected.minimise(tested.truth, errors=True).required("the fit to the expected data")
    for index in tested.indices:
        name, value, profile = problem.names[index], tested.truth[index], Profile(expected, index, best)
        room = min(value - problem.bounds.lower[index], problem.bounds.upper[index] - value)
        if index in best.degenerate or room < FAR_FROM_BOUND * profile.error:
            return f"the fits can meet a bound of {name!r}, or leave it open"
        events = evidence_between(problem, expected.data.values, profile.at(value + profile.error)).events
        if events < ENOUGH_EVENTS:
            return f"{name!r} rests on about {events:.2g} effective events, and the formula needs {ENOUGH_EVENTS:g}"
    return None


def _statistics(problem: Problem, tested: _Tested, toys: Array) -> Array:
    """NaN where a fit fails."""
    minimise_many, data = problem.likelihood.minimise_many, problem.pseudo_data(toys)
    points, held = minimise_many(problem.bounds.holding(*tested.indices), tested.truth, data, tested.truth)
    _, free = minimise_many(
        problem.bounds, np.where(np.isfinite(held)[:, None], points, tested.truth), data, tested.truth
    )
    with np.errstate(invalid="ignore"):
        return np.asarray(held - free)


def _with_toys(
    result: Compatibility, problem: Problem, tested: _Tested, counts: tuple[int, ...], run: Run
) -> Compatibility:
    """A toy whose fit fails counts as extreme, and so do the data themselves."""
    stream = Toys(problem.likelihood.noise, problem.mean(tested.truth), result.seed, STREAM, 2 * problem.effort)
    for count in counts:
        statistics = stream.map(_statistics, problem, tested, count, run, "toys")
        extreme = int(np.sum(~(statistics < result.statistic - TIE * (1 + result.statistic))))
        if extreme >= ENOUGH_IN_TAIL:
            break
    failed = int(np.isnan(statistics).sum())
    if failed > MOST_FAILED * count:
        raise FitError(f"the fits of {failed} of {count} toys failed; check the model with `hepfit check`")
    warnings = [f"the fits of {failed} toys failed; they are counted as extreme"] if failed else []
    if not extreme:
        warnings.append("no toy is as extreme as the data, so the p-value may be far lower; ask for more `toys`")
    p_value = (extreme + 1) / (count + 1)
    error = math.sqrt(p_value * (1 - p_value) / count)
    return replace(result, p_value=p_value, p_value_error=error, method="toys", toys=count, warnings=tuple(warnings))
