"""Events in files, and how they are selected and weighted."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from hepfit.errors import HepfitError
from hepfit.options import methods_check_options


@methods_check_options
@dataclass(frozen=True)
class Events:
    """Events to be filled into a channel's bins. It stands wherever the short form takes a histogram.

    Args:
        files: a path, glob or URL, or a list of them: ROOT, Parquet or CSV.
        tree: the TTree or RNTuple, if a file has several.
        cut: a condition, which events must meet besides the channel's.
        weight: a formula or a number.
        variable: what to fill, in place of the channel's.
        columns: `{name: formula}`, put in place of those names in the variable, all cuts and the weights.
        reweight: a further factor on the weight.
        cross_section, luminosity, generated: scale by `cross_section * luminosity / generated`. `generated` is
            a number, `"Entries$"`, or a formula that is summed over all events before any cut.
    """

    files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    tree: str | None = None
    cut: str | None = None
    weight: str | float | None = None
    variable: str | None = None
    columns: Mapping[str, str] | None = None
    reweight: str | float | None = None
    cross_section: float | None = None
    luminosity: float | None = None
    generated: str | float | None = None

    def patterns(self) -> list[str]:
        files = self.files if isinstance(self.files, list | tuple) else [self.files]
        paths = [os.fspath(file) for file in files if isinstance(file, str | os.PathLike)]
        if not paths or len(paths) < len(files):
            raise HepfitError(f"`files` must be a path or a list of paths, not {self.files!r:.60}")
        return paths


KEYS = tuple(field.name for field in fields(Events))


def is_events(source: Any) -> bool:
    """Whether this is `Events`, or a dict of its arguments."""
    return isinstance(source, Events) or (isinstance(source, dict) and "files" in source)


def is_change(source: Any, key: object) -> bool:
    """Whether this is one side of a systematic, written as what it changes in the sample's events."""
    return key in ("hi", "lo") and isinstance(source, dict)
