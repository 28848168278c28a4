"""How well fits of toys find the true signal strength."""

import math
from dataclasses import dataclass, field

import numpy as np

from hepfit.results import Array, Result, Table, with_error
from hepfit.studies.backgrounds.cross_fits import ToyFits

PULLS = ("profile", "hessian", "fisher")
HEADER = ("pull mean", "pull width", "bias", "coverage (68.3%)")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ToyPulls(Result):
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


def pulls_of(fits: ToyFits, penalties: Array, pull: str) -> ToyPulls | None:
    """Of the least of -2 ln L + penalty over one or more models. `None` if under two toys have a pull.

    `fits` are by toy and model. One failed fit fails its toy.
    """
    toys = len(fits.free)
    best_model = (fits.free + penalties).argmin(axis=1)
    free = (fits.free + penalties).min(axis=1)
    held = (fits.held + penalties).min(axis=1)
    residuals = fits.residuals[np.arange(toys), best_model]
    with np.errstate(invalid="ignore", divide="ignore"):
        if pull == "profile":
            values = np.sign(residuals) * np.sqrt(np.maximum(held - free, 0))
        else:
            values = residuals / fits.errors[np.arange(toys), best_model]

    has_pull = np.isfinite(free) & np.isfinite(held) & np.isfinite(values)
    count = int(has_pull.sum())
    if count < 2:
        return None
    residuals, values = residuals[has_pull], values[has_pull]
    width = float(values.std(ddof=1))
    width_error = 0.0
    if width:  # from the error on the variance, whatever the pulls' distribution
        squares = (values - values.mean()) ** 2
        width_error = float(squares.std(ddof=1)) / (2 * width * math.sqrt(count))
    covers = np.isfinite(held) & (held <= free + 1)
    coverage = float(covers.mean())
    return ToyPulls(
        mean=float(values.mean()),
        mean_error=width / math.sqrt(count),
        width=width,
        width_error=width_error,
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
