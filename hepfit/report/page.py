"""What the page says, and in what order."""

import json
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hepfit.config.analysis import Outcome
from hepfit.results import Table, plain
from hepfit.workspace import Workspace

HEADLINES = ("fit", "interval", "feldman_cousins", "significance", "exclusion", "upper_limit")
"""The steps whose table leads with the number that people quote."""
WIDE_PIXELS = 1500
"""A figure wider than this takes a whole row."""
WIDTH_IN_PNG = slice(16, 20)
"""The bytes of a PNG file's header that hold its width."""


def page(
    *,
    title: str,
    command: str,
    record: Mapping[str, Any],
    outcomes: Sequence[Outcome],
    warnings: Iterable[str],
    suspects: Table | None,
    pictures: Mapping[str, bytes],
) -> str:
    """The report. `record` is what results.json holds, and `pictures` are PNG files by name.

    It holds no time and no folder, so the same run gives the same bytes.
    """
    workspace: Workspace = record["workspace"]
    valid = [outcome for outcome in outcomes if outcome.valid]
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
        invalid=[outcome for outcome in outcomes if outcome.result is not None and not outcome.valid],
        warnings=_warnings(outcomes, warnings, workspace.notes),
        notes=workspace.notes,
        suspects=suspects,
        headlines=[outcome for outcome in valid if outcome.step in HEADLINES and outcome.table.rows],
        results=[outcome for outcome in outcomes if not outcome.is_detail],
        nominal=workspace.table(),
        yields=[outcome for outcome in outcomes if outcome.step == "yields"],
        details=[outcome for outcome in outcomes if outcome.is_detail and outcome.step != "yields"],
        pictures={name: b64encode(picture).decode() for name, picture in pictures.items()},
        wide={name for name, picture in pictures.items() if int.from_bytes(picture[WIDTH_IN_PNG]) > WIDE_PIXELS},
        inputs=Table("Inputs", [[name, digest or "not recorded"] for name, digest in record["inputs"].items()]),
        versions=Table("Versions", list(record["versions"].items())),
        config=config,
    )


def _warnings(outcomes: Sequence[Outcome], issued: Iterable[str], notes: Sequence[str]) -> dict[str, list[str]]:
    """Each warning once, with the steps that gave it. Those of invalid results stand with these."""
    steps: dict[str, list[str]] = {message: [] for message in issued if message not in notes}
    for outcome in outcomes:
        if outcome.result is None:
            continue
        for message in outcome.result.warnings:
            if outcome.valid:
                steps.setdefault(message, []).append(outcome.key)
            else:
                steps.pop(message, None)
    return steps
