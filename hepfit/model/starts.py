"""Start values for shapes, from a channel's data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hepfit.model.families import FAMILIES
from hepfit.model.parameter import Parameter
from hepfit.model.quadrature import Grid
from hepfit.model.shape import PlacedShape
from hepfit.results import Array

MOST_BINS = 400
"""Finer data are merged for this search."""


class _Spectrum:
    """Shapes and templates against counts. Each has a free amplitude, but for the `known` prediction."""

    def __init__(self, shapes: Sequence[PlacedShape], templates: Sequence[Array], known: Array, counts: Array) -> None:
        cuts = np.arange(0, len(counts), -(-len(counts) // MOST_BINS))
        edges = np.append(shapes[0].edges[cuts], shapes[0].edges[-1])
        merged = np.add.reduceat(np.array([counts, known, *templates]), cuts, axis=1)
        self.used = ~np.isnan(merged[0])
        self.counts, self.known, self.templates = merged[0, self.used], merged[1, self.used], merged[2:, self.used]
        self.shapes, self.grid = shapes, Grid.over(edges, 100)

    def parts(self, values: Mapping[str, Any], trials: int) -> Array:
        """For each trial, each part's share in each bin."""
        shares = np.empty((trials, len(self.shapes) + len(self.templates), len(self.counts)))
        shares[:, len(self.shapes) :] = self.templates
        for i, shape in enumerate(self.shapes):
            integrals = self.grid.integrals(shape.formula, values)
            total = integrals.sum(axis=-1, keepdims=True)
            shares[:, i] = np.where(total > 0, integrals / total, np.nan)[..., self.used]
        return shares

    def amplitudes(self, shares: Array) -> Array:
        """A few steps of expectation maximisation."""
        sizes = np.abs(shares).sum(axis=2) + 1e-300
        amplitudes = max(self.counts.sum() - self.known.sum(), 1.0) / shares.shape[1] / np.maximum(sizes, 0.05)
        for _ in range(1 if shares.shape[1] == 1 and not self.known.any() else 25):
            ratios = self.counts / self.expected(shares, amplitudes)
            amplitudes = amplitudes * np.einsum("tpb,tb->tp", np.abs(shares), ratios) / sizes
        return np.asarray(amplitudes)

    def expected(self, shares: Array, amplitudes: Array) -> Array:
        return np.asarray(np.maximum(self.known + np.einsum("tpb,tp->tb", shares, amplitudes), 1e-12))

    def residuals(self, shares: Array, amplitudes: Array) -> Array:
        """The signed roots of the deviance; large where a shape is undefined."""
        expected, counts = self.expected(shares, amplitudes), self.counts
        deviance = 2 * (expected - counts + counts * np.log(np.maximum(counts, 1e-300) / expected))
        roots = np.sign(expected - counts) * np.sqrt(np.abs(deviance))
        return np.asarray(np.nan_to_num(roots, nan=1e30, posinf=1e30, neginf=1e30))

    def best(self, values: Mapping[str, float], trials: Mapping[str, Array]) -> dict[str, float]:
        columns = {name: column[:, None] for name, column in trials.items()}
        shares = self.parts({**values, **columns}, len(next(iter(trials.values()))))
        winner = np.argmin(np.sum(self.residuals(shares, self.amplitudes(shares)) ** 2, axis=1))
        return {**values, **{name: float(column[winner]) for name, column in trials.items()}}


def plausible_values(parameter: Parameter, edges: Array) -> Array:
    """Values of every size that a parameter may plausibly have: places on the axis, its lengths, their inverses."""
    length, (lower, upper) = edges[-1] - edges[0], parameter.bounds
    sizes = np.outer([1.0, length, 1 / length, 1 / length**2], 10.0 ** np.arange(-2.5, 1.8, 0.25)).ravel()
    values = np.concatenate([np.linspace(edges[0], edges[-1], 81), sizes, -sizes, [0.0]])
    if np.isfinite(upper - lower):
        values = np.append(values, np.linspace(lower, upper, 81))
    return np.asarray(values[(values > lower) & (values < upper)])


def find_starts(
    shapes: Sequence[PlacedShape], templates: Sequence[Array], known: Array, counts: Array
) -> dict[str, float]:
    """A rough fit: a search over all plausible values where there may be local minima, then a short descent."""
    from scipy.optimize import least_squares

    spectrum = _Spectrum(shapes, templates, known, counts)
    values = {name: start for shape in shapes for name, start in shape.starts.items()}
    free = {p.name: p for s in shapes for p in s.parameters if p.name in s.guessed and p.name != s.events}
    if not spectrum.counts.any():
        return {}

    def descend(values: dict[str, float], names: Sequence[str]) -> tuple[float, dict[str, float], Array]:
        def residuals(x: Array) -> Array:
            return np.asarray(
                spectrum.residuals(
                    spectrum.parts(values | dict(zip(names, x, strict=False)), 1), x[None, len(names) :]
                )[0]
            )

        amplitudes = np.nan_to_num(spectrum.amplitudes(spectrum.parts(values, 1))[0], nan=1.0, posinf=1.0)
        bounds = np.array([*(free[name].bounds for name in names), *[(0, np.inf)] * len(amplitudes)]).T
        start = np.clip([*(values[name] for name in names), *amplitudes], *bounds)
        found = least_squares(residuals, start, bounds=tuple(bounds), x_scale="jac", max_nfev=40, ftol=1e-6)
        return found.cost, values | dict(zip(names, found.x.tolist(), strict=False)), found.x[len(names) :]

    hard = [s for s in shapes if s.source.function not in FAMILIES or FAMILIES[s.source.function].searched]
    searched = [name for name in free if any(name in shape.starts for shape in hard)]
    with np.errstate(all="ignore"):
        fits = [descend(values, list(free))]
        if searched:
            candidates = {name: plausible_values(free[name], shapes[0].edges) for name in searched}
            rng = np.random.default_rng(0)
            settled = descend(values, [name for name in free if name not in searched])[1]
            scattered = spectrum.best(settled, {name: rng.choice(each, 600) for name, each in candidates.items()})
            for values in (settled, scattered):
                for name in searched * 2:
                    values = spectrum.best(values, {name: np.append(values[name], candidates[name])})
                fits.append(descend(values, list(free)))
    least = min(fit[0] for fit in fits)
    _, values, amplitudes = next(fit for fit in fits if fit[0] <= least + 0.01)
    starts = {name: values[name] for name in free}
    for shape, amplitude in zip(shapes, amplitudes.tolist(), strict=False):
        if shape.events and shape.events in shape.guessed:
            starts[shape.events] = max(amplitude, 1e-3 * float(spectrum.counts.sum())) / shape.scale
    return starts
