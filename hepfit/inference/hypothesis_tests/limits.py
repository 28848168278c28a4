"""CLs upper limits."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import compress
from typing import NamedTuple, Self, Unpack

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.hypothesis_tests.calculators import asymptotic, choice
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Key, TestOptions
from hepfit.inference.hypothesis_tests.calculators.locating import Target, locate
from hepfit.inference.hypothesis_tests.calculators.outcomes import Measured, Tails
from hepfit.inference.hypothesis_tests.calculators.sampling import Focus
from hepfit.inference.hypothesis_tests.cls import BAND_GOALS, deficit_warnings, log_cls, log_cls_at, two_sided_sigmas
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.hypothesis_tests.tested import Tested, measured, shared_fields
from hepfit.inference.hypothesis_tests.weaker import (
    WEAKER_COST,
    Claim,
    calculators_of_bands,
    in_order,
    weaker_curve,
    weaker_limit,
)
from hepfit.inference.normal import BANDS, MEDIAN, central_sigmas, checked_cl, excess_sigmas, log_tail
from hepfit.inference.roots import crossing
from hepfit.likelihood.problem import ProblemSource
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Array, Observed, Table, number, phrase

PRECISION = 0.02
EXACT_PRECISION = 1e-3
"""Of a limit without toys or formulae, each step of whose search lists all outcomes."""
TOY_POINTS = 8
EXACT_POINTS = 12
"""About how many signal strengths a search tests, with toys and exactly."""
USUAL_TOYS = 1.1
"""A search for a relative precision p takes about this many toys over p^2, at all its points together."""
HALF_IN_SIGMAS = 0.67
"""A CLs of one half, which it is near at a positive best fit, as `excess_sigmas` counts it."""
LOWEST_CL_BEYOND_BEST_FIT = 0.6
"""At a lower confidence level, a limit may lie below the best fit."""
CURVE_POINTS = 41
CURVE_MARGIN = 1.15


class ClsCurve(NamedTuple):
    """CLs against the signal strength."""

    values: Array
    observed: Array | None
    expected: Array
    """A line for each value, from -2 to +2 sigma."""


class _PerExperiment(NamedTuple):
    """A number for each band, and one for the data if there are any."""

    expected: list[float]
    observed: float | None

    def flat(self) -> list[float]:
        if self.observed is None:
            return self.expected
        return [*self.expected, self.observed]

    def finite(self) -> list[float]:
        return [number for number in self.flat() if math.isfinite(number)]

    @classmethod
    def from_flat(cls, flat: Iterable[float]) -> Self:
        numbers = [float(number) for number in flat]
        if len(numbers) == len(BANDS):
            return cls(numbers, None)
        *expected, observed = numbers
        return cls(expected, observed)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class UpperLimit(Tested):
    """The result of `upper_limit`: the signal strength at which CLs falls to 1 - `cl`. Higher ones are excluded."""

    cl: float
    """The confidence level, such as 0.95."""
    observed: Observed[float] = Observed()
    """The limit that the data give."""
    observed_error: Observed[float] = Observed()
    """The Monte Carlo error of `observed`, or 0 without toys."""
    expected: tuple[float, ...]
    """The limits expected without a signal, at -2, -1, 0, +1 and +2 sigma. `expected[2]` is the median."""
    expected_errors: tuple[float, ...]
    """The Monte Carlo error of each of `expected`, or 0 without toys."""
    asymptotic: "UpperLimit | None"
    """What the asymptotic formulae give, or `None` if this result is itself asymptotic."""

    @cached_property
    def curve(self) -> ClsCurve:
        """CLs against the signal strength, as the arrays `values`, `observed` and `expected` (five columns).

        Without data, `observed` is `None`. With toys, the curve is interpolated between the strengths that were tested.
        """
        scale = self._calculator.scale
        limits = _PerExperiment(list(self.expected), self.observed if self.has() else None)
        highest = max(map(scale.strength, limits.finite()))
        values = np.linspace(0, CURVE_MARGIN * highest, CURVE_POINTS)
        if self.lopsided:
            logs = _weaker_log_cls(self._calculator, values)
        elif self.method == "toys":
            logs = _interpolated_log_cls(self._calculator, values)
        else:
            logs = _calculated_log_cls(self._calculator, values)
        cls = np.exp(logs)
        if self.has():
            return ClsCurve(scale.value(values), observed=cls[:, len(BANDS)], expected=cls[:, : len(BANDS)])
        return ClsCurve(scale.value(values), observed=None, expected=cls)

    @property
    def side(self) -> str:
        """`"upper"`, or `"lower"` where the parameter's value for the signal lies below that for the background."""
        return "upper" if self._calculator.scale.unit > 0 else "lower"

    def _table(self) -> Table:
        rows = []
        if self.has():
            rows.append(["observed", measured(self.observed, self.observed_error)])
        rows.append(["expected", self._describe_bands(self.expected, self.expected_errors)])
        if self.asymptotic:
            text = phrase("expected {expected}", expected=number(self.asymptotic.expected[MEDIAN], 3))
            if self.has():
                text = phrase("observed {observed}, {}", text, observed=number(self.asymptotic.observed, 3))
            rows.append(["asymptotic", text])
        return Table(f"{100 * self.cl:g}% CLs {self.side} limit on {self.poi}", rows)


def _calculated_log_cls(calculator: Calculator, values: Array) -> Array:
    """A line for each value, and a column for each experiment."""
    return np.array([log_cls_at(calculator, value).of_each_experiment() for value in values.tolist()])


def _calculator_of_each_experiment(calculator: Calculator) -> list[Calculator]:
    bands = calculators_of_bands(calculator)
    return [*bands, calculator] if calculator.hypotheses.has_observed else bands


def _weaker_log_cls(calculator: Calculator, values: Array) -> Array:
    """A line for each value, and a column for each experiment."""
    logs = _calculated_log_cls(calculator.using("asymptotic"), values)
    for column, each in enumerate(_calculator_of_each_experiment(calculator)):
        logs[:, column] = weaker_curve(each, values, logs[:, column])
    for line in logs:
        bands = in_order([Claim(log) for log in line[: len(BANDS)]])
        line[: len(BANDS)] = [band.value for band in bands]
    return logs


def _interpolated_log_cls(calculator: Calculator, values: Array) -> Array:
    """A line for each value, and a column for each experiment."""
    keys = sorted(calculator.counts)
    tested = [0.0] + [key.value for key in keys]
    lines = []
    for key in keys:
        outcomes = calculator.outcomes(key)
        logs = log_cls(outcomes, outcomes.observed).of_each_experiment()
        lines.append([two_sided_sigmas(log) for log in logs])

    beyond = np.maximum(values / max(tested), 1)  # past the last point, the sigmas grow in proportion
    columns = []
    for experiment in np.transpose(lines):
        interpolated = np.interp(values, tested, [0.0, *experiment]) * beyond
        columns.append([math.log(2) + log_tail(z) for z in interpolated])
    return np.transpose(columns)


def _asymptotic_limits(hypotheses: Hypotheses, cl: float) -> _PerExperiment:
    """Of the profile statistic."""
    expected = asymptotic.expected_limits(hypotheses, cl)
    observed = asymptotic.observed_limit(hypotheses, cl, expected[MEDIAN]) if hypotheses.has_observed else None
    limits = _PerExperiment(expected, observed)
    if not limits.finite():
        raise hypotheses.nothing_excluded()
    return limits


def _solved_limits(calculator: Calculator, cl: float, guesses: _PerExperiment) -> _PerExperiment:
    """Limits by a method that has no noise, but may have jumps."""

    @cache
    def logs_at(value: float) -> list[float]:
        return log_cls_at(calculator, value).of_each_experiment()

    def height(experiment: int, value: float) -> float:
        return excess_sigmas(logs_at(value)[experiment], cl)

    depth, highest = -central_sigmas(cl), calculator.hypotheses.highest
    limits = []
    for experiment, guess in enumerate(guesses.flat()):
        if guess == math.inf:
            limits.append(guess)
            continue
        found = crossing(partial(height, experiment), 0.0, depth, guess, highest, EXACT_PRECISION, EXACT_PRECISION)
        limits.append(found.position if found.position < highest else math.inf)
    return _PerExperiment.from_flat(limits)


def _target_of_data(hypotheses: Hypotheses, cl: float, guess: float, precision: float) -> Target:
    depth = -central_sigmas(cl)  # at a signal strength of 0, where CLs is 1
    best = hypotheses.observed.estimate
    if 0 < best < guess and cl > LOWEST_CL_BEYOND_BEST_FIT:
        return Target(guess, best, depth + HALF_IN_SIGMAS, precision)
    return Target(guess, 0.0, depth, precision)


def _targets(hypotheses: Hypotheses, cl: float, guesses: _PerExperiment, precision: float) -> list[Target]:
    targets = []
    for band, guess, factor in zip(BANDS, guesses.expected, BAND_GOALS, strict=True):
        targets.append(Target(guess, 0.0, -central_sigmas(cl), factor * precision, Focus((band,), of_data=False)))
    if guesses.observed is not None:
        targets.append(_target_of_data(hypotheses, cl, guesses.observed, precision))
    return targets


def _toys_in_all(calculator: Calculator) -> float:
    """About how many a search takes."""
    if calculator.toys:
        return TOY_POINTS * calculator.toys
    return USUAL_TOYS / (calculator.precision or PRECISION) ** 2


def _typical(limits: _PerExperiment) -> Key:
    return Key("exclusion", float(np.median(limits.finite())))


def _weaker_limits(calculator: Calculator, cl: float, by_formulae: _PerExperiment) -> tuple[Measured, bool]:
    """Those of the bands and then the data's, and whether they have the precision aimed at."""
    calculator.announce(WEAKER_COST * _toys_in_all(calculator), _typical(by_formulae))
    targets = _targets(calculator.hypotheses, cl, by_formulae, calculator.precision or PRECISION)
    limits = []
    for each, target in zip(_calculator_of_each_experiment(calculator), targets, strict=True):
        limits.append(weaker_limit(each, cl, _target_of_data(each.hypotheses, cl, target.guess, target.goal)))
    limits[: len(BANDS)] = in_order(limits[: len(BANDS)])
    found = Measured(np.array([limit.value for limit in limits]), np.array([limit.error for limit in limits]))
    return found, all(limit.precise for limit in limits)


def _limits_from_toys(calculator: Calculator, cl: float, guesses: _PerExperiment) -> tuple[Measured, bool]:
    """Those of the bands and then the data's, and whether they have the precision aimed at.

    One that the formulae find infinite stays so, as does one whose curve does not rise.
    """
    is_finite = np.isfinite(guesses.flat())

    def heights(tails: Tails, observed: float | None) -> list[float]:
        logs = compress(log_cls(tails, observed).of_each_experiment(), is_finite)
        return [excess_sigmas(log, cl) for log in logs]

    precision = calculator.precision or PRECISION
    calculator.announce(_toys_in_all(calculator), _typical(guesses))
    targets = list(compress(_targets(calculator.hypotheses, cl, guesses, precision), is_finite))
    found, precise = locate(calculator, "exclusion", heights, targets, relative=True)
    limits = Measured(np.full(len(is_finite), math.inf), np.zeros(len(is_finite)))
    rises = np.isfinite(found.errors)
    places = np.flatnonzero(is_finite)[rises]
    limits.values[places], limits.errors[places] = found.values[rises], found.errors[rises]
    return limits, precise


def _upper_limit(cl: float, calculator: Calculator) -> UpperLimit:
    limits = _asymptotic_limits(calculator.hypotheses, cl)
    errors = _PerExperiment.from_flat(0.0 for _ in limits.flat())
    precise = True
    warnings = []
    if limits.observed is not None and limits.observed < math.inf:
        warnings = deficit_warnings(calculator.hypotheses, limits.observed)

    if calculator.method == "toys":
        search = _weaker_limits if calculator.lopsided else _limits_from_toys
        found, precise = search(calculator, cl, limits)
        limits = _PerExperiment.from_flat(found.values)
        errors = _PerExperiment.from_flat(found.errors)
    elif not calculator.uses_profile_formulae:
        limits = _solved_limits(calculator, cl, limits)

    if not limits.finite():
        raise calculator.hypotheses.nothing_excluded()
    if math.inf in limits.flat():
        warnings.append(f"some limits are infinite: {calculator.hypotheses.why_unlimited()}")

    by_formulae = None
    if calculator.method != "asymptotic":
        by_formulae = _upper_limit(cl, calculator.using("asymptotic"))
    scale = calculator.scale
    errors = _PerExperiment.from_flat(abs(scale.unit) * error for error in errors.flat())
    return UpperLimit(
        cl=cl,
        observed=NO_DATA if limits.observed is None else scale.value(limits.observed),
        observed_error=NO_DATA if errors.observed is None else errors.observed,
        expected=tuple(map(scale.value, sorted(limits.expected))),
        expected_errors=tuple(errors.expected),
        asymptotic=by_formulae,
        _compute=partial(_upper_limit, cl),
        **shared_fields(calculator, warnings, precise=precise),
    )


@checks_options
def upper_limit(workspace: ProblemSource, cl: float = 0.95, **options: Unpack[TestOptions]) -> UpperLimit:
    """Find the CLs upper limit on the signal strength, and the limits expected without a signal.

    The search finds its own range. A limit that does not exist, as where a systematic can remove the signal, is
    infinite. If none of the limits exists, the call raises `HepfitError`.

    Args:
        workspace: the model, with or without data. An envelope or a fit is accepted too.
        cl: the confidence level, at least 0.5.
        poi: the parameter to test. By default it is the workspace's parameter of interest.
        method: `"asymptotic"`, `"exact"`, `"toys"` or `"auto"` (the default), which uses the asymptotic formulae only
            where they hold.
        statistic: `"profile"` (the default) for q-tilde, or `"simple"`, which does not fit the other parameters again.
        toys: the number of toys for each hypothesis at each strength tested, where toys are used.
        precision: in place of `toys`, what twice the Monte Carlo error should come down to, as a share of the observed
            and of the median limit. The default is 0.02. The four outer expected limits get five times that.
        rng: a seed or a numpy generator for the toys. By default the seed is 0.
        executor: as for any long run.
        checkpoint: as for any long run.
        progress: as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=[105], signal=[10], background=[100])
        >>> limit = hepfit.upper_limit(ws, method="asymptotic")
        >>> round(limit.observed, 1), round(limit.expected[2], 1)
        (2.5, 2.1)
    """
    return upper_limit_of(Calculator(workspace, **options), cl).announced()


def upper_limit_of(calculator: Calculator, cl: float) -> UpperLimit:
    if checked_cl(cl) < 0.5:
        raise HepfitError(f"an upper limit at cl = {cl:g} excludes nothing of note; did you mean cl = {1 - cl:g}?")
    hypotheses = calculator.hypotheses

    def highest_limit() -> Key:
        return Key("exclusion", max(_asymptotic_limits(hypotheses, cl).finite()))

    doubt = partial(choice.doubt, hypotheses, limit=True)
    calculator = calculator.decided(doubt, highest_limit, EXACT_POINTS)
    return _upper_limit(float(cl), calculator.with_lopsided(limit=True))
