"""The lines of a datacard that follow `rate`."""

import math
import re
from collections.abc import Callable
from itertools import product

from hepfit.errors import HepfitError, choose, located, matching
from hepfit.formats.datacard.card import (
    GAMMAS,
    LINEAR,
    LOG_NORMALS,
    MORPHS,
    Card,
    CardColumn,
    Expression,
    Nuisance,
    Shapes,
    Statistics,
)
from hepfit.formats.datacard.edits import edit
from hepfit.formats.datacard.words import bounds, checked, effect, number, require_words
from hepfit.formats.settings import ParameterSettings
from hepfit.model.parameter import Gaussian, Parameter, SplitGaussian

REFUSED = {
    "dFD": "use lnU or unif",
    "dFD2": "use lnU or unif",
    "shapeL": "use shape",
    "constr": "constrain single parameters with param",
}
NO_FLOAT = "[nofloat]"
PARAM_SIGMAS = 4
"""How far a param without a range may go."""


def read_statement(card: Card, place: str, words: list[str]) -> None:
    require_words(words, 2, math.inf, "name kind ...', or start a comment with '#")
    name, kind, *rest = words
    name = checked(name)
    if kind in REFUSED:
        raise HepfitError(f"{name!r} is a {kind}, which hepfit does not have; {REFUSED[kind]}")
    choose("kind of line", kind, (*LOG_NORMALS, *GAMMAS, *LINEAR, *MORPHS, *STATEMENTS))
    if name.endswith(NO_FLOAT) and name != NO_FLOAT:
        name = name.removesuffix(NO_FLOAT)
        card.notes.append(
            f"{place}: {name!r} floats in every fit, as in Combine's fits and asymptotic tests; "
            f"{NO_FLOAT} holds it in the fits of HybridNew's toys, whose results would differ"
        )
    if name[0] in "0123456789" and kind != "autoMCStats":
        name = f"theta{name}"
    with located(f"{kind} {name!r}"):
        if kind in STATEMENTS:
            STATEMENTS[kind](card, place, name, _with_ranges_joined(rest))
        else:
            card.nuisance_lines[name] += 1
            card.nuisances.append(_nuisance(card, place, name, kind, rest))


def _with_ranges_joined(words: list[str]) -> list[str]:
    """With a range such as [0, 5] as one word."""
    text = re.sub(r"\[[^\[\]]*\]", lambda found: found.group().replace(" ", ""), " ".join(words))
    return text.split()


def _nuisance(card: Card, place: str, name: str, kind: str, words: list[str]) -> Nuisance:
    nuisance = Nuisance(name, kind, place, {})
    if kind == "gmN" and words:
        count, *words = words
        nuisance.count = _control_count(count)
    if kind == "unif":
        require_words(words, 2, math.inf, "name unif min max ...")
        lower, upper, *words = words
        nuisance.ends = _uniform_range(lower, upper)
    _require_entries(words, len(card.rates))
    for column, word in zip(card.rates, words, strict=False):
        if word == "-":  # as most are
            continue
        entry = effect(word, kind, name)
        if entry:
            nuisance.effects[column] = entry
    return nuisance


def _control_count(word: str) -> float:
    count = number(word, "its count")
    if count < 0 or not count.is_integer():
        raise HepfitError(f"its count must be a whole number of events, not {count:g}")
    return count


def _uniform_range(lower_word: str, upper_word: str) -> tuple[float, float]:
    lower = number(lower_word, "its lower end")
    upper = number(upper_word, "its upper end")
    if lower >= upper:
        raise HepfitError("its range must have the lower end first; write 'name unif min max ...'")
    return lower, upper


def _require_entries(words: list[str], columns: int) -> None:
    """Words after the last column are a comment, unless they all look like entries."""
    extra = words[columns:]
    too_many = extra and all(re.fullmatch(r"[-\d./]+", word) for word in extra)
    if len(words) < columns or too_many:
        raise HepfitError(f"it has {len(words)} entries for {columns} columns; give one for each")


def _checked_settings(name: str, settings: ParameterSettings) -> ParameterSettings:
    """Tried on a parameter here, so that a refusal names the line."""
    Parameter(name).changed(dict(settings))
    return settings


def _param(card: Card, place: str, name: str, words: list[str]) -> None:
    require_words(words, 2, 3, "name param mean sigma [min,max]")
    mean, width, *stated_range = words
    constraint = _param_constraint(number(mean, "its mean"), width)
    if stated_range:
        ends = bounds(*stated_range)
    else:
        below, above = constraint.widths
        ends = constraint.centre - PARAM_SIGMAS * below, constraint.centre + PARAM_SIGMAS * above
    settings = ParameterSettings(start=constraint.centre, bounds=ends, constraint=constraint)
    card.add_param(name, _checked_settings(name, settings))


def _param_constraint(mean: float, width: str) -> Gaussian | SplitGaussian:
    if "/" not in width:
        return Gaussian(mean, number(width, "its width"))
    down, _, up = width.partition("/")
    below, above = -number(down, "its width"), number(up, "its width")
    if below <= 0 or above <= 0:
        raise HepfitError(f"{width!r} are not two widths; write them like -0.1/+0.3")
    if below == above:
        return Gaussian(mean, above)
    return SplitGaussian(mean, below, above)


def _external(card: Card, place: str, name: str, words: list[str]) -> None:
    if words and ":" in words[0]:
        _import(card, place, name, words[0])
    else:
        card.add_external(place, name, _free_settings(name, words))


def _import(card: Card, place: str, name: str, source: str) -> None:
    file, _, workspace = source.removesuffix(":RecycleConflictNodes").rpartition(":")
    card.imported.setdefault(name, Shapes(place, card.folder, file, f"{workspace}:{name}"))


def _free_settings(name: str, words: list[str]) -> ParameterSettings:
    require_words(words, 1, 2, "... value [min,max]")
    value, *stated_range = words
    fixed = stated_range == ["[const]"]
    ends: tuple[float | None, float | None] = (None, None)
    if stated_range and not fixed:
        ends = bounds(*stated_range)
    return _checked_settings(name, ParameterSettings(start=number(value, "its value"), bounds=ends, fixed=fixed))


def _matching_columns(card: Card, channel_pattern: str, process_pattern: str) -> list[CardColumn]:
    channels = matching("channel", channel_pattern, card.channels)
    processes = matching("process", process_pattern, card.is_signal)
    columns = [CardColumn(channel, process) for channel, process in product(channels, processes)]
    return [column for column in columns if column in card.rates]


def _rate_parameter(card: Card, place: str, name: str, words: list[str]) -> None:
    require_words(words, 3, 4, "name rateParam channel process value [min,max]', or '... formula a,b")
    channel_pattern, process_pattern, *definition = words
    columns = _matching_columns(card, channel_pattern, process_pattern)
    if not columns:
        card.notes.append(
            f"{place}: {name!r} scales nothing, as channel {channel_pattern!r} has no {process_pattern!r}"
        )
    match definition:
        case [formula, arguments] if not arguments.startswith("["):
            card.add_expression(name, Expression(place, formula, tuple(arguments.split(","))))
        case [source] if ":" in source:
            _import(card, place, name, source)
        case _:
            card.add_free(place, name, _free_settings(name, definition))
    for column in columns:
        scaling = card.rate_parameters.setdefault(column, [])
        if name in scaling:
            raise HepfitError(
                f"it scales {column.process!r} in channel {column.channel!r} already, and Combine would square it; "
                "keep one line, or write the square as a formula"
            )
        scaling.append(name)


def _flat(card: Card, place: str, name: str, words: list[str]) -> None:
    card.flat.append(name)


def _discrete(card: Card, place: str, name: str, words: list[str]) -> None:
    card.discrete[name] = place


def _group(card: Card, place: str, name: str, words: list[str]) -> None:
    sign = "+=" if name in card.groups else "="
    if words[:1] != [sign]:
        raise HepfitError(f"write '{name} group {sign} names': = starts a group, and += adds to one")
    card.groups.setdefault(name, []).extend(words[1:])


def _statistics(card: Card, place: str, pattern: str, words: list[str]) -> None:
    require_words(words, 1, 3, "channel autoMCStats threshold [include-signal] [hist-mode]")
    threshold, *options = words
    include_signal = options.pop(0) if options else "0"
    mode = options.pop(0) if options else "1"
    choose("include-signal", include_signal, ("0", "1"))
    choose("hist-mode", mode, ("1", "2"))
    statistics = Statistics(
        place, number(threshold, "the threshold"), include_signal=include_signal == "1", separate_norms=mode == "1"
    )
    for channel in matching("channel", pattern, card.channels):
        card.statistics[channel] = statistics


def _edit(card: Card, place: str, name: str, words: list[str]) -> None:
    edit(card, place, words)


STATEMENTS: dict[str, Callable[[Card, str, str, list[str]], None]] = {
    "param": _param,
    "rateParam": _rate_parameter,
    "extArg": _external,
    "flatParam": _flat,
    "discrete": _discrete,
    "group": _group,
    "autoMCStats": _statistics,
    "edit": _edit,
}
