"""Edges that know what their bins are: categories, or the cells of several axes."""

from typing import Any

import numpy as np

from hepfit.errors import HepfitError, listing
from hepfit.results import Array

EDGE_TOLERANCE = 1e-4
"""Edges closer than this fraction of a bin are the same edge: ROOT files may hold them as float32."""
FLOAT32_PRECISION = 1e-7


class Edges(np.ndarray[tuple[int], np.dtype[np.float64]]):
    """Edges with their bins' labels and, if unrolled, each axis's edges. What is computed from it has none."""

    labels: tuple[str, ...] = ()
    grid: tuple[Array, ...] = ()

    def __array_wrap__(self, array: Any, context: object = None, return_scalar: bool = False) -> Any:
        if return_scalar:
            return array[()]
        return np.asarray(array)

    def __reduce__(self) -> tuple[object, ...]:
        return described, (np.array(self), self.labels, self.grid)


def described(edges: Array, labels: tuple[str, ...], grid: tuple[Array, ...]) -> Array:
    """The edges, carrying these labels and this grid."""
    if not labels and not grid:
        return edges
    view = edges.view(Edges)
    view.labels, view.grid = labels, grid
    return view


def labels_of(edges: object) -> tuple[str, ...]:
    return edges.labels if isinstance(edges, Edges) else ()


def grid_of(edges: object) -> tuple[Array, ...]:
    return edges.grid if isinstance(edges, Edges) else ()


def require_same(name: str, edges: Array, others: Array) -> None:
    """Refuse a histogram whose bins are not the others' bins."""
    for axis, own_axis, other_axis in zip("xy", grid_of(edges), grid_of(others), strict=False):
        difference = _difference(own_axis, other_axis)
        if difference:
            raise HepfitError(f"{name} on its {axis} axis {difference}; give all the same bins")
    difference = _difference(edges, others)
    if difference:
        raise HepfitError(f"{name} {difference}; give all the same bins")
    _require_same_labels(name, labels_of(edges), labels_of(others))


def _require_same_labels(name: str, labels: tuple[str, ...], expected: tuple[str, ...]) -> None:
    if not labels or not expected or labels == expected:
        return
    first = 0
    while labels[first] == expected[first]:
        first += 1
    how = "the same labels in another order" if sorted(labels) == sorted(expected) else "other labels"
    raise HepfitError(
        f"{name} has {how}: from bin {first} on {listing(labels[first:])} where the others have "
        f"{listing(expected[first:])}; give all the same labels in the same order"
    )


def _difference(edges: Array, others: Array) -> str | None:
    """How the edges differ from the others, in words, if they do."""
    if len(edges) != len(others):
        return (
            f"has {len(edges) - 1} bins on [{edges[0]:g}, {edges[-1]:g}] where the others "
            f"have {len(others) - 1} on [{others[0]:g}, {others[-1]:g}]"
        )
    if edges.tobytes() == others.tobytes():
        return None
    tolerance = EDGE_TOLERANCE * np.diff(others).min() + FLOAT32_PRECISION * np.abs(others)
    differs = np.abs(others - edges) > tolerance
    if not differs.any():
        return None
    first = np.argmax(differs)
    return f"has an edge at {edges[first]:.8g} where the others have {others[first]:.8g}"
