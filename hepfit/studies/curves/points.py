"""What the fits of a curve to points share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import FitError, HepfitError
from hepfit.inference.fits.fit import Fit, fit_of
from hepfit.inference.fits.goodness import chi2_test
from hepfit.inference.normal import ONE_SIGMA, central_sigmas
from hepfit.inputs.histograms import numbers
from hepfit.likelihood.base import Mask
from hepfit.likelihood.problem import Problem
from hepfit.results import Array
from hepfit.studies.curves.curve import Curve, Observations


class Band(NamedTuple):
    """Values against x, with the ends of their intervals."""

    x: Array
    value: Array
    lower: Array
    upper: Array


def require_points(good: Mask, values: Array, what: str, problem: str) -> None:
    if not good.all():
        first = int(np.argmin(good))
        raise HepfitError(f"{what} is {values[first]:g} at point {first}, but {problem}")


def column(values: Any, what: str, x: Array | None = None) -> Array:
    """Finite numbers, one for each x."""
    array = numbers(values, what)
    if x is not None and len(array) != len(x):
        raise HepfitError(f"{what} has {len(array)} values and x has {len(x)}; give one for each point")
    require_points(np.isfinite(array), array, what, "it must be finite; leave that point out")
    return array


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PointsFit(Fit):
    """The fit of a curve to points."""

    ndof: int
    _curve: Curve
    _observed: Observations

    def curve(self, x: Any) -> Array:
        """The fitted model at these x."""
        if not self.valid:
            raise FitError(f"the fit has no curve: {self.reason}")
        x = column(x, "x")
        y = self._curve.at(x, self.values)
        require_points(np.isfinite(y), x, "x", "the model is undefined there; ask for other x")
        return np.array(y)

    def band(self, x: Any = None, *, cl: float = ONE_SIGMA) -> Band:
        """The curve with its pointwise interval, by linear propagation. `x` defaults to the points' range."""
        if x is None:
            x = np.linspace(self._observed.x.min(), self._observed.x.max(), 400)
            x = x[np.isfinite(self._curve.at(x, self.values))]
        x, matrix = column(x, "x"), self.covariance.matrix
        y = self.curve(x)
        slopes = self._curve.slopes(x, self.values, dict(zip(self, 1e-5 * np.sqrt(matrix.diagonal()), strict=True)))
        variances = np.einsum("ix,ij,jx->x", slopes, matrix, slopes)
        return Band(
            x, y, *self._ends(y, central_sigmas(cl, self.problem.scatter_ndof) * np.sqrt(np.maximum(variances, 0.0)))
        )

    def _ends(self, y: Array, reach: Array) -> tuple[Array, Array]:
        return y - reach, y + reach

    @property
    def points(self) -> Band:
        """The data, with the ends of their error bars."""
        seen = self._observed
        return Band(seen.x, seen.data, seen.data - seen.scales, seen.data + seen.scales)

    @property
    def pulls(self) -> Array:
        """Each point's distance from the curve, in the standard deviations expected of it."""
        predicted = self.curve(self._observed.x)
        return np.asarray((self.points.value - predicted) / self._observed.spread(predicted))

    def shared_fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(PointsFit)}

    def refused(self, reason: str) -> "PointsFit":
        minimum = replace(self._minimum, failure=reason, inverse=None)
        warnings = (f"the fit is not valid: {reason}",)
        return replace(self, valid=False, reason=reason, warnings=warnings, _minimum=minimum)


def fit_points(curve: Curve, observed: Observations, pois: Sequence[str] = ()) -> PointsFit:
    """The fit, without issuing its warnings."""
    free = sum(not p.fixed and p.constraint is None for p in curve.parameters)
    if (ndof := len(observed.x) - free) < 0:
        raise HepfitError(f"{len(observed.x)} points cannot determine {free} parameters; fix some, or add points")
    problem = Problem.of(curve.likelihood(observed, pois))
    fit = fit_of(problem)
    if fit.valid:  # intervals and scans fit again, and must find this same minimum
        fit = fit.with_problem(problem.starting(fit.point))
    own = {field.name: getattr(fit, field.name) for field in fields(fit)}
    own["_goodness"] = partial(chi2_test, fit.twice_nll, ndof)
    return PointsFit(**own, ndof=ndof, _curve=curve, _observed=observed)
