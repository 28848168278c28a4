"""Edges that know what their bins are: categories, or the cells of two axes."""

from typing import Any

import numpy as np

from hepfit.errors import HepfitError, listing
from hepfit.results import Array

EDGE_TOLERANCE = 1e-4
"""Edges closer than this fraction of a bin are the same edge: ROOT files may hold them as float32."""


class Edges(np.ndarray[tuple[int], np.dtype[np.float64]]):
    """An array of edges with its bins' labels and, if unrolled, both axes' edges. What is computed from it has none."""

    labels: tuple[str, ...] = ()
    grid: tuple[Array, ...] = ()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> Any:
        return described, (np.array(self), self.labels, self.grid)


def described(edges: Array, labels: tuple[str, ...], grid: tuple[Array, ...]) -> Array:
    if not labels and not grid:
        return edges
    view = edges.view(Edges)
    view.labels, view.grid = labels, grid
    return view


def labels_of(edges: Any) -> tuple[str, ...]:
    return edges.labels if isinstance(edges, Edges) else ()


def grid_of(edges: Any) -> tuple[Array, ...]:
    return edges.grid if isinstance(edges, Edges) else ()


def require_same(name: str, edges: Array, others: Array) -> None:
    """Refuse a histogram whose bins are not the others' bins."""
    grids = zip("xy", grid_of(edges), grid_of(others), strict=False)
    for where, own, other in [*((f"on its {axis} axis ", a, b) for axis, a, b in grids), ("", edges, others)]:
        if found := _difference(own, other):
            raise HepfitError(f"{name} {where}{found}; give all the same bins")
    labels, expected = labels_of(edges), labels_of(others)
    if labels and expected and labels != expected:
        first = next(i for i, label in enumerate(labels) if label != expected[i])
        how = "the same labels in another order" if sorted(labels) == sorted(expected) else "other labels"
        raise HepfitError(
            f"{name} has {how}: from bin {first} on {listing(labels[first:])} where the others have "
            f"{listing(expected[first:])}; give all the same labels in the same order"
        )


def _difference(edges: Array, others: Array) -> str | None:
    if len(edges) != len(others):
        return (
            f"has {len(edges) - 1} bins on [{edges[0]:g}, {edges[-1]:g}] where the others "
            f"have {len(others) - 1} on [{others[0]:g}, {others[-1]:g}]"
        )
    if edges.tobytes() == others.tobytes():
        return None
    off = np.abs(others - edges) > EDGE_TOLERANCE * np.diff(others).min() + 1e-7 * np.abs(others)
    return f"has an edge at {edges[off][0]:.8g} where the others have {others[off][0]:.8g}" if off.any() else None
