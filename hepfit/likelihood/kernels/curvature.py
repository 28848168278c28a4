"""The Hessian, in blocks.

With the rows' predictions v, their Jacobian J, and the cost's derivatives w and W by v:

    H = J' diag(W) J + sum_b w_b d2 v_b + constraints

The Fisher form leaves the middle term out. In the exact form, a sample's share of it is a symmetric
product of two vectors plus a few single elements, so each channel needs one matrix product.
"""

from typing import Any

from hepfit.likelihood.kernels.algebra import add_scaled, clear, set_scaled, symmetric_product
from hepfit.likelihood.kernels.compiler import kernel
from hepfit.likelihood.kernels.costs import weight
from hepfit.likelihood.kernels.morphs import add_link_curvature, add_morph_jacobian, prepare_morph_jacobian, smooth_abs
from hepfit.likelihood.kernels.tapes import run_tapes
from hepfit.likelihood.kernels.value import other_factors, shape_slope
from hepfit.likelihood.layout import Curvature, Link, Packed, State
from hepfit.results import Array

WALL = 1e5
"""The curvature given to a row held at zero, in units of its force over its nominal size."""


@kernel
def add_block(dense: Array, columns: Array, block: Array) -> None:
    """Add a channel's lower triangle to the global one."""
    for i in range(len(columns)):
        target, source = dense[columns[i]], block[i * len(columns) :]
        for j in range(i + 1):
            target[columns[j]] += source[j]


@kernel
def _add_pair(dense: Array, first: int, second: int, amount: float) -> None:
    """Add amount * (e1 e2' + e2 e1')."""
    dense[max(first, second), min(first, second)] += 2.0 * amount if first == second else amount


@kernel
def _add_sample_rows(model: Packed, state: State, out: Curvature, point: Array, c: int, s: int, exact: bool) -> None:
    """Add a sample's cells to the Jacobian, and the terms of the Hessian that hold a bin factor."""
    channel, sample = model.channels[c], model.samples[s]
    width, size = channel.columns, state.sizes[s]
    globals_, column_of = len(out.dense), model.column_of[c]
    size_gradient, cell_gradient = state.vectors[0, :width], state.vectors[1, :width]

    relative = state.jacobian[channel.jacobian + (channel.rows + s - channel.sample) * width :][:width]
    for i in range(sample.norm, sample.norm + sample.norms):
        relative[model.norms[i].column] += state.norm_slopes[i]
    set_scaled(size_gradient, size, relative)
    tape = model.tapes[sample.tape]
    for j in range(tape.parameters):
        column = column_of[model.tape_indices[tape.parameter + j]]
        size_gradient[column] += state.norm_product[s] * state.results[tape.result + 1 + j]
    if channel.shifts:
        line = channel.rows + channel.samples + s - channel.sample
        set_scaled(state.jacobian[channel.jacobian + line * width :][:width], 1.0, size_gradient)
    prepare_morph_jacobian(model, state, point, s)

    function = model.tapes[max(sample.shape, 0)]
    for b in range(sample.rows):
        shape, row = state.shapes[sample.cell + b], model.rows[sample.row + b]
        set_scaled(cell_gradient, shape, size_gradient)
        add_morph_jacobian(model, state, s, b, cell_gradient)
        for j in range(function.parameters if sample.shape >= 0 else 0):
            derivative = model.nominal[sample.cell] * state.results[function.result + (1 + j) * (sample.rows + 1) + b]
            cell_gradient[column_of[model.tape_indices[function.parameter + j]]] += size * derivative
        line = state.jacobian[channel.jacobian + b * width :][:width]
        add_scaled(line, state.cell_factors[sample.cell + b], cell_gradient)

        own = model.factors[sample.factor + b * sample.factors :][: sample.factors]
        slope = state.slopes[sample.row + b]
        for j in range(len(own)):
            p = own[j]
            if p < 0:
                continue
            others = other_factors(own, point, j, -1)
            coupling = out.coupling[channel.coupling + max(p - channel.local, 0) * width :][:width]
            if p >= globals_:
                state.local_jacobian[p] += size * shape * others
            else:
                line[column_of[p]] += size * shape * others
            if not exact:
                continue
            if p >= globals_:
                add_scaled(coupling, slope * others, cell_gradient)
            else:
                for i in range(width):
                    _add_pair(out.dense, p, model.columns[channel.column + i], slope * others * cell_gradient[i])
            for i in range(len(own)):
                q = own[i]
                if 0 <= q < p:
                    amount = slope * size * shape * other_factors(own, point, j, i)
                    if p < globals_:
                        out.dense[p, q] += amount
                    elif q < globals_:
                        coupling[column_of[q]] += amount
                    else:
                        out.blocks[row.block + (p - row.local) * row.locals + q - row.local] += amount


@kernel
def _add_sample_bend(model: Packed, state: State, dense: Array, point: Array, c: int, s: int) -> None:
    """Add sum_b w_b d2(size * shape_b), as the partner of the line d ln(normsys) and single elements."""
    channel, sample = model.channels[c], model.samples[s]
    size, size_slope, norm = state.sizes[s], state.size_slopes[s], state.norm_product[s]
    start = (channel.rows + s - channel.sample) * channel.columns
    partner = state.partners[start : start + channel.columns]
    set_scaled(partner, 0.5 * size * size_slope, state.jacobian[channel.jacobian + start :])
    for i in range(sample.norm, sample.norm + sample.norms):
        n = model.norms[i]
        a = point[n.parameter]
        if n.logarithmic:
            dense[n.parameter, n.parameter] += size * size_slope * 0.5 * (n.log_hi + n.log_lo) * smooth_abs(a, 2.0)[2]
        elif abs(a) < 1.0:
            f = 1.0 + a * (n.c1 + a * (n.c2 + a * (n.c3 + a * (n.c4 + a * (n.c5 + a * n.c6)))))
            second = 2 * n.c2 + a * (6 * n.c3 + a * (12 * n.c4 + a * (20 * n.c5 + a * 30 * n.c6)))
            dense[n.parameter, n.parameter] += size * size_slope * (second / f - state.norm_slopes[i] ** 2)

    tape = model.tapes[sample.tape]
    parameters: Any = model.tape_indices[tape.parameter : tape.parameter + tape.parameters]
    firsts = state.results[tape.result + 1 :]
    seconds = firsts[tape.parameters :]
    for j in range(len(parameters)):
        partner[model.column_of[c, parameters[j]]] += size_slope * norm * firsts[j]
        for i in range(j + 1):
            amount = size_slope * norm * seconds[j * (j + 1) // 2 + i]
            _add_pair(dense, parameters[j], parameters[i], 0.5 * amount if i == j else amount)

    sums = state.morph_slopes[2 * sample.morph :]
    for j in range(sample.morphs):
        morph = model.morphs[sample.morph + j]
        _, first, second = smooth_abs(point[morph.parameter], morph.sharpness)
        slope = sums[j] + first * sums[sample.morphs + j]
        partner[morph.column] += size * slope
        dense[morph.parameter, morph.parameter] += size * second * sums[sample.morphs + j]
        for i in range(len(parameters)):
            _add_pair(dense, morph.parameter, parameters[i], norm * firsts[i] * slope)

    function = model.tapes[max(sample.shape, 0)]
    own = model.tape_indices[function.parameter :]
    for j in range(function.parameters if sample.shape >= 0 else 0):
        slope = shape_slope(model, state, s, 1 + j)
        partner[model.column_of[c, own[j]]] += size * slope
        for i in range(len(parameters)):
            _add_pair(dense, own[j], parameters[i], norm * firsts[i] * slope)
        for i in range(j + 1):
            amount = size * shape_slope(model, state, s, 1 + function.parameters + j * (j + 1) // 2 + i)
            _add_pair(dense, own[j], own[i], 0.5 * amount if i == j else amount)


@kernel
def _add_shifts(model: Packed, state: State, out: Curvature, point: Array, c: int, exact: bool) -> None:
    """For x E with E^2 = sum (N e)^2:  dE = sum (N e^2 / E) dN,  d2E = (sum e^2 dN dN' - dE dE') / E + terms in d2N."""
    channel = model.channels[c]
    width, first = channel.columns, channel.rows + channel.samples
    lines, partners = state.jacobian[channel.jacobian :], state.partners
    clear(partners[first * width : (first + channel.samples) * width])
    for i in range(channel.shift, channel.shift + channel.shifts):
        shift = model.shifts[i]
        x, slope, spread = point[shift.parameter], state.slopes[shift.row], state.spreads[i]
        bend = 0.5 * slope * x / spread if exact and spread and shift.shares > 1 else 0.0
        own = (first + channel.samples + i - channel.shift) * width
        for j in range(shift.share, shift.share + shift.shares):
            sized = (first + model.shares[j].sample - channel.sample) * width
            add_scaled(lines[own : own + width], state.share_slopes[j], lines[sized:])
            add_scaled(partners[sized : sized + width], bend * model.shares[j].error ** 2, lines[sized:])
        set_scaled(partners[own : own + width], -bend, lines[own:])
        add_scaled(lines[(shift.row - channel.row) * width :][:width], x, lines[own:])
        state.local_jacobian[shift.parameter] += spread
        if exact:
            add_scaled(
                out.coupling[channel.coupling + (shift.parameter - channel.local) * width :][:width], slope, lines[own:]
            )


@kernel
def curvature(
    model: Packed,
    state: State,
    out: Curvature,
    point: Array,
    data: Array,
    floor: float,
    exact: bool,
    forces: Array,
) -> None:
    """The Hessian at the point of the last `gradient`. Rows with a force on them are held where they are."""
    run_tapes(model, state, point, 1 + exact)
    for i in range(len(out.dense)):
        clear(out.dense[i, : i + 1])
    clear(out.coupling)
    clear(out.blocks)
    clear(state.jacobian)
    clear(state.local_jacobian)
    for c in range(len(model.channels)):
        channel = model.channels[c]
        width = channel.columns
        for s in range(channel.sample, channel.sample + channel.samples):
            _add_sample_rows(model, state, out, point, c, s, exact)
            if exact:
                _add_sample_bend(model, state, out.dense, point, c, s)
                if model.samples[s].link != Link.PLAIN:
                    add_link_curvature(model, state, out.dense, s)
        extra = channel.samples
        if channel.shifts:
            _add_shifts(model, state, out, point, c, exact)
            extra += channel.samples + channel.shifts
        jacobian = state.jacobian[channel.jacobian :]
        for b in range(channel.rows):
            r = channel.row + b
            row, line = model.rows[r], jacobian[b * width :]
            w = weight(row.cost, state.expected[r], data[r], row.scale, floor, exact)
            if forces[r] > 0.0:
                w = WALL * max(forces[r], 1.0) / row.size
            set_scaled(state.partners[b * width : (b + 1) * width], 0.5 * w, line)
            for j in range(row.locals):
                scaled = w * state.local_jacobian[row.local + j]
                add_scaled(
                    out.coupling[channel.coupling + (row.local + j - channel.local) * width :][:width],
                    scaled,
                    line,
                )
                add_scaled(
                    out.blocks[row.block + j * row.locals :][: j + 1],
                    scaled,
                    state.local_jacobian[row.local :],
                )
        if width:
            symmetric_product(jacobian, state.partners, channel.rows + exact * extra, width, state.product)
            add_block(out.dense, model.columns[channel.column : channel.column + width], state.product)

    clear(out.diagonal)
    for i in range(len(model.constraints)):
        term = model.constraints[i]
        mean, datum = term.factor * point[term.parameter], data[len(model.rows) + i]
        sigma = term.below if mean < datum else term.above
        out.diagonal[term.parameter] += term.factor**2 * weight(term.cost, mean, datum, sigma, floor, exact)
    for i in range(len(out.dense)):
        out.dense[i, i] += out.diagonal[i]
        out.diagonal[i] = out.dense[i, i]
    for row in model.rows:
        for j in range(row.locals):
            out.blocks[row.block + j * (row.locals + 1)] += out.diagonal[row.local + j]
            out.diagonal[row.local + j] = out.blocks[row.block + j * (row.locals + 1)]
