"""The ABCD estimate of a background from three control regions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.inference.fits.derived import profile_of
from hepfit.inference.fits.interval import Interval, interval_of
from hepfit.inference.normal import ONE_SIGMA, checked_cl
from hepfit.model.channel import Channel
from hepfit.model.histogram import Histogram, finite, require
from hepfit.model.modifiers import Formula, Modifier, NormFactor, ShapeFactor
from hepfit.model.parameter import Gaussian
from hepfit.model.sample import Sample
from hepfit.options import checks_options
from hepfit.results import NO_DATA, Array, Observed, Result, Table, formatted, number, phrase
from hepfit.studies.sidebands.background_fit import NOTABLE_LEAKAGE
from hepfit.workspace import Workspace
from hepfit.workspace.short_form import SIGNAL_STRENGTH

REGIONS = ("A", "B", "C", "D")
CONTROL_REGIONS = ("B", "C", "D")
NON_CLOSURE = "non_closure"
LEAST_START = 0.5
"""In events. A yield does not start on its bound of 0."""
MOST_BALANCE = 10.0
"""Of ln(B / C) / 2, where both are empty."""

Regions = dict[str, Histogram]
Settings = dict[str, dict[str, object]]


class _Count(NamedTuple):
    """The events in a control region, and how many of them are other backgrounds or signal."""

    observed: float
    known: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ABCD(Result):
    """The result of `abcd`: the background that three control regions predict in the signal region A."""

    background: Interval
    """The estimate B C / D with its profile-likelihood interval. It does not include `other_backgrounds`."""
    bins: tuple[Interval, ...]
    """The estimate and its interval in each bin of B. All bins share the uncertainty of C / D."""
    other_backgrounds: float
    """The known yield of the other backgrounds in A."""
    signal: float
    """The signal in A, at a strength of 1."""
    mu: float
    """The signal strength that was assumed in the control regions."""
    observed: Observed[float] = Observed()
    """The number of events in A. Reading it is an error if `a` was not given."""
    _workspace: Workspace

    @property
    def workspace(self) -> Workspace:
        """An ordinary workspace of all four regions, for fits, tests and limits.

        Its parameters are `B`, `C` and `D`, and `mu` and `non_closure` if they apply. The signal that leaks into the
        control regions follows `mu`.
        """
        return self._workspace

    def _table(self) -> Table:
        rows = [["B C / D", self.background.cell()]]
        if self.other_backgrounds:
            rows.append(["other backgrounds", number(self.other_backgrounds)])
        if self.signal:
            rows.append(
                ["signal", phrase("{}; mu = {mu} in B, C and D", number(self.signal), mu=formatted(self.mu, "g"))]
            )
        if self.has("observed"):
            rows.append(["observed", number(self.observed)])
        return Table("ABCD estimate of region A", rows)


@checks_options
def abcd(
    b: object,
    c: object,
    d: object,
    *,
    a: object = None,
    other_backgrounds: Mapping[str, object] | None = None,
    signal: Mapping[str, object] | None = None,
    mu: float = 0.0,
    non_closure: float = 0.0,
    cl: float = ONE_SIGMA,
) -> ABCD:
    """Estimate the background in a signal region A from three control regions, as A = B C / D.

    Two cuts divide the events into four regions, of which D is the one opposite to A. The estimate holds if the cuts
    are independent for the background, and comes with a profile-likelihood interval. If B or C is empty, or both are,
    the estimate is zero and its interval has an upper end. An empty D is refused.

    Args:
        b: the data in B, as a count or a histogram. A takes its bins and its shape from B.
        c: the data in C. A histogram is summed.
        d: the data in D. A histogram is summed.
        a: the data in A. The estimate does not use them, but the result's `workspace` does.
        other_backgrounds: known yields by region, such as `{"B": 12.5, "D": 40}`. They are taken as exact.
        signal: the signal's yields by region, at a strength of 1.
        mu: the signal strength that the estimate assumes in B, C and D.
        non_closure: a relative, log-normal uncertainty on the relation A = B C / D.
        cl: the confidence level of the interval; by default one sigma.

    Example:
        >>> estimate = hepfit.abcd(200, 50, 400, a=45, signal={"A": 10, "B": 2}, non_closure=0.1)
        >>> round(estimate.background.value, 3)
        25.0
        >>> round(hepfit.significance(estimate.workspace, method="asymptotic").observed, 1)
        2.4
    """
    if finite(non_closure, "`non_closure`") < 0 or finite(mu, "`mu`") < 0:
        raise HepfitError(f"`non_closure` and `mu` cannot be negative, and are {non_closure:g} and {mu:g}")
    cl = checked_cl(cl)
    sources = {"B": b, "C": c, "D": d}
    if a is not None:
        sources["A"] = a
    data = _read(sources, "the data")
    others = _read(other_backgrounds, "other_backgrounds", data["B"].edges)
    signals = _read(signal, "signal", data["B"].edges)

    known: dict[str, Array] = {}
    totals: dict[str, _Count] = {}
    for region in CONTROL_REGIONS:
        bins = len(data[region])
        known[region] = _values(others, region, bins) + mu * _values(signals, region, bins)
        totals[region] = _Count(float(data[region].values.sum()), float(known[region].sum()))
    total = _estimate(totals, non_closure, cl)

    by_bin = [total]
    if len(data["B"]) > 1:
        by_bin = []
        for observed, known_in_bin in zip(data["B"].values.tolist(), known["B"].tolist(), strict=True):
            by_bin.append(_estimate(totals | {"B": _Count(observed, known_in_bin)}, non_closure, cl))

    warnings = list(total.warnings)
    if mu == 0:
        warnings += _leakage_warnings(data, signals)
    return ABCD(
        background=total,
        bins=tuple(by_bin),
        other_backgrounds=_events(others, "A"),
        signal=_events(signals, "A"),
        mu=float(mu),
        observed=NO_DATA if a is None else _events(data, "A"),
        warnings=tuple(warnings),
        _workspace=_workspace(data, others, signals, non_closure),
    ).announced()


def _values(regions: Regions, region: str, bins: int) -> Array:
    if region not in regions:
        return np.zeros(bins)
    return regions[region].values


def _events(regions: Regions, region: str) -> float:
    if region not in regions:
        return 0.0
    return float(regions[region].values.sum())


def _leakage_warnings(data: Regions, signals: Regions) -> list[str]:
    warnings = []
    for region in CONTROL_REGIONS:
        leakage = _events(signals, region)
        if leakage > NOTABLE_LEAKAGE * np.sqrt(_events(data, region)):
            warnings.append(
                f"a signal would put {leakage:.3g} events in region {region}, and the estimate assumes none; "
                "give `mu`, or fit its `workspace`, which accounts for it"
            )
    return warnings


def _read(given: object, what: str, edges: Array | None = None) -> Regions:
    """C and D as one bin each. A and B must have these edges, or else the same ones."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise HepfitError(f"{what} must be yields by region, like {{'A': 5, 'B': 12.5}}, not {given!r:.60}")
    regions = {}
    for region, source in given.items():
        with located(what):
            choose("region", region, REGIONS)
        with located(f"{what} in region {region}"):
            histogram = Histogram.read(source)
            values = histogram.values
            require(values >= 0, values, "a yield cannot be negative; use `other_backgrounds` to subtract")
            if region in ("C", "D"):
                histogram = Histogram([values.sum()])
            elif edges is None:
                edges = histogram.edges
            else:
                histogram.require_edges(edges)
            regions[region] = histogram
    return regions


def _closure_factor(non_closure: float) -> str:
    """The formula of the log-normal factor on A."""
    if not non_closure:
        return "1"
    return f"exp({float(np.log1p(non_closure))!r} * {NON_CLOSURE})"


def _settings(starts: Mapping[str, float], non_closure: float) -> Settings:
    """Of the non-closure's parameter, and of free yields with these starts."""
    settings: Settings = {}
    if non_closure:
        settings[NON_CLOSURE] = {"start": 0.0, "constraint": Gaussian()}
    for name, start in starts.items():
        settings[name] = {"start": start, "bounds": (0.0, None)}
    return settings


def _estimate(counts: Mapping[str, _Count], non_closure: float, cl: float) -> Interval:
    """The control regions alone, with A as a parameter in place of the emptier of B and C, so that it has a profile."""
    net = {region: count.observed - count.known for region, count in counts.items()}
    emptier, fuller = sorted(["B", "C"], key=lambda region: net[region])
    if net["D"] <= 0:
        raise HepfitError("region D has no events beyond the known yields, so B C / D is not determined; widen it")
    if net[fuller] <= 0:
        return _estimate_of_zero(counts, non_closure, cl)

    formulas = {emptier: f"A * D / ({fuller} * {_closure_factor(non_closure)})", fuller: fuller, "D": "D"}
    starts = {"A": max(net[emptier], LEAST_START) * net[fuller] / net["D"], fuller: net[fuller], "D": net["D"]}
    workspace = Workspace(_control_channels(counts, formulas), parameters=_settings(starts, non_closure))
    return replace(interval_of(profile_of(workspace.problem, "A"), cl), name="background")


def _estimate_of_zero(counts: Mapping[str, _Count], non_closure: float, cl: float) -> Interval:
    """Where B and C are both empty, neither can divide. Both then grow with the root of A, in a free balance."""
    common = f"root * sqrt(D / {_closure_factor(non_closure)})"
    formulas = {"B": f"{common} * exp(balance)", "C": f"{common} * exp(-balance)", "D": "D"}
    settings = _settings({"root": 0.0, "D": counts["D"].observed - counts["D"].known}, non_closure)
    settings["balance"] = {"start": 0.0, "bounds": (-MOST_BALANCE, MOST_BALANCE)}
    workspace = Workspace(_control_channels(counts, formulas), parameters=settings)
    root = interval_of(profile_of(workspace.problem, "root"), cl)
    return Interval(
        name="background",
        value=0.0,
        lower=0.0,
        upper=root.upper**2,
        cl=cl,
        lower_at_bound=True,
        warnings=("regions B and C have no events beyond the known yields, so the estimate is zero",),
    )


def _control_channels(counts: Mapping[str, _Count], formulas: Mapping[str, str]) -> list[Channel]:
    channels = []
    for region, count in counts.items():
        background = Sample("background", [1.0], [Formula(formulas[region])])
        channels.append(Channel(region, [background, Sample("known", [count.known])], [count.observed]))
    return channels


def _background_factors(region: str, bins_in_b: int, non_closure: float) -> list[Modifier]:
    """What makes a region's background of 1 event in each bin. With several bins, B has a free yield in each."""
    factors: list[Modifier]
    if region == "A" and bins_in_b > 1:
        factors = [ShapeFactor("B"), Formula("C / D")]
    elif region == "A":
        factors = [Formula("B * C / D")]
    elif region == "B" and bins_in_b > 1:
        factors = [ShapeFactor("B")]
    else:
        factors = [Formula(region)]
    if region == "A" and non_closure:
        factors.append(Formula(_closure_factor(non_closure)))
    return factors


def _workspace(data: Regions, others: Regions, signals: Regions, non_closure: float) -> Workspace:
    channels = []
    for region in REGIONS:
        edges = data["B"].edges if region == "A" else data[region].edges
        ones = Histogram(np.ones(len(edges) - 1), edges)
        samples = [Sample("background", ones, _background_factors(region, len(data["B"]), non_closure))]
        if region in others:
            samples.append(Sample("other backgrounds", others[region]))
        if region in signals:
            samples.append(Sample("signal", signals[region], [NormFactor(SIGNAL_STRENGTH)]))
        channels.append(Channel(region, samples, data.get(region)))

    starts = {}
    for region in CONTROL_REGIONS:
        bins = len(data[region])
        net = data[region].values - _values(others, region, bins)
        for index, events in enumerate(net.tolist()):
            name = f"{region}[{index}]" if bins > 1 else region
            starts[name] = max(events, LEAST_START)
    return Workspace(channels, parameters=_settings(starts, non_closure))
