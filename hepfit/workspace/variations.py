"""Preparing a systematic's effect on one sample: combining, symmetrising, smoothing, pruning and splitting it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hepfit.errors import HepfitError, choose
from hepfit.model.histogram import Histogram, finite
from hepfit.model.modifiers import BinErrors, HistoSys, Modifier, NormSys
from hepfit.model.origins import MixedBins, Origin
from hepfit.model.sample import Sample
from hepfit.results import Array
from hepfit.workspace.mc_noise import smoothed

PARTS = ("normalisation", "shape")
COMBINATIONS = ("envelope", "hessian", "hessian_pairs", "replicas")
ROUNDING = 1e-12
MOST_NAMED = 3


@dataclass(frozen=True)
class Treatment:
    """What is to be done to a variation."""

    symmetrise: bool = False
    smooth: bool = False
    prune: float | None = None
    split: bool = True
    only: str | None = None

    def __post_init__(self) -> None:
        for key in ("symmetrise", "smooth", "split"):
            if not isinstance(vars(self)[key], bool):
                raise HepfitError(f"`{key}` is true or false, not {vars(self)[key]!r:.60}")
        if self.prune is not None and not 0 <= finite(self.prune, "`prune`") < 1:
            raise HepfitError(f"`prune` is a fraction below 1, not {self.prune}; write 0.005 for 0.5%")
        if self.only is not None:
            choose("part of a variation", self.only, PARTS)

    def updated(self, keys: Mapping[str, Any]) -> Self:
        """With those of these keys that are its own, and have a value."""
        return replace(self, **{key: keys[key] for key in TREATMENTS if keys.get(key) is not None})


TREATMENTS = tuple(field.name for field in fields(Treatment))


@dataclass(frozen=True)
class Variation:
    """What a systematic adds to a sample's bins at +1 and -1 sigma. A factor is a variation of one bin of 1."""

    nominal: Array
    up: Array | None
    down: Array | None
    noise: Array | None = None
    """The MC error of the shifts, where it is known."""
    origins: tuple[Origin, ...] = ()
    """What its sides and its nominal were made from."""

    @classmethod
    def of_factors(cls, hi: float | None, lo: float | None) -> Self:
        up, down = (None if factor is None else np.array([factor - 1.0]) for factor in (hi, lo))
        return cls(np.ones(1), up, down)

    @classmethod
    def of_sample(cls, sample: Sample, name: str) -> Self:
        """Of its factor and its morph of this name, together."""
        nominal = sample.histogram.values
        factor, morph = parts_of(sample, name)
        hi, lo = (morph.hi, morph.lo) if morph else (nominal, nominal)
        if factor:
            hi, lo = factor.hi * hi, factor.lo * lo
        noise = morph.noise if morph and morph.noise is not None else like_nominal(mc_variances([sample], len(nominal)))
        origins = (*(morph.origins or ()), *sample.histogram.origins) if morph else ()
        return cls(nominal, hi - nominal, lo - nominal, noise, origins)

    @property
    def sides(self) -> list[Array]:
        return [side for side in (self.up, self.down) if side is not None]


def parts_of(sample: Sample, name: str) -> tuple[NormSys | None, HistoSys | None]:
    """A sample's factor and its morph of this name."""
    own = [modifier for modifier in sample.modifiers if modifier.name == name]
    factor = next((modifier for modifier in own if isinstance(modifier, NormSys)), None)
    morph = next((modifier for modifier in own if isinstance(modifier, HistoSys)), None)
    return factor, morph


def mc_variances(samples: Iterable[Sample], bins: int) -> Array:
    """The MC variance of the samples' sum: what their modifiers state, or else what their histograms know."""
    variances = np.zeros(bins)
    for sample in samples:
        stated = [modifier.errors**2 for modifier in sample.modifiers if isinstance(modifier, BinErrors)]
        if stated:
            variances += sum(stated)
        elif sample.histogram.variances is not None:
            variances += sample.histogram.variances
    return variances


def like_nominal(variances: Array) -> Array | None:
    """The noise of a variation that has as many simulated events as the nominal, if those are known."""
    return np.sqrt(2 * variances) if variances.any() else None


def noise_between(nominal: Histogram, sides: Iterable[Histogram]) -> Array | None:
    """The MC error of the difference to the noisier side."""
    own = np.zeros(len(nominal)) if nominal.variances is None else nominal.variances
    known = [side.variances for side in sides if side.variances is not None]
    return np.sqrt(own + np.max(known, axis=0)) if known else like_nominal(own)


def combined(members: Sequence[Variation], how: str) -> Variation:
    """One variation from a set, bin by bin."""
    choose("way to combine", how, COMBINATIONS)
    if len(members) < 2:
        raise HepfitError("a set needs two or more members to combine; list them, or give a range such as {1..30}")
    shifts = np.array([side for member in members for side in member.sides])
    if how == "envelope":
        up, down = shifts.max(axis=0, initial=0.0), shifts.min(axis=0, initial=0.0)
    else:
        up = _spread(members, how)
        down = _stopped_at_zero(members[0].nominal, -up)
    noises = [member.noise for member in members if member.noise is not None]
    origins = tuple(origin for member in members for origin in member.origins)
    return Variation(members[0].nominal, up, down, np.max(noises, axis=0) if noises else None, origins)


def _spread(members: Sequence[Variation], how: str) -> Array:
    """The standard deviation of replicas, or the eigenvectors' shifts in quadrature."""
    shifts = np.array([_symmetric_shift(member) for member in members])
    if how == "replicas":
        return np.asarray(shifts.std(axis=0, ddof=1))
    if how == "hessian_pairs":
        if len(shifts) % 2:
            raise HepfitError(f"{len(shifts)} members make no pairs; leave the central one out")
        shifts = (shifts[0::2] - shifts[1::2]) / 2
    return np.asarray(np.linalg.norm(shifts, axis=0))


def _symmetric_shift(variation: Variation) -> Array:
    if variation.up is not None and variation.down is not None:
        return (variation.up - variation.down) / 2
    (side,) = variation.sides
    return -side if variation.up is None else side


def _stopped_at_zero(nominal: Array, shifts: Array) -> Array:
    return np.where(nominal >= 0, np.maximum(shifts, -nominal), shifts)


class Prepared(NamedTuple):
    """Either part is `None` if there is none."""

    factors: tuple[float, float] | None
    """At +1 and -1 sigma."""
    shape: Variation | None
    done: list[str]
    """What was done to it."""

    def modifiers(self, factor: NormSys, morph: HistoSys) -> list[Modifier]:
        """Of the kinds and names of these two."""
        modifiers: list[Modifier] = []
        if self.factors:
            hi, lo = self.factors
            modifiers.append(replace(factor, hi=hi, lo=lo))
        if self.shape:
            nominal, (up, down) = self.shape.nominal, self.shape.sides
            noise, origins = self.shape.noise, self.shape.origins
            modifiers.append(replace(morph, hi=nominal + up, lo=nominal + down, noise=noise, origins=origins))
        return modifiers


def prepared(variation: Variation, treatment: Treatment) -> Prepared:
    done = []
    if _is_negligible(variation, treatment.prune):
        return Prepared(None, None, [_pruning("", treatment)])
    if treatment.smooth and len(variation.nominal) > 2:
        variation = _marked_as_mixed(_smoothed(variation))
        done.append("smoothed")
    if treatment.symmetrise and not _is_symmetric(variation):
        variation, how = _symmetrised(variation)
        done.append(f"symmetrised ({how})")

    factors, shape = _split(variation) if treatment.split or treatment.only else (None, variation)
    if factors is None and treatment.only:
        if variation.nominal.any():
            raise HepfitError("its totals are not all positive, so it has no shape and normalisation; leave `only` out")
        return Prepared(None, _trace(variation), done)
    if factors is None:
        return Prepared(None, variation, done)

    is_flat = _is_negligible(shape, ROUNDING)
    drops_shape = not is_flat and treatment.only == "normalisation"
    if not is_flat and not drops_shape and _is_negligible(shape, treatment.prune):
        done.append(_pruning("shape ", treatment))
        drops_shape = True
    if drops_shape or treatment.only == "shape":  # either part alone depends on the totals
        shape = _marked_as_mixed(shape)
    kept_shape = _trace(shape) if is_flat or drops_shape else shape
    return Prepared(None if treatment.only == "shape" else factors, kept_shape, done)


def _marked_as_mixed(variation: Variation) -> Variation:
    """For blinding, which follows only histograms that have origins."""
    return replace(variation, origins=(*variation.origins, MixedBins())) if variation.origins else variation


def _trace(variation: Variation) -> Variation | None:
    """A shape that does nothing, where blinding must still see which histograms a variation was made from."""
    nothing = np.zeros(len(variation.nominal))
    return Variation(variation.nominal, nothing, nothing, None, variation.origins) if variation.origins else None


def _pruning(part: str, treatment: Treatment) -> str:
    return f"{part}pruned (no bin moves by over {100 * (treatment.prune or 0):g}%)"


def _is_negligible(variation: Variation, threshold: float | None) -> bool:
    """Whether neither side moves any bin by more than this fraction of it."""
    if threshold is None:
        return False
    return all(np.all(np.abs(side) <= threshold * np.abs(variation.nominal)) for side in variation.sides)


def _smoothed(variation: Variation) -> Variation:
    nominal, noise = variation.nominal, variation.noise
    if noise is None:
        if np.count_nonzero(nominal) > 2:
            raise HepfitError(
                "smoothing needs MC errors, and the sample has none; fill it with Sumw2, or do not smooth"
            )
        return variation
    up, down = (None if side is None else smoothed(nominal, side, noise) for side in (variation.up, variation.down))
    return replace(variation, up=up, down=down, noise=np.zeros(len(nominal)))


def _is_symmetric(variation: Variation) -> bool:
    if variation.up is None or variation.down is None:
        return False
    return bool(np.all(np.abs(variation.up + variation.down) <= 2 * ROUNDING * np.abs(variation.nominal)))


def _symmetrised(variation: Variation) -> tuple[Variation, str]:
    """With equal and opposite shifts, and how they were found. Neither empties a bin more than fully."""
    how = "half the difference of hi and lo"
    if variation.down is None:
        how = "lo mirrors hi"
    elif variation.up is None:
        how = "hi mirrors lo"
    shift = _symmetric_shift(variation)
    up, down = _stopped_at_zero(variation.nominal, shift), _stopped_at_zero(variation.nominal, -shift)
    if np.any(up != -down):
        how += ", stopping at zero"
    return replace(variation, up=up, down=down), how


def _split(variation: Variation) -> tuple[tuple[float, float] | None, Variation]:
    """The factors on the total, and the shapes of the nominal total. Unless all totals are positive, it stays whole."""
    nominal = variation.nominal
    hi, lo = (nominal + side for side in variation.sides)
    if min(nominal.sum(), hi.sum(), lo.sum()) <= 0:
        return None, variation
    hi_factor, lo_factor = float(hi.sum() / nominal.sum()), float(lo.sum() / nominal.sum())
    return (hi_factor, lo_factor), replace(variation, up=hi / hi_factor - nominal, down=lo / lo_factor - nominal)


def done_notes(done: Mapping[str, Sequence[str]]) -> list[str]:
    """One line for each thing that was done, given the variations that it was done to."""
    notes = []
    for what, variations in done.items():
        rest = f" and {len(variations) - MOST_NAMED} more" if len(variations) > MOST_NAMED else ""
        notes.append(f"{what}: {', '.join(variations[:MOST_NAMED])}{rest}")
    return notes
