"""The normsys factors f(a): hi^a above 1, lo^-a below -1, and a polynomial between.

Or, as in Combine, ln f is a morph that is rounded within half a sigma.
"""

import math

from hepfit.likelihood.kernels.compiler import kernel, step_of_kernel
from hepfit.likelihood.kernels.evaluation.morphs import smooth_abs
from hepfit.likelihood.layout import LOG_NORMAL_SHARPNESS, NormLine, Packed, State
from hepfit.results import Array


@step_of_kernel
def _polynomial(lines: Array, i: int, a: float) -> tuple[float, float, float]:
    """With its two derivatives, by Horner's scheme."""
    f, first, half_second = lines[5, i], 0.0, 0.0
    for line in range(4, -1, -1):
        f, first, half_second = f * a + lines[line, i], first * a + f, half_second * a + first
    return f * a + 1.0, first * a + f, 2 * (half_second * a + first)


@step_of_kernel
def norm_factor(lines: Array, i: int, a: float) -> tuple[float, float, float, float]:
    """The polynomial and the exponent of f, and the two derivatives of ln f.

    All cases are worked out before one is chosen, since only then can a loop take several factors at once.
    """
    log_hi, log_lo = lines[NormLine.LOG_HI.value, i], lines[NormLine.LOG_LO.value, i]
    is_logarithmic = lines[NormLine.IS_LOGARITHMIC.value, i] > 0.0
    odd, even = 0.5 * (log_hi - log_lo), 0.5 * (log_hi + log_lo)
    size, turn, bend = smooth_abs(a, LOG_NORMAL_SHARPNESS)  # beyond one sigma, this holds for either kind
    f, first, second = _polynomial(lines, i, a)
    if is_logarithmic | (abs(a) >= 1.0):
        return 1.0, a * odd + size * even, odd + turn * even, bend * even
    return f, 0.0, first / f, second / f - (first / f) ** 2


@kernel
def _set_factors(lines: Array, polynomials: Array, exponents: Array, slopes: Array) -> None:
    """`slopes` comes with each factor's a."""
    for i in range(len(slopes)):
        polynomials[i], exponents[i], slopes[i], _ = norm_factor(lines, i, slopes[i])


@step_of_kernel
def multiply_norms(model: Packed, state: State, point: Array) -> None:
    """Each sample's product of factors."""
    for i in range(len(model.norms)):
        state.norm_slopes[i] = point[model.norms[i].parameter]
    _set_factors(model.norm_lines, state.norm_polynomials, state.norm_exponents, state.norm_slopes)
    for s in range(len(model.samples)):
        sample = model.samples[s]
        polynomials, exponents = state.norm_polynomials[sample.norm :], state.norm_exponents[sample.norm :]
        product, exponent = 1.0, 0.0
        for i in range(sample.norms):
            product *= polynomials[i]
            exponent += exponents[i]
        state.norm_product[s] = product * math.exp(exponent) if exponent != 0.0 else product
