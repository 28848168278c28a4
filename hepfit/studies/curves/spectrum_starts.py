"""Where the fit of a spectrum starts: a search on coarse bins."""

from dataclasses import replace

import numpy as np

from hepfit.likelihood.problem import Problem
from hepfit.model.parameter import Parameter
from hepfit.model.starts import find_starts, plausible_values
from hepfit.studies.curves.mixture import Mixture
from hepfit.studies.curves.observations import Observations

MOST_DESCENTS = 4


def starts_for(mixture: Mixture, bins: Observations) -> list[Mixture]:
    """The user's starts, completed from the data; then, if that differs, what the data alone suggest."""
    found = _of_shapes(mixture, bins) if mixture.shapes else _of_functions(mixture, bins)
    given = mixture.starting({name: value for name, value in found.items() if name in mixture.guessed})
    suggested = mixture.starting(found)
    return [given] if given.starts == suggested.starts else [given, suggested]


def _of_shapes(mixture: Mixture, bins: Observations) -> dict[str, float]:
    shapes = []
    for component, shape in zip(mixture.components, mixture.shapes, strict=True):
        own = [mixture.known[name] for name in component.arguments]
        free = {p.name: p.start for p in (*own, Parameter(component.name)) if not (p.fixed or p.constraint)}
        shapes.append(
            replace(shape, parameters=tuple(own), events=component.name, scale=1.0, edges=bins.places, defaults=free)
        )
    counts = np.maximum(bins.weights, 0) / bins.unit
    found = find_starts(shapes, [], np.zeros(len(counts)), counts)
    yields = bins.unit * np.array([found.pop(component.name) for component in mixture.components])
    found |= zip(mixture.sizes, (yields if mixture.extended else 0.999 * yields / yields.sum()).tolist(), strict=False)
    # A width that a formula squares fits as well with either sign, and keeps the one that it was given.
    x, values = (bins.places[1:] + bins.places[:-1]) / 2, mixture.starts | found
    for name in (name for name in found if found[name] * mixture.known[name].start < 0 and name not in mixture.sizes):
        if all(np.allclose(c(x, values), c(x, values | {name: -values[name]}), atol=0) for c in mixture.components):
            found[name] *= -1
    return found


def _of_functions(mixture: Mixture, bins: Observations) -> dict[str, float]:
    """Each parameter in turn tries values of every plausible size, and the best of those moves are followed down."""
    if mixture.extended:
        mixture = mixture.starting(dict.fromkeys(mixture.guessed & {*mixture.sizes}, bins.total / len(mixture.sizes)))
    bins = replace(bins, panels=64)
    grid, problem = bins.grid(mixture.span), Problem.of(bins.likelihood(mixture))
    free = {name: p for name, p in mixture.parameters.items() if not p.fixed and name not in mixture.sizes}

    def height(values: dict[str, float]) -> float:
        try:
            return bins.twice_nll(mixture, grid, values)
        except (ArithmeticError, ValueError):  # the search tries values that the user never meant
            return np.inf

    def moved(values: dict[str, float], name: str) -> dict[str, float]:
        trials = plausible_values(free[name], bins.places)
        trials = trials[trials > 0] if values[name] > 0 and mixture.span.lower >= 0 else trials
        return min((values, *(values | {name: value} for value in trials)), key=height)

    swept = mixture.starts
    for name in [name for name in free if name in mixture.guessed] * 2:
        swept = moved(swept, name)
    moves = sorted((moved(mixture.starts, name) for name in free), key=height)[:MOST_DESCENTS]
    points = np.unique([problem.likelihood.point(values) for values in (swept, *moves)], axis=0)
    minima = [problem.minimise(point) for point in points]
    best = min(minima, key=lambda minimum: (bool(minimum.failure), minimum.twice_nll))
    return dict(zip(problem.names, best.point.tolist(), strict=True))
