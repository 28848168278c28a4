"""One column of a datacard as a sample."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from hepfit.errors import HepfitError, located
from hepfit.formats.datacard.card import GAMMAS, LINEAR, MORPHS, Card, Column, Nuisance
from hepfit.formats.datacard.morphing import Morphed, Morphing
from hepfit.formats.datacard.templates import Templates
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import Formula, LogNormal, Modifier, NormFactor
from hepfit.model.sample import Sample


def sample_of(
    card: Card, column: Column, templates: Templates, formulas: Mapping[str, str], strength: str | None
) -> Sample | None:
    """`None` for a process whose rate is zero. `strength` names the parameter that scales a signal."""
    acting = [nuisance for nuisance in card.nuisances if column in nuisance.effects]
    counted = [nuisance for nuisance in acting if nuisance.kind == "gmN"]
    if not card.rates[column].value and not counted:
        return None
    template, rate = _template(card, column, templates)
    names = [strength] if strength else []
    names += card.rate_parameters.get(column, ())
    factors = [formulas[name] for name in names if name in formulas]
    names = [name for name in names if name not in formulas]
    if counted:
        rate, count = _control_region(counted, column, rate)
        if count > 1:
            factors.append(f"(1/{count:.0f})")

    morphing, norms = [], []
    for nuisance in acting:
        entry = nuisance.effects[column]
        if nuisance.kind in GAMMAS:
            names.append(nuisance.name)
        elif nuisance.kind in LINEAR:
            factors.append(f"(1 + {entry.value!r} * {nuisance.name})")
        elif nuisance.kind in MORPHS and (not nuisance.kind.endswith("?") or templates.has(column, entry.systematic)):
            morphing.append(nuisance)
        else:
            norms.append(LogNormal(nuisance.name, *entry.factors))

    if template is None:
        if morphing:
            with located(f"{morphing[0].place}: {morphing[0].kind} {morphing[0].name!r}"):
                raise HepfitError("no 'shapes' line names its varied histograms; add one, or use lnN")
        shape = Morphed(Histogram([rate]), [], [])
    else:
        if rate < 0 and morphing and column[0] not in card.statistics:  # a morph cannot go below zero
            factors.append("(-1)")
            rate = -rate
        shape = Morphing(card, templates, column, morphing).morphed(template, rate)
    modifiers: list[Modifier] = [NormFactor(name) for name in names]
    if factors:
        modifiers.append(Formula("*".join(factors)))
    return Sample(column[1], shape.nominal, [*modifiers, *_one_of_each([*shape.norms, *norms]), *shape.morphs])


def _template(card: Card, column: Column, templates: Templates) -> tuple[Histogram | None, float]:
    """The nominal histogram, unless events are only counted, and the rate."""
    place, rate = card.rates[column]
    subject = f"{place}: {column[1]!r} in channel {column[0]!r}"
    if not card.shapes_of(column):
        if rate == -1:
            card.notes.append(f"{subject} has no histogram, so its rate is minus one event, as in Combine")
        return None, rate
    template = templates.histogram(column)
    total = float(template.values.sum())
    if rate == -1:
        return template, total
    if rate > 0 and abs(total - rate) > 0.01 * max(rate, 1):
        raise HepfitError(
            f"{place}: its rate is {rate:g}, but {template.source} holds {total:g}; mend the rate, or write -1"
        )
    if rate < 0 < total and column[0] in card.statistics:
        card.notes.append(f"{subject} is positive: under autoMCStats the rate {rate:g} has no effect, as in Combine")
    return template, rate


def _control_region(lines: Sequence[Nuisance], column: Column, rate: float) -> tuple[float, float]:
    """The rate that a gmN gives the process, and its count. Without events, the rate is that of one."""
    with located(f"{lines[0].place}: gmN {lines[0].name!r}"):
        if len(lines) > 1:
            raise HepfitError("the process has more than one gmN; keep one")
        weight, count = lines[0].effects[column].value, lines[0].count
        if abs(weight * count - rate) > max(0.05 * max(rate, 1), weight):
            raise HepfitError(f"{count:g} events of weight {weight:g} do not give the rate {rate:g}; mend either")
    return weight * max(count, 1), count


def _one_of_each(norms: Iterable[LogNormal]) -> list[LogNormal]:
    """Log-normals of one name multiply, since the interpolation is linear in their logarithms."""
    by_name: dict[str, LogNormal] = {}
    for norm in norms:
        earlier = by_name.get(norm.name)
        by_name[norm.name] = replace(norm, hi=earlier.hi * norm.hi, lo=earlier.lo * norm.lo) if earlier else norm
    return [norm for norm in by_name.values() if (norm.hi, norm.lo) != (1, 1)]
