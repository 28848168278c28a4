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
from typing import NamedTuple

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
LONGEST_CHANNEL_IN_FILE_NAME = 50


def command_line(models: Sequence[Path], options: Mapping[str, object]) -> str:
    """The command that repeats a run, from the options that make its model. It names no folder of this user's."""
    words = ["hepfit", "run", *(_without_folder(model) for model in models)]
    for name, value in options.items():
        if value is True:
            words.append(f"--{name}")
        elif value is not False and value not in (None, ""):
            words += [f"--{name}", str(value)]
    return shlex.join(words)


def _without_folder(model: Path) -> str:
    """Its name, after the label that one of several datacards may have."""
    label, sign, path = str(model).partition("=")
    if sign and not model.exists():
        return f"{label}={Path(path).name}"
    return model.name


def run(analysis: Analysis, out: Path, show: Screen, how: RunOptions, command: str) -> bool:
    """Run every step, show each as it ends, and write the output. Returns whether all went well."""
    workspace = analysis.checked_workspace()
    destination = output.Output(out, workspace.blinded)
    job = _AnalysisRun(analysis, workspace, show, command)
    named = how.get("checkpoint")
    if named:
        Checkpoint(named)  # a bad one is bad input, not a failure of each step
        job.do_steps(how)
        job.write(destination)
        return job.valid
    with destination.own_checkpoint() as checkpoint:
        job.do_steps({**how, "checkpoint": checkpoint})
        job.write(destination)
        if job.valid:
            checkpoint.unlink(missing_ok=True)
    return job.valid


class _AnalysisRun:
    """What a run has found so far. A part that fails is noted, and the others go on."""

    def __init__(self, analysis: Analysis, workspace: Workspace, show: Screen, command: str) -> None:
        self.analysis = analysis
        self.workspace = workspace
        self.show = show
        self.command = command
        self.inputs = _inputs(analysis, workspace)
        self.outcomes: list[Outcome] = []
        self.errors: dict[str, str] = {}
        self.suspects: Table | None = None

    @property
    def valid(self) -> bool:
        return not self.errors and all(outcome.valid for outcome in self.outcomes)

    @contextmanager
    def attempt(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.errors[part] = reason(error)
            self.show(f"{part}: FAILED\n  ! {reason(error)}")

    def do_steps(self, how: RunOptions) -> None:
        self.show(f"{heading(self.analysis)}\n\n{_brief(self.workspace.table())}")
        for outcome in self.analysis.outcomes(**how):
            self.outcomes.append(outcome)
            if outcome.error:
                self.errors[outcome.key] = outcome.error
            is_unasked_detail = self.analysis.listed is None and outcome.is_detail
            if not is_unasked_detail or not outcome.valid:
                self.show(outcome.table.text())
        with self.attempt("check"):
            checked = check(self.workspace)
            if checked.findings:
                self.suspects = checked.table()

    def write(self, out: output.Output) -> None:
        from hepfit.report import page

        with out.staged() as stage:
            pictures = self._save_figures(stage)
            figures = sorted(path.name for path in stage.iterdir())
            texts = self._table_files()
            record = self._record(figures, documents=[output.REPORT, *sorted(texts)])
            texts[output.REPORT] = page(
                title=heading(self.analysis),
                command=self.command,
                record=record,
                outcomes=self.outcomes,
                warnings=self.show.warnings,
                suspects=self.suspects,
                pictures=pictures,
            )
            texts[results.NAME] = json.dumps(plain(record), indent=1) + "\n"
            for name, text in texts.items():
                (stage / name).write_text(text, encoding="utf-8", errors="backslashreplace")
        count = "1 figure" if len(figures) == 1 else f"{len(figures)} figures"
        self.show(f"\nWrote {out.folder / output.REPORT}, with {results.NAME}, tables and {count} beside it.")

    def _save_figures(self, stage: Path) -> dict[str, bytes]:
        """Write them in the config's formats, and return each as a PNG for the report, in the order of drawing."""
        formats = figure_settings(self.analysis).get("formats", ["png"])
        pictures: dict[str, bytes] = {}
        if not formats:
            return pictures
        for figure in _figures(self.workspace, self.outcomes):
            paths = [stage / f"{figure.name}.{ending}" for ending in sorted({*formats, "png"})]
            with self.attempt(f"figure {figure.name}"):
                save_figure(figure.subject, self.analysis, paths, **figure.options)
            for path in sorted(stage.glob("*.png")):  # a subject may have several views
                if path.stem not in pictures:
                    pictures[path.stem] = path.read_bytes()
        if "png" not in formats:
            for name in pictures:
                (stage / f"{name}.png").unlink()
        return pictures

    def _table_files(self) -> dict[str, str]:
        """The text of each, by its name."""
        tables = {"workspace": self.workspace.table()}
        tables |= {outcome.key: outcome.table for outcome in self.outcomes if outcome.valid}
        texts = {}
        for key, table in tables.items():
            texts[f"{key}.tex"] = table.latex()
            texts[f"{key}.csv"] = table.csv()
        return texts

    def _record(self, figures: list[str], documents: list[str]) -> dict[str, object]:
        """What results.json holds."""
        versions = {"python": platform.python_version()}
        versions |= {name: version(name) for name in PACKAGES}
        return {
            "format": results.FORMAT,
            "format_version": results.VERSION,
            "valid": self.valid,
            "simulated": bool(self.analysis.config.get("simulated")),
            "blinded": self.workspace.blinded,
            "config": self.analysis.config,
            "inputs": self.inputs,
            "versions": versions,
            "seed": self.analysis.seed,
            "workspace": self.workspace,
            "results": {outcome.key: outcome.record for outcome in self.outcomes},
            "errors": self.errors,
            "figures": figures,
            "documents": documents,
        }


def _inputs(analysis: Analysis, workspace: Workspace) -> dict[str, str | None]:
    """The files' hashes. Any file may hold the window's data, so a blinded run has its workspace's in their place."""
    if not workspace.blinded:
        return {name: _sha256(path) if path else None for name, path in analysis.files.items()}
    digest = hashlib.sha256()
    for channel in workspace.channels:
        digest.update(channel.edges.tobytes())
        digest.update(channel.counts.tobytes())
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


class _PlannedFigure(NamedTuple):
    name: str
    subject: Displayed
    options: dict[str, str]


def _figures(workspace: Workspace, outcomes: list[Outcome]) -> Iterator[_PlannedFigure]:
    """Each channel of several bins has its own spectrum. Diagnostics come last."""
    from hepfit.plots import has_figure, options_of

    subjects: dict[str, Displayed] = {"spectrum": workspace}
    for outcome in sorted(outcomes, key=lambda outcome: outcome.is_detail):
        if outcome.result is not None and outcome.valid and has_figure(outcome.result):
            subjects[outcome.key] = outcome.result
    for name, subject in subjects.items():
        yield _PlannedFigure(name, subject, {})
        if len(workspace.channels) > 1 and "channel" in options_of(subject):
            for number, channel in enumerate(workspace.channels, start=1):
                if channel.bins > 1:
                    safe_name = re.sub(r"[^\w-]+", "_", channel.name)[:LONGEST_CHANNEL_IN_FILE_NAME]
                    yield _PlannedFigure(f"{name}_{number}_{safe_name}", subject, {"channel": channel.name})
