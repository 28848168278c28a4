"""What filling has found that the user should know. In a blinded workspace, none of it comes from the data."""

from collections.abc import Iterator
from pathlib import Path

from hepfit.errors import listing
from hepfit.inputs.bookings import Part, Role
from hepfit.inputs.filling import Booked, Filling


def notes_of(filling: Filling, blind: bool) -> list[str]:
    roles = {Role.SAMPLE} if blind else {Role.SAMPLE, Role.DATA}
    return [*_shared_events(filling, roles), *(_empty_files(filling, blind) or _empty_channels(filling, roles))]


def _shared_events(filling: Filling, roles: set[Role]) -> Iterator[str]:
    files: dict[tuple[str, str], dict[str, None]] = {}
    for source, (first, _, second, part) in filling.overlaps():
        if part is Part.ALL and {first.role, second.role} <= roles:
            channels = second.channel, first.channel
            files.setdefault(channels if channels in files else channels[::-1], {})[Path(source.file).name] = None
    for (first_name, second_name), names in files.items():
        yield (
            f"channels {first_name!r} and {second_name!r} share events of {listing(names)}, "
            "which a fit counts twice; make their cuts exclusive"
        )


def _empty_files(filling: Filling, blind: bool) -> list[str]:
    empty = []
    for source in filling.sources.values():
        is_secret = blind and source.holds_data
        if not is_secret and not filling.count_events(source):
            empty.append(Path(source.file).name)
    return [f"there are no events in {listing(dict.fromkeys(empty))}; check `files` and `tree`"] if empty else []


def _empty_channels(filling: Filling, roles: set[Role]) -> list[str]:
    has_events: dict[str, bool] = {}
    for source in filling.sources.values():
        for fill in source.fills:
            if fill.role in roles:
                squares = filling.sums([Booked(source, fill)])[1]
                found = squares.any() if filling.folds else squares[1:-1].any()
                has_events[fill.channel] = bool(found) or has_events.get(fill.channel, False)
    return [
        f"channel {name!r}: no event falls in its bins; check the cuts, the weights and the bins' units"
        for name, found in has_events.items()
        if not found
    ]
