"""Derived parameters: names that stand for formulas of others, wherever they are used."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from numbers import Real

from hepfit.errors import HepfitError, located
from hepfit.formula import tree
from hepfit.formula.parser import parse
from hepfit.model.channel import Channel
from hepfit.model.formula_starts import with_start_for
from hepfit.model.histogram import finite
from hepfit.model.modifiers import BinFormula, Formula, Modifier, NormFactor
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import Anchor, PlacedShape
from hepfit.model.sample import Sample, checked_name

Definitions = Mapping[str, tree.Node]
"""Each formula holds parameters alone, and no defined name."""

MOST_OPERATIONS = 50_000


def with_definitions(known: Definitions, new: Mapping[str, object]) -> Definitions:
    """With further ones, each text, a number or a tree. They may use each other, in any order."""
    definitions = dict(known)
    for name, given in new.items():
        with located(f"the definition of {checked_name(name, 'parameter')!r}"):
            if name in definitions:
                raise HepfitError("it has one already; define it once")
            formula = _bounded(formula_of(given).substituted(definitions))
            if name in formula.names():
                raise HepfitError("it depends on itself; give the new parameter another name")
            definitions = {other: _bounded(each.substituted({name: formula})) for other, each in definitions.items()}
            definitions[name] = formula
    return definitions


def formula_of(given: object) -> tree.Node:
    if isinstance(given, tree.Node):
        return given
    if isinstance(given, Real):
        return tree.constant(finite(given, "it"))
    if not isinstance(given, str):
        raise HepfitError(f"it must be a formula as text, not {given!r:.60}")
    return parse(given)


def _bounded(formula: tree.Node) -> tree.Node:
    if any(True for _ in islice(formula.walk(), MOST_OPERATIONS, MOST_OPERATIONS + 1)):
        raise HepfitError(f"written out, it has over {MOST_OPERATIONS:,} operations; simplify it")
    return formula


def derived(channel: Channel, definitions: Definitions) -> Channel:
    """With each defined name replaced by its formula."""
    if definitions.keys().isdisjoint(channel.parameter_names()):
        return channel
    samples = []
    for sample in channel.samples:
        with located(f"channel {channel.name!r}, sample {sample.name!r}"):
            samples.append(derived_sample(sample, definitions))
    return replace(channel, samples=tuple(samples))


def derived_sample(sample: Sample, definitions: Definitions) -> Sample:
    nominal = _derived_shape(sample.shape, definitions) if sample.shape else sample.nominal
    return Sample(sample.name, nominal, _derived_modifiers(sample, definitions))


def _derived_modifiers(sample: Sample, definitions: Definitions) -> list[Modifier]:
    """The factors that change become one formula."""
    kept, factors = [], []
    for modifier in sample.modifiers:
        if definitions.keys().isdisjoint(modifier.names()):
            kept.append(modifier)
        elif isinstance(modifier, BinFormula):
            kept.append(modifier.substituted(definitions))
        elif isinstance(modifier, NormFactor | Formula):
            factors.append(modifier.formula.substituted(definitions))
        else:
            raise HepfitError(
                f"{modifier.name!r} is a {type(modifier).__name__}, which no formula can replace; "
                "define a free factor, or a parameter of a shape or of a formula"
            )
    if not factors:
        return kept
    others = [modifier for modifier in kept if isinstance(modifier, Formula)]
    factors += [modifier.formula for modifier in others]
    return [*(modifier for modifier in kept if modifier not in others), Formula.of(tree.paired("multiply", factors))]


def _derived_shape(shape: PlacedShape, definitions: Definitions) -> PlacedShape:
    """The names that it gains take their starts from the data, unless the model has them already."""
    replaced = [parameter for parameter in shape.parameters if parameter.name in definitions]
    if not replaced:
        return shape
    parameters = {parameter.name: parameter for parameter in shape.parameters if parameter not in replaced}
    gained = []
    for old in replaced:
        formula = definitions[old.name]
        if "x" in formula.names():
            raise HepfitError(f"the formula of {old.name!r} holds x, which is the axis; use another name")
        gained += [name for name in formula.names() if name not in parameters]
        parameters |= {name: Parameter(name) for name in gained if name not in parameters}
        parameters = with_start_for(formula, old, parameters, gained, shape.edges)
    defaults = {name: start for name, start in shape.defaults.items() if name in parameters}
    anchor = shape.anchor
    if anchor is not None and anchor.position in definitions:
        anchor = Anchor(anchor.span)
    return replace(
        shape,
        formula=shape.formula.substituted(definitions),
        events=shape.events and shape.events.substituted(definitions),
        parameters=tuple(parameters.values()),
        defaults=defaults | {name: parameters[name].start for name in gained},
        anchor=anchor,
    )
