"""CLs and limits for a grid of signal hypotheses, and the contour of what they exclude."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack, cast

import numpy as np

from hepfit.errors import HepfitError, choose, listing
from hepfit.inference.hypothesis_tests.calculators.calculator import TestOptions
from hepfit.inference.normal import checked_cl, sigmas
from hepfit.results import Array, Observed, Result, Table, formatted, number
from hepfit.studies.signal_scans.batch import MEDIAN, SignalBatch, lopsided_notes
from hepfit.workspace import Workspace

MOST_SIGMAS = 8.0
"""Where significances are cut off, so that a CLs of 0 or 1 can be interpolated."""
LEAST_CLS = 1e-300
"""Stands for a CLs of 0, which has no logarithm."""
GRID = 300
"""The points along each axis of the grid on which contours are found."""
EXPECTED_CURVES = ("expected-2", "expected-1", "expected", "expected+1", "expected+2")
"""In the order of the bands."""
CURVES = ("observed", *EXPECTED_CURVES)

PatchValues = tuple[str | float, ...]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PatchScan(Result):
    """Arrays have an entry for each patch, NaN where a fit failed. `errors` are Monte Carlo errors, 0 without toys."""

    poi: str
    names: tuple[str, ...]
    labels: tuple[str, ...]
    values: tuple[PatchValues, ...]
    """For each patch, a value for each label."""
    cl: float
    methods: tuple[str, ...]
    cls: Observed[Array] = Observed()
    """For a signal strength of 1."""
    cls_errors: Observed[Array] = Observed()
    expected_cls: Array
    """A line for each patch, from -2 to +2 sigma."""
    expected_cls_errors: Array
    limit_methods: tuple[str, ...]
    limits: Observed[Array | None] = Observed()
    """`None`, like the other limits, without `limits=True`."""
    limit_errors: Observed[Array | None] = Observed()
    expected_limits: Array | None
    expected_limit_errors: Array | None
    lopsided: tuple[str, ...]
    """The systematics for which some of these results are the weaker of toys and formulae."""
    failed_toys: int
    seed: int

    @property
    def axes(self) -> dict[str, Array]:
        """The values of the labels that vary, if those are all numbers."""
        axes = {}
        for position, label in enumerate(self.labels):
            column = [values[position] for values in self.values]
            if len(set(column)) <= 1:
                continue
            if any(isinstance(value, str) for value in column):
                return {}
            axes[label] = np.array(column)
        return axes

    @property
    def spans_plane(self) -> bool:
        """Whether the patches are distinct points that cover an area of two labels."""
        if len(self.axes) != 2 or len(set(self.values)) < len(self.values):
            return False
        points = np.column_stack(list(self.axes.values()))
        offsets = (points - points[0]) / np.ptp(points, axis=0)
        return bool(np.linalg.matrix_rank(offsets, tol=1e-9) == 2)

    def margin(self, curve: str = "observed") -> tuple[Array, Array, Array]:
        """x, y and, on their grid, the sigmas by which CLs lies beyond 1 - cl. It is NaN outside the patches."""
        from scipy.interpolate import griddata

        choose("contour", curve, CURVES)
        if not self.spans_plane:
            raise HepfitError(
                f"a contour needs patches that spread over exactly two of {listing(self.labels)}, "
                "one at each point; choose such a set with `patches`"
            )
        cls = self.cls if curve == "observed" else self.expected_cls[:, EXPECTED_CURVES.index(curve)]
        significances = [sigmas(log_cls) for log_cls in np.log(np.maximum(cls, LEAST_CLS))]
        margins = np.clip(significances, -MOST_SIGMAS, MOST_SIGMAS) - sigmas(math.log(1 - self.cl))
        x, y = self.axes.values()
        across, up = _grid_through(x), _grid_through(y)
        grid_x, grid_y = np.meshgrid(across, up)
        grid = griddata((x, y), margins, (grid_x, grid_y), rescale=True)
        return across, up, np.asarray(grid, dtype=float)

    def contour(self, curve: str = "observed") -> list[Array]:
        """The edge of the excluded region, as lines of (x, y). `curve` may be "expected", "expected+1", ..."""
        from contourpy import contour_generator

        x, y, margin = self.margin(curve)
        return cast(list[Array], contour_generator(x, y, np.ma.masked_invalid(margin)).lines(0.0))

    def to_dict(self) -> dict[str, Any]:
        contours = None
        if self.spans_plane:
            contours = {}
            curves = CURVES if self.has("cls") else EXPECTED_CURVES
            for curve in curves:
                contours[curve] = [line.tolist() for line in self.contour(curve)]
        return super().to_dict() | {"contours": contours}

    def _table(self) -> Table:
        has_data = self.has("cls")
        columns = {}
        if has_data:
            columns["CLs"] = self.cls
        columns["expected CLs"] = self.expected_cls[:, MEDIAN]
        if has_data and self.limits is not None:
            columns[f"{100 * self.cl:g}% limit"] = self.limits
        if self.expected_limits is not None:
            columns["expected limit"] = self.expected_limits[:, MEDIAN]

        rows = []
        for index, name in enumerate(self.names):
            row = [name]
            for value in self.values[index]:
                row.append(value if isinstance(value, str) else formatted(value, "g"))
            for column in columns.values():
                row.append("failed" if math.isnan(column[index]) else number(column[index], 3))
            rows.append(row)

        counts = f"{(self.expected_cls[:, MEDIAN] < 1 - self.cl).sum()} expected to be excluded"
        if has_data:
            counts = f"{(self.cls < 1 - self.cl).sum()} excluded, {counts}"
        methods = ", ".join(sorted({*self.methods, *self.limit_methods}))
        title = f"{len(rows)} patches at {100 * self.cl:g}% CL: {counts} ({methods})"
        return Table(title, rows, ["patch", *self.labels, *columns], notes=lopsided_notes(self.lopsided))


def _grid_through(values: Array) -> Array:
    """Evenly spaced points over their range, and the values themselves."""
    return np.union1d(np.linspace(values.min(), values.max(), GRID), values)


def scan_patches(
    workspaces: Mapping[str, Workspace],
    labels: Sequence[str],
    values: Sequence[PatchValues],
    cl: float,
    limits: bool,
    **options: Unpack[TestOptions],
) -> PatchScan:
    """Test each workspace, given its values for the labels."""
    batch = SignalBatch({f"patch {name!r}": workspace for name, workspace in workspaces.items()}, **options)
    batch.run("exclusion", checked_cl(cl), limits=limits, record_failures=True)
    return PatchScan(
        names=tuple(workspaces),
        labels=tuple(labels),
        values=tuple(values),
        cl=cl,
        cls=batch.observed(batch.tests, "cls"),
        cls_errors=batch.observed(batch.tests, "cls_error"),
        expected_cls=batch.expected(batch.tests, "expected"),
        expected_cls_errors=batch.expected(batch.tests, "expected_errors"),
        warnings=tuple(batch.warnings()),
        **batch.shared_fields(),
    ).announced()
