"""Cholesky factors of a Hessian in blocks, with the local parameters eliminated first.

H = [[K, C], [C', D]]        K = L L'        C <- L^-1 C        D <- chol(D - C'C)
"""

import math

from hepfit.likelihood.kernels.algebra import add_scaled, cholesky, clear, dot, negative_square, set_scaled
from hepfit.likelihood.kernels.compiler import kernel
from hepfit.likelihood.kernels.curvature import add_block
from hepfit.likelihood.layout import Curvature, Packed, State
from hepfit.results import Array

SINGULAR = 1e-13
"""A pivot below this fraction of its diagonal element is rounding noise."""


@kernel
def factorise(model: Packed, state: State, h: Curvature, ridge: float) -> bool:
    """Factorise H + ridge * diag(H) without the pinned parameters. False if it is not positive definite."""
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

    for channel in model.channels:
        width, columns = channel.columns, model.columns[channel.column : channel.column + channel.columns]
        coupling = h.coupling[channel.coupling :]
        for i in range(width if channel.locals else 0):
            if h.pinned[columns[i]]:
                for j in range(channel.locals):
                    coupling[j * width + i] = 0.0
        for row in model.rows[channel.row : channel.row + (channel.rows if channel.locals else 0)]:
            block, lines = h.blocks[row.block :], coupling[(row.local - channel.local) * width :]
            for j in range(row.locals):
                own, line = block[j * row.locals :], lines[j * width :][:width]
                kept = 0.0 if h.pinned[row.local + j] else 1.0
                for i in range(j):
                    other = block[i * row.locals :]
                    own[i] = 0.0 if h.pinned[row.local + i] else kept * (own[i] - dot(own[:i], other)) / other[i]
                    add_scaled(line, -own[i], lines[i * width :])
                pivot = h.diagonal[row.local + j] * (1.0 + ridge) - dot(own[:j], own)
                if not pivot > SINGULAR * h.diagonal[row.local + j]:
                    return False
                own[j] = math.sqrt(pivot)
                set_scaled(line, kept / own[j], line)
        if channel.locals and width:
            negative_square(coupling, channel.locals, width, state.product)
            add_block(h.dense, columns, state.product)

    cholesky(h.dense, len(h.dense))
    definite = True
    for i in range(len(h.dense)):
        definite &= h.dense[i, i] > math.sqrt(SINGULAR * h.diagonal[i])
    return definite


@kernel
def solve(model: Packed, state: State, h: Curvature, x: Array) -> None:
    """x <- H^-1 x, with zeros for the pinned parameters."""
    for i in range(len(x)):
        if h.pinned[i]:
            x[i] = 0.0
    for channel in model.channels:
        if channel.locals:
            part = state.vectors[0, : channel.columns]
            clear(part)
            for row in model.rows[channel.row : channel.row + channel.rows]:
                for j in range(row.locals):
                    p, own = row.local + j, h.blocks[row.block + j * row.locals :]
                    x[p] = (x[p] - dot(own[:j], x[row.local :])) / own[j]
                    add_scaled(part, x[p], h.coupling[channel.coupling + (p - channel.local) * channel.columns :])
            for i in range(len(part)):
                x[model.columns[channel.column + i]] -= part[i]
    for i in range(len(h.dense)):
        x[i] = (x[i] - dot(x[:i], h.dense[i])) / h.dense[i, i]
    for i in range(len(h.dense) - 1, -1, -1):
        x[i] /= h.dense[i, i]
        add_scaled(x[:i], -x[i], h.dense[i])
    for channel in model.channels:
        if channel.locals:
            part = state.vectors[0, : channel.columns]
            for i in range(len(part)):
                part[i] = x[model.columns[channel.column + i]]
            for row in model.rows[channel.row : channel.row + channel.rows]:
                for j in range(row.locals - 1, -1, -1):
                    p, own = row.local + j, h.blocks[row.block + j * row.locals :]
                    line = h.coupling[channel.coupling + (p - channel.local) * channel.columns :]
                    x[p] = (x[p] - dot(part, line)) / own[j]
                    add_scaled(x[row.local : p], -x[p], own)


@kernel
def invert_locals(model: Packed, h: Curvature, out: Array) -> None:
    """For each local parameter, a line of K^-1 C and then of its row's block of K^-1. `out` starts as zeros."""
    globals_ = len(h.dense)
    for row in model.rows:
        channel, lines = model.channels[row.channel], out[row.local - globals_ :]
        for j in range(row.locals):
            own, inverse = h.blocks[row.block + j * row.locals :], lines[j, globals_:]
            coupling = h.coupling[channel.coupling + (row.local + j - channel.local) * channel.columns :]
            for i in range(channel.columns):
                lines[j, model.columns[channel.column + i]] = coupling[i]
            inverse[j] = 0.0 if h.pinned[row.local + j] else 1.0
            for i in range(j):
                add_scaled(inverse, -own[i], lines[i, globals_:])
            set_scaled(inverse, 1.0 / own[j], inverse)
        for j in range(row.locals - 1, -1, -1):
            own = h.blocks[row.block + j * row.locals :]
            set_scaled(lines[j], 1.0 / own[j], lines[j])
            for i in range(j):
                add_scaled(lines[i], -own[i], lines[j])
