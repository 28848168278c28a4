"""A model's regions and nominal yields, as JSON and as a table."""

from collections.abc import Sequence
from typing import Any

from hepfit.model.channel import Channel, any_blinded, runs
from hepfit.model.dataset import Mask
from hepfit.model.model import Model
from hepfit.results import Array, Table, number, plain


def summary_dict(model: Model, channels: Sequence[Channel], notes: tuple[str, ...]) -> dict[str, Any]:
    is_blinded = any_blinded(channels)
    by_name = {channel.name: _channel_dict(model, channel, is_blinded) for channel in channels}
    return dict(plain({"poi": model.poi, "parameters": len(model.parameters), "channels": by_name, "notes": notes}))


def _channel_dict(model: Model, channel: Channel, is_blinded: bool) -> dict[str, object]:
    summary: dict[str, object] = {
        "bins": None if channel.unbinned else channel.bins,
        "range": channel.edges[[0, -1]],
        "window": channel.window and channel.window.snapped(channel.edges),
        "sidebands": channel.used_sidebands,
    }
    if is_blinded:
        summary["blinded"] = runs(channel.blinded, channel.edges)
    kept = ~channel.masked_bins
    summary["yields"] = {name: values[kept].sum() for name, values in model.nominal(channel).items()}
    summary["data"] = channel.counts[kept].sum()
    return summary


def summary_table(model: Model, channels: Sequence[Channel], notes: tuple[str, ...]) -> Table:
    regions = {"all bins": [~channel.masked_bins for channel in channels]}
    for name, masks in (
        ("window", [channel.in_window for channel in channels]),
        ("side-bands", [channel.in_sidebands for channel in channels]),
    ):
        if any(mask.any() for mask in masks):
            regions[name] = masks
    rows = []
    for index, channel in enumerate(channels):
        title = f"{channel.name} (masked)" if channel.masked else channel.name
        for name, values in [*model.nominal(channel).items(), ("data", channel.counts)]:
            rows.append([title, name, *(_total(channel, values, masks[index]) for masks in regions.values())])
            title = ""
    return Table(_title(model, channels), rows, ["channel", "sample", *regions], notes)


def _total(channel: Channel, values: Array, bins: Mask) -> str:
    total = plain(values[bins].sum())
    return "blinded" if total is None and channel.data else number(total)


def _title(model: Model, channels: Sequence[Channel]) -> str:
    bins = sum(channel.bins for channel in channels if not channel.unbinned)
    unbinned = sum(channel.unbinned for channel in channels)
    parts = [_counted(count, what) for count, what in ((bins, "bin"), (unbinned, "unbinned channel")) if count]
    parts.append(_counted(len(model.parameters), "parameter"))
    if model.poi:
        parts.append(f"for {' and '.join(model.pois)}" if len(model.pois) < 3 else f"{len(model.pois)} of interest")
    if any_blinded(channels):
        parts.append("blinded")
    return f"Workspace: {', '.join(parts)}"


def _counted(count: int, what: str) -> str:
    return f"{count} {what}" if count == 1 else f"{count} {what}s"
