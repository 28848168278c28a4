"""CLs upper limits."""

import math
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple, Unpack

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.hypothesis_tests.calculators import asymptotic, choice
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Tails, TestOptions
from hepfit.inference.hypothesis_tests.calculators.locating import Target, locate
from hepfit.inference.hypothesis_tests.exclusion import (
    BAND_GOALS,
    deficit_warnings,
    describe_bands,
    log_cls,
    log_cls_at,
)
from hepfit.inference.hypothesis_tests.tested import Tested, measured, shared_fields
from hepfit.inference.normal import central_sigmas, checked_cl, excess_sigmas, log_tail
from hepfit.inference.roots import crossing
from hepfit.likelihood.problem import ProblemSource
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Array, Observed, Table, number

PRECISION = 0.02


class Curve(NamedTuple):
    """CLs against the signal strength."""

    values: Array
    observed: Array | None
    expected: Array
    """A line for each value, from -2 to +2 sigma."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class UpperLimit(Tested):
    """The signal strength at which CLs falls to 1 - cl."""

    cl: float
    observed: Observed[float] = Observed()
    observed_error: Observed[float] = Observed()
    expected: tuple[float, ...]
    """The limits of background-only experiments, from -2 to +2 sigma."""
    expected_errors: tuple[float, ...]
    asymptotic: "UpperLimit | None"
    """What the asymptotic formulae give, where another method was used."""

    @cached_property
    def curve(self) -> Curve:
        """With toys, it is interpolated between the points that have them."""
        calculator = self._calculator
        values = np.linspace(0, 1.15 * max(self.expected[-1], self.observed if self.has() else 0.0), 41)
        if self.method == "toys":
            keys = sorted(calculator.counts)
            points = [0.0, *(value for _, value in keys)]
            heights = [_heights(self.cl, *calculator.outcomes(key)) for key in keys]
            columns = np.minimum(np.array([np.zeros(len(heights[0])), *np.add(heights, central_sigmas(self.cl))]).T, 30)
            beyond = np.maximum(values / points[-1], 1)
            logs = [
                [math.log(2) + log_tail(z) for z in np.interp(values, points, column) * beyond] for column in columns
            ]
        else:
            logs = np.transpose([log_cls_at(calculator, value)[: 5 + self.has()] for value in values.tolist()]).tolist()
        cls = np.exp(logs)
        return Curve(values, cls[5] if self.has() else None, cls[:5].T)

    def _table(self) -> Table:
        rows = [["observed", measured(self.observed, self.observed_error)]] if self.has() else []
        rows.append(["expected", describe_bands(self.expected, self.expected_errors)])
        if other := self.asymptotic:
            observed = f"observed {number(other.observed, 3)}, " if other.has() else ""
            rows.append(["asymptotic", f"{observed}expected {number(other.expected[2], 3)}"])
        return Table(f"{100 * self.cl:g}% CLs upper limit on {self.poi}", rows)


def _heights(cl: float, tails: Tails, observed: float | None) -> list[float]:
    return [excess_sigmas(log, cl) for log in log_cls(tails, observed)[:6]]


def _asymptotic_limits(calculator: Calculator, cl: float) -> list[float]:
    """Of the profile statistic: the five bands, then the data's."""
    hypotheses = calculator.hypotheses
    limits = asymptotic.expected_limits(hypotheses, cl)
    return limits + ([asymptotic.observed_limit(hypotheses, cl, limits[2])] if hypotheses.has_observed else [])


def _solved(calculator: Calculator, cl: float, guesses: list[float]) -> list[float]:
    """Limits by a method that has no noise, but may have jumps."""
    at = cache(partial(log_cls_at, calculator))

    def solve(i: int, guess: float) -> float:
        found = crossing(lambda x: excess_sigmas(at(x)[i], cl), 0.0, -central_sigmas(cl), guess, math.inf, 1e-3, 1e-3)
        return calculator.hypotheses.finite_limit(found.position)

    return [solve(i, guess) for i, guess in enumerate(guesses)]


def _upper_limit(cl: float, calculator: Calculator) -> UpperLimit:
    hypotheses = calculator.hypotheses
    limits = _asymptotic_limits(calculator, cl)
    errors, precise = [0.0] * len(limits), True
    warnings = deficit_warnings(calculator, limits[-1])
    if calculator.method == "toys":
        origins = [0.0] * 5 + ([hypotheses.observed.estimate] if hypotheses.has_observed else [])
        targets = [
            Target(guess, origin, 0.67 * (origin > 0) - central_sigmas(cl), share * (calculator.precision or PRECISION))
            for guess, origin, share in zip(limits, origins if cl > 0.6 else [0.0] * 6, (*BAND_GOALS, 1), strict=False)
        ]
        calculator.announce(8 * calculator.toys if calculator.toys else 10 / (calculator.precision or PRECISION) ** 2)
        found, precise = locate(calculator, "exclusion", partial(_heights, cl), targets, relative=True)
        limits, errors = found.values.tolist(), found.errors.tolist()
        if math.inf in errors:
            hypotheses.finite_limit(math.inf)
    elif calculator.method == "exact" or calculator.statistic == "simple":
        limits = _solved(calculator, cl, limits)
    return UpperLimit(
        cl=cl,
        observed=limits[5] if hypotheses.has_observed else NO_DATA,
        observed_error=errors[5] if hypotheses.has_observed else NO_DATA,
        expected=tuple(sorted(limits[:5])),
        expected_errors=tuple(errors[:5]),
        asymptotic=None if calculator.method == "asymptotic" else _upper_limit(cl, calculator.using("asymptotic")),
        **shared_fields(calculator, partial(_upper_limit, cl), *warnings, precise=precise),
    )


@checks_options
def upper_limit(workspace: ProblemSource, cl: float = 0.95, **options: Unpack[TestOptions]) -> UpperLimit:
    """The CLs upper limit on the signal strength, with its expected bands. It finds its own range.

    Options: `method`, `statistic`, `poi`; `toys` (at each point) or `precision` (relative, 0.02; five times
    that for the outer bands), `rng`; `executor`, `checkpoint`, `progress`. By default the asymptotic
    formulae are used only where they hold.
    """
    return upper_limit_of(Calculator(workspace, **options), cl).announced()


def upper_limit_of(calculator: Calculator, cl: float) -> UpperLimit:
    if checked_cl(cl) < 0.5:
        raise HepfitError(f"an upper limit at cl = {cl:g} excludes nothing of note; did you mean cl = {1 - cl:g}?")
    doubt = partial(choice.doubt, calculator.hypotheses, limit=True)
    calculator = calculator.decided(doubt, lambda: ("exclusion", max(_asymptotic_limits(calculator, cl))), 12)
    return _upper_limit(float(cl), calculator)
