"""What a workspace says about its data."""

from collections.abc import Sequence

from hepfit.model.channel import Channel
from hepfit.model.event_weights import is_below_counts
from hepfit.workspace.blinding import LEFT_OPEN, Blinded


def flow_notes(channels: Sequence[Channel]) -> list[str]:
    return [note for note in map(_flow_note, channels) if note]


def weight_notes(channels: Sequence[Channel]) -> list[str]:
    return [note for note in map(_weight_note, channels) if note]


def notes_after_blinding(notes: Sequence[str], channels: Sequence[Channel], done: Blinded) -> list[str]:
    """A note that tells of the data is written anew, from those that remain."""
    renewed = {}
    for before, after in zip(channels, done.channels, strict=True):
        renewed[_flow_note(before)] = _flow_note(after)
        renewed[_weight_note(before)] = _weight_note(after)
    kept = [renewed.get(note, note) for note in notes if not note.startswith(LEFT_OPEN)]
    return [note for note in dict.fromkeys([*kept, *done.warnings, *done.notes]) if note]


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
