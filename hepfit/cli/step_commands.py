"""The commands for single steps, which are made from the table of steps, and the one for a patch set."""

import inspect
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from hepfit.cli.arguments import Json, ModelPaths, Plot, exit_for
from hepfit.cli.figures import figure_settings, heading, save_titled
from hepfit.cli.model_options import Measurement, ModelOptions, declare, reads_model, words
from hepfit.cli.screen import printing
from hepfit.cli.workers import run_options
from hepfit.config.scenario import scenario_of
from hepfit.config.step_options import PATCH_OPTIONS, Option
from hepfit.config.steps import STEPS, Step
from hepfit.errors import HepfitError, located
from hepfit.formats.json_models import patch_scan
from hepfit.results import Result, Table
from hepfit.workspace.workspace import held_values

RUN_PARAMETERS = inspect.signature(run_options).parameters
"""Those of a long command, which say where it runs."""


def add_step_commands(app: typer.Typer) -> None:
    for name, step in STEPS.items():
        command = _step_command(name, step)
        _declare_options(command, step.all_options.values(), long=step.long)
        app.command(name.replace("_", "-"), help=step.help)(command)
    _declare_options(_patch_scan, PATCH_OPTIONS, long=True)
    app.command("patch-scan")(_patch_scan)


def _step_command(name: str, step: Step) -> Callable[..., None]:
    @reads_model
    def command(
        model: ModelPaths, *, reading: ModelOptions, as_json: Json = False, plot: Plot = None, **typed: Any
    ) -> None:
        given = _values(step.all_options.values(), typed)
        with printing() as show, run_options(**_where_to_run(typed)) as how:
            analysis = reading.load(model)
            listed = analysis.options(name)
            options = {**listed, **given}
            options["fix"] = held_values(listed.get("fix")) | given.get("fix", {})
            result = analysis.result(name, options, **how)
            show(_as_text(result, analysis.table(name, options, result), heading(analysis), as_json))
            if plot:
                save_titled(
                    result, heading(analysis), figure_settings(analysis, scenario_of(options).figure_note), [plot]
                )
        raise exit_for(result.valid)

    return command


def _patch_scan(
    background: Annotated[Path, typer.Argument(metavar="BACKGROUND", help="The background-only pyhf JSON.")],
    patchset: Annotated[Path, typer.Argument(metavar="PATCHSET", help="The patch set that was made for it.")],
    *,
    measurement: Measurement = None,
    as_json: Json = False,
    plot: Plot = None,
    **typed: Any,
) -> None:
    """Find CLs or limits for every patch, and the contour."""
    options = _values(PATCH_OPTIONS, typed)
    with printing() as show, run_options(**_where_to_run(typed)) as how:
        options.update(how)
        result = patch_scan(background, patchset, measurement=measurement, **options)
        show(_as_text(result, result.table(), patchset.name, as_json))
        if plot:
            save_titled(result, patchset.name, {}, [plot])
    raise exit_for(result.valid)


def _as_text(result: Result, table: Table, title: str, as_json: bool) -> str:
    if as_json:
        return json.dumps(result.to_dict(), indent=2)
    return f"{title}\n\n{table.text()}"


def _declare_options(command: Callable[..., None], options: Iterable[Option], *, long: bool) -> None:
    """Show typer these options, after the command's arguments, in place of its `**typed`."""
    arguments = []
    keywords = [_parameter(option) for option in options]
    for parameter in inspect.signature(command).parameters.values():
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            arguments.append(parameter)
        elif parameter.kind is parameter.KEYWORD_ONLY:
            keywords.append(parameter)
    if long:
        keywords += [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in RUN_PARAMETERS.values()]
    declare(command, arguments + keywords)


def _parameter(option: Option) -> inspect.Parameter:
    kind = option.kind
    metavar = None
    if option.from_words:
        kind = list[str]
        metavar = "A[,B...]"
    annotation = Annotated[kind | None, typer.Option(help=option.help, metavar=metavar)]  # type: ignore[valid-type]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _where_to_run(typed: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in typed.items() if name in RUN_PARAMETERS}


def _values(options: Iterable[Option], typed: dict[str, Any]) -> dict[str, Any]:
    """The values of those options that were typed."""
    values = {}
    for option in options:
        given = typed[option.name]
        if given is not None and given != []:
            values[option.name] = _value(option, given)
    return values


def _value(option: Option, given: Any) -> object:
    if not option.from_words:
        return given
    with located(f"--{option.name.replace('_', '-')}"):
        try:
            return option.from_words(words(given))
        except ValueError:
            raise HepfitError(f"cannot read {','.join(given)!r}. {option.help}") from None
