"""The histograms that a datacard's `shapes` lines name."""

import re
from collections.abc import Mapping
from pathlib import Path

from hepfit.errors import HepfitError, located
from hepfit.formats.datacard.card import Card, Column, Shapes
from hepfit.inputs import root
from hepfit.model.histogram import Histogram

DATA = "data_obs"


class Templates:
    """Finds histograms. Within `root.kept_open` each file is opened once."""

    def __init__(self, card: Card, folder: Path, keywords: Mapping[str, str]) -> None:
        self.card, self.folder, self.keywords = card, folder, keywords
        self.files: dict[str, None] = {}
        """The files that were read, in order."""

    def line_of(self, column: Column) -> Shapes | None:
        """The `shapes` line that holds for a process; `None` where events are only counted."""
        if not self.card.shapes:
            return None
        channel, process = column
        for key in (column, (channel, "*"), ("*", process), ("*", "*")):
            if shapes := self.card.shapes.get(key):
                return None if shapes.file == "FAKE" else shapes
        raise HepfitError(f"no 'shapes' line covers {process!r}; add one, or 'shapes * {channel} FAKE' to count events")

    def has(self, column: Column, systematic: str) -> bool:
        shapes = self.line_of(column)
        if not shapes or not shapes.varied:
            return False
        file, key = self._place(shapes, column, f"{systematic}Up")
        with root.opened(file) as directory:
            return key in directory

    def histogram(self, column: Column, variation: str = "") -> Histogram:
        """A template, without its under- and overflow."""
        shapes = self.line_of(column)
        if not shapes or (variation and not shapes.varied):
            raise HepfitError(
                "no 'shapes' line names its varied histograms; add a pattern with $SYSTEMATIC, or use lnN"
            )
        with located(f"shapes in line {shapes.line}"):
            file, key = self._place(shapes, column, variation)
            with root.opened(file) as directory, located(key):
                found = root.find(directory, key)
                if len(getattr(found, "axes", ())) > 1:
                    raise HepfitError("a datacard takes histograms of one axis; unroll it")
                read = Histogram.read(found)
        return Histogram(read.values, read.edges, read.variances, read.label, source=f"{file}:{key}")

    def _place(self, shapes: Shapes, column: Column, variation: str) -> tuple[str, str]:
        words = {**self.keywords, "CHANNEL": column[0], "PROCESS": column[1], "SYSTEMATIC": variation}
        file, key = (_filled(text, words) for text in (shapes.file, shapes.varied if variation else shapes.nominal))
        if ":" in key or file.endswith((".csv", ".json", ".html", ".pkl", ".xlsx", ".h5", ".parquet")):
            kind = "a RooWorkspace (or a tree)" if file.endswith(".root") else "a table"
            raise HepfitError(f"{key!r} is in {kind}, which hepfit cannot read as a shape; save it as a TH1")
        file = file if "://" in file else str(self.folder / file)
        if max(len(part.encode()) for part in file.split("/")) > 255:
            raise HepfitError(f"{file[-60:]!r} is too long for a file's name; check the path")
        self.files[file] = None
        return file, key


def _filled(text: str, words: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] in words:
            return words[found[1]]
        option = "mass (--mass)" if found[1].startswith("MASS") else f"keywords (--keywords {found[1]}=VALUE)"
        raise HepfitError(f"${found[1]} in {text!r} has no value; give {option}")

    known = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"\$({known}|[^\W_]+)", value, text)
