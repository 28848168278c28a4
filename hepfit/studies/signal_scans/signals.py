"""The model at each mass: from signal templates, from whole workspaces, or from a parameter."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.inference.fits.envelope import Envelope
from hepfit.inputs.histograms import numbers
from hepfit.model.channel import Channel
from hepfit.model.families import MASS
from hepfit.model.histogram import BinMap, Histogram, finite
from hepfit.model.model import Model
from hepfit.model.modifiers import BinErrors, HistoSys, Modifier, NormFactor
from hepfit.model.sample import Sample
from hepfit.results import Array
from hepfit.studies.signal_scans.morphing import carried, interpolate
from hepfit.workspace import Workspace, with_common_bins
from hepfit.workspace.short_form import SIGNAL_STRENGTH

MOST_POINTS = 10_000

Slot = tuple[str, str]
"""A channel, and a signal sample in it."""


def models_by_mass(
    workspace: Any,
    signals: Any = None,
    masses: Any = None,
    points: int | None = None,
    parameter: str | None = None,
    poi: str | None = None,
) -> dict[float, Any]:
    """The model of each hypothesis, by rising mass. The arguments are those of `mass_scan`."""
    if isinstance(workspace, Envelope):
        each = {n: models_by_mass(w, signals, masses, points, parameter, poi) for n, w in workspace.workspaces.items()}
        return {m: Envelope({n: at[m] for n, at in each.items()}, workspace.penalty) for m in next(iter(each.values()))}
    if isinstance(workspace, Mapping) and signals is None:
        workspace, signals = None, workspace
    if signals is None and parameter is None and isinstance(workspace, Workspace) and MASS in workspace.parameters:
        parameter = MASS
    if (signals is None) == (parameter is None):
        raise HepfitError("a mass scan needs either `signals`, as {mass: histogram}, or the `parameter` to scan")
    given = {} if signals is None else _by_mass(signals)
    at: Callable[[float], Any]
    if given and all(isinstance(model, Workspace) for model in given.values()):
        at = partial(_among, given)
    elif not isinstance(workspace, Workspace):
        raise HepfitError(f"this takes a Workspace, or {{mass: Workspace}}, not {workspace!r:.60}")
    elif parameter is None:
        at = Templates(workspace, given, poi).at
    else:
        choose("parameter", parameter, workspace.parameters)
        if parameter == (poi or workspace.poi):
            raise HepfitError(f"{parameter!r} is the signal strength, which is tested at each point; scan another")
        at = lambda mass: workspace.fix({parameter: mass})  # noqa: E731
    grid = _grid(list(given) if masses is None else masses, points)
    return dict(zip(grid, with_common_bins([at(mass) for mass in grid]), strict=True))


def _by_mass(signals: Any) -> dict[float, Any]:
    """In rising order. A mass may be text, as the keys of a config are."""
    if not isinstance(signals, Mapping) or not signals:
        raise HepfitError(f"signals must be like {{120: histogram, 125: histogram}}, not {signals!r:.60}")
    found = {}
    for key, signal in signals.items():
        with suppress(ValueError):
            key = float(key) if isinstance(key, str) else key
        if (mass := finite(key, "a signal's mass")) in found:
            raise HepfitError(f"the mass {mass:g} has two signals; keep one")
        found[mass] = signal
    return dict(sorted(found.items()))


def _grid(masses: Any, points: int | None) -> list[float]:
    if isinstance(masses, list) and not masses:
        raise HepfitError("there are no masses to scan; list them in `masses`")
    grid = np.unique([finite(mass, "a mass") for mass in numbers(masses, "masses").tolist()])
    if points is not None:
        if not isinstance(points, Integral) or not 2 <= points <= MOST_POINTS:
            raise HepfitError(f"points must be a whole number from 2 to {MOST_POINTS:,}, not {points!r}")
        grid = np.unique(np.linspace(grid[0], grid[-1], points))
    return list(grid.tolist())


def _listed(given: Mapping[float, Any], mass: float) -> float | None:
    """The given mass that equals this one, but for rounding."""
    return next((known for known in given if abs(known - mass) <= 1e-9 * abs(known)), None)


def _among(workspaces: Mapping[float, Workspace], mass: float) -> Workspace:
    if (known := _listed(workspaces, mass)) is None:
        raise HepfitError(
            f"the mass {mass:g} has no workspace, and only templates are interpolated; "
            f"choose from {listing(workspaces)}, or give the signals as histograms"
        )
    return workspaces[known]


class Templates:
    """A workspace whose signal is replaced by templates, or by what lies between them."""

    def __init__(self, workspace: Workspace, signals: Mapping[float, Any], poi: str | None) -> None:
        if poi is not None and workspace.pois:
            choose("parameter", poi, workspace.parameters)
        self.workspace, self.poi = workspace, poi or workspace.poi or SIGNAL_STRENGTH
        self.edges = {channel.name: channel.edges for channel in workspace.channels}
        self.signals = {
            channel.name: [s.name for s in channel.samples if workspace.is_signal(s, self.poi)]
            for channel in workspace.channels
        }
        self.templates: dict[float, dict[Slot, Histogram]] = {}
        for mass, signal in signals.items():
            with located(f"the signal at {mass:g}"):
                self.templates[mass] = self._read(signal)
                if odd := self.templates[mass].keys() ^ next(iter(self.templates.values())).keys():
                    raise HepfitError(f"channel {min(odd)[0]!r} has a template at some masses only; give it one at all")

    def _read(self, signal: Any) -> dict[Slot, Histogram]:
        """From a histogram, {channel: histogram}, {sample: histogram} or {channel: {sample: histogram}}."""
        if isinstance(signal, Workspace):
            raise HepfitError("it is a Workspace where others are histograms; give all of one kind")
        holders = [name for name, samples in self.signals.items() if samples] or list(self.signals)
        if len(holders) == 1 and not (_is_named(signal) and signal.keys() - self.signals[holders[0]]):
            signal = {holders[0]: signal}
        if not _is_named(signal):
            raise HepfitError(f"the channels {listing(holders)} each need a template; give {{channel: histogram}}")
        found = {}
        for channel, sources in signal.items():
            choose("channel or signal", channel, [*self.signals, *self.signals[holders[0]]])
            choose("channel", channel, self.signals)
            names = self.signals[channel] or ["signal"]
            for name, source in (sources if _is_named(sources) else {names[0]: sources}).items():
                with located(f"channel {channel!r}"):
                    choose("signal", name, names)
                    found[channel, name] = Histogram.read(source)
                    _rebinned(found[channel, name], self.edges[channel])
        for channel, names in self.signals.items():
            if missing := [name for name in names if (channel, name) not in found]:
                raise HepfitError(
                    f"signal {listing(missing)} of channel {channel!r} has no template; "
                    "give one for each, as {channel: {sample: histogram}}"
                )
        return found

    def _contents(self, slot: Slot, mass: float) -> Array:
        masses, edges = list(self.templates), self.edges[slot[0]]
        if (known := _listed(self.templates, mass)) is not None:
            return _rebinned(self.templates[known][slot], edges)
        if not masses[0] < mass < masses[-1]:
            raise HepfitError(
                f"the mass {mass:g} lies outside the templates, {masses[0]:g} to {masses[-1]:g}, "
                "and they are not extrapolated; leave it out, or add a template"
            )
        lower, upper = masses[(above := int(np.searchsorted(masses, mass))) - 1], masses[above]
        share = (mass - lower) / (upper - lower)
        return interpolate(self.templates[lower][slot], self.templates[upper][slot], share, edges)

    def _channel(self, channel: Channel, mass: float) -> Channel:
        samples = {sample.name: sample for sample in channel.samples}
        for name in [name for owner, name in next(iter(self.templates.values())) if owner == channel.name]:
            new = Histogram(channel.luminosity_scale * self._contents((channel.name, name), mass), channel.edges)
            if self.signals[channel.name]:
                old = samples[name]
                modifiers = [_moved(modifier, old.histogram.values, new.values) for modifier in old.modifiers]
                if old.shape and old.shape.yield_name == self.poi:
                    modifiers.append(NormFactor(self.poi))
                samples[name] = Sample(name, new, modifiers)
            elif name in samples:
                raise HepfitError(
                    f"channel {channel.name!r}: {self.poi!r} does not scale its sample {name!r}; rename it"
                )
            else:
                samples[name] = Sample(name, new, [NormFactor(self.poi)])
        return replace(channel, samples=tuple(samples.values()))

    def at(self, mass: float) -> Workspace:
        workspace = self.workspace
        channels = [self._channel(channel, mass) for channel in workspace.channels]
        before, after = (
            {name for channel in each for sample in channel.samples for name in sample.parameter_names()}
            for each in (workspace.channels, channels)
        )
        gone = before - after  # with a shape that the templates replace
        settings = {name: changes for name, changes in workspace.settings.items() if name not in gone}
        return Workspace.of(Model(channels, workspace.pois or [self.poi], settings), settings)


def _is_named(source: Any) -> bool:
    return isinstance(source, Mapping) and not hasattr(source, "classname")


def _rebinned(template: Histogram, edges: Array) -> Array:
    with located(f"{template.source or 'the template'} must have all the workspace's edges"):
        return BinMap.rebinning(template.edges, edges).values(template.values)


def _moved(modifier: Modifier, old: Array, new: Array) -> Modifier:
    """The same relative uncertainty, on a signal that lies elsewhere."""
    if isinstance(modifier, HistoSys):
        return replace(modifier, hi=carried(modifier.hi, old, new), lo=carried(modifier.lo, old, new))
    if isinstance(modifier, BinErrors):
        return replace(modifier, errors=np.abs(carried(old + modifier.errors, old, new) - new))
    return modifier
