"""HistFactory's channels in a RooWorkspace: sums of products of histograms and factors."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formats.roofit.densities import stored_histogram
from hepfit.formats.roofit.distributions import ONE, Density, Distribution, Term
from hepfit.formats.roofit.functions import POLYNOMIAL_AND_EXPONENTIAL, multiplied, summed, variations_of
from hepfit.formats.roofit.translation import Part, kind
from hepfit.formula.tree import Node
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import HistoSys, Modifier, NamedFactors, NormSys, floored_like_root
from hepfit.results import Array

HISTOGRAM, MORPHED = "RooHistFunc", "PiecewiseInterpolation"
MOST_FACTORS = 10_000


@kind("RooRealSumPdf", "weighted_sum_dist")
def weighted_sum(part: Part) -> Distribution:
    functions, coefficients = part.items("samples", "_funcList"), part.items("coefficients", "_coefList")
    is_extended = bool(part.get("extended", "_extended"))
    if len(functions) == len(coefficients) and is_extended:
        products = [list(_factors(part, pair)) for pair in zip(functions, coefficients, strict=True)]
        if all(any(_kind_of(part, factor) in (HISTOGRAM, MORPHED) for factor in each) for each in products):
            names = [_sample_name(str(function), part.name) for function in functions]
            return Distribution([_template(part, *each) for each in zip(names, products, strict=True)], True)

    weights = part.formulas("coefficients", "_coefList")
    if len(weights) == len(functions) - 1:
        weights.append(1 - summed(weights))
    if len(weights) != len(functions):
        raise HepfitError("it needs a coefficient for each function, or one fewer")
    terms = zip(weights, part.formulas("samples", "_funcList"), strict=True)
    density = Density(summed([weight * function for weight, function in terms]))
    if is_extended:
        raise HepfitError("hepfit takes it with a number of events only as a sum of histograms; extend it by a yield")
    return Distribution([Term(part.name, densities=(density,))])


def _sample_name(function: str, pdf: str) -> str:
    """HistFactory writes the channel's name, and more, after the sample's."""
    found = re.fullmatch(rf"(?:L_x_)?(.+)_{re.escape(pdf.removesuffix('_model'))}_.*", function)
    return found[1] if found else function


def _kind_of(part: Part, reference: object) -> str | None:
    if not isinstance(reference, str) or part.translation.graph.variable(reference) is not None:
        return None
    return part.translation.part(reference).kind


def _factors(part: Part, references: tuple[object, ...]) -> Iterator[object]:
    """With every product taken apart."""
    pending = list(references)
    for _ in range(MOST_FACTORS):
        if not pending:
            return
        reference = pending.pop(0)
        if _kind_of(part, reference) == "RooProduct":
            pending[:0] = part.translation.part(reference).items("_compRSet")
        else:
            yield reference
    raise HepfitError(f"a sample is a product of over {MOST_FACTORS:,} factors, or of itself")


@dataclass
class _Product:
    """The factors of one sample, as they are met."""

    observable: Node | None = None
    histogram: Histogram | None = None
    is_per_width: bool = False
    is_floored: bool = False
    modifiers: list[Modifier] = field(default_factory=list)
    formulas: list[Node] = field(default_factory=list)

    def add(self, part: Part) -> None:
        if part.kind in (HISTOGRAM, MORPHED):
            self._add_histogram(part)
        elif part.kind == "RooBinWidthFunction" and part.field("_divideByBinWidth") and not self.is_per_width:
            self.is_per_width = True
        elif part.kind == "ParamHistFunc":
            self.modifiers.append(NamedFactors(part.name, tuple(map(_parameter, part.formulas("_paramSet")))))
        else:
            self._add_normsys(part)

    def _add_histogram(self, part: Part) -> None:
        if self.histogram is not None:
            raise HepfitError("a sample has two histograms for factors; multiply them into one")
        nominal = part if part.kind == HISTOGRAM else part.translation.part(part.field("_nominal"))
        self.observable, self.histogram = stored_histogram(nominal)
        if part.kind == HISTOGRAM:
            return
        if np.any(part.numbers("_interpCode") != 4):
            raise HepfitError("hepfit has only its interpolation code 4")
        self.is_floored = bool(part.get("_positiveDefinite"))
        parameters, highs, lows = part.formulas("_paramSet"), part.items("_highSet"), part.items("_lowSet")
        if not len(parameters) == len(highs) == len(lows):
            raise HepfitError("it needs a high and a low histogram for each parameter")
        for parameter, *sides in zip(parameters, highs, lows, strict=True):
            high, low = (stored_histogram(part.translation.part(side))[1].values for side in sides)
            self.modifiers.append(HistoSys(_parameter(parameter), high, low, origins=()))

    def _add_normsys(self, part: Part) -> None:
        nominal = part.number("_nominal")
        self.formulas.append(part.formula("_nominal"))
        for parameter, high, low, _ in variations_of(part):
            self.modifiers.append(NormSys(_parameter(parameter), high / nominal, low / nominal))

    def term(self, name: str) -> Term:
        """RooFit's is a density, which each bin's width multiplies."""
        assert self.histogram is not None
        assert self.observable is not None
        widths: Array | float = 1.0 if self.is_per_width else np.diff(self.histogram.edges)
        modifiers: list[Modifier] = []
        for modifier in self.modifiers:
            if isinstance(modifier, HistoSys):
                attached = modifier.attached(self.histogram)
                modifier = replace(attached, hi=attached.hi * widths, lo=attached.lo * widths)
            modifiers.append(modifier)
        template = replace(self.histogram, values=self.histogram.values * widths)
        if self.is_floored:
            modifiers = floored_like_root(modifiers, template.values)
        flat = Density(ONE, self.observable.value)
        return Term(name, multiplied(self.formulas), (flat,), tuple(modifiers), template)


def _template(part: Part, name: str, references: list[object]) -> Term:
    product, translation = _Product(), part.translation
    for reference in references:
        class_name = _kind_of(part, reference) or ""
        if class_name in (HISTOGRAM, MORPHED, "RooBinWidthFunction", "ParamHistFunc") or (
            class_name.endswith("FlexibleInterpVar") and _is_normsys(translation.part(reference))
        ):
            factor = translation.part(reference)
            with translation.inside(factor):
                product.add(factor)
            continue
        formula = translation.formula(reference)
        if not part.ranges.keys().isdisjoint(formula.names()):
            raise HepfitError(f"its factor {reference!r} depends on the observable, and is no histogram")
        product.formulas.append(formula)
    return product.term(name)


def _is_normsys(part: Part) -> bool:
    """Whether each variation is one that the kernels have. Any other becomes a formula."""
    with part.translation.inside(part):
        variations = variations_of(part)
        names = {parameter.value for parameter, *_ in variations if parameter.operation == "name"}
        is_usual = all(code in POLYNOMIAL_AND_EXPONENTIAL and min(high, low) > 0 for _, high, low, code in variations)
        return is_usual and len(names) == len(variations) and part.number("_nominal") > 0


def _parameter(formula: Node) -> str:
    if formula.operation != "name":
        raise HepfitError("each of its parameters must be a variable, and no function or number")
    return str(formula.value)
