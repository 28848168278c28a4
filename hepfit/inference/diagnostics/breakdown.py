"""The error on a parameter of interest, by its sources."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase

import numpy as np

from hepfit.errors import HepfitError, choose, suggestion
from hepfit.inference.diagnostics.pulls import fit_of_the_measurement
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.profile import Profile
from hepfit.likelihood.problem import Problem, ProblemSource
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, with_error

BREAKDOWN_METHODS = ("freeze", "global")


@dataclass(frozen=True)
class Part:
    """An error downwards and upwards, both positive."""

    down: float
    up: float

    def to_dict(self) -> dict[str, float]:
        return asdict(self)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Breakdown(Result):
    """`statistical` is what remains with every constrained parameter held; free factors count as statistical."""

    poi: str
    value: float
    method: str
    total: Part
    statistical: Part
    systematic: Part
    groups: dict[str, Part]

    def _table(self) -> Table:
        digits = max(2 - math.floor(math.log10(max(self.total.down, self.total.up))), 0)
        parts = {"total": self.total, "statistical": self.statistical, "systematic": self.systematic}
        parts |= {f"  {name}": part for name, part in self.groups.items()}
        rows = [[name, f"-{part.down:.{digits}f}", f"+{part.up:.{digits}f}"] for name, part in parts.items()]
        measured = with_error(self.value, self.total.down, self.total.up)
        return Table(f"Error on {self.poi} = {measured} ({self.method})", rows, ["source", "down", "up"])


def _members(problem: Problem, group: str, patterns: Iterable[str]) -> list[int]:
    members = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = {
            i
            for i, name in enumerate(problem.names)
            if pattern in (name, problem.likelihood.bin_modifiers.get(name)) or fnmatchcase(name, str(pattern))
        }
        if not found:
            raise HepfitError(
                f"group {group!r}: {pattern!r} matches no parameter; {suggestion(pattern, problem.names)}"
            )
        members |= found
    return sorted(members)


def _default_groups(problem: Problem) -> Mapping[str, Iterable[str]]:
    """The model's own; or else, where it has both, the per-bin constraints and the others."""
    if problem.groups:
        return problem.groups
    constrained = [p.name for p in problem.parameters if p.constraint]
    per_bin = [name for name in constrained if name in problem.likelihood.bin_modifiers]
    others = [name for name in constrained if name not in problem.likelihood.bin_modifiers]
    return {"per-bin (MC statistics)": per_bin, "other systematics": others} if per_bin and others else {}


def _frozen_errors(fit: Fit, target: int, held: Iterable[int]) -> Array:
    problem = fit.solved.holding(*(index for index in held if index != target))
    best = problem.minimise(fit.point, errors=True).required("the fit with parameters held")
    ends = Profile(problem, target, best).ends(1.0)
    return np.array([abs(end.position - fit.point[target]) for end in ends])


@checks_options
def breakdown(
    workspace: ProblemSource,
    groups: Mapping[str, Iterable[str]] | None = None,
    *,
    poi: str | None = None,
    method: str = "freeze",
) -> Breakdown:
    """The one-sigma error, split into statistical and systematic, and by groups of parameters.

    Args:
        groups: `{name: parameters}`, which may be patterns such as "jet_*". By default, the model's own.
        method: "freeze" holds a group at its fit, and subtracts in quadrature the profile interval that remains.
            Such parts overlap. "global" sums the squares of the group's linear global impacts, so that parts
            add in quadrature to the Hessian's error.
    """
    choose("method", method, BREAKDOWN_METHODS)
    fit = fit_of_the_measurement(workspace, poi)
    problem = fit.solved
    target = problem.free_index(poi)
    if not isinstance(groups, Mapping | None):
        raise HepfitError(f"groups must be like {{'jets': ['jes*', 'jer']}}, not {groups!r:.60}")
    members = {
        name: _members(problem, name, patterns) for name, patterns in (groups or _default_groups(problem)).items()
    }
    constrained = np.flatnonzero(~problem.unconstrained).tolist()
    if method == "freeze":
        total = _frozen_errors(fit, target, [])
        parts = [
            np.sqrt(np.maximum(total**2 - _frozen_errors(fit, target, held) ** 2, 0.0))
            for held in (constrained, *members.values())
        ]
    else:
        column = fit.inverse.times(np.eye(1, len(fit.point), target)[0])
        if not column[target]:
            raise HepfitError(
                f"{problem.names[target]!r} rests on a bound, so it has no covariance; use method='freeze'"
            )
        shares = (column / [p.constraint.width if p.constraint else math.inf for p in problem.parameters]) ** 2
        total = np.full(2, math.sqrt(column[target]))
        parts = [np.full(2, math.sqrt(shares[held].sum())) for held in (constrained, *members.values())]
    systematic, *own = (Part(*part.tolist()) for part in parts)
    return Breakdown(
        poi=problem.names[target],
        value=float(fit.point[target]),
        method=method,
        total=Part(*total.tolist()),
        statistical=Part(*np.sqrt(np.maximum(total**2 - parts[0] ** 2, 0.0)).tolist()),
        systematic=systematic,
        groups=dict(zip(members, own, strict=True)),
        warnings=fit.warnings,
    ).announced()
