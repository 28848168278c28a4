"""A whole run: its summary, its figures and tables, the report and results.json."""

import hashlib
import json
import platform
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from hepfit.cli import output, summary
from hepfit.cli.drawing import FigureJob, draw_all, is_the_command
from hepfit.cli.figures import figure_settings, heading, table_labels
from hepfit.cli.moves import files_in
from hepfit.cli.planned_figures import planned_figures
from hepfit.cli.screen import Screen
from hepfit.config.analysis import Analysis, Outcome, reason
from hepfit.errors import HepfitError, warn
from hepfit.execution.checkpoint import Checkpoint
from hepfit.execution.pools import pool_of, usable_cores
from hepfit.execution.progress import Progress
from hepfit.execution.run import RunOptions
from hepfit.formats import results
from hepfit.formats.hepdata import require_library, save_hepdata
from hepfit.formats.spectra import save_spectra
from hepfit.report import Picture, Problem, page, problems_of
from hepfit.results import plain
from hepfit.studies.check import Check, check
from hepfit.studies.yield_tables import Yields
from hepfit.workspace import Workspace

HEPDATA = "hepdata"
PACKAGES = ("hepfit", "numpy", "scipy", "numba", "iminuit", "uproot", "matplotlib", "mplhep")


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
    if analysis.config.get("hepdata") and not workspace.blinded:
        require_library()
    destination = output.Output(out, workspace.blinded)
    job = _AnalysisRun(analysis, workspace, show, command, how)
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

    def __init__(self, analysis: Analysis, workspace: Workspace, show: Screen, command: str, how: RunOptions) -> None:
        self.analysis = analysis
        self.workspace = workspace
        self.show = show
        self.command = command
        self.how = how
        self.inputs = _inputs(analysis, workspace)
        self.outcomes: list[Outcome] = []
        self.errors: dict[str, str] = {}
        self.suspects: Check | None = None

    @property
    def valid(self) -> bool:
        return not self.errors and all(outcome.valid for outcome in self.outcomes)

    @contextmanager
    def attempt(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(part, reason(error))

    def _fail(self, part: str, why: str) -> None:
        self.errors[part] = why
        self.show(f"{part}: FAILED")

    def do_steps(self, how: RunOptions) -> None:
        self.show(summary.opening(heading(self.analysis), self.workspace))
        for outcome in self.analysis.outcomes(**how):
            self.outcomes.append(outcome)
            if outcome.error:
                self.errors[outcome.key] = outcome.error
            if not outcome.is_detail:
                self.show(summary.step_text(outcome))
        with self.attempt("check"):
            checked = check(self.workspace)
            if checked.findings:
                self.suspects = checked

    def write(self, out: output.Output) -> None:
        with out.staged() as stage:
            pictures = self._save_figures(stage)
            figures = files_in(stage)
            self._save_tables(stage)
            self._save_spectra(stage)
            if self.analysis.config.get("hepdata") and not self.workspace.blinded:
                with self.attempt(HEPDATA):
                    self._save_hepdata(stage / HEPDATA)
            # Whatever is in the stage by now is listed in results.json.
            documents = [name for name in files_in(stage) if name not in figures]
            record = self._record(figures, documents=[output.REPORT, *documents])
            problems = problems_of(self.outcomes, self.errors, self.show.take_warnings(), self.workspace.notes)
            self._show_ending(problems)
            report = page(
                title=heading(self.analysis),
                command=self.command,
                record=record,
                outcomes=self.outcomes,
                problems=problems,
                suspects=self.suspects,
                pictures=pictures,
            )
            _write_text(stage / output.REPORT, report)
            _write_text(stage / results.NAME, json.dumps(plain(record), indent=1) + "\n")
        count = "1 figure" if len(figures) == 1 else f"{len(figures)} figures"
        self.show(f"\nWrote {out.folder / output.REPORT}, with {results.NAME}, tables and {count} beside it.")
        if self.analysis.config.get("hepdata") and self.workspace.blinded:
            self.show("A blinded run writes no HEPData submission.")
        elif self.analysis.config.get("hepdata") and HEPDATA not in self.errors:
            self.show(f"The HEPData submission is in {out.folder / HEPDATA}.")

    def _show_ending(self, problems: list[Problem]) -> None:
        """The diagnostics that the config lists, and then the problems."""
        problems_text = summary.problems_text(problems, self.suspects)
        details = [outcome for outcome in self.outcomes if outcome.is_detail and outcome.valid]
        if details and self.analysis.listed is not None:
            self.show(summary.details_text(details, lines_taken=self.show.lines + len(problems_text.splitlines())))
        if problems_text:
            self.show(problems_text)

    def _save_figures(self, stage: Path) -> list[Picture]:
        """Write them in the config's formats, and return each as a PNG for the report, in the order of drawing."""
        formats = figure_settings(self.analysis).get("formats", ["png"])
        if not formats:
            return []
        figures, jobs = list(planned_figures(self.workspace, self.outcomes)), []
        for figure in figures:
            paths = [stage / f"{figure.name}.{ending}" for ending in sorted({*formats, "png"})]
            paths[0].parent.mkdir(parents=True, exist_ok=True)
            settings = figure_settings(self.analysis, figure.remark)
            jobs.append(FigureJob(figure.subject, heading(self.analysis), settings, paths, figure.options))

        pictures = []
        with Progress(self.how.get("progress")).bar("figures", len(jobs)) as report:
            for done, (figure, drawn) in enumerate(zip(figures, draw_all(jobs, self._cores()), strict=True), start=1):
                report(done)
                for message in drawn.warnings:
                    warn(message)
                if drawn.failure:
                    self._fail(f"figure {figure.name}", drawn.failure)
                for path in sorted(path for path in drawn.paths if path.suffix == ".png"):
                    name = path.relative_to(stage).with_suffix("").as_posix()
                    pictures.append(Picture(name, path.read_bytes(), figure.options.get("channel")))
                    if "png" not in formats:
                        path.unlink()
        return pictures

    def _cores(self) -> int:
        """For figures. A new process imports the main script again, which only the command's own is safe against."""
        if not is_the_command():
            return 1
        return min(pool_of(self.how.get("executor")).workers(), usable_cores())

    def _save_tables(self, stage: Path) -> None:
        tables = {"workspace": self.workspace.table()}
        tables |= {outcome.file_stem: outcome.table for outcome in self.outcomes if outcome.valid}
        for key, table in tables.items():
            _write_text(stage / f"{key}.tex", table.latex(table_labels(self.analysis)))
            _write_text(stage / f"{key}.csv", table.csv())

    def _save_spectra(self, stage: Path) -> None:
        """Those of the yields that the config asks for."""
        for outcome in self.outcomes:
            if self.analysis.listed is not None and isinstance(outcome.result, Yields) and outcome.valid:
                with self.attempt(f"{outcome.file_stem}.root"):
                    save_spectra(stage / f"{outcome.file_stem}.root", outcome.result)

    def _save_hepdata(self, folder: Path) -> None:
        """Results on Asimov data are left out, since a reader would take them for observed ones."""
        published = {}
        for outcome in self.outcomes:
            if outcome.result is None or not outcome.valid:
                raise HepfitError(f"step {outcome.key!r} has no valid result to publish; mend it, or leave it out")
            if not outcome.scenario.asimov:
                published[f"{outcome.key} {outcome.conditions}".strip()] = outcome.result
        comment = heading(self.analysis)
        if self.analysis.mass is not None:
            comment += f". The likelihood, and every table but a mass scan, is for the mass {self.analysis.mass:g}"
        save_hepdata(folder, self.workspace, published, comment=comment)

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


def _write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
