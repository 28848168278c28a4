"""One column of a datacard as a sample, with Combine's interpolation."""

from collections.abc import Mapping

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.formats.datacard.card import MORPHS, Card, Column, Nuisance
from hepfit.formats.datacard.templates import Templates
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import Formula, LogNormal, Modifier, Morph, NormFactor
from hepfit.model.sample import Sample
from hepfit.results import Array

NEGLIGIBLE = 1e-3
"""Combine leaves out a variation's change of the total where it is less than this, both up and down."""


def sample_of(
    card: Card, column: Column, templates: Templates, formulas: Mapping[str, str], strength: str | None
) -> Sample | None:
    """`None` for a process whose rate is zero."""
    acting = [nuisance for nuisance in card.nuisances if column in nuisance.effects]
    counted = [nuisance for nuisance in acting if nuisance.kind == "gmN"]
    if not card.rates[column] and not counted:
        return None
    template, rate = _template(card, column, templates)
    names = [*([strength] if strength else []), *card.rate_parameters.get(column, ())]
    modifiers: list[Modifier] = [NormFactor(name) for name in names if name not in formulas]
    factors = [formulas[name] for name in names if name in formulas]
    for nuisance in counted:
        with located(f"line {nuisance.line}: gmN {nuisance.name!r}"):
            weight, count = nuisance.effects[column].value, nuisance.count
            if len(counted) > 1:
                raise HepfitError("the process has more than one gmN; keep one")
            if abs(weight * count - rate) > max(0.05 * max(rate, 1), weight):
                raise HepfitError(f"{count:g} events of weight {weight:g} do not give the rate {rate:g}; mend either")
        rate = weight * max(count, 1)
        modifiers.append(NormFactor(nuisance.name))
        factors += [f"(1/{count:.0f})"] if count > 1 else []
    if factors:
        modifiers.append(Formula("*".join(factors)))

    morphing = [
        nuisance
        for nuisance in acting
        if nuisance.kind in MORPHS
        and (not nuisance.kind.endswith("?") or templates.has(column, nuisance.effects[column].systematic))
    ]
    nominal, morphs, norms = _morphed(card, column, templates, template, rate, morphing)
    for nuisance in (n for n in acting if not any(n is other for other in (*counted, *morphing))):
        value, down, _ = nuisance.effects[column]
        hi, lo = norms.get(nuisance.name, (1.0, 1.0))  # the logarithms of factors of one name add up
        norms[nuisance.name] = hi * value, lo * (down or 1 / value)
    modifiers += [LogNormal(name, hi, lo) for name, (hi, lo) in norms.items() if (hi, lo) != (1, 1)]
    return Sample(column[1], nominal, [*modifiers, *morphs])


def _template(card: Card, column: Column, templates: Templates) -> tuple[Histogram, float]:
    """The nominal histogram, which for counting is one bin, and the rate."""
    rate = card.rates[column]
    if not templates.line_of(column):
        if rate < 0:
            raise HepfitError(f"line {card.rate_line}: a rate of -1 needs a histogram; give the rate, or 'shapes'")
        return Histogram([1.0]), rate
    template = templates.histogram(column)
    total = float(template.values.sum())
    if total <= 0:
        raise HepfitError(f"{template.source} has a total of {total:g}; set its rate to 0 to leave it out")
    if rate > 0 and abs(total - rate) > 0.01 * max(rate, 1):
        raise HepfitError(
            f"line {card.rate_line}: its rate is {rate:g}, but {template.source} holds {total:g}; "
            "mend the rate, or write -1"
        )
    return template, total if rate < 0 else rate


def _morphed(
    card: Card, column: Column, templates: Templates, template: Histogram, rate: float, morphing: list[Nuisance]
) -> tuple[Histogram, list[Morph], dict[str, tuple[float, float]]]:
    """The nominal histogram, its morphs, and the factors by which they change its total.

    A channel with autoMCStats takes its templates as they are. Elsewhere a template is scaled to the rate, and
    scaled back to it after morphing.
    """
    statistics = card.statistics.get(column[0]) if templates.line_of(column) else None
    separate = not statistics or statistics.separate_norms
    logarithmic = any("N" in nuisance.kind for nuisance in morphing)
    values = template.values
    if (values < 0).any():
        card.notes.append(f"the negative bins of {template.source} count as zero, as in Combine")
    kept = values if morphing and not logarithmic else np.maximum(values, 0)  # a linear morph is floored afterwards
    scale = 1.0 if statistics else rate / kept.sum()
    smallest = min([1.0, *(nuisance.effects[column].value for nuisance in morphing)])

    def varied(name: str, size: float) -> tuple[Array, float]:
        """The bins at one sigma, and the factor on the total. `size` is the part of the variation that one sigma is."""
        histogram = templates.histogram(column, name)
        with located(histogram.source):
            histogram.require_edges(template.edges)
            if (ratio := float(histogram.values.sum() / values.sum())) <= 0:
                raise HepfitError("its total must be positive; mend it, or write - for this process")
        end = histogram.values / ratio if separate else histogram.values
        if logarithmic:
            return scale * kept * np.divide(
                end, kept, out=np.ones(len(kept)), where=(end > 0) & (kept > 0)
            ) ** size, ratio
        return scale * (kept + size * (end - kept)), ratio

    morphs, norms = [], {}
    for nuisance in morphing:
        size, down, systematic = nuisance.effects[column]
        with located(f"line {nuisance.line}: {nuisance.kind} {nuisance.name!r}"):
            if ("N" in nuisance.kind) != logarithmic:
                raise HepfitError("the process has both shape and shapeN; make them all alike")
            if down is not None:
                raise HepfitError("it has histograms, so its entry is their scale; give one number, such as 1")
            (hi, rise), (lo, fall) = varied(f"{systematic}Up", size), varied(f"{systematic}Down", size)
        morphs.append(Morph(nuisance.name, hi, lo, logarithmic, smallest / size, normalised=not statistics))
        if separate and max(abs(rise - 1), abs(fall - 1)) >= NEGLIGIBLE:
            norms[nuisance.name] = float(np.power(rise, size)), float(np.power(fall, size))
    variances = None if template.variances is None else scale**2 * template.variances
    return Histogram(scale * kept, template.edges, variances, template.label, source=template.source), morphs, norms
