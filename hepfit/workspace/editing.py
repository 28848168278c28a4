"""Renaming, pruning and joining models, with their settings carried along."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hepfit.errors import HepfitError, choose
from hepfit.model.channel import Channel
from hepfit.model.model import Model, Settings
from hepfit.model.modifiers import Formula, Modifier
from hepfit.model.sample import Sample, checked_name

Names = Mapping[str, str]


def known_names(model: Model) -> dict[str, list[str]]:
    samples = [sample for channel in model.channels for sample in channel.samples]
    return {
        "channel": [channel.name for channel in model.channels],
        "sample": [sample.name for sample in samples],
        "parameter": sorted({name for sample in samples for name in sample.parameter_names()}),
        "modifier": sorted({modifier.name for sample in samples for modifier in sample.modifiers}),
    }


def checked(model: Model, **given: Iterable[str]) -> list[list[str]]:
    """Lists of names, each of the kind that its keyword says, which must all be in the model."""
    known, lists = known_names(model), [[names] if isinstance(names, str) else list(names) for names in given.values()]
    for kind, names in zip(given, lists, strict=True):
        for name in names:
            choose(kind, name, known[kind])
    return lists


def successors(old: Model, new: Model, channels: Names, parameters: Names) -> dict[str, str]:
    """What each parameter, and each per-bin modifier, is called in an edited model, if it is still there."""
    names = {name: parameters.get(name, name) for name in old.parameters}
    for (channel, modifier), members in old.bin_parameters.items():
        moved = new.bin_parameters.get((channels.get(channel, channel), parameters.get(modifier, modifier)), [])
        for member, successor in zip(members, moved or [""] * len(members), strict=True):
            if successor or names.get(member) == member:
                names[member] = successor
    return {name: successor for name, successor in names.items() if successor in new.parameters}


def carried(old: Model, settings: Settings, names: Names) -> dict[str, dict[str, Any]]:
    """Settings parameter by parameter, under their new names."""
    own: dict[str, dict[str, Any]] = {}
    for name, changes in settings.items():
        for member in old.members(name):
            own[member] = own.get(member, {}) | dict(changes)
    moved: dict[str, dict[str, Any]] = {}
    for name, changes in own.items():
        if name in names and moved.setdefault(names[name], changes) != changes:
            raise HepfitError(
                f"the parameters that would become {names[name]!r} have different settings; `configure` them alike"
            )
    return moved


def gathered(model: Model, settings: Settings) -> dict[str, Any]:
    """Settings that all bins of a modifier share go under its name, so that they survive a rebin."""
    result = dict(settings)
    for modifier in dict.fromkeys(modifier for _, modifier in model.bin_parameters):
        members = model.members(modifier)
        if members and members[0] in result and all(result.get(name) == result[members[0]] for name in members):
            result[modifier] = [result.pop(name) for name in dict.fromkeys(members)][-1]
    return result


def _renamed_modifier(modifier: Modifier, names: Names) -> Modifier:
    if not isinstance(modifier, Formula):
        return replace(modifier, name=names.get(modifier.name, modifier.name))
    if names.keys().isdisjoint(modifier.names()):
        return modifier
    return Formula.of(modifier.formula.renamed(names))


def _renamed_sample(sample: Sample, samples: Names, names: Names) -> Sample:
    nominal = sample.shape.renamed(names) if sample.shape else sample.nominal
    return Sample(
        samples.get(sample.name, sample.name), nominal, [_renamed_modifier(m, names) for m in sample.modifiers]
    )


def renamed(model: Model, channels: Names, samples: Names, parameters: Names) -> list[Channel]:
    for kind, names in (("channel", channels), ("sample", samples), ("parameter", parameters)):
        if not isinstance(names, Mapping):
            raise HepfitError(f"rename takes each {kind}'s names as {{old: new}}, not as {names!r:.60}")
        checked(model, **{kind: names})
        for name in names.values():
            checked_name(name, kind)
    return [
        replace(
            c,
            name=channels.get(c.name, c.name),
            samples=tuple(_renamed_sample(s, samples, parameters) for s in c.samples),
        )
        for c in model.channels
    ]


def pruned(model: Model, channels: Iterable[str], samples: Iterable[str], modifiers: Iterable[str]) -> list[Channel]:
    channels, samples, modifiers = checked(model, channel=channels, sample=samples, modifier=modifiers)

    def kept(sample: Sample) -> Sample:
        return replace(sample, modifiers=[modifier for modifier in sample.modifiers if modifier.name not in modifiers])

    left = [
        replace(channel, samples=tuple(kept(sample) for sample in channel.samples if sample.name not in samples))
        for channel in model.channels
        if channel.name not in channels
    ]
    if not left:
        raise HepfitError("that would prune every channel; keep one")
    return left


def shared_parameters(models: Sequence[Model], renumbered: Sequence[Names]) -> list[str]:
    """The parameters that more than one model has. They must agree in all but a free one's start."""
    seen: dict[str, tuple[Any, ...]] = {}
    shared = []
    for model, names in zip(models, renumbered, strict=True):
        for old, name in names.items():
            p = model.parameters[old]
            essence = (p.constraint, p.bounds, p.fixed and (p.start,))
            if name in seen and seen[name] != essence:
                raise HepfitError(
                    f"parameter {name!r} differs between the workspaces in its constraint, bounds or fixed value; "
                    "`configure` it alike, or `rename` it in one"
                )
            shared += [name] * (name in seen)
            seen[name] = essence
    return list(dict.fromkeys(shared))
