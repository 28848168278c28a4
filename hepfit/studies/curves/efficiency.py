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
from hepfit.model.histogram import finite
from hepfit.model.measurements import Measurements, Trials, WeightedTrials
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import Array, Cell, Result, Table, number, phrase
from hepfit.studies.curves.curve_form import curve_of
from hepfit.studies.curves.least_squares import anova_of, fit_with_scatter
from hepfit.studies.curves.points import CurveBand, PointsFit, fit_points, require_points
from hepfit.studies.curves.trials import read_trials

# Each levels off about 1e-12 from its limits, beyond which a double cannot tell an efficiency from 1.
TURN_ONS = {
    "sigmoid": "plateau / (1 + exp(max(min((midpoint - x) / width, 28), -28)))",
    "erf": "plateau * erfc(max(min((midpoint - x) / width, 7), -7) / sqrt(2)) / 2",
}
IMPOSSIBLE_PULL = 5e3
"""A point this far from the curve is allowed only by its levelling off."""
FROM_RATIOS = (
    "without totals, the ratios are fitted by least squares with equal weights; the errors come from their scatter, "
    "and hold only if all are equally precise; give passed and total for a binomial fit"
)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ConstantTest(Result):
    """The curve against a constant efficiency: -2 ln of their likelihood ratio, or for bare ratios F."""

    statistic: float
    """The value of the test statistic."""
    ndof: int
    """How many more free parameters the curve has than a constant."""
    p_value: float
    """The probability of a statistic at least this high if the efficiency is constant."""
    method: str
    """Which statistic was used: "likelihood ratio" or "F"."""

    def __str__(self) -> str:
        return str(self.cell())

    def cell(self) -> Cell:
        """Give the result of the test as one cell of a table."""
        return phrase(
            "p = {p} ({method} = {statistic})",
            p=number(self.p_value, 2),
            method=self.method,
            statistic=number(self.statistic),
        )

    def _table(self) -> Table:
        return Table("Test against a constant", [["result", self.cell()]])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EfficiencyFit(PointsFit):
    """The fit of an efficiency curve, as `efficiency_fit` returns it.

    It is a `Fit`. The built-in curves have the parameters `midpoint`, `width` and `plateau`, and the width of a
    falling curve is negative. `band()` stays between 0 and 1. `plot()` draws the points and the curve.
    """

    method: str
    """How the curve was fitted: "binomial", or "ratios" where the totals are unknown."""
    constant_test: ConstantTest | None
    """The test against a constant efficiency, by the likelihood ratio or, for bare ratios, by F."""

    @property
    def points(self) -> CurveBand:
        """The efficiencies with one-sigma Clopper-Pearson intervals, or bare ratios with their scatter."""
        from scipy.special import betaincinv

        trials = self._measurements
        if not isinstance(trials, Trials):
            return super().points
        passed, failed, tail = trials.passed, trials.totals - trials.passed, (1 - ONE_SIGMA) / 2
        lower = np.where(passed > 0, betaincinv(passed, failed + 1, tail), 0.0)
        upper = np.where(failed > 0, betaincinv(passed + 1, failed, 1 - tail), 1.0)
        return CurveBand(trials.x, trials.y, lower, upper)

    def _ends(self, y: Array, reach: Array) -> tuple[Array, Array]:
        """Symmetric in the logit, and so within [0, 1]."""
        from scipy.special import expit, logit

        y = np.clip(y, 1e-15, 1 - 1e-15)
        return expit(logit(y) - reach / y / (1 - y)), expit(logit(y) + reach / y / (1 - y))

    def _table(self) -> Table:
        table = super()._table()
        rows = list(table.rows)
        if self.constant_test:
            rows.append(["against a constant", self.constant_test.cell()])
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


def _deviance(measured: Measurements, efficiencies: Array) -> float:
    """-2 ln (L / L saturated). Of trials, it is infinite for an efficiency outside [0, 1]."""
    from scipy.special import rel_entr

    if not isinstance(measured, Trials):
        return float(np.sum((measured.y - efficiencies) ** 2))
    terms = rel_entr(measured.y, efficiencies) + rel_entr(1 - measured.y, 1 - efficiencies)
    return float(2 * measured.totals @ terms)


def _searched(curve: PlacedShape, measured: Measurements) -> PlacedShape:
    """Started at the best of a coarse grid of rising and falling curves."""
    x, ratios = measured.x, measured.y
    widths = np.ptp(x) * np.geomspace(0.003, 1, 8)
    upper = ratios[ratios >= np.median(ratios)]
    grid = {
        "midpoint": np.quantile(x, np.linspace(0, 1, 15)),
        "width": np.concatenate([widths, -widths]),
        "plateau": np.clip([upper.mean(), ratios.max()], 1e-6, 0.99),
    }
    free = {p.name: np.clip(grid[p.name], *p.bounds) for p in curve.parameters if p.name in curve.guessed}
    tries = [curve.starting(dict(zip(free, values, strict=True))) for values in product(*free.values())]
    deviances = np.nan_to_num([_deviance(measured, each.heights(x)) for each in tries], nan=np.inf)
    return tries[int(np.argmin(deviances))]


def _require_possible_start(curve: PlacedShape, trials: Trials) -> None:
    first = curve.heights(trials.x)
    may_pass, may_fail = np.where(trials.y > 0, first > 0, first >= 0), np.where(trials.y < 1, first < 1, first <= 1)
    remedy = "the counts need a value in (0, 1); give other starts"
    require_points(may_pass & may_fail, first, "the model's start", remedy)


def _checked_turn_on(fit: PointsFit) -> PointsFit:
    """Refuses a flat curve and a step that the points do not resolve, and warns of a midpoint beyond them."""
    measured, values = fit._measurements, fit.values
    shares = fit._predicted / (values["plateau"] or 1.0)
    free_width = not fit.problem.bounds.held[fit.likelihood.index["width"]]
    if free_width and np.ptp(shares) < 1e-3:
        return fit.refused("the efficiency does not change with x, so there is no turn-on; widen the range of x")
    if free_width and len(set(measured.x[np.abs(shares - 0.5) < 0.4999])) < 2:
        return fit.refused(
            "fewer than two points lie on the slope, so the data do not determine 'width'; "
            "use finer steps in x, or fix the width"
        )
    lower, upper = measured.span
    if fit.valid and not lower <= values["midpoint"] <= upper:
        note = f"the midpoint {values['midpoint']:.4g} lies outside the points' range, so it is an extrapolation"
        return replace(fit, warnings=(*fit.warnings, note))
    return fit


def _binomial_result(fit: PointsFit, trials: Trials) -> EfficiencyFit:
    if not fit.valid:
        return EfficiencyFit(**fit.fields(), method="binomial", constant_test=None)
    if (trials.totals * np.minimum(fit._predicted, 1 - fit._predicted)).min() < ENOUGH_EVENTS:
        note = "some points expect fewer than 5 passed or failed events, so the goodness of fit is approximate"
        fit = replace(fit, _goodness=partial(replace, chi2_test(fit.twice_nll, fit.ndof), warnings=(note,)))
    is_far = np.abs(fit.pulls) > IMPOSSIBLE_PULL
    if is_far.any():
        note = f"the curve cannot explain the events at x = {trials.x[is_far][0]:g}; try plateau=True, or another model"
        fit = replace(fit, warnings=(*fit.warnings, note))
    constant = np.full(len(trials.y), trials.passed.sum() / trials.totals.sum())
    gain, ndof = _deviance(trials, constant) - fit.twice_nll, len(trials.y) - fit.ndof - 1
    p_value, test = chi2_test(gain, ndof).p_value, None
    if p_value is not None:
        test = ConstantTest(statistic=max(gain, 0.0), ndof=ndof, p_value=p_value, method="likelihood ratio")
    return EfficiencyFit(**fit.fields(), method="binomial", constant_test=test)


def _ratios_result(fit: PointsFit) -> EfficiencyFit:
    anova, test = anova_of(fit) if fit.valid else None, None
    if anova and anova.f is not None and anova.p_value is not None:
        test = ConstantTest(statistic=anova.f, ndof=anova.df_regression, p_value=anova.p_value, method="F")
    fit = replace(fit, warnings=(*fit.warnings, FROM_RATIOS))
    return EfficiencyFit(**fit.fields(), method="ratios", constant_test=test)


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
    """Fit a turn-on curve, rising or falling, to the share of events that pass a selection.

    | Call | Fit |
    |---|---|
    | `efficiency_fit(x, passed, total)` | A binomial fit of whole counts. Points without events are left out |
    | `efficiency_fit(passed, total)` | A binomial fit of two histograms, with the curve averaged over each bin |
    | `efficiency_fit("file.root:name")` | The same, for the two histograms of a ROOT TEfficiency |
    | `efficiency_fit(x, ratios)` | Least squares with equal weights, and errors from the scatter |

    Weighted histograms need their variances. The errors of a fit to bare ratios hold only if all ratios are equally
    precise. A step with fewer than two points on its slope has no measurable width, so its fit is not valid. Nor is
    the fit of an exactly flat efficiency.

    Args:
        x: The position of each point, or the first argument of another call in the table.
        passed: The number of events that passed at each point, or the second argument of another call in the table.
        total: The number of all events at each point.
        model: With z = (x - midpoint) / width, `"sigmoid"` is plateau / (1 + exp(-z)), and `"erf"` is plateau times
            the normal distribution function of z. A formula or a Python function also serves, as in `least_squares`.
        plateau: The plateau of a built-in curve is 1 by default. `True` fits it, and a number holds it at that value.
        start: Starting values by name, as for `least_squares`.
        bounds: Bounds by name, as for `least_squares`.
        fixed: The parameters to hold, as for `least_squares`.

    Example:
        >>> fit = hepfit.efficiency_fit([10, 15, 20, 25, 30, 40], [0, 9, 46, 83, 93, 95], [100] * 6, plateau=True)
        >>> round(fit["midpoint"].value, 1), round(fit["plateau"].value, 2)
        (20.2, 0.94)
    """
    measured = read_trials(x, passed, total)
    is_built_in = isinstance(model, str) and model.isidentifier()
    if is_built_in:
        curve = _searched(curve_of(_turn_on(model, plateau), measured, start, bounds, fixed), measured)
    elif plateau is False:
        curve = curve_of(model, measured, start, bounds, fixed)
    else:
        raise HepfitError("`plateau` belongs to 'sigmoid' and 'erf'; write it into your own model as a parameter")
    pois = [name for name in curve.starts if name == "midpoint"]
    if isinstance(measured, Trials):
        _require_possible_start(curve, measured)
        fit = fit_points(curve, measured, pois)
        if isinstance(measured, WeightedTrials) and fit.valid:  # the bins' weights must not follow their own ratios
            measured = measured.at(np.clip(fit._predicted, 0.0, 1.0))
            fit = fit_points(curve.starting(fit.values), measured, pois)
    else:
        fit = fit_with_scatter(curve, measured, pois)
    if is_built_in:
        fit = _checked_turn_on(fit)
    result = _binomial_result(fit, measured) if isinstance(measured, Trials) else _ratios_result(fit)
    return result.announced()
