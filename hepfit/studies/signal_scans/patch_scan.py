"""CLs and limits for a grid of signal hypotheses, and the contour of what they exclude."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack, cast

import numpy as np

from hepfit.errors import HepfitError, choose, listing
from hepfit.inference.hypothesis_tests.calculators.calculator import TestOptions
from hepfit.inference.normal import BANDS, checked_cl, sigmas
from hepfit.results import Array, Observed, Result, Table, number
from hepfit.studies.signal_scans.batch import Batch
from hepfit.workspace import Workspace

MOST_SIGMAS = 8.0
"""Where significances are cut off, so that a CLs of 0 or 1 can be interpolated."""
GRID = 300
CURVES = {"observed": None, **{f"expected{band:+d}" if band else "expected": i for i, band in enumerate(BANDS)}}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PatchScan(Result):
    """Arrays have an entry for each patch, NaN where a fit failed. `errors` are Monte Carlo errors, 0 without toys."""

    poi: str
    names: tuple[str, ...]
    labels: tuple[str, ...]
    values: tuple[tuple[Any, ...], ...]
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
    failed_toys: int
    seed: int

    @property
    def axes(self) -> dict[str, Array]:
        """The values of the labels that vary, if those are all numbers."""
        varied = {k: v for k, v in zip(self.labels, zip(*self.values, strict=True), strict=True) if len(set(v)) > 1}
        numeric = not any(isinstance(value, str) for column in varied.values() for value in column)
        return {label: np.array(column) for label, column in varied.items() if numeric}

    @property
    def spans_plane(self) -> bool:
        """Whether the patches are distinct points that cover an area of two labels."""
        points = np.transpose(list(self.axes.values()))
        if len(self.axes) != 2 or len(set(self.values)) < len(self.values):
            return False
        return bool(np.linalg.matrix_rank((points - points[0]) / np.ptp(points, axis=0), tol=1e-9) == 2)

    def margin(self, curve: str = "observed") -> tuple[Array, Array, Array]:
        """x, y and, on their grid, the sigmas by which CLs lies beyond 1 - cl. It is NaN outside the patches."""
        from scipy.interpolate import griddata

        choose("contour", curve, CURVES)
        if not self.spans_plane:
            raise HepfitError(
                f"a contour needs patches that spread over exactly two of {listing(self.labels)}, "
                "one at each point; choose such a set with `patches`"
            )
        cls = self.cls if (band := CURVES[curve]) is None else self.expected_cls[:, band]
        heights = np.clip([sigmas(log) for log in np.log(np.maximum(cls, 1e-300))], -MOST_SIGMAS, MOST_SIGMAS)
        x, y = self.axes.values()
        across, up = (np.union1d(np.linspace(axis.min(), axis.max(), GRID), axis) for axis in (x, y))
        points = np.meshgrid(across, up)
        grid = griddata((x, y), heights - sigmas(math.log(1 - self.cl)), (points[0], points[1]), rescale=True)
        return across, up, np.asarray(grid, dtype=float)

    def contour(self, curve: str = "observed") -> list[Array]:
        """The edge of the excluded region, as lines of (x, y). `curve` may be "expected", "expected+1", ..."""
        from contourpy import contour_generator

        x, y, margin = self.margin(curve)
        return cast(list[Array], contour_generator(x, y, np.ma.masked_invalid(margin)).lines(0.0))

    def to_dict(self) -> dict[str, Any]:
        curves = [curve for curve in CURVES if self.has("cls") or curve != "observed"] if self.spans_plane else []
        contours = {curve: [line.tolist() for line in self.contour(curve)] for curve in curves}
        return super().to_dict() | {"contours": contours or None}

    def _table(self) -> Table:
        has_data = self.has("cls")
        columns = {"CLs": self.cls} if has_data else {}
        columns["expected CLs"] = self.expected_cls[:, 2]
        if self.expected_limits is not None:
            if has_data and self.limits is not None:
                columns[f"{100 * self.cl:g}% limit"] = self.limits
            columns["expected limit"] = self.expected_limits[:, 2]
        rows = [
            [name, *(x if isinstance(x, str) else f"{x:g}" for x in values)]
            + ["failed" if math.isnan(column[i]) else number(column[i], 3) for column in columns.values()]
            for i, (name, values) in enumerate(zip(self.names, self.values, strict=True))
        ]
        counts = [f"{(self.cls < 1 - self.cl).sum()} excluded"] if has_data else []
        counts.append(f"{(self.expected_cls[:, 2] < 1 - self.cl).sum()} expected to be excluded")
        methods = ", ".join(sorted({*self.methods, *self.limit_methods}))
        title = f"{len(rows)} patches at {100 * self.cl:g}% CL: {', '.join(counts)} ({methods})"
        return Table(title, rows, ["patch", *self.labels, *columns])


def scan_patches(
    workspaces: Mapping[str, Workspace],
    labels: Sequence[str],
    values: Sequence[tuple[Any, ...]],
    cl: float,
    limits: bool,
    **options: Unpack[TestOptions],
) -> PatchScan:
    """Test each workspace, given its values for the labels."""
    batch = Batch({f"patch {name!r}": workspace for name, workspace in workspaces.items()}, **options)
    batch.run("exclusion", checked_cl(cl), limits=limits, go_on=True)
    return PatchScan(
        names=tuple(workspaces),
        labels=tuple(labels),
        values=tuple(values),
        cl=cl,
        cls=batch.column(batch.tests, "cls"),
        cls_errors=batch.column(batch.tests, "cls_error"),
        expected_cls=batch.column(batch.tests, "expected"),
        expected_cls_errors=batch.column(batch.tests, "expected_errors"),
        **batch.shared_fields(),
    ).announced()
