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
    """The result of `patch_scan`: CLs, and optionally an upper limit, for each patch of a patch set.

    Each array has an entry or a row for each patch, which is NaN where a fit failed. Errors are Monte Carlo errors,
    and are 0 where no toys were used. `plot()` draws the exclusion contour if exactly two labels vary, and otherwise
    each patch's CLs.
    """

    poi: str
    """The name of the parameter that was tested."""
    names: tuple[str, ...]
    """The names of the patches."""
    labels: tuple[str, ...]
    """The names of the quantities that describe a patch, such as the masses of two particles."""
    values: tuple[PatchValues, ...]
    """For each patch, its value of each label."""
    cl: float
    """The confidence level of the contour and of the limits."""
    methods: tuple[str, ...]
    """The method that gave each patch's CLs."""
    cls: Observed[Array] = Observed()
    """The observed CLs for a signal strength of 1."""
    cls_errors: Observed[Array] = Observed()
    """The errors of `cls`."""
    expected_cls: Array
    """For each patch, a row of five expected values of CLs, from -2 to +2 sigma."""
    expected_cls_errors: Array
    """The errors of `expected_cls`."""
    limit_methods: tuple[str, ...]
    """The method that gave each patch's limit; empty without `limits=True`."""
    limits: Observed[Array | None] = Observed()
    """The observed upper limits on the signal strength; `None`, like the next three, without `limits=True`."""
    limit_errors: Observed[Array | None] = Observed()
    """The errors of `limits`."""
    expected_limits: Array | None
    """For each patch, a row of five expected limits, from -2 to +2 sigma."""
    expected_limit_errors: Array | None
    """The errors of `expected_limits`."""
    lopsided: tuple[str, ...]
    """The one-sided or lopsided systematics that made some results the weaker of those from toys and formulae."""
    failed_toys: int
    """The number of toys whose fit failed, over all patches."""
    seed: int
    """The seed of the toys."""

    @property
    def axes(self) -> dict[str, Array]:
        """The patches' values of each label that varies. It is empty if any of those values is text."""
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
        """Whether there can be a contour: two labels vary, and the patches are distinct points not all on one line."""
        if len(self.axes) != 2 or len(set(self.values)) < len(self.values):
            return False
        points = np.column_stack(list(self.axes.values()))
        offsets = (points - points[0]) / np.ptp(points, axis=0)
        return bool(np.linalg.matrix_rank(offsets, tol=1e-9) == 2)

    def margin(self, curve: str = "observed") -> tuple[Array, Array, Array]:
        """Return x, y and, on their grid, the number of sigmas by which each point is excluded.

        Each patch's CLs is turned into a significance and cut off at 8 sigma either way. The margin is that less the
        significance of `1 - cl`, so it is positive where a signal is excluded. It is interpolated linearly over
        triangles between the patches, and is NaN outside them.

        Args:
            curve: as for `contour`.
        """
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
        """Return the edge of the excluded region, as a list of lines, each an array of (x, y) points.

        The edge is where `margin` is zero. It needs exactly two labels that vary, and never reaches beyond the
        patches. A patch whose fit failed leaves a hole in it.

        Args:
            curve: "observed", "expected", or a band: "expected-2", "expected-1", "expected+1" or "expected+2".
        """
        from contourpy import contour_generator

        x, y, margin = self.margin(curve)
        return cast(list[Array], contour_generator(x, y, np.ma.masked_invalid(margin)).lines(0.0))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON can hold them, with all curves under "contours" (`None` if there can be none)."""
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
