"""What a datacard says. A `place` is where it says so, as in "line 12"."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hepfit.errors import HepfitError
from hepfit.formats.settings import ParameterSettings

DATA = "data_obs"
"""The process whose histogram holds a channel's data."""
FROM_HISTOGRAM = -1
"""The rate or the observation that stands for the histogram's total."""

LOG_NORMALS = ("lnN", "lnU")
"""The kinds of nuisance whose factor is entry^parameter."""
LINEAR = ("trG", "unif")
"""Those whose factor is 1 + entry * parameter."""
GAMMAS = ("gmN", "gmM")
"""Those whose factor is the parameter itself."""
MORPHS = (
    "shape",
    "shape?",
    "shapeN",
    "shapeN?",
    "shapeU",
    "shapeU?",
    "shape1",
    "shape1?",
    "shape2",
    "shape2?",
    "shape2a",
    "shape2a?",
    "shapeN2",
    "shapeN2?",
    "shapeN2a",
    "shapeN2a?",
)
"""Those that interpolate between histograms. With a ?, a process that has none gets a lnN."""


class CardColumn(NamedTuple):
    """A column of the card's table."""

    channel: str
    process: str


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
    effects: dict[CardColumn, Effect]
    count: float = 0.0
    """The events in a gmN's control region."""
    ends: tuple[float, float] = (0.0, 0.0)
    """The range of a unif."""

    @property
    def is_logarithmic(self) -> bool:
        """Of a morph: whether it interpolates the logarithms of the contents."""
        return self.kind.startswith("shapeN")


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


class Edit(NamedTuple):
    """A `nuisance edit` line, without those two words."""

    place: str
    words: list[str]


@dataclass
class Card:
    channels: list[str] = field(default_factory=list)
    observed: dict[str, float] = field(default_factory=dict)
    rates: dict[CardColumn, Rate] = field(default_factory=dict)
    is_signal: dict[str, bool] = field(default_factory=dict)
    shapes: dict[CardColumn, Shapes] = field(default_factory=dict)
    nuisances: list[Nuisance] = field(default_factory=list)
    nuisance_lines: Counter[str] = field(default_factory=Counter)
    """How many lines each name was written on."""
    constrained: dict[str, ParameterSettings] = field(default_factory=dict)
    """The settings of each param."""
    free: dict[str, ParameterSettings] = field(default_factory=dict)
    """The settings of each extArg, and each rateParam that is no formula."""
    external: list[str] = field(default_factory=list)
    """Those of them that are extArgs."""
    expressions: dict[str, Expression] = field(default_factory=dict)
    rate_parameters: dict[CardColumn, list[str]] = field(default_factory=dict)
    imported: dict[str, Shapes] = field(default_factory=dict)
    """The rateParams and extArgs that are objects of a RooWorkspace, each with its file and that workspace."""
    discrete: dict[str, str] = field(default_factory=dict)
    """The indices that fits choose, with the places of their lines."""
    new_names: dict[str, str] = field(default_factory=dict)
    """Of the parameters that were renamed, which a RooWorkspace knows by their old ones."""
    folder: Path = Path()
    """What its files are relative to."""
    flat: list[str] = field(default_factory=list)
    frozen: list[str] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)
    statistics: dict[str, Statistics] = field(default_factory=dict)
    global_edits: list[Edit] = field(default_factory=list)
    """The edits that name no channel, and so act on every card of a list."""
    notes: list[str] = field(default_factory=list)

    def parameter_names(self) -> list[str]:
        return [*(nuisance.name for nuisance in self.nuisances), *self.constrained, *self.free]

    def columns_with_events(self) -> list[CardColumn]:
        return [column for column, rate in self.rates.items() if rate.value]

    def shapes_of(self, column: CardColumn) -> Shapes | None:
        """The `shapes` line that holds for a process; `None` where events are only counted."""
        if not self.shapes:
            return None
        channel, process = column
        for key in (column, CardColumn(channel, "*"), CardColumn("*", process), CardColumn("*", "*")):
            if key in self.shapes:
                shapes = self.shapes[key]
                return None if shapes.file == COUNTED.file else shapes
        raise HepfitError(f"no 'shapes' line covers {process!r}; add one, or 'shapes * {channel} FAKE' to count events")

    def add_param(self, name: str, settings: ParameterSettings) -> None:
        first = self.constrained.setdefault(name, settings)
        if name in self.expressions or first != settings:
            raise _defined_twice()

    def add_free(self, place: str, name: str, settings: ParameterSettings) -> None:
        if name in self.expressions:
            raise _defined_twice()
        first = self.free.setdefault(name, settings)
        if first != settings:
            line = "extArg" if name in self.external else "first"
            self.notes.append(f"{place}: {name!r} keeps the start and range of its {line} line, as in Combine")

    def add_external(self, place: str, name: str, settings: ParameterSettings) -> None:
        if name in self.expressions:
            raise _defined_twice()
        if self.free.get(name, settings) != settings:
            self.notes.append(f"{place}: {name!r} takes the start and range of its last extArg line, as in Combine")
        self.free[name] = settings
        self.external.append(name)

    def add_expression(self, name: str, expression: Expression) -> None:
        first = self.expressions.setdefault(name, expression)
        same_formula = first.text == expression.text and first.arguments == expression.arguments
        if name in self.parameter_names() or not same_formula:
            raise _defined_twice()

    def rename(self, old: str, new: str) -> None:
        def renamed(name: str) -> str:
            return new if name == old else name

        self.new_names = {first: renamed(last) for first, last in self.new_names.items()} | {old: new}
        for nuisance in self.nuisances:
            nuisance.name = renamed(nuisance.name)
        for settings in (self.constrained, self.free):
            if old in settings:
                moved = settings.pop(old)
                if settings.setdefault(new, moved) != moved:
                    raise HepfitError(f"{old!r} cannot become {new!r}, which is set up otherwise; make the two alike")
        for names in (*self.rate_parameters.values(), *self.groups.values(), self.flat, self.frozen, self.external):
            names[:] = map(renamed, names)
        for name, expression in self.expressions.items():
            self.expressions[name] = expression._replace(arguments=tuple(map(renamed, expression.arguments)))


def _defined_twice() -> HepfitError:
    return HepfitError("an earlier line defines it otherwise; keep one, or rename one")
