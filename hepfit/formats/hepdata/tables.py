"""The tables that each kind of result gives to a HEPData submission."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from hepfit.errors import warn
from hepfit.inference.diagnostics.pulls import Correlations
from hepfit.inference.fits.scan import Scan
from hepfit.inference.hypothesis_tests.limits import UpperLimit
from hepfit.inference.measurement import Measurement
from hepfit.model.edges import labels_of
from hepfit.results import Array, Result
from hepfit.results.cell import Number
from hepfit.results.columns import NumberColumn, TextColumn
from hepfit.studies.differential.spectrum import Differential
from hepfit.studies.signal_scans.mass_scan import MassScan
from hepfit.studies.spectra import PREDICTIONS
from hepfit.studies.yield_tables import STAGE_TITLES, ChannelYields, Yield, Yields, heading

MOST_COVARIANCE_BINS = 100
"""A covariance has a row for each pair of bins. Validating 10,000 rows takes seconds."""


class Axis(NamedTuple):
    """An independent variable, which says what each row is about."""

    name: str
    values: Sequence[str] | Sequence[float] | Sequence[tuple[float, float]]
    """Labels, positions, or the ends of bins."""


class Error(NamedTuple):
    label: str
    shifts: Sequence[tuple[float, float] | None]
    """Down and up, each with its sign."""


class Quantity(NamedTuple):
    """A dependent variable."""

    name: str
    values: Sequence[float | None]
    errors: Sequence[Error] = ()
    qualifiers: Mapping[str, str] = {}


class DataTable(NamedTuple):
    name: str
    description: str
    axes: Sequence[Axis]
    quantities: Sequence[Quantity]


def tables_of(key: str, result: Result) -> list[DataTable]:
    """Most results give the numbers of their own table. Those that are drawn as a curve or a map give that."""
    if isinstance(result, Yields):
        return _yields(key, result)
    if isinstance(result, UpperLimit):
        return [_upper_limit(key, result)]
    if isinstance(result, MassScan):
        return _mass_scan(key, result)
    if isinstance(result, Scan):
        return [_scan(key, result)]
    if isinstance(result, Correlations):
        return [_matrix(key, "Correlations", "parameter", result.names, "correlation", result.matrix)]
    if isinstance(result, Measurement):
        return _measurement(key, result)
    return [_own_table(key, result)]


def _own_table(key: str, result: Result) -> DataTable:
    table = result.table()
    axes, quantities = [], []
    for column in table.columns():
        if isinstance(column, TextColumn):
            axes.append(Axis(column.name, column.texts))
        else:
            quantities.append(_quantity(column))
    return DataTable(key, " ".join(table.title.split()), axes, quantities)


def _quantity(column: NumberColumn) -> Quantity:
    values = [number.value for number in column.numbers]
    if not column.has_errors:
        return Quantity(column.name, values)
    shifts = []
    for number in column.numbers:
        shifts.append(None if number.down is None or number.up is None else (-number.down, number.up))
    return Quantity(column.name, values, [Error("total", shifts)])


def _matrix(key: str, description: str, axis: str, names: Sequence[str], entry: str, matrix: Array) -> DataTable:
    pairs = list(product(names, names))
    axes = [Axis(f"{axis} 1", [first for first, _ in pairs]), Axis(f"{axis} 2", [second for _, second in pairs])]
    return DataTable(key, description, axes, [Quantity(entry, matrix.ravel().tolist())])


def _scan(key: str, scan: Scan) -> DataTable:
    grids = np.meshgrid(*scan.values, indexing="ij") if len(scan.names) == 2 else [np.asarray(scan.values)]
    axes = [Axis(name, grid.ravel().tolist()) for name, grid in zip(scan.names, grids, strict=True)]
    rise = Quantity("-2 ln (L / L at best)", scan.twice_delta_nll.ravel().tolist())
    return DataTable(key, "Profile-likelihood scan", axes, [rise])


def _measurement(key: str, measurement: Measurement) -> list[DataTable]:
    labels, measured = list(measurement), list(measurement.values.values())
    axis = Axis("quantity", labels)
    if isinstance(measurement, Differential):
        axis = Axis(measurement.label or "bin", list(pairwise(measurement.edges.tolist())))
    errors = [
        Error("stat", [(-each.statistical.down, each.statistical.up) for each in measured]),
        Error("sys", [(-each.systematic.down, each.systematic.up) for each in measured]),
    ]
    quantities = [
        Quantity("measured", [each.value for each in measured], errors),
        Quantity("predicted", [each.nominal for each in measured]),
    ]
    tables = [DataTable(key, measurement.table().title, [axis], quantities)]
    if 1 < len(labels) <= MOST_COVARIANCE_BINS:
        matrix = measurement.covariance.matrix
        tables.append(_matrix(f"{key} covariance", "Covariance", axis.name, labels, "covariance", matrix))
    return tables


# Limits


def _limits(poi: str, cl: float, observed: Array | None, expected: Array, side: str = "upper") -> list[Quantity]:
    """`expected` has a line for each row, from -2 to +2 sigma. Its bands are errors, as is usual in HEPData."""
    name, level = f"{side} limit on {poi}", f"{100 * cl:g}%"
    quantities = []
    if observed is not None:
        quantities.append(Quantity(name, observed.tolist(), qualifiers={"Limit": "Observed", "CL": level}))
    medians, inner, outer = [], [], []
    for low2, low1, median, high1, high2 in expected.tolist():
        medians.append(median)
        inner.append((low1 - median, high1 - median))
        outer.append((low2 - median, high2 - median))
    bands = [Error("1 sigma", inner), Error("2 sigma", outer)]
    quantities.append(Quantity(name, medians, bands, {"Limit": "Expected", "CL": level}))
    return quantities


def _upper_limit(key: str, limit: UpperLimit) -> DataTable:
    observed = np.array([limit.observed]) if limit.has() else None
    quantities = _limits(limit.poi, limit.cl, observed, np.sort([limit.expected]), limit.side)
    return DataTable(key, limit.table().title, [Axis("parameter", [limit.poi])], quantities)


def _mass_scan(key: str, scan: MassScan) -> list[DataTable]:
    axes = [Axis(scan.label, scan.masses.tolist())]
    tables = []
    if scan.expected_limits is not None:
        observed = scan.limits if scan.has("limits") else None
        limits = _limits(scan.poi, scan.cl, observed, scan.expected_limits)
        tables.append(DataTable(f"{key} limits", f"{100 * scan.cl:g}% CLs upper limits on {scan.poi}", axes, limits))
    tests = []
    if scan.has("p_values"):
        tests.append(Quantity("local p-value", scan.p_values.tolist()))
        tests.append(Quantity("local significance", scan.significances.tolist()))
    tests.append(Quantity("expected significance", scan.expected_significances.tolist()))
    tables.append(DataTable(f"{key} significances", "Local significances, in sigma", axes, tests))
    if scan.has("p_values") and scan.look_elsewhere is not None:
        tables.append(_own_table(f"{key} global significance", scan.look_elsewhere))
    return tables


# Yields


def _yields(key: str, yields: Yields) -> list[DataTable]:
    tables = []
    for stage, channels in yields.stages.items():
        title = STAGE_TITLES[stage]
        tables.append(_own_table(f"{key} {stage}", yields.by_region().only(stage)))
        for name, channel in channels.items():
            tables.append(_spectrum(f"{key} {stage} {name}", f"Events in {heading(name, channel)}, {title}", channel))

    last_stage = list(yields.stages)[-1]
    bins = sum(len(channel.counts) for channel in yields.prefit.values())
    if bins > MOST_COVARIANCE_BINS:
        warn(
            f"HEPData gets no covariance of over {MOST_COVARIANCE_BINS} bins, and there are {bins:,}; use save_spectra"
        )
        return tables
    for of in PREDICTIONS:
        covariance = yields.covariance(last_stage, of=of)
        description = f"Covariance of the {of} between bins, {STAGE_TITLES[last_stage]}"
        name = f"{key} {last_stage} {of} covariance"
        tables.append(_matrix(name, description, "bin", covariance.labels, "covariance", covariance.matrix))
    return tables


def _events(name: str, values: Iterable[float], errors: Iterable[float]) -> Quantity:
    numbers = [Number(value, error, error) for value, error in zip(values, errors, strict=True)]
    return _quantity(NumberColumn("events", numbers))._replace(qualifiers={"Process": name})


def _parts(channel: ChannelYields) -> list[tuple[str, Yield]]:
    return [*channel.samples.items(), ("total background", channel.background), ("total", channel.total)]


def _spectrum(key: str, description: str, channel: ChannelYields) -> DataTable:
    edges = channel.total.edges
    axis = Axis(channel.total.label or "bin", labels_of(edges) or list(pairwise(edges.tolist())))
    quantities = [_events(name, part.values.tolist(), part.errors.tolist()) for name, part in _parts(channel)]
    if any(count is not None for count in channel.counts):
        quantities.insert(0, Quantity("events", channel.counts, qualifiers={"Process": "data"}))
    return DataTable(key, description, [axis], quantities)
