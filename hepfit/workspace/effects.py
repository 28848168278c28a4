"""A systematic's effect in the short form, as a modifier of one sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from hepfit.errors import HepfitError, choose, listing, located, suggestion, warn
from hepfit.model.histogram import Histogram
from hepfit.model.modifiers import Formula, HistoSys, NormFactor, NormSys
from hepfit.workspace.variations import Treated, treated

SIDES = ("hi", "lo")
TREATMENTS = ("symmetrise", "prune")
OTHER_SIDES = ("up", "down", "dn", "high", "low")
SUSPECT_FACTOR, IMPLAUSIBLE_FACTOR = 5.0, 20.0


@dataclass(frozen=True)
class Varied:
    """One side of a systematic, filled from events, by channel and sample."""

    sources: dict[tuple[str, str], Any]


class Treatment(NamedTuple):
    """What is done to the systematics of a channel, unless one says otherwise."""

    symmetrise: object
    prune: object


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


def modifier_of(name: str, effect: Any, nominal: object, treatment: Treatment, flow: str) -> Treated:
    """From a relative uncertainty; hi and lo, as factors or as histograms; a formula; or "free"."""
    if isinstance(effect, str) and effect == "free":
        return Treated(NormFactor(name))
    if isinstance(effect, Mapping) and set(effect) == {"formula"}:
        return Treated(Formula(effect["formula"]))
    effect = _with_named_sides(effect)
    symmetrise, prune = treatment
    if isinstance(effect, Mapping):
        symmetrise, prune = effect.get("symmetrise", symmetrise), effect.get("prune", prune)
    if not isinstance(symmetrise, bool | None):
        raise HepfitError(f"`symmetrise` is true or false, not {symmetrise!r:.60}")
    sides = _sides(effect, may_lack_one=bool(symmetrise))
    kind: type[NormSys | HistoSys]
    if all(isinstance(side, Real) for side in sides.values()):
        kind = NormSys
        _check_factors(name, sides)
    else:
        kind = HistoSys
        sides = {key: side if _is_counts(side) else Histogram.read(side, flow=flow) for key, side in sides.items()}
    if not symmetrise and prune is None:
        return Treated(kind(name, **sides))
    return treated(kind, name, sides, nominal, bool(symmetrise), prune)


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
