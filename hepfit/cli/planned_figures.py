"""Which figures a run draws, and where their files go."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hepfit.config.analysis import Outcome
from hepfit.results import Displayed
from hepfit.workspace import Workspace

LONGEST_CHANNEL_IN_FOLDER_NAME = 50


class PlannedFigure(NamedTuple):
    name: str
    """Its path in the output folder, without an ending."""
    subject: Displayed
    options: dict[str, str]


def channel_folder(number: int, name: str) -> str:
    """Where the files of one channel go. The number parts names that differ only in case or in punctuation."""
    safe_name = re.sub(r"[^\w-]+", "_", name)[:LONGEST_CHANNEL_IN_FOLDER_NAME]
    return f"channels/{number}_{safe_name}"


def planned_figures(workspace: Workspace, outcomes: list[Outcome]) -> Iterator[PlannedFigure]:
    """Each channel of several bins has its own spectrum. Diagnostics come last."""
    from hepfit.plots import has_figure, options_of

    subjects: dict[str, Displayed] = {"spectrum": workspace}
    for outcome in sorted(outcomes, key=lambda outcome: outcome.is_detail):
        if outcome.result is not None and outcome.valid and has_figure(outcome.result):
            subjects[outcome.key] = outcome.result
    for name, subject in subjects.items():
        yield PlannedFigure(name, subject, {})
        if len(workspace.channels) > 1 and "channel" in options_of(subject):
            for number, channel in enumerate(workspace.channels, start=1):
                if channel.bins > 1:
                    folder = channel_folder(number, channel.name)
                    yield PlannedFigure(f"{folder}/{name}", subject, {"channel": channel.name})
