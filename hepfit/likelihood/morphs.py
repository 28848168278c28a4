"""Morphs that keep a sample's bins positive, as formulas over its bins."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from hepfit.errors import HepfitError
from hepfit.formula.tape import column
from hepfit.formula.tree import Node, call, name, paired
from hepfit.model.modifiers import HistoSys, Morph, can_go_negative
from hepfit.results import Array

SOFTNESS = 1e-3
"""The floor at zero is rounded over this fraction of a bin's variations, so that the likelihood has no kink."""


def _smooth_abs(a: Node, reach: float) -> Node:
    square = a * a * reach**-2
    return call(
        "where", call("less", square, 1), reach * square * (1.875 + square * (0.375 * square - 1.25)), call("abs", a)
    )


def morph_formula(nominal: Array, modifiers: Sequence[HistoSys]) -> tuple[Node, list[Array]] | None:
    """A sample's morphed bins as a formula, with its weights and columns; `None` where the plain sum will do."""
    morphs = cast(Sequence[Morph], modifiers)
    if len({(m.logarithmic, m.normalised) if isinstance(m, Morph) else None for m in modifiers}) > 1:
        raise HepfitError("its morphs are of different kinds, such as shape and shapeN; make them all alike")
    ends = np.array([(m.hi, m.lo) for m in morphs])
    if logarithmic := morphs[0].logarithmic:
        usable = (ends > 0) & (nominal > 0)
        shifts = np.log(np.where(usable, ends, 1.0) / np.where(usable, nominal, 1.0))
    else:
        shifts = ends - nominal
    if not logarithmic and not can_go_negative(nominal, morphs):
        return None
    width = SOFTNESS * np.abs(shifts).max(axis=(0, 1))  # zero where nothing varies, so that an empty bin stays empty
    columns, terms = [nominal, width, np.divide(0.25, width, out=np.zeros(len(width)), where=width > 1e-100)], []
    for morph, (up, down) in zip(morphs, shifts, strict=True):
        a = name(morph.name)
        terms.append(a * column(len(columns)) + _smooth_abs(a, morph.smooth_range) * column(len(columns) + 1))
        columns += [0.5 * (up - down), 0.5 * (up + down)]
    if logarithmic:
        formula = column(0) * call("exp", paired("add", terms))
    else:  # max(m, 0), with a parabola between -w and w
        m, w = column(0) + paired("add", terms), column(1)
        formula = call(
            "where", call("less", m, w), call("where", call("less", m, -w), 0, (m + w) * (m + w) * column(2)), m
        )
    return formula, [np.ones(len(nominal)), *columns]
