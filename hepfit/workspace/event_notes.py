"""What filling has found that the user should know. In a blinded workspace, none of it comes from the data."""

from hepfit.errors import listing
from hepfit.inputs.bookings import Booked, Role, Within
from hepfit.inputs.filling import Filling


def notes_of(filling: Filling, blind: bool) -> list[str]:
    roles = {Role.SAMPLE} if blind else {Role.SAMPLE, Role.DATA}
    empty = _empty_tables(filling, blind) or _empty_channels(filling, roles)
    return _shared_events(filling, roles) + empty


def _shared_events(filling: Filling, roles: set[Role]) -> list[str]:
    tables: dict[tuple[str, str], list[str]] = {}
    for source, (first, second) in filling.overlaps():
        if second.within is not Within.BINS or not {first.fill.role, second.fill.role} <= roles:
            continue
        channels = (first.fill.channel, second.fill.channel)
        swapped = (second.fill.channel, first.fill.channel)
        if swapped in tables:
            channels = swapped
        tables.setdefault(channels, []).append(source.short_name)
    return [
        f"channels {one!r} and {other!r} share events of {listing(dict.fromkeys(names))}, "
        "which a fit counts twice; make their cuts exclusive"
        for (one, other), names in tables.items()
    ]


def _empty_tables(filling: Filling, blind: bool) -> list[str]:
    empty = []
    for source in filling.sources.values():
        is_secret = blind and source.holds_data
        holds_only_sums = all(fill.role in (Role.SUM_OF_WEIGHTS, Role.ENTRIES) for fill in source.fills)
        if not is_secret and not holds_only_sums and not filling.count_events(source):
            empty.append(source.short_name)
    if not empty:
        return []
    return [f"there are no events in {listing(dict.fromkeys(empty))}; if there should be, check their source"]


def _empty_channels(filling: Filling, roles: set[Role]) -> list[str]:
    notes: dict[str, str] = {}
    with_events = set()
    for source in filling.sources.values():
        for fill in source.fills:
            if fill.role not in roles:
                continue
            squares = filling.filled([Booked(source, fill)]).squares
            if not filling.folds:
                squares = squares[1:-1]
            if squares.any():
                with_events.add(fill.channel)
            if fill.keeps_events:
                notes[fill.channel] = "no event falls in the fit range; check the cuts, the weights and its units"
            else:
                notes[fill.channel] = "no event falls in its bins; check the cuts, the weights and the bins' units"
    return [f"channel {name!r}: {note}" for name, note in notes.items() if name not in with_events]
