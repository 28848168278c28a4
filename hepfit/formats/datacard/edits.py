"""A datacard's `nuisance edit` lines. Each acts on the lines above it."""

import re
import warnings
from collections.abc import Iterable

from hepfit.errors import HepfitError, choose, suggestion
from hepfit.formats.datacard.card import FACTORS, MORPHS, Card, Column, Nuisance, checked, effect, require_words


def edit(card: Card, line: int, words: list[str]) -> None:
    action, *words = words or [""]
    if refused := next((word for word in (action, *words[5:]) if word in ("merge", "split", "addq")), None):
        raise HepfitError(f"hepfit has no {refused!r}; write its outcome into the nuisances' own lines")
    choose("edit", action, EDITS)
    optional = words[-1:] == ["ifexists"]
    try:
        EDITS[action](card, line, words[: len(words) - optional])
    except _NoMatch:
        if not optional:
            raise


class _NoMatch(HepfitError):
    """An edit found nothing to act on."""


def _matching(pattern: str, names: Iterable[str], what: str) -> set[str]:
    """The names that fit a regular expression, or * for all."""
    try:
        with warnings.catch_warnings(action="error"):
            expression = re.compile(".*" if pattern == "*" else pattern)
    except (re.error, Warning, RecursionError, OverflowError) as error:
        raise HepfitError(f"{pattern!r:.60} is no regular expression ({error}); write .* for any text") from None
    if found := {name for name in names if expression.fullmatch(name)}:
        return found
    raise _NoMatch(f"{pattern!r} matches no {what}; {suggestion(pattern, names)}")


def _columns(card: Card, process: str, channel: str) -> list[Column]:
    processes = _matching(process, card.is_signal, "process")
    channels = _matching(channel.replace("+", r"\+"), card.channels, "channel")
    if columns := [column for column in card.rates if column[0] in channels and column[1] in processes]:
        return columns
    raise _NoMatch(f"channel {channel!r} has no process {process!r}; mend the names, or add 'ifexists'")


def _nuisances(card: Card, pattern: str) -> list[Nuisance]:
    names = _matching(pattern, [nuisance.name for nuisance in card.nuisances], "nuisance")
    return [nuisance for nuisance in card.nuisances if nuisance.name in names]


def _add(card: Card, line: int, words: list[str]) -> None:
    overwrite = words[5:] == ["overwrite"]
    require_words(words, 5, 5 + overwrite, "nuisance edit add process channel name kind value [overwrite]")
    name, kind = checked(words[2]), words[3]
    choose("kind", kind, (*FACTORS, *MORPHS))
    columns, entry = _columns(card, *words[:2]), effect(words[4], kind, name)
    for earlier in (nuisance for nuisance in card.nuisances if entry and nuisance.name == name):
        for column in columns:
            if earlier.effects.pop(column, None) and not overwrite:
                raise HepfitError(f"{name!r} acts on {column[1]!r} in channel {column[0]!r} already; add 'overwrite'")
    card.nuisances.append(Nuisance(name, kind, line, dict.fromkeys(columns, entry) if entry else {}))


def _drop(card: Card, line: int, words: list[str]) -> None:
    require_words(words, 3, 3, "nuisance edit drop process channel name [ifexists]")
    for nuisance in _nuisances(card, words[2]):
        for column in _columns(card, *words[:2]):
            nuisance.effects.pop(column, None)


def _rename(card: Card, line: int, words: list[str]) -> None:
    if len(words) == 2:
        _matching(re.escape(words[0]), card.parameter_names(), "nuisance")
        if words[0] != words[1]:
            card.rename(words[0], checked(words[1]))
        return
    require_words(words, 4, 4, "nuisance edit rename [process channel] old new [ifexists]")
    columns = _columns(card, *words[:2])
    for old in _nuisances(card, re.escape(words[2])):
        moved = {column: old.effects.pop(column) for column in columns if column in old.effects}
        card.nuisances.append(Nuisance(checked(words[3]), old.kind, line, moved, old.count))


def _change_kind(card: Card, line: int, words: list[str]) -> None:
    require_words(words, 2, 2, "nuisance edit changepdf name kind")
    for nuisance in _nuisances(card, words[0]):
        if not any(nuisance.kind in family and words[1] in family for family in (FACTORS, MORPHS)):
            raise HepfitError(f"a {nuisance.kind} cannot become a {words[1]}; rewrite line {nuisance.line}")
        nuisance.kind = words[1]


def _freeze(card: Card, line: int, words: list[str]) -> None:
    require_words(words, 1, 1, "nuisance edit freeze name [ifexists]")
    card.frozen += sorted(_matching(words[0], card.parameter_names(), "parameter"))


EDITS = {"add": _add, "drop": _drop, "rename": _rename, "changepdf": _change_kind, "freeze": _freeze}
