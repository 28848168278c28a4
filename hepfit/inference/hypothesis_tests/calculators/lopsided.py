"""The one-sided and lopsided systematics of a model, where they matter to a test.

Toys scatter the auxiliary data. What a systematic does alike on both sides then moves every toy's fit the same way,
so the data look unusual among the toys. The formulae, for their part, take the two sides to be alike.
"""

import math
from typing import NamedTuple

import numpy as np

from hepfit.inference.hypothesis_tests.calculators.evidence import Evidence
from hepfit.inference.hypothesis_tests.hypotheses import Hypotheses
from hepfit.model.parameter import Poisson
from hepfit.results import Array

LOPSIDED_RATIO = 2.01
"""A systematic is lopsided if one variation is this many times the other. A log-normal of a factor 2 is not yet."""
MOST_SHIFT = 0.08
"""In sigma: how far the lopsided systematics together may shift the evidence for a signal."""
NEGLIGIBLE_SHIFT = 0.002
FIRST_LOOK = 0.7
"""A rough shift below this fraction of the most is not worked out with care."""
MOST_SHIFT_IN_SCATTER = 1 / 3
"""With few events: the same, in units of the scatter that all constraints give the evidence."""


class _Variations(NamedTuple):
    """How far a systematic's two variations shift the evidence for a signal, in sigma."""

    up: float
    down: float

    @property
    def even(self) -> float:
        return (self.up + self.down) / 2

    @property
    def is_lopsided(self) -> bool:
        if abs(self.even) < NEGLIGIBLE_SHIFT:
            return False
        smaller, larger = sorted([abs(self.up), abs(self.down)])
        return self.up * self.down > 0 or larger > LOPSIDED_RATIO * smaller


def lopsided_systematics(
    hypotheses: Hypotheses, evidence: Evidence, *, limit: bool, few_events: bool
) -> tuple[str, ...]:
    """Their names, the largest first; none if together they are too small to matter.

    With few events, many toys have the data's own counts. Far smaller shifts then matter, since they decide on which
    side of the data all those toys fall, unless other systematics scatter them.
    """
    most_shift = MOST_SHIFT
    if few_events:
        scatter = math.sqrt(evidence.shares[hypotheses.problem.likelihood.bins :].sum())
        most_shift = min(most_shift, MOST_SHIFT_IN_SCATTER * scatter)

    # A first look needs no further fit, and clears most models.
    widths = _suspects(hypotheses, evidence, most_shift)
    shifts = _lopsided_shifts(hypotheses, evidence, widths, limit)
    if _together(shifts) <= FIRST_LOOK * most_shift:
        return ()

    shifts = _lopsided_shifts(hypotheses, evidence, _as_constrained(hypotheses, evidence, widths), limit)
    if _together(shifts) <= most_shift:
        return ()
    return tuple(sorted(shifts, key=lambda name: -round(abs(shifts[name]), 4)))


def _together(shifts: dict[str, float]) -> float:
    """Their sum is the bias of the toys. Where opposite ones cancel in it, they still bend the distribution."""
    return max(abs(sum(shifts.values())), math.hypot(*shifts.values()))


def _suspects(hypotheses: Hypotheses, evidence: Evidence, most_shift: float) -> dict[int, float]:
    """The parameters with a Gaussian constraint that could be lopsided, with the widths of their constraints."""
    problem, bounds = hypotheses.problem, hypotheses.bounds
    likelihood = problem.likelihood
    is_suspect = np.ones(len(problem.names), dtype=bool)
    even_slopes = evidence.fit.even_slopes
    if even_slopes is not None:
        is_suspect[:] = False
        slopes = np.abs(even_slopes)  # each is about twice a shift, which leaves a margin
        if slopes.sum() > most_shift:
            is_suspect[: len(slopes)] = slopes > NEGLIGIBLE_SHIFT
        is_suspect[[problem.index[name] for name in problem.of_channels().curved]] = True

    to_bound = np.minimum(problem.start - bounds.lower, bounds.upper - problem.start)
    is_free = ~bounds.holding(hypotheses.index).held
    widths = {}
    for index in np.flatnonzero(is_free & (is_suspect | np.isfinite(to_bound))).tolist():
        parameter = problem.parameters[index]
        constraint = parameter.constraint
        if constraint is None or isinstance(constraint, Poisson) or parameter.name in likelihood.bin_modifiers:
            continue
        if is_suspect[index] or to_bound[index] < constraint.width:  # a bound cuts one variation short
            widths[index] = constraint.width
    return widths


def _as_constrained(hypotheses: Hypotheses, evidence: Evidence, widths: dict[int, float]) -> dict[int, float]:
    """The widths, narrowed to the errors of a fit. Where the data measure a parameter, toys move it little."""
    point = evidence.fit.point
    problem = hypotheses.observed.problem
    inverse = problem.with_data(problem.asimov(point)).minimise(point, errors=True).inverse
    if inverse is None:
        return widths
    errors = np.sqrt(np.maximum(inverse.variances, 0.0))
    return {index: min(width, errors[index] or width) for index, width in widths.items()}  # a bound leaves no error


def _lopsided_shifts(
    hypotheses: Hypotheses, evidence: Evidence, widths: dict[int, float], limit: bool
) -> dict[str, float]:
    """For those of these parameters that are lopsided, the mean shift of their two variations."""
    problem = hypotheses.problem
    point = evidence.fit.point.copy()
    if not limit:  # a significance tests the background alone
        point[hypotheses.index] = 0.0

    def bins_at(index: int, offset: float) -> Array:
        varied = point.copy()
        varied[index] = problem.start[index] + offset
        return problem.asimov(hypotheses.bounds.inside(varied)).bins

    shifts = {}
    for index, width in widths.items():
        nominal = bins_at(index, 0.0)
        variations = _Variations(
            up=evidence.sigmas(bins_at(index, width) - nominal), down=evidence.sigmas(bins_at(index, -width) - nominal)
        )
        if variations.is_lopsided:
            shifts[problem.names[index]] = variations.even
    return shifts
