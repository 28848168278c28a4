"""Profile-likelihood scans of one or two parameters."""

import math
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, Unpack

import numpy as np

from hepfit.errors import HepfitError
from hepfit.execution.run import Run, RunOptions
from hepfit.inference.fits.derived import profile_of
from hepfit.inference.fits.interval import Interval, interval_of
from hepfit.inference.fits.profile import LOWER_MINIMUM, Profile, missing_data
from hepfit.inputs.histograms import numbers
from hepfit.likelihood.base import Minimum
from hepfit.likelihood.problem import Problem, ProblemSource, problem_of
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number, phrase

MOST_POINTS = 1_000_000
DEFAULT_POINTS = {1: 41, 2: 21}
RANGE_SIGMAS = {1: 3.0, 2: 3.7}
"""How far an automatic range goes; in two dimensions, a little beyond the 99.7% contour."""
CHAIN_SECONDS = 0.1
CALL_SECONDS = 2e-4
"""What a fit costs beyond its likelihood's effort."""
SHORTEST_CHAIN = 3


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scan(Result):
    """The result of `scan`: the profile likelihood on a grid of one or two parameters.

    `plot()` draws the curve of one parameter, or the contours of two.
    """

    names: tuple[str, ...]
    """The names of the one or two scanned parameters."""
    values: Any
    """The scanned values: an array, or for two parameters a pair of arrays."""
    twice_delta_nll: Array
    """The rise of -2 ln L above its minimum at each point. It is infinite where the model forbids the point.

    For two parameters, `twice_delta_nll[i, j]` belongs to `values[0][i]` and `values[1][j]`.
    """
    best: tuple[float, ...]
    """The best-fit value of each scanned parameter."""
    _profiles: tuple[Profile, ...]

    @cached_property
    def intervals(self) -> tuple[Interval, ...]:
        """The one-sigma profile interval of each scanned parameter."""
        return tuple(map(interval_of, self._profiles))

    @property
    def nominal(self) -> tuple[float, ...] | None:
        """The scanned parameters' values for the nominal signal, or `None` unless all are parameters of interest."""
        problem = self._profiles[0].problem
        if not set(self.names) <= set(problem.pois):
            return None
        return tuple(problem.parameters[problem.index[name]].signal for name in self.names)

    def to_dict(self) -> dict[str, Any]:
        """The scan and its intervals as plain values, ready for JSON."""
        return super().to_dict() | {"intervals": [interval.to_dict() for interval in self.intervals]}

    def _table(self) -> Table:
        axes = self.values if len(self.names) == 2 else [self.values]
        rows = []
        for interval, axis in zip(self.intervals, axes, strict=True):
            points = phrase(
                "{} from {first} to {last}", number(len(axis)), first=number(min(axis)), last=number(max(axis))
            )
            rows.append([interval.name, interval.cell(), points])
        return Table("Profile-likelihood scan", rows, ["parameter", "best fit", "points"])


@checks_options
def scan(
    workspace: ProblemSource,
    name: str | Sequence[str] | None = None,
    values: Any = None,
    *,
    points: int | None = None,
    **options: Unpack[RunOptions],
) -> Scan:
    """Trace the profile likelihood along one parameter, or over the plane of two.

    At each point the scanned parameters are held fixed and all the others are fitted again. A scan has at most a
    million points in all.

    Args:
        workspace: the model and its data. An envelope or a fit is accepted too.
        name: a parameter or a formula of parameters, or a pair of these. By default it is the parameter of interest.
        values: the values to scan, within the parameter's bounds; for a pair, a list for each. By default they cover
            three sigma either way, or 3.7 sigma for a pair. A side on which the profile levels off before that is
            shown as far as the errors suggest.
        points: the number of values on each axis where `values` is left out. The default is 41, or 21 for a pair.
        executor: as for any long run.
        checkpoint: as for any long run.
        progress: as for any long run.

    Example:
        >>> ws = hepfit.Workspace(data=[130], signal=[20], background=[100])
        >>> hepfit.scan(ws, "mu", [0, 1, 2]).twice_delta_nll.round(2).tolist()
        [8.21, 0.81, 0.73]
    """
    run, problem = Run(**options), problem_of(workspace)
    names = list(name) if isinstance(name, list | tuple) else [name]
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise HepfitError(f"a scan takes one parameter or two different ones, not {name!r}")
    if points is not None and (not isinstance(points, int | np.integer) or points < 3):
        raise HepfitError(f"points must be a whole number, at least 3, not {points!r}")
    given = _values_of_each(values, len(names))
    _refuse_too_many(given, points)
    problem.require_data()
    profiles = _profiles(problem, names)
    axes = [_axis(profile, axis, len(names), points) for profile, axis in zip(profiles, given, strict=True)]
    heights, lowest = _grid(profiles, axes, run)
    if lowest.twice_nll < profiles[0].best.twice_nll - LOWER_MINIMUM:
        best = profiles[0].problem.minimise(lowest.point, errors=True).required("the fit")
        profiles = tuple(profile.of_problem(profile.problem, best) for profile in profiles)
    best = profiles[0].best
    return Scan(
        names=tuple(profile.name for profile in profiles),
        values=axes[0] if len(axes) == 1 else tuple(axes),
        twice_delta_nll=heights - min(best.twice_nll, heights.min()),
        best=tuple(float(best.point[profile.index]) for profile in profiles),
        warnings=missing_data(problem) + profiles[0].unsettled(),
        _profiles=profiles,
    ).announced()


def _values_of_each(values: Any, dimensions: int) -> Sequence[Any] | Array:
    if dimensions == 1:
        return [values]
    if values is None:
        return [None] * dimensions
    if not isinstance(values, list | tuple | np.ndarray) or len(values) != dimensions:
        raise HepfitError("a scan of two parameters takes a list of values for each")
    return values


def _profiles(problem: Problem, names: Sequence[Any]) -> tuple[Profile, ...]:
    """Of one problem, in which each formula among these names has become a parameter."""
    profiles: list[Profile] = []
    for name in names:
        profiles.append(profile_of(profiles[-1].problem if profiles else problem, name))
    return tuple(profile.of_problem(profiles[-1].problem) for profile in profiles)


def _refuse_too_many(values: Iterable[Any], points: int | None) -> None:
    count = math.prod(len(axis) if isinstance(axis, Sized) else int(points or 1) for axis in values)
    if count > MOST_POINTS:
        raise HepfitError(f"a scan has at most {MOST_POINTS:,} points in all, not {count:,}; ask for fewer")


def _axis(profile: Profile, values: Any, dimensions: int, points: int | None) -> Array:
    lower, upper = profile.bounds.lower[profile.index], profile.bounds.upper[profile.index]
    if values is None:
        values = np.linspace(*_range(profile, RANGE_SIGMAS[dimensions]), points or DEFAULT_POINTS[dimensions])
    axis = numbers(values, f"the values of {profile.name!r}")
    if not (np.isfinite(axis) & (axis >= lower) & (axis <= upper)).all():
        raise HepfitError(
            f"the values of {profile.name!r} must lie within its bounds [{lower:g}, {upper:g}]; change either"
        )
    return axis


def _range(profile: Profile, sigmas: float) -> tuple[float, float]:
    """A side on which the profile never rises so far is scaled from its one-sigma end, or else from the other side."""
    reaches = np.abs([end.position - profile.estimate for end in profile.ends(sigmas)])
    if np.isinf(reaches).any():
        at_one_sigma = np.abs([end.position - profile.estimate for end in profile.ends(1.0)])
        reaches = np.where(np.isinf(reaches), sigmas * at_one_sigma, reaches)
    longest = reaches[np.isfinite(reaches)].max(initial=0.0)
    if longest == 0:
        raise HepfitError(f"the data do not limit {profile.name!r}, so its scan has no range; give `values`")
    below, above = np.where(np.isinf(reaches), longest, reaches).tolist()
    lower, upper = profile.bounds.lower[profile.index], profile.bounds.upper[profile.index]
    return max(profile.estimate - below, lower), min(profile.estimate + above, upper)


class Patch(NamedTuple):
    """Neighbouring points of the grid, each of whose fits starts from those before it."""

    indices: tuple[int, ...]
    axes: tuple[Array, ...]
    best: Array
    twice_nll: float


def _grid(profiles: tuple[Profile, ...], axes: list[Array], run: Run) -> tuple[Array, Minimum]:
    """-2 ln L on the grid, and the lowest minimum met. The patches follow from the model's size alone."""
    problem, best = profiles[0].problem, profiles[0].best
    length = max(int(CHAIN_SECONDS / (problem.effort + CALL_SECONDS)), SHORTEST_CHAIN)
    lengths = [length] if len(axes) == 1 else [max(length // len(axes[1]), 1), length]
    pieces = [np.array_split(np.argsort(a), math.ceil(len(a) / n)) for a, n in zip(axes, lengths, strict=True)]
    places = list(product(*pieces))
    indices = tuple(profile.index for profile in profiles)
    patches = [
        Patch(indices, tuple(axis[i] for axis, i in zip(axes, place, strict=True)), best.point, best.twice_nll)
        for place in places
    ]
    heights, minima = np.empty([len(axis) for axis in axes]), []
    for place, line in zip(places, run.map(_fit_patch, problem, patches, "scan"), strict=True):
        twice_nll, point, patch = np.split(line, [1, 1 + len(best.point)])
        heights[np.ix_(*place)] = patch.reshape([len(i) for i in place])
        minima.append(Minimum(point, float(twice_nll[0])))
    return heights, min(minima, key=lambda minimum: minimum.twice_nll)


def _fit_patch(problem: Problem, patch: Patch) -> Array:
    """In one line: the value and the point of the lowest minimum met, then -2 ln L at each point of the patch."""
    profile = Profile(problem, patch.indices[0], Minimum(patch.best, patch.twice_nll))
    heights = _along(profile, patch.indices[1:], patch.axes)
    return np.concatenate([[profile.best.twice_nll], profile.best.point, heights.ravel()])


def _along(profile: Profile, further: tuple[int, ...], axes: tuple[Array, ...]) -> Array:
    """-2 ln L, fitted outwards from the profile's best fit, and from each of those fits along any further parameter."""
    heights = np.empty([len(axis) for axis in axes])
    profile.prefetch(axes[0])
    for i in np.argsort(np.abs(axes[0] - profile.estimate)):
        fit = profile.at(float(axes[0][i]))
        heights[i] = fit.twice_nll
        if further and not fit.failure:
            line = Profile(profile.problem.holding(profile.index), further[0], fit)
            heights[i] = _along(line, further[1:], axes[1:])
    return heights
