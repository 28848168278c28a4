"""Renaming, pruning and joining models, with their settings and groups carried along."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hepfit.errors import HepfitError, choose, listing, warn
from hepfit.formula import tree
from hepfit.formula.functions import evaluate
from hepfit.formula.tree import Node
from hepfit.model.channel import Channel, Data, data_of
from hepfit.model.definitions import Definitions, derived, with_definitions
from hepfit.model.model import Model, Settings
from hepfit.model.modifiers import BinFormula, Formula, Lumi, Modifier, NormSys
from hepfit.model.parameter import AssumedBounds, Parameter
from hepfit.model.sample import Sample, checked_name

Names = Mapping[str, str]
"""New names by old ones."""


class Parts(NamedTuple):
    """All that a workspace holds."""

    model: Model
    data: Data
    settings: Settings
    notes: tuple[str, ...] = ()
    groups: Mapping[str, Iterable[str]] = {}

    @classmethod
    def of(
        cls, channels: Iterable[Channel], pois: Iterable[str], settings: Settings, definitions: Definitions
    ) -> "Parts":
        """Channels taken apart into a model and its data."""
        channels = [derived(channel, definitions) if definitions else channel for channel in channels]
        return cls(Model(channels, pois, settings, definitions), data_of(channels), settings)

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.model.channels_with(self.data)


def checked(model: Model, kind: str, given: Iterable[str]) -> list[str]:
    """Names of channels, samples, parameters or modifiers, which must all be in the model."""
    names = [given] if isinstance(given, str) else list(given)
    if names:
        known = _known_names(model, kind)
        for name in names:
            choose(kind, name, known)
    return names


def _known_names(model: Model, kind: str) -> list[str]:
    if kind == "channel":
        return [channel.name for channel in model.channels]
    if kind == "sample":
        return [sample.name for sample in model.samples]
    names: set[str] = set()
    for sample in model.samples:
        names.update(sample.parameter_names() if kind == "parameter" else (each.name for each in sample.modifiers))
    if kind == "parameter":
        names.update(model.definitions)
    return sorted(names)


# Other channels


def renamed(parts: Parts, channels: Names, samples: Names, parameters: Names) -> list[Channel]:
    model = parts.model
    for kind, names in (("channel", channels), ("sample", samples), ("parameter", parameters)):
        if not isinstance(names, Mapping):
            raise HepfitError(f"rename takes each {kind}'s names as {{old: new}}, not as {names!r:.60}")
        checked(model, kind, names)
        for name in names.values():
            checked_name(name, kind)
    _refuse_merged_definitions(model, parameters)
    result = []
    for channel in parts.channels:
        own = tuple(_renamed_sample(sample, samples, parameters) for sample in channel.samples)
        result.append(replace(channel, name=channels.get(channel.name, channel.name), samples=own))
    return result


def _refuse_merged_definitions(model: Model, names: Names) -> None:
    """Two parameters may come to share a name, but a defined name can be shared with nothing."""
    new_names = [names.get(name, name) for name in _known_names(model, "parameter")]
    for defined in model.definitions:
        new_name = names.get(defined, defined)
        if new_names.count(new_name) > 1:
            raise HepfitError(
                f"{defined!r} is defined by a formula, so it cannot share the name {new_name!r}; "
                "choose another name, or tie parameters together with `define`"
            )


def _renamed_sample(sample: Sample, samples: Names, names: Names) -> Sample:
    nominal = sample.shape.renamed(names) if sample.shape else sample.nominal
    modifiers = [_renamed_modifier(modifier, names) for modifier in sample.modifiers]
    return Sample(samples.get(sample.name, sample.name), nominal, modifiers)


def _renamed_modifier(modifier: Modifier, names: Names) -> Modifier:
    if names.keys().isdisjoint(modifier.names()):
        return modifier
    if isinstance(modifier, Formula):
        return Formula.of(modifier.formula.renamed(names))
    if isinstance(modifier, BinFormula):
        return modifier.substituted({old: tree.name(new) for old, new in names.items()})
    return replace(modifier, name=names[modifier.name])


def pruned(parts: Parts, channels: Iterable[str], samples: Iterable[str], modifiers: Iterable[str]) -> list[Channel]:
    model = parts.model
    channels = checked(model, "channel", channels)
    samples = checked(model, "sample", samples)
    modifiers = checked(model, "modifier", modifiers)

    def kept(sample: Sample) -> Sample:
        return replace(sample, modifiers=[modifier for modifier in sample.modifiers if modifier.name not in modifiers])

    left = [
        replace(channel, samples=tuple(kept(sample) for sample in channel.samples if sample.name not in samples))
        for channel in parts.channels
        if channel.name not in channels
    ]
    if not left:
        raise HepfitError("that would prune every channel; keep one")
    return left


# What follows the parameters


def rebuilt(sources: Sequence[Parts], channels: Sequence[Channel], channel_names: Names, names: Names) -> Parts:
    """These channels, which were made from those of the sources with these new names.

    They keep the parameters of interest, settings and groups of the parameters that are still there.
    """
    definitions = _common_definitions([source.model.definitions for source in sources], names)
    bare = Parts.of(channels, [], {}, definitions).model
    pois: dict[str, None] = {}
    settings: dict[str, Any] = {}
    groups: dict[str, dict[str, None]] = {}
    notes: dict[str, None] = {}
    for source in sources:
        successors = _successors(source.model, bare, channel_names, names)
        pois |= {successors[poi]: None for poi in source.model.pois if poi in successors}
        settings = _carried(source, successors) | settings
        notes |= dict.fromkeys(source.notes)
        for group, members in source.groups.items():
            groups.setdefault(group, {}).update((successors[name], None) for name in members if name in successors)
    settings = _gathered(bare, settings)
    filled_groups = {group: tuple(members) for group, members in groups.items() if members}
    return Parts.of(channels, pois, settings, definitions)._replace(notes=tuple(notes), groups=filled_groups)


def with_constraints_kept(old: Model, parts: Parts, names: Iterable[str]) -> Parts:
    """A formula or a shape may still use one of these parameters after what constrained or fixed it has gone."""
    kept = {}
    for name in sorted(names):
        before, parameter = old.parameters.get(name), parts.model.parameters.get(name)
        if before is None or parameter is None or name in old.bin_modifiers:
            continue
        if (before.constraint and not parameter.constraint) or (before.fixed and not parameter.fixed):
            kept[name] = _settings_of(before)
    return configured(parts, kept)


def with_pruned_held(old: Model, parts: Parts, modifiers: Iterable[str]) -> Parts:
    """A pruned systematic that a formula or a shape still uses is held at its nominal value."""
    still_used = parts.model.parameters.keys() & set(modifiers)
    held = {}
    for sample in old.samples:
        for modifier in sample.modifiers:
            if modifier.name in still_used:
                for nominal in modifier.parameters():
                    if nominal.constraint:
                        held[nominal.name] = _settings_of(replace(nominal, fixed=True, constraint=None))
    return configured(parts, held)


def _settings_of(parameter: Parameter) -> dict[str, object]:
    return {
        "start": parameter.start,
        "bounds": parameter.bounds,
        "fixed": parameter.fixed,
        "constraint": parameter.constraint,
    }


def configured(parts: Parts, changes: Settings) -> Parts:
    if not changes:
        return parts
    model = parts.model.configured(parts.model.pois, changes)
    return parts._replace(model=model, settings=extended(parts.settings, changes, model))


def combined(sources: Sequence[Parts]) -> Parts:
    sources = _with_one_luminosity(sources)
    channels = [channel for source in sources for channel in source.channels]
    parts = rebuilt(sources, channels, {}, {})
    model = parts.model
    shared = _shared_parameters([source.model for source in sources], model)
    parts = configured(parts, _stated_bounds(sources, model))
    free = [name for name in shared if name not in model.pois and not model.parameters[name].constraint]
    if not free:
        return parts
    note = f"the workspaces share the free parameters {listing(free)}; `rename` them if they should not"
    warn(note)
    return parts._replace(notes=(*parts.notes, note))


def _with_one_luminosity(sources: Sequence[Parts]) -> list[Parts]:
    """A published luminosity is a factor about 1, and the short form's a systematic about 0. The first one stays."""
    published: dict[str, tuple[Lumi, Parts]] = {}
    for source in sources:
        for sample in source.model.samples:
            for modifier in sample.modifiers:
                if isinstance(modifier, Lumi) and not source.model.parameters[modifier.name].fixed:
                    published.setdefault(modifier.name, (modifier, source))
    joined = list(sources)
    for lumi, source in published.values():
        joined = [_with_luminosity(each, lumi, source.model.parameters[lumi.name]) for each in joined]
    return joined


def _with_luminosity(parts: Parts, lumi: Lumi, parameter: Parameter) -> Parts:
    """Each symmetric factor of this name follows the luminosity's parameter, sigma for sigma."""
    constraint, own = parameter.constraint, parts.model.parameters.get(lumi.name)
    if constraint is None or own != NormSys(lumi.name, 1.0, 1.0).parameters()[0]:
        return parts

    def following(modifier: Modifier) -> Modifier:
        if lumi.name not in modifier.names():
            return modifier
        if not isinstance(modifier, NormSys) or not math.isclose(modifier.hi + modifier.lo, 2.0):
            raise HepfitError(
                f"{lumi.name!r} is a published luminosity, which only a plain relative uncertainty can follow; "
                "give one, or `rename` the systematic"
            )
        slope = (modifier.hi - 1) / constraint.width
        if math.isclose(slope, 1.0) and constraint.centre == 1:
            return lumi
        return Formula.of(1 + slope * (tree.name(lumi.name) - constraint.centre))

    channels = []
    for channel in parts.channels:
        samples = [replace(sample, modifiers=list(map(following, sample.modifiers))) for sample in channel.samples]
        channels.append(replace(channel, samples=tuple(samples)))
    return configured(rebuilt([parts], channels, {}, {}), {lumi.name: _settings_of(parameter)})


def _stated_bounds(sources: Sequence[Parts], whole: Model) -> Settings:
    """A bound that one workspace states holds, though another only assumes it."""
    stated = {}
    for source in sources:
        for name, changes in source.settings.items():
            is_stated = "bounds" in changes and not isinstance(changes["bounds"], AssumedBounds)
            if is_stated and name in whole.parameters and isinstance(whole.parameters[name].bounds, AssumedBounds):
                stated[name] = {"bounds": changes["bounds"]}
    return stated


def with_derived(parts: Parts, definitions: Definitions) -> Parts:
    """With these definitions. The names in the formula of a parameter of interest take its place."""
    model = parts.model
    for name in definitions:
        if name in model.bin_modifiers or (name in model.parameters and model.parameters[name].constraint):
            raise HepfitError(
                f"parameter {name!r} has a constraint or belongs to a bin, so no formula can replace it; "
                "define a free factor, or a parameter of a shape or of a formula"
            )
    settings = {name: changes for name, changes in parts.settings.items() if name not in definitions}
    new = Parts.of(parts.channels, [], settings, definitions)
    pois: list[str] = []
    for poi in model.pois:
        inputs = definitions[poi].names() if poi in definitions else [poi]
        pois += [name for name in inputs if name == poi or not new.model.parameters[name].constraint]
    defined = parts._replace(model=new.model.with_pois(dict.fromkeys(pois)), data=new.data, settings=settings)
    return configured(defined, _coefficients_at_zero(model, definitions))


def _coefficients_at_zero(model: Model, definitions: Definitions) -> Settings:
    """The new names that stand for a parameter whose nominal value is 0, as an EFT's, if their own 0 gives that."""
    settings: dict[str, dict[str, float]] = {}
    for name in definitions.keys() & model.parameters.keys():
        values = model.starts | {each: 0.0 for each in definitions[name].names() if each not in model.parameters}
        if model.parameters[name].signal == 0 and evaluate(definitions[name], values) == 0:
            settings |= {each: {"start": 0.0, "signal": 0.0} for each in values.keys() - model.parameters.keys()}
    return dict(sorted(settings.items()))


def extended(settings: Settings, changes: Settings, model: Model) -> Settings:
    """The settings after further changes, which have made this model."""
    result = dict(settings)
    for name, change in changes.items():
        members = model.members(name)
        result[name] = {**result.get(name, {}), **change}
        for member in members:
            if member in result:  # a bin's own settings come after its modifier's
                result[member] = {**result.pop(member), **change}
        starts = {model.parameters[member].start for member in members}
        if "start" in result[name] and len(starts) == 1:  # new bounds may have moved it
            result[name] = {**result[name], "start": starts.pop()}
    return result


def _common_definitions(each: Sequence[Definitions], names: Names) -> Definitions:
    formulas: dict[str, Node] = {}
    for definitions in each:
        for name, formula in definitions.items():
            if formulas.setdefault(names.get(name, name), formula.renamed(names)) != formula.renamed(names):
                raise HepfitError(f"the workspaces define {name!r} in different ways; define it alike, or in one only")
    return with_definitions({}, formulas)


def _successors(old: Model, new: Model, channels: Names, parameters: Names) -> dict[str, str]:
    """What each parameter is called in an edited model, if it is still there."""
    names = {name: parameters.get(name, name) for name in old.parameters if name not in old.bin_modifiers}
    for (channel, modifier), members in old.bin_parameters.items():
        moved = new.bin_parameters.get((channels.get(channel, channel), parameters.get(modifier, modifier)))
        if moved:
            names |= zip(members, moved, strict=True)
    return {name: new_name for name, new_name in names.items() if name in old.parameters and new_name in new.parameters}


def _carried(source: Parts, successors: Names) -> dict[str, dict[str, Any]]:
    """Settings parameter by parameter, under their new names."""
    own: dict[str, dict[str, Any]] = {}
    for name, changes in source.settings.items():
        for member in source.model.members(name):
            own[member] = own.get(member, {}) | dict(changes)
    moved: dict[str, dict[str, Any]] = {}
    for name, changes in own.items():
        if name in successors and moved.setdefault(successors[name], changes) != changes:
            raise HepfitError(
                f"the parameters that would become {successors[name]!r} have different settings; `configure` them alike"
            )
    return moved


def _gathered(model: Model, settings: Settings) -> dict[str, Any]:
    """Settings that all bins of a modifier share go under its name, so that they survive a rebin."""
    result = dict(settings)
    for modifier in dict.fromkeys(model.bin_modifiers.values()):
        members = list(dict.fromkeys(model.members(modifier)))
        if members and members[0] in result and all(result.get(name) == result[members[0]] for name in members):
            common = result[members[0]]
            for name in members:
                del result[name]
            result[modifier] = common
    return result


def _shared_parameters(models: Sequence[Model], whole: Model) -> list[str]:
    """The parameters that more than one model has. They must agree in all but a free one's start."""
    seen: dict[str, Parameter] = {}
    shared: dict[str, None] = {}
    for model in models:
        for old, name in _successors(model, whole, {}, {}).items():
            parameter = model.parameters[old]
            parameter = replace(parameter, name=name, start=parameter.start if parameter.fixed else 0.0)
            if name in seen:
                shared[name] = None
            if seen.setdefault(name, parameter) != parameter:
                raise HepfitError(
                    f"parameter {name!r} differs between the workspaces in its constraint, bounds or fixed value; "
                    "`configure` it alike, or `rename` it in one"
                )
    return list(shared)
