"""How well fits of toys find the true signal strength."""

import math
from dataclasses import dataclass, field

import numpy as np

from hepfit.results import Array, Result, Table, with_error

HEADER = ("pull mean", "pull width", "bias", "coverage (68.3%)")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Pulls(Result):
    """The pull, bias and coverage of one way of fitting one model's toys, each with its Monte Carlo error.

    A pull is sign(estimate - truth) sqrt(-2 ln L(truth) / L(best)), so the one-sigma profile interval covers the
    truth where it lies within 1. The bias is the mean of estimate - truth.
    """

    mean: float
    mean_error: float
    width: float
    width_error: float
    bias: float
    bias_error: float
    coverage: float
    coverage_error: float
    failed_toys: int
    """Those without a pull, since a fit failed or the model forbids the truth. They count as not covering."""
    _values: Array = field(repr=False)

    @property
    def values(self) -> Array:
        """The pull of each toy that has one."""
        return self._values

    def row(self) -> list[str]:
        return [
            with_error(self.mean, self.mean_error),
            with_error(self.width, self.width_error),
            with_error(self.bias, self.bias_error),
            with_error(self.coverage, self.coverage_error),
        ]

    def _table(self) -> Table:
        return Table("Pulls", [self.row()], HEADER)


def pulls_of(free: Array, held: Array, residuals: Array) -> Pulls | None:
    """From each toy's -2 ln L at best and at the truth, and estimate - truth. `None` if under two toys have a pull."""
    good = np.isfinite(free) & np.isfinite(held)
    count, toys = int(good.sum()), len(good)
    if count < 2:
        return None
    residuals = residuals[good]
    values = np.sign(residuals) * np.sqrt(np.maximum(held[good] - free[good], 0.0))
    width, coverage = float(values.std(ddof=1)), float((np.abs(values) <= 1).sum() / toys)
    squares = (values - values.mean()) ** 2
    return Pulls(
        mean=float(values.mean()),
        mean_error=width / math.sqrt(count),
        width=width,
        width_error=float(squares.std(ddof=1)) / (2 * width * math.sqrt(count)) if width else 0.0,
        bias=float(residuals.mean()),
        bias_error=float(residuals.std(ddof=1)) / math.sqrt(count),
        coverage=coverage,
        coverage_error=float(fraction_error(np.array(coverage), toys)),
        failed_toys=toys - count,
        _values=values,
    )


def envelope_pulls(free: Array, held: Array, residuals: Array, penalties: Array) -> Pulls | None:
    """Of the least of -2 ln L + penalty over the models, which are the columns. One failed fit fails the toy."""
    free, held = free + penalties, held + penalties
    return pulls_of(free.min(axis=1), held.min(axis=1), residuals[np.arange(len(free)), free.argmin(axis=1)])


def fraction_error(fractions: Array, toys: int) -> Array:
    """The binomial error, and no less than that of one toy."""
    errors: Array = np.sqrt(np.maximum(fractions * (1 - fractions), 1 / toys) / toys)
    return errors
