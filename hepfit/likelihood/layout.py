"""How a model, its intermediate values and its curvature lie in arrays.

A *row* is one term of one channel, mostly a bin (see `rows`), and a *cell* is one sample in one row:

    cell = size * shape * bin factors        size = normsys factors * formula        row = sum of cells + shifts

Parameters that act on a single row are *local*. They come after the *global* ones, sorted by row.
A channel's *columns* are the global parameters that act on it. Data are one vector: a number a row
(NaN masks the row), then one a constraint.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np


class Cost(IntEnum):
    """What a row or a constraint adds to -ln L, for the prediction v and the datum n."""

    POISSON = 0  # (v - n - n ln(v / n)) / scale, where the scale is the weight of an event
    GAUSSIAN = 1  # (v - n)^2 / (2 scale^2)
    LINEAR = 2  # n v
    EVENT = 3  # -n ln v, for an event of weight n and density v; the scale is a typical density
    BINOMIAL = 4  # the deviance of n successes in `scale` trials of probability v


class Total(IntEnum):
    NONE = 0
    ALL_POINTS = 1
    OWN_POINTS = 2  # those whose row is one past the last


class Link(IntEnum):
    """How the sum m of a sample's morphs makes its bins."""

    PLAIN = 0  # nominal + m
    FLOOR = 1  # max(nominal + m, 0), with a rounded corner
    EXPONENTIAL = 2  # nominal exp(m)


class Task(IntEnum):
    VALUE = 0
    GRADIENT = 1
    HESSIAN = 2
    FISHER = 3
    MINIMISE = 4
    INVERT = 5  # the last careful fit's `invert_locals`, into the batch's points


class Status(IntEnum):
    """In Python, compare arrays with `.value`: numpy swallows a Ctrl-C that comes while it inspects an enum."""

    CONVERGED = 0
    FLAT = 1  # no slope, but the curvature is not positive definite
    INFEASIBLE = 2
    STALLED = 3


def _record(integers: str, floats: str = "") -> np.dtype[np.void]:
    """A record type. Fields in the plural are counts; the others say where something starts."""
    return np.dtype([(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()])


CHANNEL = _record("row rows sample samples column columns local locals shift shifts jacobian coupling")
SAMPLE = _record("row rows cell tape shape norm norms morph morphs morph_block factor factors link normalised", "total")
"""A sample that is `normalised` is scaled back to its nominal `total` after its morphs."""
NORM = _record("parameter column logarithmic", "log_hi log_lo c1 c2 c3 c4 c5 c6")
MORPH = _record("parameter column", "sharpness")
SHIFT = _record("row parameter share shares")
"""A term parameter * sqrt(sum of (size * error)^2) in a row's total. With one share, the root keeps its sign."""
SHARE = _record("sample", "error")
ROW = _record("cost channel local locals block", "scale size")
CONSTRAINT = _record("parameter cost", "below above factor")
"""The prediction is factor * parameter. A Gaussian's width is `below` or `above`, as that lies to the datum."""
TAPE = _record(
    "code gradient_stop curvature_stop parameter parameters inputs output result rows points column target total"
)
"""Of a tape's `inputs`, the first `parameters` have derivatives. A factor's has no rows and one point.
`total` says what a shape is divided by."""
PROGRESS = np.dtype(
    [
        # What is asked for
        ("floor", "f8"),  # softens the Poisson cost; see `cost`
        ("tolerance", "f8"),
        ("patience", "i8"),  # how many steps one Hessian may serve
        ("careful", "?"),  # whether the fit must end on its own exact Hessian
        # The point
        ("height", "f8"),  # -ln L
        ("earlier_height", "f8"),  # some steps ago
        ("violation", "f8"),  # the penalty for negative predictions
        ("near", "?"),  # whether the minimum is close enough for the exact Hessian
        # The Hessian
        ("borrowed", "?"),  # whether it is the one that a batch shares
        ("exact", "?"),  # or else Fisher's
        ("fresh", "?"),  # whether it was taken at this very point
        ("stale", "?"),  # whether the next step needs a new one
        ("age", "i8"),  # the work done with it, in steps
        ("pairs", "i8"),  # its BFGS corrections
        ("ridge", "f8"),
        # The step
        ("gain", "f8"),  # the fall in -ln L along it, to first order
        ("active", "i8"),  # the bounds and walls that it meets
        ("walled", "?"),  # whether it meets a wall: a prediction of zero in a row without events
        ("was_walled", "?"),  # the same for the step before
        ("failures", "i8"),  # steps in a row that gained nothing
    ],
    align=True,
)
"""The state of one descent."""
Progress = Any
"""One such record."""
BLOCK = 128
"""How many points an instruction works on at once."""


class Packed(NamedTuple):
    """A model. It holds no data and is never written to."""

    channels: Any
    samples: Any
    rows: Any
    constraints: Any
    columns: Any
    """Each channel's global parameters, in rising order."""
    column_of: Any
    """For each channel and global parameter, its column."""
    nominal: Any
    norms: Any
    morphs: Any
    morph_blocks: Any
    """For each row of a sample: its morphs' odd parts, then their even parts."""
    roundings: Any
    """For each cell: over how much its floor is rounded."""
    factors: Any
    """For each cell: its bin factors' parameters, -1 where there is none."""
    shifts: Any
    shares: Any
    tapes: Any
    code: Any
    tape_indices: Any
    """Each tape's parameters and a spare place, its output registers, and the row of each of its points."""
    columns_of_tapes: Any
    """For each tape: its points' weights, then each of its columns."""


class State(NamedTuple):
    """What the stages hand on to one another, at the last point evaluated."""

    registers: Any
    results: Any
    tape_inputs: Any
    """The parameters at which each tape was last run, and to which order."""
    norm_product: Any
    norm_slopes: Any
    """For each normsys factor f: f'/f."""
    sizes: Any
    shapes: Any
    cell_factors: Any
    spreads: Any
    """For each shift, its root."""
    share_slopes: Any
    """For each share, the derivative of that root by its sample's size."""
    expected: Any
    slopes: Any
    """The cost's derivative by each row's prediction, then by each constraint's parameter."""
    size_slopes: Any
    morph_weights: Any
    morph_slopes: Any
    morph_gains: Any
    """For each cell: its shape's derivative by the sum of its morphs, at a fixed normalisation."""
    morph_bends: Any
    """The second derivative."""
    even_slopes: Any
    """For each morph of the sample at hand: the slope of smooth_abs."""
    total_slopes: Any
    """And the relative change of the sample's total that the normalisation undoes."""
    jacobian: Any
    """For each channel: d row / d column, then two lines of scratch for each sample and one for each shift."""
    local_jacobian: Any
    partners: Any
    product: Any
    vectors: Any


class Curvature(NamedTuple):
    """The Hessian in blocks. `factorise` turns it, in place, into its Cholesky factor."""

    dense: Any
    """Global by global, lower triangle."""
    coupling: Any
    """For each channel: local by column."""
    blocks: Any
    """For each row: local by local, lower triangle."""
    pinned: Any
    """Parameters left out of the factor: held, or pressed against a bound."""
    diagonal: Any


class Search(NamedTuple):
    """The minimiser's own arrays."""

    progress: Any
    """One `PROGRESS` record."""
    slope: Any
    """The gradient at the current point."""
    step: Any
    trial: Any
    """A point along the step."""
    trial_slope: Any
    plain_step: Any
    """The step before it was corrected for the bending of walls."""
    pressure: Any
    """The gradient with the forces of the walls, which tells what presses on a bound."""
    candidate: Any
    """The point of the descent at hand, beside the best of those before it."""
    valleys: Any
    """For each parameter, where else it might have a minimum, or NaN."""
    history: Any
    multipliers: Any
    """For each row: how hard the constraint v >= 0 pushes."""
    penalties: Any
    resting: Any
    """The pinned parameters, and local ones that have come to press on a bound since the factor was taken."""
    margins: Any
    active: Any
    active_forces: Any
    active_directions: Any
    active_inverse: Any


class Batch(NamedTuple):
    """Fits to do, and their results. `data` has a line for each fit, or one for all."""

    data: Any
    points: Any
    lower: Any
    upper: Any
    held: Any
    reference: Any
    """Data, then a point: where to take one curvature for all fits to start with. May be empty."""
    values: Any
    gradients: Any
    statuses: Any
