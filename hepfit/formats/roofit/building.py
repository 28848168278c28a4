"""From a graph, and what is to be fitted in it, to a workspace."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepfit.errors import HepfitError, choose, located, warn
from hepfit.formats.roofit.channels import (
    centres_note,
    channel_of,
    conditional_on,
    counting_channel,
    ranges_of,
    settings_of,
)
from hepfit.formats.roofit.distributions import Constraints, Distribution
from hepfit.formats.roofit.graph import FileChannel, FileData, FileLikelihood, FileVariable, Graph
from hepfit.formats.roofit.translation import Translation
from hepfit.formats.settings import ParameterSettings
from hepfit.formula import tree
from hepfit.model.channel import Channel, data_of
from hepfit.model.model import Model
from hepfit.model.parameter import Constraint
from hepfit.workspace import Workspace


def workspace_of(graph: Graph, likelihood: FileLikelihood, notes: Sequence[str] = ()) -> Workspace:
    variables: dict[str, FileVariable] = {}
    constraints: Constraints = {}
    channels, new_names = [], likelihood.new_names
    with np.errstate(all="ignore"):  # what overflows is refused as not finite
        for each in likelihood.channels:
            with located(f"channel {each.name!r}"):
                channels += _channels(graph, each, new_names, variables, constraints)
        for name in likelihood.constraints:
            constraints |= Translation(graph, {}, variables, new_names).distribution(name).constraints
        if not channels:
            raise HepfitError("its likelihood has no channel")

        parameters = Model(channels, [], {}).parameters
        by_parameter = by_parameter_of(constraints)
        settings = {}
        for name in parameters:
            settings[name] = settings_of(variables[name]) | ParameterSettings(constraint=by_parameter.get(name))
        pois = [new_names.get(poi, poi) for poi in likelihood.pois]
        pois = [poi for poi in pois if poi in parameters or graph.variable(poi) is None]
        for poi in pois:
            choose("parameter of interest", poi, parameters)
        if pois and all(variables[poi].is_constant for poi in pois):
            settings[pois[0]] |= settings_of(variables[pois[0]]._replace(is_constant=False))
        notes = [*notes, *filter(None, map(centres_note, channels))]
        workspace = Workspace.of(Model(channels, pois, settings), data_of(channels), settings, notes)
    for note in notes:
        warn(note)
    return workspace


def _channels(
    graph: Graph,
    given: FileChannel,
    new_names: Mapping[str, str],
    variables: dict[str, FileVariable],
    constraints: Constraints,
) -> list[Channel]:
    """One, or one for each observable that is a count."""
    if given.data is None:
        raise HepfitError("the data have no entry for it; choose others with `data`")
    distribution = Translation(graph, ranges_of(given.data, graph), variables, new_names).distribution(given.pdf)
    constraints |= distribution.constraints
    if distribution.counts:
        return [counting_channel(name, mean, given.data) for name, mean in distribution.counts.items()]
    distribution = conditional_on(given.conditional, distribution, given.data, graph)
    if not distribution.is_extended:
        distribution = _with_free_yield(distribution, f"{given.name}_events", given.data, variables)
    terms = [replace(term, name=new_names.get(term.name, term.name)) for term in distribution.terms]
    name = new_names.get(given.name, given.name)
    return [channel_of(name, terms, given.data, graph, variables, floored=given.floored)]


def _with_free_yield(
    distribution: Distribution, name: str, data: FileData, variables: dict[str, FileVariable]
) -> Distribution:
    """A pdf that predicts no number of events gets a free one, which leaves every profile as it is."""
    if name in variables:
        raise HepfitError(f"its pdf needs a number of events, whose name {name!r} is taken; extend the pdf")
    events = float(data.weights.sum()) if data.weights is not None else len(np.asarray(data.coordinates))
    variables[name] = FileVariable(max(events, 1.0), 0.0, math.inf)
    return replace(distribution, terms=[term.times(tree.name(name)) for term in distribution.terms], is_extended=True)


def by_parameter_of(constraints: Constraints) -> dict[str, Constraint]:
    found: dict[str, tuple[str, Constraint]] = {}
    for density, (parameter, constraint) in constraints.items():
        other, _ = found.setdefault(parameter, (density, constraint))
        if other != density:
            raise HepfitError(
                f"{other!r} and {density!r} both constrain {parameter!r}; hepfit takes one, so merge them"
            )
    return {parameter: constraint for parameter, (_, constraint) in found.items()}
