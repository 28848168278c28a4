"""The options of every command that reads a model."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from hepfit.config.analysis import Analysis
from hepfit.config.physics import HYPOTHESES
from hepfit.errors import HepfitError
from hepfit.files import load_analysis

DataDir = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder that the model's paths are relative to.")]
Measurement = Annotated[str | None, typer.Option(help="Which measurement of pyhf JSON or XML; the first by default.")]
Patch = Annotated[str | None, typer.Option(help="A JSON patch file for pyhf JSON; with --patchset, a patch's name.")]
Patchset = Annotated[Path | None, typer.Option(metavar="FILE", help="A pyhf patch set.")]
Pdf = Annotated[str | None, typer.Option(help="Which pdf of a RooWorkspace or of HS3 to fit.")]
Data = Annotated[str | None, typer.Option(help="Which data of a RooWorkspace or of HS3 to fit.")]
Mass = Annotated[float | None, typer.Option(help="What $MASS stands for in a datacard, or {mass} in a config.")]
Mask = Annotated[list[str] | None, typer.Option(metavar="A[,B...]", help="A datacard's channels to leave out of fits.")]
PerProcess = Annotated[bool, typer.Option("--per-process", help="Give each signal of a datacard its own strength.")]
Keywords = Annotated[
    list[str] | None, typer.Option(metavar="WORD=VALUE[,...]", help="What other $WORDs stand for in a datacard.")
]
Scale = Annotated[
    list[str] | None,
    typer.Option(metavar="SAMPLES=FORMULA[,...]", help="Multiply the samples that match by a formula."),
]
Define = Annotated[
    list[str] | None, typer.Option(metavar="NAME=FORMULA[,...]", help="Replace a parameter, or name a new quantity.")
]
WithPoi = Annotated[
    list[str] | None,
    typer.Option(metavar="A[,B...]", help="The parameters of interest, each as NAME or NAME=BACKGROUND:SIGNAL."),
]
BlindFlag = Annotated[bool, typer.Option("--blind", help="Remove the data in the window and in sensitive channels.")]


@dataclass(frozen=True)
class ModelOptions:
    """The options of `hepfit.load` and those of a physics model, as they were typed."""

    data_dir: DataDir = None
    measurement: Measurement = None
    patch: Patch = None
    patchset: Patchset = None
    pdf: Pdf = None
    data: Data = None
    mass: Mass = None
    mask: Mask = None
    per_process: PerProcess = False
    keywords: Keywords = None
    scale: Scale = None
    define: Define = None
    with_poi: WithPoi = None
    blind: BlindFlag = False

    def load(self, paths: list[Path]) -> Analysis:
        return load_analysis(
            paths if len(paths) > 1 else paths[0],
            data_dir=self.data_dir,
            measurement=self.measurement,
            patch=self.patch,
            patchset=self.patchset,
            pdf=self.pdf,
            data=self.data,
            mass=self.mass,
            mask=words(self.mask) or None,
            per_process=self.per_process or None,
            keywords=_assigned("keywords", self.keywords, "WORD=VALUE") or None,
            physics={key: value for key, value in self._physics().items() if value},
            blind=self.blind,
        )

    def _physics(self) -> dict[str, object]:
        return {
            "scale": _assigned("scale", self.scale, "SAMPLES=FORMULA"),
            "define": _assigned("define", self.define, "NAME=FORMULA"),
            "with_poi": dict(map(_poi_with_values, words(self.with_poi))),
        }

    def repeatable(self) -> dict[str, object]:
        """By their names on the command line, and without the folders of this user's."""
        patch = self.patch
        if patch and not self.patchset:  # it is a file
            patch = Path(patch).name
        return {
            "data-dir": "DIR" if self.data_dir else None,
            "measurement": self.measurement,
            "patch": patch,
            "patchset": self.patchset.name if self.patchset else None,
            "pdf": self.pdf,
            "data": self.data,
            "mass": self.mass,
            "per-process": self.per_process,
            "blind": self.blind,
            "mask": ",".join(self.mask or ()),
            "keywords": ",".join(self.keywords or ()),
            "scale": ",".join(self.scale or ()),
            "define": ",".join(self.define or ()),
            "with-poi": ",".join(self.with_poi or ()),
        }


def _assigned(option: str, given: list[str] | None, form: str) -> dict[str, str]:
    values = {}
    for assignment in words(given):
        name, sign, value = (part.strip() for part in assignment.partition("="))
        if not sign:
            raise HepfitError(f"--{option}: {name!r} has no value; write {form}")
        if name in values:
            raise HepfitError(f"--{option}: {name!r} is given twice; give it once")
        values[name] = value
    return values


def _poi_with_values(word: str) -> tuple[str, dict[str, float]]:
    name, sign, values = word.partition("=")
    try:
        return name, dict(zip(HYPOTHESES, map(float, values.split(":")), strict=True)) if sign else {}
    except ValueError:
        raise HepfitError(f"--with-poi: cannot read {word!r}; write NAME, or NAME=BACKGROUND:SIGNAL") from None


def reads_model(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each field of `ModelOptions` in place of the command's keyword-only parameter `reading`."""
    fields = inspect.signature(ModelOptions).parameters

    @functools.wraps(command)
    def gathering(*arguments: Any, **given: Any) -> None:
        reading = ModelOptions(**{name: given.pop(name) for name in fields if name in given})
        command(*arguments, reading=reading, **given)

    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        if parameter.name == "reading":
            parameters += [field.replace(kind=field.KEYWORD_ONLY) for field in fields.values()]
        else:
            parameters.append(parameter)
    declare(gathering, parameters)
    return gathering


def declare(command: Callable[..., None], parameters: list[inspect.Parameter]) -> None:
    """Set the parameters that typer finds."""
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def words(given: list[str] | None) -> list[str]:
    """The values of an option that is repeated, or has commas between them. Those within brackets part nothing."""
    found: list[str] = []
    for text in given or ():
        first, *others = text.split(",")
        found.append(first)
        for piece in others:
            if found[-1].count("(") > found[-1].count(")"):
                found[-1] += f",{piece}"
            else:
                found.append(piece)
    return [word.strip() for word in found]
