"""CLs at one signal strength, for the five expected experiments and for the data."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

from hepfit.inference.hypothesis_tests.calculators import asymptotic
from hepfit.inference.hypothesis_tests.calculators.asymptotic import Levels
from hepfit.inference.hypothesis_tests.calculators.calculator import Calculator, Key
from hepfit.inference.hypothesis_tests.calculators.outcomes import BACKGROUND, SIGNAL, Tails
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.inference.normal import BANDS, log_tail, sigmas

POOR_BACKGROUND = 1e-3
"""A CLb below this is warned of."""
BAND_GOALS = (5, 5, 1, 5, 5)
"""The outer bands are aimed at five times less precisely than the median and the data."""
MOST_SIGMAS = 30
"""On a curve this stands for a CLs of zero, which could not be interpolated."""


class ClsNumbers(NamedTuple):
    """A number for all that a test of one signal strength reports, such as its logarithm or its error."""

    expected: list[float]
    """For the CLs of each band."""
    observed: Levels | None

    def flat(self) -> list[float]:
        """As one list, which is how a calculator takes them."""
        if self.observed is None:
            return self.expected
        return [*self.expected, *self.observed]

    @classmethod
    def from_flat(cls, flat: Iterable[float]) -> Self:
        numbers = [float(number) for number in flat]
        expected, observed = numbers[: len(BANDS)], numbers[len(BANDS) :]
        return cls(expected, Levels(*observed) if observed else None)

    def of_each_experiment(self) -> list[float]:
        """For CLs alone: the bands', and then the data's if there are any."""
        if self.observed is None:
            return self.expected
        return [*self.expected, self.observed.cls]


def two_sided_sigmas(log_cls: float) -> float:
    """CLs in a form that rises with the signal strength nearly as a straight line."""
    return min(sigmas(log_cls - math.log(2)), MOST_SIGMAS)


def log_levels(tails: Tails, statistic: float) -> Levels:
    """Of an experiment with this value of the statistic."""
    log_cl_sb = tails.log_tail(SIGNAL, statistic, above=True)
    log_cl_b = tails.log_tail(BACKGROUND, statistic, above=True)
    if log_cl_b == -math.inf:
        return Levels(0.0, log_cl_sb, log_cl_b)
    return Levels(min(log_cl_sb - log_cl_b, 0.0), log_cl_sb, log_cl_b)


def log_cls(tails: Tails, observed: float | None) -> ClsNumbers:
    expected = []
    for band in BANDS:
        statistic = tails.quantile(BACKGROUND, math.exp(log_tail(-band)), above=True)
        expected.append(log_levels(tails, statistic).cls)
    if observed is None:
        return ClsNumbers(expected, None)
    return ClsNumbers(expected, log_levels(tails, observed))


def flat_log_cls(tails: Tails, observed: float | None) -> list[float]:
    return log_cls(tails, observed).flat()


def log_cls_at(calculator: Calculator, value: float) -> ClsNumbers:
    """By a method without toys, or at the value 0, which needs none."""
    hypotheses = calculator.hypotheses
    if calculator.uses_profile_formulae:
        expected = asymptotic.expected_log_cls(hypotheses, value)
        observed = asymptotic.observed_log_levels(hypotheses, value) if hypotheses.has_observed else None
        return ClsNumbers(expected, observed)
    if value == 0:
        observed = Levels(0.0, 0.0, 0.0) if hypotheses.has_observed else None
        return ClsNumbers([0.0] * len(BANDS), observed)
    return ClsNumbers.from_flat(calculator.measure(Key("exclusion", value), flat_log_cls).values)


def deficit_warnings(hypotheses: Hypotheses, value: float) -> list[str]:
    if not hypotheses.has_observed:
        return []
    log_cl_b = asymptotic.observed_log_levels(hypotheses, value).cl_b
    if log_cl_b > math.log(POOR_BACKGROUND):
        return []
    return [
        f"the background fits badly: the data lie far below it (log10 CLb is about {log_cl_b / math.log(10):.1f}); "
        "check the background model before quoting this"
    ]
