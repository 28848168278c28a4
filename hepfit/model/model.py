"""A model: channels, and the parameters that their modifiers make."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located, suggestion
from hepfit.formula.linearity import curved_names
from hepfit.formula.text import text_of
from hepfit.formula.tree import Node
from hepfit.model.channel import Channel, Data
from hepfit.model.definitions import Definitions
from hepfit.model.formula_starts import starts_for_yields
from hepfit.model.given_shape import GivenShape
from hepfit.model.modifiers import (
    BinErrors,
    BinFactor,
    BinFormula,
    BinShift,
    Choice,
    Formula,
    Lumi,
    Modifier,
    NamedFactors,
    NormFactor,
    ShapeFactor,
    StatError,
)
from hepfit.model.parameter import CorrelatedGaussian, Parameter
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.sample import Sample, refuse_repeats
from hepfit.results import Array

Settings = Mapping[str, Mapping[str, Any]]
"""Changes to parameters' fields, by name. The name of a per-bin modifier stands for all its bins."""
UNBOUNDED = (-math.inf, math.inf)


class _Numbering(NamedTuple):
    """A per-bin modifier's kind, and how many bins it has so far."""

    kind: type[BinFactor]
    bins: int


class Model:
    """Channels without their data, and their parameters worked out and checked."""

    def __init__(
        self,
        channels: Iterable[Channel],
        pois: Iterable[str],
        settings: Settings,
        definitions: Definitions | None = None,
    ) -> None:
        self.channels = tuple(channel.with_data(None) for channel in channels)
        self.pois = tuple(pois)
        self.definitions = definitions or {}
        """Derived parameters. The channels must hold their formulas in their place; see `derived`."""
        self.parameters: dict[str, Parameter] = {}
        self.bin_parameters: dict[tuple[str, str], list[str]] = {}
        """The names that a per-bin modifier has in a channel's bins, by channel and modifier."""
        self.bin_modifiers: dict[str, str] = {}
        """For each per-bin factor, the name of its modifier."""
        self.notes: list[str] = []
        refuse_repeats([channel.name for channel in self.channels], "channel")
        modifiers = self._distinct_modifiers()
        self._add_modifier_parameters(modifiers)
        self._add_shape_parameters()
        self._add_formula_parameters(modifiers)
        self._add_bin_parameters()
        self.inert = self.bin_modifiers.keys() - self.parameters.keys()
        """Names of per-bin factors that would do nothing, and so are no parameters."""
        uses = Counter(chain.from_iterable(self.bin_parameters.values()))
        self.local_parameters = {name for name, count in uses.items() if count == 1} - self.inert
        """Parameters that act on a single bin. They come last, in the order of their bins."""
        for channel in self.channels:
            for name in chain.from_iterable(self.parameters_by_bin(channel)):
                if name in self.local_parameters:
                    self.parameters[name] = self.parameters.pop(name)
        self._configure(settings)

    @property
    def poi(self) -> str | None:
        return next(iter(self.pois), None)

    def hypothesis(self, strength: float) -> dict[str, float]:
        """The values of the parameters of interest on the line from the background (0) to the signal (1)."""
        pois = [self.parameters[name] for name in self.pois]
        return {poi.name: poi.background + strength * (poi.signal - poi.background) for poi in pois}

    def channels_with(self, data: Data) -> tuple[Channel, ...]:
        return tuple(channel.with_data(data.get(channel.name)) for channel in self.channels)

    @property
    def samples(self) -> list[Sample]:
        return [sample for channel in self.channels for sample in channel.samples]

    @property
    def shapes(self) -> list[PlacedShape]:
        return [sample.shape for sample in self.samples if sample.shape]

    @property
    def starts(self) -> dict[str, float]:
        return {name: parameter.start for name, parameter in self.parameters.items()}

    @property
    def curved_parameters(self) -> set[str]:
        """Those that some sample's size is not linear in."""
        constrained = frozenset(name for name, each in self.parameters.items() if each.constraint) - set(self.pois)
        formulas = {sample.scaling_formula for sample in self.samples}
        return set().union(*(curved_names(formula, constrained) for formula in formulas))

    @property
    def choices(self) -> dict[str, list[int]]:
        """The values of each parameter that chooses among samples."""
        values: dict[str, set[int]] = {}
        for sample in self.samples:
            for modifier in sample.modifiers:
                if type(modifier) is Choice:
                    values.setdefault(modifier.name, set()).add(modifier.value)
        return {name: sorted(own) for name, own in values.items()}

    def nominal(self, channel: Channel) -> dict[str, Array]:
        """Each sample's bins before any modifier; a shape's at the starts."""
        nominal = {}
        for sample in channel.samples:
            histogram = sample.shape.starting(self.starts).histogram() if sample.shape else sample.histogram
            nominal[sample.name] = histogram.values
        return nominal

    def parameters_by_bin(self, channel: Channel) -> list[tuple[str, ...]]:
        """For each of a channel's bins, the names of its per-bin factors; or nothing, if it has none."""
        lists = [names for (owner, _), names in self.bin_parameters.items() if owner == channel.name]
        return list(zip(*lists, strict=True))

    def members(self, name: str) -> list[str]:
        """The parameters that a name stands for: itself, or every bin of a per-bin modifier."""
        if name in self.parameters:
            return [name]
        if name in self.inert:
            return []
        if name in self.definitions:
            raise HepfitError(
                f"{name!r} is defined as {text_of(self.definitions[name]):.60}; set the parameters of that formula"
            )
        found = [names for (_, modifier), names in self.bin_parameters.items() if modifier == name]
        if not found:
            raise HepfitError(f"unknown parameter {name!r}; {suggestion(name, self.parameters)}")
        return [member for member in chain.from_iterable(found) if member in self.parameters]

    def known_members(self, names: Iterable[str]) -> tuple[str, ...]:
        """The parameters that these names stand for. Unknown ones are passed over."""
        modifiers = {modifier for _, modifier in self.bin_parameters}
        known = (name for name in names if name in self.parameters or name in modifiers)
        return tuple(dict.fromkeys(chain.from_iterable(map(self.members, known))))

    # Settings

    def with_pois(self, pois: Iterable[str]) -> "Model":
        model = copy.copy(self)
        model.pois, model.parameters = tuple(pois), dict(self.parameters)
        return model

    def with_channel_of(self, parameters: Iterable[Parameter], channel: Channel) -> "Model":
        """With more parameters, in front, and one more channel, at the end, whose factors make no others."""
        model = copy.copy(self)
        model.parameters = {parameter.name: parameter for parameter in parameters} | self.parameters
        model.channels = (*self.channels, channel.with_data(None))
        return model

    def with_edges(self, edges: Mapping[str, Array]) -> "Model":
        """With other bins in some unbinned channels, by name."""
        model = copy.copy(self)
        model.channels = tuple(
            each.with_edges(edges[each.name]) if each.name in edges else each for each in self.channels
        )
        return model

    def configured(self, pois: Iterable[str], settings: Settings) -> "Model":
        """With these parameters of interest, and further settings."""
        model = self.with_pois(pois)
        model._configure(settings)
        return model

    def _configure(self, settings: Settings) -> None:
        for poi in self.pois:
            choose("parameter of interest", poi, self.parameters)
        for name, changes in settings.items():
            members = self.members(name)
            with located(f"parameter {name!r}"):
                if not isinstance(changes, Mapping):
                    raise HepfitError(f"its settings must be like {{'start': 1, 'bounds': (0, 5)}}, not {changes!r}")
                for field in changes:
                    choose("setting", field, ("start", "bounds", "fixed", "constraint", "background", "signal"))
                for member in members:
                    self.parameters[member] = self._changed(self.parameters[member], changes)
                    if member in self.bin_modifiers and type(self.parameters[member].constraint) is CorrelatedGaussian:
                        raise HepfitError(
                            "it belongs to a bin, so it cannot be correlated; give a `background_covariance`"
                        )
        self._keep_guessed_yields()
        if any(channel.unbinned for channel in self.channels):
            self.channels = tuple(channel.resolved(self.starts) for channel in self.channels)

    def _keep_guessed_yields(self) -> None:
        """A yield that is a formula keeps the start that the data gave it, though others of its names are now set."""
        wanted, from_data = {}, set()
        for shape in self.shapes:
            if shape.events is None or shape.yield_name is not None:
                continue
            moved = self._set_by_data(shape, shape.events)
            if moved:
                wanted[shape] = shape.amount / shape.scale
                from_data |= {name for name in moved if not self.parameters[name].fixed}
        if not wanted:
            return
        for name, start in starts_for_yields(wanted, self.starts, taken=self.parameters.keys() - from_data).items():
            self.parameters[name] = self.parameters[name].changed({"start": start})

    def _set_by_data(self, shape: PlacedShape, events: Node) -> set[str]:
        """The names of its yield alone whose starts the data have set, and no setting has changed since."""
        names = set()
        for name in shape.guessed.intersection(events.names()).difference(shape.formula.names()):
            was_moved = shape.starts[name] != shape.defaults[name]
            is_unchanged = self.parameters[name].start == shape.starts[name]
            if was_moved and is_unchanged:
                names.add(name)
        return names

    def _changed(self, parameter: Parameter, changes: Mapping[str, Any]) -> Parameter:
        """A start that was guessed from the data gives way to the centre of a constraint."""
        changed = parameter.changed(dict(changes))
        if not changed.constraint or parameter.constraint or "start" in changes or changed.fixed:
            return changed
        if any(parameter.name in shape.guessed for shape in self.shapes):
            return replace(changed, start=float(np.clip(changed.constraint.centre, *changed.bounds)))
        return changed

    # The parameters that its samples make

    def _add(self, parameter: Parameter) -> None:
        if self.parameters.setdefault(parameter.name, parameter) != parameter:
            raise HepfitError(
                "modifiers of different kinds or uncertainties share this name, and so one parameter, "
                "which cannot have both constraints; rename one"
            )

    def _distinct_modifiers(self) -> list[Modifier]:
        """One of each set that makes the same parameters. A large model has thousands in one set."""
        distinct: dict[tuple[object, ...], Modifier] = {}
        for sample in self.samples:
            for modifier in sample.modifiers:
                kind = type(modifier)
                distinct[kind, modifier.name, modifier.uncertainty if type(modifier) is Lumi else None] = modifier
        return list(distinct.values())

    def _add_modifier_parameters(self, modifiers: Sequence[Modifier]) -> None:
        for modifier in modifiers:
            with located(f"modifier {modifier.name!r}"):
                for parameter in modifier.parameters():
                    is_signal_strength = type(modifier) is NormFactor and parameter.name in self.pois
                    self._add(replace(parameter, bounds=UNBOUNDED) if is_signal_strength else parameter)

    def _add_shape_parameters(self) -> None:
        """Of the shapes that share a parameter, those that state its settings must agree; the rest follow."""
        for shape in self.shapes:
            for parameter in shape.parameters:
                if parameter.name not in shape.guessed and not isinstance(shape.source, GivenShape):
                    self._add_stated(parameter)
        for shape in self.shapes:
            for parameter in shape.parameters:
                is_signal_yield = parameter.name == shape.yield_name and parameter.name in self.pois
                self.parameters.setdefault(
                    parameter.name, replace(parameter, bounds=UNBOUNDED) if is_signal_yield else parameter
                )

    def _add_stated(self, parameter: Parameter) -> None:
        known = self.parameters.setdefault(parameter.name, parameter)
        if replace(known, bounds=parameter.bounds) != parameter:
            raise HepfitError(
                f"parameter {parameter.name!r} is set up in two ways, starting at {known.start:g} and at "
                f"{parameter.start:g}; set it up once, or give one of them another `name`"
            )

    def _add_formula_parameters(self, modifiers: Sequence[Modifier]) -> None:
        """A name that nothing else has made is free. One under a root, as in an interference term, gets a bound."""
        for formula in (each.formula for each in modifiers if isinstance(each, Formula | BinFormula)):
            for name in formula.names():
                self.parameters.setdefault(name, Parameter(name))
            for name in _rooted_names(formula):
                lower, upper = self.parameters[name].bounds
                self.parameters[name] = self.parameters[name].changed({"bounds": (max(lower, 0.0), upper)})

    def _add_bin_parameters(self) -> None:
        """A staterror's bins are numbered on through its channels, in the order of their names, as in pyhf."""
        seen: dict[str, _Numbering] = {}
        for channel in sorted(self.channels, key=lambda channel: channel.name):
            for name, total in bin_totals(channel).items():
                with located(f"channel {channel.name!r}: modifier {name!r}"):
                    before = seen.get(name, _Numbering(type(total.modifier), 0))
                    first = self._first_bin(before, total.modifier, channel.bins)
                    seen[name] = before._replace(bins=first + channel.bins)
                    self._add_bins(channel, total, first)

    def _first_bin(self, before: _Numbering, modifier: BinFactor, bins: int) -> int:
        """The number of a modifier's first bin in one more channel."""
        if before.kind is not type(modifier) or modifier.name in self.parameters:
            raise HepfitError("a modifier of another kind has the same name; rename one")
        if before.kind in (StatError, BinShift, NamedFactors):
            return before.bins
        if before.bins not in (0, bins):
            raise HepfitError(f"it has {bins} bins here and {before.bins} elsewhere; rename one")
        return 0

    def _add_bins(self, channel: Channel, total: "BinTotal", first: int) -> None:
        modifier = total.modifier
        names = [f"{modifier.name}[{first + index}]" for index in range(channel.bins)]
        if isinstance(modifier, NamedFactors):
            names = list(modifier.bin_names)
        self.bin_parameters[channel.name, modifier.name] = names
        self.bin_modifiers |= dict.fromkeys(names, modifier.name)
        for parameter in map(modifier.bin_parameter, names, total.contents.tolist(), total.variances.tolist()):
            if parameter:
                self._add(parameter)
        lost = np.flatnonzero((total.contents == 0) & (total.variances > 0)).tolist()
        if lost and not isinstance(modifier, BinShift):
            self.notes.append(
                f"channel {channel.name!r}: {modifier.name!r} has an error on a yield of zero in bin "
                f"{listing(lost)}; a factor cannot carry it, so it is dropped"
            )


def _rooted_names(formula: Node) -> Iterator[str]:
    for node in formula.walk():
        is_root = node.operation == "sqrt" or (node.operation == "power" and node.arguments[1].value == 0.5)
        if is_root and node.arguments[0].operation == "name":
            yield node.arguments[0].value


class BinTotal(NamedTuple):
    """A per-bin modifier, with the summed contents and variances of a channel's samples that carry it."""

    modifier: BinFactor
    contents: Array
    """For a free factor, a bin has contents if any variation gives it some."""
    variances: Array


def bin_totals(channel: Channel) -> dict[str, BinTotal]:
    totals: dict[str, BinTotal] = {}
    zeros = np.zeros(channel.bins)
    for sample in channel.samples:
        for modifier in sample.modifiers:
            if not isinstance(modifier, BinFactor):
                continue
            first, contents, variances = totals.get(modifier.name, BinTotal(modifier, zeros, zeros))
            can_share = type(first) is type(modifier) and isinstance(
                modifier, StatError | BinShift | ShapeFactor | NamedFactors
            )
            if modifier.name in totals and not can_share:
                raise HepfitError(
                    f"channel {channel.name!r}, sample {sample.name!r}: the name {modifier.name!r} is taken; "
                    "within a channel only a staterror or a shapefactor can be shared, so rename it"
                )
            if isinstance(modifier, BinErrors):
                contents, variances = contents + sample.histogram.values, variances + modifier.errors**2
            else:
                contents = contents + sample.reach
            totals[modifier.name] = BinTotal(first, contents, variances)
    return totals
