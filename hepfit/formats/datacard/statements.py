"""The lines of a datacard that follow `rate`."""

import math
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any

from hepfit.errors import HepfitError, choose, located, suggestion
from hepfit.formats.datacard.card import (
    FACTORS,
    MORPHS,
    Card,
    Expression,
    Nuisance,
    Statistics,
    bounds,
    checked,
    effect,
    number,
    require_words,
)
from hepfit.formats.datacard.edits import edit
from hepfit.model.parameter import Gaussian, Parameter

REFUSED = {
    "gmM": "use gmN or lnN",
    "trG": "use lnN, or a rateParam formula of a param",
    "unif": "use lnU, or a rateParam with a range",
    "dFD": "use lnU",
    "dFD2": "use lnU",
    "shapeL": "use shape",
    "constr": "constrain single parameters with param",
    "discrete": "it picks a function in a RooWorkspace, which hepfit cannot read",
}
PARAM_SIGMAS = 4
"""How far a param without a range may go."""


def read_statement(card: Card, line: int, words: list[str]) -> None:
    require_words(words, 2, math.inf, "name kind ...', or start a comment with '#")
    name, kind = checked(words[0]), words[1]
    if kind in REFUSED:
        raise HepfitError(f"{name!r} is a {kind}, which hepfit does not have; {REFUSED[kind]}")
    choose("kind of line", kind, (*FACTORS, "gmN", *MORPHS, *STATEMENTS))
    if name.endswith("[nofloat]"):
        raise HepfitError(
            f"{name!r} would be fixed in fits but drawn in toys, which hepfit cannot do; remove [nofloat], "
            "and use 'nuisance edit freeze' to fix it in both"
        )
    if name[0] in "0123456789" and kind != "autoMCStats":
        name = f"theta{name}"
    with located(f"{kind} {name!r}"):
        if kind in STATEMENTS:
            rest = re.sub(r"\[[^\[\]]*\]", lambda found: found[0].replace(" ", ""), " ".join(words[2:]))
            STATEMENTS[kind](card, line, name, rest.split())
        else:
            card.nuisances.append(_nuisance(card, Nuisance(name, kind, line, {}), words[2:]))


def matching(pattern: str, names: Iterable[str], what: str) -> list[str]:
    """The names that fit a shell pattern: at least one."""
    if found := [name for name in names if name == pattern or fnmatchcase(name, pattern)]:
        return found
    raise HepfitError(f"{pattern!r} matches no {what}; {suggestion(pattern, names)}")


def _nuisance(card: Card, nuisance: Nuisance, words: list[str]) -> Nuisance:
    """Words after the last column are a comment."""
    if nuisance.kind == "gmN" and words:
        nuisance.count = number(words.pop(0), "its count")
        if nuisance.count < 0 or not nuisance.count.is_integer():
            raise HepfitError(f"its count must be a whole number of events, not {nuisance.count:g}")
    extra = words[len(card.rates) :]
    if len(words) < len(card.rates) or (extra and all(re.fullmatch(r"[-\d./]+", word) for word in extra)):
        raise HepfitError(f"it has {len(words)} entries for {len(card.rates)} columns; give one for each")
    for column, word in zip(card.rates, words, strict=False):
        if word != "-" and (entry := effect(word, nuisance.kind, nuisance.name)):
            nuisance.effects[column] = entry
    return nuisance


def _declare(card: Card, line: int, known: dict[str, dict[str, Any]], name: str, settings: dict[str, Any]) -> None:
    Parameter(name).changed(settings)
    if name in card.expressions or (known is card.constrained and known.get(name, settings) != settings):
        raise HepfitError("an earlier line defines it otherwise; keep one, or rename one")
    if known.setdefault(name, settings) != settings:
        card.notes.append(f"line {line}: {name!r} keeps the start and range of its first line, as in Combine")


def _param(card: Card, line: int, name: str, words: list[str]) -> None:
    require_words(words, 2, 3, "name param mean sigma [min,max]")
    down, slash, up = words[1].rpartition("/")
    mean, sigma = number(words[0], "its mean"), number(up, "its width")
    if slash and number(down, "its width") != -sigma:
        raise HepfitError(f"hepfit has no Gaussian of two widths ({words[1]}); give one, or use an asymmetric lnN")
    ends = bounds(words[2]) if words[2:] else (mean - PARAM_SIGMAS * sigma, mean + PARAM_SIGMAS * sigma)
    _declare(card, line, card.constrained, name, {"start": mean, "bounds": ends, "constraint": Gaussian(mean, sigma)})


def _free(card: Card, line: int, name: str, words: list[str]) -> None:
    if words and ":" in words[0]:
        raise HepfitError(f"it comes from a RooWorkspace ({words[0]}), which hepfit cannot read; give its value")
    require_words(words, 1, 2, "... value [min,max]")
    fixed = words[1:] == ["[const]"]
    ends = bounds(words[1]) if words[1:] and not fixed else (None, None)
    _declare(card, line, card.free, name, {"start": number(words[0], "its value"), "bounds": ends, "fixed": fixed})


def _rate_parameter(card: Card, line: int, name: str, words: list[str]) -> None:
    require_words(words, 3, 4, "name rateParam channel process value [min,max]', or '... formula a,b")
    channels, processes = matching(words[0], card.channels, "channel"), matching(words[1], card.is_signal, "process")
    columns = [(channel, process) for channel in channels for process in processes if (channel, process) in card.rates]
    if not columns:
        card.notes.append(f"line {line}: {name!r} scales nothing, as channel {words[0]!r} has no {words[1]!r}")
    if words[3:] and not words[3].startswith("["):
        expression = Expression(line, words[2], tuple(words[3].split(",")))
        if name in card.parameter_names() or card.expressions.setdefault(name, expression)[1:] != expression[1:]:
            raise HepfitError("an earlier line defines it otherwise; keep one, or rename one")
    else:
        _free(card, line, name, words[2:])
    for column in columns:
        if name in card.rate_parameters.setdefault(column, []):
            raise HepfitError(f"it scales {column[1]!r} in channel {column[0]!r} already; keep one line")
        card.rate_parameters[column].append(name)


def _group(card: Card, line: int, name: str, words: list[str]) -> None:
    sign = "+=" if name in card.groups else "="
    if words[:1] != [sign]:
        raise HepfitError(f"write '{name} group {sign} names': = starts a group, and += adds to one")
    card.groups.setdefault(name, []).extend(words[1:])


def _statistics(card: Card, line: int, pattern: str, words: list[str]) -> None:
    require_words(words, 1, 3, "channel autoMCStats threshold [include-signal] [hist-mode]")
    threshold, include_signal, mode = [*words, *("", "0", "1")[len(words) :]]
    choose("include-signal", include_signal, ("0", "1"))
    choose("hist-mode", mode, ("1", "2"))
    for channel in matching(pattern, card.channels, "channel"):
        card.statistics[channel] = Statistics(
            line, number(threshold, "the threshold"), include_signal == "1", mode == "1"
        )


STATEMENTS: dict[str, Callable[[Card, int, str, list[str]], None]] = {
    "param": _param,
    "rateParam": _rate_parameter,
    "extArg": _free,
    "flatParam": lambda card, line, name, words: card.flat.append(name),
    "group": _group,
    "autoMCStats": _statistics,
    "edit": lambda card, line, name, words: edit(card, line, words),
}
