"""The functions of RooFit, HistFactory and Combine."""

import math
from collections.abc import Sequence

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.formats.roofit.translation import Part, kind
from hepfit.formula import tree
from hepfit.formula.parser import parse_as_written
from hepfit.formula.pieces import spline
from hepfit.formula.roofit import expand
from hepfit.formula.tree import Node, call
from hepfit.model.modifiers import polynomial_within_one_sigma

POLYNOMIAL_AND_EXPONENTIAL = (4, 5)
"""The codes of HistFactory's usual interpolation of a factor."""


def summed(terms: Sequence[Node]) -> Node:
    return tree.paired("add", terms) if terms else tree.constant(0)


def multiplied(factors: Sequence[Node]) -> Node:
    return tree.paired("multiply", factors) if factors else tree.constant(1)


def power_series(x: Node, coefficients: Sequence[Node | float], first_power: int = 0) -> Node:
    return summed([each * call("power", x, power) for power, each in enumerate(coefficients, start=first_power)])


@kind("RooConstVar")
def constant(part: Part) -> Node:
    return part.formula("_value")


@kind("RooAddition", "sum")
def addition(part: Part) -> Node:
    return summed(part.formulas("summands", "_set"))


@kind("RooProduct", "product")
def product(part: Part) -> Node:
    return multiplied(
        part.formulas("factors", "_compRSet") + (part.formulas("_compCSet") if part.get("_compCSet") else [])
    )


@kind("RooFormulaVar", "generic_function")
def expression(part: Part) -> Node:
    """ROOT lists a formula's arguments. HS3 only uses their names."""
    text = part.text("expression", "_formExpr")
    if part.get("_actualVars") is None:
        references = list(parse_as_written(text).names())
    else:
        references = list(part.items("_actualVars"))
    names = [each if isinstance(each, str) else f"number {position}" for position, each in enumerate(references)]
    return expand(text, names, dict(zip(names, map(part.translation.formula, references), strict=True)))


@kind("RooPolyVar", "polynomial")
def polynomial(part: Part) -> Node:
    first_power = int(part.number("_lowestOrder", default=0))
    return power_series(part.formula("x", "_x"), part.formulas("coefficients", "_coefList"), first_power)


@kind("RooRecursiveFraction")
def recursive_fraction(part: Part) -> Node:
    """What the earlier fractions leave, times the last. ROOT lists them from the last."""
    fractions = part.formulas("_list")
    return multiplied([*fractions[:1], *(1 - fraction for fraction in fractions[1:])])


@kind("RooLinearVar")
def linear(part: Part) -> Node:
    return part.formula("_offset") + part.formula("_slope") * part.formula("_var")


@kind("RooSpline1D", "CMS::spline_1d")
def interpolated_points(part: Part) -> Node:
    from scipy.interpolate import Akima1DInterpolator, CubicSpline

    knots, values, style = part.numbers("x_"), part.numbers("y_"), part.text("type_")
    choose("kind of spline", style, ("CSPLINE", "LINEAR", "AKIMA"))
    if len(knots) != len(values) or len(knots) < 2 or np.any(np.diff(knots) <= 0):
        raise HepfitError("it needs two or more rising knots, with a value each")
    if style == "LINEAR":
        coefficients = np.array([np.diff(values) / np.diff(knots), values[:-1]])
    elif style == "CSPLINE":
        coefficients = CubicSpline(knots, values, bc_type="natural").c
    else:
        coefficients = Akima1DInterpolator(knots, values).c
    return spline(part.formula("xvar_"), knots.tolist(), coefficients)


@kind("RooStats::HistFactory::FlexibleInterpVar", "interpolation0d")
def interpolated_factor(part: Part) -> Node:
    """Each parameter takes it from its nominal value to `high` at +1, and to `low` at -1."""
    nominal = part.number("nom", "_nominal")
    value = tree.constant(nominal)
    for alpha, high, low, code in variations_of(part):
        if code == 0:
            value += alpha * call("where", call("less", alpha, 0), nominal - low, high - nominal)
            continue
        if code not in (1, *POLYNOMIAL_AND_EXPONENTIAL) or min(high, low, nominal) <= 0:
            raise HepfitError(f"hepfit has the interpolation codes 0, and 1 and 4 of positive values, but not {code:g}")
        factor = call(
            "exp", alpha * call("where", call("less", alpha, 0), -math.log(low / nominal), math.log(high / nominal))
        )
        if code != 1:
            coefficients = polynomial_within_one_sigma(np.array([high / nominal]), np.array([low / nominal]))
            inside = power_series(alpha, [1.0, *coefficients.ravel().tolist()])
            factor = call("where", call("less", call("abs", alpha), 1), inside, factor)
        value *= factor
    return value


def variations_of(part: Part) -> list[tuple[Node, float, float, float]]:
    """Of an interpolated factor: each parameter, its high and low values, and its code."""
    parameters, high, low = (
        part.formulas("vars", "_paramList"),
        part.numbers("high", "_high"),
        part.numbers("low", "_low"),
    )
    codes = part.numbers("interpolationCodes", "_interpCode")
    if not len(parameters) == len(high) == len(low) == len(codes) or part.number("_interpBoundary", default=1) != 1:
        raise HepfitError("it needs a high value, a low one and a code for each parameter, and a boundary of 1")
    return list(zip(parameters, high.tolist(), low.tolist(), codes.tolist(), strict=True))


def asymmetric_exponent(theta: Node, log_high: Node | float, log_low: Node | float) -> Node:
    """Combine's lnN: theta ln(high) above 0.5, -theta ln(low) below -0.5, and a smooth step between."""
    u = call("minimum", call("maximum", 2 * theta, -1), 1)
    step = u * (15 + u * u * (3 * u * u - 10)) / 8
    high, low = tree.constant(log_high), tree.constant(log_low)
    return theta * ((high - low) + step * (high + low)) / 2


@kind("AsymPow")
def asymmetric_power(part: Part) -> Node:
    log_high, log_low = call("log", part.formula("kappaHigh_")), call("log", part.formula("kappaLow_"))
    return call("exp", asymmetric_exponent(part.formula("theta_"), log_high, log_low))


@kind("ProcessNormalization", "CMS::process_normalization")
def process_normalisation(part: Part) -> Node:
    thetas, logs = part.formulas("thetaList", "thetaList_"), part.numbers("logKappa", "logKappa_")
    asymmetric = part.formulas("asymmThetaList", "asymmThetaList_")
    pairs = [part.inner({"pair": list(pair)}).numbers("pair") for pair in part.items("logAsymmKappa", "logAsymmKappa_")]
    if len(thetas) != len(logs) or [len(pair) for pair in pairs] != [2] * len(asymmetric):
        raise HepfitError("it needs a kappa, or two, for each of its parameters")
    exponents = [theta * log for theta, log in zip(thetas, logs.tolist(), strict=True)]
    exponents += [asymmetric_exponent(theta, high, low) for theta, (low, high) in zip(asymmetric, pairs, strict=True)]
    others = part.formulas("otherFactorList", "otherFactorList_")
    return multiplied([part.formula("nominalValue", "nominalValue_"), call("exp", summed(exponents)), *others])
