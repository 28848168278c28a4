"""Preparing the systematics of a finished model, such as a published one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hepfit.errors import HepfitError, Patterns, choose, listing, located
from hepfit.model.channel import Channel
from hepfit.model.modifiers import HistoSys, LogNormal, Modifier, Morph, NormSys, Systematic
from hepfit.model.sample import Sample, checked_name
from hepfit.workspace import editing
from hepfit.workspace.editing import Parts
from hepfit.workspace.variations import Treatment, Variation, combined, done_notes, parts_of, prepared

DECORRELATIONS = ("channel", "sample")


def decorrelated(name: str, by: Patterns | None, channel: str, sample: str) -> str:
    """The name of a systematic's own parameter in this channel, for this sample, or both."""
    if by is None:
        return name
    ways = list(by) if isinstance(by, list | tuple) else [by]
    for way in ways:
        choose("way to decorrelate", way, DECORRELATIONS)
    own = {"channel": channel, "sample": sample}
    return "_".join([name, *(own[way] for way in DECORRELATIONS if way in ways)])


@dataclass
class Preparation:
    """Of some systematics on some samples in some channels."""

    systematics: list[str]
    samples: list[str]
    channels: list[str]
    treatment: Mapping[str, object]
    """The keys of `Treatment`, with `None` for what stays as it is."""
    decorrelate: Patterns | None
    combine: str | None
    name: str | None
    """Of what they are combined into."""
    _done: dict[str, list[str]] = field(default_factory=dict)
    _parents: dict[str, list[str]] = field(default_factory=dict)
    """For each parameter that it leaves, those that it is made from."""

    def applied(self, parts: Parts) -> Parts:
        if (self.combine is None) != (self.name is None):
            raise HepfitError("`combine` makes one systematic of several, and `name` names it; give both")
        new = editing.rebuilt([parts], [self._channel(channel) for channel in parts.channels], {}, {})
        known = parts.model.parameters
        inherited = {}
        for name, parents in self._parents.items():
            if name in known and name not in parents:
                raise HepfitError(f"the model has a parameter {name!r} already, which would be shared; rename it")
            settings = [parts.settings.get(parent) for parent in parents]
            if any(each != settings[0] for each in settings):
                raise HepfitError(f"{listing(parents)} differ in their settings; fix, free or `configure` them alike")
            if settings[0] and name in new.model.parameters:
                inherited[name] = settings[0]
        new = editing.with_constraints_kept(parts.model, editing.configured(new, inherited), new.model.parameters)
        return new._replace(notes=(*new.notes, *done_notes(self._done)), groups=self._groups(parts))

    def _groups(self, parts: Parts) -> dict[str, list[str]]:
        """A new parameter joins the groups of its parents."""
        groups = {}
        for group, members in parts.groups.items():
            names = list(members)
            groups[group] = names + [name for name, parents in self._parents.items() if set(parents) & set(names)]
        return groups

    def _channel(self, channel: Channel) -> Channel:
        if channel.name not in self.channels:
            return channel
        samples = []
        for sample in channel.samples:
            with located(f"channel {channel.name!r}, sample {sample.name!r}"):
                samples.append(self._sample(channel.name, sample) if sample.name in self.samples else sample)
        return replace(channel, samples=tuple(samples))

    def _sample(self, channel: str, sample: Sample) -> Sample:
        acting = {m.name for m in sample.modifiers if isinstance(m, Systematic) and m.name in self.systematics}
        if not acting:
            return sample
        sets = {name: [name] for name in self.systematics if name in acting}
        if self.name is not None:
            sets = {checked_name(self.name, "systematic"): self.systematics}
        modifiers = [m for m in sample.modifiers if not (isinstance(m, Systematic) and m.name in acting)]
        for name, members in sets.items():
            with located(f"systematic {name!r}"):
                new_name = decorrelated(name, self.decorrelate, channel, sample.name)
                if self._parents.setdefault(new_name, members) != members:
                    raise HepfitError(f"another would get the name {new_name!r} too; rename one")
                made = self._modifiers(sample, members, f"{name} on {channel}/{sample.name}")
            modifiers += [replace(modifier, name=new_name) for modifier in made]
        return replace(sample, modifiers=modifiers)

    def _modifiers(self, sample: Sample, members: list[str], place: str) -> list[Modifier]:
        own = [m for m in sample.modifiers if isinstance(m, Systematic) and m.name in members]
        factor = next((m for m in own if isinstance(m, NormSys)), None)
        morph = next((m for m in own if isinstance(m, HistoSys)), None)
        is_split = factor is not None or isinstance(morph, Morph)
        treatment = Treatment(split=is_split).updated(self.treatment)
        if not treatment.split and morph is None:
            treatment = replace(treatment, split=True)  # a factor has nothing to be joined with
        if not treatment.split and isinstance(morph, Morph):
            raise HepfitError("a datacard's morph keeps the sample's total, so it stays split; leave `split` out")

        variations = [Variation.of_sample(sample, name) if morph else _of_factor(sample, name) for name in members]
        done = prepared(combined(variations, self.combine) if self.combine else variations[0], treatment)
        is_resplit = morph is not None and self.treatment["split"] is not None
        if not (done.done or self.combine or treatment.only or is_resplit):
            return list(own)
        for what in done.done:
            self._done.setdefault(what, []).append(place)
        if morph is None and done.shape:
            raise HepfitError("one of its factors would be zero; leave it as it is")
        kind = LogNormal if isinstance(morph, Morph) else NormSys
        return done.modifiers(factor or kind("", 1.0, 1.0), morph or HistoSys("", None, None))


def _of_factor(sample: Sample, name: str) -> Variation:
    factor, _ = parts_of(sample, name)
    return Variation.of_factors(factor.hi, factor.lo) if factor else Variation.of_factors(1.0, 1.0)
