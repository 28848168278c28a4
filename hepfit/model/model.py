"""A model: channels, and the parameters that their modifiers make."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located, suggestion
from hepfit.model.channel import Channel
from hepfit.model.modifiers import (
    BinErrors,
    BinFactor,
    BinShift,
    Formula,
    Lumi,
    Modifier,
    NormFactor,
    ShapeFactor,
    StatError,
)
from hepfit.model.parameter import Parameter
from hepfit.model.sample import refuse_repeats
from hepfit.results import Array

Settings = Mapping[str, Mapping[str, Any]]
"""Changes to parameters' fields, by name. The name of a per-bin modifier stands for all its bins."""


class Model:
    """Channels with their parameters worked out and checked."""

    def __init__(self, channels: Iterable[Channel], pois: Iterable[str], settings: Settings) -> None:
        self.channels = tuple(channels)
        self.pois = tuple(pois)
        self.parameters: dict[str, Parameter] = {}
        self.bin_parameters: dict[tuple[str, str], list[str]] = {}
        """The names that a per-bin modifier has in a channel's bins, by channel and modifier."""
        self.notes: list[str] = []
        refuse_repeats([channel.name for channel in self.channels], "channel")
        self._add_parameters()
        self._add_bin_parameters()
        self.bin_modifiers = {name: modifier for (_, modifier), names in self.bin_parameters.items() for name in names}
        """For each per-bin factor, the name of its modifier."""
        self.inert = self.bin_modifiers.keys() - self.parameters.keys()
        """Names of per-bin factors that would do nothing, and so are no parameters."""
        uses = Counter(name for names in self.bin_parameters.values() for name in names)
        self.local_parameters = {name for name, count in uses.items() if count == 1} - self.inert
        """Parameters that act on a single bin. They come last, in the order of their bins."""
        for channel in self.channels:
            for names in self.parameters_by_bin(channel):
                self.parameters.update({n: self.parameters.pop(n) for n in names if n in self.local_parameters})
        self._configure(settings)

    @property
    def poi(self) -> str | None:
        return next(iter(self.pois), None)

    @property
    def blinded(self) -> bool:
        return any(channel.blinded.any() for channel in self.channels)

    @property
    def starts(self) -> dict[str, float]:
        return {name: parameter.start for name, parameter in self.parameters.items()}

    def nominal(self, channel: Channel) -> dict[str, Array]:
        starts = self.starts
        return {
            s.name: (s.shape.starting(starts).histogram() if s.shape else s.histogram).values for s in channel.samples
        }

    def parameters_by_bin(self, channel: Channel) -> list[tuple[str, ...]]:
        """For each of a channel's bins, the names of its per-bin factors; or nothing, if it has none."""
        lists = [names for (owner, _), names in self.bin_parameters.items() if owner == channel.name]
        return list(zip(*lists, strict=True))

    def with_pois(self, pois: Iterable[str]) -> "Model":
        model = copy.copy(self)
        model.pois, model.parameters = tuple(pois), dict(self.parameters)
        return model

    def configured(self, pois: Iterable[str], settings: Settings) -> "Model":
        """With these parameters of interest, and further settings."""
        model = self.with_pois(pois)
        model._configure(settings)
        return model

    def members(self, name: str) -> list[str]:
        """The parameters that a name stands for: itself, or every bin of a per-bin modifier."""
        if name in self.parameters or name in self.inert:
            return [name] if name in self.parameters else []
        found = [names for (_, modifier), names in self.bin_parameters.items() if modifier == name]
        if not found:
            raise HepfitError(f"unknown parameter {name!r}; {suggestion(name, self.parameters)}")
        return [member for names in found for member in names if member in self.parameters]

    def _configure(self, settings: Settings) -> None:
        for poi in self.pois:
            choose("parameter of interest", poi, self.parameters)
        for name, changes in settings.items():
            members = self.members(name)
            with located(f"parameter {name!r}"):
                if not isinstance(changes, Mapping):
                    raise HepfitError(f"its settings must be like {{'start': 1, 'bounds': (0, 5)}}, not {changes!r}")
                for field in changes:
                    choose("setting", field, ("start", "bounds", "fixed", "constraint"))
                for member in members:
                    self.parameters[member] = self._changed(self.parameters[member], changes)
        if any(channel.unbinned for channel in self.channels):
            self.channels = tuple(channel.resolved(self.starts) for channel in self.channels)

    def _changed(self, parameter: Parameter, changes: Mapping[str, Any]) -> Parameter:
        """A start that was guessed from the data gives way to the centre of a constraint."""
        changed = parameter.changed(dict(changes))
        if changed.constraint and not parameter.constraint and "start" not in changes and not changed.fixed:
            shapes = [sample.shape for channel in self.channels for sample in channel.samples if sample.shape]
            if any(parameter.name in shape.guessed for shape in shapes):
                return replace(changed, start=float(np.clip(changed.constraint.centre, *changed.bounds)))
        return changed

    def _add(self, parameter: Parameter) -> None:
        if self.parameters.setdefault(parameter.name, parameter) != parameter:
            raise HepfitError(
                "modifiers of different kinds or uncertainties share this name, and so one parameter, "
                "which cannot have both constraints; rename one"
            )

    def _add_parameters(self) -> None:
        distinct: dict[tuple[Any, ...], Modifier] = {
            (type(modifier), modifier.name, type(modifier) is Lumi and modifier.uncertainty): modifier
            for channel in self.channels
            for sample in channel.samples
            for modifier in sample.modifiers
        }
        for modifier in distinct.values():
            with located(f"modifier {modifier.name!r}"):
                for parameter in modifier.parameters():
                    if type(modifier) is NormFactor and parameter.name in self.pois:
                        parameter = replace(parameter, bounds=(-math.inf, math.inf))
                    self._add(parameter)
        self._add_shape_parameters()
        for formula in (modifier.formula for modifier in distinct.values() if isinstance(modifier, Formula)):
            for name in formula.names():
                self.parameters.setdefault(name, Parameter(name))
            for node in formula.walk():  # sqrt(mu), as in an interference term, needs a bound
                rooted = node.operation == "sqrt" or (node.operation == "power" and node.arguments[1].value == 0.5)
                if rooted and (root := self.parameters.get(node.arguments[0].value)):
                    bounds = (max(root.bounds[0], 0.0), root.bounds[1])
                    self.parameters[root.name] = root.changed({"bounds": bounds})

    def _add_shape_parameters(self) -> None:
        """Of the shapes that share a parameter, those that state its settings must agree; the rest follow."""
        shapes = [sample.shape for channel in self.channels for sample in channel.samples if sample.shape]
        for shape in shapes:
            for parameter in (p for p in shape.parameters if p.name not in shape.guessed):
                known = self.parameters.setdefault(parameter.name, parameter)
                if replace(known, bounds=parameter.bounds) != parameter:
                    raise HepfitError(
                        f"parameter {parameter.name!r} is set up in two ways, starting at {known.start:g} and at "
                        f"{parameter.start:g}; set it up once, or give one of them another `name`"
                    )
        for shape in shapes:
            for parameter in shape.parameters:
                unbounded = parameter.name == shape.yield_name and parameter.name in set(self.pois) & shape.guessed
                self.parameters.setdefault(
                    parameter.name, parameter.changed({"bounds": (None, None)} if unbounded else {})
                )

    def _add_bin_parameters(self) -> None:
        """A staterror's bins are numbered on through its channels, in the order of their names, as in pyhf."""
        seen: dict[str, tuple[type, int]] = {}
        for channel in sorted(self.channels, key=lambda channel: channel.name):
            for name, (modifier, contents, variances) in bin_totals(channel).items():
                with located(f"channel {channel.name!r}: modifier {name!r}"):
                    kind, count = seen.get(name, (type(modifier), 0))
                    first = count if kind in (StatError, BinShift) else 0
                    if kind is not type(modifier) or name in self.parameters:
                        raise HepfitError("a modifier of another kind has the same name; rename one")
                    if kind not in (StatError, BinShift) and count not in (0, channel.bins):
                        raise HepfitError(f"it has {channel.bins} bins here and {count} elsewhere; rename one")
                    seen[name] = kind, first + channel.bins
                    names = [f"{name}[{first + i}]" for i in range(channel.bins)]
                    self.bin_parameters[channel.name, name] = names
                    for parameter in map(modifier.bin_parameter, names, contents.tolist(), variances.tolist()):
                        if parameter:
                            self._add(parameter)
                if kind is not BinShift and (lost := np.flatnonzero((contents == 0) & (variances > 0)).tolist()):
                    self.notes.append(
                        f"channel {channel.name!r}: {name!r} has an error on a yield of zero in bin "
                        f"{listing(lost)}; a factor cannot carry it, so it is dropped"
                    )


def bin_totals(channel: Channel) -> dict[str, tuple[BinFactor, Array, Array]]:
    """For each per-bin modifier, the summed contents and variances of the samples that carry it.

    For a free factor, a bin has contents if any variation gives it some.
    """
    totals: dict[str, tuple[BinFactor, Array, Array]] = {}
    zeros = np.zeros(channel.bins)
    for sample in channel.samples:
        for modifier in sample.modifiers:
            if not isinstance(modifier, BinFactor):
                continue
            first, contents, variances = totals.get(modifier.name, (modifier, zeros, zeros))
            if modifier.name in totals and (
                type(first) is not type(modifier) or not isinstance(modifier, StatError | BinShift | ShapeFactor)
            ):
                raise HepfitError(
                    f"channel {channel.name!r}, sample {sample.name!r}: the name {modifier.name!r} is taken; "
                    "within a channel only a staterror or a shapefactor can be shared, so rename it"
                )
            if isinstance(modifier, BinErrors):
                totals[modifier.name] = (
                    first,
                    contents + sample.histogram.values,
                    variances + modifier.errors**2,
                )
            else:
                totals[modifier.name] = first, contents + sample.reach, variances
    return totals
