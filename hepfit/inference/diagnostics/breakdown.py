"""The error on a parameter of interest, by its sources."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase

import numpy as np

from hepfit.errors import HepfitError, choose, suggestion
from hepfit.inference.diagnostics.pulls import (
    bound_warnings,
    fit_of_the_measurement,
    gradient_of,
    rests_on_bound,
    signed,
)
from hepfit.inference.fits.derived import ConstantFormula, profile_of
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.formulas import Measurable, measurable_of
from hepfit.inference.fits.interval import interval_of
from hepfit.likelihood.problem import Problem, ProblemSource
from hepfit.options import checks_options
from hepfit.results import Cell, Result, Table, phrase, with_error

BREAKDOWN_METHODS = ("freeze", "global")
Groups = Mapping[str, Iterable[str]]


@dataclass(frozen=True)
class Part:
    """An error downwards and upwards, both positive."""

    down: float
    """The error downwards."""
    up: float
    """The error upwards."""

    def to_dict(self) -> dict[str, float]:
        """The two errors as plain values, ready for JSON."""
        return asdict(self)

    def without(self, other: "Part") -> "Part":
        """The difference in quadrature, or 0 where the other is the larger."""
        return Part(_less(self.down, other.down), _less(self.up, other.up))


def _less(error: float, other: float) -> float:
    return math.sqrt(error**2 - other**2) if error > other else 0.0


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Breakdown(Result):
    """The one-sigma error of a parameter, split by its sources. `hepfit.breakdown` returns it.

    Each part has the errors `.down` and `.up`, which are both positive.
    """

    poi: str
    """The parameter or formula whose error is split."""
    value: float
    """Its best fit."""
    at_bound: bool
    """Whether a bound or an empty bin stops the parameter of interest, and so hides parts of its error."""
    method: str
    """The method that was used: "freeze" or "global"."""
    total: Part
    """The whole error."""
    statistical: Part
    """The error that remains when every constrained parameter is held. Free factors count as statistical."""
    systematic: Part
    """The part that is due to all constrained parameters together."""
    groups: dict[str, Part]
    """The part that is due to each group, by the group's name."""

    def _table(self) -> Table:
        error = max(self.total.down, self.total.up)
        parts = {"total": self.total, "statistical": self.statistical, "systematic": self.systematic}
        parts |= {f"  {name}": part for name, part in self.groups.items()}
        rows = []
        for name, part in parts.items():
            rows.append([name, signed(part.up, error, self.at_bound), signed(-part.down, error, self.at_bound)])
        measured = phrase("{poi} = {}", with_error(self.value, self.total.down, self.total.up), poi=self.poi)
        if self.at_bound:
            measured = Cell(f"{self.poi}, which rests on a bound")
        title = phrase("Error on {} ({method})", measured, method=self.method)
        return Table(title, rows, ["source", "up", "down"])


def _members(problem: Problem, group: str, patterns: Iterable[str]) -> list[int]:
    """The parameters that match. The name of a per-bin modifier stands for all its parameters."""
    if isinstance(patterns, str):
        patterns = [patterns]
    members: set[int] = set()
    for pattern in patterns:
        found = []
        for index, name in enumerate(problem.names):
            modifier = problem.likelihood.bin_modifiers.get(name)
            if pattern in (name, modifier) or fnmatchcase(name, str(pattern)):
                found.append(index)
        if not found:
            raise HepfitError(
                f"group {group!r}: {pattern!r} matches no parameter; {suggestion(pattern, problem.names)}"
            )
        members.update(found)
    return sorted(members)


def _default_groups(problem: Problem) -> Mapping[str, Iterable[str]]:
    """The model's own; or else, where it has both, the per-bin constraints and the others."""
    if problem.groups:
        return problem.groups
    constrained = [parameter.name for parameter in problem.parameters if parameter.constraint]
    per_bin = [name for name in constrained if name in problem.likelihood.bin_modifiers]
    others = [name for name in constrained if name not in problem.likelihood.bin_modifiers]
    if per_bin and others:
        return {"per-bin (MC statistics)": per_bin, "other systematics": others}
    return {}


PartOf = Callable[[list[int]], Part]
"""The part of the error that is due to these parameters."""


def _by_freezing(fit: Fit, target: Measurable) -> tuple[Part, PartOf]:
    """The total error, and how to find a part of it."""

    def error_holding(held: list[int]) -> Part:
        problem = fit.solved.holding(*(index for index in held if index != target.index))
        best = problem.minimise(fit.point, errors=True)
        if not best.is_at_wall:  # it starts at its minimum, so there it has nowhere to go
            best.required("the fit with parameters held")
        try:
            return Part(*interval_of(profile_of(problem, target.name, best)).errors)
        except ConstantFormula:
            if not held:
                raise
            return Part(0.0, 0.0)

    total = error_holding([])

    def part_of(members: list[int]) -> Part:
        return total.without(error_holding(members))

    return total, part_of


def _by_global_impacts(fit: Fit, target: Measurable) -> tuple[Part, PartOf]:
    """The total error, and how to find a part of it."""
    problem = fit.solved
    gradient = gradient_of(fit, target)
    covariances = fit.inverse.times(gradient)
    total = math.sqrt(covariances @ gradient)
    if total == 0:
        raise HepfitError(f"{target.name!r} rests on a bound, so it has no covariance; use method='freeze'")
    impacts = np.zeros(len(covariances))
    for index, parameter in enumerate(problem.parameters):
        slopes = problem.likelihood.auxiliary_slopes(index)
        if slopes is not None:
            impacts[index] = covariances @ slopes
        elif parameter.constraint:
            impacts[index] = covariances[index] / parameter.constraint.width

    def part_of(members: list[int]) -> Part:
        error = math.sqrt(np.sum(impacts[members] ** 2))
        return Part(error, error)

    return Part(total, total), part_of


@checks_options
def breakdown(
    workspace: ProblemSource,
    groups: Groups | None = None,
    *,
    poi: str | None = None,
    method: str = "freeze",
) -> Breakdown:
    """Split the one-sigma error into a statistical and a systematic part, and by groups of parameters.

    Free factors, such as a background's normalisation from a control region, count as statistical. Blinded workspaces
    and bounds are treated as in `impacts`. Where an empty bin stops the parameter of interest, there is no covariance
    to split, so "global" gives way to "freeze" with a warning.

    Args:
        workspace: a workspace, or its fit.
        groups: `{name: parameters}`, where a parameter may be a pattern such as "jet_*". By default they are the
            model's own groups, such as a datacard's. A model without groups that has both per-bin and other constraints
            is split into those two.
        poi: the parameter or formula whose error is split. By default it is the first parameter of interest.
        method: "freeze" holds a group at its fit, and subtracts the profile interval that remains from the total, in
            quadrature. Such parts overlap. "global" sums the squares of the group's linear global impacts, so that the
            parts add in quadrature to the error from the Hessian.

    Example:
        >>> ws = hepfit.Workspace(data=[130], signal=[25], background=[100], systematics={"jes": {"background": 0.1}})
        >>> parts = hepfit.breakdown(ws)
        >>> round(parts.total.up, 2), round(parts.statistical.up, 2), round(parts.systematic.up, 2)
        (0.62, 0.47, 0.4)
    """
    choose("method", method, BREAKDOWN_METHODS)
    return breakdown_of(fit_of_the_measurement(workspace, poi), poi, groups or None, method).announced()


def breakdown_of(fit: Fit, poi: str | None, groups: Groups | None, method: str) -> Breakdown:
    """Without `groups` it has the model's own, and with empty ones none."""
    problem = fit.solved
    target = measurable_of(problem, poi)
    if not isinstance(groups, Mapping | None):
        raise HepfitError(f"groups must be like {{'jets': ['jes*', 'jer']}}, not {groups!r:.60}")
    groups = _default_groups(problem) if groups is None else groups
    members = {name: _members(problem, name, patterns) for name, patterns in groups.items()}

    at_bound = fit[target.name].at_bound
    warnings = fit.warnings + bound_warnings(fit, target, "parts of its error")
    if method == "global" and at_bound and not any(rests_on_bound(fit, index) for index in target.parameters):
        method = "freeze"
        warnings += ("an empty bin leaves the fit without a covariance to split, so the method is 'freeze'",)

    if method == "freeze":
        total, part_of = _by_freezing(fit, target)
    else:
        total, part_of = _by_global_impacts(fit, target)
    systematic = part_of(np.flatnonzero(~problem.unconstrained & ~np.isin(problem.names, problem.pois)).tolist())
    return Breakdown(
        poi=target.name,
        value=target.at(fit.point),
        at_bound=at_bound,
        method=method,
        total=total,
        statistical=total.without(systematic),
        systematic=systematic,
        groups={name: part_of(indices) for name, indices in members.items()},
        warnings=warnings,
    )
