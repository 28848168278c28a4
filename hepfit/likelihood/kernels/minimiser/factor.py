"""Cholesky factors of a Hessian in blocks, with the local parameters eliminated first.

K holds the rows' blocks, D the dense one, and C their coupling:

    H = [[K, C], [C', D]]        K = L L'        C <- L^-1 C        D <- chol(D - C'C)
"""

import math

from hepfit.likelihood.kernels.algebra import (
    add_dots,
    add_lines,
    add_scaled,
    cholesky,
    clear,
    dot,
    invert_factored,
    multiply,
    negative_square,
    rescale,
    solve_factored,
)
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.curvature import add_block
from hepfit.likelihood.kernels.places import block_line, coupling_line
from hepfit.likelihood.layout import ChannelRecord, Curvature, Packed, RowRecord, State
from hepfit.results import Array

SINGULAR = 1e-13
"""A pivot below this fraction of its diagonal element is rounding noise."""


@step_of_kernel
def _set_diagonal(h: Curvature, ridge: float) -> bool:
    """Add the ridge to D, and leave the pinned parameters out of it. False if the diagonal is not positive."""
    for i in range(len(h.diagonal)):
        if h.pinned[i] or (ridge > 0.0 and h.diagonal[i] == 0.0):
            h.diagonal[i] = 1.0
        elif not h.diagonal[i] > 0.0:
            return False
    for i in range(len(h.dense)):
        h.dense[i, i] = h.diagonal[i] * (1.0 + ridge)
        if h.pinned[i]:
            clear(h.dense[i, :i])
            for j in range(i + 1, len(h.dense)):
                h.dense[j, i] = 0.0
    return True


@step_of_kernel
def _factorise_row(h: Curvature, channel: ChannelRecord, row: RowRecord, ridge: float) -> bool:
    """K = L L' and C <- L^-1 C, for one row's block. False if that is not positive definite."""
    for j in range(row.locals):
        p = row.local + j
        start = coupling_line(channel, p)
        line, coupling = h.blocks[block_line(row, j) :], h.coupling[start : start + channel.columns]
        kept = 0.0 if h.pinned[p] else 1.0
        for i in range(j):
            earlier = h.blocks[block_line(row, i) :]
            if h.pinned[row.local + i]:
                line[i] = 0.0
            else:
                line[i] = kept * (line[i] - dot(line[:i], earlier)) / earlier[i]
            add_scaled(coupling, -line[i], h.coupling[coupling_line(channel, row.local + i) :])
        pivot = h.diagonal[p] * (1.0 + ridge) - dot(line[:j], line)
        if not pivot > SINGULAR * h.diagonal[p]:
            return False
        line[j] = math.sqrt(pivot)
        rescale(coupling, kept / line[j])
    return True


@kernel
def factorise(model: Packed, state: State, h: Curvature, ridge: float) -> bool:
    """Factorise H + ridge * diag(H) without the pinned parameters. False if it is not positive definite."""
    h.is_inverted[0] = False
    if not _set_diagonal(h, ridge):
        return False

    for channel in model.channels:
        if not channel.locals:
            continue
        columns = model.columns[channel.column : channel.column + channel.columns]
        for i in range(len(columns)):
            if h.pinned[columns[i]]:
                for p in range(channel.local, channel.local + channel.locals):
                    h.coupling[coupling_line(channel, p) + i] = 0.0
        for r in range(channel.row, channel.row + channel.rows):
            if not _factorise_row(h, channel, model.rows[r], ridge):
                return False
        if channel.columns:  # D <- D - C'C
            negative_square(h.coupling[channel.coupling :], channel.locals, channel.columns, state.product)
            add_block(h.dense, columns, state.product)

    cholesky(h.dense, len(h.dense))
    definite = True
    for i in range(len(h.dense)):
        definite &= h.dense[i, i] > math.sqrt(SINGULAR * h.diagonal[i])
    return definite


@step_of_kernel
def invert_globals(h: Curvature) -> None:
    """After `factorise`. Only `solve` can use it then."""
    invert_factored(h.dense)
    h.is_inverted[0] = True


@step_of_kernel
def _eliminate_locals(model: Packed, h: Curvature, channel: ChannelRecord, x: Array, by_column: Array) -> None:
    """x_local <- L^-1 x_local, and then x_global <- x_global - C' x_local."""
    for r in range(channel.row, channel.row + channel.rows):
        row = model.rows[r]
        for j in range(row.locals):
            p, line = row.local + j, h.blocks[block_line(row, j) :]
            x[p] = (x[p] - dot(line[:j], x[row.local :])) / line[j]
    clear(by_column)
    add_lines(by_column, 1.0, x[channel.local : channel.local + channel.locals], h.coupling[channel.coupling :])
    for i in range(len(by_column)):
        x[model.columns[channel.column + i]] -= by_column[i]


@step_of_kernel
def _restore_locals(model: Packed, h: Curvature, channel: ChannelRecord, x: Array, by_column: Array) -> None:
    """x_local <- L'^-1 (x_local - C x_global)."""
    for i in range(len(by_column)):
        by_column[i] = x[model.columns[channel.column + i]]
    add_dots(x[channel.local : channel.local + channel.locals], -1.0, h.coupling[channel.coupling :], by_column)
    for r in range(channel.row, channel.row + channel.rows):
        row = model.rows[r]
        for j in range(row.locals - 1, -1, -1):
            p, line = row.local + j, h.blocks[block_line(row, j) :]
            x[p] /= line[j]
            add_scaled(x[row.local : p], -x[p], line)


@step_of_kernel
def solve(model: Packed, state: State, h: Curvature, x: Array) -> None:
    """x <- H^-1 x, with zeros for the pinned parameters."""
    for i in range(len(x)):
        if h.pinned[i]:
            x[i] = 0.0
    for channel in model.channels:
        if channel.locals:
            _eliminate_locals(model, h, channel, x, state.by_column[: channel.columns])
    if h.is_inverted[0]:
        multiply(h.dense, x, state.by_global)
    else:
        solve_factored(h.dense, x)
    for channel in model.channels:
        if channel.locals:
            _restore_locals(model, h, channel, x, state.by_column[: channel.columns])


@kernel
def invert_locals(model: Packed, h: Curvature, out: Array) -> None:
    """For each local parameter, a line of K^-1 C and then of its row's block of K^-1. `out` starts as zeros."""
    first_local = len(h.dense)
    for row in model.rows:
        channel, lines = model.channels[row.channel], out[row.local - first_local :]

        # L^-1 [C, 1], of which the factor holds the first part
        for j in range(row.locals):
            factor, inverse = h.blocks[block_line(row, j) :], lines[j, first_local:]
            coupling = h.coupling[coupling_line(channel, row.local + j) :]
            for i in range(channel.columns):
                lines[j, model.columns[channel.column + i]] = coupling[i]
            inverse[j] = 0.0 if h.pinned[row.local + j] else 1.0
            for i in range(j):
                add_scaled(inverse, -factor[i], lines[i, first_local:])
            rescale(inverse, 1.0 / factor[j])

        # L'^-1 times that
        for j in range(row.locals - 1, -1, -1):
            factor = h.blocks[block_line(row, j) :]
            rescale(lines[j], 1.0 / factor[j])
            for i in range(j):
                add_scaled(lines[i], -factor[i], lines[j])
