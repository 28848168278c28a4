"""The Hessian, in blocks.

With the rows' predictions v, their Jacobian J, and the cost's derivatives w and W by v:

    H = J' diag(W) J + sum_b w_b d2 v_b + constraints

The Fisher form leaves the middle term out. In the exact form, a sample's share of it is a symmetric
product of two vectors plus a few single elements, so each channel needs one matrix product, X'Y + Y'X.
The lines of X are in `state.jacobian`, and their partners, the lines of Y, in `state.partners`.

Here c is the index of a channel, s that of a sample, and b that of a row within its channel.
"""

import numpy as np

from hepfit.likelihood.kernels.algebra import add_scaled, clear, rescale, set_scaled, symmetric_product
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.costs import weight
from hepfit.likelihood.kernels.evaluation.morphs import (
    add_link_curvature,
    add_morph_jacobian,
    prepare_morph_jacobian,
    smooth_abs,
)
from hepfit.likelihood.kernels.evaluation.norms import norm_factor
from hepfit.likelihood.kernels.evaluation.tapes import run_tapes
from hepfit.likelihood.kernels.evaluation.value import bin_factors, other_factors, scaling, shape_slope
from hepfit.likelihood.kernels.places import (
    block_line,
    coupling_line,
    norm_line,
    second_derivative,
    size_line,
    spread_line,
)
from hepfit.likelihood.layout import ABSENT, Columns, Curvature, Link, Packed, State
from hepfit.results import Array

WALL = 1e5
"""The curvature given to a row held at zero, in units of its force over its nominal size."""


@kernel
def add_block(dense: Array, columns: Columns, block: Array) -> None:
    """Add a channel's lower triangle to the global one."""
    for i in range(len(columns)):
        target, source = dense[columns[i]], block[i * len(columns) :]
        for j in range(i + 1):
            target[columns[j]] += source[j]


@kernel
def _add_pair(dense: Array, first: int, second: int, amount: float) -> None:
    """Add amount * (e1 e2' + e2 e1')."""
    if first == second:
        dense[first, first] += 2.0 * amount
    else:
        dense[max(first, second), min(first, second)] += amount


@step_of_kernel
def _set_size_gradient(model: Packed, state: State, c: int, s: int) -> None:
    """d size = size d ln(normsys) + normsys d formula."""
    channel, sample = model.channels[c], model.samples[s]
    size_gradient = state.size_gradient[: channel.columns]
    relative = state.jacobian[channel.jacobian + norm_line(channel, s) :]
    for i in range(sample.norm, sample.norm + sample.norms):
        relative[model.norms[i].column] += state.norm_slopes[i]
    set_scaled(size_gradient, state.sizes[s], relative)
    tape = model.tapes[sample.tape]
    for j in range(tape.parameters):
        column = model.column_of[c, model.tape_indices[tape.parameter + j]]
        size_gradient[column] += state.norm_product[s] * state.results[tape.result + 1 + j]
    if channel.shifts:
        start = channel.jacobian + size_line(channel, s)
        set_scaled(state.jacobian[start : start + channel.columns], 1.0, size_gradient)


@step_of_kernel
def _add_bin_factors(
    model: Packed, state: State, out: Curvature, point: Array, c: int, s: int, b: int, exact: bool
) -> None:
    """For a cell u F, with its bin factors F and all else u: u dF to J, and w (du dF' + dF du' + u d2F) to H."""
    channel, sample = model.channels[c], model.samples[s]
    row, slope = model.rows[sample.row + b], state.slopes[sample.row + b]
    cell = state.sizes[s] * state.shapes[sample.cell + b] * scaling(model, state, s, b, 0)
    first_local, first_factor = len(out.dense), sample.factor + b * sample.factors
    parameters = model.factors[first_factor : first_factor + sample.factors]
    for j in range(len(parameters)):
        p = parameters[j]
        if p == ABSENT:
            continue

        # u dF
        others = other_factors(parameters, point, j, ABSENT)
        if p >= first_local:
            state.local_jacobian[p] += cell * others
        else:
            state.jacobian[channel.jacobian + b * channel.columns + model.column_of[c, p]] += cell * others
        if not exact:
            continue

        # w (du dF' + dF du')
        if p >= first_local:
            start = coupling_line(channel, p)
            add_scaled(out.coupling[start : start + channel.columns], slope * others, state.cell_gradient)
        else:
            for i in range(channel.columns):
                _add_pair(out.dense, p, model.columns[channel.column + i], slope * others * state.cell_gradient[i])

        # w u d2F
        for i in range(len(parameters)):
            q = parameters[i]
            if q == ABSENT or q >= p:
                continue
            amount = slope * cell * other_factors(parameters, point, j, i)
            if p < first_local:
                out.dense[p, q] += amount
            elif q < first_local:
                out.coupling[coupling_line(channel, p) + model.column_of[c, q]] += amount
            else:
                out.blocks[block_line(row, p - row.local) + q - row.local] += amount


@step_of_kernel
def _add_cell(model: Packed, state: State, c: int, s: int, b: int) -> None:
    """Add F du to the row's line of J, with du = shape d size + size d shape, which stays in `state.cell_gradient`."""
    channel, sample = model.channels[c], model.samples[s]
    cell_gradient = state.cell_gradient[: channel.columns]
    set_scaled(cell_gradient, state.shapes[sample.cell + b], state.size_gradient)
    add_morph_jacobian(model, state, s, b, cell_gradient)
    if sample.shape != ABSENT:
        tape = model.tapes[sample.shape]
        for j in range(tape.parameters):
            column = model.column_of[c, model.tape_indices[tape.parameter + j]]
            derivative = model.nominal[sample.cell] * state.results[tape.result + (1 + j) * (sample.rows + 1) + b]
            cell_gradient[column] += state.sizes[s] * derivative
    start = channel.jacobian + b * channel.columns
    add_scaled(state.jacobian[start : start + channel.columns], state.cell_factors[sample.cell + b], cell_gradient)


@kernel
def _add_scaling(model: Packed, state: State, dense: Array, point: Array, c: int, s: int, b: int, exact: bool) -> None:
    """For a cell u g F, with its scaling g: u F dg to J, and w F (du dg' + dg du' + u d2g) to H.

    `state.cell_gradient` then goes from du to d(u g).
    """
    channel, sample = model.channels[c], model.samples[s]
    tape, cell_gradient = model.tapes[sample.scaling], state.cell_gradient[: channel.columns]
    cell, factors = state.sizes[s] * state.shapes[sample.cell + b], bin_factors(model, point, s, b)
    parameters, slope = model.tape_indices[tape.parameter :], state.slopes[sample.row + b] * factors
    for j in range(tape.parameters):
        p, by_p = parameters[j], scaling(model, state, s, b, 1 + j)
        state.jacobian[channel.jacobian + b * channel.columns + model.column_of[c, p]] += cell * factors * by_p
        if exact:
            for i in range(channel.columns):
                _add_pair(dense, p, model.columns[channel.column + i], slope * by_p * cell_gradient[i])
            for i in range(j + 1):
                second = scaling(model, state, s, b, second_derivative(tape.parameters, j, i))
                dense[max(p, parameters[i]), min(p, parameters[i])] += slope * cell * second
    rescale(cell_gradient, scaling(model, state, s, b, 0))
    for j in range(tape.parameters):
        cell_gradient[model.column_of[c, parameters[j]]] += cell * scaling(model, state, s, b, 1 + j)


@step_of_kernel
def _add_plain_cells(model: Packed, state: State, c: int, s: int) -> None:
    """The same for all rows of a sample that is only a size times a shape. Few of its columns count."""
    channel, sample = model.channels[c], model.samples[s]
    lines, shapes = state.jacobian[channel.jacobian :], state.shapes[sample.cell : sample.cell + sample.rows]
    for column in range(channel.columns):
        if state.size_gradient[column] != 0.0:
            _add_to_column(lines[column:], channel.columns, state.size_gradient[column], shapes)
    if sample.shape != ABSENT:
        tape, amount = model.tapes[sample.shape], state.sizes[s] * model.nominal[sample.cell]
        for j in range(tape.parameters):
            column = model.column_of[c, model.tape_indices[tape.parameter + j]]
            start = tape.result + (1 + j) * (sample.rows + 1)
            _add_to_column(lines[column:], channel.columns, amount, state.results[start : start + sample.rows])


@kernel
def _add_to_column(column: Array, width: int, scale: float, source: Array) -> None:
    for b in range(len(source)):
        column[np.uint64(b * width)] += scale * source[b]  # without a sign, no index is checked for one


@step_of_kernel
def _add_size_curvature(model: Packed, state: State, dense: Array, point: Array, c: int, s: int) -> None:
    """S d2 size, with the cost's slope S by the size. For size = N f and the line x = d ln N of the normsys factors,

    d2 size = size (x x' + d2 ln N) + N (x df' + df x' + d2f)
    """
    channel, sample = model.channels[c], model.samples[s]
    size, size_slope, norm = state.sizes[s], state.size_slopes[s], state.norm_product[s]
    start = norm_line(channel, s)
    partner = state.partners[start : start + channel.columns]
    set_scaled(partner, 0.5 * size * size_slope, state.jacobian[channel.jacobian + start :])
    for i in range(sample.norm, sample.norm + sample.norms):
        parameter = model.norms[i].parameter
        _, _, _, bend = norm_factor(model.norm_lines, i, point[parameter])
        dense[parameter, parameter] += size * size_slope * bend

    tape = model.tapes[sample.tape]
    for j in range(tape.parameters):
        p = model.tape_indices[tape.parameter + j]
        partner[model.column_of[c, p]] += size_slope * norm * state.results[tape.result + 1 + j]
        for i in range(j + 1):
            q = model.tape_indices[tape.parameter + i]
            second = state.results[tape.result + second_derivative(tape.parameters, j, i)]
            dense[max(p, q), min(p, q)] += size_slope * norm * second


@step_of_kernel
def _add_cross_term(model: Packed, state: State, dense: Array, c: int, s: int, parameter: int, slope: float) -> None:
    """slope (d size e' + e d size'), for a parameter e of the shape with slope = sum_b w_b F_b d shape_b / de."""
    state.partners[norm_line(model.channels[c], s) + model.column_of[c, parameter]] += state.sizes[s] * slope
    tape = model.tapes[model.samples[s].tape]
    for i in range(tape.parameters):
        amount = state.norm_product[s] * state.results[tape.result + 1 + i] * slope
        _add_pair(dense, parameter, model.tape_indices[tape.parameter + i], amount)


@step_of_kernel
def _add_shape_curvature(model: Packed, state: State, dense: Array, point: Array, c: int, s: int) -> None:
    """sum_b w_b F_b (size d2 shape_b + d size d shape_b' + d shape_b d size'), but for the bending of a link."""
    sample, size = model.samples[s], state.sizes[s]
    for j in range(sample.morphs):
        morph = model.morphs[sample.morph + j]
        odd_sum = state.morph_slopes[2 * sample.morph + j]
        even_sum = state.morph_slopes[2 * sample.morph + sample.morphs + j]
        _, first, second = smooth_abs(point[morph.parameter], morph.sharpness)
        dense[morph.parameter, morph.parameter] += size * second * even_sum
        _add_cross_term(model, state, dense, c, s, morph.parameter, odd_sum + first * even_sum)

    if sample.shape != ABSENT:
        tape = model.tapes[sample.shape]
        for j in range(tape.parameters):
            p = model.tape_indices[tape.parameter + j]
            _add_cross_term(model, state, dense, c, s, p, shape_slope(model, state, s, 1 + j))
            for i in range(j + 1):
                q = model.tape_indices[tape.parameter + i]
                second = shape_slope(model, state, s, second_derivative(tape.parameters, j, i))
                dense[max(p, q), min(p, q)] += size * second


@kernel
def _add_shifts(model: Packed, state: State, out: Curvature, point: Array, c: int, exact: bool) -> None:
    """For x E with E^2 = sum (N e)^2:  dE = sum (N e^2 / E) dN,  d2E = (sum e^2 dN dN' - dE dE') / E + terms in d2N."""
    channel = model.channels[c]
    width = channel.columns
    lines, partners = state.jacobian[channel.jacobian :], state.partners
    clear(partners[size_line(channel, channel.sample) : spread_line(channel, channel.shift)])
    for i in range(channel.shift, channel.shift + channel.shifts):
        shift = model.shifts[i]
        x, slope, spread = point[shift.parameter], state.slopes[shift.row], state.spreads[i]
        is_curved = exact and spread != 0.0 and shift.shares > 1
        bend = 0.5 * slope * x / spread if is_curved else 0.0

        # dE, and w x d2E
        own = spread_line(channel, i)
        spread_gradient = lines[own : own + width]
        for j in range(shift.share, shift.share + shift.shares):
            share = model.shares[j]
            start = size_line(channel, share.sample)
            size_gradient = lines[start:]
            add_scaled(spread_gradient, state.share_slopes[j], size_gradient)
            add_scaled(partners[start : start + width], bend * share.error**2, size_gradient)
        set_scaled(partners[own : own + width], -bend, spread_gradient)

        # x dE + E dx, and w (dx dE' + dE dx')
        start = (shift.row - channel.row) * width
        add_scaled(lines[start : start + width], x, spread_gradient)
        state.local_jacobian[shift.parameter] += spread
        if exact:
            start = coupling_line(channel, shift.parameter)
            add_scaled(out.coupling[start : start + width], slope, spread_gradient)


@step_of_kernel
def _add_row(model: Packed, state: State, out: Curvature, c: int, b: int, row_weight: float) -> None:
    """W dv dv'. Its part in the global parameters is left to the channel's matrix product."""
    channel = model.channels[c]
    row, width = model.rows[channel.row + b], channel.columns
    line, local_line = state.jacobian[channel.jacobian + b * width :], state.local_jacobian[row.local :]
    set_scaled(state.partners[b * width : (b + 1) * width], 0.5 * row_weight, line)
    for j in range(row.locals):
        coupling, block = coupling_line(channel, row.local + j), block_line(row, j)
        add_scaled(out.coupling[coupling : coupling + width], row_weight * local_line[j], line)
        add_scaled(out.blocks[block : block + j + 1], row_weight * local_line[j], local_line)


@step_of_kernel
def _add_channel_product(model: Packed, state: State, dense: Array, c: int, exact: bool) -> None:
    """X'Y + Y'X. The Fisher form needs only the rows' lines."""
    channel = model.channels[c]
    lines = channel.rows
    if exact:
        lines += channel.samples
        if channel.shifts:
            lines += channel.samples + channel.shifts
    symmetric_product(state.jacobian[channel.jacobian :], state.partners, lines, channel.columns, state.product)
    add_block(dense, model.columns[channel.column : channel.column + channel.columns], state.product)


@step_of_kernel
def _add_constraints(model: Packed, out: Curvature, point: Array, data: Array, floor: float, exact: bool) -> None:
    """They add to the diagonal, and correlated ones W'W. The diagonal is then copied to `out.diagonal`."""
    clear(out.diagonal)
    for i in range(len(model.constraints)):
        term = model.constraints[i]
        if term.members:
            members, line = model.columns[term.member :], model.whitenings[term.line + term.members :]
            for j in range(term.members):
                if members[j] <= term.parameter:
                    out.dense[term.parameter, members[j]] += line[j]
            continue
        mean, datum = term.factor * point[term.parameter], data[len(model.rows) + i]
        width = term.below if mean < datum else term.above
        out.diagonal[term.parameter] += term.factor**2 * weight(term.cost, mean, datum, width, floor, exact)
    for i in range(len(out.dense)):
        out.dense[i, i] += out.diagonal[i]
        out.diagonal[i] = out.dense[i, i]
    for row in model.rows:
        for j in range(row.locals):
            element = block_line(row, j) + j
            out.blocks[element] += out.diagonal[row.local + j]
            out.diagonal[row.local + j] = out.blocks[element]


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
    run_tapes(model, state, point, exact)
    for i in range(len(out.dense)):
        clear(out.dense[i, : i + 1])
    clear(out.coupling)
    clear(out.blocks)
    clear(state.jacobian)
    clear(state.local_jacobian)
    for c in range(len(model.channels)):
        channel = model.channels[c]
        for s in range(channel.sample, channel.sample + channel.samples):
            sample = model.samples[s]
            _set_size_gradient(model, state, c, s)
            prepare_morph_jacobian(model, state, s)
            if sample.morphs or sample.factors or sample.scaling != ABSENT:
                for b in range(sample.rows):
                    _add_cell(model, state, c, s, b)
                    if sample.scaling != ABSENT:
                        _add_scaling(model, state, out.dense, point, c, s, b, exact)
                    _add_bin_factors(model, state, out, point, c, s, b, exact)
            else:
                _add_plain_cells(model, state, c, s)
            if exact:
                _add_size_curvature(model, state, out.dense, point, c, s)
                _add_shape_curvature(model, state, out.dense, point, c, s)
                if sample.link != Link.PLAIN:
                    add_link_curvature(model, state, out.dense, s)
        if channel.shifts:
            _add_shifts(model, state, out, point, c, exact)
        for r in range(channel.row, channel.row + channel.rows):
            row = model.rows[r]
            if forces[r] > 0.0:
                row_weight = WALL * max(forces[r], 1.0) / row.size
            else:
                row_weight = weight(row.cost, state.expected[r], data[r], row.scale, floor, exact)
            _add_row(model, state, out, c, r - channel.row, row_weight)
        if channel.columns:
            _add_channel_product(model, state, out.dense, c, exact)
    _add_constraints(model, out, point, data, floor, exact)
