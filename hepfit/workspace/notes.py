"""What a workspace says about its data, and about samples that may be made from them."""

from collections.abc import Sequence

import numpy as np

from hepfit.model.channel import Channel
from hepfit.model.event_weights import is_below_counts
from hepfit.workspace.blinding import LEFT_OPEN, Blinded
from hepfit.workspace.short_form import SIGNAL_STRENGTH, has_bin_errors

NOTABLE_STATISTICS = 0.05
"""The signal's MC statistics are mentioned once they make its size this uncertain."""
SIGNAL_STATISTICS_LEFT_OUT = "the signal's MC statistics"


def flow_notes(channels: Sequence[Channel]) -> list[str]:
    return [note for note in map(_flow_note, channels) if note]


def weight_notes(channels: Sequence[Channel]) -> list[str]:
    return [note for note in map(_weight_note, channels) if note]


def signal_statistics_note(channels: Sequence[Channel]) -> str | None:
    error = _left_out_signal_error(channels)
    if error <= NOTABLE_STATISTICS:
        return None
    return (
        f"{SIGNAL_STATISTICS_LEFT_OUT}, about {error:.0%} of its yield where it counts, are left out; "
        "mc_statistics='all' includes them"
    )


def notes_after_blinding(notes: Sequence[str], channels: Sequence[Channel], done: Blinded) -> list[str]:
    """A note that tells of the data is written anew, from those that remain."""
    renewed: dict[str | None, str | None] = {}
    for note in notes:
        if note.startswith(SIGNAL_STATISTICS_LEFT_OUT):
            renewed[note] = signal_statistics_note(done.channels)
    for before, after in zip(channels, done.channels, strict=True):
        renewed[_flow_note(before)] = _flow_note(after)
        renewed[_weight_note(before)] = _weight_note(after)
    kept = [renewed.get(note, note) for note in notes if not note.startswith(LEFT_OPEN)]
    return [note for note in dict.fromkeys([*kept, *done.warnings, *done.notes]) if note]


def _left_out_signal_error(channels: Sequence[Channel]) -> float:
    """The relative error from MC statistics that no modifier carries, with each bin weighted by its purity."""
    size, variance = 0.0, 0.0
    for channel in channels:
        signals = [sample for sample in channel.samples if SIGNAL_STRENGTH in sample.parameter_names()]
        if not signals:
            continue
        signal = np.sum([np.abs(sample.histogram.values) for sample in signals], axis=0)
        total = np.sum([np.abs(sample.histogram.values) for sample in channel.samples], axis=0)
        purity = signal / np.where(total > 0, total, 1.0)
        size += purity @ signal
        for sample in signals:
            if sample.histogram.variances is not None and not has_bin_errors(sample):
                variance += purity**2 @ sample.histogram.variances
    return float(np.sqrt(variance) / size) if size else 0.0


def _weight_note(channel: Channel) -> str | None:
    if channel.event_weights is not None:
        how = "variances above their contents, so they are fitted as weighted events"
    elif channel.data is not None and is_below_counts(channel.data):
        how = "variances below their contents, so the contents are fitted as counts"
    else:
        return None
    return f"channel {channel.name!r}: the data have {how}; bare contents are always counts"


def _flow_note(channel: Channel) -> str | None:
    histograms = [("data", channel.data), *((sample.name, sample.histogram) for sample in channel.samples)]
    lost = [f"{name} {h.flow[0]:.4g} and {h.flow[1]:.4g}" for name, h in histograms if h and any(h.flow)]
    if not lost:
        return None
    return (
        f"channel {channel.name!r}: underflow and overflow are left out ({'; '.join(lost)}); "
        "if the outer bins are meant to hold them, give flow='fold'"
    )
