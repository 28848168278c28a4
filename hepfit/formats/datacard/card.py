"""What a datacard says. A `place` is where it says so, as in "line 12"."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hepfit.errors import HepfitError

Column = tuple[str, str]
"""A channel and a process."""

LOG_NORMALS = ("lnN", "lnU")
"""The kinds of nuisance whose factor is entry^parameter."""
LINEAR = ("trG", "unif")
"""Those whose factor is 1 + entry * parameter."""
GAMMAS = ("gmN", "gmM")
"""Those whose factor is the parameter itself."""
MORPHS = tuple(f"shape{kind}{maybe}" for kind in ("", "N", "U", "1", "2", "2a", "N2", "N2a") for maybe in ("", "?"))


class Effect(NamedTuple):
    """One entry of a nuisance's line."""

    value: float
    down: float | None
    """The first number of `down/up`."""
    systematic: str
    """What $SYSTEMATIC stands for. It keeps the name that the line was written with."""

    @property
    def factors(self) -> tuple[float, float]:
        """Of a log-normal: the factors at +1 and at -1 sigma."""
        return self.value, self.down or 1 / self.value


@dataclass
class Nuisance:
    name: str
    kind: str
    place: str
    effects: dict[Column, Effect]
    count: float = 0.0
    """The events in a gmN's control region."""
    ends: tuple[float, float] = (0.0, 0.0)
    """The range of a unif."""


class Shapes(NamedTuple):
    place: str
    folder: Path
    """What the file is relative to."""
    file: str
    nominal: str = ""
    varied: str = ""
    channel: str = ""
    """What $CHANNEL stands for, if the channel has been renamed."""


COUNTED = Shapes("", Path(), "FAKE")


class Rate(NamedTuple):
    place: str
    value: float


class Expression(NamedTuple):
    """A rateParam's formula, in which @0, @1, ... are the arguments."""

    place: str
    text: str
    arguments: tuple[str, ...]


class Statistics(NamedTuple):
    """A channel's autoMCStats."""

    place: str
    threshold: float
    include_signal: bool
    separate_norms: bool
    """Whether a variation's change of the total is taken out of its morph (hist-mode 1), or left in (2)."""


@dataclass
class Card:
    channels: list[str] = field(default_factory=list)
    observed: dict[str, float] = field(default_factory=dict)
    rates: dict[Column, Rate] = field(default_factory=dict)
    is_signal: dict[str, bool] = field(default_factory=dict)
    shapes: dict[Column, Shapes] = field(default_factory=dict)
    nuisances: list[Nuisance] = field(default_factory=list)
    nuisance_lines: Counter[str] = field(default_factory=Counter)
    """How many lines each name was written on."""
    constrained: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The settings of each param."""
    free: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The settings of each extArg, and each rateParam that is no formula."""
    external: list[str] = field(default_factory=list)
    """Those of them that are extArgs."""
    expressions: dict[str, Expression] = field(default_factory=dict)
    rate_parameters: dict[Column, list[str]] = field(default_factory=dict)
    flat: list[str] = field(default_factory=list)
    frozen: list[str] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)
    statistics: dict[str, Statistics] = field(default_factory=dict)
    global_edits: list[tuple[str, list[str]]] = field(default_factory=list)
    """The place and words of each edit that names no channel, and so acts on every card of a list."""
    notes: list[str] = field(default_factory=list)

    def parameter_names(self) -> list[str]:
        return [*(nuisance.name for nuisance in self.nuisances), *self.constrained, *self.free]

    def shapes_of(self, column: Column) -> Shapes | None:
        """The `shapes` line that holds for a process; `None` where events are only counted."""
        if not self.shapes:
            return None
        channel, process = column
        for key in (column, (channel, "*"), ("*", process), ("*", "*")):
            if key in self.shapes:
                return None if self.shapes[key].file == COUNTED.file else self.shapes[key]
        raise HepfitError(f"no 'shapes' line covers {process!r}; add one, or 'shapes * {channel} FAKE' to count events")

    def add_param(self, name: str, settings: dict[str, Any]) -> None:
        if name in self.expressions or self.constrained.setdefault(name, settings) != settings:
            raise _defined_twice()

    def add_free(self, place: str, name: str, settings: dict[str, Any]) -> None:
        if name in self.expressions:
            raise _defined_twice()
        if self.free.setdefault(name, settings) != settings:
            line = "extArg" if name in self.external else "first"
            self.notes.append(f"{place}: {name!r} keeps the start and range of its {line} line, as in Combine")

    def add_external(self, place: str, name: str, settings: dict[str, Any]) -> None:
        if name in self.expressions:
            raise _defined_twice()
        if self.free.get(name, settings) != settings:
            self.notes.append(f"{place}: {name!r} takes the start and range of its last extArg line, as in Combine")
        self.free[name] = settings
        self.external.append(name)

    def add_expression(self, name: str, expression: Expression) -> None:
        first = self.expressions.setdefault(name, expression)
        if name in self.parameter_names() or (first.text, first.arguments) != (expression.text, expression.arguments):
            raise _defined_twice()

    def rename(self, old: str, new: str) -> None:
        for nuisance in self.nuisances:
            if nuisance.name == old:
                nuisance.name = new
        for settings in (self.constrained, self.free):
            if old in settings and settings.setdefault(new, settings[old]) != settings.pop(old):
                raise HepfitError(f"{old!r} cannot become {new!r}, which is set up otherwise; make the two alike")
        for names in (*self.rate_parameters.values(), *self.groups.values(), self.flat, self.frozen, self.external):
            names[:] = [new if name == old else name for name in names]
        for name, expression in self.expressions.items():
            arguments = tuple(new if argument == old else argument for argument in expression.arguments)
            self.expressions[name] = expression._replace(arguments=arguments)


def _defined_twice() -> HepfitError:
    return HepfitError("an earlier line defines it otherwise; keep one, or rename one")
