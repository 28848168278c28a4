"""The commands. Those for single steps are made from the table of steps."""

import atexit
import gc
import inspect
import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from hepfit.cli import demo as simulation
from hepfit.cli import models, running
from hepfit.cli.figures import heading, save_figure
from hepfit.cli.model_options import Measurement, ModelOptions, declare, reads_model, words
from hepfit.cli.screen import printing
from hepfit.cli.workers import CheckpointPath, Scheduler, ShowProgress, Workers, run_options
from hepfit.config.steps import CL, COMMON_OPTIONS, METHOD, STEPS, TEST_OPTIONS, Option, Step
from hepfit.errors import FitError, HepfitError, choose, located
from hepfit.inference.hypothesis_tests.calculators.calculator import METHODS
from hepfit.studies.check import check as check_inputs

NOT_VALID, BAD_INPUT = 1, 2

Model = Annotated[
    list[Path],
    typer.Argument(metavar="MODEL", help="A config, a saved workspace, another program's model, or several datacards."),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Save the figure as .png, .pdf or .svg.")]

PATCH_OPTIONS = (
    Option("patches", list[str], "Test only the patches of these names.", from_words=list),
    Option("limits", bool, "Whether to find upper limits too; by default, no."),
    *(CL, *TEST_OPTIONS),
)

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: 0 when done, 1 when a result is not valid, 2 on bad input."""
    if arguments is None:  # the process is ours, and numba's many objects make collections a fifth of a short one
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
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
    with printing() as show, run_options(workers, scheduler, checkpoint, progress) as how:
        analysis = reading.load(config)
        if method is not None:
            with located("--method"):
                choose("method", method, METHODS)
            analysis = replace(analysis, method=method)
        command = running.command_line(config, reading.repeatable() | {"method": method})
        valid = running.run(analysis, out, show, how, command)
    raise typer.Exit(0 if valid else NOT_VALID)


@app.command()
@reads_model
def check(
    model: Model,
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
            steps = ", ".join(name for name, _ in analysis.steps()) or "none"
            show(f"{heading(analysis)}\n\n{workspace!r}\n\n{suspects!r}\n\nNo errors. Steps: {steps}.")


@app.command()
@reads_model
def convert(
    model: Model,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The file to write: .json or .hepfit.")],
    format: Annotated[str | None, typer.Option(help="pyhf or hepfit; by default pyhf where a .json can be.")] = None,
    *,
    reading: ModelOptions,
) -> None:
    """Write a model as pyhf JSON or a saved workspace."""
    with printing() as show:
        analysis = reading.load(model)
        models.convert(analysis, out, format, show)


def _patch_scan(
    background: Annotated[Path, typer.Argument(metavar="BACKGROUND", help="The background-only pyhf JSON.")],
    patchset: Annotated[Path, typer.Argument(metavar="PATCHSET", help="The patch set that was made for it.")],
    *,
    measurement: Measurement = None,
    as_json: Json = False,
    plot: Plot = None,
    **given: Any,
) -> None:
    """Find CLs or limits for every patch, and the contour."""
    where = {key: given.pop(key) for key in inspect.signature(run_options).parameters}
    given = {
        option.name: _value(option, given[option.name])
        for option in PATCH_OPTIONS
        if given[option.name] not in (None, [])
    }
    with printing() as show, run_options(**where) as how:
        valid = models.scan(background, patchset, as_json, plot, show, measurement=measurement, **given, **how)
    raise typer.Exit(0 if valid else NOT_VALID)


def _add_step_command(name: str, step: Step) -> None:
    options = {option.name: option for option in (*step.options, *COMMON_OPTIONS)}
    long_options = dict(inspect.signature(run_options).parameters) if step.long else {}

    @reads_model
    def command(
        model: Model,
        *,
        reading: ModelOptions,
        as_json: Json = False,
        plot: Plot = None,
        **given: Any,
    ) -> None:
        where = {key: given.pop(key) for key in long_options}
        given = {key: _value(options[key], value) for key, value in given.items() if value not in (None, [])}
        with printing() as show, run_options(**where) as how:
            analysis = reading.load(model)
            listed = analysis.options(name)
            held = {**listed.get("fix", {}), **given.get("fix", {})}
            result = analysis.result(name, {**listed, **given, "fix": held}, **how)
            show(json.dumps(result.to_dict(), indent=2) if as_json else f"{heading(analysis)}\n\n{result!r}")
            if plot:
                save_figure(result, analysis, [plot])
        raise typer.Exit(0 if result.valid else NOT_VALID)

    _register(name, command, step.help, options.values(), long_options.values())


def _register(
    name: str, command: Any, summary: str | None, options: Iterable[Option], long: Iterable[inspect.Parameter]
) -> None:
    """Add a command, whose last parameter collects these options."""
    *own, _ = inspect.signature(command).parameters.values()
    arguments = [parameter for parameter in own if parameter.default is parameter.empty]
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own[len(arguments) :], *long)]
    declare(command, [*arguments, *map(_parameter, options), *keywords])
    app.command(name.replace("_", "-"), help=summary)(command)


def _parameter(option: Option) -> inspect.Parameter:
    kind: Any = list[str] if option.from_words else option.kind
    metavar = "A[,B...]" if option.from_words else None
    annotation = Annotated[kind | None, typer.Option(help=option.help, metavar=metavar)]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _value(option: Option, given: Any) -> Any:
    """An option's value, from what was typed."""
    if not option.from_words:
        return given
    with located(f"--{option.name.replace('_', '-')}"):
        try:
            return option.from_words(words(given))
        except ValueError:
            raise HepfitError(f"cannot read {','.join(given)!r}. {option.help}") from None


for _name, _step in STEPS.items():
    _add_step_command(_name, _step)
_register(
    "patch_scan", _patch_scan, _patch_scan.__doc__, PATCH_OPTIONS, inspect.signature(run_options).parameters.values()
)
