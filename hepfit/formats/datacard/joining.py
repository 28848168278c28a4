"""Several datacards as one, as Combine's combineCards.py joins them."""

from collections.abc import Mapping
from dataclasses import replace

from hepfit.errors import HepfitError, listing, located
from hepfit.formats.datacard.card import COUNTED, Card, Column
from hepfit.formats.datacard.edits import IF_EXISTS, edit
from hepfit.formats.datacard.templates import DATA
from hepfit.model.sample import refuse_repeats


def joined(cards: Mapping[str, Card]) -> Card:
    """Each card's label names its channel, or goes before the names of its channels. Parameters are shared by name."""
    for source in cards.values():
        for place, words in list(source.global_edits):
            for other in cards.values():
                if other is not source:
                    with located(place):
                        _apply_once(other, place, words)
    whole = Card()
    for label, card in cards.items():
        names = {channel: f"{label}_{channel}" for channel in card.channels}
        if len(card.channels) == 1:
            names = {card.channels[0]: label}
        with located(f"card {label!r}"):
            _add_channels(whole, card, names)
            _add_parameters(whole, card, label)
    refuse_repeats(whole.channels, "channel")
    if whole.observed and len(whole.observed) < len(whole.channels):
        raise HepfitError("only some of the cards have an 'observation' line; give it in all, or in none")
    # A nuisance that is a shape in one card and a lnN in another has the wider range, which its first line gives.
    whole.nuisances.sort(key=lambda nuisance: nuisance.kind == "shape")
    return whole


def _apply_once(card: Card, place: str, words: list[str]) -> None:
    """Apply another card's edit, without making it one of this card's own."""
    own = list(card.global_edits)
    edit(card, place, [*words, IF_EXISTS])
    card.global_edits = own


def _add_channels(whole: Card, card: Card, names: Mapping[str, str]) -> None:
    def moved(column: Column) -> Column:
        return names[column[0]], column[1]

    whole.channels += names.values()
    whole.observed |= {names[channel]: count for channel, count in card.observed.items()}
    whole.statistics |= {names[channel]: statistics for channel, statistics in card.statistics.items()}
    whole.rates |= {moved(column): rate for column, rate in card.rates.items()}
    whole.rate_parameters |= {moved(column): scaling for column, scaling in card.rate_parameters.items()}
    for nuisance in card.nuisances:
        whole.nuisances.append(replace(nuisance, effects={moved(c): e for c, e in nuisance.effects.items()}))
    for process, signal in card.is_signal.items():
        if whole.is_signal.setdefault(process, signal) != signal:
            raise HepfitError(f"{process!r} is signal in one card and background in another; rename one")
    used = [column for column, rate in card.rates.items() if rate.value]
    for channel in card.channels:
        whole.shapes[names[channel], "*"] = COUNTED
    for column in (*used, *((channel, DATA) for channel in card.observed)):
        shapes = card.shapes_of(column)
        if shapes:
            whole.shapes[moved(column)] = shapes._replace(channel=column[0])


def _add_parameters(whole: Card, card: Card, label: str) -> None:
    for name, settings in card.constrained.items():
        with located(f"param {name!r}"):
            whole.add_param(name, settings)
    for name, settings in card.free.items():
        with located(f"rateParam {name!r}"):
            add = whole.add_external if name in card.external else whole.add_free
            add(f"card {label!r}", name, settings)
    for name, expression in card.expressions.items():
        with located(f"rateParam {name!r}"):
            whole.add_expression(name, expression)
    for group, members in card.groups.items():
        whole.groups.setdefault(group, []).extend(members)
    whole.flat += card.flat
    whole.frozen += card.frozen
    whole.notes += card.notes
    repeated = [name for name, count in card.nuisance_lines.items() if count > 1]
    if repeated:
        whole.notes.append(
            f"card {label!r} has {listing(repeated)} on several lines, which all count; combineCards.py keeps only "
            "the last, so its results would differ"
        )
