"""The densities of RooFit and Combine, each up to its normalisation."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.formats.roofit.constraints import gaussian_constraint, poisson_constraint
from hepfit.formats.roofit.distributions import Density, Distribution, Term
from hepfit.formats.roofit.functions import expression, multiplied, polynomial, summed
from hepfit.formats.roofit.graph import FileData
from hepfit.formats.roofit.hs3_data import binned_data
from hepfit.formats.roofit.translation import Part, kind
from hepfit.formula import tree
from hepfit.formula.pieces import pieces, steps
from hepfit.formula.tree import Node, call
from hepfit.model import areas, lineshapes
from hepfit.model.histogram import Histogram

Z_MASS, Z_WIDTH = 91.2, 2.5
"""The defaults of Combine's dimuon backgrounds."""
DECAY_SIDES = {0: (1,), 1: (1, -1), 2: (-1,)}
"""By RooDecay's type: to which sides of zero it decays."""


def _of(x: Node, formula: Node, *, has_threshold: bool = False) -> Density:
    return Density(formula, x.value if x.operation == "name" else None, has_threshold=has_threshold)


def _peak(x: Node, lineshape: Callable[..., Node], area: Callable[..., Node], *parameters: Node) -> Density:
    return replace(_of(x, lineshape(x, *parameters)), area=lambda lower, upper: area(lower, upper, *parameters))


def _is_auxiliary(part: Part, *inputs: Node) -> bool:
    return all(part.ranges.keys().isdisjoint(each.names()) for each in inputs)


def _unit_interval(part: Part, x: Node) -> Node:
    if part.get("_refRangeName"):
        raise HepfitError("it has a reference range of its own, which hepfit does not have")
    lower, upper = part.range_of(x)
    return (x + -lower) * (1 / (upper - lower))


# Peaks


@kind("RooGaussian", "gaussian_dist", "normal_dist", "SimpleGaussianConstraint")
def gaussian(part: Part) -> Density | Distribution:
    x, mean, sigma = part.formula("x"), part.formula("mean"), part.formula("sigma")
    if _is_auxiliary(part, x, mean, sigma):
        return gaussian_constraint(part, x, mean, sigma, sigma)
    return _gaussian(x, mean, sigma)


def _gaussian(x: Node, mean: Node, sigma: Node) -> Density:
    return _peak(x, lineshapes.gaussian, areas.gaussian, mean, sigma)


@kind("RooBifurGauss", "bifurcated_gaussian_dist")
def bifurcated_gaussian(part: Part) -> Density | Distribution:
    x, mean, below, above = (part.formula(key) for key in ("x", "mean", "sigmaL", "sigmaR"))
    if _is_auxiliary(part, x, mean, below, above):
        return gaussian_constraint(part, x, mean, below, above)
    return _peak(x, lineshapes.bifurcated_gaussian, areas.bifurcated_gaussian, mean, below, above)


@kind("RooPoisson", "poisson_dist", "SimplePoissonConstraint")
def poisson(part: Part) -> Distribution:
    count, mean = part.formula("x"), part.formula("mean")
    if _is_auxiliary(part, count, mean):
        return poisson_constraint(part, count, mean)
    if count.operation != "name" or not _is_auxiliary(part, mean, mean):
        raise HepfitError("its count must be an observable itself, and its mean may depend on none")
    return Distribution([], counts={count.value: mean})


@kind("RooCBShape", "crystalball_dist")
def crystal_ball(part: Part) -> Density:
    if part.get("alpha") is None:
        return double_crystal_ball(part)
    x, mass, sigma, alpha, n = (part.formula(key) for key in ("m", "m0", "sigma", "alpha", "n"))
    return _peak(x, lineshapes.crystal_ball, areas.crystal_ball, mass, sigma, alpha, n)


@kind("RooCrystalBall", "crystalball_doublesided_dist", "RooDoubleCBFast", "RooDoubleCB")
def double_crystal_ball(part: Part) -> Density:
    x, mass = part.formula("m", "x_", "x"), part.formula("m0", "x0_", "mean")
    below = part.formula("sigma_L", "sigmaL_", "sigma", "width")
    above = part.formula("sigma_R", "sigmaR_", "sigma", "width")
    alpha, n = part.formula("alpha_L", "alphaL_", "alpha1"), part.formula("n_L", "nL_", "n1")
    lineshape: Callable[..., Node] = lineshapes.crystal_ball
    area: Callable[..., Node] = areas.crystal_ball
    tails = [alpha, n]
    if part.get("alpha_R", "alphaR_", "alpha2") is not None:  # else the sign of alpha gives the side of its one tail
        lineshape, area = lineshapes.double_crystal_ball, areas.double_crystal_ball
        upper_alpha, upper_n = part.formula("alpha_R", "alphaR_", "alpha2"), part.formula("n_R", "nR_", "n2")
        tails = [call("abs", alpha), n, call("abs", upper_alpha), upper_n]
    if below == above:
        return _peak(x, lineshape, area, mass, below, *tails)
    return _of(x, lineshape(x, mass, call("where", call("less", x, mass), below, above), *tails))


@kind("RooBreitWigner", "breit_wigner_dist")
def breit_wigner(part: Part) -> Density:
    x, mass, width = (part.formula(key) for key in ("x", "mean", "width"))
    return _peak(x, lineshapes.breit_wigner, areas.breit_wigner, mass, width)


@kind("RooVoigtian", "voigtian_dist")
def voigt(part: Part) -> Density:
    x, mass, sigma, width = (part.formula(key) for key in ("x", "mean", "sigma", "width"))
    return _of(x, lineshapes.voigt(x, mass, call("abs", sigma), call("abs", width)))


@kind("RooLandau", "landau_dist")
def landau(part: Part) -> Density:
    x = part.formula("x")
    return _of(x, lineshapes.landau(x, part.formula("mean"), part.formula("sigma")))


@kind("RooJohnson")
def johnson(part: Part) -> Density:
    x, mass, width, gamma, delta = (part.formula(key) for key in ("_mass", "_mu", "_lambda", "_gamma", "_delta"))
    if part.field("_massThreshold") > part.range_of(x)[0]:
        raise HepfitError("its threshold lies within the range, which hepfit does not have; start the range there")
    return _of(x, lineshapes.johnson(x, mass, width, gamma, delta))


@kind("RooLognormal", "lognormal_dist")
def lognormal(part: Part) -> Density:
    x, centre, width = part.formula("x"), part.formula("mu", "m0"), part.formula("sigma", "k")
    if part.get("k") is not None and not part.get("_useStandardParametrization"):
        centre, width = call("log", centre), call("log", width)
    return _of(x, call("exp", -0.5 * call("power", (call("log", x) - centre) / width, 2)) / x)


# Backgrounds


@kind("RooUniform", "uniform_dist")
def uniform(part: Part) -> Distribution:
    used = part.formulas("x") if isinstance(part.field("x"), list) else [part.formula("x")]
    densities = tuple(_of(x, tree.constant(1)) for x in used if x.value in part.ranges)
    return Distribution([Term(part.name, densities=densities)] if densities else [])


@kind("RooExponential", "exponential_dist")
def exponential(part: Part) -> Density:
    """HS3's falls with c, and ROOT's rises with it."""
    x, slope = part.formula("x"), part.formula("c")
    if part.kind == "exponential_dist" or part.get("_negateCoefficient"):
        slope = -slope
    origin = part.ranges[x.value][0] if x.value in part.ranges and _is_auxiliary(part, slope) else 0.0
    return _of(x, call("exp", slope * (x + -origin)))


@kind("RooPolynomial", "polynomial_dist")
def polynomial_density(part: Part) -> Density:
    """ROOT's has a constant term of 1, unless it starts with a coefficient for that."""
    formula = polynomial(part)
    return _of(part.formula("x", "_x"), 1 + formula if part.get("_lowestOrder") else formula)


@kind("RooChebychev", "chebychev_dist", "chebyshev_dist")
def chebyshev(part: Part) -> Density:
    x = part.formula("x", "_x")
    coefficients = part.formulas("coefficients", "_coefList")
    return _of(x, 1 + lineshapes.chebyshev_sum(2 * _unit_interval(part, x) - 1, coefficients))


@kind("RooBernstein", "bernstein_poly_dist", "RooBernsteinFast")
def bernstein(part: Part) -> Density:
    x, coefficients = part.formula("x", "_x"), part.formulas("coefficients", "_coefList")
    if part.kind.startswith("RooBernsteinFast"):
        coefficients.insert(0, tree.constant(1))
    terms = lineshapes.bernstein_terms(_unit_interval(part, x), len(coefficients) - 1)
    return _of(x, summed([each * term for each, term in zip(coefficients, terms, strict=True)]))


@kind("RooArgusBG", "argus_dist", "ARGUS_dist")
def argus(part: Part) -> Density:
    x, end = part.formula("mass", "m"), part.formula("resonance", "m0")
    return _of(x, lineshapes.argus(x, end, part.formula("slope", "c"), part.formula("power", "p")), has_threshold=True)


@kind("RooPower")
def power_law(part: Part) -> Density:
    x = part.formula("x")
    return _of(x, call("power", x, part.formula("c")))


@kind("RooPowerSum", "power_sum_dist")
def power_sum(part: Part) -> Density:
    x, coefficients = part.formula("x", "_x"), part.formulas("coefficients", "_coefList")
    exponents = part.formulas("exponents", "_expList")
    if len(coefficients) != len(exponents):
        raise HepfitError("it needs an exponent for each coefficient")
    return _of(x, summed([each * call("power", x, power) for each, power in zip(coefficients, exponents, strict=True)]))


@kind("RooLegacyExpPoly", "RooExpPoly", "exp_poly_dist", "legacy_exp_poly_dist")
def exponential_polynomial(part: Part) -> Density:
    return _of(part.formula("x", "_x"), call("exp", polynomial(part)))


@kind("RooGenericPdf", "generic_dist")
def generic(part: Part) -> Density:
    text = part.text("expression", "_formExpr").lower()
    may_have_threshold = any(sign in text for sign in ("<", ">", "abs", "sqrt", "min", "max"))
    return Density(expression(part), has_threshold=may_have_threshold)


@kind("RooWrapperPdf")
def wrapped(part: Part) -> Density:
    return Density(part.formula("_func"), has_threshold=True)


# Combine's backgrounds of dimuon masses


@kind("RooModZPdf")
def modified_z_peak(part: Part) -> Density:
    x, a, b, power = part.formula("x"), part.formula("a"), part.formula("b", default=0), part.formula("c", default=2)
    mass, width = part.formula("m", default=Z_MASS), part.formula("w", default=Z_WIDTH)
    peak = call("exp", a * x + b * x * x) / (
        call("power", x * x - mass * mass, power) + call("power", width * mass, power)
    )
    shares = part.formulas("bernCoef")
    if not shares:
        return _of(x, peak)
    last, *others = lineshapes.bernstein_terms(_unit_interval(part, x), len(shares))
    rising = summed([share * term for share, term in zip(shares, reversed(others), strict=True)])
    return _of(x, peak * (1 + (len(shares) + 1) * rising - summed(shares) * last))


@kind("RooExpPdf", "RooSumTwoExpPdf", "RooPowerLawPdf", "RooSumTwoPowerLawPdf")
def falling_terms(part: Part) -> Density:
    """One term, or two with their shares of the events. The first may count from the Z mass."""
    x, shifted = part.formula("x"), part.formula("x")
    if part.get("offset"):
        shifted = x + -part.formula("m", default=Z_MASS)

    def term(argument: Node, slope: Node) -> Density:
        if "Exp" in part.kind:
            return _of(x, call("exp", slope * (x + -part.range_of(x)[0])))
        return _of(x, call("power", argument, slope))

    first = term(shifted, part.formula("a1"))
    if part.get("a2") is None:
        return first
    second, share = term(x, part.formula("a2")), part.formula("f")
    return _of(x, share * first.normalised(part.ranges) + (1 - share) * second.normalised(part.ranges))


# Decay times


@kind("RooGaussModel", "gauss_model_function")
def gaussian_resolution(part: Part) -> Density:
    return _gaussian(part.formula("x"), *_bias_and_width(part))


def _bias_and_width(resolution: Part) -> tuple[Node, Node]:
    if resolution.get("_flatSFInt") or resolution.get("_asympInt"):
        raise HepfitError("hepfit does not have its approximate integrals; turn them off")
    bias = multiplied([resolution.formula("mean"), resolution.formula("msf", default=1)])
    return bias, multiplied([resolution.formula("sigma"), resolution.formula("ssf", default=1)])


@kind("RooDecay", "decay_dist")
def decay(part: Part) -> Density:
    """An exponential, convolved with its resolution in closed form."""
    t, lifetime, sides = part.formula("t", "_t"), part.formula("tau", "_tau"), part.number("decayType", "_type")
    if sides not in DECAY_SIDES:
        raise HepfitError(f"its type is 0, 1 or 2, and not {sides:g}")
    resolution = part.translation.part(part.field("resolutionModel", "_model"))
    return _smeared_decay(resolution, t, lifetime, DECAY_SIDES[int(sides)])


def _smeared_decay(resolution: Part, t: Node, lifetime: Node, sides: Sequence[int]) -> Density:
    with resolution.translation.inside(resolution):
        if resolution.kind in ("RooAddModel", "mixture_model"):
            models = [resolution.translation.part(each) for each in resolution.items("summands", "_pdfList")]
            shares = resolution.formulas("coefficients", "_coefList")
            shares += [1 - summed(shares)] * (len(models) - len(shares))
            parts = [_smeared_decay(model, t, lifetime, sides) for model in models]
            formula = summed([share * each.formula for share, each in zip(shares, parts, strict=False)])
            return _of(t, formula, has_threshold=any(each.has_threshold for each in parts))
        if resolution.kind in ("RooTruthModel", "truth_model_function"):
            terms = [call("where", call("less", side * t, 0), 0, call("exp", -side * t / lifetime)) for side in sides]
            return _of(t, summed(terms), has_threshold=True)
        choose("resolution model", resolution.kind, ("RooGaussModel", "gauss_model_function"))
        bias, width = _bias_and_width(resolution)

    def area(lower: Node, upper: Node) -> Node:
        of_sides = []
        for side in sides:
            start, stop = (lower, upper)[::side]
            of_sides.append(areas.smeared_decay(side * (start - bias), side * (stop - bias), lifetime, width))
        return summed(of_sides)

    formula = summed([lineshapes.smeared_decay(side * (t - bias), lifetime, width) for side in sides])
    return replace(_of(t, formula), area=area)


# Histograms


def flat_in_bins(x: Node, histogram: Histogram) -> Density:
    edges = np.asarray(histogram.edges)
    return replace(_of(x, steps(x, edges.tolist(), histogram.values / np.diff(edges))), histogram=histogram)


def stored_histogram(part: Part, most_order: int = 0) -> tuple[Node, Histogram]:
    """Of a RooHistPdf or a RooHistFunc, with its observable."""
    if (part.get("_intOrder") or 0) > most_order:
        raise HepfitError(
            f"it interpolates between its bins in a way that hepfit does not; give it the order {most_order}"
        )
    data = part.get("_dataHist")
    if data is None:
        data = binned_data(part.field("data"))
    assert isinstance(data, FileData)
    if len(data.axes) != 1 or data.weights is None:
        raise HepfitError("hepfit takes it only with one observable; unroll it")
    references = part.get("_pdfObsList", "_depList") or data.observables
    return part.translation.formula(references[0]), Histogram(data.weights, data.axes[0], origins=())


@kind("RooHistPdf", "histogram_dist")
def histogram_density(part: Part) -> Density:
    x, histogram = stored_histogram(part, most_order=1)
    if part.get("_intOrder"):
        return _of(x, _through_centres(part, x, histogram))
    return flat_in_bins(x, histogram)


@kind("RooHistFunc", "histogram")
def histogram_function(part: Part) -> Node:
    x, histogram = stored_histogram(part, most_order=1)
    if part.get("_intOrder"):
        return _through_centres(part, x, histogram)
    return steps(x, histogram.edges.tolist(), histogram.values)


def _through_centres(part: Part, x: Node, histogram: Histogram) -> Node:
    """Straight between the bins' centres, flat from the outermost ones to the ends, and zero beyond."""
    edges, heights = np.asarray(histogram.edges), histogram.values
    if part.get("_cdfBoundaries") or not np.allclose(np.diff(edges), edges[1] - edges[0], rtol=1e-6, atol=0):
        raise HepfitError("hepfit interpolates only between even bins, and not as for a cdf; give it the order 0")
    centres = (edges[:-1] + edges[1:]) / 2
    knots = [2 * edges[0] - edges[1], edges[0], *centres, np.nextafter(edges[-1], np.inf)]
    slopes = np.diff(heights) / np.diff(centres)
    return pieces(x, knots, [np.pad(slopes, 2), np.pad(np.append(heights[0], heights), 1)])


@kind("RooParametricHist")
def parametric_histogram(part: Part) -> Distribution:
    """Each bin has a formula for its events, and so is a term of its own."""
    x, contents, edges = part.formula("x"), part.formulas("pars"), part.numbers("bins")
    if len(edges) != len(contents) + 1 or part.get("_hasMorphs"):
        raise HepfitError("it needs a content for each bin, and hepfit does not have its morphs")
    terms = []
    for index, content in enumerate(contents):
        alone = Histogram(np.arange(len(contents)) == index, edges, origins=())
        terms.append(Term(f"bin {index}", content, (flat_in_bins(x, alone),)))
    return Distribution(terms, is_extended=True)
