"""Writing pyhf's JSON workspaces."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hepfit.errors import listing, located
from hepfit.formats import saved
from hepfit.formats.json_text import JsonObject
from hepfit.formats.pyhf import reader
from hepfit.formats.pyhf.measurement import NewNames, cannot_hold, parameter_entries
from hepfit.model.channel import Channel
from hepfit.model.modifiers import HistoSys, Lumi, Modifier, NormFactor, NormSys, ShapeFactor, ShapeSys, StatError
from hepfit.model.sample import Sample
from hepfit.workspace import Workspace

OUTSIDE_THE_TESTS = {
    "edges": "bin edges",
    "variances": "histograms' variances",
    "noise": "histograms' variances",
    "flow": "under- and overflow",
    "label": "labels",
    "labels": "labels",
    "window": "the window",
    "sidebands": "the side-bands",
    "luminosity_scale": "the factor of the projection",
    "notes": "notes",
    "groups": "groups of parameters",
    "name": "the name of a staterror that channels with different samples share (each gets its own)",
    "bounds": "bounds that pyhf's tests cannot take (an unbounded parameter of interest ends at 0)",
    "constraint": "the constraints of fixed parameters",
    "uncertainty": "the luminosity's uncertainty as first given (its constraint is kept)",
}
"""What may be left out, since no CLs depends on it. Any other difference refuses the model."""


def write(workspace: Workspace) -> tuple[JsonObject, list[str]]:
    """The pyhf workspace with the same likelihood, and what it has no place for. It is read back to find that out."""
    if len(workspace.pois) > 1:
        raise cannot_hold(f"a second parameter of interest ({listing(workspace.pois)})")
    new_names = _staterror_names(workspace.channels)
    channels = [_channel(channel, new_names) for channel in workspace.channels]
    if workspace.poi in workspace.model.bin_modifiers:
        raise cannot_hold(f"a per-bin parameter of interest ({workspace.poi!r})")
    config = {"poi": workspace.poi or "", "parameters": parameter_entries(workspace.model, workspace.data, new_names)}
    spec = {
        "channels": channels,
        "observations": [{"name": channel.name, "data": channel.counts.tolist()} for channel in workspace.channels],
        "measurements": [{"name": "measurement", "config": config}],
        "version": reader.VERSION,
    }
    lost = dict.fromkeys(_differences(saved.write(workspace), saved.write(reader.build(spec)), ""))
    needed = [key for key in lost if key not in OUTSIDE_THE_TESTS]
    if needed:
        raise cannot_hold(f"this model's {listing(needed)}")
    return spec, list(dict.fromkeys(OUTSIDE_THE_TESTS[key] for key in lost))


def _differences(ours: object, theirs: object, key: str) -> Iterator[str]:
    """The fields in which two saved workspaces differ. Settings show in the parameters; a source only names a file."""
    if key in ("settings", "source") or ours == theirs:
        return
    if key not in OUTSIDE_THE_TESTS and isinstance(ours, dict) and isinstance(theirs, dict):
        for field in ours:
            inner_key = key if field == "of" else field  # "of" only wraps the contents of its parent
            yield from _differences(ours[field], theirs.get(field), inner_key)
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for one, other in zip(ours, theirs, strict=True):
            yield from _differences(one, other, key)
    else:
        yield key


def _staterror_names(channels: Sequence[Channel]) -> NewNames:
    """pyhf needs the same samples to carry a staterror in all of its channels. Where they differ, each gets its own."""
    carriers: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # by staterror and channel
    taken: set[str] = set()
    for channel in channels:
        for sample in channel.samples:
            taken.update(sample.parameter_names())
            for modifier in sample.modifiers:
                if isinstance(modifier, StatError):
                    carriers[modifier.name][channel.name].add(sample.name)

    mixed = []
    new_names = {}
    for name, samples_by_channel in carriers.items():
        first, *others = samples_by_channel.values()
        if any(samples != first for samples in others):
            mixed.append(name)
            for channel_name in samples_by_channel:
                new_names[channel_name, name] = f"{name}_{channel_name}"
    untaken = set(new_names.values()) - taken
    if len(untaken) < len(new_names):
        raise cannot_hold(f"the staterror {listing(mixed)} on different samples in different channels")
    return new_names


def _channel(channel: Channel, new_names: NewNames) -> JsonObject:
    with located(f"channel {channel.name!r}"):
        if channel.masked:
            raise cannot_hold("a masked channel")
        if channel.masked_bins.any():
            raise cannot_hold("masked bins")
        if channel.blinded.any():
            raise cannot_hold("blinded data")
        if not channel.samples:
            raise cannot_hold("a channel without samples")
        samples = [_sample(sample, channel.name, new_names) for sample in channel.samples]
        if channel.data is None:
            raise cannot_hold("a channel without data")
    return {"name": channel.name, "samples": samples}


def _sample(sample: Sample, channel: str, new_names: NewNames) -> JsonObject:
    modifiers = []
    with located(f"sample {sample.name!r}"):
        if sample.shape:
            raise cannot_hold(f"the shape {str(sample.shape.source)!r}")
        for modifier in sample.modifiers:
            name = new_names.get((channel, modifier.name), modifier.name)
            modifiers.append({"name": name, "type": type(modifier).__name__.lower(), "data": _data(modifier, name)})
    return {"name": sample.name, "data": sample.histogram.values.tolist(), "modifiers": modifiers}


def _data(modifier: Modifier, name: str) -> object:
    """Subclasses interpolate in other ways, so only the exact classes will do."""
    if type(modifier) is NormSys:
        return {"hi": float(modifier.hi), "lo": float(modifier.lo)}
    if type(modifier) is HistoSys:
        return {"hi_data": modifier.hi.tolist(), "lo_data": modifier.lo.tolist()}
    if type(modifier) is StatError or type(modifier) is ShapeSys:
        return modifier.errors.tolist()
    if type(modifier) in (NormFactor, ShapeFactor):
        return None
    if type(modifier) is Lumi:
        if name != "lumi":
            raise cannot_hold(f"the Lumi modifier {name!r} under any name but 'lumi'")
        return None
    raise cannot_hold(f"the {type(modifier).__name__} modifier {name!r}")
