"""Background functions side by side, and the order that the data need in each family."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.inference.fits.fit import fit_of
from hepfit.inference.toys import seed_of
from hepfit.inference.yields import yield_covariance
from hepfit.model.families import FAMILIES, split_order
from hepfit.model.histogram import finite
from hepfit.model.shape import Shape
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, with_error
from hepfit.studies.sidebands.background_fit import SidebandFit, checked_workspace, sideband_rows, window_rows
from hepfit.workspace import Workspace

REGIONS = ("sidebands", "all")
LEVEL = 0.05
POOR_FIT = 0.01
"""A goodness of fit below this rules a function out."""
Functions = Sequence[str | Shape]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FunctionFit(Result):
    """One function's fit. Unless its `status` is "ok", it has a `reason` and no numbers."""

    name: str
    status: str = "ok"
    """Or "degenerate", where the data do not determine all its parameters, or "failed"."""
    reason: str | None = None
    parameters: int | None = None
    deviance: float | None = None
    ndof: int | None = None
    p_value: float | None = None
    aic: float | None = None
    bic: float | None = None
    likelihood_ratio_p_value: float | None = None
    """Against the order before it in its family, as is `f_test_p_value`. Small if this order is needed."""
    f_test_p_value: float | None = None
    background: float | None = None
    """In the window."""
    background_error: float | None = None
    _shape: Shape
    _values: Mapping[str, float] | None = None
    _prediction: Array | None = None

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def values(self) -> Mapping[str, float]:
        """The fitted parameters."""
        return self._values or {}

    @property
    def fits(self) -> bool:
        """Whether it describes the data."""
        return self.valid and self.p_value is not None and self.p_value >= POOR_FIT

    @property
    def window_yield(self) -> str:
        return "-" if self.background is None else with_error(self.background, self.background_error or 0.0)

    def cells(self) -> list[str]:
        if not self.valid:
            return [self.name, self.status, *"-" * 6]
        tests = (number(p, 2) for p in (self.p_value, self.likelihood_ratio_p_value, self.f_test_p_value))
        criteria = f"{self.aic:.1f}", f"{self.bic:.1f}"
        return [self.name, f"{self.deviance:z.1f} / {self.ndof}", *tests, *criteria, self.window_yield]

    def _table(self) -> Table:
        return Table("Background function", [self.cells()], HEADER, [self.reason] if self.reason else [])


HEADER = ("function", "deviance / ndof", "p(fit)", "p(LR)", "p(F)", "AIC", "BIC", "in the window")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FunctionComparison(Result):
    """`comparison[name]` is a function's `FunctionFit`."""

    region: str
    level: float
    functions: Mapping[str, FunctionFit]
    orders: Mapping[str, int]
    """The order chosen in each family of which several were tried."""
    chosen: tuple[str, ...]
    """The functions that were named, and each whole family at its chosen order."""
    best: str | None
    """Of the chosen functions, that with the lowest AIC."""
    seed: int
    _workspace: Workspace

    @property
    def workspace(self) -> Workspace:
        return self._workspace

    def __getitem__(self, name: str) -> FunctionFit:
        choose("function", name, self.functions)
        return self.functions[name]

    def _table(self) -> Table:
        def remark(fit: FunctionFit) -> str:
            ordered = fit.shape.order is not None and self.orders.get(fit.shape.function) == fit.shape.order
            return ", ".join(["chosen order"] * ordered + ["best"] * (fit.name == self.best))

        fits = self.functions.values()
        title = "Background functions, fitted to " + ("all bins" if self.region == "all" else "the side-bands")
        notes = [f"{fit.name}: {fit.reason}" for fit in fits if fit.reason]
        return Table(title, [[*fit.cells(), remark(fit)] for fit in fits], (*HEADER, ""), notes)


def _fitted(workspace: Workspace, shape: Shape, region: str, seed: int) -> FunctionFit:
    window = window_rows(workspace)
    model = workspace.with_background(shape)
    if region == "all":
        likelihood, fit = model.likelihood, fit_of(model.problem, seed)
    else:
        bands = SidebandFit.of(model, sideband_rows(workspace), window, seed)
        likelihood, fit = bands.likelihood, bands.fit
    if not fit.valid:
        status = "degenerate" if fit._minimum.degenerate else "failed"
        reason = "the data do not determine all its parameters" if fit._minimum.degenerate else fit.reason
        return FunctionFit(name=str(shape), valid=False, status=status, reason=reason, _shape=shape)
    point = likelihood.point(fit.values | dict.fromkeys(model.pois, 0.0))
    prediction, goodness = likelihood.predict(point), fit.goodness_of_fit
    if (prediction[window] < 0).any():
        raise HepfitError("it is negative in the window")
    count = fit.problem.free_count
    variance = yield_covariance(likelihood, point, fit.inverse, [window])[0, 0]
    return FunctionFit(
        name=str(shape),
        parameters=count,
        deviance=fit.twice_nll,
        ndof=goodness.ndof,
        p_value=goodness.p_value,
        aic=fit.twice_nll + 2 * count,
        bic=fit.twice_nll + count * math.log(max(np.nansum(fit.problem.counts), 1.0)),
        background=float(prediction[window].sum()) if window.any() else None,
        background_error=math.sqrt(max(variance, 0.0)) if window.any() else None,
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
    gain, added = max(simpler.deviance - fit.deviance, 0.0), (fit.parameters or 0) - (simpler.parameters or 0)
    if added <= 0:
        return fit
    ndof = max(fit.ndof or 0, 0)
    f_test = float(fdtrc(added, ndof, gain / added / (fit.deviance / ndof))) if ndof and fit.deviance > 1e-6 else None
    return replace(fit, likelihood_ratio_p_value=float(chdtrc(added, gain)), f_test_p_value=f_test)


def _sufficient(fits: Sequence[FunctionFit], level: float) -> FunctionFit | None:
    """The lowest order that describes the data, and that the next improves by neither test."""
    for fit, following in pairwise(fits):
        tests = following.likelihood_ratio_p_value, following.f_test_p_value
        if fit.fits and all(p is None or p >= level for p in tests):
            return fit
    return None


def checked_functions(functions: Any) -> list[tuple[Shape, bool]]:
    """Each as a shape, and whether it stands for its whole family."""
    functions = [functions] if isinstance(functions, str | Shape) else functions
    if not isinstance(functions, list | tuple) or not functions:
        raise HepfitError(f"list the background functions, as in ['exponential', 'bernstein'], not {functions!r:.60}")
    found = []
    for function in functions:
        shape = function if isinstance(function, Shape) else Shape(function)
        found.append(
            (shape, isinstance(function, str) and shape.order is not None and split_order(function)[1] is None)
        )
    names = [shape.function if whole else str(shape) for shape, whole in found]
    if twice := {name for name in names if names.count(name) > 1}:
        raise HepfitError(f"the function {listing(sorted(twice))} is listed twice; keep one")
    return found


def _families(functions: list[tuple[Shape, bool]]) -> Iterator[tuple[list[Shape], bool]]:
    """The shapes that are nested in each other, by rising order."""
    for key in dict.fromkeys(shape.function for shape, _ in functions):
        named = {shape.order: shape for shape, whole in functions if shape.function == key and not whole}
        if whole := any(whole for shape, whole in functions if shape.function == key):
            named = {order: Shape(key, order=order) for order in FAMILIES[key].orders if order} | named
        yield sorted(named.values(), key=lambda shape: shape.order or 0), whole


def comparison_of(workspace: Workspace, functions: Any, region: str, level: float, seed: int) -> FunctionComparison:
    """The result, without issuing its warnings."""
    listed = checked_functions(functions)
    named = {str(shape) for shape, whole in listed if not whole}
    if region == "sidebands":
        with located("functions are compared on the side-bands, unless region='all'"):
            sideband_rows(workspace)
    elif all(channel.data is None for channel in workspace.channels):
        raise HepfitError("the workspace has no data to compare functions on; give it some")
    found: dict[str, FunctionFit] = {}
    orders, chosen = {}, []
    for shapes, whole in _families(listed):
        fits: list[FunctionFit] = []
        for shape in shapes:
            if str(shape) not in named and (_sufficient(fits, level) or sum(not fit.valid for fit in fits) > 1):
                continue
            try:
                fit = _fitted(workspace, shape, region, seed)
            except HepfitError as error:
                fit = FunctionFit(name=str(shape), valid=False, status="failed", reason=str(error), _shape=shape)
            fits.append(_against(fit, fits[-1]) if fits else fit)
        found |= {fit.name: fit for fit in fits}
        choice = _sufficient(fits, level) or min(fits, key=lambda fit: math.inf if fit.aic is None else fit.aic)
        if len(fits) > 1 and choice.valid:
            orders[choice.shape.function] = choice.shape.order or 0
        chosen += [fit.name for fit in fits if fit.name in named or (whole and fit is choice)]
    best = min((name for name in chosen if found[name].valid), key=lambda name: found[name].aic or 0.0, default=None)
    poor = not any(fit.fits for fit in found.values())
    return FunctionComparison(
        valid=best is not None,
        warnings=(f"no function is shown to describe the data (p >= {POOR_FIT}); try other families",) * poor,
        region=region,
        level=level,
        functions=found,
        orders=orders,
        chosen=tuple(chosen),
        best=best,
        seed=seed,
        _workspace=workspace,
    )


@checks_options
def compare_functions(
    workspace: Workspace, families: Functions = (), *, region: str = "sidebands", level: float = LEVEL, rng: Any = None
) -> FunctionComparison:
    """Fit each function in place of the workspace's backgrounds.

    Args:
        families: names, formulas or shapes. A family without an order, such as "bernstein", is fitted at rising
            orders until one describes the data and the next is no better at `level`, by likelihood ratio or F-test.
        region: "sidebands" fits them alone without signal, and so never looks at the window. "all" fits every bin
            that has data, with the signal free.
        rng: the seed of the goodness of fit, where it needs toys.
    """
    choose("region", region, REGIONS)
    if not 0 < finite(level, "the level") < 1:
        raise HepfitError(f"the level of the tests lies between 0 and 1, such as 0.05, not at {level}")
    return comparison_of(checked_workspace(workspace), families, region, level, seed_of(rng)).announced()
