"""What the page says, and in what order."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hepfit.config.analysis import Outcome
from hepfit.inference.fits.fit import Fit
from hepfit.report.problems import Problem
from hepfit.report.systematics_map import systematics_map
from hepfit.results import Table, plain
from hepfit.studies.check import Check
from hepfit.workspace import Workspace

HEADLINES = ("fit", "interval", "feldman_cousins", "significance", "exclusion", "upper_limit")
"""The steps whose table leads with the number that people quote."""
WIDE_PIXELS = 1500
"""A figure wider than this takes a whole row."""
WIDTH_IN_PNG = slice(16, 20)
"""The bytes of a PNG file's header that hold its width."""


class Picture(NamedTuple):
    name: str
    png: bytes
    channel: str | None
    """The channel, if it shows a single one of several."""

    @property
    def base64(self) -> str:
        return b64encode(self.png).decode()

    @property
    def is_wide(self) -> bool:
        return int.from_bytes(self.png[WIDTH_IN_PNG]) > WIDE_PIXELS


def page(
    *,
    title: str,
    command: str,
    record: Mapping[str, Any],
    outcomes: Sequence[Outcome],
    problems: Sequence[Problem],
    suspects: Check | None,
    pictures: Sequence[Picture],
) -> str:
    """The report. `record` is what results.json holds.

    It holds no time and no folder, so the same run gives the same bytes.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    workspace: Workspace = record["workspace"]
    valid = [outcome for outcome in outcomes if outcome.valid]
    told = {problem.message for problem in problems}
    config = None
    if record["config"]:
        config = json.dumps(plain(record["config"]), indent=1, ensure_ascii=False)
    environment = Environment(
        loader=PackageLoader("hepfit.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("report.html.jinja").render(
        title=title,
        command=command,
        record=record,
        headlines=[outcome for outcome in valid if _has_headline(outcome)],
        results=[outcome for outcome in outcomes if not outcome.is_detail],
        problems=problems,
        suspects=suspects,
        pictures=[picture for picture in pictures if picture.channel is None],
        channel_pictures=_by_channel(pictures),
        nominal=replace(workspace.table(), notes=()),
        yields=[outcome for outcome in outcomes if outcome.step == "yields"],
        treatments=[note for note in workspace.notes if note not in told],
        map=systematics_map(workspace.model),
        details=[outcome for outcome in outcomes if outcome.is_detail and outcome.step != "yields"],
        inputs=Table("Inputs", [[name, digest or "not recorded"] for name, digest in record["inputs"].items()]),
        versions=Table("Versions", list(record["versions"].items())),
        config=config,
    )


def _has_headline(outcome: Outcome) -> bool:
    """A fit that holds its parameter of interest has none."""
    if isinstance(outcome.result, Fit) and all(outcome.result[poi].fixed for poi in outcome.result.problem.pois):
        return False
    return outcome.step in HEADLINES and bool(outcome.table.rows)


def _by_channel(pictures: Sequence[Picture]) -> dict[str, list[Picture]]:
    by_channel: dict[str, list[Picture]] = {}
    for picture in pictures:
        if picture.channel is not None:
            by_channel.setdefault(picture.channel, []).append(picture)
    return by_channel
