"""How much each nuisance parameter moves the parameter of interest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple, Unpack

import numpy as np

from hepfit.errors import FitError, choose, listing
from hepfit.execution.run import Run, RunOptions
from hepfit.inference.diagnostics.bin_parameters import BinParameters, bin_parameters_of, in_words
from hepfit.inference.diagnostics.pulls import (
    MOST_ROWS,
    Pull,
    bound_warnings,
    covariances_with,
    fit_of_the_measurement,
    gradient_of,
    pull_of,
    signed,
)
from hepfit.inference.fits.fit import Fit
from hepfit.inference.fits.formulas import Measurable, measurable_of
from hepfit.likelihood.base import Bounds
from hepfit.likelihood.problem import Problem, ProblemSource
from hepfit.model.parameter import Poisson, width_at
from hepfit.options import checks_options
from hepfit.results import Array, Result, Table, number

IMPACT_METHODS = ("refit", "covariance", "global")
TASK_SECONDS = 0.01
FITS_A_PARAMETER = 5
"""The cost of a parameter's four refits, with their overhead."""
SHORT_OF_BOUND = 0.999999
"""A shift stops at this share of the way to a bound, since the bound itself may be forbidden."""
HALVINGS = 14
"""Of a forbidden shift, in the search for the longest that is allowed."""


@dataclass(frozen=True)
class Impact(Pull):
    """The shifts of the parameter of interest as this one goes up and down by its fitted or its auxiliary error.

    Free factors have no pre-fit impacts. Global impacts move the auxiliary measurement, and count as post-fit.
    """

    postfit_up: float
    """The shift when this parameter goes up by its fitted error."""
    postfit_down: float
    """The shift when it goes down by its fitted error."""
    prefit_up: float | None
    """The shift when it goes up by the width of its constraint."""
    prefit_down: float | None
    """The shift when it goes down by the width of its constraint."""

    @property
    def size(self) -> float:
        """The larger of the two post-fit shifts, without its sign. The ranking follows it."""
        return max(abs(self.postfit_up), abs(self.postfit_down))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Impacts(Result):
    """The nuisance parameters, ranked by how far they move the parameter of interest. `hepfit.impacts` returns it.

    `impacts[name]` has the fields of a pull (see `Pulls`), and the shifts of the parameter of interest: `.postfit_up`
    and `.postfit_down` for a move by the fitted error, and `.prefit_up` and `.prefit_down` for a move by the width of
    the constraint. The last two are `None` for a free factor, and with the method "global". Iterating gives the names,
    the largest impact first.
    """

    poi: str
    """The parameter or formula that is moved."""
    value: float
    """Its best fit."""
    error: float
    """Its fitted error."""
    at_bound: bool
    """Whether a bound or an empty bin stops the parameter of interest, and so hides impacts."""
    method: str
    """The method that was used: "refit", "covariance" or "global"."""
    parameters: dict[str, Impact]
    """Each nuisance parameter's pull and impacts, by its name, the largest impact first."""
    _per_bin: BinParameters

    def __getitem__(self, name: str) -> Impact:
        choose("nuisance parameter", name, self.parameters)
        return self.parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.parameters)

    def _table(self) -> Table:
        def cell(shift: float | None) -> str:
            if shift is None:
                return number(None)
            return signed(shift, self.error, self.at_bound)

        rows = [
            [
                in_words(p.name, self._per_bin),
                p.describe(),
                cell(p.postfit_up),
                cell(p.postfit_down),
                cell(p.prefit_up),
                cell(p.prefit_down),
            ]
            for p in self.parameters.values()
        ]
        title = f"Impacts on {self.poi} = {number(self.value, 3)} ({self.method})"
        if self.at_bound:
            title = f"Impacts on {self.poi}, which rests on a bound ({self.method})"
        header = ["parameter", "pull", "post-fit up", "post-fit down", "pre-fit up", "pre-fit down"]
        return Table(title, rows, header, shown=range(MOST_ROWS))


class _Variation(NamedTuple):
    """The shifts of one nuisance parameter, which is then held, or else of its auxiliary measurement."""

    parameter: int
    auxiliary: int | None
    """The place of the auxiliary measurement, if that is what moves."""
    shifts: Array
    """Up and down by the post-fit error, and then by the pre-fit one if there is one."""
    response: Array
    """How far all parameters move for a unit shift, to first order."""


class _Refits(NamedTuple):
    poi: str
    bounds: Bounds
    best: Array
    variations: tuple[_Variation, ...]


def _parameter_variations(fit: Fit, pulls: list[Pull]) -> list[_Variation]:
    problem = fit.solved
    indices = [problem.index[pull.name] for pull in pulls]
    lowest, highest = ((SHORT_OF_BOUND * (ends - fit.point)).tolist() for ends in problem.bounds[:2])
    variances = fit.inverse.variances[indices, None]
    responses = fit.inverse.matrix[indices] / np.where(variances > 0, variances, 1.0)
    responses[np.arange(len(indices)), indices] = 1.0
    variations = []
    for pull, index, response in zip(pulls, indices, responses, strict=True):
        shifts = [pull.error, -pull.error]
        prior = problem.parameters[index].constraint
        if prior:
            below, above = prior.widths
            shifts += [above, -below]
        within_bounds = [min(max(shift, lowest[index]), highest[index]) for shift in shifts]
        variations.append(_Variation(index, None, np.array(within_bounds), response))
    return variations


def _auxiliary_variation(fit: Fit, pull: Pull) -> _Variation:
    problem = fit.solved
    index = problem.index[pull.name]
    prior = problem.parameters[index].constraint
    assert prior is not None
    auxiliary = int(np.count_nonzero(~problem.unconstrained[:index]))
    slopes = problem.likelihood.auxiliary_slopes(index)
    if slopes is not None:
        return _Variation(index, auxiliary, np.array([1.0, -1.0]), fit.inverse.times(slopes))
    below, above = prior.widths
    scale = 1.0
    if isinstance(prior, Poisson):  # the measurement is a count, which stops at zero
        scale = prior.scale
        below = min(below, prior.centre)
    response = covariances_with(fit, index) / width_at(prior, pull.value) ** 2 / scale
    return _Variation(index, auxiliary, np.array([above, -below]) * scale, response)


def _refit(problem: Problem, task: _Refits) -> Array:
    """What is measured, after each shift of each variation, or NaN."""
    likelihood, variations = problem.likelihood, task.variations
    counts = [len(each.shifts) for each in variations]
    shifts = np.concatenate([each.shifts for each in variations])
    starts = task.best + shifts[:, None] * np.repeat([each.response for each in variations], counts, axis=0)
    if variations[0].auxiliary is None:
        held = np.repeat([each.parameter for each in variations], counts)
        points, twice_nll = likelihood.minimise_each_holding(task.bounds, held, starts, problem.data, task.best)
    else:
        data = problem.data.repeated(len(shifts))
        data.auxiliary[np.arange(len(shifts)), np.repeat([each.auxiliary or 0 for each in variations], counts)] += (
            shifts
        )
        points, twice_nll = likelihood.minimise_many(task.bounds, starts, data, task.best)
    target = measurable_of(problem, task.poi)
    values = list(map(target.at, points)) if target.index is None else points[:, target.index]
    return np.where(np.isfinite(twice_nll), values, np.nan)


def _shortened_change(fit: Fit, poi: Measurable, variation: _Variation, shift: float) -> float:
    """How far the parameter of interest moves for as much of a forbidden shift as is allowed."""
    allowed, forbidden, change = 0.0, shift, 0.0
    for _ in range(HALVINGS):
        middle = 0.5 * (allowed + forbidden)
        shortened = variation._replace(shifts=np.array([middle]))
        (value,) = _refit(fit.solved, _Refits(poi.name, fit.solved.bounds, fit.point, (shortened,)))
        if np.isnan(value):
            forbidden = middle
        else:
            allowed, change = middle, float(value - poi.at(fit.point))
    return change


def _shorten_forbidden(fit: Fit, poi: Measurable, variations: list[_Variation], changes: list[Array]) -> list[str]:
    """Fill in the changes of shifts that would take an empty bin's yield below zero, and name their parameters."""
    if not np.any(fit.solved.counts == 0):
        return []
    names = []
    for variation, change in zip(variations, changes, strict=True):
        forbidden = np.flatnonzero(np.isnan(change))
        for place in forbidden:
            change[place] = _shortened_change(fit, poi, variation, variation.shifts[place])
        if len(forbidden):
            names.append(fit.solved.names[variation.parameter])
    return names


def _refitted_changes(fit: Fit, poi: Measurable, variations: list[_Variation], run: Run) -> list[Array]:
    """For each variation, how far each of its shifts moves the parameter of interest."""
    if not variations:
        return []
    problem = fit.solved
    size = math.ceil(TASK_SECONDS / (FITS_A_PARAMETER * problem.effort))
    tasks = []
    for first in range(0, len(variations), size):
        tasks.append(_Refits(poi.name, problem.bounds, fit.point, tuple(variations[first : first + size])))
    changes = np.concatenate(run.map(_refit, problem, tasks, "impacts")) - poi.at(fit.point)
    ends = accumulate((len(variation.shifts) for variation in variations), initial=0)
    return [changes[first:last] for first, last in pairwise(ends)]


def _impact(pull: Pull, changes: Array) -> Impact:
    up, down, *prefit = changes.tolist()
    if math.isnan(up + down + sum(prefit)):
        raise FitError(f"a fit with {pull.name!r} moved by its error failed; use method='covariance'")
    prefit_up, prefit_down = prefit or (None, None)
    return Impact(**vars(pull), postfit_up=up, postfit_down=down, prefit_up=prefit_up, prefit_down=prefit_down)


@checks_options
def impacts(
    workspace: ProblemSource, *, poi: str | None = None, method: str = "refit", **options: Unpack[RunOptions]
) -> Impacts:
    """Rank the nuisance parameters by how far each moves the parameter of interest.

    A shift stops at its parameter's bound. It also stops, with a warning, where the yield of a bin without events would
    go negative. On a blinded workspace the impacts are those of Asimov data with the nominal signal, with all else
    fitted to the remaining bins.

    The bound of 0 that a pyhf or XML file gets where it states none is lifted, so the best fit may be negative. If the
    parameter of interest rests on any other bound, the result's `at_bound` is true and a warning says so.

    Args:
        workspace: a workspace, or its fit.
        poi: the parameter or formula whose shifts are wanted. By default it is the first parameter of interest.
        method: "refit" holds each parameter one error up and one down, and refits the rest. "covariance" reads the same
            shifts off the covariance, with no refit. "global" moves each auxiliary measurement by its error and refits
            everything; those impacts add in quadrature to the systematic error.
        **options: `executor`, `checkpoint` and `progress`, as for any long run.

    Example:
        >>> systematics = {"jes": {"background": 0.1}, "efficiency": {"signal": 0.05}}
        >>> ws = hepfit.Workspace(data=[130], signal=[25], background=[100], systematics=systematics)
        >>> ranking = hepfit.impacts(ws)
        >>> list(ranking), round(ranking["jes"].postfit_up, 2)
        (['jes', 'efficiency'], -0.4)
    """
    choose("method", method, IMPACT_METHODS)
    run = Run(**options)
    fit = fit_of_the_measurement(workspace, poi)
    problem = fit.solved
    target = measurable_of(problem, poi)

    varied = ~problem.bounds.held
    for index in target.parameters:
        if index == target.index or problem.names[index] in problem.pois:
            varied[index] = False
    if method == "global":
        varied &= ~problem.unconstrained
    pulls = [pull_of(fit, problem.names[index]) for index in np.flatnonzero(varied)]
    if method == "global":
        variations = [_auxiliary_variation(fit, pull) for pull in pulls]
    else:
        variations = _parameter_variations(fit, pulls)

    if method == "covariance":
        gradient = gradient_of(fit, target)
        changes = [variation.shifts * (variation.response @ gradient) for variation in variations]
    else:
        changes = _refitted_changes(fit, target, variations, run)
    shortened = _shorten_forbidden(fit, target, variations, changes)
    ranked = sorted(map(_impact, pulls, changes), key=lambda impact: -impact.size)

    estimate = fit[target.name]
    warnings = fit.warnings + bound_warnings(fit, target, "impacts")
    if shortened:
        warnings += (f"shifts of {listing(shortened)} stop short, where the yield of an empty bin reaches zero",)
    return Impacts(
        poi=estimate.name,
        value=estimate.value,
        error=estimate.error,
        at_bound=estimate.at_bound,
        method=method,
        parameters={impact.name: impact for impact in ranked},
        warnings=warnings,
        _per_bin=bin_parameters_of(fit.likelihood),
    ).announced()
