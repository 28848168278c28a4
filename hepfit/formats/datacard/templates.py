"""The histograms that a datacard's `shapes` lines name."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hepfit.errors import HepfitError, choose, located
from hepfit.formats.datacard.card import Card, CardColumn, Shapes
from hepfit.inputs import root
from hepfit.model.histogram import Histogram

if TYPE_CHECKING:
    from hepfit.formats.roofit.root_workspace import RootWorkspace

TABLES = (".csv", ".json", ".html", ".pkl", ".xlsx", ".h5", ".parquet")
"""The endings of the files that Combine reads with pandas."""
LONGEST_NAME = 255
"""How many bytes file systems allow in the name of a file or a folder."""


class CardTemplates:
    """Finds histograms. Within `root.kept_open` each file is opened once."""

    def __init__(self, card: Card, keywords: Mapping[str, str]) -> None:
        self.card = card
        self.keywords = keywords
        self.files: dict[str, None] = {}
        """The files that were read, in order."""
        self._workspaces: dict[tuple[str, str], RootWorkspace] = {}

    def in_workspace(
        self, shapes: Shapes, column: CardColumn, variation: str = ""
    ) -> "tuple[RootWorkspace, str] | None":
        """The RooWorkspace that a line names, if it names one, and the name of the object there."""
        file, key = self._place(shapes, column, variation)
        name_of_workspace, has_one, name = key.partition(":")
        if not has_one:
            return None
        if (file, name_of_workspace) not in self._workspaces:
            from hepfit.formats.roofit.root_workspace import RootWorkspace

            with located(file):
                self._workspaces[file, name_of_workspace] = RootWorkspace(file, name_of_workspace)
        return self._workspaces[file, name_of_workspace], name

    def is_pdf(self, column: CardColumn) -> bool:
        shapes = self.card.shapes_of(column)
        if shapes is None:
            return False
        with located(f"shapes in {shapes.place}"):
            found = self.in_workspace(shapes, column)
        return found is not None and not found[0].has_data(found[1])

    @cached_property
    def most_bins(self) -> int:
        """The number of bins of the widest channel."""
        used = [
            column
            for column in self.card.columns_with_events()
            if self.card.shapes_of(column) and not self.is_pdf(column)
        ]
        one_of_each = {column.channel: column for column in used}
        return max(len(self.histogram(column)) for column in one_of_each.values())

    def has(self, column: CardColumn, systematic: str) -> bool:
        shapes = self.card.shapes_of(column)
        if not shapes or not shapes.varied:
            return False
        found = self.in_workspace(shapes, column, f"{systematic}Up")
        if found is not None:
            workspace, name = found
            return name in workspace.names
        file, key = self._place(shapes, column, f"{systematic}Up")
        with root.opened(file) as directory:
            return key in directory

    def histogram(self, column: CardColumn, variation: str = "") -> Histogram:
        """A template, without its under- and overflow."""
        shapes = self.card.shapes_of(column)
        if not shapes or (variation and not shapes.varied):
            raise HepfitError(
                "no 'shapes' line names its varied histograms; add a pattern with $SYSTEMATIC, or use lnN"
            )
        with located(f"shapes in {shapes.place}"):
            file, key = self._place(shapes, column, variation)
            stored = self.in_workspace(shapes, column, variation)
            if stored is not None:
                return _of_workspace(*stored, source=f"{file}:{key}")
            with root.opened(file) as directory, located(key):
                found = root.find(directory, key)
                if len(getattr(found, "axes", ())) > 1:
                    raise HepfitError("a datacard takes histograms of one axis; unroll it")
                read = Histogram.read(found)
                self.card.notes += root.cycle_notes(directory, key)
        return Histogram(read.values, read.edges, read.variances, read.label, source=f"{file}:{key}")

    def _place(self, shapes: Shapes, column: CardColumn, variation: str) -> tuple[str, str]:
        """A histogram's file, and its key there."""
        words = {
            **self.keywords,
            "CHANNEL": shapes.channel or column.channel,
            "PROCESS": column.process,
            "SYSTEMATIC": variation,
        }
        file = _filled(shapes.file, words)
        key = _filled(shapes.varied if variation else shapes.nominal, words)
        if file.endswith(TABLES):
            raise HepfitError(f"{key!r} is in a table, which hepfit cannot read as a shape; save it as a TH1")
        if max(len(part.encode()) for part in file.split("/")) > LONGEST_NAME:
            raise HepfitError(f"{file[-60:]!r} is too long for a file's name; check the path")
        is_from_here = "/" in file and Path(file).is_file() and not (shapes.folder / file).is_file()
        if "://" not in file and not is_from_here:
            file = str(shapes.folder / file)
        self.files[file] = None
        return file, key


def _of_workspace(workspace: "RootWorkspace", name: str, source: str) -> Histogram:
    choose("object", name, workspace.names)
    data = workspace.data(name) if workspace.has_data(name) else None
    if data is None or len(data.axes) != 1 or data.weights is None:
        raise HepfitError(f"{name!r} is no RooDataHist of one observable, as this channel's other shapes need it to be")
    return Histogram(data.weights, data.axes[0], data.variances, data.observables[0], source=source)


def _filled(text: str, words: Mapping[str, str]) -> str:
    """With each $WORD replaced. The longest known word that fits is taken."""

    def value(found: re.Match[str]) -> str:
        word = found["word"]
        if word in words:
            return words[word]
        if word.startswith("MASS"):
            raise HepfitError(f"${word} in {text!r} has no value; give mass (--mass)")
        raise HepfitError(f"${word} in {text!r} has no value; give keywords (--keywords {word}=VALUE)")

    known = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"\$(?P<word>{known}|[^\W_]+)", value, text)
