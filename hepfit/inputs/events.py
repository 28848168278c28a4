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
    """Events in files or in memory, which a workspace selects, weights and fills into its bins.

    Give it wherever the short form of `Workspace` takes a histogram. Nothing is read until the workspace is made. A
    list of `Events` is their sum. In a config, write the same arguments as a mapping with the key `files`.

    Args:
        files: a path, a glob or a URL of ROOT, Parquet or text files; a table in memory; or a list of these. A table is
            a mapping of arrays, a data frame, an Arrow table, a structured array or an awkward array of records.
        tree: the name of the TTree or RNTuple. It is needed only if a file has several.
        cut: a condition that the events must meet, in addition to the cuts of the workspace and the channel.
        weight: the weight of each event, as a formula or a number.
        variable: the formula to fill, in place of the channel's.
        columns: `{name: formula}`. Each formula replaces that name in the variable, all cuts and the weights.
        reweight: a further formula or number, which multiplies the weight.
        cross_section: the cross-section of the process. The events are then scaled by
            `cross_section * luminosity / generated`.
        luminosity: the integrated luminosity, in place of the channel's, in the inverse unit of the cross-section.
        generated: the sum of the weights of all generated events. Give a number, `"Entries$"` for the number of events,
            or a formula to sum over all events before any cut. For skimmed files, give the number or say where each
            file keeps it: `{"tree": "Runs", "sum": "genEventSumw"}` or `{"histogram": "cutflow", "bin": 1}`.

    Example:
        >>> table = {"m": [112.0, 124.0, 126.0, 128.0], "jets": [0, 0, 1, 3]}
        >>> events = hepfit.Events(table, cut="jets < 2", weight=0.5)
        >>> ws = hepfit.Workspace(variable="m", bins=(2, 110, 130), background=events)
        >>> ws.channels[0].samples[0].histogram.values
        array([0.5, 1. ])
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
