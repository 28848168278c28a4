"""The arguments and exit statuses that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DONE = 0
NOT_VALID = 1
BAD_INPUT = 2

ModelPaths = Annotated[
    list[Path],
    typer.Argument(metavar="MODEL", help="A config, a saved workspace, another program's model, or several datacards."),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Save the figure as .png, .pdf or .svg.")]


def exit_for(valid: bool) -> typer.Exit:
    return typer.Exit(DONE if valid else NOT_VALID)
