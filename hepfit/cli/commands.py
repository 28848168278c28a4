"""The entry point, and the commands that are no single step."""

import io
import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from hepfit.cli import conversion
from hepfit.cli import demo as simulation
from hepfit.cli.arguments import BAD_INPUT, NOT_VALID, Json, ModelPaths, Out, exit_for
from hepfit.cli.figures import heading
from hepfit.cli.model_options import ModelOptions, reads_model
from hepfit.cli.screen import printing
from hepfit.cli.step_commands import add_step_commands
from hepfit.cli.workers import CheckpointPath, Scheduler, ShowProgress, Workers, collect_seldom, run_options
from hepfit.config.step_options import METHOD
from hepfit.errors import FitError, HepfitError, choose, located
from hepfit.inference.hypothesis_tests.calculators.calculator import METHODS
from hepfit.studies.check import check as check_inputs

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: 0 when done, 1 when a result is not valid, 2 on bad input."""
    if arguments is None:  # the process is ours
        collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="hepfit")
    except HepfitError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(NOT_VALID if isinstance(error, FitError) else BAD_INPUT)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"hepfit {version('hepfit')}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Statistics for particle-physics searches: side-bands, fits, significances and limits."""


@app.command()
def schema() -> None:
    """Print the JSON Schema of configs, for editors."""
    from hepfit.config.schema import json_schema

    print(json.dumps(json_schema(), indent=1))


@app.command()
def demo(out: Out = Path("hepfit-demo")) -> None:
    """Simulate a four-lepton search, and run it."""
    run([simulation.write(out)], out)


@app.command()
@reads_model
def run(
    config: Annotated[list[Path], typer.Argument(metavar="CONFIG", help="A config, or any other model.")],
    out: Out = Path("hepfit-output"),
    *,
    reading: ModelOptions,
    method: Annotated[str | None, typer.Option(help=f"For every test and limit. {METHOD.help}")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    checkpoint: CheckpointPath = None,
    progress: ShowProgress = None,
) -> None:
    """Run an analysis: summary, report.html, results.json, figures and tables."""
    from hepfit.cli import running

    with printing() as show, run_options(workers, scheduler, checkpoint, progress) as how:
        analysis = reading.load(config)
        if method is not None:
            with located("--method"):
                choose("method", method, METHODS)
            analysis = replace(analysis, method=method)
        command = running.command_line(config, reading.repeatable() | {"method": method})
        valid = running.run(analysis, out, show, how, command)
    raise exit_for(valid)


@app.command()
@reads_model
def check(
    model: ModelPaths,
    *,
    reading: ModelOptions,
    as_json: Json = False,
) -> None:
    """List every problem in a model, or show its yields and suspect inputs."""
    with printing() as show:
        analysis = reading.load(model)
        workspace = analysis.checked_workspace()
        suspects = check_inputs(workspace)
        if as_json:
            show(json.dumps(workspace.to_dict() | {"findings": suspects.to_dict()["findings"]}, indent=2))
        else:
            steps = ", ".join(step.name for step in analysis.steps()) or "none"
            show(f"{heading(analysis)}\n\n{workspace!r}\n\n{suspects!r}\n\nNo errors. Steps: {steps}.")


@app.command()
@reads_model
def convert(
    model: ModelPaths,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The file to write: .json or .hepfit.")],
    format: Annotated[str | None, typer.Option(help="pyhf, hs3 or hepfit; by default pyhf, if it can.")] = None,
    *,
    reading: ModelOptions,
) -> None:
    """Write a model as pyhf JSON, HS3 or a saved workspace."""
    with printing() as show:
        analysis = reading.load(model)
        conversion.convert(analysis, out, format, show)


add_step_commands(app)
