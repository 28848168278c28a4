"""Densities that are made of others: sums, products, convolutions and choices."""

from dataclasses import replace

from hepfit.errors import HepfitError
from hepfit.formats.roofit.distributions import ONE, Density, Distribution, Term, all_constraints, joint, mixture
from hepfit.formats.roofit.functions import summed
from hepfit.formats.roofit.translation import Part, kind
from hepfit.formula import tree
from hepfit.model.convolution import convolution, gaussian_shifts
from hepfit.model.landmarks import written_features
from hepfit.model.modifiers import Choice

GAUSSIANS = ("RooGaussian", "gaussian_dist", "normal_dist", "RooGaussModel", "gauss_model_function")


@kind("RooAddPdf", "mixture_dist", "RooAddModel", "mixture_model")
def added(part: Part) -> Distribution:
    """Its coefficients are numbers of events; or fractions, of which the last may be left out; or there are none."""
    parts = part.distributions("summands", "_pdfList")
    weights = part.formulas("coefficients", "_coefList") if part.get("coefficients", "_coefList") else []
    if part.get("_refCoefRangeName") or not parts:
        raise HepfitError("it needs summands, and coefficients that are for the whole range")
    if not weights and all(each.is_extended for each in parts):
        return Distribution([term for each in parts for term in each.terms], True, all_constraints(parts))
    if len(weights) == len(parts) - 1:
        return mixture(parts, [*weights, 1 - summed(weights)], is_extended=False)
    if len(weights) != len(parts):
        raise HepfitError(f"it has {len(weights)} coefficients for {len(parts)} summands; give as many, or one fewer")
    with_yields = mixture(parts, weights, is_extended=True)
    if part.get("_recursive"):
        return replace(with_yields, is_extended=False)
    if part.get("extended") is False:
        return replace(with_yields.with_yield(ONE), is_extended=False)
    return with_yields


@kind("RooExtendPdf", "extend_pdf", "rate_extended_dist")
def extended(part: Part) -> Distribution:
    if part.get("_rangeName"):
        raise HepfitError("its number of events is for a part of the range, which hepfit does not have")
    return part.distribution("pdf", "_pdf", "distribution").with_yield(part.formula("norm", "_n", "rate"))


@kind("RooProdPdf", "product_dist")
def multiplied(part: Part) -> Distribution:
    """ROOT says which factors are conditional. In HS3, one that has an `x` of its own is."""
    factors = part.distributions("factors", "_pdfList")
    conditions = part.get("_pdfNSetList")
    for index, factor in enumerate(factors):
        given = set(part.ranges)
        if conditions is None:
            variables = {density.variable for term in factor.terms for density in term.densities}
            given = set() if None in variables else given - variables
        elif index >= len(conditions) or not conditions[index]["names"]:
            given = set()
        elif conditions[index]["are_given"]:
            given &= set(conditions[index]["names"])
        else:
            given -= set(conditions[index]["names"])
        factors[index] = factor.given(given)
    return joint(part.name, factors, part.ranges)


@kind("RooEffProd", "efficiency_product_pdf_dist")
def with_efficiency(part: Part) -> Density:
    density = part.distribution("pdf", "_pdf").as_one_density(part.ranges)
    return Density(density.formula * part.formula("eff", "_eff"), density.variable, has_threshold=True)


@kind("RooFFTConvPdf", "fft_conv_pdf", "RooNumConvPdf")
def convolved(part: Part) -> Density:
    """The true integral, which ROOT's transform approximates. The first density goes on beyond the range."""
    x = part.formula("conv_var", "_x", "_origVar")
    if part.get("conv_func", "_xprime") or part.get("_shift1") or x.value not in part.ranges:
        raise HepfitError(
            "hepfit has only a plain convolution in an observable, with no shift and no change of variable"
        )
    lower, upper = part.range_of(x)
    names = [part.field("pdf1", "_pdf1", "_origPdf"), part.field("pdf2", "_pdf2", "_origModel")]
    physics, resolution = (part.translation.distribution(name).as_one_density(part.ranges) for name in names)
    shifts = [tree.constant(end) for end in (lower - upper, 0, upper - lower)]
    model = part.translation.part(names[1])
    if model.kind in GAUSSIANS and model.formula("x") == x:
        shifts = gaussian_shifts(model.formula("mean"), model.formula("sigma"))
    features = written_features(physics.formula.renamed({"x": x.value, x.value: "x"}))
    features = [feature.renamed({x.value: "x"}) for feature in features]
    return Density(convolution(x.value, physics.formula, resolution.formula, features, shifts), x.value)


@kind("RooBinSamplingPdf", "binsampling", "binsampling_dist")
def integrated_over_bins(part: Part) -> Distribution:
    inner = part.distribution("pdf", "_pdf")
    return replace(inner, terms=[replace(term, is_integrated=True) for term in inner.terms])


@kind("RooMultiPdf")
def one_of_several(part: Part) -> Distribution:
    """An index chooses the density. Each has a penalty, which is stored as its number of parameters."""
    alternatives, index = part.distributions("c"), part.formula("x")
    penalties = [2 * part.number("cFactor") * part.translation.value(count) for count in part.formulas("corr")]
    if index.operation != "name" or len(penalties) != len(alternatives):
        raise HepfitError("it needs a category for its index, and a correction for each density")
    terms: list[Term] = []
    for value, alternative in enumerate(alternatives):
        for position, term in enumerate(alternative.with_yield(ONE).terms):
            choice = Choice(index.value, value, 0.0 if position else penalties[value])
            terms.append(replace(term, modifiers=(*term.modifiers, choice)))
    return Distribution(terms, constraints=all_constraints(alternatives))
