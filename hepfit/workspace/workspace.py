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
    """A statistical model with its data: histograms, regions, systematics and the likelihood that joins them.

    Fits, tests and limits take a workspace as their first argument. A workspace never changes: a method such as
    `rebin` or `fix` returns a new one. Without data it gives expected results, and reading `.observed` is an error.

    In the short form you give `data`, `signal` and `background`, and hepfit makes the parameters. The signal strength
    `mu` scales the signal. In the full form you give a list of `Channel` objects, and state every modifier yourself.
    Of the other arguments, the full form takes only `poi`, `parameters`, `fit_range` and `blind`.

    Args:
        channels: for several channels in the short form, `{name: {"data": ..., "signal": ..., ...}}`. The arguments
            beside it then apply to every channel. In the full form, a list of `Channel` objects.
        data: the observed counts, as `Events` or as any histogram that `Histogram.read` takes.
        signal: the predicted signal, as a histogram, `Events` or a `Shape`; or several, as `{name: prediction}`.
        background: the predicted background, in the same forms as the signal.
        window: the signal region `(lower, upper)`, in the units of the axis. Fits still use every bin.
        sidebands: a list of regions `(lower, upper)`. Giving them adds `alpha`, one free scale on all backgrounds that
            have no free factor of their own. Without them, the size of the background is taken as given.
        systematics: `{name: effect}` for all samples, or `{name: {sample: effect}}`. The commonest effects are a
            relative uncertainty, `{"hi": ..., "lo": ...}` with factors or histograms, and `"free"`.
        mc_statistics: whether to include the uncertainty from the limited number of simulated events. By default it
            is included for the backgrounds whose variances are known. `False` leaves it out, `True` makes unknown
            variances an error, and `"all"` adds that of the signal to the default.
        background_covariance: the covariance of the total background over all bins of all channels. It makes the
            model a simplified likelihood.
        background_third_moments: the third central moment of the background in each bin, which skews a simplified
            likelihood.
        flow: `"drop"` leaves under- and overflow out, with a warning. `"fold"` adds them to the outer bins.
        label: the axis title, with its unit. By default it is that of the histograms.
        fit_range: `(lower, upper)`, the part of the axis to keep. For `Events` without `bins`, which are fitted
            unbinned, it is the axis itself.
        blind: `True`, or the names of channels. It acts like the method `blind`, before anything looks at the data.
        poi: the name of the parameter of interest, or a list of names. By default it is `mu`, if the model has one.
        parameters: settings of parameters, as `configure` takes them.
        variable: the formula of columns that `Events` are filled with.
        observables: `{column: (lower, upper)}`, the further observables of unbinned data.
        bins: `(number, lower, upper)`, the equal bins that `Events` are filled into.
        edges: the edges of those bins, in place of `bins`.
        cut: a condition that all `Events` must meet.
        luminosity: the integrated luminosity, for `Events` that have a `cross_section`, in the inverse of its unit.
        simulation: defaults for the arguments of all `Events` of signal and background, such as `{"weight": "w"}`.
        symmetrise: whether to make every systematic symmetric, and to mirror those that have only one side.
        smooth: whether to take the noise of the simulation out of every varied histogram.
        prune: a fraction. A systematic is dropped from each sample in which it moves no bin by more than that.
        split: `False` keeps a variation by histograms as one morph. By default it becomes a normalisation and a shape.
        cache: a folder in which to keep the histograms of simulated events. By default none are kept.
        executor: where events are read; on threads by default.

    Example:
        >>> ws = hepfit.Workspace(data=[62], signal=[10], background=[50], systematics={"lumi": 0.02})
        >>> sorted(ws.parameters)
        ['lumi', 'mu']
        >>> round(hepfit.fit(ws)["mu"].value, 2)
        1.2
    """

    model: Model
    """The channels' predictions and their parameters, without the data."""
    data: Data
    """The observed histogram of each channel that has one, by the channel's name."""
    settings: Settings
    """The changes that were made to the parameters' defaults, by the parameter's name."""
    notes: tuple[str, ...]
    """Remarks on what was done to the inputs, or left out of them. They are printed below the table."""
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
        """Wrap a finished model in a workspace. The readers of model files use this.

        Args:
            model: the model, with `settings` already applied.
            data: the observed histograms, by the channel's name.
            settings: the changes that were made to the parameters' defaults.
            notes: remarks to print below the workspace's table.
            groups: named sets of parameters. Names that the model lacks are dropped, and the name of a per-bin
                modifier stands for all its bins.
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
        """The channels, each with its samples, regions and data."""
        return self.model.channels_with(self.data)

    @property
    def pois(self) -> tuple[str, ...]:
        """The names of all parameters of interest."""
        return self.model.pois

    @property
    def poi(self) -> str | None:
        """The name of the first parameter of interest, or `None` if there is none."""
        return self.model.poi

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """Every `Parameter` of the model, by its name."""
        return MappingProxyType(self.model.parameters)

    @property
    def blinded(self) -> bool:
        """Whether blinding has removed the data of any bin."""
        return any_blinded(self.channels)

    @cached_property
    def likelihood(self) -> "CompiledLikelihood":
        """The likelihood, for evaluating the model yourself.

        Its method `twice_nll(values)` gives -2 ln L, and `expected(values)` gives each channel's predicted counts.

        Example:
            >>> ws = hepfit.Workspace(data=[62], signal=[10], background=[50])
            >>> ws.likelihood.expected({"mu": 2})["main"]
            array([70.])
        """
        from hepfit.likelihood.choosing import ChoosingLikelihood
        from hepfit.likelihood.compiled import CompiledLikelihood

        kind = ChoosingLikelihood if self.model.choices else CompiledLikelihood
        return kind(self.model, self.data)

    @cached_property
    def problem(self) -> Problem:
        """What a fit minimises: the likelihood, with the parameters' starts, bounds and groups."""
        return replace(Problem.of(self.likelihood), groups=dict(self.groups))

    def to_minuit(self) -> Any:
        """Return the likelihood as an `iminuit.Minuit`, with the names, starts, bounds and exact gradient."""
        return self.likelihood.to_minuit()

    def is_signal(self, sample: Sample, poi: str | None = None) -> bool:
        """Say whether a sample is a signal, which means that a parameter of interest acts on it.

        Args:
            sample: a `Sample` of one of the channels.
            poi: the one parameter to look for. By default any parameter of interest counts.
        """
        return not sample.parameter_names().isdisjoint([poi] if poi else self.pois)

    def nominal(self, channel: Channel) -> dict[str, Array]:
        """Return each sample's bin contents before any modifier acts, by the sample's name.

        A shape is evaluated at the values that its parameters are set to.

        Args:
            channel: one of `channels`.
        """
        return self.model.nominal(channel)

    def to_dict(self) -> dict[str, Any]:
        """Return a summary for JSON: each channel's bins, the edges of its regions as used, and its nominal yields."""
        return summary_dict(self.model, self.channels, self.notes)

    def table(self) -> Table:
        """Return the table that printing shows: the nominal yields and the data in each region."""
        return summary_table(self.model, self.channels, self.notes)

    # Other bins

    def rebin(self, by: int | Sequence[float] | Array) -> "Workspace":
        """Merge bins, in every channel.

        A merged bin that holds a blinded or masked bin is itself blinded or masked. You get a warning if unmasked bins
        are lost in this way. Settings of single bins, such as a fixed `gamma[3]`, must be made after rebinning.

        Args:
            by: how many bins to merge into one, where a remainder becomes a narrower last bin; or the edges to keep.
                An unbinned channel takes any edges, and becomes a binned one.

        Example:
            >>> hepfit.Workspace(background=[5, 4, 3, 2, 1]).rebin(2).channels[0].edges.tolist()
            [0.0, 2.0, 4.0, 5.0]
        """
        merged = self._with_new_bins(lambda channel: channel_edits.rebinned(channel, by))
        for old, new in zip(self.channels, merged.channels, strict=True):
            _warn_of_lost_bins(old, new)
        return merged

    def fit_range(self, lower: float, upper: float) -> "Workspace":
        """Keep only a part of the axis. The window and the side-bands are cut off at its ends.

        Each end goes to the nearest bin edge. In an unbinned channel the ends are used exactly.

        Args:
            lower: the lower end, in the units of the axis.
            upper: the upper end.

        Example:
            >>> hepfit.Workspace(background=[5, 4, 3, 2, 1]).fit_range(0.9, 3.2).channels[0].span
            (1.0, 3.0)
        """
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
        """Remove the data that could show a signal. Expected results still work, and observed ones are errors.

        Args:
            *channels: names or patterns of the channels to blind whole. Without any, hepfit blinds every bin that
                overlaps a window, and every channel that has no window but is sensitive to the signal. `True` among
                the names adds that default choice.

        Example:
            >>> ws = hepfit.Workspace(data=[98, 61], signal=[0, 20], background=[100, 50], window=(1, 2))
            >>> ws.blind().channels[0].counts
            array([98., nan])
        """
        done = blinded(self.model, data_of(self.channels), _flat(channels) if channels else True)
        for warning in done.warnings:
            if warning not in self.notes:
                warn(warning)
        notes = notes_after_blinding(self.notes, self.channels, done)
        return self.of(*self.with_channels(done.channels)._parts._replace(notes=tuple(notes)))

    def mask(self, *channels: str) -> "Workspace":
        """Leave channels out of every fit but still predict them, as is done for validation regions.

        Args:
            *channels: names or patterns of the channels to mask. All others are fitted, so `ws.mask()` fits all again.

        Example:
            >>> ws = hepfit.Workspace({"sr": {"data": [62]}, "validation": {"data": [48]}}, background=[50])
            >>> [channel.masked for channel in ws.mask("validation").channels]
            [False, True]
        """
        known = [channel.name for channel in self.channels]
        masked = [name for pattern in _flat(channels) for name in chosen("channel", pattern, known)]
        if {channel.name for channel in self.channels} == set(masked):
            raise HepfitError("that would mask every channel; keep one to fit")
        return self._edited([replace(channel, masked=channel.name in masked) for channel in self.channels])

    def inject(self, strength: float = 1.0, *, rng: Any = None) -> "Workspace":
        """Add a simulated signal to the data, to test whether the analysis finds it.

        Args:
            strength: the value of the parameter of interest for the added signal.
            rng: a seed or a numpy generator, to add a Poisson draw of the signal. By default its mean is added.

        Example:
            >>> hepfit.Workspace(data=[48], signal=[10], background=[50]).inject(2).channels[0].counts
            array([68.])
        """
        self.problem.require_data()
        poi = self.poi or self.problem.names[self.problem.free_index(None)]
        counted = with_events_counted(self) if any(channel.rounding for channel in self.channels) else self
        channels = pseudo_data.injected(counted.likelihood, poi, finite(strength, "the strength"), rng)
        return self._edited(channels, f"a simulated signal of {poi} = {strength:g} is added to the data")

    def veto(self, *ranges: Sequence[float], channels: Patterns = "*") -> "Workspace":
        """Leave ranges of the axis out. Their bins count as if they were not there, like bins that numpy masks.

        Args:
            *ranges: pairs `(lower, upper)`. Each end goes to the nearest bin edge; in an unbinned channel it is used
                exactly.
            channels: a name, a pattern such as `"CR_*"`, or a list of these. By default all channels.

        Example:
            >>> hepfit.Workspace(data=[52, 90, 47], background=[50, 50, 50]).veto((1, 2)).channels[0].counts
            array([52., nan, 47.])
        """
        names = chosen("channel", channels, [channel.name for channel in self.channels])
        return self.with_channels(
            channel_edits.vetoed(channel, ranges) if channel.name in names else channel for channel in self.channels
        )

    def asimov(self, values: Mapping[str, float] | ProblemSource | None = None, /, **named: float) -> "Workspace":
        """Replace the data by Asimov data: the model's own mean, without fluctuations.

        The auxiliary measurements of the constraints are replaced too, so they are centred on the values given.
        Parameters that you leave out are at their starts.

        Args:
            values: `{name: value}`, or a fit whose values to take.
            **named: further values, as keywords.

        Example:
            >>> hepfit.Workspace(signal=[10], background=[50]).asimov(mu=0.5).channels[0].counts
            array([55.])
        """
        if isinstance(values, ProblemSource):
            values = values.fitted_values()
        point = self.likelihood.point({**(values or {}), **named})
        channels = pseudo_data.mean_channels(self.likelihood, point)
        edited = self._edited(channels, "the data are the model's own mean (Asimov data)")
        return edited.configure(pseudo_data.mean_constraints(self.likelihood, point))

    def scale_luminosity(self, factor: float) -> "Workspace":
        """Project to another luminosity: scale every prediction, keep the relative uncertainties, and drop the data.

        Args:
            factor: the new luminosity divided by the present one.

        Example:
            >>> later = hepfit.Workspace(data=[62], signal=[10], background=[50]).scale_luminosity(5)
            >>> round(hepfit.significance(later, method="asymptotic").expected, 1)
            3.1
        """
        if finite(factor, "the luminosity factor") <= 0:
            raise HepfitError(f"the luminosity factor must be positive, not {factor}")
        scaled = self._parts_of([channel_edits.projected(channel, factor) for channel in self.channels], self.settings)
        return self.of(*shape_yields.with_yields_as_events(scaled, shape_yields.free_yields(scaled.model)))

    # Other parameters

    def fix(self, values: Held | None = None, /, **named: float) -> "Workspace":
        """Hold parameters constant in every fit.

        A name may be that of a parameter such as `"gamma[3]"`, of a per-bin modifier such as `"gamma"` (for all its
        bins), or of a group. It may also be a pattern with `*` and `?`, such as `"btag_*"`. A parameter's own name wins
        over a group or a pattern, and of several patterns that fit it the last one wins.

        Args:
            values: `{name: value}`; or a name or a list of names, to hold those parameters at their starts.
            **named: further values, as keywords.

        Example:
            >>> ws = hepfit.Workspace(signal=[10], background=[50], systematics={"lumi": 0.02}).fix("lumi", mu=0)
            >>> ws.parameters["lumi"].fixed, ws.parameters["mu"].start
            (True, 0.0)
        """
        held = held_values(values) | named
        settings: dict[str, dict[str, object]] = {}
        for pattern in sorted(held, key=lambda pattern: pattern in self.parameters):
            value = held[pattern]
            for name in self.named(pattern):
                settings[name] = {"fixed": True} if value is None else {"start": value, "fixed": True}
        return self.configure(settings)

    def free(self, *names: str) -> "Workspace":
        """Let fixed parameters vary again.

        Args:
            *names: parameters, groups or patterns, as for `fix`.

        Example:
            >>> hepfit.Workspace(signal=[10], background=[50]).fix("mu").free("mu").parameters["mu"].fixed
            False
        """
        return self.configure({name: {"fixed": False} for pattern in _flat(names) for name in self.named(pattern)})

    def named(self, pattern: str) -> list[str]:
        """List the parameters and per-bin modifiers that a name stands for.

        Args:
            pattern: a name, a group, or a pattern with `*` and `?`.

        Example:
            >>> hepfit.Workspace(background=[50], systematics={"jes": 0.1, "jer": 0.05, "lumi": 0.02}).named("j*")
            ['jes', 'jer']
        """
        model = self.model
        is_name = pattern in model.parameters or pattern in model.bin_modifiers.values()
        if not is_name and pattern in self.groups:
            return list(self.groups[pattern])
        if is_name or not isinstance(pattern, str) or not {"*", "?"} & set(pattern):
            return [pattern]
        whole = dict.fromkeys(model.bin_modifiers.get(name, name) for name in model.parameters)
        return matching("parameter", pattern, whole)

    def configure(self, parameters: Settings) -> "Workspace":
        """Change the settings of parameters.

        Args:
            parameters: `{name: {setting: value}}`. The settings are `start`, `bounds`, `fixed`, `constraint`,
                `background` and `signal`, which `Parameter` describes. A bound of `None` is no bound.

        Example:
            >>> ws = hepfit.Workspace(signal=[10], background=[50])
            >>> ws.configure({"mu": {"bounds": (0, None)}}).parameters["mu"].bounds
            (0.0, inf)
        """
        parts = shape_yields.with_yields_freed(self._parts, parameters)
        return self.of(*editing.configured(parts, covariances.with_correlations_kept(parts.model, parameters)))

    def define(self, formulas: Mapping[str, str] | None = None, /, **named: str) -> "Workspace":
        """Replace parameters by formulas of others, or give a name to a new quantity.

        A new name in a formula becomes a free parameter that starts at 1. If you replace a parameter of interest, the
        parameters of its formula become those of interest. A defined name stands for its formula from then on, in
        `interval` and `scan` too.

        Args:
            formulas: `{name: formula}`.
            **named: further formulas, as keywords.

        Example:
            >>> hepfit.Workspace(signal=[10], background=[50]).define(mu="kappa^2").poi
            'kappa'
        """
        if not isinstance(formulas, Mapping | None):
            raise HepfitError("define takes names with formulas, as in define(r='kappa^2')")
        definitions = with_definitions(self.model.definitions, {**(formulas or {}), **named})
        return self.of(*editing.with_derived(self._parts, definitions))

    def scale(self, scalings: Mapping[str, Scaling]) -> "Workspace":
        """Multiply samples by formulas of parameters, to make a physics model such as one of couplings.

        A new name in a formula becomes a free parameter that starts at 1. For a factor that differs from bin to bin,
        give a list with a formula for each bin. Or give terms with their coefficients in each bin, which are added to
        1: `{"c": [0.1, 0.4], "c^2": [0.01, 0.3]}`. The new parameters of such terms start at 0, and are 0 under the
        signal hypothesis.

        Args:
            scalings: `{samples: formula}`. Each key is a sample's name or `"channel/sample"`, and may be a pattern.

        Example:
            >>> ws = hepfit.Workspace(signal={"ggH": [10]}, background=[50]).scale({"ggH": "kappa^2"})
            >>> ws.likelihood.expected({"kappa": 2})["main"]
            array([90.])
        """
        return self.of(*physics_models.scaled(self._parts, scalings))

    def with_poi(self, *names: str | Sequence[str], background: Values = None, signal: Values = None) -> "Workspace":
        """Choose the parameters of interest. If they take over the job of a signal strength, that is held at 1.

        Args:
            *names: the parameters, one by one or in a list.
            background: their value under the background-only hypothesis, if it is not 0. Give one number for all, or
                `{name: value}`.
            signal: their value under the signal hypothesis, if it is not 1, in the same forms.

        Example:
            >>> ws = hepfit.Workspace(signal={"ggH": [10]}, background=[50]).scale({"ggH": "kappa^2"}).with_poi("kappa")
            >>> ws.poi, ws.parameters["mu"].fixed
            ('kappa', True)
        """
        return self.of(*physics_models.with_pois(self._parts, _flat(names), background, signal))

    def correlate(self, names: Sequence[str], correlation: ArrayLike) -> "Workspace":
        """Correlate the Gaussian constraints of parameters. Fits, tests and toys then use their joint constraint.

        Args:
            names: the parameters. Those of single bins cannot be correlated.
            correlation: one coefficient for every pair, or a matrix.

        Example:
            >>> ws = hepfit.Workspace(data=[50], background=[50], systematics={"jes": 0.1, "jer": 0.1})
            >>> correlated = ws.correlate(["jes", "jer"], 0.5)
            >>> round(hepfit.fit(ws)["jes"].error, 2), round(hepfit.fit(correlated)["jes"].error, 2)
            (0.87, 0.74)
        """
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
        """Smooth, symmetrise, prune, split, combine or decorrelate the systematics of a finished model.

        This does what the keys of the same names do in the short form, and it also works on a model from a file. A
        variation stays as it is, split or whole, unless you ask for a change.

        Args:
            systematics: which systematics to treat: a name, a pattern, or a list of these. By default all.
            samples: on which samples, in the same forms.
            channels: in which channels, in the same forms.
            symmetrise: whether to move each bin equally up and down, by half the difference between the two sides.
            smooth: whether to take the noise of the simulation out of varied histograms.
            prune: a fraction. A systematic is dropped from each sample in which it moves no bin by more than that.
            split: `True` makes a variation a normalisation and a shape, and `False` makes it one morph.
            only: `"normalisation"` or `"shape"`, to keep that part alone.
            decorrelate: `"channel"`, `"sample"` or a list of both, to give each of those a parameter of its own.
            combine: `"envelope"`, `"hessian"`, `"hessian_pairs"` or `"replicas"`, to make one systematic of all those
                chosen. Their settings must be alike. The new one takes those settings, and joins their groups.
            name: the name of the systematic that `combine` makes.

        Example:
            >>> ws = hepfit.Workspace({"sr": {}, "cr": {}}, background=[50], systematics={"jes": 0.1})
            >>> sorted(ws.prepare_systematics("jes", decorrelate="channel").parameters)
            ['jes_cr', 'jes_sr']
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
        """Replace the channels, and keep the parameters of interest and the settings.

        Args:
            channels: the new `Channel` objects.
        """
        return self.of(*self._parts_of(channels, self.settings))

    def with_background(self, function: str | Shape | Mapping[str, str | Shape]) -> "Workspace":
        """Describe the background by a function.

        In each channel, one shape with a free yield takes the place of all samples that are not signal.

        Args:
            function: the name of a built-in function, a formula or a `Shape`; or `{channel: function}` for every
                channel.

        Example:
            >>> ws = hepfit.Workspace(data=[80, 52, 30], signal=[0, 5, 0], background={"zz": [50, 30, 20]})
            >>> [sample.name for sample in ws.with_background("exponential").channels[0].samples]
            ['signal', 'background']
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
        """Join the channels of several workspaces into one model.

        Parameters of the same name become one parameter, so they must be set up alike. To keep two apart, `rename` one
        first.

        Args:
            *others: the other workspaces.

        Example:
            >>> muons = hepfit.Workspace({"muons": {"data": [62], "signal": [10], "background": [50]}})
            >>> electrons = hepfit.Workspace({"electrons": {"data": [35], "signal": [6], "background": [30]}})
            >>> list(muons.combine(electrons).parameters)
            ['mu']
        """
        if not all(isinstance(other, Workspace) for other in others):
            raise HepfitError("combine takes workspaces, as in first.combine(second, third)")
        return self.of(*editing.combined(covariances.kept_apart([each._parts for each in (self, *others)])))

    def rename(
        self, *, channels: Names | None = None, samples: Names | None = None, parameters: Names | None = None
    ) -> "Workspace":
        """Rename channels, samples or parameters.

        Args:
            channels: `{old: new}`.
            samples: `{old: new}`.
            parameters: `{old: new}`, also for names from `define`. Two parameters that get one name become one
                parameter, and so are fully correlated.

        Example:
            >>> hepfit.Workspace(signal=[10], background=[50]).rename(parameters={"mu": "r"}).poi
            'r'
        """
        renamed = editing.renamed(self._parts, channels or {}, samples or {}, parameters or {})
        return self.of(*editing.rebuilt([self._parts], renamed, channels or {}, parameters or {}))

    def prune(
        self, *, channels: Iterable[str] = (), samples: Iterable[str] = (), modifiers: Iterable[str] = ()
    ) -> "Workspace":
        """Remove channels, samples or modifiers by name.

        A formula or a shape may still use a systematic's parameter afterwards. The parameter then keeps its constraint,
        unless it is among the `modifiers`; in that case it is held at its nominal value.

        Args:
            channels: the names of the channels to remove.
            samples: the names of the samples to remove from every channel.
            modifiers: the names of the modifiers, such as systematics, to remove from every sample.

        Example:
            >>> ws = hepfit.Workspace(signal=[10], background=[50], systematics={"lumi": 0.02})
            >>> list(ws.prune(modifiers=["lumi"]).parameters)
            ['mu']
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
