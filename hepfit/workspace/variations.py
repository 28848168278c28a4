"""Symmetrising and pruning a systematic's effect on one sample."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError
from hepfit.model.histogram import Histogram, finite
from hepfit.model.modifiers import HistoSys, Modifier, NormSys
from hepfit.results import Array


class Treated(NamedTuple):
    modifier: Modifier | None
    """`None` if it is pruned."""
    done: str = ""
    """What was done to it, if anything."""


def treated(
    kind: type[NormSys | HistoSys], name: str, sides: dict[str, Any], nominal: Any, symmetrise: bool, prune: Any
) -> Treated:
    if kind is NormSys:
        central, shifted = np.ones(1), {key: np.array([finite(side, key)]) for key, side in sides.items()}
    elif isinstance(nominal, Histogram):
        central = nominal.values
        shifted = {key: HistoSys(name, side, side).attached(nominal).hi for key, side in sides.items()}
    else:
        raise HepfitError("a shape cannot be morphed by histograms; constrain one of its parameters")
    if prune is not None and _is_negligible(central, shifted.values(), prune):
        return Treated(None, f"pruned (no bin moves by over {100 * prune:g}%)")
    if not symmetrise or (len(sides) == 2 and np.allclose(sum(shifted.values()), 2 * central, rtol=1e-12, atol=0)):
        return Treated(kind(name, **sides))
    hi, lo, how = _symmetrised(central, shifted.get("hi"), shifted.get("lo"))
    if kind is NormSys:
        return Treated(NormSys(name, hi.item(), lo.item()), f"symmetrised ({how})")
    given = HistoSys(name, sides.get("hi", nominal), sides.get("lo", nominal)).attached(nominal)
    return Treated(HistoSys(name, hi, lo, origins=given.origins), f"symmetrised ({how})")


def _symmetrised(nominal: Array, hi: Array | None, lo: Array | None) -> tuple[Array, Array, str]:
    """Equal and opposite shifts, and how they were found. Neither empties a bin more than fully."""
    if hi is not None and lo is not None:
        shift, how = (hi - lo) / 2, "half the difference of hi and lo"
    elif hi is not None:
        shift, how = hi - nominal, "lo mirrors hi"
    else:
        assert lo is not None
        shift, how = nominal - lo, "hi mirrors lo"
    floor = np.where(nominal >= 0, 0.0, -np.inf)
    stopped = int(np.count_nonzero(nominal - np.abs(shift) < floor))
    if stopped:
        how += f", stopping at zero in {stopped} {'bins' if stopped > 1 else 'bin'}"
    return np.maximum(nominal + shift, floor), np.maximum(nominal - shift, floor), how


def _is_negligible(nominal: Array, sides: Iterable[Array], threshold: Any) -> bool:
    """Whether neither side moves any bin by more than this fraction of it."""
    if not 0 <= finite(threshold, "`prune`") < 1:
        raise HepfitError(f"`prune` is a fraction below 1, not {threshold}; write 0.005 for 0.5%")
    return all(np.all(np.abs(side - nominal) <= threshold * np.abs(nominal)) for side in sides)
