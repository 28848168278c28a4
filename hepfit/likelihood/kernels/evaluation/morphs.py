"""A sample's morphs, with their derivatives.

    m_b = sum_j a_j odd_jb + smooth_abs(a_j) even_jb        u_b = link(nominal_b, m_b)        shape_b = c u_b

For a normalised sample c = T / sum_b u_b, with T its nominal total, and for any other c = 1. With the gain
G_b = c du_b / dm_b, the shape's derivative is G_b dm_b - shape_b r, where r = sum_b G_b dm_b / T, or else 0.
"""

import numpy as np

from hepfit.likelihood.kernels.algebra import add_scaled, clear, negative_square, rescale
from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.layout import Link, Packed, State
from hepfit.results import Array


@kernel
def smooth_abs(value: float, sharpness: float) -> tuple[float, float, float]:
    """|a|, rounded within [-1, 1] to a^2 (15 - 10 a^2 + 3 a^4) / 8, and its two derivatives.

    A morph is nominal + a * odd + smooth_abs(a) * even. A greater sharpness narrows the rounded range.
    """
    a = min(max(value * sharpness, -1.0), 1.0)
    s = a * a
    second = 3.75 + s * (11.25 * s - 15.0)
    return a * value * (1.875 + s * (0.375 * s - 1.25)), a * (3.75 + s * (2.25 * s - 5.0)), second * sharpness


@kernel
def _floored(content: float, rounding: float) -> tuple[float, float, float]:
    """max(content, 0), with a parabola between -rounding and rounding, and its two derivatives."""
    if not content < rounding:
        return content, 1.0, 0.0
    if content <= -rounding:
        return 0.0, 0.0, 0.0
    bend = 0.5 / rounding
    return 0.5 * bend * (content + rounding) ** 2, bend * (content + rounding), bend


@step_of_kernel
def morph(model: Packed, state: State, point: Array, s: int) -> None:
    """A sample's shape and, if it has a link, the gains and their derivatives."""
    sample = model.samples[s]
    count, cells = sample.morphs, slice(sample.cell, sample.cell + sample.rows)
    weights, morphs = state.morph_weights[: 2 * count], model.morphs[sample.morph :]
    evens, turns = weights[count:], state.morph_turns[sample.morph :]
    for j in range(count):
        weights[j] = point[morphs[j].parameter]
    for j in range(count):  # on its own, this loop is vectorised
        evens[j], turns[j], _ = smooth_abs(weights[j], morphs[j].sharpness)
    nominal, shapes = model.nominal[cells], state.shapes[cells]
    blocks = model.morph_blocks[sample.morph_block :]
    for b in range(len(shapes)):
        shift = 0.0
        for j in range(len(weights)):
            shift += weights[j] * blocks[np.uint64(b * len(weights) + j)]
        shapes[b] = shift
    if sample.link == Link.PLAIN:
        add_scaled(shapes, 1.0, nominal)
        return

    gains, bends, roundings = state.morph_gains[cells], state.morph_bends[cells], model.roundings[cells]
    if sample.link == Link.FLOOR:
        for b in range(len(shapes)):
            shapes[b], gains[b], bends[b] = _floored(nominal[b] + shapes[b], roundings[b])
    else:
        for b in range(len(shapes)):
            shapes[b] = gains[b] = bends[b] = nominal[b] * np.exp(shapes[b])
    if sample.normalised:
        total = 0.0
        for b in range(len(shapes)):
            total += shapes[b]
        rescale(shapes, sample.total / total)
        rescale(gains, sample.total / total)
        rescale(bends, sample.total / total)


@step_of_kernel
def _mean_slope(model: Packed, state: State, s: int) -> float:
    """W = sum_b w_b shape_b / T, with w the cost's slope by the shape. A normalised sample feels only w - W."""
    sample, total = model.samples[s], 0.0
    if not sample.normalised:
        return 0.0
    slopes, factors, shapes = state.slopes[sample.row :], state.cell_factors[sample.cell :], state.shapes[sample.cell :]
    for b in range(sample.rows):
        total += slopes[b] * factors[b] * shapes[b]
    return float(total / sample.total)


@step_of_kernel
def add_morph_gradient(model: Packed, state: State, s: int, out: Array) -> None:
    """size sum_b (w_b - W) G_b dm_b. The sums over the odd and the even parts stay in `state.morph_slopes`."""
    sample = model.samples[s]
    count, mean = sample.morphs, _mean_slope(model, state, s)
    sums = state.morph_slopes[2 * sample.morph : 2 * (sample.morph + count)]
    clear(sums)
    slopes, factors, gains = (
        state.slopes[sample.row :],
        state.cell_factors[sample.cell :],
        state.morph_gains[sample.cell :],
    )
    blocks = model.morph_blocks[sample.morph_block :]
    for b in range(sample.rows):
        slope = (slopes[b] * factors[b] - mean) * gains[b]
        for j in range(len(sums)):
            sums[j] += slope * blocks[np.uint64(b * len(sums) + j)]
    morphs, turns = model.morphs[sample.morph :], state.morph_turns[sample.morph :]
    even_sums, size = sums[count:], state.sizes[s]
    for j in range(count):
        out[morphs[j].parameter] += size * (sums[j] + turns[j] * even_sums[j])


@step_of_kernel
def prepare_morph_jacobian(model: Packed, state: State, s: int) -> None:
    """Each morph's r."""
    sample = model.samples[s]
    count = sample.morphs
    turns, total_slopes = state.morph_turns[sample.morph :], state.total_slopes[:count]
    clear(total_slopes)
    if sample.normalised:
        for b in range(sample.rows):
            block = model.morph_blocks[sample.morph_block + 2 * count * b :]
            share = state.morph_gains[sample.cell + b] / sample.total
            for j in range(count):
                total_slopes[j] += share * (block[j] + turns[j] * block[count + j])


@step_of_kernel
def add_morph_jacobian(model: Packed, state: State, s: int, b: int, line: Array) -> None:
    """Add size (G_b dm_b - shape_b r) to a line over the channel's columns."""
    sample = model.samples[s]
    count, size = sample.morphs, state.sizes[s]
    if not count:
        return
    morphs = model.morphs[sample.morph : sample.morph + count]
    odd = model.morph_blocks[sample.morph_block + 2 * count * b :]
    even, gain = odd[count:], size * state.morph_gains[sample.cell + b]
    turns = state.morph_turns[sample.morph :]
    for j in range(len(morphs)):
        line[morphs[j].column] += gain * (odd[j] + turns[j] * even[j])
    if sample.normalised:
        cell = size * state.shapes[sample.cell + b]
        for j in range(len(morphs)):
            line[morphs[j].column] -= cell * state.total_slopes[j]


@step_of_kernel
def _bent_lines(model: Packed, state: State, s: int, factor: float, mean: float) -> int:
    """Write sqrt(bend) dm_b for each bin with a positive bend = factor (w_b - W) G'_b, and return how many those are.

    They go where the partners of the rows will, which are set later.
    """
    sample = model.samples[s]
    count, turns, lines = sample.morphs, state.morph_turns[sample.morph :], 0
    for b in range(sample.rows):
        slope = state.slopes[sample.row + b] * state.cell_factors[sample.cell + b]
        bend = factor * (slope - mean) * state.morph_bends[sample.cell + b]
        if bend > 0.0:
            block, line = model.morph_blocks[sample.morph_block + 2 * count * b :], state.partners[lines * count :]
            root = np.sqrt(bend)
            for j in range(count):
                line[j] = root * (block[j] + turns[j] * block[count + j])
            lines += 1
    return lines


@kernel
def add_link_curvature(model: Packed, state: State, dense: Array, s: int) -> None:
    """Add size (sum_b (w_b - W) G'_b dm_b dm_b' - g r' - r g'), with g = sum_b (w_b - W) G_b dm_b.

    It follows `prepare_morph_jacobian`. A sample's morphs are in the order of their parameters.
    """
    sample = model.samples[s]
    count, size, mean = sample.morphs, state.sizes[s], _mean_slope(model, state, s)
    morphs, vector = model.morphs[sample.morph : sample.morph + count], state.morph_weights[:count]
    turns = state.morph_turns[sample.morph :]
    for sign in (1.0, -1.0):
        lines = _bent_lines(model, state, s, sign * size, mean)
        if lines and count:
            negative_square(state.partners, lines, count, state.product)
            for j in range(count):
                line = dense[morphs[j].parameter]
                for i in range(j + 1):
                    line[morphs[i].parameter] -= sign * state.product[j * count + i]
    if sample.normalised:
        sums, total_slopes = state.morph_slopes[2 * sample.morph :], state.total_slopes
        for j in range(count):
            vector[j] = size * (sums[j] + turns[j] * sums[count + j])
            line = dense[morphs[j].parameter]
            for i in range(j + 1):
                line[morphs[i].parameter] -= vector[j] * total_slopes[i] + vector[i] * total_slopes[j]
