"""The ABCD estimate of a background from three control regions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.inference.fits.interval import Interval, interval_of, observed_profile
from hepfit.inference.normal import ONE_SIGMA, checked_cl
from hepfit.model.channel import Channel
from hepfit.model.histogram import Histogram, finite, require
from hepfit.model.modifiers import Formula, Modifier, NormFactor, ShapeFactor
from hepfit.model.parameter import Gaussian
from hepfit.model.sample import Sample
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Observed, Result, Table, number
from hepfit.workspace import Workspace
from hepfit.workspace.short_form import SIGNAL_STRENGTH

REGIONS = ("A", "B", "C", "D")
NON_CLOSURE = "non_closure"
LEAST_START = 0.5

Regions = dict[str, Histogram]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ABCD(Result):
    """The background in region A that the control regions predict, without the other backgrounds."""

    background: Interval
    bins: tuple[Interval, ...]
    """The same, for each bin of B. They share the uncertainty of C / D."""
    other_backgrounds: float
    signal: float
    """In A, at a strength of 1."""
    mu: float
    """The signal strength that was assumed in the control regions."""
    observed: Observed[float] = Observed()
    _workspace: Workspace

    @property
    def workspace(self) -> Workspace:
        """All four regions, for fits, tests and limits in which the signal's contamination follows `mu`."""
        return self._workspace

    def _table(self) -> Table:
        rows = [["B C / D", str(self.background)]]
        rows += [["other backgrounds", number(self.other_backgrounds)]] * bool(self.other_backgrounds)
        rows += [["signal", f"{number(self.signal)}; mu = {self.mu:g} in B, C and D"]] * bool(self.signal)
        rows += [["observed", number(self.observed)]] if self.has() else []
        return Table("ABCD estimate of region A", rows)


@checks_options
def abcd(
    b: Any,
    c: Any,
    d: Any,
    *,
    a: Any = None,
    other_backgrounds: Mapping[str, Any] | None = None,
    signal: Mapping[str, Any] | None = None,
    mu: float = 0.0,
    non_closure: float = 0.0,
    cl: float = ONE_SIGMA,
) -> ABCD:
    """The background A = B C / D, with its profile-likelihood interval. D is the region opposite to A.

    Each region is a count or a histogram. A takes its bins and its shape from B, and C and D are summed.

    Args:
        a: the data in A. The estimate does not use them; its `workspace` does.
        other_backgrounds: known yields by region, as `{"B": 12.5, "D": 40}`. They have no uncertainty.
        signal: likewise, at a strength of 1. The estimate takes `mu` times it off the control regions.
        non_closure: a relative, log-normal uncertainty on A = B C / D.

    >>> round(abcd(200, 50, 400).background.value, 3)
    25.0
    """
    if finite(non_closure, "`non_closure`") < 0 or finite(mu, "`mu`") < 0:
        raise HepfitError(f"`non_closure` and `mu` cannot be negative, and are {non_closure:g} and {mu:g}")
    cl = checked_cl(cl)
    data = _read({"B": b, "C": c, "D": d} | ({} if a is None else {"A": a}), "the data")
    others, signals = (
        _read({} if given is None else given, what, data["B"])
        for given, what in ((other_backgrounds, "other_backgrounds"), (signal, "signal"))
    )
    counts = {region: data[region].values for region in "BCD"}
    known = {r: _values(others, r) + mu * _values(signals, r) + np.zeros_like(counts[r]) for r in "BCD"}

    def estimate(bins: slice) -> Interval:
        sums = [{r: float(each[r][bins if r == "B" else slice(None)].sum()) for r in "BCD"} for each in (counts, known)]
        return _estimate(sums[0], sums[1], non_closure, cl)

    total, size = estimate(slice(None)), len(data["B"])
    warnings = list(total.warnings)
    for region in "BCD" if not mu else "":
        if (leak := np.sum(_values(signals, region))) > 0.3 * np.sqrt(counts[region].sum()):
            warnings.append(
                f"a signal would put {leak:.3g} events in region {region}, and the estimate assumes none; "
                "give `mu`, or fit its `workspace`, which accounts for it"
            )
    return ABCD(
        background=total,
        bins=(total,) if size == 1 else tuple(estimate(slice(i, i + 1)) for i in range(size)),
        other_backgrounds=float(np.sum(_values(others, "A"))),
        signal=float(np.sum(_values(signals, "A"))),
        mu=float(mu),
        observed=NO_DATA if a is None else float(data["A"].values.sum()),
        warnings=tuple(warnings),
        _workspace=_workspace(data, others, signals, non_closure),
    ).announced()


def _values(regions: Regions, region: str) -> Any:
    return regions[region].values if region in regions else 0.0


def _read(given: Any, what: str, like: Histogram | None = None) -> Regions:
    """A and B on the data's bins in B; C and D as one bin."""
    if not isinstance(given, Mapping):
        raise HepfitError(f"{what} must be yields by region, like {{'A': 5, 'B': 12.5}}, not {given!r:.60}")
    regions = {}
    for region, source in given.items():
        with located(what):
            choose("region", region, REGIONS)
        with located(f"{what} in region {region}"):
            histogram = Histogram.read(source)
            require(
                histogram.values >= 0,
                histogram.values,
                "a yield cannot be negative; use `other_backgrounds` to subtract",
            )
            if region in "CD":
                histogram = Histogram([histogram.values.sum()])
            else:
                histogram.require_edges((like := like or histogram).edges)
            regions[region] = histogram
    return regions


def _closure(non_closure: float) -> tuple[str, dict[str, Any]]:
    """The factor on A, and the settings of its parameter."""
    if not non_closure:
        return "1", {}
    return f"exp({float(np.log1p(non_closure))!r} * {NON_CLOSURE})", {
        NON_CLOSURE: {"start": 0.0, "constraint": Gaussian()}
    }


def _free(start: float) -> dict[str, Any]:
    return {"start": max(float(start), LEAST_START), "bounds": (0.0, None)}


def _estimate(counts: dict[str, float], known: dict[str, float], non_closure: float, cl: float) -> Interval:
    """The control regions alone, with A as a parameter in place of the emptier of B and C, so that it has a profile."""
    net = {region: counts[region] - known[region] for region in counts}
    emptier, fuller = sorted("BC", key=net.__getitem__)
    if net["D"] <= 0 or net[fuller] <= 0:
        empty = "region D has" if net["D"] <= 0 else "regions B and C have"
        raise HepfitError(f"{empty} no events beyond the known yields, so B C / D is not determined; widen the regions")
    factor, settings = _closure(non_closure)
    formulas = {emptier: f"A * D / ({fuller} * {factor})", fuller: fuller, "D": "D"}
    channels = [
        Channel(r, [Sample("background", [1.0], [Formula(formulas[r])]), Sample("known", [known[r]])], [counts[r]])
        for r in "BCD"
    ]
    starts = {"A": max(net[emptier], LEAST_START) * net[fuller] / net["D"], fuller: net[fuller], "D": net["D"]}
    settings |= {name: {"start": start, "bounds": (0.0, None)} for name, start in starts.items()}
    return replace(interval_of(observed_profile(Workspace(channels, parameters=settings), "A"), cl), name="background")


def _workspace(data: Regions, others: Regions, signals: Regions, non_closure: float) -> Workspace:
    factor, settings = _closure(non_closure)
    size = len(data["B"])
    factors: dict[str, list[Modifier]] = {region: [Formula(region)] for region in "BCD"}
    factors["A"] = [Formula("B * C / D")]
    if size > 1:
        factors |= {"A": [ShapeFactor("B"), Formula("C / D")], "B": [ShapeFactor("B")]}
    factors["A"] += [Formula(factor)] * bool(non_closure)
    channels = []
    for region in REGIONS:
        edges = data["B" if region == "A" else region].edges
        samples = [Sample("background", Histogram(np.ones(len(edges) - 1), edges), factors[region])]
        if region in others:
            samples.append(Sample("other backgrounds", others[region]))
        if region in signals:
            samples.append(Sample("signal", signals[region], [NormFactor(SIGNAL_STRENGTH)]))
        channels.append(Channel(region, samples, data.get(region)))
    for region in "BCD":
        net = data[region].values - _values(others, region)
        settings |= {f"{region}[{i}]" if len(net) > 1 else region: _free(start) for i, start in enumerate(net)}
    return Workspace(channels, parameters=settings)
