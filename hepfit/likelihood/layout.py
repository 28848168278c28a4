"""How a model, its intermediate values and its curvature lie in arrays.

A *row* is one term of one channel, mostly a bin (see `rows`), and a *cell* is one sample in one row:

    cell = size * shape * scaling * bin factors      size = normsys factors * formula      row = sum of cells + shifts

Parameters that act on a single row are *local*. They come after the *global* ones, sorted by row.
A channel's *columns* are the global parameters that act on it. Data are one vector: a number a row
(NaN masks the row), then one a constraint.

In a record, a field in the plural is a count, and the same word in the singular says where the first of them lies.
"""

from enum import IntEnum
from typing import NamedTuple, get_type_hints

import numpy as np
from numpy.typing import NDArray

from hepfit.model.dataset import Mask
from hepfit.results import Array

Integers = NDArray[np.int64]
Index = np.uint32
"""For the innermost loops. A signed index is checked at each use, since it might count from the end."""
Columns = NDArray[Index]
Records = NDArray[np.void]
"""An array of one of the records below. In a kernel, an element has that record's fields as attributes."""


class Cost(IntEnum):
    """What a row or a constraint adds to -ln L, for the prediction v and the datum n."""

    POISSON = 0  # (v - n - n ln(v / n)) / scale, where the scale is the weight of an event
    GAUSSIAN = 1  # (v - n)^2 / (2 scale^2)
    LINEAR = 2  # n v
    EVENT = 3  # -n ln v, for an event of weight n and density v; the scale is a typical density
    BINOMIAL = 4  # the deviance of n successes in `scale` trials of probability v


class Total(IntEnum):
    """What a shape is divided by: nothing, or its weighted sum over some points."""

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
    MINIMISE_QUICKLY = 5  # each fit starts with the curvature of the last reference
    INVERT = 6  # the last careful fit's `invert_locals`, into the batch's points


class Status(IntEnum):
    """In Python, compare arrays with `.value`: numpy swallows a Ctrl-C that comes while it inspects an enum."""

    CONVERGED = 0
    FLAT = 1  # no slope, but the curvature is not positive definite
    INFEASIBLE = 2
    STALLED = 3


class ChannelRecord(NamedTuple):
    row: int
    rows: int
    sample: int
    samples: int
    column: int
    columns: int
    local: int
    locals: int
    shift: int
    shifts: int
    jacobian: int  # where its lines start in `State.jacobian`
    coupling: int  # and in `Curvature.coupling`

    def jacobian_size(self) -> int:
        """How many numbers its lines hold; see `kernels.places`."""
        lines = self.rows + self.samples
        if self.shifts:
            lines += self.samples + self.shifts
        return lines * self.columns


class SampleRecord(NamedTuple):
    row: int
    rows: int
    cell: int
    tape: int  # of the formula in its size
    shape: int  # the tape of its shape, or `ABSENT`
    scaling: int  # the tape of its formula for each bin, or `ABSENT`
    norm: int
    norms: int
    morph: int
    morphs: int
    morph_block: int
    factor: int
    factors: int  # in each cell
    link: Link
    normalised: int  # whether it is scaled back to its nominal total after its morphs
    total: float


class NormRecord(NamedTuple):
    """A normsys factor f(a), which is hi at a = 1 and lo at a = -1. Its numbers are in `Packed.norm_lines`."""

    parameter: Index
    column: Index
    even_part: float  # for the search over valleys: what it does alike on both sides


class NormLine(IntEnum):
    """Between -1 and 1, f = 1 + c1 a + ... + c6 a^6. Lines 0 to 5 hold those coefficients."""

    LOG_HI = 6
    LOG_LO = 7
    IS_LOGARITHMIC = 8  # whether ln f is a morph instead, as in Combine


class MorphRecord(NamedTuple):
    parameter: Index
    column: Index
    sharpness: float


class BendRecord(NamedTuple):
    """What tells whether a global parameter can have several valleys."""

    curvature: float  # of its constraint
    morph_sharpness: float  # the greatest of its morphs
    factor_sharpness: float


class ShiftRecord(NamedTuple):
    """A term parameter * sqrt(sum of (size * error)^2) in a row's total. With one share, the root keeps its sign."""

    row: int
    parameter: int
    share: int
    shares: int


class ShareRecord(NamedTuple):
    """One sample's term under the root of a shift."""

    sample: int
    error: float


class RowRecord(NamedTuple):
    cost: Cost
    channel: int
    local: int
    locals: int
    block: int  # where its block starts in `Curvature.blocks`
    scale: float  # see `Cost`
    size: float  # roughly how large its prediction is
    floored: int  # whether, without events, a negative prediction counts as zero; if not, it is forbidden


class ConstraintRecord(NamedTuple):
    """The prediction is factor * parameter. A Gaussian's width is `below` or `above`, as that lies to the datum.

    That of a correlated one is a sum over the `members` of its group, with its line of the matrix W.
    """

    parameter: int
    cost: Cost
    below: float
    above: float
    factor: float
    member: int = 0  # where they start in `Packed.columns`
    members: int = 0
    line: int = 0  # where it starts in `Packed.whitenings`


class TapeRecord(NamedTuple):
    """A formula with its derivatives. That of a sample's size has no rows and one point."""

    code: int
    gradient_stop: int  # how many instructions give the value and the gradient
    curvature_stop: int  # and the second derivatives too
    parameter: int  # where its inputs start, in `Packed.tape_indices` and `State.tape_inputs`
    parameters: int  # how many of them, from the first, have derivatives
    inputs: int
    output: int  # where its output registers start in `Packed.tape_indices`
    result: int  # where its lines start in `State.results`
    rows: int
    points: int
    column: int  # where it starts in `Packed.columns_of_tapes`
    target: int  # where the rows of its points start in `Packed.tape_indices`
    total: Total


class ProgressRecord:
    """The state of one descent."""

    # What is asked for
    floor: float  # softens the Poisson cost; see `cost`
    tolerance: float
    patience: int  # how many steps one Hessian may serve
    careful: bool  # whether the fit must end on its own exact Hessian
    rival_height: float  # see `kernels.minimiser.rival`
    # The point
    height: float  # -ln L
    earlier_height: float  # some steps ago
    violation: float  # the penalty for negative predictions
    near: bool  # whether the minimum is close enough for the exact Hessian
    farthest: float  # the greatest distance from the rival so far
    # The Hessian
    can_borrow: bool  # whether the last reference had one
    borrowed: bool  # whether it is the one that a batch shares
    exact: bool  # or else Fisher's
    fresh: bool  # whether it was taken at this very point
    stale: bool  # whether the next step needs a new one
    age: int  # the work done with it, in steps
    pairs: int  # its BFGS corrections
    ridge: float
    # The step
    gain: float  # the fall in -ln L along it, to first order
    active: int  # the bounds and walls that it meets
    walled: bool  # whether it meets a wall: a prediction of zero in a row without events
    was_walled: bool  # the same for the step before
    failures: int  # steps in a row that gained nothing
    hopeless: int  # steps in a row that promised too little to beat the rival


def _dtype_of(record: type) -> np.dtype[np.void]:
    """Whole numbers and enums take 64 bits."""
    formats = {float: "f8", bool: "?", Index: "u4"}
    return np.dtype([(name, formats.get(kind, "i8")) for name, kind in get_type_hints(record).items()], align=True)


CHANNEL = _dtype_of(ChannelRecord)
SAMPLE = _dtype_of(SampleRecord)
NORM = _dtype_of(NormRecord)
MORPH = _dtype_of(MorphRecord)
BEND = _dtype_of(BendRecord)
SHIFT = _dtype_of(ShiftRecord)
SHARE = _dtype_of(ShareRecord)
ROW = _dtype_of(RowRecord)
CONSTRAINT = _dtype_of(ConstraintRecord)
TAPE = _dtype_of(TapeRecord)
PROGRESS = _dtype_of(ProgressRecord)

ABSENT = -1
"""In place of the index of something that is not there."""
LOG_NORMAL_SHARPNESS = 2.0
"""Combine rounds ln f within half a sigma."""
BLOCK = 128
"""How many points an instruction works on at once."""


class Packed(NamedTuple):
    """A model. It holds no data and is never written to."""

    channels: Records
    samples: Records
    rows: Records
    constraints: Records
    whitenings: Array
    """For each correlated constraint: its line of W, and then that of W'W."""
    tilts: Array
    """Nothing, or for each parameter the slope of a term that is added to -ln L."""
    columns: Columns
    """Each channel's global parameters in rising order, and those of each group of correlated constraints."""
    column_of: Integers
    """For each channel and global parameter, its column."""
    nominal: Array
    norms: Records
    norm_lines: Array
    """A line for each `NormLine`, and a number in it for each norm, so that a loop takes several at once."""
    morphs: Records
    morph_blocks: Array
    """For each row of a sample: its morphs' odd parts, then their even parts."""
    bends: Records
    roundings: Array
    """For each cell: over how much its floor is rounded."""
    factors: Integers
    """For each cell: its bin factors' parameters, or `ABSENT`."""
    shifts: Records
    shares: Records
    tapes: Records
    code: Records
    tape_indices: Integers
    """Each tape's parameters and a spare place, its output registers, and the row of each of its points."""
    columns_of_tapes: Array
    """For each tape: its points' weights, then each of its columns."""


class State(NamedTuple):
    """What the stages hand on to one another, at the last point evaluated."""

    registers: Array
    results: Array
    tape_inputs: Array
    """For each tape: the parameters at which it was last run, and then the order of its derivatives there."""
    norm_product: Array
    norm_polynomials: Array
    norm_exponents: Array
    """Each normsys factor is f = polynomial * exp(exponent)."""
    norm_slopes: Array
    """f'/f."""
    sizes: Array
    shapes: Array
    cell_factors: Array
    """For each cell: its scaling times its bin factors."""
    spreads: Array
    """For each shift, its root."""
    share_slopes: Array
    """For each share, the derivative of that root by its sample's size."""
    expected: Array
    slopes: Array
    """The cost's derivative by each row's prediction, then by each constraint's parameter."""
    size_slopes: Array
    morph_weights: Array
    morph_slopes: Array
    morph_gains: Array
    """For each cell: its shape's derivative by the sum of its morphs, at a fixed normalisation."""
    morph_bends: Array
    """The second derivative."""
    morph_turns: Array
    """For each morph: the slope of smooth_abs."""
    total_slopes: Array
    """For each morph of the sample at hand: the relative change of the total that the normalisation undoes."""
    jacobian: Array
    """For each channel: lines of derivatives by its columns; see `kernels.places`."""
    local_jacobian: Array
    """For each local parameter: its row's derivative by it."""
    partners: Array
    """For each of the lines X of the channel at hand, a line Y such that its Hessian is X'Y + Y'X."""
    product: Array
    """One channel's share of the dense Hessian."""
    size_gradient: Array
    """Of the sample at hand, by its channel's columns."""
    cell_gradient: Array
    """The same for size * shape in the cell at hand."""
    by_column: Array
    """One channel's share of the vector that is being solved for."""
    by_global: Array


class Curvature(NamedTuple):
    """The Hessian in blocks. `factorise` turns it, in place, into its Cholesky factor."""

    dense: Array
    """Global by global, lower triangle."""
    coupling: Array
    """For each channel: local by column."""
    blocks: Array
    """For each row: local by local, lower triangle."""
    pinned: Mask
    """Parameters left out of the factor: held, or pressed against a bound."""
    diagonal: Array
    is_inverted: Mask
    """One flag: whether `dense` has gone on from its factor to its inverse, with which a solve is quicker."""


class Search(NamedTuple):
    """The minimiser's own arrays."""

    progress: Records
    """One `PROGRESS` record."""
    data: Array
    """Those of the fit at hand, less the rows that lie below their floor."""
    lower: Array
    upper: Array
    held: Mask
    rival: Array
    slope: Array
    """The gradient at the current point."""
    step: Array
    trial: Array
    """A point along the step."""
    trial_slope: Array
    plain_step: Array
    """The step before it was corrected for the bending of walls."""
    pressure: Array
    """The gradient with the forces of the walls, which tells what presses on a bound."""
    history: Array
    """For BFGS, lines of a move s and the gradient's change y, both over sqrt(s.y), and one spare number."""
    multipliers: Array
    """For each row: how hard the constraint v >= 0 pushes."""
    penalties: Array
    """For each row: what a negative prediction costs, per unit, or 0 if it has no wall."""
    resting: Mask
    """The pinned parameters, and local ones that have come to press on a bound since the factor was taken."""
    margins: Array
    """For each bound and wall: how far a step may go towards it. The minimiser's `step` defines these and the rest."""
    active: Integers
    """Those that the step meets."""
    active_forces: Array
    active_directions: Array
    """A line B^-1 n for each, and a last one for the constraint that is being added."""
    active_inverse: Array
    """(N' B^-1 N)^-1."""
    overlaps: Array
    reliefs: Array


class Reference(NamedTuple):
    """Where to take the curvature that quick fits start with."""

    point: Array
    data: Array
    lower: Array
    upper: Array
    held: Mask
    is_for_many: Mask
    """One flag: whether there are enough fits to repay inverting it."""


class FitBatch(NamedTuple):
    """Fits to do, and their results. The data and the bounds have a line for each fit, or one for all."""

    data: Array
    points: Array
    lower: Array
    upper: Array
    held: Mask
    reference: Reference
    """Empty to keep the last one."""
    rivals: Array
    """For each fit, a known minimum that it has to beat. May be empty."""
    rival_values: Array
    values: Array
    gradients: Array
    statuses: Integers
    even_slopes: Array
    """At each minimum, by global parameter; see `kernels.evaluation.even_parts`."""
    dips: Array
    """Likewise; see `kernels.evaluation.dips`."""
    predictions: Array
    """At each point: those of the rows, and then the sizes of the samples. May be empty."""
