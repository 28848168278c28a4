"""The workspace: channels, regions and their likelihood."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from hepfit.errors import HepfitError, listing, located, warn
from hepfit.formula.parser import parse
from hepfit.likelihood.problem import Problem, ProblemSource
from hepfit.model.channel import MAIN, Channel
from hepfit.model.event_weights import is_below_counts
from hepfit.model.histogram import BinMap, Histogram, finite
from hepfit.model.model import Model, Settings
from hepfit.model.parameter import Parameter
from hepfit.model.region import Region
from hepfit.model.sample import Sample
from hepfit.model.shape import Shape
from hepfit.results import Array, Displayed, Table
from hepfit.workspace.blinding import LEFT_OPEN, Blind, blinded
from hepfit.workspace.edits import Edits
from hepfit.workspace.event_form import EventForm
from hepfit.workspace.short_form import SIGNAL_STRENGTH, build_channels
from hepfit.workspace.summary import summary_dict, summary_table

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood


class Workspace(Displayed, Edits, ProblemSource):
    """Histograms, regions and the likelihood that ties them together. It is immutable.

    The short form takes `data`, `signal` and `background`: each a histogram (see `Histogram.read`),
    the last two also `{name: histogram}`. `mu` scales the signal, and declaring `sidebands` frees
    `alpha`, one scale on the backgrounds that have no free factor of their own. For several channels,
    `channels` is `{name: {"data": ..., "signal": ..., ...}}`.

    The full form takes `channels` as a list of `Channel` objects, and `poi`.

    Args:
        window, sidebands: `(lower, upper)` and a list of such pairs, in the units of the axis.
        systematics: `{name: effect}` for all samples, or `{name: {sample: effect}}`. An effect is a
            relative uncertainty, `{"hi": ..., "lo": ...}` with factors or histograms, or `"free"`.
        mc_statistics: include the backgrounds' MC statistics where their variances are known (the
            default), never (`False`), or insist on them (`True`).
        flow: `"drop"` reports and leaves out under- and overflow; `"fold"` adds it to the outer bins.
        label: the axis title, with its unit.
        fit_range: keep only this part of the axis. It is the axis of `Events` that have no `bins` and are unbinned.
        blind: `True`, or the names of channels: as `blind()`, but before anything looks at the data.
        poi: the parameter of interest, or several.
        parameters: `{name: {"start": ..., "bounds": ..., "fixed": ..., "constraint": ...}}`.
        variable, bins, edges, cut, luminosity: how `Events` are filled; `bins` is `(number, lower, upper)`.
        symmetrise, prune: symmetrise systematics; drop those that move no bin of a sample by over this fraction.
        executor: where events are read; on threads by default.
    """

    model: Model
    settings: Settings
    notes: tuple[str, ...]
    """What was left out of the inputs."""
    groups: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    """Named sets of parameters, as a datacard's `group` lines make them."""

    def __init__(
        self,
        channels: Iterable[Channel] | Mapping[str, Mapping[str, Any]] | None = None,
        *,
        data: Any = None,
        signal: Any = None,
        background: Any = None,
        window: Sequence[float] | None = None,
        sidebands: Sequence[Any] | None = None,
        systematics: Mapping[str, Any] | None = None,
        mc_statistics: bool | None = None,
        flow: str = "drop",
        label: str | None = None,
        fit_range: Sequence[float] | None = None,
        blind: Blind = False,
        poi: str | Sequence[str] | None = None,
        parameters: Settings | None = None,
        variable: str | None = None,
        bins: Sequence[float] | None = None,
        edges: Sequence[float] | Array | None = None,
        cut: str | None = None,
        luminosity: float | None = None,
        symmetrise: bool | None = None,
        prune: float | None = None,
        executor: Any = None,
    ) -> None:
        common: dict[str, Any] = {"window": window, "sidebands": sidebands, "systematics": systematics, "label": label}
        common |= {"symmetrise": symmetrise, "prune": prune}
        filling = {"variable": variable, "bins": bins, "edges": edges, "cut": cut, "luminosity": luminosity}
        record: list[str] = []
        observed = None
        single = {"data": data, "signal": signal, "background": background}
        if channels is not None and any(value is not None for value in single.values()):
            raise HepfitError("with `channels`, give `data`, `signal` and `background` inside each channel")
        if channels is None or isinstance(channels, Mapping):
            whole = {"channels": channels, "flow": flow, "blind": blind, "fit_range": fit_range}
            events = EventForm({**single, **common, **filling, **whole})
            form = events.filled(executor)
            forms = {MAIN: {role: form[role] for role in single}} if channels is None else form["channels"]
            short = build_channels(forms, {key: form[key] for key in common}, mc_statistics, flow, bool(blind))
            built, observed, record = short.channels, short.data, short.record + events.notes
        elif any(value is not None for value in (*common.values(), *filling.values(), mc_statistics)) or flow != "drop":
            raise HepfitError("with Channel objects, regions belong to a Channel and systematics to a Sample")
        elif isinstance(channels, str) or not isinstance(channels, Iterable | Channel):
            raise HepfitError(f"`channels` cannot be {channels!r:.60}; to read a file, use hepfit.load")
        else:
            built = [channels] if isinstance(channels, Channel) else list(cast("Iterable[Channel]", channels))
        if not built or not all(isinstance(channel, Channel) for channel in built):
            raise HepfitError("`channels` must be a list of one or more Channel objects")
        if poi is None:
            names = {name for channel in built for sample in channel.samples for name in sample.parameter_names()}
            poi = [SIGNAL_STRENGTH] if SIGNAL_STRENGTH in names else []
        pois, settings = [poi] if isinstance(poi, str) else list(poi), dict(parameters or {})
        notes: list[str] = []
        if blind or isinstance(blind, list | tuple):
            done = blinded(Model(built, pois, settings), _data_of(built) if observed is None else observed, blind)
            built, notes, record = done.channels, done.warnings, record + done.notes
        if fit_range is None:
            notes += filter(None, map(_flow_note, built))
        else:
            built = [_cut(channel, fit_range) for channel in built]
        if observed is not None:
            record += filter(None, map(_weight_note, built))
        model = Model(built, pois, settings)
        notes += model.notes
        vars(self).update(model=model, settings=settings, notes=(*notes, *record))
        for note in notes:
            warn(note)

    @classmethod
    def of(
        cls,
        model: Model,
        settings: Settings,
        notes: Iterable[str] = (),
        groups: Mapping[str, Iterable[str]] | None = None,
    ) -> "Workspace":
        """A workspace around a finished model, to which `settings` have been applied.

        Groups keep the parameters that the model has. A per-bin modifier's name stands for all its bins.
        """
        workspace = object.__new__(cls)
        vars(workspace).update(model=model, settings=settings, notes=tuple(notes))
        if groups:
            known = model.parameters.keys() | {modifier for _, modifier in model.bin_parameters}
            vars(workspace)["groups"] = {
                group: tuple(dict.fromkeys(member for name in names if name in known for member in model.members(name)))
                for group, names in groups.items()
            }
        return workspace

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Workspace is immutable; its methods return a new one")

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.model.channels

    @property
    def pois(self) -> tuple[str, ...]:
        """The names of all parameters of interest."""
        return self.model.pois

    @property
    def poi(self) -> str | None:
        """The name of the first parameter of interest."""
        return self.model.poi

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return MappingProxyType(self.model.parameters)

    @property
    def blinded(self) -> bool:
        """Whether the data of any bin were removed."""
        return self.model.blinded

    @cached_property
    def likelihood(self) -> "CompiledLikelihood":
        from hepfit.likelihood.compiled import CompiledLikelihood

        return CompiledLikelihood(self.model)

    @cached_property
    def problem(self) -> Problem:
        return replace(Problem.of(self.likelihood), groups=dict(self.groups))

    def to_minuit(self) -> Any:
        """The same likelihood as an `iminuit.Minuit`, with names, starts, bounds and exact gradient."""
        return self.likelihood.to_minuit()

    def rebin(self, by: int | Sequence[float] | Array) -> "Workspace":
        """Merge `by` bins into one (a remainder becomes a narrower last bin), or keep the edges `by`.

        An unbinned channel takes any edges, and becomes a binned one.
        """

        def rebinned(channel: Channel) -> Channel:
            with located(f"channel {channel.name!r}"):
                if channel.unbinned and not isinstance(by, range) and np.ndim(by) == 0:
                    raise HepfitError("it is unbinned, so it has no bins to merge; give rebin the edges")
                channel = channel.cut_at(by).binned()
                bins = BinMap.rebinning(channel.edges, by)
            return channel.mapped(bins)

        return self._with_new_bins(rebinned)

    def fit_range(self, lower: float, upper: float) -> "Workspace":
        """Keep only the bins between the edges nearest to these ends, or the events between the ends themselves."""
        return self._with_new_bins(lambda channel: _cut(channel, (lower, upper)))

    def blind(self, *channels: Blind) -> "Workspace":
        """Remove the data of these channels, which may be patterns.

        By default those of every bin that overlaps a window go, and of every channel that has no window but is
        sensitive to the signal.
        """
        named: list[Any] = []
        for each in channels:
            named += each if isinstance(each, list | tuple) else [each]
        done = blinded(self.model, _data_of(self.channels), named if channels else True)
        renewed = {
            note_of(before): note_of(after)
            for note_of in (_flow_note, _weight_note)
            for before, after in zip(self.channels, done.channels, strict=True)
        }
        kept = [renewed.get(note, note) for note in self.notes if not note.startswith(LEFT_OPEN)]
        notes = dict.fromkeys(filter(None, [*kept, *done.warnings, *done.notes]))
        for warning in done.warnings:
            if warning not in self.notes:
                warn(warning)
        return self.of(Model(done.channels, self.pois, self.settings), self.settings, notes, self.groups)

    def scale_luminosity(self, factor: float) -> "Workspace":
        """A projection: scale every prediction, keep relative uncertainties, and drop the data."""
        if finite(factor, "the luminosity factor") <= 0:
            raise HepfitError(f"the luminosity factor must be positive, not {factor}")
        return self.with_channels(_scaled(replace(channel, data=None), factor) for channel in self.channels)

    def fix(self, values: Mapping[str, float] | None = None, /, **named: float) -> "Workspace":
        """Hold parameters at these values."""
        if not isinstance(values, Mapping | None):
            raise HepfitError(f"fix takes names with values, as in fix({{{values!r}: 1.0}})")
        held = {**(values or {}), **named}
        return self.configure({name: {"start": value, "fixed": True} for name, value in held.items()})

    def free(self, *names: str) -> "Workspace":
        """Release parameters."""
        return self.configure({name: {"fixed": False} for name in names})

    def configure(self, parameters: Settings) -> "Workspace":
        """Change parameters' `start`, `bounds`, `fixed` or `constraint`."""
        model = self.model.configured(self.pois, parameters)
        settings = dict(self.settings)
        for name, changes in parameters.items():
            for member in (name, *model.members(name)):
                if member == name or member in settings:
                    settings[member] = {**settings.get(member, {}), **changes}
            for member in model.members(name):  # a bin's own settings come after its modifier's
                if member in settings:
                    settings[member] = settings.pop(member)
            if "start" in settings[name] and (members := model.members(name)):  # new bounds may have moved it
                starts = {model.parameters[member].start for member in members}
                settings[name] = {**settings[name], "start": starts.pop()} if len(starts) == 1 else settings[name]
        return self.of(model, settings, self.notes, self.groups)

    def is_signal(self, sample: Sample, poi: str | None = None) -> bool:
        """Whether a parameter of interest, or this one, acts on this sample."""
        return not sample.parameter_names().isdisjoint([poi] if poi else self.pois)

    def nominal(self, channel: Channel) -> dict[str, Array]:
        """Each sample's bins before any modifier; a shape's at the values that its parameters are set to."""
        return self.model.nominal(channel)

    def with_background(self, function: str | Shape) -> "Workspace":
        """In each channel, one shape with a free yield in place of every sample that is not signal."""
        shape = function if isinstance(function, Shape) else Shape(function)

        def replaced(channel: Channel) -> Channel:
            own = shape
            if len(self.channels) > 1 and not shape.is_built_in:  # each channel has its own parameters
                names = set(parse(shape.function).names()) - {"x"}
                own = shape.with_settings(
                    {n: {"name": f"{channel.name}_{n}", **shape.parameters.get(n, {})} for n in names}
                )
            signals = [sample for sample in channel.samples if self.is_signal(sample)]
            backgrounds = [sample.histogram for sample in channel.samples if sample not in signals]
            if channel.data is not None or not backgrounds:
                return replace(channel, samples=(*signals, Sample("background", own)))
            fitted = Channel(channel.name, [Sample("background", own)], sum(backgrounds[1:], backgrounds[0]))
            return replace(channel, samples=(*signals, *fitted.samples))

        channels = [replaced(channel) for channel in self.channels]
        kept = {name for channel in channels for sample in channel.samples[:-1] for name in sample.parameter_names()}
        kept |= {name for name, modifier in self.model.bin_modifiers.items() if modifier in kept}
        settings = {name: changes for name, changes in self.settings.items() if name in kept}
        return self.of(Model(channels, self.pois, settings), settings, self.notes, self.groups)

    def with_channels(self, channels: Iterable[Channel]) -> "Workspace":
        """The same parameters of interest and settings, on other channels."""
        return self.of(Model(channels, self.pois, self.settings), self.settings, self.notes, self.groups)

    def _with_new_bins(self, change: Callable[[Channel], Channel]) -> "Workspace":
        per_bin = self.model.bin_modifiers
        if bound := [name for name in self.settings if name in per_bin]:
            raise HepfitError(f"{listing(bound)}: settings of single bins cannot follow new bins; set them afterwards")
        changed = self.with_channels(map(change, self.channels))
        groups = {group: [per_bin.get(name, name) for name in names] for group, names in self.groups.items()}
        return self.of(changed.model, self.settings, self.notes, groups)

    def to_dict(self) -> dict[str, Any]:
        """A summary: each channel's bins, the regions' edges as used, and the nominal yields."""
        return summary_dict(self.model, self.notes)

    def table(self) -> Table:
        return summary_table(self.model, self.notes)


def with_common_bins(workspaces: Sequence[Workspace]) -> list[Workspace]:
    """Models of the same data, whose unbinned channels have the same fine bins, so that one toy serves them all."""
    while True:
        edges: dict[str, Array] = {}
        for channel in (channel for workspace in workspaces for channel in workspace.channels if channel.unbinned):
            edges[channel.name] = channel.cut_at(edges.get(channel.name, channel.edges)).edges
        changed = []
        for workspace in workspaces:
            channels = tuple(channel.cut_at(edges.get(channel.name, channel.edges)) for channel in workspace.channels)
            changed.append(workspace if channels == workspace.channels else workspace.with_channels(channels))
        if changed == list(workspaces):
            return changed
        workspaces = changed


def _scaled(channel: Channel, factor: float) -> Channel:
    return channel.mapped(BinMap(np.arange(channel.bins + 1), factor))


def _cut(channel: Channel, ends: Sequence[float]) -> Channel:
    with located(f"channel {channel.name!r}"):
        region = Region.of(ends, "the fit range")
        channel = channel.cut_at(region)
        bins = region.bins(channel.edges, "the fit range")
    return channel.mapped(BinMap(np.arange(bins.start, bins.stop + 1)))


def _data_of(channels: Sequence[Channel]) -> dict[str, Histogram]:
    return {channel.name: channel.data for channel in channels if channel.data is not None}


def _weight_note(channel: Channel) -> str | None:
    if channel.event_weights is not None:
        how = "variances above their contents, so they are fitted as weighted events"
    elif channel.data is not None and is_below_counts(channel.data):
        how = "variances below their contents, so the contents are fitted as counts"
    else:
        return None
    return f"channel {channel.name!r}: the data have {how}; bare contents are always counts"


def _flow_note(channel: Channel) -> str | None:
    histograms = [("data", channel.data), *((sample.name, sample.histogram) for sample in channel.samples)]
    lost = [f"{name} {h.flow[0]:.4g} and {h.flow[1]:.4g}" for name, h in histograms if h and any(h.flow)]
    if not lost:
        return None
    return (
        f"channel {channel.name!r}: underflow and overflow are left out ({'; '.join(lost)}); "
        "if the outer bins are meant to hold them, give flow='fold'"
    )
