"""From the terms of a distribution, and its data, to a channel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepfit.errors import HepfitError, listing, located, warn
from hepfit.formats.roofit.densities import flat_in_bins
from hepfit.formats.roofit.distributions import ONE, Distribution, Ranges, Term
from hepfit.formats.roofit.graph import FileData, FileVariable, Graph
from hepfit.formats.settings import ParameterSettings
from hepfit.formula import tree
from hepfit.formula.functions import evaluate
from hepfit.model.cells import Cells
from hepfit.model.channel import Channel
from hepfit.model.edges import EDGE_TOLERANCE
from hepfit.model.event_list import EventList
from hepfit.model.fine_cells import first_cells
from hepfit.model.given_shape import GivenShape
from hepfit.model.histogram import Histogram
from hepfit.model.joint_shape import (
    MOST_OBSERVABLES,
    JointShape,
    observable,
)
from hepfit.model.modifiers import BinFactor, Formula, HistoSys
from hepfit.model.parameter import Parameter
from hepfit.model.placed_shape import Anchor, PlacedShape
from hepfit.model.sample import Sample
from hepfit.results import Array

MOST_REPEATED_EVENTS = 10**7
NOTABLE_LOSS = 0.01
"""Of a shape's events, by taking it at the bins' centres."""
NOTABLE_CHI2 = 0.1
"""Between the prediction at the centres and the integrated one. It can move a result by 0.3 sigma."""
GIVEN_BINS = 16
"""Of the histogram of a conditional observable."""
NEARLY_NO_EVENT = 1e-6
"""It keeps a density positive for an event on the edge of an empty bin."""

Variables = Mapping[str, FileVariable]


def ranges_of(data: FileData, graph: Graph) -> dict[str, tuple[float, float]]:
    """Of the data's observables. One without a finite range cannot be a pdf's."""
    ranges = {}
    for index, name in enumerate(data.observables):
        variable = graph.variable(name) or FileVariable(0.0)
        lower, upper = data.ranges.get(name, (variable.lower, variable.upper))
        if data.axes:
            lower, upper = float(data.axes[index][0]), float(data.axes[index][-1])
        if 0 < upper - lower < math.inf:
            ranges[name] = lower, upper
    return ranges


def settings_of(variable: FileVariable) -> ParameterSettings:
    start = variable.value if variable.is_constant else min(max(variable.value, variable.lower), variable.upper)
    return {"start": start, "bounds": (variable.lower, variable.upper), "fixed": variable.is_constant}


def conditional_on(names: Sequence[str], distribution: Distribution, data: FileData, graph: Graph) -> Distribution:
    """Times the data's own histogram of each of these observables, which changes no fit, and lets toys draw them."""
    ranges = ranges_of(data, graph)
    used = {name for term in distribution.terms for density in term.densities for name in density.formula.names()}
    ranges = {name: ends for name, ends in ranges.items() if name in used}
    names = [name for name in names if name in ranges]
    if not names:
        return distribution
    if data.coordinates is None or len(names) == len(ranges):
        raise HepfitError(f"to be conditional on {listing(names)}, it needs events, and an observable of its own")
    densities = []
    for name in names:
        edges = np.linspace(*ranges[name], GIVEN_BINS + 1)
        counts, _ = np.histogram(data.coordinates[:, list(data.observables).index(name)], edges, weights=data.weights)
        densities.append(flat_in_bins(tree.name(name), Histogram(counts + NEARLY_NO_EVENT, edges, origins=())))
    terms = [replace(term, densities=(*term.densities, *densities)) for term in distribution.given(names).terms]
    return replace(distribution, terms=terms)


def channel_of(
    name: str, terms: Sequence[Term], data: FileData, graph: Graph, variables: Variables, *, floored: bool = False
) -> Channel:
    """The terms' weights are numbers of events."""
    densities = [density for term in terms for density in term.densities]
    used = {name for density in densities for name in (*density.formula.names(), density.variable)}
    ranges = {name: ends for name, ends in ranges_of(data, graph).items() if name in used}
    if not 0 < len(ranges) <= MOST_OBSERVABLES:
        raise HepfitError(
            f"its pdf must use 1 to {MOST_OBSERVABLES} of the data's observables, {listing(data.observables)}, "
            "each with a finite range"
        )
    terms = _with_distinct_names(terms)
    for term in terms:
        if not ranges.keys().isdisjoint(term.weight.names()):
            raise HepfitError(f"the coefficient of {term.name!r} depends on an observable, which hepfit does not have")
    data = _of_observables(data, ranges)
    if len(ranges) > 1:
        return _joint_channel(name, terms, data, ranges, variables)

    ((own, span),) = ranges.items()
    variable = graph.variable(own) or FileVariable(0.0)
    templates = [term.template.edges for term in terms if term.template is not None]
    observed = _observed(data, span, templates[0] if templates and data.weights is not None else variable.edges)
    if templates and observed.events is not None and all(term.template is not None for term in terms):
        observed = Histogram(observed.events.sums(templates[0]), templates[0], origins=())
    label = variable.label or own
    if observed.events is None and all(_has_bins(term, observed.edges) for term in terms):
        return Channel(name, [_binned_sample(term) for term in terms], observed, label=label, floored=floored)
    samples = []
    for term in terms:
        with located(f"sample {term.name!r}"):
            samples.append(Sample(term.name, _shape(term, ranges, observed.edges, variables), term.modifiers))
    functions = [term for term in terms if _histogram_of(term) is None]
    is_integrated = any(term.is_integrated for term in terms)
    if is_integrated and (observed.events is not None or not all(term.is_integrated for term in functions)):
        raise HepfitError("hepfit integrates over bins only with binned data, and for all functions of a channel")
    return Channel(name, samples, observed, label=label, at_centres=observed.events is None and not is_integrated)


def counting_channel(observable: str, mean: tree.Node, data: FileData) -> Channel:
    """One bin, with a sample for each summand of the mean."""
    is_weighted = data.weights is not None and np.any(data.weights != 1)
    if data.coordinates is None or len(data.coordinates) != 1 or is_weighted:
        raise HepfitError(f"{observable!r} is a count, so the data must have one entry; give each count an observable")
    edges = np.array([0.0, 1.0])
    one_event = Histogram(np.ones(1), edges, origins=())
    terms = [Term(" ".join(each.names()) or "constant", each, template=one_event) for each in _summands(mean)]
    count = data.coordinates[:, list(data.observables).index(observable)]
    samples = [_binned_sample(term) for term in _with_distinct_names(terms)]
    return Channel(observable, samples, Histogram(count, edges, origins=()))


def _summands(formula: tree.Node) -> list[tree.Node]:
    if formula.operation != "add":
        return [formula]
    return [summand for argument in formula.arguments for summand in _summands(argument)]


def _with_distinct_names(terms: Sequence[Term]) -> list[Term]:
    named: dict[str, Term] = {}
    for term in terms:
        name, number = term.name, 1
        while name in named:
            number += 1
            name = f"{term.name} {number}"
        named[name] = replace(term, name=name)
    return list(named.values())


# Data


def _of_observables(data: FileData, ranges: Ranges) -> FileData:
    """Without the other observables, and without the events outside the ranges."""
    kept = [index for index, name in enumerate(data.observables) if name in ranges]
    if data.coordinates is None:
        assert data.weights is not None
        others = tuple(index for index in range(len(data.axes)) if index not in kept)
        contents = data.weights.reshape([len(edges) - 1 for edges in data.axes]).sum(axis=others).ravel()
        return FileData(list(ranges), None, contents, [data.axes[index] for index in kept])
    coordinates = data.coordinates[:, kept]
    if not np.isfinite(coordinates).all():
        raise HepfitError("its data hold a value that is not finite; remove that event")
    lower, upper = np.array(list(ranges.values())).T
    inside = np.all((coordinates >= lower) & (coordinates <= upper), axis=1)
    if not inside.all():
        warn(f"{np.sum(~inside):,} events lie outside the range of {listing(ranges)}, and are left out")
    is_weighted = data.weights is not None and np.any(data.weights != 1)
    return FileData(list(ranges), coordinates[inside], data.weights[inside] if is_weighted else None)  # type: ignore[index]


def _observed(data: FileData, span: tuple[float, float], edges: Array | None) -> Histogram:
    """RooFit often keeps counts as weighted events at the centres of the observable's bins."""
    if data.coordinates is None:
        assert data.weights is not None
        return Histogram(data.weights, data.axes[0], origins=())
    (x,) = data.coordinates.T
    if data.weights is not None:
        for candidate in (edges, np.linspace(*span, len(x) + 1)):
            if candidate is not None and _are_centres(x, candidate):
                return Histogram(np.histogram(x, candidate, weights=data.weights)[0], candidate, origins=())
    return Histogram.of_events(EventList.of(_repeated(data)[:, 0]), np.array(span))


def _are_centres(x: Array, edges: Array) -> bool:
    positions = np.interp(x, edges, np.arange(len(edges)))
    return bool(np.all(np.abs(positions % 1 - 0.5) < 100 * EDGE_TOLERANCE))


def _repeated(data: FileData) -> Array:
    """An event with a whole weight is so many events."""
    assert data.coordinates is not None
    weights = data.weights
    if weights is None:
        return data.coordinates
    if not np.all((weights >= 0) & (weights % 1 == 0)) or weights.sum() > MOST_REPEATED_EVENTS:
        raise HepfitError("its events have weights, which hepfit takes only as counts; bin them, or use `unbinned_fit`")
    return np.repeat(data.coordinates, weights.astype(int), axis=0)


# Samples


def _histogram_of(term: Term) -> Histogram | None:
    """The events in each bin at a weight of 1, if it has bins."""
    if term.template is not None:
        return term.template
    histogram = term.densities[0].histogram if len(term.densities) == 1 else None
    if histogram is not None and not histogram.values.sum() > 0:
        raise HepfitError(f"the histogram of {term.name!r} has no positive total; leave it out")
    return histogram and histogram * float(1 / histogram.values.sum())


def _has_bins(term: Term, edges: Array) -> bool:
    histogram = _histogram_of(term)
    if histogram is None or len(histogram.edges) != len(edges):
        return False
    return bool(np.allclose(histogram.edges, edges, rtol=0, atol=EDGE_TOLERANCE * np.diff(edges).min()))


def _binned_sample(term: Term) -> Sample:
    histogram = _histogram_of(term)
    assert histogram is not None
    if term.weight.names():
        return Sample(term.name, histogram, [Formula.of(term.weight), *term.modifiers])
    scale = float(evaluate(term.weight, {}))
    return Sample(term.name, histogram, [Formula.of(term.weight), *term.modifiers] if scale != 1 else term.modifiers)


def _as_density(term: Term, name: str) -> Term:
    """A template among functions, or among events."""
    if term.template is None:
        return term
    if any(isinstance(modifier, HistoSys | BinFactor) for modifier in term.modifiers):
        raise HepfitError(
            "it is a histogram with shape systematics or factors for each bin, so it cannot share its channel with "
            "a function or with other bins; give all its channel's samples and data the same bins"
        )
    events = float(term.template.values.sum())
    return replace(term, densities=(flat_in_bins(tree.name(name), term.template),), template=None).times(
        tree.constant(events)
    )


def _parameters(formulas: Sequence[tree.Node], ranges: Ranges, variables: Variables) -> tuple[Parameter, ...]:
    names = dict.fromkeys(name for formula in formulas for name in formula.names() if name not in ranges)
    if "x" in names:
        raise HepfitError("it has a parameter named 'x', which is hepfit's name of an axis; rename it")
    parameters = []
    for name in names:
        with located(f"variable {name!r}"):
            parameters.append(Parameter(name).changed(dict(settings_of(variables[name]))))
    return tuple(parameters)


def _shape(term: Term, ranges: Ranges, edges: Array, variables: Variables) -> PlacedShape:
    ((name, span),) = ranges.items()
    term = _as_density(term, name)
    formula = term.densities[0].formula if term.densities else ONE
    return PlacedShape(
        source=GivenShape(term.name, any(density.has_threshold for density in term.densities)),
        formula=formula.renamed({name: "x"}),
        parameters=_parameters([formula, term.weight], ranges, variables),
        events=term.weight,
        scale=1.0,
        edges=edges,
        defaults={},
        anchor=Anchor(span),
    )


def _joint_channel(name: str, terms: Sequence[Term], data: FileData, ranges: Ranges, variables: Variables) -> Channel:
    observables = {own: observable(number) for number, own in enumerate(ranges)}
    if data.coordinates is None:
        cells = Cells(tuple(data.axes), order=1)
        observed = Histogram(np.asarray(data.weights), cells.edges, origins=())
    else:
        cells = first_cells(list(ranges.values()))
        observed = Histogram.of_events(EventList.of(_repeated(data)), cells.edges)
    samples = []
    for term in terms:
        if term.template is not None:
            raise HepfitError(f"the template {term.name!r} has one observable, and its channel has several")
        formula = term.normalised(ranges)
        shape = JointShape(
            source=GivenShape(term.name, has_threshold=False),
            formula=formula.substituted(observables),
            parameters=_parameters([formula, term.weight], ranges, variables),
            events=term.weight,
            scale=1.0,
            edges=cells.edges,
            defaults={},
            normalised=False,
            order=cells.order,
        )
        samples.append(Sample(term.name, shape, term.modifiers))
    is_binned = observed.events is None
    return Channel(name, samples, observed, label=next(iter(ranges)), at_centres=is_binned, observables=ranges)


def centres_note(channel: Channel) -> str | None:
    """Where taking its shapes at the bins' centres matters."""
    if not channel.at_centres or channel.observables:
        return None
    centres, widths = (channel.edges[:-1] + channel.edges[1:]) / 2, np.diff(channel.edges)
    errors, total, losses = np.zeros(channel.bins), np.zeros(channel.bins), [0.0]
    for shape in channel.shapes:
        fractions = shape.fractions()
        error = np.nan_to_num(replace(shape, events=None, scale=1.0).heights(centres)) * widths - fractions
        errors, total = errors + shape.amount * error, total + abs(shape.amount) * np.abs(fractions)
        losses.append(float(np.abs(error).sum()) / 2)
    if max(losses) < NOTABLE_LOSS and np.sum(errors**2 / np.maximum(total, 1.0)) < NOTABLE_CHI2:
        return None
    return (
        f"channel {channel.name!r}: its shapes are taken at the bins' centres, as in RooFit and Combine, which "
        f"misplaces up to {max(losses):.1%} of a shape's events and can bias the result; rebin(1) integrates them"
    )
