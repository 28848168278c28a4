"""CLs and limits for a grid of signal hypotheses, and the contour of what they exclude."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack, cast

import numpy as np

from hepfit.errors import FitError, HepfitError, choose, listing, located
from hepfit.inference.calculators.calculator import Calculator, TestOptions
from hepfit.inference.calculators.choice import doubt
from hepfit.inference.common_toys import Problems
from hepfit.inference.exclusion import _exclusion
from hepfit.inference.limits import upper_limit_of
from hepfit.inference.normal import BANDS, checked_cl, sigmas
from hepfit.inference.profile import problem_of
from hepfit.results import NO_DATA, Array, Observed, Result, Table, number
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


def _decided(calculator: Calculator) -> Calculator:
    return calculator.decided(partial(doubt, calculator.hypotheses, limit=True), lambda: ("exclusion", 1.0), 1)


def _announce(calculator: Calculator, problems: Problems, limits: bool) -> None:
    """The tests run silently, so say here if "auto" turns to toys. One patch stands for all."""
    with suppress(HepfitError):  # the tests meet it too, and name the patch
        if (chosen := _decided(calculator)).method == "toys" and chosen.reason:
            toys = (calculator.toys or 4000) * (1 + 8 * limits)
            what = f"using toys for {len(problems.each)} patches, since {chosen.reason}"
            calculator.run.announce(what, 4 * toys * sum(problem.effort for problem in problems.each))


def _notes(names: Sequence[str], records: Sequence[dict[str, Any]]) -> tuple[str, ...]:
    """Each of the tests' warnings once, with the patches at which it arose."""
    places: dict[str, dict[str, None]] = {}
    for name, record in zip(names, records, strict=True):
        for message in record["warnings"]:
            places.setdefault(message, {})[name] = None
    return tuple(f"patch {listing(at, 3)}: {message}" for message, at in places.items())


def _test(problems: Problems, task: tuple[int, str, float | None, tuple[tuple[str, Any], ...]]) -> Array:
    """One patch's CLs or, given `cl`, its limit: as the bytes of its JSON, since a task returns an array."""
    index, name, cl, pairs = task
    with located(f"patch {name!r}"):
        try:
            calculator = Calculator(problems.each[index], **cast(TestOptions, dict(pairs, progress=False)))
            result = _exclusion(1.0, _decided(calculator)) if cl is None else upper_limit_of(calculator, cl)
            record = result.to_dict()
        except FitError as error:
            record = {"valid": False, "method": "failed", "warnings": [str(error)], "failed_toys": 0}
    return np.frombuffer(json.dumps(record).encode(), np.uint8).astype(float)


def scan_patches(
    workspaces: Mapping[str, Workspace],
    labels: Sequence[str],
    values: Sequence[tuple[Any, ...]],
    cl: float,
    limits: bool,
    **options: Unpack[TestOptions],
) -> PatchScan:
    """Test each workspace, given its values for the labels."""
    cl, names, each = checked_cl(cl), tuple(workspaces), []
    for name, workspace in workspaces.items():
        with located(f"patch {name!r}"):
            each.append(problem_of(workspace))
    problems, calculator = Problems(tuple(each)), Calculator(each[len(each) // 2], **options)
    _announce(calculator, problems, limits)
    shared = {name: getattr(calculator, name) for name in ("method", "statistic", "toys", "precision")}
    pairs = (*shared.items(), ("poi", options.get("poi")), ("rng", calculator.seed))
    levels = [None, cl] if limits else [None]
    tasks = [(i, name, level, pairs) for level in levels for i, name in enumerate(names)]
    records = [json.loads(x.astype(np.uint8).tobytes()) for x in calculator.run.map(_test, problems, tasks, "patches")]
    tests, bounds = records[: len(each)], records[len(each) :]

    def column(records: list[dict[str, Any]], key: str) -> Any:
        expected = key.startswith("expected")
        if not expected and not all(problem.is_complete for problem in each):
            return NO_DATA
        missing = [None] * len(BANDS) if expected else None
        return np.array([record.get(key, missing) for record in records], dtype=float) if records else None

    return PatchScan(
        poi=calculator.hypotheses.poi,
        names=names,
        labels=tuple(labels),
        values=tuple(values),
        cl=cl,
        methods=tuple(test["method"] for test in tests),
        cls=column(tests, "cls"),
        cls_errors=column(tests, "cls_error"),
        expected_cls=column(tests, "expected"),
        expected_cls_errors=column(tests, "expected_errors"),
        limit_methods=tuple(bound["method"] for bound in bounds),
        limits=column(bounds, "observed"),
        limit_errors=column(bounds, "observed_error"),
        expected_limits=column(bounds, "expected"),
        expected_limit_errors=column(bounds, "expected_errors"),
        failed_toys=sum(record["failed_toys"] for record in records),
        seed=calculator.seed,
        valid=all(record["valid"] for record in records),
        warnings=_notes(names * len(levels), records),
    ).announced()
