"""A workspace whose signal is replaced by templates at several masses, or by what lies between them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.model.channel import Channel
from hepfit.model.histogram import BinMap, Histogram
from hepfit.model.modifiers import BinErrors, BinFormula, HistoSys, Modifier, NormFactor
from hepfit.model.sample import Sample
from hepfit.results import Array
from hepfit.studies.signal_scans.morphing import carried, interpolate
from hepfit.workspace import Workspace
from hepfit.workspace.blinding import refuse_blinded_data
from hepfit.workspace.editing import Parts, with_constraints_kept
from hepfit.workspace.short_form import SIGNAL_STRENGTH

MASS_ROUNDING = 1e-9


class SignalSample(NamedTuple):
    channel: str
    name: str


def same_mass(masses: Iterable[float], mass: float) -> float | None:
    """The one of the masses that equals this one, but for rounding."""
    for known in masses:
        if abs(known - mass) <= MASS_ROUNDING * abs(known):
            return known
    return None


class Templates:
    """The templates of each mass, checked against the workspace. `at` gives the workspace at a mass."""

    def __init__(self, workspace: Workspace, signals: Mapping[float, object], poi: str | None) -> None:
        if poi is not None and workspace.pois and poi not in workspace.parameters:
            workspace.problem.free_index(poi)  # refuses it, as unknown or as defined
        self.workspace = workspace
        self.poi = poi or workspace.poi or SIGNAL_STRENGTH
        self.edges = {channel.name: channel.edges for channel in workspace.channels}
        self.masked = {channel.name for channel in workspace.channels if channel.masked}
        """They are not fitted, so they need no template."""
        self.unbinned = {channel.name for channel in workspace.channels if channel.unbinned}
        self.signals: dict[str, list[str]] = {}
        """For each channel, the names of the signal samples that it has now."""
        for channel in workspace.channels:
            self.signals[channel.name] = [
                sample.name for sample in channel.samples if workspace.is_signal(sample, self.poi)
            ]

        self.templates: dict[float, dict[SignalSample, Histogram]] = {}
        for mass, signal in signals.items():
            with located(f"the signal at {mass:g}"):
                self.templates[mass] = self._read(signal)
                unmatched = set(self.templates[mass]).symmetric_difference(self._replaced)
                if unmatched:
                    channel_name = min(unmatched).channel
                    raise HepfitError(
                        f"channel {channel_name!r} has a template at some masses only; give it one at all"
                    )

    @property
    def _replaced(self) -> list[SignalSample]:
        """The samples that have templates, which are the same at every mass."""
        at_first_mass = next(iter(self.templates.values()))
        return list(at_first_mass)

    def _by_channel(self, signal: object) -> Mapping[str, object]:
        """Where only one channel has a signal, its name may be left out."""
        channels = [name for name, samples in self.signals.items() if samples and name not in self.masked]
        if not channels:
            channels = [name for name in self.signals if name not in self.masked]
        if not _is_named(signal):
            if len(channels) > 1:
                raise HepfitError(f"the channels {listing(channels)} each need a template; give {{channel: histogram}}")
            return {channels[0]: signal}

        own_samples = self.signals[channels[0]]
        if len(channels) == 1 and all(name in own_samples for name in signal):
            return {channels[0]: signal}
        for name in signal:
            choose("channel or signal", name, [*self.signals, *own_samples])
            choose("channel", name, self.signals)
        return signal

    def _read(self, signal: object) -> dict[SignalSample, Histogram]:
        """From a histogram, {channel: histogram}, {sample: histogram} or {channel: {sample: histogram}}."""
        if isinstance(signal, Workspace):
            raise HepfitError("it is a Workspace where others are histograms; give all of one kind")
        templates = {}
        for channel, sources in self._by_channel(signal).items():
            names = self.signals[channel] or ["signal"]
            by_sample = sources if _is_named(sources) else {names[0]: sources}
            for name, source in by_sample.items():
                with located(f"channel {channel!r}"):
                    choose("signal", name, names)
                    if channel in self.unbinned:
                        raise HepfitError("it is unbinned, and a template has bins; rebin it, or scan a shape's mass")
                    template = Histogram.read(source)
                    refuse_blinded_data(template, self.workspace.data)
                    _rebinned(template, self.edges[channel])  # refuses one that lacks an edge
                templates[SignalSample(channel, name)] = template

        for channel, names in self.signals.items():
            missing = [name for name in names if SignalSample(channel, name) not in templates]
            if missing and channel not in self.masked:
                raise HepfitError(
                    f"signal {listing(missing)} of channel {channel!r} has no template; "
                    "give one for each, as {channel: {sample: histogram}}"
                )
        return templates

    def _contents(self, sample: SignalSample, mass: float) -> Array:
        masses = list(self.templates)
        edges = self.edges[sample.channel]
        known = same_mass(masses, mass)
        if known is not None:
            return _rebinned(self.templates[known][sample], edges)
        if not masses[0] < mass < masses[-1]:
            raise HepfitError(
                f"the mass {mass:g} lies outside the templates, {masses[0]:g} to {masses[-1]:g}, "
                "and they are not extrapolated; leave it out, or add a template"
            )
        above = int(np.searchsorted(masses, mass))
        lower, upper = masses[above - 1], masses[above]
        share = (mass - lower) / (upper - lower)
        return interpolate(self.templates[lower][sample], self.templates[upper][sample], share, edges)

    def _in_place_of(self, old: Sample, histogram: Histogram) -> Sample:
        modifiers = [_moved(modifier, old.histogram.values, histogram.values) for modifier in old.modifiers]
        if old.shape and old.shape.yield_name == self.poi:
            modifiers.append(NormFactor(self.poi))
        elif old.shape and any(parameter.name == self.poi for parameter in old.shape.parameters):
            raise HepfitError(
                f"{self.poi!r} is inside the shape of sample {old.name!r}, so it cannot scale a template in its "
                "place; make it a factor on the sample, or scan the shape's mass"
            )
        return Sample(old.name, histogram, modifiers)

    def _channel(self, channel: Channel, mass: float) -> Channel:
        samples = {sample.name: sample for sample in channel.samples}
        for signal in self._replaced:
            if signal.channel != channel.name:
                continue
            histogram = Histogram(channel.luminosity_scale * self._contents(signal, mass), channel.edges)
            if self.signals[channel.name]:
                samples[signal.name] = self._in_place_of(samples[signal.name], histogram)
            elif signal.name in samples:
                raise HepfitError(
                    f"channel {channel.name!r}: {self.poi!r} does not scale its sample {signal.name!r}; rename it"
                )
            else:
                samples[signal.name] = Sample(signal.name, histogram, [NormFactor(self.poi)])
        return replace(channel, samples=tuple(samples.values()))

    def at(self, mass: float) -> Workspace:
        workspace = self.workspace
        channels = [self._channel(channel, mass) for channel in workspace.channels]
        gone = _parameter_names(workspace.channels) - _parameter_names(channels)  # those of a shape that is replaced
        settings = {name: changes for name, changes in workspace.settings.items() if name not in gone}
        parts = Parts.of(channels, workspace.pois or [self.poi], settings, workspace.model.definitions)
        return Workspace.of(*with_constraints_kept(workspace.model, parts, parts.model.parameters))


def _parameter_names(channels: Iterable[Channel]) -> set[str]:
    return set().union(*(channel.parameter_names() for channel in channels))


def _is_named(source: object) -> TypeGuard[Mapping[str, object]]:
    """Whether it holds histograms by name. Some of uproot's objects are mappings too, and have a `classname`."""
    return isinstance(source, Mapping) and not hasattr(source, "classname")


def _rebinned(template: Histogram, edges: Array) -> Array:
    with located(f"{template.source or 'the template'} must have all the workspace's edges"):
        return BinMap.rebinning(template.edges, edges).values(template.values)


def _moved(modifier: Modifier, old: Array, new: Array) -> Modifier:
    """The same relative uncertainty, on a signal that lies elsewhere."""
    if isinstance(modifier, HistoSys):
        return replace(modifier, hi=carried(modifier.hi, old, new), lo=carried(modifier.lo, old, new))
    if isinstance(modifier, BinFormula):
        return replace(modifier, contents=new)
    if isinstance(modifier, BinErrors):
        raised = carried(old + modifier.errors, old, new)
        return replace(modifier, errors=np.abs(raised - new))
    return modifier
