"""The workspace: channels, regions and their likelihood."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hepfit.errors import HepfitError, Patterns, chosen, listing, matching, shown, warn
from hepfit.likelihood.problem import Problem, ProblemSource
from hepfit.model.channel import Channel, Data, any_blinded, data_of
from hepfit.model.definitions import with_definitions
from hepfit.model.histogram import finite
from hepfit.model.model import Model, Settings
from hepfit.model.modifiers import Systematic
from hepfit.model.parameter import Parameter
from hepfit.model.sample import Sample
from hepfit.model.shape import Shape
from hepfit.results import Array, Displayed, Table
from hepfit.workspace import (
    channel_edits,
    construction,
    covariances,
    editing,
    physics_models,
    pseudo_data,
    shape_yields,
)
from hepfit.workspace.blinding import Blind, blinded
from hepfit.workspace.editing import Names, Parts
from hepfit.workspace.notes import notes_after_blinding
from hepfit.workspace.physics_models import Scaling, Values
from hepfit.workspace.preparing import Preparation
from hepfit.workspace.short_form import McStatistics
from hepfit.workspace.summary import summary_dict, summary_table

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

Held = str | Sequence[str] | Mapping[str, float | None]
"""Parameters to hold, with values or without."""


def held_values(held: Held | None) -> dict[str, float | None]:
    if isinstance(held, Mapping):
        return dict(held)
    if held is None:
        return {}
    names = [held] if isinstance(held, str) else held
    if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
        raise HepfitError(f"fix takes names, or names with values as in fix({{'alpha': 1.0}}), not {shown(held)}")
    return dict.fromkeys(names)


class Workspace(Displayed, ProblemSource):
    """Histograms, regions and the likelihood that ties them together. It is immutable.

    The short form takes `data`, `signal` and `background`: each a histogram (see `Histogram.read`),
    the last two also `{name: histogram}`. `mu` scales the signal, and declaring `sidebands` frees
    `alpha`, one scale on the backgrounds that have no free factor of their own. For several channels,
    `channels` is `{name: {"data": ..., "signal": ..., ...}}`; what is given beside it belongs to them all.

    The full form takes `channels` as a list of `Channel` objects, and `poi`.

    Args:
        window, sidebands: `(lower, upper)` and a list of such pairs, in the units of the axis.
        systematics: `{name: effect}` for all samples, or `{name: {sample: effect}}`. An effect is a
            relative uncertainty, `{"hi": ..., "lo": ...}` with factors or histograms, or `"free"`.
        mc_statistics: include the backgrounds' MC statistics where their variances are known (the
            default), never (`False`), or insist on them (`True`). `"all"` adds the signal's to the default.
        background_covariance: that of the total background, over all bins of all channels. It makes a simplified
            likelihood, which `background_third_moments` may skew.
        flow: `"drop"` reports and leaves out under- and overflow; `"fold"` adds it to the outer bins.
        label: the axis title, with its unit.
        fit_range: keep only this part of the axis. It is the axis of `Events` that have no `bins` and are unbinned.
        blind: `True`, or the names of channels: as `blind()`, but before anything looks at the data.
        poi: the parameter of interest, or several.
        parameters: `{name: {"start": ..., "bounds": ..., "fixed": ..., "constraint": ...}}`.
        variable, bins, edges, cut, luminosity: how `Events` are filled; `bins` is `(number, lower, upper)`.
        observables: `{column: (lower, upper)}`, the further observables of unbinned data.
        simulation: the keys of `Events`, such as `weight`, that all those of signal and background have by default.
        symmetrise, smooth, prune: do so to every systematic; `prune` is the fraction by which some bin must move.
        split: `False` keeps a variation by histograms as one morph, where it would be a normalisation and a shape.
        cache: a folder in which histograms of simulated events are kept.
        executor: where events are read; on threads by default.
    """

    model: Model
    data: Data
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
        mc_statistics: McStatistics = None,
        background_covariance: ArrayLike | None = None,
        background_third_moments: ArrayLike | None = None,
        flow: str = "drop",
        label: str | None = None,
        fit_range: Sequence[float] | None = None,
        blind: Blind = False,
        poi: str | Sequence[str] | None = None,
        parameters: Settings | None = None,
        variable: str | None = None,
        observables: Mapping[str, Sequence[float]] | None = None,
        bins: Sequence[float] | None = None,
        edges: Sequence[float] | Array | None = None,
        cut: str | None = None,
        luminosity: float | None = None,
        simulation: Mapping[str, Any] | None = None,
        symmetrise: bool | None = None,
        smooth: bool | None = None,
        prune: float | None = None,
        split: bool | None = None,
        cache: str | os.PathLike[str] | None = None,
        executor: Any = None,
    ) -> None:
        arguments = construction.Arguments(
            channels=channels,
            single={"data": data, "signal": signal, "background": background},
            common={
                "window": window,
                "sidebands": sidebands,
                "systematics": systematics,
                "label": label,
                "symmetrise": symmetrise,
                "smooth": smooth,
                "prune": prune,
                "split": split,
            },
            filling={
                "variable": variable,
                "observables": observables,
                "bins": bins,
                "edges": edges,
                "cut": cut,
                "luminosity": luminosity,
                "simulation": simulation,
            },
            mc_statistics=mc_statistics,
            flow=flow,
            fit_range=fit_range,
            blind=blind,
            background_covariance=background_covariance,
            background_third_moments=background_third_moments,
        )
        built = construction.build(arguments, poi, dict(parameters or {}), executor, cache)
        vars(self).update(model=built.model, data=built.data, settings=built.settings)
        vars(self)["notes"] = (*built.warnings, *built.notes)
        for warning in built.warnings:
            warn(warning)

    @classmethod
    def of(
        cls,
        model: Model,
        data: Data,
        settings: Settings,
        notes: Iterable[str] = (),
        groups: Mapping[str, Iterable[str]] | None = None,
    ) -> "Workspace":
        """A workspace around a finished model, to which `settings` have been applied.

        Groups keep the parameters that the model has. A per-bin modifier's name stands for all its bins.
        """
        workspace = object.__new__(cls)
        vars(workspace).update(model=model, data=data, settings=settings, notes=tuple(notes))
        if groups:
            vars(workspace)["groups"] = {group: model.known_members(names) for group, names in groups.items()}
        return workspace

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Workspace is immutable; its methods return a new one")

    # What it holds

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        return self.model.channels_with(self.data)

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
        return any_blinded(self.channels)

    @cached_property
    def likelihood(self) -> "CompiledLikelihood":
        from hepfit.likelihood.choosing import ChoosingLikelihood
        from hepfit.likelihood.compiled import CompiledLikelihood

        kind = ChoosingLikelihood if self.model.choices else CompiledLikelihood
        return kind(self.model, self.data)

    @cached_property
    def problem(self) -> Problem:
        return replace(Problem.of(self.likelihood), groups=dict(self.groups))

    def to_minuit(self) -> Any:
        """The same likelihood as an `iminuit.Minuit`, with names, starts, bounds and exact gradient."""
        return self.likelihood.to_minuit()

    def is_signal(self, sample: Sample, poi: str | None = None) -> bool:
        """Whether a parameter of interest, or this one, acts on this sample."""
        return not sample.parameter_names().isdisjoint([poi] if poi else self.pois)

    def nominal(self, channel: Channel) -> dict[str, Array]:
        """Each sample's bins before any modifier; a shape's at the values that its parameters are set to."""
        return self.model.nominal(channel)

    def to_dict(self) -> dict[str, Any]:
        """A summary: each channel's bins, the regions' edges as used, and the nominal yields."""
        return summary_dict(self.model, self.channels, self.notes)

    def table(self) -> Table:
        return summary_table(self.model, self.channels, self.notes)

    # Other bins

    def rebin(self, by: int | Sequence[float] | Array) -> "Workspace":
        """Merge `by` bins into one (a remainder becomes a narrower last bin), or keep the edges `by`.

        An unbinned channel takes any edges, and becomes a binned one.
        """
        merged = self._with_new_bins(lambda channel: channel_edits.rebinned(channel, by))
        for old, new in zip(self.channels, merged.channels, strict=True):
            _warn_of_lost_bins(old, new)
        return merged

    def fit_range(self, lower: float, upper: float) -> "Workspace":
        """Keep only the bins between the edges nearest to these ends, or the events between the ends themselves."""
        return self._with_new_bins(lambda channel: channel_edits.cut(channel, (lower, upper)))

    def _with_new_bins(self, change: Callable[[Channel], Channel]) -> "Workspace":
        per_bin = self.model.bin_modifiers
        of_one_bin = [name for name in self.settings if name in per_bin]
        if of_one_bin:
            raise HepfitError(
                f"{listing(of_one_bin)}: settings of single bins cannot follow new bins; set them afterwards"
            )
        changed = self.with_channels(change(shape_yields.anchored(each, self.parameters)) for each in self.channels)
        groups = {group: [per_bin.get(name, name) for name in names] for group, names in self.groups.items()}
        return self.of(*changed._parts._replace(groups=groups))

    # Other data

    def blind(self, *channels: Blind) -> "Workspace":
        """Remove the data of these channels, which may be patterns.

        By default those of every bin that overlaps a window go, and of every channel that has no window but is
        sensitive to the signal.
        """
        done = blinded(self.model, data_of(self.channels), _flat(channels) if channels else True)
        for warning in done.warnings:
            if warning not in self.notes:
                warn(warning)
        notes = notes_after_blinding(self.notes, self.channels, done)
        return self.of(*self.with_channels(done.channels)._parts._replace(notes=tuple(notes)))

    def mask(self, *channels: str) -> "Workspace":
        """With these channels, and no others, predicted but left out of every fit, as validation regions are."""
        masked = editing.checked(self.model, "channel", _flat(channels))
        if {channel.name for channel in self.channels} == set(masked):
            raise HepfitError("that would mask every channel; keep one to fit")
        return self._edited([replace(channel, masked=channel.name in masked) for channel in self.channels])

    def inject(self, strength: float = 1.0, *, rng: Any = None) -> "Workspace":
        """With a signal of this strength added to the data: its mean or, given `rng`, a Poisson draw of it."""
        self.problem.require_data()
        poi = self.poi or self.problem.names[self.problem.free_index(None)]
        counted = with_events_counted(self) if any(channel.rounding for channel in self.channels) else self
        channels = pseudo_data.injected(counted.likelihood, poi, finite(strength, "the strength"), rng)
        return self._edited(channels, f"a simulated signal of {poi} = {strength:g} is added to the data")

    def veto(self, *ranges: Sequence[float], channels: Patterns = "*") -> "Workspace":
        """Leave the bins of these ranges out, as if they were not there. Their ends go to the nearest edges."""
        names = chosen("channel", channels, [channel.name for channel in self.channels])
        return self.with_channels(
            channel_edits.vetoed(channel, ranges) if channel.name in names else channel for channel in self.channels
        )

    def asimov(self, values: Mapping[str, float] | ProblemSource | None = None, /, **named: float) -> "Workspace":
        """With the model's mean for data, auxiliary data too, at these values or at those of a fit.

        Parameters that are left out are at their starts.
        """
        if isinstance(values, ProblemSource):
            values = values.fitted_values()
        point = self.likelihood.point({**(values or {}), **named})
        channels = pseudo_data.mean_channels(self.likelihood, point)
        edited = self._edited(channels, "the data are the model's own mean (Asimov data)")
        return edited.configure(pseudo_data.mean_constraints(self.likelihood, point))

    def scale_luminosity(self, factor: float) -> "Workspace":
        """A projection: scale every prediction, keep relative uncertainties, and drop the data."""
        if finite(factor, "the luminosity factor") <= 0:
            raise HepfitError(f"the luminosity factor must be positive, not {factor}")
        scaled = self._parts_of([channel_edits.projected(channel, factor) for channel in self.channels], self.settings)
        return self.of(*shape_yields.with_yields_as_events(scaled, shape_yields.free_yields(scaled.model)))

    # Other parameters

    def fix(self, values: Held | None = None, /, **named: float) -> "Workspace":
        """Hold parameters at these values or, where only names are given, at their starts.

        A name may be that of a group, or a pattern such as "btag_*". A parameter's own name comes before
        those, and of several patterns that fit it the last holds.
        """
        held = held_values(values) | named
        settings: dict[str, dict[str, object]] = {}
        for pattern in sorted(held, key=lambda pattern: pattern in self.parameters):
            value = held[pattern]
            for name in self.named(pattern):
                settings[name] = {"fixed": True} if value is None else {"start": value, "fixed": True}
        return self.configure(settings)

    def free(self, *names: str) -> "Workspace":
        """Release parameters, which are named as for `fix`."""
        return self.configure({name: {"fixed": False} for pattern in names for name in self.named(pattern)})

    def named(self, pattern: str) -> list[str]:
        """The parameters or per-bin modifiers that a name, a group or a pattern stands for."""
        model = self.model
        is_name = pattern in model.parameters or pattern in model.bin_modifiers.values()
        if not is_name and pattern in self.groups:
            return list(self.groups[pattern])
        if is_name or not isinstance(pattern, str) or not {"*", "?"} & set(pattern):
            return [pattern]
        whole = dict.fromkeys(model.bin_modifiers.get(name, name) for name in model.parameters)
        return matching("parameter", pattern, whole)

    def configure(self, parameters: Settings) -> "Workspace":
        """Change parameters' `start`, `bounds`, `fixed` or `constraint`, or their `background` or `signal` values."""
        parts = shape_yields.with_yields_freed(self._parts, parameters)
        return self.of(*editing.configured(parts, covariances.with_correlations_kept(parts.model, parameters)))

    def define(self, formulas: Mapping[str, str] | None = None, /, **named: str) -> "Workspace":
        """Replace parameters by formulas of others, or name new quantities: `ws.define(r_ggH="kappa_t^2")`.

        A new name in a formula is a free parameter that starts at 1. Those of a parameter of interest's formula take
        its place. A defined name stands for its formula from then on, in `interval` and `scan` too.
        """
        if not isinstance(formulas, Mapping | None):
            raise HepfitError("define takes names with formulas, as in define(r='kappa^2')")
        definitions = with_definitions(self.model.definitions, {**(formulas or {}), **named})
        return self.of(*editing.with_derived(self._parts, definitions))

    def scale(self, scalings: Mapping[str, Scaling]) -> "Workspace":
        """Multiply the samples, or the `channel/sample`s, that match a pattern: `ws.scale({"ggH*": "kappa_t^2"})`.

        A new name in a formula is a free parameter that starts at 1. For a factor that differs from bin to bin, give a
        list with a formula for each, or terms that are added to 1: `{"c": [0.1, 0.4], "c^2": [0.01, 0.3]}`. The new
        names of such terms are 0 at their start, and for the signal.
        """
        return self.of(*physics_models.scaled(self._parts, scalings))

    def with_poi(self, *names: str | Sequence[str], background: Values = None, signal: Values = None) -> "Workspace":
        """With these parameters of interest. A signal strength whose job they take over is held at 1.

        `background` and `signal` are their values under the two hypotheses, one for all or by name, if not 0 and 1.
        """
        return self.of(*physics_models.with_pois(self._parts, _flat(names), background, signal))

    def correlate(self, names: Sequence[str], correlation: ArrayLike) -> "Workspace":
        """Correlate the Gaussian constraints of these parameters, by one number for every pair or by a matrix."""
        return self.configure(covariances.correlated(self.model, names, correlation))

    def prepare_systematics(
        self,
        systematics: Patterns = "*",
        *,
        samples: Patterns = "*",
        channels: Patterns = "*",
        symmetrise: bool | None = None,
        smooth: bool | None = None,
        prune: float | None = None,
        split: bool | None = None,
        only: str | None = None,
        decorrelate: Patterns | None = None,
        combine: str | None = None,
        name: str | None = None,
    ) -> "Workspace":
        """Treat systematics as the keys of the short form do. Each of the three choices is a pattern or a list.

        Args:
            split: into a normalisation and a shape, or with `False` into one morph.
            only: keep the "normalisation" or the "shape" alone.
            decorrelate: give each "channel", each "sample", or both, a parameter of its own.
            combine: make them one systematic with this `name`: "envelope", "hessian", "hessian_pairs" or "replicas".
        """
        model = self.model
        known = dict.fromkeys(m.name for sample in model.samples for m in sample.modifiers if isinstance(m, Systematic))
        preparation = Preparation(
            systematics=chosen("systematic", systematics, known),
            samples=chosen("sample", samples, dict.fromkeys(sample.name for sample in model.samples)),
            channels=chosen("channel", channels, [channel.name for channel in model.channels]),
            treatment={"symmetrise": symmetrise, "smooth": smooth, "prune": prune, "split": split, "only": only},
            decorrelate=decorrelate,
            combine=combine,
            name=name,
        )
        return self.of(*preparation.applied(self._parts))

    # Other channels and samples

    def with_channels(self, channels: Iterable[Channel]) -> "Workspace":
        """The same parameters of interest and settings, on other channels."""
        return self.of(*self._parts_of(channels, self.settings))

    def with_background(self, function: str | Shape | Mapping[str, str | Shape]) -> "Workspace":
        """In each channel, one shape with a free yield in place of every sample that is not signal.

        The function is the same for all, or `{channel: function}`.
        """
        names = [channel.name for channel in self.channels]
        functions = function if isinstance(function, Mapping) else dict.fromkeys(names, function)
        if functions.keys() != set(names):
            raise HepfitError(f"give a function for each of the channels {listing(names)}, and for no other")
        channels = []
        kept: set[str] = set()
        for channel in self.channels:
            given = functions[channel.name]
            shape = given if isinstance(given, Shape) else Shape(given)
            signals = [sample for sample in channel.samples if self.is_signal(sample)]
            channels.append(channel_edits.with_background(channel, signals, shape, len(self.channels) == 1))
            kept.update(*(sample.parameter_names() for sample in signals))
        kept |= {name for name, modifier in self.model.bin_modifiers.items() if modifier in kept}
        settings = {name: changes for name, changes in self.settings.items() if name in kept}
        return self.of(*editing.with_constraints_kept(self.model, self._parts_of(channels, settings), kept))

    def combine(self, *others: "Workspace") -> "Workspace":
        """With the channels of other workspaces. Parameters of the same name are shared."""
        if not all(isinstance(other, Workspace) for other in others):
            raise HepfitError("combine takes workspaces, as in first.combine(second, third)")
        return self.of(*editing.combined(covariances.kept_apart([each._parts for each in (self, *others)])))

    def rename(
        self, *, channels: Names | None = None, samples: Names | None = None, parameters: Names | None = None
    ) -> "Workspace":
        """Each is `{old: new}`. Giving two parameters one name correlates them."""
        renamed = editing.renamed(self._parts, channels or {}, samples or {}, parameters or {})
        return self.of(*editing.rebuilt([self._parts], renamed, channels or {}, parameters or {}))

    def prune(
        self, *, channels: Iterable[str] = (), samples: Iterable[str] = (), modifiers: Iterable[str] = ()
    ) -> "Workspace":
        """Without these channels, and without the samples and modifiers of these names.

        A systematic that a formula or a shape still uses keeps its constraint or, if it is among the `modifiers`,
        is held at its nominal value.
        """
        modifiers = editing.checked(self.model, "modifier", modifiers)
        left = editing.pruned(self._parts, channels, samples, modifiers)
        parts = editing.rebuilt([self._parts], left, {}, {})
        parts = editing.with_constraints_kept(self.model, parts, parts.model.parameters)
        return self.of(*editing.with_pruned_held(self.model, parts, modifiers))

    @property
    def _parts(self) -> Parts:
        return Parts(self.model, self.data, self.settings, self.notes, self.groups)

    def _parts_of(self, channels: Iterable[Channel], settings: Settings) -> Parts:
        parts = Parts.of(channels, self.pois, settings, self.model.definitions)
        return parts._replace(notes=self.notes, groups=self.groups)

    def _edited(self, channels: Sequence[Channel], *notes: str) -> "Workspace":
        """With what is left of its parameters of interest, settings and groups on these channels."""
        parts = editing.rebuilt([self._parts], channels, {}, {})
        return self.of(*parts._replace(notes=(*parts.notes, *notes)))


def _warn_of_lost_bins(old: Channel, merged: Channel) -> None:
    """A merged bin that holds a masked one is masked as a whole."""
    centres = (old.edges[:-1] + old.edges[1:]) / 2
    unmasked_per_bin, _ = np.histogram(centres[~old.masked_bins], merged.edges)
    lost = unmasked_per_bin[merged.masked_bins].sum()
    if lost:
        warn(
            f"channel {old.name!r}: rebinning loses {lost} of its unmasked bins, which are merged with masked ones; "
            "give rebin edges that keep the masked bins apart"
        )


def _flat(arguments: Sequence[Any]) -> list[Any]:
    """Names that are given one by one, or in lists."""
    names: list[Any] = []
    for each in arguments:
        if isinstance(each, Iterable) and not isinstance(each, str):
            names.extend(each)
        else:
            names.append(each)
    return names


def with_events_counted(workspace: Workspace) -> Workspace:
    """With counts in place of the events of its unbinned channels."""
    channels = []
    for channel in workspace.channels:
        if channel.rounding:  # its axis may lose a part of a step at each end
            channel = shape_yields.anchored(channel, workspace.parameters)
        channels.append(channel_edits.counted(channel))
    return workspace.with_channels(channels)


def with_common_bins(workspaces: Sequence[Workspace]) -> list[Workspace]:
    """Models of the same data, whose unbinned channels have the same fine bins, so that one toy serves them all."""
    while True:
        edges: dict[str, Array] = {}
        for workspace in workspaces:
            for channel in workspace.channels:
                if channel.unbinned:
                    edges[channel.name] = channel.cut_at(edges.get(channel.name, channel.edges)).edges
        changed = []
        for workspace in workspaces:
            channels = tuple(each.cut_at(edges[each.name]) if each.unbinned else each for each in workspace.channels)
            changed.append(workspace if channels == workspace.channels else workspace.with_channels(channels))
        if changed == list(workspaces):  # a model may have refined its new bins further
            return changed
        workspaces = changed


def as_workspace(source: object) -> Workspace:
    """For a call that needs channels and regions, and so takes no fit and no envelope."""
    if isinstance(source, Workspace):
        return source
    remedy = (
        "give the one that it comes from" if isinstance(source, ProblemSource) else "hepfit.load reads one from a file"
    )
    raise HepfitError(f"this takes a Workspace, not {shown(source)}; {remedy}")
