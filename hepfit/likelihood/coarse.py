"""A problem's twin for toys, whose unbinned channels have a few `coarse_cells` in place of their fine bins."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hepfit.formula import tree
from hepfit.formula.functions import evaluate
from hepfit.likelihood.problem import Problem
from hepfit.model.cells import Cells
from hepfit.model.coarse_cells import Densities, coarse_cells
from hepfit.model.fine_bins import regrouped
from hepfit.results import Array

if TYPE_CHECKING:
    from hepfit.likelihood.compiled import CompiledLikelihood

MOST_MISMATCH = 0.005
"""Of the information on any two parameters, relative to that on each. A limit moves by half as much."""


def can_be_coarse(problem: Problem) -> bool:
    """Whether it has an unbinned channel, and no peak that could leave its cells."""
    parts = [part for part, _ in problem.likelihood.parts(problem.start)]
    has_events = any(channel.unbinned for part in parts for channel in part.model.channels)
    return has_events and all(part.binned.has_derivatives and not part.has_roaming_peak for part in parts)


def coarse_twin(problem: Problem, background: Array, with_signal: Array) -> Problem | None:
    """For toys near these points, unless no channel can have such cells."""
    cells = _cells_of(problem, background, with_signal)
    if not cells:
        return None
    twin = problem.likelihood.on_cells(cells)
    coarse = replace(problem, likelihood=twin, data=twin.observed)
    return replace(coarse, left_out=_in_twin(problem, coarse, problem.left_out.astype(float), background) > 1e-6)


def _cells_of(problem: Problem, background: Array, with_signal: Array) -> dict[str, Cells]:
    parts = problem.likelihood.parts(background)
    first, _ = parts[0]
    points = [problem.likelihood.parts(point)[0][1] for point in (background, with_signal)]
    weights = first.by_channel(np.where(problem.left_out, 0.0, first.noise.widths[: first.bins]))
    values = [dict(zip(part.names, own.tolist(), strict=True)) for part, own in parts]
    observed = {each.channel: each.events.x for each in problem.data.events}
    found = {}
    for index, channel in enumerate(first.model.channels):
        if channel.unbinned and not channel.observables:
            shapes = [
                shape.starting(own)
                for (part, _), own in zip(parts, values, strict=True)
                for shape in part.model.channels[index].shapes
            ]
            densities = Densities(*(_density(first, index, point) for point in points))
            events = observed.get(channel.name, np.empty(0))
            found[channel.name] = coarse_cells(channel.edges, weights[channel.name], shapes, densities, events)
    return {name: cells for name, cells in found.items() if cells}


def _density(likelihood: "CompiledLikelihood", index: int, point: Array) -> Callable[[Array], Array]:
    """Of a channel's expected events, whatever their weights."""
    channel, values = likelihood.model.channels[index], dict(zip(likelihood.names, point.tolist(), strict=True))
    (sizes,) = likelihood.binned.engine.predict(point[None]).sizes[:, likelihood.packed.channels["sample"][index] :]
    terms = []
    for shape, size in zip(channel.shapes, sizes, strict=False):
        shape = shape.with_panels(values)
        integrand, lower, upper = shape.normalisation(values)
        whole = integrand.over(lower, upper)[0] if shape.normalised else 1.0
        terms.append(float(size * shape.scale / whole) * shape.formula)
    total = tree.paired("add", terms)
    return lambda x: evaluate(total, {**values, "x": x}) / channel.weights[np.searchsorted(channel.edges[1:-1], x)]


def _in_twin(problem: Problem, twin: Problem, values: Array, point: Array) -> Array:
    """A number for each bin, shared out among the twin's. Any auxiliary data stay as they are."""
    (fine, _), (coarse, _) = problem.likelihood.parts(point)[0], twin.likelihood.parts(point)[0]
    by_channel = fine.by_channel(np.nan_to_num(values))
    shared_out = [
        regrouped(by_channel[old.name], old.edges, new.edges) if old is not new else by_channel[old.name]
        for old, new in zip(fine.model.channels, coarse.model.channels, strict=True)
    ]
    return np.concatenate([*shared_out, values[fine.bins :]])


def mean_in_twin(problem: Problem, twin: Problem, mean: Array, point: Array) -> Array:
    """Of mean data that are those of a point, or that differ from those by a smooth factor in each channel."""
    wanted, of_point = (_in_twin(problem, twin, each, point) for each in (mean, problem.mean(point)))
    with np.errstate(all="ignore"):
        in_twin = np.where(of_point != 0, twin.mean(point) * (wanted / of_point), wanted)
    return np.where(twin.informative(), in_twin, np.nan)


def is_as_informative(problem: Problem, twin: Problem, point: Array) -> bool:
    """Whether its data tell as much of each parameter, at this point."""
    pairs = zip(problem.likelihood.parts(point), twin.likelihood.parts(point), strict=True)
    for (fine, own_point), (coarse, _) in pairs:
        wanted, found = _information(fine, problem, own_point), _information(coarse, twin, own_point)
        scales = np.sqrt(np.abs(np.diag(wanted)))
        if not np.all(np.abs(found - wanted) <= MOST_MISMATCH * np.outer(scales, scales)):
            return False
    return True


def loss_of_cells(problem: Problem, point: Array) -> float:
    """The largest share of a shape's events that the toys of several observables miss, at this point."""
    losses = [0.0]
    for part, own_point in problem.likelihood.parts(point):
        if any(channel.observables for channel in part.model.channels):
            part.binned.predict(own_point)
            losses += part.binned.losses_on_cells()
    return max(losses)


def _information(likelihood: "CompiledLikelihood", problem: Problem, point: Array) -> Array:
    data = problem.pseudo_data(likelihood.mean(point)).only(~problem.left_out)
    return likelihood.rows_at(point).hessian(point, data.values, exact=False)
