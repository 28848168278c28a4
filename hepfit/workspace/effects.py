"""A systematic's effect in the short form, as a modifier of one sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hepfit.errors import HepfitError, choose, listing, located, suggestion, warn
from hepfit.inputs.patterns import OTHER_SIDES
from hepfit.model.histogram import Histogram, finite, require
from hepfit.model.modifiers import Formula, HistoSys, Modifier, NormFactor, NormSys
from hepfit.workspace.variations import TREATMENTS, Treatment, Variation, combined, noise_between, prepared

SIDES = ("hi", "lo")
SUSPECT_FACTOR, IMPLAUSIBLE_FACTOR = 5.0, 20.0


@dataclass(frozen=True)
class Varied:
    """One side of a systematic, filled from events, by channel and sample."""

    sources: dict[tuple[str, str], Any]


def names_samples(effects: Any) -> bool:
    """Whether a systematic lists its samples, rather than giving one effect for all."""
    return isinstance(effects, Mapping) and set(effects) != {"formula"} and not _has_sides(effects)


def _has_sides(effect: Mapping[str, Any]) -> bool:
    return bool(effect.keys() & set(SIDES)) and effect.keys() <= {*SIDES, *TREATMENTS}


def check_systematics(systematics: object, samples: Sequence[str]) -> None:
    if not isinstance(systematics, Mapping | None):
        raise HepfitError("systematics must be like {'lumi': 0.02, 'jes': {'zz': {'hi': ..., 'lo': ...}}}")
    for name, effects in (systematics or {}).items():
        if isinstance(effects, Mapping) and not effects:
            raise HepfitError(f"systematic {name!r} names no sample; give its effect, or remove it")
        if names_samples(effects):
            _check_samples(name, effects, samples)


def _check_samples(name: str, effects: Mapping[str, object], samples: Sequence[str]) -> None:
    stray = [key for key in effects if key not in samples]
    for key in stray:
        if key in (*SIDES, *TREATMENTS):
            continue
        if str(key).lower() in OTHER_SIDES:
            raise HepfitError(f"systematic {name!r} has the key {key!r}; call its sides `hi` and `lo`")
        if effects.keys() & set(SIDES):
            with located(f"systematic {name!r}"):
                choose("key", key, (*SIDES, *TREATMENTS))
        raise HepfitError(f"systematic {name!r} names sample {key!r}, which does not exist; {suggestion(key, samples)}")
    if stray:
        raise HepfitError(
            f"systematic {name!r} has {listing(stray)} where a sample's name belongs; "
            "give `hi` and `lo`, with their options, for all samples or under each sample's name"
        )


class Modifiers(NamedTuple):
    modifiers: list[Modifier]
    done: list[str]
    """What was done to them."""


def modifiers_of(name: str, effect: Any, nominal: object, treatment: Treatment, flow: str) -> Modifiers:
    """From a relative uncertainty; hi and lo, as factors or as histograms; a set of those; a formula; or "free"."""
    if isinstance(effect, Mapping):
        treatment = treatment.updated(effect)
        effect = effect.get("effect", effect)
    if isinstance(effect, str) and effect == "free":
        return Modifiers([NormFactor(name)], [])
    if isinstance(effect, Mapping) and set(effect) == {"formula"}:
        return Modifiers([Formula(effect["formula"])], [])

    is_set = isinstance(effect, Mapping) and "combine" in effect
    effects = effect["members"] if is_set else [effect]
    if is_set:
        _refuse_two_sides(effects, effect["combine"])
    members = [_sides(_with_named_sides(each), may_lack_one=is_set or treatment.symmetrise) for each in effects]
    are_factors = all(isinstance(side, Real) for sides in members for side in sides.values())
    if are_factors:
        variations = [_of_factors(name, sides) for sides in members]
        treatment = replace(treatment, split=True)
    else:
        variations = [_of_histograms(name, sides, nominal, flow) for sides in members]
    variation = combined(variations, effect["combine"]) if is_set else variations[0]
    done = prepared(variation, treatment)
    if are_factors and done.shape:  # one is not positive, which a NormSys refuses
        hi, lo = (1 + side.item() for side in done.shape.sides)
        return Modifiers([NormSys(name, hi, lo)], done.done)
    if are_factors and done.factors and not done.done and not is_set:  # as they were written, to the last digit
        return Modifiers([NormSys(name, **members[0])], [])
    return Modifiers(done.modifiers(NormSys(name, 1.0, 1.0), HistoSys(name, None, None)), done.done)


def _refuse_two_sides(members: Sequence[object], how: object) -> None:
    has_both = any(isinstance(member, Mapping) and member.keys() >= set(SIDES) for member in members)
    if has_both and how in ("hessian_pairs", "replicas"):
        raise HepfitError(
            f"each member of {how!r} is one side, and these have two; combine eigenvectors that have both sides "
            "as 'hessian', or write {up,down} for {side}"
        )


def _of_factors(name: str, sides: Mapping[str, float]) -> Variation:
    _check_factors(name, {side: finite(factor, side) for side, factor in sides.items()})
    return Variation.of_factors(sides.get("hi"), sides.get("lo"))


def _of_histograms(name: str, sides: Mapping[str, Any], nominal: object, flow: str) -> Variation:
    if not isinstance(nominal, Histogram):
        raise HepfitError("a shape cannot be morphed by histograms; constrain one of its parameters")
    read: dict[str, Any] = {}
    for key, side in sides.items():
        if isinstance(side, Real):  # a factor, beside histograms
            _check_factors(name, {key: finite(side, key)})
            read[key] = float(side) * nominal.values
        else:
            read[key] = side if _is_counts(side) else Histogram.read(side, flow=flow)
    given = list(read.values())
    morph = HistoSys(name, given[0], given[-1]).attached(nominal)
    for contents in morph.arrays():
        require(np.isfinite(contents), contents, "contents must be finite; mend the input")
    up = morph.hi - nominal.values if "hi" in sides else None
    down = morph.lo - nominal.values if "lo" in sides else None
    noise = noise_between(nominal, [side for side in read.values() if isinstance(side, Histogram)])
    return Variation(nominal.values, up, down, noise, (*(morph.origins or ()), *nominal.origins))


def _with_named_sides(effect: object) -> object:
    """A relative uncertainty, or a pair, as `hi` and `lo`."""
    if isinstance(effect, Real):
        if not -1 < float(effect) < 1:
            raise HepfitError(
                f"{effect} is no relative uncertainty below 100%; write 0.05 for 5%, or give the factors hi and lo"
            )
        return {"hi": 1 + float(effect), "lo": 1 - float(effect)}
    if isinstance(effect, list | tuple) and len(effect) == 2:
        return dict(zip(SIDES, effect, strict=True))
    return effect


def _sides(effect: object, may_lack_one: bool) -> dict[str, Any]:
    if isinstance(effect, Mapping) and _has_sides(effect) and (may_lack_one or effect.keys() >= set(SIDES)):
        return {key: effect[key] for key in SIDES if key in effect}
    if isinstance(effect, Mapping) and _has_sides(effect):
        raise HepfitError(
            "it has only one side; give both `hi` and `lo`, put {side} in it, or mirror it with `symmetrise`"
        )
    if isinstance(effect, Mapping) and effect:
        given = f"a mapping of {listing(effect)}"
    elif isinstance(effect, list | tuple):
        given = f"a list of {len(effect)}"
    else:
        given = f"{effect!r:.60}"
    raise HepfitError(
        "give a relative uncertainty, both `hi` and `lo` (or one, with `symmetrise`), a `formula`, or 'free', "
        f"not {given}"
    )


def _check_factors(name: str, factors: Mapping[str, float]) -> None:
    """Percentages, yields and relative uncertainties are often written where factors belong."""
    given = " and ".join(f"{side} = {factor:g}" for side, factor in factors.items())
    remedy = "a factor multiplies the sample, so write 1.05 for 5% more, or [105] for a yield of 105 in one bin"
    if max(factors.values()) >= IMPLAUSIBLE_FACTOR:
        raise HepfitError(f"{given} would be far too large; {remedy}. A NormSys takes any factor")
    if max(factors.values()) >= SUSPECT_FACTOR or 0 < max(factors.values()) <= 1 / SUSPECT_FACTOR:
        warn(f"systematic {name!r} has {given}; {remedy}")


def _is_counts(source: Any) -> bool:
    """Bare counts, which take the sample's edges."""
    return hasattr(source, "dtype") or (isinstance(source, list) and all(isinstance(x, Real) for x in source))
