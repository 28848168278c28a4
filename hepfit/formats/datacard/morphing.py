"""A process's template and its shape systematics, with Combine's interpolation.

A channel with autoMCStats takes its templates as they are. Elsewhere a template is scaled to the rate, and scaled
back to it after morphing. A shapeN keeps the nominal total in both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hepfit.errors import HepfitError, located
from hepfit.formats.datacard.card import Card, CardColumn, Nuisance
from hepfit.formats.datacard.templates import CardTemplates
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import LogNormal, Morph
from hepfit.results import Array

NEGLIGIBLE = 1e-3
"""Combine leaves out a variation's change of the total where it is less than this, both up and down."""


@dataclass(frozen=True)
class Morphed:
    nominal: Histogram
    morphs: list[Morph]
    norms: list[LogNormal]
    """The factors by which the morphs change the total."""


class Interpolation:
    """The interpolation of one column's template, by these lines of the card."""

    def __init__(self, card: Card, templates: CardTemplates, column: CardColumn, lines: Sequence[Nuisance]) -> None:
        self.card = card
        self.templates = templates
        self.column = column
        self.lines = lines
        self.statistics = card.statistics.get(column.channel)
        self.separates_norms = self.statistics is None or self.statistics.separate_norms
        self.logarithmic = any(line.is_logarithmic for line in lines)
        self.normalised = self.statistics is None or self.logarithmic
        """Whether the morphed template is scaled back to its total."""

    def morphed(self, template: Histogram, rate: float) -> Morphed:
        total = float(template.values.sum())
        needs_total = self.normalised or (self.lines and self.separates_norms)
        if total == 0 or (total < 0 and needs_total):
            raise HepfitError(
                f"{template.source} has a total of {total:g}; set its rate to 0 to leave it out, "
                "or give a positive template and a negative rate"
            )
        base = self._base(template)
        scale = 1.0
        if not self.statistics:
            scale = rate / base.sum()
        elif self.logarithmic:
            scale = total / base.sum()
        morphs: dict[str, Morph] = {}
        norms = []
        for line in self.lines:
            with located(f"{line.place}: {line.kind} {line.name!r}"):
                morph, rise, fall = self._morph(line, template, base)
                if line.name in morphs:
                    morph = _together(morphs[line.name], morph, base)
                morphs[line.name] = morph
            if max(abs(rise - 1), abs(fall - 1)) >= NEGLIGIBLE:
                size = line.effects[self.column].value
                norms.append(LogNormal(line.name, float(np.power(rise, size)), float(np.power(fall, size))))
        variances = template.variances
        if variances is not None and not self.statistics:
            variances = scale**2 * variances
        nominal = Histogram(scale * base, template.edges, variances, template.label, source=template.source)
        scaled = [replace(morph, hi=scale * morph.hi, lo=scale * morph.lo) for morph in morphs.values()]
        return Morphed(nominal, scaled, norms)

    def _base(self, template: Histogram) -> Array:
        """The bins that the shifts are added to. Negative ones count as zero, before the shifts or after them."""
        if (template.values >= 0).all():
            return template.values
        self.card.notes.append(f"the negative bins of {template.source} count as zero, as in Combine")
        if not self.lines or self.logarithmic:
            return np.maximum(template.values, 0)
        if not self.statistics and len(template) < self.templates.most_bins:
            return np.maximum(template.values, 0)  # Combine floors them as it pads the channel to the widest one
        return template.values

    def _morph(self, line: Nuisance, template: Histogram, base: Array) -> tuple[Morph, float, float]:
        """A line's morph, and the ratios of its histograms' totals to the nominal one."""
        size, down, systematic = line.effects[self.column]
        if line.is_logarithmic != self.logarithmic:
            raise HepfitError("the process has both shape and shapeN; make them all alike")
        if down is not None:
            raise HepfitError("it has histograms, so its entry is their scale; give one number, such as 1")
        hi, rise = self._one_sigma(f"{systematic}Up", size, template, base)
        lo, fall = self._one_sigma(f"{systematic}Down", size, template, base)
        smallest = min(1.0, *(each.effects[self.column].value for each in self.lines))
        morph = Morph(
            line.name, hi, lo, logarithmic=self.logarithmic, smooth_range=smallest / size, normalised=self.normalised
        )
        return morph, rise, fall

    def _one_sigma(self, variation: str, size: float, template: Histogram, base: Array) -> tuple[Array, float]:
        """The bins at one sigma, which is `size` times the variation, and the ratio that was taken out of them."""
        varied = self.templates.histogram(self.column, variation)
        ratio = 1.0
        with located(varied.source):
            varied.require_edges(template.edges)
            if self.separates_norms:
                ratio = float(varied.values.sum() / template.values.sum())
            if ratio <= 0:
                raise HepfitError("its total must be positive; mend it, or write - for this process")
        end = varied.values / ratio
        if self.logarithmic:
            return base * _ratios(end, base) ** size, ratio
        return base + size * (end - template.values), ratio


def _ratios(varied: Array, nominal: Array) -> Array:
    """Their ratio, which is 1 in a bin where either is empty."""
    return np.asarray(np.divide(varied, nominal, out=np.ones(len(nominal)), where=(varied > 0) & (nominal > 0)))


def _together(first: Morph, second: Morph, base: Array) -> Morph:
    """Two morphs of one parameter as one."""
    if first.smooth_range != second.smooth_range:
        raise HepfitError("another line morphs this process by the same name, with another entry; make them alike")
    if first.logarithmic:
        return replace(first, hi=first.hi * _ratios(second.hi, base), lo=first.lo * _ratios(second.lo, base))
    return replace(first, hi=first.hi + second.hi - base, lo=first.lo + second.lo - base)
