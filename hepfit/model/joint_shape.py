"""A density of several observables. In its formula the first is x, and the others are variables."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located
from hepfit.formula import tree
from hepfit.formula.functions import evaluate
from hepfit.formula.integrals import free_variables, variable
from hepfit.formula.tree import Node
from hepfit.model.cells import NODES, Axes, Cells
from hepfit.model.edges import grid_of
from hepfit.model.histogram import BinMap
from hepfit.model.landmarks import X
from hepfit.model.placed_shape import PlacedShape
from hepfit.model.shape import RESOLUTION, Shape
from hepfit.model.shape_names import Observable, ShapeNames
from hepfit.results import Array

OBSERVABLE = "observable"
MOST_OBSERVABLES = 4


def observable(number: int) -> Node:
    """Counted from 0."""
    return variable(OBSERVABLE, number) if number else X


def by_observable(coordinates: Array) -> dict[Any, Array]:
    """The inputs of a formula, from a line of coordinates for each point."""
    return {observable(number).value: column for number, column in enumerate(coordinates.T)}


def observables_in(formula: Node) -> set[int]:
    further = {each.number for each in free_variables(formula)}
    return further | {0} if "x" in formula.names() else further


@dataclass(frozen=True, eq=False)
class JointShape(PlacedShape):
    """Its formula is a density already, so it is not `normalised` again. Its `edges` are those of its cells."""

    order: int = field(default=NODES, kw_only=True)

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.edges, self.order)

    @property
    def axes(self) -> Axes:
        return grid_of(self.edges)

    def _probes(self) -> Mapping[Any, Array]:
        return by_observable(self.cells.nodes)

    def fractions_at(self, values: Mapping[str, Any]) -> Array:
        """Values that are columns give a line for each of their entries."""
        return np.asarray(evaluate(self.formula, {**self.starts, **values, **self._probes()}) * self.cells.volumes)

    def fractions(self) -> Array:
        fractions = self.fractions_at({})
        if not np.isfinite(fractions).all():
            raise HepfitError(
                f"the shape {str(self.source)!r} is undefined on its range at its start; give its parameters others"
            )
        return fractions

    def mapped(self, bins: BinMap) -> Self:
        if len(bins.cuts) != len(self.edges):
            raise several_observables("its cells cannot be merged or cut")
        return replace(self, scale=self.scale * bins.scale)

    def along(self, axis: int, name: str) -> PlacedShape:
        """Roughly its shape in one observable: the factor that is its density, at the middle of the others."""
        factors = [factor for factor in _factors(self.formula) if axis in observables_in(factor)]
        factor = min(factors, key=lambda each: len(observables_in(each)), default=tree.constant(1))
        if factor.operation == "divide" and axis not in observables_in(factor.arguments[1]):
            factor = factor.arguments[0]
        nodes = {observable(number): tree.constant((own[0] + own[-1]) / 2) for number, own in enumerate(self.axes)}
        formula = factor.rewritten((nodes | {observable(axis): X}).get)
        events = self.events if axis == 0 else None
        names = {*formula.names(), *(events.names() if events else ())}
        return PlacedShape(
            source=self.source.parts.get(name, self.source) if axis else self.source,
            formula=formula,
            parameters=self.parameters,
            events=events,
            scale=self.scale,
            edges=self.axes[axis],
            defaults={key: start for key, start in self.defaults.items() if key in names},
        )


def _factors(formula: Node) -> Iterator[Node]:
    if formula.operation != "multiply":
        yield formula
        return
    for argument in formula.arguments:
        yield from _factors(argument)


def several_observables(what: str) -> HepfitError:
    return HepfitError(f"it has several observables, so {what}; for this, build the workspace of the first one alone")


def joint_shape_of(shape: Shape, edges: Array, observables: Sequence[str], prefix: str) -> JointShape:
    """The product of its own density and its parts'. One that uses another observable is conditional on that."""
    for name in shape.further_observables:
        choose("further observable", name, observables[1:])
    missing = [name for name in observables[1:] if name not in shape.parts]
    if missing:
        raise HepfitError(
            f"it has no density of {listing(missing)}; give one, as in {missing[0]}=Shape('constant'). "
            "One that is the same for all samples leaves the fit as it is"
        )

    # Until each density is normalised over its own x, the first observable is a variable too.
    axes, stand_ins = grid_of(edges), [variable(OBSERVABLE, number) for number in range(len(observables))]
    known = {
        name: Observable(node, (axis[0] + axis[-1]) / 2)
        for name, node, axis in zip(observables, stand_ins, axes, strict=True)
    }
    names = ShapeNames({}, known)
    densities = [_normalised(shape, names, axes[0], prefix, stand_ins[0])]
    for name, node, axis in zip(observables[1:], stand_ins[1:], axes[1:], strict=True):
        with located(name):
            densities.append(_normalised(shape.parts[name], names, axis, f"{prefix}{name}_", node))
            shape.parts[name].refuse_unused(names, axis)
    _refuse_circles(densities, observables)
    scale, events = shape.size(names, axes[0], prefix)
    if events is not None and free_variables(events):
        raise HepfitError("its yield cannot depend on an observable; give that observable's density the dependence")
    return JointShape(
        source=shape,
        formula=reduce(operator.mul, densities).rewritten({stand_ins[0]: X}.get),
        parameters=tuple(names.parameters.values()),
        events=events,
        scale=scale,
        edges=edges,
        defaults=names.defaults,
        normalised=False,
    )


def _normalised(shape: Shape, names: ShapeNames, axis: Array, prefix: str, own: Node) -> Node:
    if RESOLUTION in shape.parts:
        raise HepfitError(
            "a `resolution` needs a channel of one observable; the sigma of a 'voigt' or a 'decay' may be another one"
        )
    density = shape.density(names, axis, prefix)
    if own.value in free_variables(density.formula):
        raise HepfitError("it uses the name of its own observable; write x for that, in a formula of the whole shape")
    return (density.formula / density.area).substituted({"x": own})


def _refuse_circles(densities: Sequence[Node], observables: Sequence[str]) -> None:
    given = {number: observables_in(density) - {number} for number, density in enumerate(densities)}
    try:
        TopologicalSorter(given).prepare()
    except CycleError as error:
        names = listing([observables[number] for number in error.args[1][1:]])
        raise HepfitError(f"the densities of {names} each depend on the next; let one of them stand alone") from None
