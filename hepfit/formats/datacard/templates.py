"""The histograms that a datacard's `shapes` lines name."""

import re
from collections.abc import Mapping
from functools import cached_property

from hepfit.errors import HepfitError, located
from hepfit.formats.datacard.card import Card, Column, Shapes
from hepfit.inputs import root
from hepfit.model.histogram import Histogram

DATA = "data_obs"


class Templates:
    """Finds histograms. Within `root.kept_open` each file is opened once."""

    def __init__(self, card: Card, keywords: Mapping[str, str]) -> None:
        self.card, self.keywords = card, keywords
        self.files: dict[str, None] = {}
        """The files that were read, in order."""

    @cached_property
    def most_bins(self) -> int:
        """The number of bins of the widest channel."""
        used = [column for column, rate in self.card.rates.items() if rate.value and self.card.shapes_of(column)]
        one_of_each = {column[0]: column for column in used}
        return max(len(self.histogram(column)) for column in one_of_each.values())

    def has(self, column: Column, systematic: str) -> bool:
        shapes = self.card.shapes_of(column)
        if not shapes or not shapes.varied:
            return False
        file, key = self._place(shapes, column, f"{systematic}Up")
        with root.opened(file) as directory:
            return key in directory

    def histogram(self, column: Column, variation: str = "") -> Histogram:
        """A template, without its under- and overflow."""
        shapes = self.card.shapes_of(column)
        if not shapes or (variation and not shapes.varied):
            raise HepfitError(
                "no 'shapes' line names its varied histograms; add a pattern with $SYSTEMATIC, or use lnN"
            )
        with located(f"shapes in {shapes.place}"):
            file, key = self._place(shapes, column, variation)
            with root.opened(file) as directory, located(key):
                found = root.find(directory, key)
                if len(getattr(found, "axes", ())) > 1:
                    raise HepfitError("a datacard takes histograms of one axis; unroll it")
                read = Histogram.read(found)
                self.card.notes += root.cycle_notes(directory, key)
        return Histogram(read.values, read.edges, read.variances, read.label, source=f"{file}:{key}")

    def _place(self, shapes: Shapes, column: Column, variation: str) -> tuple[str, str]:
        words = {**self.keywords, "CHANNEL": shapes.channel or column[0], "PROCESS": column[1], "SYSTEMATIC": variation}
        file, key = (_filled(text, words) for text in (shapes.file, shapes.varied if variation else shapes.nominal))
        if ":" in key or file.endswith((".csv", ".json", ".html", ".pkl", ".xlsx", ".h5", ".parquet")):
            kind = "a RooWorkspace (or a tree)" if file.endswith(".root") else "a table"
            raise HepfitError(f"{key!r} is in {kind}, which hepfit cannot read as a shape; save it as a TH1")
        file = file if "://" in file else str(shapes.folder / file)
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
