"""How well fits of toys find the true signal strength."""

import math
from dataclasses import dataclass, field

import numpy as np

from hepfit.results import Array, Result, Table, with_error

PULLS = ("profile", "hessian", "fisher")
HEADER = ("pull mean", "pull width", "bias", "coverage (68.3%)")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Pulls(Result):
    """The pull, bias and coverage of one way of fitting one model's toys, each with its Monte Carlo error.

    The bias is the mean of estimate - truth. The coverage is that of the one-sigma profile interval, whichever the
    kind of pull.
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
    """Those without a pull. Where a fit failed or the model forbids the truth, they count as not covering."""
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


def pulls_of(fits: Array, penalties: Array, pull: str) -> Pulls | None:
    """Of the least of -2 ln L + penalty over one or more models. `None` if under two toys have a pull.

    `fits` holds -2 ln L at best and at the truth, estimate - truth, and the error, each by toy and model.
    One failed fit fails its toy.
    """
    free, held = (fits[:2] + penalties).min(axis=2)
    residuals, errors = fits[2:, np.arange(len(free)), (fits[0] + penalties).argmin(axis=1)]
    with np.errstate(invalid="ignore", divide="ignore"):
        values = np.sign(residuals) * np.sqrt(np.maximum(held - free, 0)) if pull == "profile" else residuals / errors
    good = np.isfinite(free) & np.isfinite(held) & np.isfinite(values)
    count, toys = int(good.sum()), len(good)
    if count < 2:
        return None
    residuals, values = residuals[good], values[good]
    width, coverage = float(values.std(ddof=1)), float((np.isfinite(held) & (held <= free + 1)).mean())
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


def fraction_error(fractions: Array, toys: int) -> Array:
    """The binomial error, and no less than that of one toy."""
    errors: Array = np.sqrt(np.maximum(fractions * (1 - fractions), 1 / toys) / toys)
    return errors
