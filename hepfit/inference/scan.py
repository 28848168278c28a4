"""Profile-likelihood scans of one or two parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepfit.errors import HepfitError
from hepfit.inference.interval import Interval, interval_of, observed_profile
from hepfit.inference.profile import Profile
from hepfit.inputs.histograms import numbers
from hepfit.results import Array, Result, Table, number

RANGE_SIGMAS = {1: 3.0, 2: 3.7}
"""How far an automatic range goes; in two dimensions, a little beyond the 99.7% contour."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scan(Result):
    """-2 ln (L / L at best) on a grid, infinite at forbidden points.

    In two dimensions `values` is a pair of axes, and `twice_delta_nll[i, j]` belongs to
    `values[0][i]` and `values[1][j]`.
    """

    names: tuple[str, ...]
    values: Any
    twice_delta_nll: Array
    best: tuple[float, ...]
    _profiles: tuple[Profile, ...]

    @cached_property
    def intervals(self) -> tuple[Interval, ...]:
        """Each scanned parameter's one-sigma interval."""
        return tuple(map(interval_of, self._profiles))

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"intervals": [interval.to_dict() for interval in self.intervals]}

    def _table(self) -> Table:
        axes = self.values if len(self.names) == 2 else [self.values]
        rows = [
            [interval.name, str(interval), f"{len(axis)} from {number(min(axis))} to {number(max(axis))}"]
            for interval, axis in zip(self.intervals, axes, strict=True)
        ]
        return Table("Profile-likelihood scan", rows, ["parameter", "best fit", "points"])


def scan(
    workspace: Any, name: str | Sequence[str] | None = None, values: Any = None, *, points: int | None = None
) -> Scan:
    """Scan one parameter, by default the one of interest, or a pair, refitting all the others.

    `values` is a list, or a list for each of the pair. Left out, `points` values (41; 21 an axis for a
    pair) cover three sigma either way.
    """
    names = list(name) if isinstance(name, list | tuple) else [name]
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise HepfitError(f"a scan takes one parameter or two different ones, not {name!r}")
    if points is not None and (not isinstance(points, int | np.integer) or points < 3):
        raise HepfitError(f"points must be a whole number, at least 3, not {points!r}")
    given = [values] if len(names) == 1 else [None, None] if values is None else values
    if not isinstance(given, list | tuple | np.ndarray) or len(given) != len(names):
        raise HepfitError("a scan of two parameters takes a list of values for each")
    profiles = tuple(observed_profile(workspace, name) for name in names)  # type: ignore[arg-type]
    axes = [_axis(profile, axis, len(names), points) for profile, axis in zip(profiles, given, strict=True)]
    first = profiles[0]
    first.best  # noqa: B018  (fitted first, so that the scan starts from it)
    if len(names) == 1:
        heights = _along(first, axes[0], first.estimate)
    else:
        heights, second = np.empty([len(axis) for axis in axes]), profiles[1]
        for i in np.argsort(np.abs(axes[0] - first.estimate)):
            ridge = first.at(float(axes[0][i]))
            line = Profile(first.problem, second.index, first.limits.holding(first.index), first.data, ridge)
            heights[i] = math.inf if ridge.failure else _along(line, axes[1], line.estimate)
    return Scan(
        names=tuple(profile.name for profile in profiles),
        values=axes[0] if len(axes) == 1 else tuple(axes),
        twice_delta_nll=heights - min(first.best.twice_nll, heights.min()),
        best=tuple(float(first.best.point[profile.index]) for profile in profiles),
        _profiles=profiles,
    )


def _axis(profile: Profile, values: Any, dimensions: int, points: int | None) -> Array:
    lower, upper = profile.limits.lower[profile.index], profile.limits.upper[profile.index]
    if values is None:
        ends = [end.position for end in profile.ends(RANGE_SIGMAS[dimensions])]
        if not math.isfinite(ends[1] - ends[0]):
            raise HepfitError(f"the data do not limit {profile.name!r}, so its scan has no range; give `values`")
        values = np.linspace(ends[0], ends[1], points or (41 if dimensions == 1 else 21))
    axis = numbers(values, f"the values of {profile.name!r}")
    if not (np.isfinite(axis) & (axis >= lower) & (axis <= upper)).all():
        raise HepfitError(
            f"the values of {profile.name!r} must lie within its bounds [{lower:g}, {upper:g}]; change either"
        )
    return axis


def _along(profile: Profile, axis: Array, centre: float) -> Array:
    """-2 ln L at each value, fitted outwards from the centre."""
    heights = np.empty(len(axis))
    for i in np.argsort(np.abs(axis - centre)):
        heights[i] = profile.at(float(axis[i])).twice_nll
    return heights
