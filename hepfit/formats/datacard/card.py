"""What a datacard says, and the spelling of its words."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hepfit.errors import HepfitError

Column = tuple[str, str]
"""A channel and a process."""

MORPHS = tuple(f"shape{kind}{maybe}" for kind in ("", "N", "U", "2", "N2") for maybe in ("", "?"))
FACTORS = ("lnN", "lnU")


class Effect(NamedTuple):
    """One entry of a nuisance's line."""

    value: float
    down: float | None
    """The first number of `down/up`."""
    systematic: str
    """What $SYSTEMATIC stands for. It keeps the name that the line was written with."""


@dataclass
class Nuisance:
    name: str
    kind: str
    line: int
    effects: dict[Column, Effect]
    count: float = 0.0
    """The events in a gmN's control region."""


class Shapes(NamedTuple):
    line: int
    file: str
    nominal: str = ""
    varied: str = ""


class Expression(NamedTuple):
    """A rateParam's formula, in which @0, @1, ... are the arguments."""

    line: int
    text: str
    arguments: tuple[str, ...]


class Statistics(NamedTuple):
    """A channel's autoMCStats."""

    line: int
    threshold: float
    include_signal: bool
    separate_norms: bool
    """Whether a variation's change of the total is taken out of its morph (hist-mode 1), or left in (2)."""


@dataclass
class Card:
    channels: list[str] = field(default_factory=list)
    observed: dict[str, float] = field(default_factory=dict)
    rates: dict[Column, float] = field(default_factory=dict)
    rate_line: int = 0
    is_signal: dict[str, bool] = field(default_factory=dict)
    shapes: dict[Column, Shapes] = field(default_factory=dict)
    nuisances: list[Nuisance] = field(default_factory=list)
    constrained: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The settings of each param."""
    free: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The settings of each extArg, and each rateParam that is no formula."""
    expressions: dict[str, Expression] = field(default_factory=dict)
    rate_parameters: dict[Column, list[str]] = field(default_factory=dict)
    flat: list[str] = field(default_factory=list)
    frozen: list[str] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)
    statistics: dict[str, Statistics] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def parameter_names(self) -> list[str]:
        return [*(nuisance.name for nuisance in self.nuisances), *self.constrained, *self.free]

    def rename(self, old: str, new: str) -> None:
        for nuisance in self.nuisances:
            if nuisance.name == old:
                nuisance.name = new
        for settings in (self.constrained, self.free):
            if old in settings and settings.setdefault(new, settings[old]) != settings.pop(old):
                raise HepfitError(f"{old!r} cannot become {new!r}, which is set up otherwise; make the two alike")
        for names in (*self.rate_parameters.values(), *self.groups.values(), self.flat, self.frozen):
            names[:] = [new if name == old else name for name in names]
        for name, expression in self.expressions.items():
            arguments = tuple(new if argument == old else argument for argument in expression.arguments)
            self.expressions[name] = expression._replace(arguments=arguments)


def number(word: str, what: str) -> float:
    try:
        if "_" not in word and abs(value := float(word)) < 1e100:
            return value
    except ValueError:
        pass
    raise HepfitError(f"{what} must be a finite number, not {word!r:.40}; write it like 1.05 or 1e3")


def checked(name: str) -> str:
    """A name, unless some of its bytes were no text."""
    if "\ufffd" in name:
        raise HepfitError(f"the name {name!r:.40} has bytes that are not UTF-8; save the card as UTF-8")
    return name


def bounds(word: str) -> tuple[float, float]:
    ends = word[1:-1].split(",")
    if word[0] + word[-1] != "[]" or len(ends) != 2:
        raise HepfitError(f"{word!r:.40} is no range; write [min,max]")
    lower, upper = (
        math.copysign(math.inf, float(end)) if end in ("-inf", "inf", "+inf") else number(end, "the end of a range")
        for end in ends
    )
    return lower, upper


def effect(word: str, kind: str, systematic: str) -> Effect | None:
    """An entry of a nuisance's line. A dash or a zero is no effect."""
    if not word.strip("-"):
        return None
    down, slash, up = word.rpartition("/")
    entry = Effect(number(up, "an entry"), number(down, "an entry") if slash else None, systematic)
    if entry.down is not None and kind not in FACTORS and not kind.endswith("?"):
        raise HepfitError(f"{kind} takes one number, not {word!r}; only lnN and lnU take down/up")
    if entry.value < 0 or (entry.down is not None and min(entry.down, entry.value) <= 0):
        raise HepfitError(f"the entry {word!r} must be positive; write - for no effect, and 0.9 for a fall of 10%")
    return entry if entry.value and not (kind == "lnN" and entry[:2] == (1, None)) else None


def require_words(words: list[str], fewest: int, most: float, form: str) -> None:
    if not fewest <= len(words) <= most:
        raise HepfitError(f"it has too {'few' if len(words) < fewest else 'many'} words; write '{form}'")
