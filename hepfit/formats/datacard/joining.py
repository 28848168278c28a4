"""Several datacards as one, as Combine's combineCards.py joins them."""

from collections.abc import Mapping
from dataclasses import replace

from hepfit.errors import HepfitError, listing, located
from hepfit.formats.datacard.card import COUNTED, DATA, Card, CardColumn, Edit
from hepfit.formats.datacard.edits import IF_EXISTS, edit
from hepfit.model.sample import refuse_repeats


def joined(cards: Mapping[str, Card]) -> Card:
    """Each card's label names its channel, or goes before the names of its channels. Parameters are shared by name."""
    _share_edits(list(cards.values()))
    whole = Card()
    for label, card in cards.items():
        with located(f"card {label!r}"):
            _add_channels(whole, card, _channel_names(card, label))
            _add_parameters(whole, card, label)
    refuse_repeats(whole.channels, "channel")
    if whole.observed and len(whole.observed) < len(whole.channels):
        raise HepfitError("only some of the cards have an 'observation' line; give it in all, or in none")
    # A nuisance that is a shape in one card and a lnN in another has the wider range, which its first line gives.
    whole.nuisances.sort(key=lambda nuisance: nuisance.kind == "shape")
    return whole


def _share_edits(cards: list[Card]) -> None:
    """An edit that names no channel acts on the other cards too."""
    for source in cards:
        others = [card for card in cards if card is not source]
        for shared in source.global_edits:
            for card in others:
                _apply_once(card, shared)


def _apply_once(card: Card, shared: Edit) -> None:
    """Apply another card's edit, without making it one of this card's own."""
    own = list(card.global_edits)
    with located(shared.place):
        edit(card, shared.place, [*shared.words, IF_EXISTS])
    card.global_edits = own


def _channel_names(card: Card, label: str) -> dict[str, str]:
    if len(card.channels) == 1:
        return dict.fromkeys(card.channels, label)
    return {channel: f"{label}_{channel}" for channel in card.channels}


def _add_channels(whole: Card, card: Card, names: Mapping[str, str]) -> None:
    """`names` are those that the card's channels get."""
    data_columns = [CardColumn(channel, DATA) for channel in card.observed]
    columns = {column: CardColumn(names[column.channel], column.process) for column in (*card.rates, *data_columns)}
    whole.channels += names.values()
    whole.observed |= {names[channel]: count for channel, count in card.observed.items()}
    whole.statistics |= {names[channel]: statistics for channel, statistics in card.statistics.items()}
    whole.rates |= {columns[column]: rate for column, rate in card.rates.items()}
    whole.rate_parameters |= {columns[column]: scaling for column, scaling in card.rate_parameters.items()}
    for nuisance in card.nuisances:
        effects = {columns[column]: entry for column, entry in nuisance.effects.items()}
        whole.nuisances.append(replace(nuisance, effects=effects))
    for process, signal in card.is_signal.items():
        if whole.is_signal.setdefault(process, signal) != signal:
            raise HepfitError(f"{process!r} is signal in one card and background in another; rename one")
    for channel in card.channels:
        whole.shapes[CardColumn(names[channel], "*")] = COUNTED
    for column in (*card.columns_with_events(), *data_columns):
        shapes = card.shapes_of(column)
        if shapes:
            whole.shapes[columns[column]] = shapes._replace(channel=column.channel)


def _add_parameters(whole: Card, card: Card, label: str) -> None:
    for name, settings in card.constrained.items():
        with located(f"param {name!r}"):
            whole.add_param(name, settings)
    for name, settings in card.free.items():
        with located(f"rateParam {name!r}"):
            if name in card.external:
                whole.add_external(f"card {label!r}", name, settings)
            else:
                whole.add_free(f"card {label!r}", name, settings)
    for name, expression in card.expressions.items():
        with located(f"rateParam {name!r}"):
            whole.add_expression(name, expression)
    for group, members in card.groups.items():
        whole.groups.setdefault(group, []).extend(members)
    whole.imported = card.imported | whole.imported
    whole.new_names |= card.new_names
    whole.discrete |= card.discrete
    whole.flat += card.flat
    whole.frozen += card.frozen
    whole.notes += card.notes
    repeated = [name for name, count in card.nuisance_lines.items() if count > 1]
    if repeated:
        whole.notes.append(
            f"card {label!r} has {listing(repeated)} on several lines, which all count; combineCards.py keeps only "
            "the last, so its results would differ"
        )
