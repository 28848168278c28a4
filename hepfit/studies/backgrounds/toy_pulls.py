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
    """How well one model, or the envelope, measures the signal strength in the toys of one model.

    A pull is the distance of the estimate from the truth, in units of its error. `plot()` draws the toys' pulls.
    """

    mean: float
    """The mean pull, which is 0 for an unbiased fit."""
    mean_error: float
    """The Monte Carlo error of `mean`."""
    width: float
    """The standard deviation of the pulls, which is 1 if the errors are right."""
    width_error: float
    """The Monte Carlo error of `width`."""
    bias: float
    """The mean of the estimate minus the truth."""
    bias_error: float
    """The Monte Carlo error of `bias`."""
    coverage: float
    """The fraction of toys whose one-sigma profile interval holds the truth, whichever kind of pull is used."""
    coverage_error: float
    """The Monte Carlo error of `coverage`."""
    failed_toys: int
    """How many toys have no pull. If its fit failed or the model forbids the truth, a toy counts as not covering."""
    _values: Array = field(repr=False)

    @property
    def values(self) -> Array:
        """The pull of each toy that has one."""
        return self._values

    def row(self) -> list[str]:
        """The mean, width, bias and coverage, as cells of a table."""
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
