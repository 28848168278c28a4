"""A datacard's `nuisance edit` lines. Each acts on the lines above it."""

import math
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace

from hepfit.errors import HepfitError, choose, listing, suggestion
from hepfit.formats.datacard.card import LINEAR, LOG_NORMALS, MORPHS, Card, CardColumn, Edit, Effect, Nuisance
from hepfit.formats.datacard.words import checked, effect, require_words

IF_EXISTS = "ifexists"
LARGEST_EXPONENT = 100
"""The largest entry of a trG or a unif that can become a log-normal's."""


class NoMatch(HepfitError):
    """An edit found nothing to act on."""


def edit(card: Card, place: str, words: list[str]) -> None:
    """An edit that matches nothing is an error where it is one in Combine, and otherwise leaves a note."""
    arguments = [word for word in words if word != IF_EXISTS]
    action = arguments.pop(0) if arguments else ""
    choose("edit", action, EDITS)
    if _names_no_channel(action, arguments):
        card.global_edits.append(Edit(place, [action, *arguments]))
    try:
        EDITS[action](card, place, arguments)
    except NoMatch as error:
        if IF_EXISTS in words:
            return
        if not _may_match_nothing(action, arguments):
            raise
        card.notes.append(f"{place}: the edit changes nothing, since {error}")


def _names_no_channel(action: str, arguments: list[str]) -> bool:
    if action == "rename":
        return len(arguments) == 2
    return action in ("freeze", "changepdf")


def _may_match_nothing(action: str, arguments: list[str]) -> bool:
    """Whether Combine lets the edit pass when it finds nothing to act on."""
    if action in ("drop", "merge", "split", "flip"):
        _process, channel, *_ = arguments
        return channel == "*"
    return action in ("add", "changepdf")


def _matching(what: str, pattern: str, names: Collection[str]) -> set[str]:
    """The names that fit a regular expression, or * for all."""
    try:
        with warnings.catch_warnings(action="error"):
            expression = re.compile(".*" if pattern == "*" else pattern)
    except (re.error, Warning, RecursionError, OverflowError) as error:
        raise HepfitError(f"{pattern!r:.60} is no regular expression ({error}); write .* for any text") from None
    found = {name for name in names if expression.fullmatch(name)}
    if not found:
        raise NoMatch(f"{pattern!r} matches no {what}; {suggestion(pattern, names)}")
    return found


def _columns(card: Card, process: str, channel: str) -> list[CardColumn]:
    processes = _matching("process", process, card.is_signal)
    channels = _matching("channel", channel.replace("+", r"\+"), card.channels)
    columns = [column for column in card.rates if column.channel in channels and column.process in processes]
    if not columns:
        raise NoMatch(f"channel {channel!r} has no process {process!r}; mend the names, or add {IF_EXISTS!r}")
    return columns


def _nuisances(card: Card, pattern: str) -> list[Nuisance]:
    names = _matching("nuisance", pattern, [nuisance.name for nuisance in card.nuisances])
    return [nuisance for nuisance in card.nuisances if nuisance.name in names]


def _entries(card: Card, process: str, channel: str, name: str) -> Iterator[tuple[Nuisance, CardColumn]]:
    """Where the nuisances that match have an effect on the columns that match."""
    columns = _columns(card, process, channel)
    for nuisance in _nuisances(card, name):
        for column in columns:
            if column in nuisance.effects:
                yield nuisance, column


def _require_log_normal(kind: str, action: str) -> None:
    if kind not in LOG_NORMALS:
        raise HepfitError(f"{action} acts on lnN and lnU, not on {kind}; write its outcome into the nuisance's line")


def _line_for(card: Card, place: str, name: str, kind: str) -> Nuisance:
    """The last line of this name and kind, or a new one."""
    for nuisance in reversed(card.nuisances):
        if nuisance.name == name and nuisance.kind == kind:
            return nuisance
    nuisance = Nuisance(checked(name), kind, place, {})
    card.nuisances.append(nuisance)
    return nuisance


def _in_quadrature(first: Effect, second: Effect) -> Effect:
    up, down = map(_factors_in_quadrature, first.factors, second.factors)
    if first.down is None and second.down is None:
        return first._replace(value=up)
    return first._replace(value=up, down=down)


def _factors_in_quadrature(a: float, b: float) -> float:
    """The factor whose logarithm is the root of the summed squares of theirs, with their sign."""
    log_a, log_b = math.log(a), math.log(b)
    if log_a * log_b < 0:
        raise HepfitError(f"{a:g} and {b:g} go opposite ways, so they cannot be added in quadrature; flip one")
    return math.exp(math.copysign(math.hypot(log_a, log_b), log_a + log_b))


def _put(nuisance: Nuisance, column: CardColumn, entry: Effect, option: str) -> None:
    """Give a column its entry. The option says what becomes of one that it has."""
    if column in nuisance.effects and option == "addq":
        _require_log_normal(nuisance.kind, "addq")
        entry = _in_quadrature(nuisance.effects[column], entry)
    elif column in nuisance.effects and option != "overwrite":
        raise HepfitError(
            f"{nuisance.name!r} acts on {column.process!r} in channel {column.channel!r} already; "
            "add 'overwrite' or 'addq'"
        )
    nuisance.effects[column] = entry


def _add_entry(card: Card, place: str, columns: list[CardColumn], name: str, kind: str, word: str, option: str) -> None:
    choose("kind", kind, (*LOG_NORMALS, "gmM", "trG", *MORPHS))
    entry = effect(word, kind, name)
    if entry is None:
        return
    if entry.value == 1 and entry.down is None and kind != "lnU":
        card.notes.append(f"{place}: {name!r} is added with the entry 1; Combine skips it, so its results would differ")
    nuisance = _line_for(card, place, name, kind)
    for column in columns:
        _put(nuisance, column, entry, option)


def _add(card: Card, place: str, words: list[str]) -> None:
    require_words(words, 5, 6, "nuisance edit add process channel name kind value [overwrite or addq]")
    process, channel, name, kind, word, *rest = words
    option = ""
    if rest:
        (option,) = rest
        choose("option", option, ("overwrite", "addq"))
    _add_entry(card, place, _columns(card, process, channel), name, kind, word, option)


def _drop(card: Card, place: str, words: list[str]) -> None:
    require_words(words, 3, 3, "nuisance edit drop process channel name [ifexists]")
    for nuisance, column in _entries(card, *words):
        del nuisance.effects[column]


def _merge(card: Card, place: str, words: list[str]) -> None:
    require_words(words, 4, 4, "nuisance edit merge process channel kept merged [ifexists]")
    process, channel, kept, merged = words
    for nuisance, column in _entries(card, process, channel, merged):
        _require_log_normal(nuisance.kind, "merge")
        if nuisance.name == kept:
            raise HepfitError(f"{merged!r} matches {kept!r} too, which Combine would remove; narrow the pattern")
        _put(_line_for(card, place, kept, nuisance.kind), column, nuisance.effects.pop(column), "addq")


def _split(card: Card, place: str, words: list[str]) -> None:
    require_words(words, 7, 7, "nuisance edit split process channel old new1 new2 value1 value2 [ifexists]")
    process, channel, old, first, second, first_word, second_word = words
    for nuisance, column in list(_entries(card, process, channel, old)):
        _require_log_normal(nuisance.kind, "split")
        _add_entry(card, place, [column], first, nuisance.kind, first_word, "overwrite")
        _add_entry(card, place, [column], second, nuisance.kind, second_word, "overwrite")
        del nuisance.effects[column]


def _flip(card: Card, place: str, words: list[str]) -> None:
    """p2n turns a rise with the parameter into a fall, and n2p a fall into a rise."""
    require_words(words, 4, 5, "nuisance edit flip process channel name p2n', or n2p, or 'p2n n2p")
    process, channel, name, *directions = words
    for direction in directions:
        choose("direction", direction, ("p2n", "n2p"))
    for nuisance, column in _entries(card, process, channel, name):
        _require_log_normal(nuisance.kind, "flip")
        entry = nuisance.effects[column]
        _, down = entry.factors
        rises, falls = down < 1, down > 1
        if (rises and "p2n" in directions) or (falls and "n2p" in directions):
            nuisance.effects[column] = _inverted(entry)


def _inverted(entry: Effect) -> Effect:
    if entry.down is None:
        return entry._replace(value=1 / entry.value)
    return entry._replace(value=1 / entry.value, down=1 / entry.down)


def _rename(card: Card, place: str, words: list[str]) -> None:
    if len(words) == 2:
        _rename_everywhere(card, place, *words)
        return
    require_words(words, 4, 4, "nuisance edit rename [process channel] old new [ifexists]")
    process, channel, old, new = words
    columns = _columns(card, process, channel)
    sources = _nuisances(card, re.escape(old))
    for source in sources:
        others = [nuisance for nuisance in card.nuisances if nuisance.name == new and nuisance is not source]
        if any(other.kind == source.kind and not other.effects.keys().isdisjoint(columns) for other in others):
            card.notes.append(
                f"{place}: {new!r} keeps its entries, and gains those of {old!r}; Combine overwrites them, "
                "with empty ones too, so its results would differ"
            )
        moved = {}
        for column in columns:
            if column in source.effects:
                moved[column] = source.effects.pop(column)
        card.nuisances.append(replace(source, name=checked(new), place=place, effects=moved))


def _rename_everywhere(card: Card, place: str, old: str, new: str) -> None:
    _matching("nuisance", re.escape(old), card.parameter_names())
    if old == new:
        return
    if _morphed_by(card, old) & _morphed_by(card, new):
        card.notes.append(
            f"{place}: {new!r} keeps its histograms, and gains those of {old!r}; Combine takes those of {old!r} "
            "twice, so its results would differ"
        )
    card.rename(old, checked(new))


def _morphed_by(card: Card, name: str) -> set[CardColumn]:
    columns: set[CardColumn] = set()
    for nuisance in card.nuisances:
        if nuisance.name == name and nuisance.kind in MORPHS:
            columns.update(nuisance.effects)
    return columns


def _change_kind(card: Card, place: str, words: list[str]) -> None:
    require_words(words, 2, 2, "nuisance edit changepdf name kind")
    pattern, kind = words
    for nuisance in _nuisances(card, pattern):
        if nuisance.kind in LOG_NORMALS and kind == "trG":
            _take_logarithms(nuisance)
        elif nuisance.kind in LINEAR and kind in LOG_NORMALS:
            _take_exponentials(nuisance)
        elif not _is_alike(nuisance.kind, kind):
            raise HepfitError(f"a {nuisance.kind} cannot become a {kind}; rewrite {nuisance.place}")
        nuisance.kind = kind


def _take_logarithms(nuisance: Nuisance) -> None:
    for column, entry in nuisance.effects.items():
        if entry.down is not None:
            raise HepfitError(f"a trG cannot have down/up, as {nuisance.name!r} has; rewrite {nuisance.place}")
        nuisance.effects[column] = entry._replace(value=math.log(entry.value))


def _take_exponentials(nuisance: Nuisance) -> None:
    for column, entry in nuisance.effects.items():
        if abs(entry.value) > LARGEST_EXPONENT:
            raise HepfitError(f"an entry of {nuisance.name!r} is too large for an exponent; mend {nuisance.place}")
        nuisance.effects[column] = entry._replace(value=math.exp(entry.value))


def _is_alike(old: str, new: str) -> bool:
    """Whether the entries of one kind serve the other as they are."""
    if old == new or (old, new) == ("unif", "trG"):
        return True
    return any(old in family and new in family for family in (LOG_NORMALS, MORPHS))


def _freeze(card: Card, place: str, words: list[str]) -> None:
    """As in Combine, a pattern that matches a free parameter holds no other kind."""
    require_words(words, 1, 1, "nuisance edit freeze name [ifexists]")
    (pattern,) = words
    found = _matching("parameter", pattern, [*card.parameter_names(), *card.flat])
    free = found.intersection([*card.free, *card.flat])
    if free and free != found:
        card.notes.append(
            f"{place}: {pattern!r} matches free parameters, so, as in Combine, it does not hold "
            f"{listing(sorted(found - free))}; give those a line of their own"
        )
    card.frozen += sorted(free or found)


EDITS = {
    "add": _add,
    "drop": _drop,
    "rename": _rename,
    "merge": _merge,
    "split": _split,
    "flip": _flip,
    "changepdf": _change_kind,
    "freeze": _freeze,
}
