"""A workspace as a JSON document of the schema, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

from hepfit.errors import HepfitError, listing
from hepfit.formats.saved.kinds import read_fields
from hepfit.formats.saved.schema import FORMAT, VERSION, WORKSPACE
from hepfit.model import modifiers
from hepfit.model.channel import Channel, data_of
from hepfit.model.definitions import Definitions, with_definitions
from hepfit.model.model import Model, Settings
from hepfit.model.parameter import Parameter
from hepfit.workspace import Workspace


def is_saved(document: Any) -> bool:
    return isinstance(document, dict) and document.get("format") == FORMAT


def write(workspace: Workspace) -> dict[str, Any]:
    """Everything in a workspace. Its parameters are listed as they stand, whatever later defaults may be."""
    parts = {
        "channels": workspace.channels,
        "pois": workspace.pois,
        "parameters": workspace.parameters.values(),
        "settings": workspace.settings,
        "notes": workspace.notes,
        "groups": workspace.groups,
        "definitions": workspace.model.definitions,
    }
    return {"format": FORMAT, "version": VERSION} | {name: kind.write(parts[name]) for name, kind in WORKSPACE.items()}


def read(document: dict[str, Any]) -> Workspace:
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise HepfitError(f"the saved workspace is damaged: its version is {version!r:.60}; save it again")
    if version > VERSION:
        raise HepfitError(f"this saved workspace has version {version}, and hepfit reads {VERSION}; upgrade hepfit")
    stored = {key: part for key, part in document.items() if key not in ("format", "version")}
    try:
        return _workspace(**read_fields(stored, WORKSPACE, optional=["definitions"]))
    except (HepfitError, TypeError, OverflowError) as error:
        raise HepfitError(
            f"the saved workspace is damaged, or from a newer hepfit ({error}); save it again, or upgrade hepfit"
        ) from None


def _workspace(
    channels: Sequence[Channel],
    pois: Sequence[str],
    parameters: Sequence[Parameter],
    settings: Settings,
    notes: Sequence[str],
    groups: Mapping[str, Sequence[str]],
    definitions: Definitions | None = None,
) -> Workspace:
    if not channels:
        raise HepfitError("it has no channel")
    model = Model(channels, pois, {}, with_definitions({}, definitions or {}))
    stated = {parameter.name: parameter for parameter in parameters}
    held = _unlisted_shape_factors(model, stated)
    settings = {**settings, **{name: {"fixed": True} for name in held}}
    stated |= {name: model.parameters[name].changed({"fixed": True}) for name in held}
    odd = sorted(stated.keys() ^ model.parameters.keys())
    if odd:
        raise HepfitError(f"its parameters and its channels disagree about {listing(odd)}")
    for name in settings:
        model.members(name)  # refuses an unknown name
    model.parameters.update(stated)
    return Workspace.of(model, data_of(channels), settings, notes, groups)


def _unlisted_shape_factors(model: Model, stated: Mapping[str, Parameter]) -> list[str]:
    """Version 0.1 gave a shapefactor no parameter in a bin that only a variation fills. Held, it does nothing."""
    names = []
    for channel in model.channels:
        for sample in channel.samples:
            for modifier in sample.modifiers:
                if isinstance(modifier, modifiers.ShapeFactor):
                    members = model.bin_parameters[channel.name, modifier.name]
                    names += [
                        name for name, content in zip(members, sample.histogram.values, strict=True) if not content
                    ]
    return [name for name in names if name in model.parameters and name not in stated]
