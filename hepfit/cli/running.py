"""A whole run: its summary, its figures and tables, the report and results.json."""

import hashlib
import json
import platform
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hepfit.cli import output
from hepfit.cli.figures import figure_settings, heading, save_figure
from hepfit.cli.screen import Screen
from hepfit.config.analysis import Analysis, Outcome, reason
from hepfit.execution.checkpoint import Checkpoint
from hepfit.execution.run import RunOptions
from hepfit.formats import results
from hepfit.results import Displayed, Table, plain
from hepfit.studies.check import check
from hepfit.workspace import Workspace

PACKAGES = ("hepfit", "numpy", "scipy", "numba", "iminuit", "uproot", "matplotlib", "mplhep")
MOST_ROWS = 10


def command_line(models: Sequence[Path], options: Mapping[str, object]) -> str:
    """The command that repeats a run, from the options that make its model. It names no folder of this user's."""
    words = ["hepfit", "run", *(_without_folder(model) for model in models)]
    for name, value in options.items():
        if value is not False and value not in (None, ""):
            words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    return shlex.join(words)


def _without_folder(model: Path) -> str:
    """Its name, after the label that one of several datacards may have."""
    label, sign, path = str(model).partition("=")
    return f"{label}={Path(path).name}" if sign and not model.exists() else model.name


def run(analysis: Analysis, out: Path, show: Screen, how: RunOptions, command: str) -> bool:
    """Run every step, show each as it ends, and write the output. Returns whether all went well."""
    workspace = analysis.checked_workspace()
    place = output.Output(out, workspace.blinded)
    if named := how.get("checkpoint"):
        Checkpoint(named)  # a bad one is bad input, not a failure of each step
        return _run(analysis, workspace, place, show, how, command)
    with place.own_checkpoint() as checkpoint:
        valid = _run(analysis, workspace, place, show, {**how, "checkpoint": checkpoint}, command)
        if valid:
            checkpoint.unlink(missing_ok=True)
        return valid


def _run(
    analysis: Analysis, workspace: Workspace, out: output.Output, show: Screen, how: RunOptions, command: str
) -> bool:
    from hepfit.report import page

    inputs = _inputs(analysis, workspace)
    show(f"{heading(analysis)}\n\n{_brief(workspace.table())}")
    outcomes = []
    for outcome in analysis.outcomes(**how):
        outcomes.append(outcome)
        if analysis.listed is not None or not (outcome.is_detail and outcome.valid):
            show(outcome.table.text())
    errors = {outcome.key: outcome.error for outcome in outcomes if outcome.error}

    @contextmanager
    def attempt(part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            errors[part] = reason(error)
            show(f"{part}: FAILED\n  ! {reason(error)}")

    suspects = None
    with attempt("check"):
        checked = check(workspace)
        suspects = checked.table() if checked.findings else None
    with out.staged() as stage:
        formats = figure_settings(analysis).get("formats", ["png"])
        pictures: dict[str, bytes] = {}
        for name, subject, options in _figures(workspace, outcomes) if formats else ():
            with attempt(f"figure {name}"):
                save_figure(
                    subject, analysis, [stage / f"{name}.{kind}" for kind in sorted({*formats, "png"})], **options
                )
            pictures |= {p.stem: p.read_bytes() for p in sorted(stage.glob("*.png")) if p.stem not in pictures}
        for name in () if "png" in formats else pictures:
            (stage / f"{name}.png").unlink()
        figures = sorted(path.name for path in stage.iterdir())
        tables = {"workspace": workspace.table()} | {o.key: o.table for o in outcomes if o.valid}
        texts = {f"{key}.tex": table.latex() for key, table in tables.items()}
        texts |= {f"{key}.csv": table.csv() for key, table in tables.items()}
        valid = not errors and all(outcome.valid for outcome in outcomes)
        record = {
            "format": results.FORMAT,
            "format_version": results.VERSION,
            "valid": valid,
            "simulated": bool(analysis.config.get("simulated")),
            "blinded": workspace.blinded,
            "config": analysis.config,
            "inputs": inputs,
            "versions": {"python": platform.python_version(), **{name: version(name) for name in PACKAGES}},
            "seed": analysis.seed,
            "workspace": workspace,
            "results": {outcome.key: outcome.record for outcome in outcomes},
            "errors": errors,
            "figures": figures,
            "documents": [output.REPORT, *sorted(texts)],
        }
        texts[output.REPORT] = page(
            title=heading(analysis),
            command=command,
            record=record,
            outcomes=outcomes,
            warnings=show.warnings,
            suspects=suspects,
            pictures=pictures,
        )
        texts[results.NAME] = json.dumps(plain(record), indent=1) + "\n"
        for name, text in texts.items():
            (stage / name).write_text(text, encoding="utf-8", errors="backslashreplace")
    count = f"{len(figures)} figure{'s' * (len(figures) != 1)}"
    show(f"\nWrote {out.folder / output.REPORT}, with {results.NAME}, tables and {count} beside it.")
    return valid


def _inputs(analysis: Analysis, workspace: Workspace) -> dict[str, str | None]:
    """The files' hashes. Any file may hold the window's data, so a blinded run has its workspace's in their place."""
    if not workspace.blinded:
        return {name: _sha256(path) if path else None for name, path in analysis.files.items()}
    digest = hashlib.sha256(b"".join(c.edges.tobytes() + c.counts.tobytes() for c in workspace.channels))
    if all(channel.samples for channel in workspace.channels):
        digest.update(workspace.likelihood.fingerprint.encode())
    return {**dict.fromkeys(analysis.files), "blinded workspace": f"sha256:{digest.hexdigest()}"}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _brief(yields: Table) -> str:
    """The yields, if they leave room on the screen for the results."""
    if len(yields.rows) > MOST_ROWS:
        yields = replace(yields, header=(), rows=[["`hepfit check` lists the yields"]])
    return yields.text()


def _figures(workspace: Workspace, outcomes: list[Outcome]) -> Iterator[tuple[str, Displayed, dict[str, Any]]]:
    """Each figure's name, subject and options. Each channel of several bins has its own spectrum."""
    from hepfit.plots import has_figure, options_of

    subjects: dict[str, Displayed] = {"spectrum": workspace}
    ordered = sorted(outcomes, key=lambda outcome: outcome.is_detail)
    subjects |= {o.key: o.result for o in ordered if o.result is not None and o.valid and has_figure(o.result)}
    for name, subject in subjects.items():
        yield name, subject, {}
        if len(workspace.channels) > 1 and "channel" in options_of(subject):
            for index, channel in enumerate(workspace.channels, 1):
                if channel.bins > 1:
                    safe = re.sub(r"[^\w-]+", "_", channel.name)[:50]
                    yield f"{name}_{index}_{safe}", subject, {"channel": channel.name}
