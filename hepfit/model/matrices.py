"""A matrix or a list of numbers of either sign, as users give them: bare, or as a histogram."""

from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.inputs import histograms
from hepfit.model.edges import grid_of
from hepfit.model.histogram import Histogram
from hepfit.results import Array


class Numbers(NamedTuple):
    values: Array
    edges: tuple[Array, ...] = ()
    """Those of each axis, if the numbers are a histogram's."""


def numbers_of(given: Any, what: str) -> Numbers:
    if isinstance(given, Histogram):
        axes = tuple(grid_of(given.edges))
        return Numbers(given.values.reshape([len(edges) - 1 for edges in axes] or -1), axes)
    if isinstance(given, str) or hasattr(given, "variances") or hasattr(given, "InheritsFrom"):
        with located(what):
            contents = histograms.read(given)
        without_flow = (slice(1, -1),) * contents.values.ndim
        return Numbers(contents.values[without_flow], contents.grid)
    try:
        return Numbers(np.array(given, dtype=float))
    except (TypeError, ValueError):
        raise HepfitError(f"{what} must be numbers in lines of one length, or a histogram") from None
