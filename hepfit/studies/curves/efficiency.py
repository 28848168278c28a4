"""Efficiency turn-on curves, by binomial likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.inference.fits.goodness import ENOUGH_EVENTS, chi2_test
from hepfit.inference.normal import ONE_SIGMA
from hepfit.likelihood.layout import Cost
from hepfit.model.histogram import finite
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number
from hepfit.studies.curves.curve import Curve, Observations, curve_of
from hepfit.studies.curves.least_squares import anova_of, fit_with_scatter
from hepfit.studies.curves.points import Band, PointsFit, fit_points, require_points
from hepfit.studies.curves.trials import read_trials

# Each levels off about 1e-12 from its limits, beyond which a double cannot tell an efficiency from 1.
TURN_ONS = {
    "sigmoid": "plateau / (1 + exp(max(min((midpoint - x) / width, 28), -28)))",
    "erf": "plateau * erfc(max(min((midpoint - x) / width, 7), -7) / sqrt(2)) / 2",
}
FROM_RATIOS = (
    "without totals, the ratios are fitted by least squares with equal weights; the errors come from their scatter, "
    "and hold only if all are equally precise; give passed and total for a binomial fit"
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ConstantTest(Result):
    """The curve against a constant efficiency: -2 ln of their likelihood ratio, or for bare ratios F."""

    statistic: float
    ndof: int
    p_value: float
    method: str

    def __str__(self) -> str:
        return f"p = {number(self.p_value, 2)} ({self.method} = {number(self.statistic)})"

    def _table(self) -> Table:
        return Table("Test against a constant", [["result", str(self)]])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EfficiencyFit(PointsFit):
    """A turn-on curve. Its `width` is negative where it falls."""

    method: str
    """Either "binomial", or "ratios" where the totals are unknown."""
    constant_test: ConstantTest | None

    @property
    def points(self) -> Band:
        """The efficiencies with one-sigma Clopper-Pearson intervals; bare ratios with their scatter."""
        from scipy.special import betaincinv

        if self.method == "ratios":
            return super().points
        passed, total, tail = self._observed.data, self._observed.scales, (1 - ONE_SIGMA) / 2
        lower = np.where(passed > 0, betaincinv(np.maximum(passed, 1), total - passed + 1, tail), 0.0)
        upper = np.where(passed < total, betaincinv(passed + 1, np.maximum(total - passed, 1), 1 - tail), 1.0)
        return Band(self._observed.x, passed / total, lower, upper)

    def _ends(self, y: Array, reach: Array) -> tuple[Array, Array]:
        """Symmetric in the logit, and so within [0, 1]."""
        from scipy.special import expit, logit

        y = np.clip(y, 1e-15, 1 - 1e-15)
        return expit(logit(y) - reach / y / (1 - y)), expit(logit(y) + reach / y / (1 - y))

    def _table(self) -> Table:
        table = super()._table()
        rows = [*table.rows, *([["against a constant", str(self.constant_test)]] if self.constant_test else [])]
        notes = self.goodness_of_fit.warnings if self.valid and self.goodness_of_fit else ()
        return Table(f"Efficiency fit ({self.method})", rows, notes=notes)


def _turn_on(model: str, plateau: bool | float) -> Shape:
    choose("turn-on curve", model, TURN_ONS)
    if plateau is True:
        return Shape(TURN_ONS[model], plateau={"bounds": (0.0, 1.0)})
    height = 1.0 if plateau is False or plateau is None else finite(plateau, "the plateau")
    if not 0 < height <= 1:
        raise HepfitError(f"the plateau must lie in (0, 1], not at {height:g}; or give True to fit it")
    return Shape(TURN_ONS[model], plateau=height)


def _searched(curve: Curve, observed: Observations, ratios: Array, given: Mapping[str, float]) -> Curve:
    """Started at the best of a coarse grid of rising and falling curves."""
    x = observed.x
    widths = np.ptp(x) * np.geomspace(0.003, 1, 8)
    upper = ratios[ratios >= np.median(ratios)]
    grid = {
        "midpoint": np.quantile(x, np.linspace(0, 1, 15)),
        "width": np.concatenate([widths, -widths]),
        "plateau": np.clip([upper.mean(), ratios.max()], 1e-6, 0.99),
    }
    free = {p.name: np.clip(grid[p.name], *p.bounds) for p in curve.parameters if not (p.fixed or p.name in given)}
    trials = [curve.starts | dict(zip(free, values, strict=True)) for values in product(*free.values())]
    deviances = np.nan_to_num([observed.deviance(curve.at(x, trial)) for trial in trials], nan=np.inf)
    return curve.starting(trials[int(np.argmin(deviances))])


def _checked_turn_on(fit: PointsFit) -> PointsFit:
    """Refuses a flat curve and a step that the points do not resolve, and warns of a midpoint beyond them."""
    x, values = fit._observed.x, fit.values
    shares = fit._curve.at(x, values | {"plateau": 1.0})
    free_width = not fit.problem.bounds.held[fit.likelihood.index["width"]]
    if free_width and np.ptp(shares) < 1e-3:
        return fit.refused("the efficiency does not change with x, so there is no turn-on; widen the range of x")
    if free_width and len(set(x[np.abs(shares - 0.5) < 0.4999])) < 2:
        return fit.refused(
            "fewer than two points lie on the slope, so the data do not determine 'width'; "
            "use finer steps in x, or fix the width"
        )
    if fit.valid and not x.min() <= values["midpoint"] <= x.max():
        note = f"the midpoint {values['midpoint']:.4g} lies outside the points' range, so it is an extrapolation"
        return replace(fit, warnings=(*fit.warnings, note))
    return fit


def _binomial_result(fit: PointsFit) -> EfficiencyFit:
    seen, test = fit._observed, None
    if fit.valid:
        predicted, ndof = fit.curve(seen.x), len(seen.x) - fit.ndof - 1
        if (seen.scales * np.minimum(predicted, 1 - predicted)).min() < ENOUGH_EVENTS:
            note = "some points expect fewer than 5 passed or failed events, so the goodness of fit is approximate"
            goodness = partial(replace, chi2_test(fit.twice_nll, fit.ndof), warnings=(note,))
            fit = replace(fit, _goodness=goodness)
        if (far := np.abs(seen.data / seen.scales - predicted) > 5e3 * seen.spread(predicted)).any():
            note = f"the curve cannot explain the events at x = {seen.x[far][0]:g}; try plateau=True, or another model"
            fit = replace(fit, warnings=(*fit.warnings, note))
        gain = seen.deviance(np.full(len(seen.x), seen.data.sum() / seen.scales.sum())) - fit.twice_nll
        if (p_value := chi2_test(gain, ndof).p_value) is not None:
            test = ConstantTest(statistic=max(gain, 0.0), ndof=ndof, p_value=p_value, method="likelihood ratio")
    return EfficiencyFit(**fit.shared_fields(), method="binomial", constant_test=test)


def _ratios_result(fit: PointsFit) -> EfficiencyFit:
    anova, test = anova_of(fit) if fit.valid else None, None
    if anova and anova.f is not None and anova.p_value is not None:
        test = ConstantTest(statistic=anova.f, ndof=anova.df_regression, p_value=anova.p_value, method="F")
    fit = replace(fit, warnings=(*fit.warnings, FROM_RATIOS))
    return EfficiencyFit(**fit.shared_fields(), method="ratios", constant_test=test)


@checks_options
def efficiency_fit(
    x: Any = None,
    passed: Any = None,
    total: Any = None,
    model: Any = "sigmoid",
    *,
    plateau: bool | float = False,
    start: Mapping[str, float] | None = None,
    bounds: Mapping[str, Any] | None = None,
    fixed: Any = None,
) -> EfficiencyFit:
    """Fit a turn-on curve, rising or falling, to `passed` out of `total` events at each x.

    It also takes two histograms (passed, total) or one TEfficiency, whose bins count at their centres; or x and
    bare ratios, which are fitted by least squares with errors from their scatter.

    Args:
        model: "sigmoid", plateau / (1 + exp(-z)), or "erf", plateau * Phi(z), with z = (x - midpoint) / width;
            or a formula or function, as for `least_squares`, whose `start`, `bounds` and `fixed` these are too.
        plateau: `True` fits it, and a number holds it there in place of 1.
    """
    x, passed, total = read_trials(x, passed, total)
    ratios = passed if total is None else passed / total
    built_in = isinstance(model, str) and model.isidentifier()
    if not built_in and plateau is not False:
        raise HepfitError("`plateau` belongs to 'sigmoid' and 'erf'; write it into your own model as a parameter")
    curve = curve_of(_turn_on(model, plateau) if built_in else model, x, ratios, start, bounds, fixed)
    observed = (
        Observations(x, ratios, np.ones(len(x))) if total is None else Observations(x, passed, total, Cost.BINOMIAL)
    )
    if built_in:
        curve = _searched(curve, observed, ratios, start or {})
    pois = [name for name in curve.starts if name == "midpoint"]
    if total is None:
        fit = fit_with_scatter(curve, x, ratios, pois)
    else:
        first = curve.at(x, curve.starts)
        possible = np.where(passed > 0, first > 0, first >= 0) & np.where(passed < total, first < 1, first <= 1)
        require_points(possible, first, "the model's start", "the counts need a value in (0, 1); give other starts")
        fit = fit_points(curve, observed, pois)
    fit = _checked_turn_on(fit) if built_in else fit
    return (_ratios_result(fit) if total is None else _binomial_result(fit)).announced()
