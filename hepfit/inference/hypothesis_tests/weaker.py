"""The weaker of toys and formulae, which is what "auto" claims where lopsided systematics matter.

Each expected experiment is tested as if its data were the real ones, with toys of its own. `by_formulae` is always
what the asymptotic formulae give for the experiment in question.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hepfit.inference.hypothesis_tests.calculators.asymptotic import Levels
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Key
from hepfit.inference.hypothesis_tests.calculators.experiments import ExpectedExperiment
from hepfit.inference.hypothesis_tests.calculators.locating import EMPTY_TAIL, Target, locate
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, Measured, Tails
from hepfit.inference.hypothesis_tests.cls import log_levels, two_sided_sigmas
from hepfit.inference.normal import BANDS, MEDIAN, excess_sigmas, log_tail, sigmas
from hepfit.results import Array

WEAKER_COST = 1.5
"""About how many times as many toys these results take as those of toys alone."""
CLEARLY = 2.5
"""So many Monte Carlo errors show which of the two is weaker."""
DECIDING_LOTS = 6
"""So many times the first toys go into showing that toys exclude the formulae's limit, before their own is sought."""


class Claim(NamedTuple):
    """A significance, a limit or the logarithm of a CLs, with its Monte Carlo error."""

    value: float
    error: float = 0.0
    precise: bool = True
    """Whether the error has come down to its goal."""


def calculators_of_bands(calculator: Calculator) -> list[Calculator]:
    """For the background-only experiments, from -2 to +2 sigma.

    The outer ones aim at no precision unless it is asked for: their data can be so rare among toys, or their curves
    so flat, that they would take most of the time.
    """
    calculators = []
    for band in BANDS:
        each = calculator.expecting(ExpectedExperiment(0.0, band))
        if band and not each.toys and not each.precision:
            each.toys = each.first_toys
        calculators.append(each)
    return calculators


def _toy_levels(tails: Tails, observed: float | None) -> Levels:
    """Their logarithms. Data beyond all toys of both hypotheses have a CLs of 0, which leaves the formulae's."""
    assert observed is not None
    levels = log_levels(tails, observed)
    return levels._replace(cls=-math.inf) if levels.cl_b == -math.inf else levels


def in_order(bands: Sequence[Claim]) -> list[Claim]:
    """With each band that lies inside its inner neighbour, as Monte Carlo noise may put it, moved onto that."""
    ordered = list(bands)
    for outer in reversed(range(MEDIAN)):
        ordered[outer] = min(ordered[outer], ordered[outer + 1])
    for outer in range(MEDIAN + 1, len(bands)):
        ordered[outer] = max(ordered[outer], ordered[outer - 1])
    return ordered


def weaker_significance(calculator: Calculator, key: Key, by_formulae: float, goal: float) -> Claim:
    def weaker(tails: Tails, observed: float | None) -> list[float]:
        assert observed is not None
        by_toys = max(sigmas(tails.log_tail(BACKGROUND, observed, above=False)), 0.0)
        return [min(by_toys, by_formulae)]

    found, precise = calculator.refined(key, weaker, [goal])
    return Claim(float(found.values[0]), float(found.errors[0]), precise)


def weaker_levels(calculator: Calculator, value: float, by_formulae: Levels, goal: float) -> tuple[Measured, bool]:
    """The logarithms of the `Levels` that have the higher CLs, and whether that has its precision."""

    def weaker(tails: Tails, observed: float | None) -> Levels:
        return max(_toy_levels(tails, observed), by_formulae, key=lambda levels: levels.cls)

    goals = Levels(cls=goal, cl_sb=math.inf, cl_b=math.inf)
    return calculator.refined(Key("exclusion", value), weaker, goals)


def weaker_limit(calculator: Calculator, cl: float, by_formulae: Target) -> Claim:
    """The target's guess is the formulae's limit."""
    if by_formulae.guess == math.inf:
        return Claim(math.inf)

    def height(tails: Tails, observed: float | None) -> list[float]:
        return [min(excess_sigmas(_toy_levels(tails, observed).cls, cl), EMPTY_TAIL)]

    first = Key("exclusion", float(f"{by_formulae.guess:.7g}"))  # it names the stream of toys, so noise must not
    attempts = [calculator.toys] if calculator.toys else [calculator.first_toys, DECIDING_LOTS * calculator.first_toys]
    for toys in attempts:
        calculator.draw({first: toys})
        there = calculator.measure(first, height)
        if there.values[0] >= min(CLEARLY * there.errors[0], EMPTY_TAIL):  # toys exclude it too, and that is enough
            return Claim(by_formulae.guess)
        if there.values[0] < 0:
            break

    found, precise = locate(calculator, "exclusion", height, [by_formulae], relative=True)
    limit, error = float(found.values[0]), float(found.errors[0])
    if error == math.inf:  # the toys' CLs does not fall
        return Claim(math.inf, 0.0, precise)
    if limit + CLEARLY * error < by_formulae.guess:
        return Claim(by_formulae.guess)
    return Claim(max(limit, by_formulae.guess), error, precise)


def weaker_curve(calculator: Calculator, values: Array, by_formulae: Array) -> Array:
    """ln CLs at these signal strengths: that of the formulae, weakened as much as at the nearest points with toys."""
    formula_sigmas = np.array([two_sided_sigmas(log_cls) for log_cls in by_formulae])
    keys = sorted(calculator.counts)
    if not keys:
        return by_formulae
    ratios = []
    for key in keys:
        outcomes = calculator.outcomes(key)
        toy_sigmas = two_sided_sigmas(_toy_levels(outcomes, outcomes.observed).cls)
        there = np.interp(key.value, values, formula_sigmas)
        ratios.append(toy_sigmas / there if toy_sigmas < there else 1.0)
    weakened = formula_sigmas * np.interp(values, [key.value for key in keys], ratios)
    return np.array([math.log(2) + log_tail(z) for z in weakened])
