"""A histogram as a sample of an unbinned channel, where it is a density that is flat in each of its bins."""

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formula import tree
from hepfit.formula.tree import Node, call
from hepfit.model.edges import grid_of
from hepfit.model.given_shape import GivenShape
from hepfit.model.modifiers import BinFactor, HistoSys, Modifier, Morph, NormSys
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.sample import Sample
from hepfit.model.shape import HISTOGRAM, heights_of
from hepfit.results import Array


def as_shape(sample: Sample, edges: Array) -> Sample:
    """On the axis of these edges, with the prediction that it has in its own bins, at any values of its morphs."""
    histogram = sample.histogram
    is_inside = (histogram.edges[1:] > edges[0]) & (histogram.edges[:-1] < edges[-1])
    if grid_of(edges) or grid_of(histogram.edges):
        raise HepfitError("a histogram among events has one axis; with several observables, give Shape(histogram, ...)")
    if not is_inside.any():
        raise HepfitError(f"none of its bins lies from {edges[0]:g} to {edges[-1]:g}; give it edges on the data's axis")
    scale = float(np.abs(histogram.values[is_inside]).sum()) or 1.0
    formula = heights_of(histogram.values / scale, histogram.edges)
    modifiers: list[Modifier] = []
    parameters: list[Parameter] = []
    factors = {modifier.name for modifier in sample.modifiers if isinstance(modifier, NormSys)}
    for modifier in sample.modifiers:
        if isinstance(modifier, BinFactor | Morph):
            raise HepfitError(
                f"among events it cannot have {modifier.name!r}, a {type(modifier).__name__}; "
                "leave that out, or give the data `bins`"
            )
        if not isinstance(modifier, HistoSys):
            modifiers.append(modifier)
            continue
        up, down = (side - histogram.values for side in modifier.arrays())
        odd, even = (heights_of(part / (2 * scale), histogram.edges) for part in (up - down, up + down))
        formula += tree.name(modifier.name) * odd + _smooth_abs(tree.name(modifier.name)) * even
        parameters += modifier.parameters()
        if modifier.name not in factors:  # a factor of 1 keeps its constraint
            modifiers.append(NormSys(modifier.name, 1.0, 1.0))
    source = GivenShape(HISTOGRAM, has_threshold=False)
    shape = PlacedShape(source, formula, tuple(parameters), None, scale, edges, defaults={}, normalised=False)
    return Sample(sample.name, shape, modifiers)


def _smooth_abs(a: Node) -> Node:
    """As a morph has it: a polynomial within one sigma."""
    square = a * a
    return call("where", call("less", square, 1), square * (1.875 + square * (0.375 * square - 1.25)), call("abs", a))
