"""How much each nuisance parameter moves the parameter of interest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from hepfit.errors import FitError, choose
from hepfit.execution.run import Run, RunOptions
from hepfit.inference.diagnostics.pulls import MOST_ROWS, Pull, fit_of_the_measurement, pull_of
from hepfit.inference.fits.fit import Fit
from hepfit.likelihood.base import Bounds
from hepfit.likelihood.problem import Problem, ProblemSource
from hepfit.model.parameter import Poisson, width_at
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number

IMPACT_METHODS = ("refit", "covariance", "global")
TASK_SECONDS = 0.01


@dataclass(frozen=True)
class Impact(Pull):
    """The shifts of the parameter of interest as this one goes up and down by its fitted or its auxiliary error.

    Free factors have no pre-fit impacts. Global impacts move the auxiliary measurement, and count as post-fit.
    """

    postfit_up: float
    postfit_down: float
    prefit_up: float | None
    prefit_down: float | None

    @property
    def size(self) -> float:
        return max(abs(self.postfit_up), abs(self.postfit_down))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Impacts(Result):
    """`impacts[name]` is an `Impact`. `parameters` has them all, the largest first."""

    poi: str
    value: float
    error: float
    method: str
    parameters: dict[str, Impact]

    def __getitem__(self, name: str) -> Impact:
        choose("nuisance parameter", name, self.parameters)
        return self.parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.parameters)

    def _table(self) -> Table:
        def pair(up: float | None, down: float | None) -> str:
            return "-" if up is None or down is None else f"{up:+z.{digits}f} {down:+z.{digits}f}"

        digits = max(2 - math.floor(math.log10(self.error)), 0)
        rows = [
            [p.name, p.describe(), pair(p.postfit_up, p.postfit_down), pair(p.prefit_up, p.prefit_down)]
            for p in self.parameters.values()
        ]
        title = f"Impacts on {self.poi} = {number(self.value, 3)} ({self.method})"
        header = ["parameter", "pull ± constraint", "post-fit up, down", "pre-fit up, down"]
        return Table(title, rows, header, shown=range(MOST_ROWS))


Move = tuple[int, int, Array, Array]
"""The parameter to hold or else -1; the auxiliary datum to move or else -1; by how much; and the fits' starts."""


def _refits(problem: Problem, task: tuple[int, Bounds, Array, tuple[Move, ...]]) -> Array:
    """The parameter of interest after each move, or NaN."""
    poi, bounds, best, moves = task
    values = []
    for held, datum, shifts, tangent in moves:
        data, starts = problem.data.repeated(len(shifts)), best + shifts[:, None] * tangent
        if datum >= 0:
            data.auxiliary[:, datum] += shifts
        points, heights = problem.likelihood.minimise_many(
            bounds.holding(held) if held >= 0 else bounds, starts, data, best
        )
        values.append(np.where(np.isfinite(heights), points[:, poi], np.nan))
    return np.concatenate(values)


def _move(fit: Fit, pull: Pull, datum: int, method: str) -> Move:
    """Shifts stop just short of the parameter's bounds, which may be forbidden, and an auxiliary count at zero."""
    problem, index = fit.solved, fit.likelihood.index[pull.name]
    prior, column = problem.parameters[index].constraint, fit.inverse.times(np.eye(1, len(fit.point), index)[0])
    shifts = np.array([pull.error, -pull.error])
    if prior:
        below, above = prior.widths
        if method == "global":
            scale, most = (prior.scale, prior.centre) if isinstance(prior, Poisson) else (1.0, math.inf)
            slope = column / width_at(prior, pull.value) ** 2 / scale
            return -1, datum, np.array([above, -min(below, most)]) * scale, slope
        shifts = np.append(shifts, [above, -below])
    room = problem.bounds.lower[index] - pull.value, problem.bounds.upper[index] - pull.value
    tangent = column / column[index] if column[index] else np.eye(1, len(column), index)[0]
    return index, -1, np.clip(shifts, *(0.999999 * side for side in room)), tangent


@checks_options
def impacts(
    workspace: ProblemSource, *, poi: str | None = None, method: str = "refit", **options: Unpack[RunOptions]
) -> Impacts:
    """Every nuisance parameter's pull, and its impacts on the parameter of interest.

    Args:
        method: "refit" holds each parameter one error up and down, and refits the rest. "covariance" reads the
            same off the covariance. "global" moves each auxiliary measurement by its error and refits all; those
            impacts add in quadrature to the systematic error.
    """
    choose("method", method, IMPACT_METHODS)
    run, fit = Run(**options), fit_of_the_measurement(workspace, poi)
    problem = fit.solved
    target, constrained = problem.free_index(poi), np.flatnonzero(~problem.unconstrained).tolist()
    data_index = {parameter: datum for datum, parameter in enumerate(constrained)}
    wanted = ~problem.bounds.held & (~problem.unconstrained | (method != "global"))
    found = [pull_of(fit, name) for i, name in enumerate(problem.names) if wanted[i] and i != target]
    moves = [_move(fit, pull, data_index.get(problem.index[pull.name], -1), method) for pull in found]
    ends = np.cumsum([len(move[2]) for move in moves])
    if method == "covariance" or not moves:
        results = [shifts * tangent[target] for _, _, shifts, tangent in moves]
    else:
        size = math.ceil(TASK_SECONDS / (5 * problem.effort))
        tasks = [(target, problem.bounds, fit.point, tuple(moves[i : i + size])) for i in range(0, len(moves), size)]
        results = np.split(np.concatenate(run.map(_refits, problem, tasks, "impacts")) - fit.point[target], ends[:-1])
    ranked = []
    for pull, shifts in zip(found, results, strict=True):
        if np.isnan(shifts).any():
            raise FitError(f"a fit with {pull.name!r} moved by its error failed; use method='covariance'")
        up, down, *prefit = shifts.tolist()
        prefit = prefit or [None, None]
        ranked.append(
            Impact(**vars(pull), postfit_up=up, postfit_down=down, prefit_up=prefit[0], prefit_down=prefit[1])
        )
    estimate = fit[problem.names[target]]
    stuck = (
        f"{estimate.name!r} rests on a bound, which hides most impacts; widen its bounds with `configure`, or rank "
        "on `asimov` data",
    )
    return Impacts(
        poi=estimate.name,
        value=estimate.value,
        error=estimate.error,
        method=method,
        parameters={impact.name: impact for impact in sorted(ranked, key=lambda impact: -impact.size)},
        warnings=fit.warnings + stuck * estimate.at_bound,
    ).announced()
