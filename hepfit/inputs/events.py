"""Events in files or in memory, and how they are selected and weighted."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Real

from hepfit.errors import HepfitError
from hepfit.inputs.memory_tables import Foreign, is_table
from hepfit.options import methods_check_options


@methods_check_options
@dataclass(frozen=True)
class Events:
    """Events to be filled into a channel's bins. It stands wherever the short form takes a histogram.

    Args:
        files: a path, glob or URL (ROOT, Parquet or CSV), a table in memory, or a list of these. A table is a
            mapping of arrays, a data frame, a structured array or an awkward array of records.
        tree: the TTree or RNTuple, if a file has several.
        cut: a condition, which events must meet besides the channel's.
        weight: a formula or a number.
        variable: what to fill, in place of the channel's.
        columns: `{name: formula}`, put in place of those names in the variable, all cuts and the weights.
        reweight: a further factor on the weight.
        cross_section, luminosity, generated: scale by `cross_section * luminosity / generated`. `generated` is
            a number, `"Entries$"`, a formula that is summed over all events before any cut, or where the files
            keep that sum: `{"tree": "Runs", "sum": "genEventSumw"}` or `{"histogram": "cutflow", "bin": 1}`.
    """

    files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Foreign
    _: KW_ONLY
    tree: str | None = None
    cut: str | None = None
    weight: str | float | None = None
    variable: str | None = None
    columns: Mapping[str, str] | None = None
    reweight: str | float | None = None
    cross_section: float | None = None
    luminosity: float | None = None
    generated: str | float | Mapping[str, str | int] | None = None

    def __repr__(self) -> str:
        arguments = [f"{key}={without_values(value)}" for key, value in vars(self).items()]
        return f"Events({', '.join(arguments)})"


KEYS = tuple(field.name for field in fields(Events))


def without_values(argument: object) -> str:
    """An argument's repr, in which whatever may hold blinded events shows only its type."""
    if argument is None or isinstance(argument, str | os.PathLike | Real):
        return repr(argument)
    if isinstance(argument, list | tuple) and all(isinstance(item, str | os.PathLike) for item in argument):
        return repr(argument)
    if isinstance(argument, dict) and all(isinstance(item, str | Real) for item in argument.values()):
        return repr(argument)
    return f"<{type(argument).__name__}>"


def patterns_and_tables(files: object) -> list[object]:
    """Each item of `files`: a path, glob or URL as text, or a table in memory."""
    items = files if isinstance(files, list | tuple) else [files]
    if not items:
        raise HepfitError(f"`files` must be a path or a list of paths, not {files!r}")
    checked: list[object] = []
    for item in items:
        if isinstance(item, str | os.PathLike):
            checked.append(os.fspath(item))
        elif is_table(item):
            checked.append(item)
        else:
            raise HepfitError(
                f"`files` must be a path, a table or a list of these, but it has a {type(item).__name__}; "
                'give a path, or arrays under their names, as in Events({"m": masses})'
            )
    return checked


def is_events(source: object) -> bool:
    """Whether this is `Events`, or a dict of its arguments."""
    return isinstance(source, Events) or (isinstance(source, dict) and "files" in source)


def is_change(source: object, key: object) -> bool:
    """Whether this is one side of a systematic, written as what it changes in the sample's events."""
    return key in ("hi", "lo") and isinstance(source, dict)
