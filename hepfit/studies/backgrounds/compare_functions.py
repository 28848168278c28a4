"""Background functions side by side, and the order that the data need in each family."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.inference.fits.fit import fit_of
from hepfit.inference.quantities import propagate
from hepfit.inference.toys import seed_of
from hepfit.inference.yields import BinSums
from hepfit.model.families import FAMILIES, split_order
from hepfit.model.histogram import finite
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, formatted, number, with_error
from hepfit.studies.sidebands.background_fit import (
    SidebandFit,
    checked_workspace,
    counts_of,
    sideband_bins,
    window_bins,
)
from hepfit.workspace import Workspace

REGIONS = ("sidebands", "all")
LEVEL = 0.05
POOR_FIT = 0.01
"""A goodness of fit below this rules a function out."""
PERFECT_FIT = 1e-6
"""A deviance below this leaves no scatter for an F-test."""
HEADER = ("function", "deviance", "ndof", "p(fit)", "p(LR)", "p(F)", "AIC", "BIC", "in the window")

Functions = Sequence[str | Shape]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FunctionFit(Result):
    """The fit of one background function. Unless its `status` is "ok", it has a `reason` and no numbers."""

    name: str
    """The name of the function."""
    status: str = "ok"
    """One of "ok", "failed" and "degenerate", which means that the data do not determine all the parameters."""
    reason: str | None = None
    """Why the fit cannot be used, or `None` if it can."""
    parameters: int | None = None
    """The number k of free parameters."""
    deviance: float | None = None
    """The fit's -2 ln L, relative to a model that matches every bin exactly."""
    ndof: int | None = None
    """The number of degrees of freedom."""
    p_value: float | None = None
    """The p-value of the goodness of fit."""
    aic: float | None = None
    """Akaike's information criterion: the deviance plus 2 k. Lower is better."""
    bic: float | None = None
    """The Bayesian information criterion: the deviance plus k ln(events). A weighted event counts as one."""
    likelihood_ratio_p_value: float | None = None
    """The likelihood-ratio test against the family's previous order. It is small if this order is needed."""
    f_test_p_value: float | None = None
    """The F-test against the family's previous order. It is small if this order is needed."""
    background: float | None = None
    """The fitted number of background events in the window."""
    background_error: float | None = None
    """The error of `background`, from the fit's covariance."""
    _shape: Shape
    _values: Mapping[str, float] | None = None
    _prediction: Array | None = None

    @property
    def shape(self) -> Shape:
        """The function, as a `Shape`."""
        return self._shape

    @property
    def values(self) -> Mapping[str, float]:
        """The fitted value of each parameter."""
        return self._values or {}

    @property
    def fits(self) -> bool:
        """Whether the function describes the data, with a `p_value` of at least 0.01."""
        return self.valid and self.p_value is not None and self.p_value >= POOR_FIT

    @property
    def window_yield(self) -> str:
        """The background in the window and its error, as text."""
        if self.background is None:
            return number(None)
        return with_error(self.background, self.background_error or 0.0)

    def cells(self) -> list[str]:
        """The function's row in a table."""
        if not self.valid:
            blanks = [number(None) for _ in HEADER[2:]]
            return [self.name, self.status, *blanks]
        return [
            self.name,
            formatted(self.deviance, "z.1f"),
            number(self.ndof),
            number(self.p_value, 2),
            number(self.likelihood_ratio_p_value, 2),
            number(self.f_test_p_value, 2),
            formatted(self.aic, ".1f"),
            formatted(self.bic, ".1f"),
            self.window_yield,
        ]

    def _table(self) -> Table:
        notes = [self.reason] if self.reason else []
        return Table("Background function", [self.cells()], HEADER, notes)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FunctionComparison(Result):
    """The result of `compare_functions`. `comparison[name]` is the `FunctionFit` of one function."""

    region: str
    """Which bins were fitted: "sidebands" or "all"."""
    level: float
    """The p-value below which a higher order counts as needed."""
    functions: Mapping[str, FunctionFit]
    """The fit of every function that was tried, by name."""
    orders: Mapping[str, int]
    """The order chosen in each family of which several orders were tried."""
    chosen: tuple[str, ...]
    """The functions that you named, and each whole family at its chosen order."""
    best: str | None
    """The chosen function with the lowest AIC, or `None` if none could be fitted."""
    seed: int
    """The seed of any toys."""
    _workspace: Workspace

    @property
    def workspace(self) -> Workspace:
        """The workspace on which the functions were compared."""
        return self._workspace

    def __getitem__(self, name: str) -> FunctionFit:
        choose("function", name, self.functions)
        return self.functions[name]

    def _remark(self, fit: FunctionFit) -> str:
        remarks = []
        if fit.shape.order is not None and self.orders.get(fit.shape.function) == fit.shape.order:
            remarks.append("chosen order")
        if fit.name == self.best:
            remarks.append("best")
        return ", ".join(remarks)

    def _table(self) -> Table:
        fits = self.functions.values()
        fitted_to = "all bins" if self.region == "all" else "the side-bands"
        rows = [[*fit.cells(), self._remark(fit)] for fit in fits]
        notes = [f"{fit.name}: {fit.reason}" for fit in fits if fit.reason]
        return Table(f"Background functions, fitted to {fitted_to}", rows, (*HEADER, ""), notes)


def _unusable(shape: Shape, reason: str | None, status: str = "failed") -> FunctionFit:
    return FunctionFit(name=str(shape), valid=False, status=status, reason=reason, _shape=shape)


def _fitted(workspace: Workspace, shape: Shape, region: str, seed: int) -> FunctionFit:
    window = window_bins(workspace)
    model = workspace.with_background(shape)
    if region == "all":
        likelihood, fit = model.likelihood, fit_of(model.problem, seed)
    else:
        bands = SidebandFit.of(model, sideband_bins(workspace), window, seed)
        likelihood, fit = bands.likelihood, bands.fit
    if not fit.valid:
        if fit._minimum.degenerate:
            return _unusable(shape, "the data do not determine all its parameters", status="degenerate")
        return _unusable(shape, fit.reason)

    without_signal = likelihood.point(fit.values | model.model.hypothesis(0.0))
    prediction = likelihood.predict(without_signal)
    goodness = fit.goodness_of_fit
    if (prediction[window] < 0).any():
        return _unusable(shape, "it is negative in the window")
    background = background_error = None
    if window.any():
        in_window = propagate(BinSums(likelihood, [window]), without_signal, fit.inverse)
        background, background_error = float(in_window.values[0]), float(in_window.errors[0])

    count = fit.problem.free_count
    events = max(float(model.problem.events_in(fit.problem.counts)), 1.0)
    return FunctionFit(
        name=str(shape),
        parameters=count,
        deviance=fit.twice_nll,
        ndof=goodness.ndof,
        p_value=goodness.p_value,
        aic=fit.twice_nll + 2 * count,
        bic=fit.twice_nll + count * math.log(events),
        background=background,
        background_error=background_error,
        warnings=fit.warnings,
        _shape=shape,
        _values=fit.values,
        _prediction=prediction,
    )


def _against(fit: FunctionFit, simpler: FunctionFit) -> FunctionFit:
    """With the tests of nested fits: D0 - D1 as chi-squared, and F = ((D0 - D1) / added) / (D1 / ndof)."""
    from scipy.special import chdtrc, fdtrc

    if fit.deviance is None or simpler.deviance is None:
        return fit
    added = (fit.parameters or 0) - (simpler.parameters or 0)
    if added <= 0:
        return fit
    gain = max(simpler.deviance - fit.deviance, 0.0)
    f_test = None
    if fit.ndof is not None and fit.ndof > 0 and fit.deviance > PERFECT_FIT:
        f_statistic = (gain / added) / (fit.deviance / fit.ndof)
        f_test = float(fdtrc(added, fit.ndof, f_statistic))
    return replace(fit, likelihood_ratio_p_value=float(chdtrc(added, gain)), f_test_p_value=f_test)


def _sufficient(fits: Sequence[FunctionFit], level: float) -> FunctionFit | None:
    """The lowest order that describes the data, and that the next improves by neither test."""
    for fit, following in pairwise(fits):
        p_values = (following.likelihood_ratio_p_value, following.f_test_p_value)
        if fit.fits and all(p_value is None or p_value >= level for p_value in p_values):
            return fit
    return None


def lowest_aic(fits: Sequence[FunctionFit]) -> FunctionFit:
    """A fit without one comes last."""
    return min(fits, key=lambda fit: math.inf if fit.aic is None else fit.aic)


class ListedFunction(NamedTuple):
    """An entry of the user's list."""

    shape: Shape
    is_whole_family: bool
    """As "bernstein" is, and "bernstein3" is not."""

    @property
    def name(self) -> str:
        return self.shape.function if self.is_whole_family else str(self.shape)


def checked_functions(functions: object) -> list[ListedFunction]:
    if isinstance(functions, str | Shape):
        functions = [functions]
    if not isinstance(functions, list | tuple) or not functions:
        raise HepfitError(f"list the background functions, as in ['exponential', 'bernstein'], not {functions!r:.60}")
    listed = []
    for function in functions:
        shape = function if isinstance(function, Shape) else Shape(function)
        is_whole_family = False
        if isinstance(function, str) and shape.order is not None:
            _, written_order = split_order(function)
            is_whole_family = written_order is None
        listed.append(ListedFunction(shape, is_whole_family))
    names = [function.name for function in listed]
    repeated = {name for name in names if names.count(name) > 1}
    if repeated:
        raise HepfitError(f"the function {listing(sorted(repeated))} is listed twice; keep one")
    return listed


def _nested_shapes(family: Sequence[ListedFunction]) -> list[Shape]:
    """What the entries of one family stand for, by rising order."""
    by_order: dict[int | None, Shape] = {}
    for shape, is_whole_family in family:
        if is_whole_family:
            for order in FAMILIES[shape.function].orders:
                if order and order not in by_order:
                    by_order[order] = Shape(shape.function, order=order)
        else:
            by_order[shape.order] = shape
    return sorted(by_order.values(), key=lambda shape: shape.order or 0)


def _family_fits(
    workspace: Workspace, shapes: Sequence[Shape], named: Set[str], region: str, level: float, seed: int
) -> list[FunctionFit]:
    """At rising orders, until one is sufficient or two have failed. An order that is `named` is always fitted."""
    fits: list[FunctionFit] = []
    for shape in shapes:
        failures = sum(not fit.valid for fit in fits)
        is_settled = _sufficient(fits, level) is not None or failures > 1
        if is_settled and str(shape) not in named:
            continue
        try:
            fit = _fitted(workspace, shape, region, seed)
        except HepfitError as error:
            fit = _unusable(shape, str(error))
        if fits:
            fit = _against(fit, fits[-1])
        fits.append(fit)
    return fits


def _require_events(workspace: Workspace, region: str) -> None:
    if region == "sidebands":
        with located("functions are compared on the side-bands, unless region='all'"):
            if not counts_of(workspace)[sideband_bins(workspace)].any():
                raise HepfitError("the side-bands hold no events, so they tell no functions apart; widen them")
    elif all(channel.data is None for channel in workspace.channels):
        raise HepfitError("the workspace has no data to compare functions on; give it some")


def comparison_of(
    workspace: Workspace, functions: Functions, region: str, level: float, seed: int
) -> FunctionComparison:
    """The result, without issuing its warnings."""
    listed = checked_functions(functions)
    _require_events(workspace, region)
    named = {function.name for function in listed if not function.is_whole_family}
    families: dict[str, list[ListedFunction]] = {}
    for function in listed:
        families.setdefault(function.shape.function, []).append(function)

    found: dict[str, FunctionFit] = {}
    orders: dict[str, int] = {}
    chosen: list[FunctionFit] = []
    for family, entries in families.items():
        fits = _family_fits(workspace, _nested_shapes(entries), named, region, level, seed)
        choice = _sufficient(fits, level) or lowest_aic(fits)
        if len(fits) > 1 and choice.valid:
            orders[family] = choice.shape.order or 0
        is_whole_family = any(entry.is_whole_family for entry in entries)
        for fit in fits:
            found[fit.name] = fit
            if fit.name in named or (is_whole_family and fit is choice):
                chosen.append(fit)

    usable = [fit for fit in chosen if fit.valid]
    warnings = []
    if not any(fit.fits for fit in found.values()):
        warnings.append(f"no function is shown to describe the data (p >= {POOR_FIT}); try other families")
    return FunctionComparison(
        valid=bool(usable),
        warnings=tuple(warnings),
        region=region,
        level=level,
        functions=found,
        orders=orders,
        chosen=tuple(fit.name for fit in chosen),
        best=lowest_aic(usable).name if usable else None,
        seed=seed,
        _workspace=workspace,
    )


@checks_options
def compare_functions(
    workspace: Workspace,
    families: Functions = (),
    *,
    region: str = "sidebands",
    level: float = LEVEL,
    rng: int | np.random.Generator | None = None,
) -> FunctionComparison:
    """Fit several functions in place of the workspace's backgrounds, and compare how well they describe the data.

    A family that is named without an order, such as "bernstein", is fitted at rising orders. The chosen order is the
    lowest that describes the data (p >= 0.01) and that the next order does not improve. If there is no such order,
    it is the one with the lowest AIC. A function whose fit fails is marked, and the others are still fitted.

    Args:
        workspace: the data, with their side-bands. Each channel gets its own parameters.
        families: a list of built-in names, formulas in `x`, or shapes.
        region: "sidebands" fits only the side-bands, without signal, and never looks at the window. "all" fits every
            bin that has data, with the signal strength free.
        level: the next order is an improvement if its likelihood-ratio test or F-test has a p-value below this.
        rng: a seed or a numpy generator, for a goodness of fit that needs toys.

    Example:
        >>> data = [1000, 607, 368, 223, 135, 82], [1, 2, 3, 4, 5, 6, 7]
        >>> ws = hepfit.Workspace(data=data, window=(3, 5), sidebands=[(1, 3), (5, 7)])
        >>> comparison = hepfit.compare_functions(ws, ["exponential", "power_law"])
        >>> comparison.best, round(comparison["exponential"].background)
        ('exponential', 591)
    """
    choose("region", region, REGIONS)
    if not 0 < finite(level, "the level") < 1:
        raise HepfitError(f"the level of the tests lies between 0 and 1, such as 0.05, not at {level}")
    return comparison_of(checked_workspace(workspace), families, region, level, seed_of(rng)).announced()
