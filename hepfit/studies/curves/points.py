"""What the fits of a curve to points share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from hepfit.errors import FitError, HepfitError
from hepfit.inference.fits.fit import Fit, fit_of
from hepfit.inference.fits.goodness import chi2_test
from hepfit.inference.normal import ONE_SIGMA, central_sigmas
from hepfit.inference.quantities import Function, propagate
from hepfit.inputs.histograms import numbers
from hepfit.likelihood.base import Mask
from hepfit.model.channel import data_of
from hepfit.model.measurements import MeasuredChannel, Measurements
from hepfit.model.model import Model
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.sample import Sample
from hepfit.results import Array
from hepfit.workspace import Workspace

BAND_POINTS = 400
FAR_FROM_ZERO = 100.0
"""In units of the points' range."""


class CurveBand(NamedTuple):
    """Values against x, with the ends of their intervals."""

    x: Array
    """The places on the axis."""
    value: Array
    """The value at each place."""
    lower: Array
    """The lower end of each value's interval."""
    upper: Array
    """The upper end of each value's interval."""


def require_points(good: Mask, values: Array, what: str, problem: str) -> None:
    if not good.all():
        first = int(np.argmin(good))
        raise HepfitError(f"{what} is {values[first]:g} at point {first}, but {problem}")


def columns(given: Mapping[str, Any]) -> list[Array]:
    """Finite numbers, with as many in each column as in the first. A point that numpy masks anywhere is left out.

    One number in a later column stands for all points.
    """
    arrays: list[Array] = []
    masks = []
    for what, values in given.items():
        if arrays and np.isscalar(values):
            values = np.full(len(arrays[0]), values)
        is_masked = isinstance(values, np.ma.MaskedArray)
        arrays.append(numbers(values.data if is_masked else values, what))
        masks.append(np.ma.getmaskarray(values if is_masked else arrays[-1]).ravel())
        if len(arrays[-1]) != len(arrays[0]):
            raise HepfitError(
                f"{what} has {len(arrays[-1])} values and x has {len(arrays[0])}; give one for each point"
            )
    kept = ~np.any(masks, axis=0)
    if not kept.any():
        raise HepfitError("every point is masked; check the input")
    for what, array in zip(given, arrays, strict=True):
        require_points(np.isfinite(array) | ~kept, array, what, "it must be finite; leave that point out")
    return [array[kept] for array in arrays]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PointsFit(Fit):
    """The fit of a curve to points."""

    is_of_workspace = False

    ndof: int
    """The degrees of freedom: the number of points less the number of free, unconstrained parameters."""
    _curve: PlacedShape
    _measurements: Measurements
    _predicted: Array
    """What the fit expects of each measurement."""

    def _heights(self, x: Array, point: Array) -> Array:
        return np.array(self._curve.starting(dict(zip(self, point.tolist(), strict=True))).heights(x))

    def curve(self, x: Any) -> Array:
        """Give the value of the fitted model at each of `x`."""
        if not self.valid:
            raise FitError(f"the fit has no curve: {self.reason}")
        (x,) = columns({"x": x})
        y = self._heights(x, self.point)
        require_points(np.isfinite(y), x, "x", "the model is undefined there; ask for other x")
        return y

    def band(self, x: Any = None, *, cl: float = ONE_SIGMA) -> CurveBand:
        """Give the fitted curve with its uncertainty, as the arrays `x`, `value`, `lower` and `upper`.

        The errors of the parameters are propagated linearly. The interval holds for each x by itself, not for the
        whole curve at once.

        Args:
            x: Where to evaluate the curve; by default at 400 places across the range of the points.
            cl: The confidence level; by default one sigma (68.3%).
        """
        if x is None:
            x = np.linspace(*self._curve.span, BAND_POINTS)
            x = x[np.isfinite(self._heights(x, self.point))]
        (x,) = columns({"x": x})
        y = self.curve(x)
        errors = propagate(Function(partial(self._heights, x)), self.point, self.inverse).errors
        return CurveBand(x, y, *self._ends(y, central_sigmas(cl, self.problem.scatter_ndof) * errors))

    def _ends(self, y: Array, reach: Array) -> tuple[Array, Array]:
        return y - reach, y + reach

    @property
    def points(self) -> CurveBand:
        """The data and the ends of their error bars, as the arrays `x`, `value`, `lower` and `upper`."""
        measured = self._measurements
        errors = measured.spread(measured.y)
        return CurveBand(measured.x, measured.y, measured.y - errors, measured.y + errors)

    @property
    def pulls(self) -> Array:
        """Each point's distance from the curve, in units of the standard deviation that is expected of it."""
        if not self.valid:
            raise FitError(f"the fit has no curve: {self.reason}")
        return (self._measurements.y - self._predicted) / self._measurements.spread(self._predicted)

    def refused(self, reason: str) -> Self:
        """Give a copy of this fit that is marked as not valid, for this `reason`."""
        minimum = replace(self._minimum, failure=reason, inverse=None)
        warnings = (f"the fit is not valid: {reason}",)
        return replace(self, valid=False, reason=reason, warnings=warnings, _minimum=minimum)


def fit_points(curve: PlacedShape, measured: Measurements, pois: Sequence[str] = ()) -> PointsFit:
    """The fit, without issuing its warnings."""
    free = sum(not parameter.fixed and parameter.constraint is None for parameter in curve.parameters)
    ndof = len(measured.y) - free
    if ndof < 0:
        raise HepfitError(f"{len(measured.y)} points cannot determine {free} parameters; fix some, or add points")
    channel = MeasuredChannel(Sample("curve", replace(curve, defaults={})), measured)
    workspace = Workspace.of(Model([channel], pois, {}), data_of([channel]), {})
    fit = fit_of(workspace.problem)
    if fit.valid:  # intervals and scans fit again, and must find this same minimum
        fit = fit.with_problem(fit.problem.starting(fit.point))
    fit = replace(fit, _goodness=partial(chi2_test, fit.twice_nll, ndof))
    predicted = workspace.likelihood.predict(fit.point)
    found = PointsFit(**fit.fields(), ndof=ndof, _curve=curve, _measurements=measured, _predicted=predicted)
    lower, upper = measured.span
    if not fit.valid and not curve.source.is_built_in and abs(lower) > FAR_FROM_ZERO * (upper - lower):
        origin = f"x lies far from zero, where rounding may be the cause: subtract an origin, such as {lower:.10g}"
        return found.refused(f"{fit.reason}; {origin}")
    return found
