"""The likelihood and its gradient, stage by stage."""

import math

import numpy as np

from hepfit.likelihood.kernels.algebra import clear, dot, set_scaled
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.costs import cost
from hepfit.likelihood.kernels.evaluation.morphs import add_morph_gradient, morph
from hepfit.likelihood.kernels.evaluation.norms import multiply_norms
from hepfit.likelihood.kernels.evaluation.tapes import run_tapes
from hepfit.likelihood.layout import ABSENT, Integers, Link, Packed, State
from hepfit.results import Array


@kernel
def other_factors(parameters: Integers, point: Array, first: int, second: int) -> float:
    """The product of a cell's bin factors but for two. A factor may be 0, so nothing is divided out."""
    product = 1.0
    for i in range(len(parameters)):
        if parameters[i] != ABSENT and i != first and i != second:
            product *= point[parameters[i]]
    return product


@step_of_kernel
def bin_factors(model: Packed, point: Array, s: int, b: int) -> float:
    sample = model.samples[s]
    start = sample.factor + b * sample.factors
    return other_factors(model.factors[start : start + sample.factors], point, ABSENT, ABSENT)


@step_of_kernel
def scaling(model: Packed, state: State, s: int, b: int, line: int) -> float:
    """A cell's scaling g, for line 0, or one of its derivatives."""
    sample = model.samples[s]
    if sample.scaling == ABSENT:
        return 1.0
    return float(state.results[model.tapes[sample.scaling].result + line * (sample.rows + 1) + b])


@step_of_kernel
def _sizes(model: Packed, state: State, point: Array) -> None:
    """size = normsys factors * formula."""
    multiply_norms(model, state, point)
    for s in range(len(model.samples)):
        state.sizes[s] = state.norm_product[s] * state.results[model.tapes[model.samples[s].tape].result]


@step_of_kernel
def _set_cell_factors(model: Packed, state: State, point: Array, s: int) -> None:
    """scaling * bin factors. The loop over the bins is the inner one, since it is the long one."""
    sample = model.samples[s]
    factors, parameters = state.cell_factors[sample.cell :], model.factors[sample.factor :]
    for b in range(sample.rows):
        factors[b] = scaling(model, state, s, b, 0)
    for j in range(sample.factors):
        for b in range(sample.rows):
            parameter = parameters[np.uint64(b * sample.factors + j)]
            if parameter != ABSENT:
                factors[b] *= point[np.uint64(parameter)]


@step_of_kernel
def _cells(model: Packed, state: State, point: Array) -> None:
    """Each sample's shape and bin factors, and each row's sum of cells."""
    clear(state.expected)
    for s in range(len(model.samples)):
        sample = model.samples[s]
        if sample.morphs or sample.link != Link.PLAIN:
            morph(model, state, point, s)
        nominal, shapes = model.nominal[sample.cell :], state.shapes[sample.cell :]
        factors = state.cell_factors[sample.cell :]
        expected = state.expected[sample.row : sample.row + sample.rows]
        if sample.shape != ABSENT:
            set_scaled(shapes[: sample.rows], nominal[0], state.results[model.tapes[sample.shape].result :])
        if sample.factors or sample.scaling != ABSENT:
            _set_cell_factors(model, state, point, s)
        size = state.sizes[s]
        for b in range(len(expected)):
            expected[b] += size * shapes[b] * factors[b]


@step_of_kernel
def _totals(model: Packed, state: State, point: Array) -> None:
    """Add x E to each shift's row, with its parameter x and the spread E = sqrt(sum of (size * error)^2)."""
    for i in range(len(model.shifts)):
        shift = model.shifts[i]
        shares = model.shares[shift.share : shift.share + shift.shares]
        if len(shares) == 1:
            spread = state.sizes[shares[0].sample] * shares[0].error
            state.share_slopes[shift.share] = shares[0].error
        else:
            square = 0.0
            for share in shares:
                square += (state.sizes[share.sample] * share.error) ** 2
            spread = math.sqrt(square)
            for j in range(len(shares)):
                part = state.sizes[shares[j].sample] * shares[j].error / spread if spread else 0.0
                state.share_slopes[shift.share + j] = part * shares[j].error
        state.spreads[i] = spread
        state.expected[shift.row] += point[shift.parameter] * spread


@kernel
def value(model: Packed, state: State, point: Array, data: Array, floor: float) -> float:
    """-ln L, less its saturated value."""
    run_tapes(model, state, point, np.bool_(False))
    _sizes(model, state, point)
    _cells(model, state, point)
    _totals(model, state, point)
    total = 0.0
    for r in range(len(model.rows)):
        row = model.rows[r]
        term, slope = cost(row.cost, state.expected[r], data[r], row.scale, floor)
        total += term
        state.slopes[r] = slope
    auxiliary, slopes = data[len(model.rows) :], state.slopes[len(model.rows) :]
    for i in range(len(model.constraints)):
        constraint = model.constraints[i]
        mean = constraint.factor * point[constraint.parameter]
        if constraint.members:
            members, line = model.columns[constraint.member :], model.whitenings[constraint.line :]
            mean = 0.0
            for j in range(constraint.members):
                mean += line[j] * point[members[j]]
        width = constraint.below if mean < auxiliary[i] else constraint.above
        term, slope = cost(constraint.cost, mean, auxiliary[i], width, floor)
        total += term
        slopes[i] = constraint.factor * slope
    return total + dot(model.tilts, point)


@step_of_kernel
def shape_slope(model: Packed, state: State, s: int, line: int) -> float:
    """The rows' slopes, summed with one of the derivatives of a sample's shape."""
    sample = model.samples[s]
    slopes, factors = state.slopes[sample.row : sample.row + sample.rows], state.cell_factors[sample.cell :]
    derivatives = state.results[model.tapes[sample.shape].result + line * (sample.rows + 1) :]
    total = 0.0
    for b in range(len(slopes)):
        total += slopes[b] * factors[b] * derivatives[b]
    return float(model.nominal[sample.cell] * total)


@step_of_kernel
def _add_shift_gradient(model: Packed, state: State, point: Array, out: Array) -> None:
    """w (E dx + x dE), with the slope w of the shift's row. The second term goes to the slopes by the sizes."""
    for i in range(len(model.shifts)):
        shift = model.shifts[i]
        slope = state.slopes[shift.row]
        out[shift.parameter] += slope * state.spreads[i]
        for j in range(shift.share, shift.share + shift.shares):
            state.size_slopes[model.shares[j].sample] += slope * point[shift.parameter] * state.share_slopes[j]


@step_of_kernel
def _add_size_gradient(model: Packed, state: State, s: int, out: Array) -> None:
    """S d size, with the slope S = sum_b w_b shape_b factors_b, which stays in `state.size_slopes`."""
    sample = model.samples[s]
    slopes = state.slopes[sample.row : sample.row + sample.rows]
    shapes, factors = state.shapes[sample.cell :], state.cell_factors[sample.cell :]
    size_slope = state.size_slopes[s]
    for b in range(len(slopes)):
        size_slope += slopes[b] * shapes[b] * factors[b]
    state.size_slopes[s] = size_slope

    tape = model.tapes[sample.tape]
    for j in range(tape.parameters):
        parameter = model.tape_indices[tape.parameter + j]
        out[parameter] += size_slope * state.norm_product[s] * state.results[tape.result + 1 + j]

    size = state.sizes[s]
    norms, norm_slopes = model.norms[sample.norm : sample.norm + sample.norms], state.norm_slopes[sample.norm :]
    for i in range(len(norms)):
        out[norms[i].parameter] += size_slope * size * norm_slopes[i]


@step_of_kernel
def _add_bin_factor_gradient(model: Packed, state: State, point: Array, s: int, out: Array) -> None:
    """size sum_b w_b shape_b d factors_b."""
    sample, size = model.samples[s], state.sizes[s]
    slopes, shapes = state.slopes[sample.row :], state.shapes[sample.cell :]
    parameters = model.factors[sample.factor :]
    for j in range(sample.factors):
        for b in range(sample.rows):
            start = b * sample.factors
            parameter = parameters[np.uint64(start + j)]
            if parameter != ABSENT:
                slope = slopes[b] * size * shapes[b] * scaling(model, state, s, b, 0)
                if sample.factors > 1:
                    slope *= other_factors(parameters[start : start + sample.factors], point, j, ABSENT)
                out[np.uint64(parameter)] += slope


@step_of_kernel
def _add_scaling_gradient(model: Packed, state: State, point: Array, s: int, out: Array) -> None:
    """size sum_b w_b shape_b factors_b d scaling_b."""
    sample = model.samples[s]
    tape = model.tapes[sample.scaling]
    for b in range(sample.rows):
        slope = state.slopes[sample.row + b] * state.sizes[s] * state.shapes[sample.cell + b]
        slope *= bin_factors(model, point, s, b)
        for j in range(tape.parameters):
            out[model.tape_indices[tape.parameter + j]] += slope * scaling(model, state, s, b, 1 + j)


@step_of_kernel
def _add_constraint_gradient(model: Packed, state: State, out: Array) -> None:
    for i in range(len(model.constraints)):
        constraint, slope = model.constraints[i], state.slopes[len(model.rows) + i]
        if constraint.members:
            members, line = model.columns[constraint.member :], model.whitenings[constraint.line :]
            for j in range(constraint.members):
                out[members[j]] += slope * line[j]
        else:
            out[constraint.parameter] += slope


@kernel
def gradient(model: Packed, state: State, point: Array, out: Array) -> None:
    """The gradient at the point of the last `value`, by passing the rows' slopes w back through the stages."""
    clear(out)
    set_scaled(out[: len(model.tilts)], 1.0, model.tilts)
    clear(state.size_slopes)
    _add_shift_gradient(model, state, point, out)
    for s in range(len(model.samples)):
        sample = model.samples[s]
        _add_size_gradient(model, state, s, out)
        if sample.morphs:
            add_morph_gradient(model, state, s, out)
        if sample.shape != ABSENT:
            tape = model.tapes[sample.shape]
            for j in range(tape.parameters):
                out[model.tape_indices[tape.parameter + j]] += state.sizes[s] * shape_slope(model, state, s, 1 + j)
        if sample.factors:
            _add_bin_factor_gradient(model, state, point, s, out)
        if sample.scaling != ABSENT:
            _add_scaling_gradient(model, state, point, s, out)
    _add_constraint_gradient(model, state, out)
