"""A shape on its channel's axis: its formula, its named parameters, and its share of each bin."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formula import tree
from hepfit.formula.functions import evaluate
from hepfit.formula.integrals import has_integrals, with_panels
from hepfit.model.histogram import BinMap, Histogram
from hepfit.model.landmarks import breaks_of, landmarks_of
from hepfit.model.parameter import Parameter
from hepfit.model.quadrature import Integrand
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.model.shape import Shape


@dataclass(frozen=True)
class Anchor:
    """Where a shape has exactly its stated yield: over the axis as first given, and at the position first written.

    The range of normalisation moves along with a peak. So the peak keeps its height, and loses what leaves the bins.
    """

    span: tuple[float, float]
    position: str | None = None
    """The parameter that moves a peak."""
    value: float = 0.0


@dataclass(frozen=True, eq=False)
class PlacedShape:
    """Its prediction is `scale` times `events` times its normalised formula."""

    source: "Shape"
    formula: tree.Node
    parameters: tuple[Parameter, ...]
    events: tree.Node | None
    """A parameter, or a formula of some."""
    scale: float
    edges: Array
    defaults: Mapping[str, float]
    """The parameters whose starts come from the data, and where the search for them begins."""
    anchor: Anchor | None = None
    """Without one, it is normalised over its own bins, whatever its parameters are."""
    normalised: bool = True
    """If not, it is a curve that stands as it is written."""

    @property
    def span(self) -> tuple[float, float]:
        return float(self.edges[0]), float(self.edges[-1])

    @property
    def yield_name(self) -> str | None:
        """The parameter that is its yield, if one is."""
        if self.events is None or self.events.operation != "name":
            return None
        return str(self.events.value)

    @property
    def guessed(self) -> set[str]:
        return set(self.defaults)

    @property
    def starts(self) -> dict[str, float]:
        return {parameter.name: parameter.start for parameter in self.parameters}

    # Its normalisation

    def has_free_yield(self, parameters: Mapping[str, Parameter]) -> bool:
        if self.yield_name is None:
            return False
        events = parameters[self.yield_name]
        return not events.fixed and not events.constraint

    def has_stated_yield(self, parameters: Mapping[str, Parameter]) -> bool:
        """Whether its yield is a prediction for the axis that it was given on, and not one for whatever is fitted."""
        return not self.has_free_yield(parameters) and not self.source.lacks_position(self.edges)

    def anchored(self, mass: str | None) -> Self:
        """With an anchor on its present axis, if it has a stated yield."""
        if not self.has_stated_yield({parameter.name: parameter for parameter in self.parameters}):
            return self
        if mass is not None and self._only_shifts(mass):
            return replace(self, anchor=Anchor(self.span, mass, self.starts[mass]))
        return replace(self, anchor=Anchor(self.span))

    def anchored_for(self, parameters: Mapping[str, Parameter]) -> Self:
        """For a model's parameters, whose settings may have fixed, constrained or freed its yield."""
        if not self.has_stated_yield(parameters):
            return replace(self, anchor=None)
        return replace(self, anchor=self.anchor or Anchor(self.span))

    def _only_shifts(self, mass: str) -> bool:
        """Whether f(x + d, mass + d) = f(x, mass). A mass that sets a width or a height too is no mere position."""
        length, position = self.edges[-1] - self.edges[0], self.starts[mass]
        distances = length * np.geomspace(1e-6, 1, 40)
        x = position + np.concatenate([-distances, distances])
        here, there = (
            evaluate(self.formula, {**self.starts, "x": x + shift, mass: position + shift})
            for shift in (0.0, 0.37 * length)
        )
        return bool(np.allclose(here, there, rtol=1e-6, atol=0.0, equal_nan=True))

    @property
    def is_normalised_over_its_bins(self) -> bool:
        return self.normalised and self.anchor in (None, Anchor(self.span))

    def with_panels(self, values: Mapping[str, float]) -> Self:
        """With panels for the integrals inside its formula, which are accurate at these values."""
        if not has_integrals(self.formula):
            return self
        return replace(self, formula=with_panels(self.formula, {**values, **self._probes()}, evaluate))

    def _probes(self) -> Mapping[Any, Array]:
        """Places all over its axis."""
        return {"x": self.edges}

    def integrand(self, values: Mapping[str, float], span: tuple[float, float]) -> Integrand:
        landmarks = landmarks_of(self.formula, values, span, is_smooth=self.source.is_smooth)
        return Integrand(self.formula, values, landmarks)

    def steps(self) -> Array:
        """Where it may jump, at its starts."""
        if self.source.is_smooth:
            return breaks_of(self.formula)
        landmarks = self.integrand(self.starts, self.span).landmarks
        return np.append(breaks_of(self.formula), [each.position for each in landmarks if each.is_threshold])

    def normalisation(self, values: Mapping[str, float]) -> tuple[Integrand, Array, Array]:
        """The integral that it is divided by: the integrand, with its peak at the anchor, and the two ends."""
        anchor, formula = self.anchor or Anchor(self.span), self.formula
        if anchor.position is not None:
            formula = formula.substituted({anchor.position: tree.constant(anchor.value)})
        lower, upper = np.array(anchor.span)[:, None]
        return replace(self, formula=formula).integrand(values, anchor.span), lower, upper

    # Its prediction, at its parameters' starts

    def fractions(self) -> Array:
        """Each bin's share."""
        integrals = self.integrand(self.starts, self.span).over(self.edges[:-1], self.edges[1:])
        total = float(integrals.sum()) if self.is_normalised_over_its_bins else self._total()
        if not self.normalised:
            return np.nan_to_num(integrals, posinf=0.0, neginf=0.0)
        if not np.isfinite(integrals).all() or not 0 < total < math.inf:
            starts = ", ".join(f"{name} = {value:.4g}" for name, value in self.starts.items())
            raise HepfitError(
                f"the shape {str(self.source)!r} is undefined or not positive on its range at "
                f"its start ({starts}); give its parameters other starts, in the units of the axis "
                f"({self.edges[0]:g} to {self.edges[-1]:g})"
            )
        return integrals / total

    def _total(self) -> float:
        if not self.normalised:
            return 1.0
        integrand, lower, upper = self.normalisation(self.starts)
        return float(integrand.over(lower, upper)[0])

    @property
    def amount(self) -> float:
        return self.scale if self.events is None else self.scale * float(evaluate(self.events, self.starts))

    def histogram(self) -> Histogram:
        return Histogram(self.amount * self.fractions(), self.edges)

    def heights(self, x: Array) -> Array:
        """Its prediction for each unit of x."""
        heights = evaluate(self.formula, {**self.starts, "x": x})
        with np.errstate(all="ignore"):
            return np.broadcast_to(self.amount * np.divide(heights, self._total()), x.shape)

    def density(self, x: Array) -> Array:
        """Its heights for one event on its axis."""
        alone = replace(self, events=None, scale=1.0)
        return np.asarray(alone.heights(x) / alone.fractions().sum())

    # Other shapes

    def starting(self, starts: Mapping[str, float]) -> Self:
        return replace(self, parameters=tuple(replace(p, start=starts.get(p.name, p.start)) for p in self.parameters))

    def renamed(self, names: Mapping[str, str]) -> Self:
        names = {old: new for old, new in names.items() if old != "x"}
        anchor = self.anchor
        if anchor and anchor.position:
            anchor = replace(anchor, position=names.get(anchor.position, anchor.position))
        return replace(
            self,
            anchor=anchor,
            formula=self.formula.renamed(names),
            parameters=tuple(replace(p, name=names.get(p.name, p.name)) for p in self.parameters),
            events=self.events and self.events.renamed(names),
            defaults={names.get(name, name): value for name, value in self.defaults.items()},
        )

    def mapped(self, bins: BinMap) -> Self:
        """What is cut off takes an anchored shape's events with it. Any other yield is that of the new range."""
        moved = replace(self, edges=self.edges[bins.cuts], scale=self.scale * bins.scale)
        if self.anchor or bins.cuts[-1] - bins.cuts[0] == len(self.edges) - 1:
            return moved
        if self.yield_name is not None and self.yield_name in self.guessed:
            kept = float(self.fractions()[bins.cuts[0] : bins.cuts[-1]].sum())
            return moved.starting({self.yield_name: self.starts[self.yield_name] * kept})
        return moved
