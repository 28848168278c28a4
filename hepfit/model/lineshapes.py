"""The formulas of densities, up to a factor. The built-in families and the readers of model files share them."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from hepfit.formula.pieces import spline
from hepfit.formula.tree import Node, call, constant
from hepfit.results import Array

LANDAU_KNOTS = (-2.5, -1.5, -0.75, 0.0, 0.75, 1.5, 2.25, 3.25, 5.0, 8.0, 15.0)
"""In the arcsinh of the distance from its location, in widths. Below the first, the density is under 1e-60."""
LANDAU_DEGREE = 9


def gaussian(x: Node, mass: Node, sigma: Node) -> Node:
    return call("exp", -0.5 * call("power", (x - mass) / sigma, 2))


def bifurcated_gaussian(x: Node, mass: Node, sigma_low: Node, sigma_high: Node) -> Node:
    return gaussian(x, mass, call("where", call("less", x - mass, 0), sigma_low, sigma_high))


def with_tail(distance: Node, alpha: Node, n: Node, core: Node) -> Node:
    """Crystal Ball: beyond alpha sigma, the power law that continues a Gaussian core smoothly."""
    tail = call("exp", -alpha * alpha / 2 - n * call("log", 1 + alpha / n * (distance - alpha)))
    return call("where", call("greater", distance, alpha), tail, core)


def crystal_ball(x: Node, mass: Node, sigma: Node, alpha: Node, n: Node) -> Node:
    """Its tail is below the peak, or above it for a negative alpha."""
    distance = call("where", call("less", alpha, 0), x - mass, mass - x) / sigma
    return with_tail(distance, call("abs", alpha), n, gaussian(x, mass, sigma))


def double_crystal_ball(
    x: Node, mass: Node, sigma: Node, alpha_low: Node, n_low: Node, alpha_high: Node, n_high: Node
) -> Node:
    upper = with_tail((x - mass) / sigma, alpha_high, n_high, gaussian(x, mass, sigma))
    return with_tail((mass - x) / sigma, alpha_low, n_low, upper)


def breit_wigner(x: Node, mass: Node, width: Node) -> Node:
    return 1 / (call("power", x - mass, 2) + width * width / 4)


def voigt(x: Node, mass: Node, sigma: Node, width: Node) -> Node:
    return call("faddeeva", (x - mass) / (math.sqrt(2) * sigma), width / (math.sqrt(8) * sigma))


def _arcsinh(z: Node) -> Node:
    root = call("sqrt", 1 + z * z)
    return call("where", call("less", z, 0), -call("log", root - z), call("log", root + z))


def johnson(x: Node, mass: Node, width: Node, gamma: Node, delta: Node) -> Node:
    """Johnson's S_U: gamma + delta arcsinh((x - mass) / width) is a unit Gaussian."""
    z = (x - mass) / width
    return call("exp", -0.5 * call("power", gamma + delta * _arcsinh(z), 2)) / call("sqrt", 1 + z * z)


def argus(x: Node, end: Node, slope: Node, power: Node) -> Node:
    """x u^power exp(slope u), with u = 1 - (x / end)^2, and zero beyond its end."""
    u = 1 - call("power", x / end, 2)
    return call("where", call("less", x, end), x * call("power", u, power) * call("exp", slope * u), 0)


def landau(x: Node, mass: Node, width: Node) -> Node:
    """In CERNLIB's convention, with its peak at mass - 0.2228 width. Polynomials hold the rest of its logarithm."""
    z = call("maximum", (x - mass) / width, math.sinh(LANDAU_KNOTS[0]))
    return call("exp", spline(_arcsinh(z), LANDAU_KNOTS, _landau_polynomials()) - call("exp", -z - 1))


@cache
def _landau_polynomials() -> Array:
    """Of ln p(z) + exp(-z - 1) against arcsinh z, through Chebyshev's points between each two knots."""
    shares = (1 + np.polynomial.chebyshev.chebpts1(LANDAU_DEGREE + 1)) / 2
    polynomials = []
    for lower, upper in pairwise(LANDAU_KNOTS):
        distances = (upper - lower) * shares
        logs = [_log_of_reduced_landau(math.sinh(lower + distance)) for distance in distances.tolist()]
        polynomials.append(np.polyfit(distances, logs, LANDAU_DEGREE))
    return np.transpose(polynomials)


def _log_of_reduced_landau(z: float) -> float:
    """Each of two integrals serves on the side where it is smooth."""
    nodes, weights = np.polynomial.legendre.leggauss(100)
    u, weights = (nodes + 1) / 2, weights / 2
    if (
        z < 1
    ):  # Zolotarev's: the mean of g exp(-g) over an angle a from 0 to pi, with ln g = ln(a / sin a) - a cot a - z
        angle = np.pi * u
        log_g = np.minimum(np.log(angle / np.sin(angle)) - angle / np.tan(angle) - z, 100.0)
        return math.log(weights @ np.exp(log_g - np.exp(log_g) + math.exp(-z - 1)))
    reach = 40 / (z + 2)  # Landau's own: the integral of exp(-t ln t - z t) sin(pi t) / pi, here with t = reach u^2
    t = reach * u**2
    density = (2 * reach * u * weights) @ (np.exp(-t * np.log(t) - z * t) * np.sin(np.pi * t)) / np.pi
    return math.log(density) + math.exp(-z - 1)


def smeared_decay(t: Node, lifetime: Node, sigma: Node) -> Node:
    """exp(-t / lifetime) from 0 on, convolved with a Gaussian. Each of its forms overflows on the other side."""
    z = (sigma / lifetime - t / sigma) / math.sqrt(2)
    early = call("exp", -0.5 * call("power", t / sigma, 2)) * call("faddeeva", 0, z)
    late = call("exp", 0.5 * call("power", sigma / lifetime, 2) - t / lifetime) * call("erfc", z)
    return 0.5 * call("where", call("less", z, 5), late, early)


def chebyshev_sum(t: Node, coefficients: Sequence[Node]) -> Node:
    """c1 T1(t) + ... + cn Tn(t)."""
    total = constant(0)
    for k, coefficient in enumerate(coefficients, start=1):
        square, polynomial = t * t, constant(2 ** (k - 1))
        for j in range(1, k // 2 + 1):  # Horner's rule in t^2
            polynomial = polynomial * square + (-1) ** j * 2 ** (k - 2 * j) * k * math.comb(k - j, j) / (2 * (k - j))
        total += coefficient * (polynomial * t if k % 2 else polynomial)
    return total


def bernstein_terms(u: Node, order: int) -> list[Node]:
    return [math.comb(order, k) * call("power", u, k) * call("power", 1 - u, order - k) for k in range(order + 1)]
