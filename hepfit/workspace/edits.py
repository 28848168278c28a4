"""The workspace's methods that edit its model or replace its data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from hepfit.errors import HepfitError, listing, warn
from hepfit.likelihood.problem import Problem
from hepfit.model.channel import Channel
from hepfit.model.histogram import Histogram, finite
from hepfit.model.model import Model
from hepfit.model.parameter import Poisson
from hepfit.options import methods_check_options
from hepfit.workspace import editing

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood
    from hepfit.model.model import Settings


@methods_check_options
class Edits:
    """Each returns a new workspace."""

    if TYPE_CHECKING:
        model: Model
        settings: Settings
        notes: tuple[str, ...]

        @property
        def likelihood(self) -> CompiledLikelihood: ...

    def _edited(
        self,
        channels: Sequence[Channel],
        *notes: str,
        others: Sequence["Edits"] = (),
        channel_names: editing.Names | None = None,
        names: editing.Names | None = None,
    ) -> Self:
        sources: list[Edits] = [self, *others]
        bare = Model(channels, [], {})
        moves = [editing.successors(source.model, bare, channel_names or {}, names or {}) for source in sources]
        settings: dict[str, Any] = {}
        groups: dict[str, dict[str, None]] = {}
        pois = {
            moved[poi]: None
            for source, moved in zip(sources, moves, strict=True)
            for poi in source.model.pois
            if poi in moved
        }
        for source, moved in zip(sources, moves, strict=True):
            settings = editing.carried(source.model, source.settings, moved) | settings
            for group, members in getattr(source, "groups", {}).items():
                groups.setdefault(group, {}).update((moved[name], None) for name in members if name in moved)
        shared = editing.shared_parameters([source.model for source in sources], moves) if others else []
        if free := [name for name in shared if name not in pois and not bare.parameters[name].constraint]:
            notes += (f"the workspaces share the free parameters {listing(free)}; `rename` them if they should not",)
            warn(notes[-1])
        settings = editing.gathered(bare, settings)
        edited = object.__new__(type(self))
        vars(edited).update(
            model=Model(channels, pois, settings),
            settings=settings,
            notes=(*dict.fromkeys(note for source in sources for note in source.notes), *notes),
            groups={group: tuple(members) for group, members in groups.items() if members},
        )
        return edited

    def combine(self, *others: Self) -> Self:
        """With the channels of other workspaces. Parameters of the same name are shared."""
        if not all(isinstance(other, Edits) for other in others):
            raise HepfitError("combine takes workspaces, as in first.combine(second, third)")
        channels = [channel for workspace in (self, *others) for channel in workspace.model.channels]
        return self._edited(channels, others=others)

    def rename(
        self,
        *,
        channels: editing.Names | None = None,
        samples: editing.Names | None = None,
        parameters: editing.Names | None = None,
    ) -> Self:
        """Each is `{old: new}`. Giving two parameters one name correlates them."""
        renamed = editing.renamed(self.model, channels or {}, samples or {}, parameters or {})
        return self._edited(renamed, channel_names=channels, names=parameters)

    def prune(
        self, *, channels: Iterable[str] = (), samples: Iterable[str] = (), modifiers: Iterable[str] = ()
    ) -> Self:
        """Without these channels, and without the samples and modifiers of these names."""
        return self._edited(editing.pruned(self.model, channels, samples, modifiers))

    def mask(self, *channels: str) -> Self:
        """With these channels, and no others, predicted but left out of every fit, as validation regions are."""
        (masked,) = editing.checked(
            self.model, channel=[n for c in channels for n in ([c] if isinstance(c, str) else c)]
        )
        if {channel.name for channel in self.model.channels} == set(masked):
            raise HepfitError("that would mask every channel; keep one to fit")
        return self._edited([replace(channel, masked=channel.name in masked) for channel in self.model.channels])

    def inject(self, strength: float = 1.0, *, rng: Any = None) -> Self:
        """With a signal of this strength added to the data: its mean or, given `rng`, a Poisson draw of it."""
        likelihood = self.likelihood
        problem = Problem.of(likelihood)
        problem.require_data()
        poi = problem.pois[0] if problem.pois else problem.names[problem.free_index(None)]
        with_signal, without = (likelihood.expected({poi: value}) for value in (finite(strength, "the strength"), 0.0))
        generator, channels = np.random.default_rng(rng), []
        for channel in self.model.channels:
            signal = with_signal[channel.name] - without[channel.name]
            if rng is not None and (signal < 0).any():
                raise HepfitError(f"channel {channel.name!r}: a negative signal cannot be drawn; leave `rng` out")
            if rng is not None:
                signal = channel.weights * generator.poisson(signal / channel.weights)
            summed = None
            if channel.data is not None:
                counts = np.ma.masked_array(np.nan_to_num(channel.counts) + signal, channel.masked_bins)
                summed = Histogram(counts, channel.edges, origins=channel.data.origins)
                if channel.blinded.any():
                    summed = summed.without(channel.blinded)
            channels.append(replace(channel, data=summed))
        return self._edited(channels, f"a simulated signal of {poi} = {strength:g} is added to the data")

    def asimov(self, values: Mapping[str, float] | None = None, /, **named: float) -> Self:
        """With the model's mean for data, auxiliary data too. Parameters left out of `values` are at their starts."""
        likelihood = self.likelihood
        point = likelihood.point({**(values or {}), **named})
        means = likelihood.by_channel(likelihood.predict(point))
        channels = []
        for channel in self.model.channels:
            counts = np.where(np.abs(means[channel.name]) < 1e-9, 0.0, means[channel.name])
            data = Histogram(np.ma.masked_array(counts, channel.masked_bins), channel.edges)
            channels.append(replace(channel, data=data))
        moved = {
            p.name: {"constraint": replace(c, observed=value * (c.scale if isinstance(c, Poisson) else 1.0))}
            for p, value in zip(likelihood.parameters, point.tolist(), strict=True)
            if (c := p.constraint) and abs(value - c.centre) > 1e-12
        }
        return cast(
            Self, cast(Any, self._edited(channels, "the data are the model's own mean (Asimov data)")).configure(moved)
        )
