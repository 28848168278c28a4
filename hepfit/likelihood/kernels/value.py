"""The likelihood and its gradient, stage by stage."""

import math

from hepfit.likelihood.kernels.algebra import clear, set_scaled
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.costs import cost
from hepfit.likelihood.kernels.morphs import add_morph_gradient, morph, smooth_abs
from hepfit.likelihood.kernels.tapes import run_tapes
from hepfit.likelihood.layout import Link, Packed, State
from hepfit.results import Array


@kernel
def other_factors(parameters: Array, point: Array, first: int, second: int) -> float:
    """The product of a cell's bin factors but for two. A factor may be 0, so nothing is divided out."""
    product = 1.0
    for i in range(len(parameters)):
        if parameters[i] >= 0 and i != first and i != second:
            product *= point[parameters[i]]
    return product


@step_of_kernel
def _sizes(model: Packed, state: State, point: Array) -> None:
    """size = formula * product of f(a), with f = hi^a above 1, lo^-a below -1, a polynomial between.

    Or, as in Combine, ln f is a morph that is rounded within half a sigma.
    """
    for s in range(len(model.samples)):
        sample = model.samples[s]
        norms = model.norms[sample.norm : sample.norm + sample.norms]
        slopes = state.norm_slopes[sample.norm :]
        product, exponent = 1.0, 0.0
        for i in range(len(norms)):
            n = norms[i]
            a = point[n.parameter]
            if n.logarithmic:
                even, bend, _ = smooth_abs(a, 2.0)
                exponent += 0.5 * (a * (n.log_hi - n.log_lo) + even * (n.log_hi + n.log_lo))
                slopes[i] = 0.5 * (n.log_hi - n.log_lo + bend * (n.log_hi + n.log_lo))
            elif abs(a) < 1.0:
                f = 1.0 + a * (n.c1 + a * (n.c2 + a * (n.c3 + a * (n.c4 + a * (n.c5 + a * n.c6)))))
                first = n.c1 + a * (2 * n.c2 + a * (3 * n.c3 + a * (4 * n.c4 + a * (5 * n.c5 + a * 6 * n.c6))))
                product *= f
                slopes[i] = first / f
            else:
                slopes[i] = n.log_hi if a > 0.0 else -n.log_lo
                exponent += a * slopes[i]
        if exponent != 0.0:
            product *= math.exp(exponent)
        state.norm_product[s] = product
        state.sizes[s] = product * state.results[model.tapes[sample.tape].result]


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
        if sample.shape >= 0:
            set_scaled(shapes[: sample.rows], nominal[0], state.results[model.tapes[sample.shape].result :])
        if sample.factors:
            for b in range(len(expected)):
                start = sample.factor + b * sample.factors
                factors[b] = other_factors(model.factors[start : start + sample.factors], point, -1, -1)
        size = state.sizes[s]
        for b in range(len(expected)):
            expected[b] += size * shapes[b] * factors[b]


@step_of_kernel
def _totals(model: Packed, state: State, point: Array) -> None:
    """Add each shift to its row."""
    for i in range(len(model.shifts)):
        shift = model.shifts[i]
        shares, square = model.shares[shift.share : shift.share + shift.shares], 0.0
        for share in shares:
            square += (state.sizes[share.sample] * share.error) ** 2
        spread = math.sqrt(square) if len(shares) > 1 else state.sizes[shares[0].sample] * shares[0].error
        for j in range(len(shares)):
            part = state.sizes[shares[j].sample] * shares[j].error / spread if spread else 1.0 * (len(shares) == 1)
            state.share_slopes[shift.share + j] = part * shares[j].error
        state.spreads[i] = spread
        state.expected[shift.row] += point[shift.parameter] * spread


@kernel
def value(model: Packed, state: State, point: Array, data: Array, floor: float) -> float:
    """-ln L, less its saturated value."""
    run_tapes(model, state, point, min(len(point) + 1, 1))  # 1, but no literal, which would be compiled apart
    _sizes(model, state, point)
    _cells(model, state, point)
    _totals(model, state, point)
    total = 0.0
    for b in range(len(model.rows)):
        term, state.slopes[b] = cost(model.rows[b].cost, state.expected[b], data[b], model.rows[b].scale, floor)
        total += term
    auxiliary, slopes = data[len(model.rows) :], state.slopes[len(model.rows) :]
    for i in range(len(model.constraints)):
        c = model.constraints[i]
        mean = c.factor * point[c.parameter]
        width = c.below if mean < auxiliary[i] else c.above
        term, slope = cost(c.cost, mean, auxiliary[i], width, floor)
        total += term
        slopes[i] = c.factor * slope
    return total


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


@kernel
def gradient(model: Packed, state: State, point: Array, out: Array) -> None:
    """The gradient at the point of the last `value`, by passing the rows' slopes back through the stages."""
    clear(out)
    clear(state.size_slopes)
    for i in range(len(model.shifts)):
        shift = model.shifts[i]
        out[shift.parameter] += state.slopes[shift.row] * state.spreads[i]
        for j in range(shift.share, shift.share + shift.shares):
            state.size_slopes[model.shares[j].sample] += (
                state.slopes[shift.row] * point[shift.parameter] * state.share_slopes[j]
            )
    for s in range(len(model.samples)):
        sample = model.samples[s]
        size = state.sizes[s]
        slopes = state.slopes[sample.row : sample.row + sample.rows]
        shapes, factors = state.shapes[sample.cell :], state.cell_factors[sample.cell :]
        size_slope = state.size_slopes[s]
        for b in range(len(slopes)):
            size_slope += slopes[b] * shapes[b] * factors[b]
        state.size_slopes[s] = size_slope

        tape = model.tapes[sample.tape]
        for j in range(tape.parameters):
            slope = size_slope * state.norm_product[s] * state.results[tape.result + 1 + j]
            out[model.tape_indices[tape.parameter + j]] += slope
        norms, norm_slopes = (
            model.norms[sample.norm : sample.norm + sample.norms],
            state.norm_slopes[sample.norm :],
        )
        for i in range(len(norms)):
            out[norms[i].parameter] += size_slope * size * norm_slopes[i]

        if sample.morphs:
            add_morph_gradient(model, state, point, s, out)

        tape = model.tapes[max(sample.shape, 0)]
        for j in range(tape.parameters if sample.shape >= 0 else 0):
            out[model.tape_indices[tape.parameter + j]] += size * shape_slope(model, state, s, 1 + j)

        for b in range(sample.rows if sample.factors else 0):
            own = model.factors[sample.factor + b * sample.factors :][: sample.factors]
            for j in range(len(own)):
                if own[j] >= 0:
                    out[own[j]] += slopes[b] * size * shapes[b] * other_factors(own, point, j, -1)

    for i in range(len(model.constraints)):
        out[model.constraints[i].parameter] += state.slopes[len(model.rows) + i]
