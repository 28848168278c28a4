"""Which figures a run draws, and where their files go."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hepfit.config.analysis import Outcome
from hepfit.results import Displayed
from hepfit.studies.sidebands.estimate import SidebandEstimate
from hepfit.workspace import Workspace

LONGEST_CHANNEL_IN_FOLDER_NAME = 50


class PlannedFigure(NamedTuple):
    name: str
    """Its path in the output folder, without an ending."""
    subject: Displayed
    remark: str
    """What it must say of the data that it is for."""
    options: dict[str, str]


def channel_folder(number: int, name: str) -> str:
    """Where the files of one channel go. The number parts names that differ only in case or in punctuation."""
    return f"channels/{number}_{_safe(name)}"


def _safe(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:LONGEST_CHANNEL_IN_FOLDER_NAME]


def planned_figures(workspace: Workspace, outcomes: list[Outcome]) -> Iterator[PlannedFigure]:
    """Each channel of several bins has its own spectrum. Diagnostics come last."""
    from hepfit.plots import has_figure, options_of

    figures = [PlannedFigure("spectrum", workspace, "", {})]
    for outcome in sorted(outcomes, key=lambda outcome: outcome.is_detail):
        if outcome.result is not None and outcome.valid and has_figure(outcome.result):
            figures.append(PlannedFigure(outcome.file_stem, outcome.result, outcome.scenario.figure_note, {}))
    for figure in figures:
        yield figure
        if len(workspace.channels) > 1 and "channel" in options_of(figure.subject):
            for number, channel in enumerate(workspace.channels, start=1):
                is_left_out = channel.masked and isinstance(figure.subject, SidebandEstimate)
                if channel.bins > 1 and not is_left_out:
                    name = f"{channel_folder(number, channel.name)}/{figure.name}"
                    yield figure._replace(name=name, options={"channel": channel.name})
        if "observable" in options_of(figure.subject) and not isinstance(figure.subject, SidebandEstimate):
            yield from _of_further_observables(figure, workspace)


def _of_further_observables(figure: PlannedFigure, workspace: Workspace) -> Iterator[PlannedFigure]:
    for number, channel in enumerate(workspace.channels, start=1):
        folder = f"{channel_folder(number, channel.name)}/" if len(workspace.channels) > 1 else ""
        for observable in channel.observables[1:]:
            name = f"{folder}{figure.name}_in_{_safe(observable)}"
            yield figure._replace(name=name, options={"channel": channel.name, "observable": observable})
