"""What can be measured: a parameter, a defined name, or a formula of parameters and yields."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hepfit.errors import HepfitError, choose, located
from hepfit.formula import tree
from hepfit.formula.functions import evaluate
from hepfit.formula.parser import parse
from hepfit.inference.propagation import Indices, slopes_of
from hepfit.likelihood.base import Inverse, Mask
from hepfit.likelihood.problem import Problem
from hepfit.results import Array
from hepfit.workspace.physics_models import places_matching

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

YIELD = re.compile(r"""\byield\(\s*(["'])(.*?)\1\s*(?:,\s*(\d+)\s*)?\)""")
"""yield("channel/sample"), or yield("channel/sample", bin)."""
STEP = 1e-4
"""Of a central difference, in units of the input's error, or of a yield itself."""


@dataclass(frozen=True, eq=False)
class Measurable:
    """One number that depends on the parameters. It is a `Quantity`."""

    name: str
    formula: tree.Node
    problem: Problem
    yields: Mapping[str, Mask] = field(default_factory=dict)
    """For each name in the formula that stands for a yield, its cells among the bins of all samples."""

    @property
    def index(self) -> int | None:
        """Its place, if it is a parameter."""
        return self.problem.index.get(self.name)

    @property
    def parameters(self) -> list[int]:
        """The free ones that its formula names."""
        named = [self.problem.index[name] for name in self.formula.names() if name not in self.yields]
        return [index for index in named if not self.problem.bounds.held[index]]

    def at(self, point: Array) -> float:
        if self.index is not None:
            return float(point[self.index])
        return float(evaluate(self.formula, self._inputs(point)))

    def values(self, point: Array) -> Array:
        return np.array([self.at(point)])

    def gradients(self, point: Array, inverse: Inverse) -> tuple[Array, Inverse]:
        return self.gradient(point, inverse)[None], inverse

    def gradient(self, point: Array, inverse: Inverse) -> Array:
        """It is 0 for a parameter without an error."""
        inputs, gradient = self._inputs(point), np.zeros(len(point))

        def slope(name: str, step: float) -> float:
            up, down = (float(evaluate(self.formula, {**inputs, name: inputs[name] + side})) for side in (step, -step))
            return (up - down) / (2 * step)

        for index in self.parameters:
            if inverse.variances[index] > 0:
                gradient[index] = slope(self.problem.names[index], STEP * inverse.variances[index] ** 0.5)
        if self.yields:
            slopes = slopes_of(self.problem.of_channels(), point, inverse, self._cells, self._rows)
            for name, cells in self.yields.items():
                gradient += slope(name, STEP * abs(inputs[name]) or STEP) * slopes.of_sum(cells, self._rows, len(point))
        return gradient

    def _inputs(self, point: Array) -> dict[str, float]:
        cells = self._cells(point) if self.yields else np.empty(0)
        inputs = {name: float(cells[chosen].sum()) for name, chosen in self.yields.items()}
        return {
            name: inputs[name] if name in inputs else point[self.problem.index[name]] for name in self.formula.names()
        }

    def _cells(self, point: Array) -> Array:
        return self.problem.of_channels().predict_cells(point)

    @cached_property
    def _rows(self) -> Indices:
        return self.problem.of_channels().binned.rows_of_cells


def measurable_of(problem: Problem, name: str | None) -> Measurable:
    """By default, the parameter of interest."""
    from hepfit.likelihood.compiled import CompiledLikelihood  # late, since it imports numba

    likelihood = problem.likelihood
    if not isinstance(name, str) or name in problem.index or not isinstance(likelihood, CompiledLikelihood):
        name = problem.names[problem.free_index(name)]
        return Measurable(name, tree.name(name), problem)

    yields: dict[str, Mask] = {}

    def placeholder(found: re.Match[str]) -> str:
        with located(f"formula {name!r:.200}"):
            yields[f"yield__{len(yields)}"] = _cells_of(likelihood, found[2], found[3])
        return list(yields)[-1]

    definitions = likelihood.model.definitions
    formula = tree.name(name) if name in definitions else _parsed(YIELD.sub(placeholder, name), likelihood)
    formula = formula.substituted(definitions)
    for used in formula.names():
        if used == name:
            choose("parameter", used, [*likelihood.names, *definitions])
        with located(f"formula {name!r:.200}"):
            choose("parameter", used, [*likelihood.names, *yields])
    return Measurable(name, formula, problem, yields)


def _parsed(text: str, likelihood: "CompiledLikelihood") -> tree.Node:
    if re.search(r"\byield\(", text):
        raise HepfitError("""a yield is written yield("channel/sample") or yield("channel/sample", bin), with quotes""")
    try:
        return parse(text)
    except HepfitError:
        if not any(sign in text for sign in "+*/^("):  # it was meant as a name
            choose("parameter", text, [*likelihood.names, *likelihood.model.definitions])
        raise


def _cells_of(likelihood: "CompiledLikelihood", pattern: str, bin_: str | None) -> Mask:
    """Bins that are masked count as if they were not there."""
    places, cells = places_matching(pattern, likelihood.model), []
    for channel in likelihood.model.channels:
        bins = ~channel.masked_bins
        if bin_ is not None and any(name == channel.name for name, _ in places):
            if channel.unbinned or int(bin_) >= channel.bins:
                raise HepfitError(f"channel {channel.name!r} has no bin {bin_}; bins count from 0")
            bins = np.arange(channel.bins) == int(bin_)
        cells += [bins & ((channel.name, sample.name) in places) for sample in channel.samples]
    return np.concatenate(cells)
