"""The options for reading a datacard, which every command that reads a model takes."""

from typing import Annotated, Any

import typer

from hepfit.errors import HepfitError

Mass = Annotated[float | None, typer.Option(help="What $MASS stands for in a datacard.")]
Mask = Annotated[list[str] | None, typer.Option(metavar="A[,B...]", help="A datacard's channels to leave out of fits.")]
PerProcess = Annotated[bool, typer.Option("--per-process", help="Give each signal of a datacard its own strength.")]
Keywords = Annotated[
    list[str] | None, typer.Option(metavar="WORD=VALUE[,...]", help="What other $WORDs stand for in a datacard.")
]


def card_options(mass: Mass, mask: Mask, per_process: PerProcess, keywords: Keywords) -> dict[str, Any]:
    """As `load_analysis` takes them: `None` where not given."""
    pairs = [word.partition("=") for word in _words(keywords)]
    if bare := [word for word, sign, _ in pairs if not sign]:
        raise HepfitError(f"--keywords: {bare[0]!r} has no value; write WORD=VALUE")
    values = {word: value for word, _, value in pairs}
    return {"mass": mass, "mask": _words(mask) or None, "per_process": per_process or None, "keywords": values or None}


def _words(given: list[str] | None) -> list[str]:
    return [word.strip() for text in given or () for word in text.split(",")]
