"""One column of a datacard as a sample."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from hepfit.errors import HepfitError, located
from hepfit.formats.datacard.card import FROM_HISTOGRAM, GAMMAS, LINEAR, MORPHS, Card, CardColumn, Nuisance
from hepfit.formats.datacard.morphing import Interpolation, Morphed
from hepfit.formats.datacard.templates import CardTemplates
from hepfit.formula import tree
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import Formula, LogNormal, Modifier, NormFactor
from hepfit.model.sample import Sample

RATE_TOLERANCE = 0.01
"""By what fraction a histogram's total may differ from the rate, as in Combine."""
CONTROL_TOLERANCE = 0.05
"""The same for a gmN's count times its weight."""


def sample_of(
    card: Card, column: CardColumn, templates: CardTemplates, formulas: Mapping[str, tree.Node], strength: str | None
) -> Sample | None:
    """`None` for a process whose rate is zero. `strength` names the parameter that scales a signal."""
    acting = [nuisance for nuisance in card.nuisances if column in nuisance.effects]
    counted = [nuisance for nuisance in acting if nuisance.kind == "gmN"]
    if not card.rates[column].value and not counted:
        return None
    template, rate = _template(card, column, templates)
    scaling = [strength] if strength else []
    scaling += card.rate_parameters.get(column, [])
    free_factors = [name for name in scaling if name not in formulas]
    factors = [formulas[name] for name in scaling if name in formulas]
    if counted:
        rate, count = _control_region(counted, column, rate)
        if count > 1:
            factors.append(1 / tree.constant(count))

    morphing, norms = [], []
    for nuisance in acting:
        entry = nuisance.effects[column]
        if nuisance.kind in GAMMAS:
            free_factors.append(nuisance.name)
        elif nuisance.kind in LINEAR:
            factors.append(tree.constant(1) + tree.constant(entry.value) * tree.name(nuisance.name))
        elif _morphs(nuisance, column, templates):
            morphing.append(nuisance)
        else:
            norms.append(LogNormal(nuisance.name, *entry.factors))

    if template is None:
        if morphing:
            first = morphing[0]
            with located(f"{first.place}: {first.kind} {first.name!r}"):
                if templates.is_pdf(column):
                    raise HepfitError("hepfit does not morph between pdfs; let the pdf depend on a `param`")
                raise HepfitError("no 'shapes' line names its varied histograms; add one, or use lnN")
        shape = Morphed(Histogram([rate]), [], [])
    else:
        if rate < 0 and morphing and column.channel not in card.statistics:  # a morph cannot go below zero
            factors.append(tree.constant(-1))
            rate = -rate
        shape = Interpolation(card, templates, column, morphing).morphed(template, rate)

    modifiers: list[Modifier] = [NormFactor(name) for name in free_factors]
    if factors:
        modifiers.append(Formula.of(tree.paired("multiply", factors)))
    modifiers += _one_of_each([*shape.norms, *norms])
    modifiers += shape.morphs
    return Sample(column.process, shape.nominal, modifiers)


def _morphs(nuisance: Nuisance, column: CardColumn, templates: CardTemplates) -> bool:
    """Whether a line morphs this column. A kind with a ? does so only where it finds histograms."""
    if nuisance.kind not in MORPHS:
        return False
    if nuisance.kind.endswith("?"):
        return templates.has(column, nuisance.effects[column].systematic)
    return True


def _template(card: Card, column: CardColumn, templates: CardTemplates) -> tuple[Histogram | None, float]:
    """The nominal histogram, unless events are only counted, and the rate."""
    place, rate = card.rates[column]
    subject = f"{place}: {column.process!r} in channel {column.channel!r}"
    if templates.is_pdf(column):
        if rate == FROM_HISTOGRAM:
            raise HepfitError(f"{place}: a pdf has no total to take for its rate; give one, such as 1")
        return None, rate
    if not card.shapes_of(column):
        if rate == FROM_HISTOGRAM:
            card.notes.append(f"{subject} has no histogram, so its rate is minus one event, as in Combine")
        return None, rate
    template = templates.histogram(column)
    total = float(template.values.sum())
    if rate == FROM_HISTOGRAM:
        return template, total
    if rate > 0 and abs(total - rate) > RATE_TOLERANCE * max(rate, 1):
        raise HepfitError(
            f"{place}: its rate is {rate:g}, but {template.source} holds {total:g}; mend the rate, or write -1"
        )
    if rate < 0 < total and column.channel in card.statistics:
        card.notes.append(f"{subject} is positive: under autoMCStats the rate {rate:g} has no effect, as in Combine")
    return template, rate


def _control_region(lines: Sequence[Nuisance], column: CardColumn, rate: float) -> tuple[float, float]:
    """The rate that a gmN gives the process, and its count. Without events, the rate is that of one."""
    line, *others = lines
    with located(f"{line.place}: gmN {line.name!r}"):
        if others:
            raise HepfitError("the process has more than one gmN; keep one")
        weight, count = line.effects[column].value, line.count
        if abs(weight * count - rate) > max(CONTROL_TOLERANCE * max(rate, 1), weight):
            raise HepfitError(f"{count:g} events of weight {weight:g} do not give the rate {rate:g}; mend either")
    return weight * max(count, 1), count


def _one_of_each(norms: Iterable[LogNormal]) -> list[LogNormal]:
    """Log-normals of one name multiply, since the interpolation is linear in their logarithms."""
    by_name: dict[str, LogNormal] = {}
    for norm in norms:
        earlier = by_name.get(norm.name)
        if earlier:
            norm = replace(norm, hi=earlier.hi * norm.hi, lo=earlier.lo * norm.lo)
        by_name[norm.name] = norm
    return [norm for norm in by_name.values() if (norm.hi, norm.lo) != (1, 1)]
