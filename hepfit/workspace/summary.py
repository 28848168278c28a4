"""A model's regions and nominal yields, as JSON and as a table."""

from typing import Any

import numpy as np

from hepfit.model.channel import runs
from hepfit.model.model import Model
from hepfit.results import Table, number, plain


def summary_dict(model: Model, notes: tuple[str, ...]) -> dict[str, Any]:
    channels = {
        channel.name: {
            "bins": channel.bins,
            "range": channel.edges[[0, -1]],
            "window": channel.window and channel.window.snapped(channel.edges),
            "sidebands": channel.used_sidebands,
            **({"blinded": runs(channel.blinded, channel.edges)} if model.blinded else {}),
            "yields": {name: values.sum() for name, values in model.nominal(channel).items()},
            "data": channel.counts.sum(),
        }
        for channel in model.channels
    }
    summary = {
        "poi": model.poi,
        "parameters": len(model.parameters),
        "channels": channels,
        "notes": notes,
    }
    return dict(plain(summary))


def summary_table(model: Model, notes: tuple[str, ...]) -> Table:
    regions = {"all bins": [np.ones(channel.bins, dtype=bool) for channel in model.channels]}
    for name, masks in (
        ("window", [channel.in_window for channel in model.channels]),
        ("side-bands", [channel.in_sidebands for channel in model.channels]),
    ):
        if any(mask.any() for mask in masks):
            regions[name] = masks
    rows = []
    for index, channel in enumerate(model.channels):
        contents = model.nominal(channel).items()
        for position, (name, values) in enumerate([*contents, ("data", channel.counts)]):
            totals = [plain(values[masks[index]].sum()) for masks in regions.values()]
            sums = ["blinded" if total is None and channel.data else number(total) for total in totals]
            rows.append(["" if position else channel.name + " (masked)" * channel.masked, name, *sums])
    bins = sum(channel.bins for channel in model.channels)
    title = f"Workspace: {bins} bin{'s' * (bins != 1)}, {len(model.parameters)} parameter"
    title += "s" * (len(model.parameters) != 1)
    return Table(
        title + (f", for {model.poi}" if model.poi else "") + ", blinded" * model.blinded,
        rows,
        ["channel", "sample", *regions],
        notes,
    )
