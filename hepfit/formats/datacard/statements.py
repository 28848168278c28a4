"""The lines of a datacard that follow `rate`."""

import math
import re
from collections.abc import Callable
from typing import Any

from hepfit.errors import HepfitError, choose, located, matching
from hepfit.formats.datacard.card import GAMMAS, LINEAR, LOG_NORMALS, MORPHS, Card, Expression, Nuisance, Statistics
from hepfit.formats.datacard.edits import edit
from hepfit.formats.datacard.words import bounds, checked, effect, number, require_words
from hepfit.model.parameter import Gaussian, Parameter, SplitGaussian

REFUSED = {
    "dFD": "use lnU or unif",
    "dFD2": "use lnU or unif",
    "shapeL": "use shape",
    "constr": "constrain single parameters with param",
    "discrete": "it picks a function in a RooWorkspace, which hepfit cannot read",
}
NO_FLOAT = "[nofloat]"
PARAM_SIGMAS = 4
"""How far a param without a range may go."""


def read_statement(card: Card, place: str, words: list[str]) -> None:
    require_words(words, 2, math.inf, "name kind ...', or start a comment with '#")
    name, kind = checked(words[0]), words[1]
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
            rest = re.sub(r"\[[^\[\]]*\]", lambda found: found[0].replace(" ", ""), " ".join(words[2:]))
            STATEMENTS[kind](card, place, name, rest.split())
        else:
            card.nuisance_lines[name] += 1
            card.nuisances.append(_nuisance(card, Nuisance(name, kind, place, {}), words[2:]))


def _nuisance(card: Card, nuisance: Nuisance, words: list[str]) -> Nuisance:
    """Words after the last column are a comment."""
    if nuisance.kind == "gmN" and words:
        nuisance.count = number(words.pop(0), "its count")
        if nuisance.count < 0 or not nuisance.count.is_integer():
            raise HepfitError(f"its count must be a whole number of events, not {nuisance.count:g}")
    if nuisance.kind == "unif":
        require_words(words, 2, math.inf, "name unif min max ...")
        nuisance.ends = number(words.pop(0), "its lower end"), number(words.pop(0), "its upper end")
        if nuisance.ends[0] >= nuisance.ends[1]:
            raise HepfitError("its range must have the lower end first; write 'name unif min max ...'")
    extra = words[len(card.rates) :]
    if len(words) < len(card.rates) or (extra and all(re.fullmatch(r"[-\d./]+", word) for word in extra)):
        raise HepfitError(f"it has {len(words)} entries for {len(card.rates)} columns; give one for each")
    for column, word in zip(card.rates, words, strict=False):
        entry = None if word == "-" else effect(word, nuisance.kind, nuisance.name)
        if entry:
            nuisance.effects[column] = entry
    return nuisance


def _checked_settings(name: str, **settings: Any) -> dict[str, Any]:
    Parameter(name).changed(settings)
    return settings


def _param(card: Card, place: str, name: str, words: list[str]) -> None:
    require_words(words, 2, 3, "name param mean sigma [min,max]")
    constraint = _param_constraint(number(words[0], "its mean"), words[1])
    below, above = constraint.widths
    ends = constraint.centre - PARAM_SIGMAS * below, constraint.centre + PARAM_SIGMAS * above
    if len(words) == 3:
        ends = bounds(words[2])
    card.add_param(name, _checked_settings(name, start=constraint.centre, bounds=ends, constraint=constraint))


def _param_constraint(mean: float, width: str) -> Gaussian | SplitGaussian:
    if "/" not in width:
        return Gaussian(mean, number(width, "its width"))
    down, _, up = width.partition("/")
    below, above = -number(down, "its width"), number(up, "its width")
    if below <= 0 or above <= 0:
        raise HepfitError(f"{width!r} are not two widths; write them like -0.1/+0.3")
    return Gaussian(mean, above) if below == above else SplitGaussian(mean, below, above)


def _external(card: Card, place: str, name: str, words: list[str]) -> None:
    card.add_external(place, name, _free_settings(name, words))


def _free_settings(name: str, words: list[str]) -> dict[str, Any]:
    if words and ":" in words[0]:
        raise HepfitError(f"it comes from a RooWorkspace ({words[0]}), which hepfit cannot read; give its value")
    require_words(words, 1, 2, "... value [min,max]")
    fixed = words[1:] == ["[const]"]
    ends = bounds(words[1]) if len(words) == 2 and not fixed else (None, None)
    return _checked_settings(name, start=number(words[0], "its value"), bounds=ends, fixed=fixed)


def _rate_parameter(card: Card, place: str, name: str, words: list[str]) -> None:
    require_words(words, 3, 4, "name rateParam channel process value [min,max]', or '... formula a,b")
    channels, processes = matching("channel", words[0], card.channels), matching("process", words[1], card.is_signal)
    columns = [(channel, process) for channel in channels for process in processes if (channel, process) in card.rates]
    if not columns:
        card.notes.append(f"{place}: {name!r} scales nothing, as channel {words[0]!r} has no {words[1]!r}")
    if len(words) == 4 and not words[3].startswith("["):
        card.add_expression(name, Expression(place, words[2], tuple(words[3].split(","))))
    else:
        card.add_free(place, name, _free_settings(name, words[2:]))
    for channel, process in columns:
        scaling = card.rate_parameters.setdefault((channel, process), [])
        if name in scaling:
            raise HepfitError(
                f"it scales {process!r} in channel {channel!r} already, and Combine would square it; "
                "keep one line, or write the square as a formula"
            )
        scaling.append(name)


def _flat(card: Card, place: str, name: str, words: list[str]) -> None:
    card.flat.append(name)


def _group(card: Card, place: str, name: str, words: list[str]) -> None:
    sign = "+=" if name in card.groups else "="
    if words[:1] != [sign]:
        raise HepfitError(f"write '{name} group {sign} names': = starts a group, and += adds to one")
    card.groups.setdefault(name, []).extend(words[1:])


def _statistics(card: Card, place: str, pattern: str, words: list[str]) -> None:
    require_words(words, 1, 3, "channel autoMCStats threshold [include-signal] [hist-mode]")
    include_signal = words[1] if len(words) > 1 else "0"
    mode = words[2] if len(words) > 2 else "1"
    choose("include-signal", include_signal, ("0", "1"))
    choose("hist-mode", mode, ("1", "2"))
    statistics = Statistics(place, number(words[0], "the threshold"), include_signal == "1", mode == "1")
    for channel in matching("channel", pattern, card.channels):
        card.statistics[channel] = statistics


def _edit(card: Card, place: str, name: str, words: list[str]) -> None:
    edit(card, place, words)


STATEMENTS: dict[str, Callable[[Card, str, str, list[str]], None]] = {
    "param": _param,
    "rateParam": _rate_parameter,
    "extArg": _external,
    "flatParam": _flat,
    "group": _group,
    "autoMCStats": _statistics,
    "edit": _edit,
}
