"""Least squares, with given errors or with errors estimated from the scatter."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError
from hepfit.model.measurements import Measurements, Points
from hepfit.model.placed_shape import PlacedShape
from hepfit.options import checks_options
from hepfit.results import Cell, Result, Table, number, phrase
from hepfit.studies.curves.curve_form import curve_of
from hepfit.studies.curves.points import PointsFit, columns, fit_points, require_points


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Anova(Result):
    """The analysis of variance, and its F-test against a constant: exact for a linear model with a constant term.

    `f` and `p_value` are `None` for a model with a single free parameter.
    """

    ss_regression: float
    """The part of the sum of squares about the mean of y that the curve explains."""
    ss_residual: float
    """The sum of the squared distances of the points from the curve."""
    df_regression: int
    """The number of free parameters less one."""
    df_residual: int
    """The number of points less the number of free parameters."""
    ms_residual: float
    """The mean square `ss_residual / df_residual`, which estimates the variance of one point."""
    r_squared: float
    """The share of the sum of squares about the mean that the curve explains."""
    f: float | None
    """The F statistic of the curve against a constant."""
    p_value: float | None
    """The probability of an F at least this high if y does not depend on x."""

    def __str__(self) -> str:
        return str(self.cell())

    def cell(self) -> Cell:
        """Give the result of the F-test as one cell of a table."""
        if self.f is None:
            return Cell("not testable: one parameter")
        degrees = f"{self.df_regression} and {self.df_residual} degrees of freedom"
        return phrase("p = {p} (F = {F} for {degrees})", p=number(self.p_value, 2), F=number(self.f), degrees=degrees)

    def _table(self) -> Table:
        mean = self.ss_regression / self.df_regression if self.df_regression else None
        rows = [
            ["regression", *map(number, (self.df_regression, self.ss_regression, mean, self.f, self.p_value))],
            ["residual", *map(number, (self.df_residual, self.ss_residual, self.ms_residual)), "", ""],
        ]
        return Table("Analysis of variance", rows, ["source", "df", "sum of squares", "mean square", "F", "p"])


def anova_of(fit: PointsFit) -> Anova:
    from scipy.special import fdtrc

    y = fit.points.value
    total, residual = float(np.sum((y - y.mean()) ** 2)), float(np.sum((y - fit._predicted) ** 2))
    degrees = max(len(y) - fit.ndof - 1, 0)
    f = max(total - residual, 0.0) / degrees / (residual / fit.ndof) if degrees else None
    return Anova(
        ss_regression=total - residual,
        ss_residual=residual,
        df_regression=degrees,
        df_residual=fit.ndof,
        ms_residual=residual / fit.ndof,
        r_squared=1 - residual / total,
        f=f,
        p_value=None if f is None else float(fdtrc(degrees, fit.ndof, f)),
    )


def _no_test() -> None:
    """Errors that come from the residuals leave nothing to test them against."""


def fit_with_scatter(curve: PlacedShape, measured: Measurements, pois: Sequence[str] = ()) -> PointsFit:
    """The fit in which all points have the one error that makes chi2 equal to its degrees of freedom."""
    y = measured.y
    if y.min() == y.max():
        raise HepfitError(f"every y is {y[0]:g}, so there is no scatter to estimate errors from; give the errors")
    scatter = float(y.std())
    for _ in range(8):
        fit = fit_points(curve, Points(measured.lower, measured.upper, y, np.full(len(y), scatter)), pois)
        if fit.ndof == 0:
            raise HepfitError(f"{len(y)} points and as many parameters leave no scatter; give errors, or add points")
        if not fit.valid:
            break
        found = math.sqrt(np.sum((y - fit._predicted) ** 2) / fit.ndof)
        if found < 1e-10 * np.abs(y).max():
            raise HepfitError("the curve passes through every point, so the scatter gives no errors; give the errors")
        if math.isclose(found, scatter, rel_tol=1e-6):
            break
        curve, scatter = curve.starting(fit.values), found
    fit = fit.with_problem(replace(fit.problem, scatter_ndof=fit.ndof))
    return replace(fit, _goodness=_no_test)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LeastSquaresFit(PointsFit):
    """A least-squares fit, as `least_squares` returns it.

    It is a `Fit`, so `fit[name]`, `covariance`, `hepfit.interval` and `hepfit.scan` work. If the errors came from the
    scatter of the points, it has `scatter` and `anova`, and no goodness of fit. `plot()` draws the points and the
    curve.
    """

    scatter: float | None = None
    """The common error of a point, as estimated from the scatter. It is `None` if errors were given."""
    anova: Anova | None = None
    """The analysis of variance, with the F-test against a constant. It is `None` if errors were given."""

    @property
    def chi2(self) -> float:
        """The chi-squared at the minimum."""
        return self.twice_nll

    @property
    def p_value(self) -> float | None:
        """The p-value of the chi-squared test, or `None` if there is no goodness of fit."""
        return self.goodness_of_fit.p_value if self.goodness_of_fit else None

    def _table(self) -> Table:
        rows = list(super()._table().rows)
        if self.anova:
            rows.append(["error of a point", phrase("{} (from the scatter)", number(self.scatter))])
            rows.append(["against a constant", self.anova.cell()])
        return Table("Least-squares fit", rows)


@checks_options
def least_squares(
    x: Any,
    y: Any,
    error: Any = None,
    model: Any = None,
    start: Mapping[str, float] | None = None,
    *,
    bounds: Mapping[str, Any] | None = None,
    fixed: Any = None,
) -> LeastSquaresFit:
    """Fit a curve to points by minimising chi2 = sum(((y - model(x)) / error)^2).

    The fit finds the minimum that its start leads to, so give `start` for a model that has several. The parameters of
    a Python function may start many powers of ten from their values, as long as changing one at a time improves the
    fit. Otherwise give starts of the right size. Points that numpy masks are left out.

    Args:
        x: The position of each point.
        y: The measured value at each point.
        error: The error of y: one number for all points, or one for each. With `None`, a common error is estimated
            from the scatter about the curve. An error of zero is refused; for counts, use `binned_fit`.
        model: A formula such as `"a * exp(-x / b)"`, which is used as it stands. Or a built-in shape, by name or as a
            `Shape`, whose area between the least and the greatest x is the parameter `events`. Or a Python function
            `model(x, a, b, ...)`, which iminuit minimises.
        start: Starting values by name, as in `{"a": 2}`. Other parameters start at 1, or at a function's default
            values. Those of a built-in shape are estimated from the points.
        bounds: Bounds by name, as in `{"b": (0, None)}`, where `None` leaves that side open.
        fixed: The parameters to hold: values by name, as in `{"a": 1}`, or a list of names to hold at their starts.

    Example:
        >>> fit = hepfit.least_squares([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.1], 0.2, "a + b * x")
        >>> round(fit["b"].value, 2), round(fit.chi2, 1), fit.ndof
        (1.99, 2.7, 3)
    """
    if callable(error) or isinstance(error, str):
        raise HepfitError("the third argument is the error; with none, write least_squares(x, y, None, model)")
    x, y, errors = columns({"x": x, "y": y, "the error": 1.0 if error is None else error})
    remedy = (
        "it must be positive; for counts, where sqrt(n) is zero in empty bins and biases the result, use the "
        "Poisson likelihood fit: hepfit.binned_fit"
    )
    require_points(errors > 0, errors, "the error", remedy)
    points = Points(x, x, y, errors)
    curve = curve_of(model, points, start, bounds, fixed)
    if error is not None:
        return LeastSquaresFit(**fit_points(curve, points).fields()).announced()
    fit = fit_with_scatter(curve, points)
    if not fit.valid:
        return LeastSquaresFit(**fit.fields()).announced()
    scatter = float(fit._measurements.spread(y)[0])
    return LeastSquaresFit(**fit.fields(), scatter=scatter, anova=anova_of(fit)).announced()
