"""The short ways to write a systematic's effect on one sample, spelt out as `hi` and `lo`."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from hepfit.errors import HepfitError, choose
from hepfit.inputs.events import KEYS, Events
from hepfit.inputs.patterns import OTHER_SIDES, SIDES, choices, fields_in, filled, side_words
from hepfit.workspace.variations import TREATMENTS

SELECTIONS = ("samples", "channels", "decorrelate")
EFFECT_KEYS = (*SIDES, "formula", "effect", "combine", "members", *KEYS)
"""A mapping with one of these keys is an effect, and not a list of samples."""


def is_effect(effects: object, samples: Collection[str]) -> bool:
    """Whether a systematic gives one effect, rather than one for each of some samples."""
    if not isinstance(effects, Mapping) or set(effects) == {"formula"}:
        return True
    if effects.keys() & SIDES and effects.keys() <= {*SIDES, *TREATMENTS}:
        return True
    return effects.keys().isdisjoint(samples) and not effects.keys().isdisjoint([*EFFECT_KEYS, *SELECTIONS])


def is_spelt_out(effect: object) -> bool:
    has_short_keys = isinstance(effect, Mapping) and not effect.keys().isdisjoint(
        {*EFFECT_KEYS, *SELECTIONS} - {*SIDES, "formula"}
    )
    return not has_short_keys and not fields_in(effect) and not _is_weighted_path(effect)


def spelt_out_effect(effect: Any, words: Mapping[str, str]) -> object:
    """With these fields filled in, and without its choice of samples and channels."""
    effect = filled(effect, words)
    options = {}
    if isinstance(effect, Mapping):
        for key in effect:
            if str(key).lower() in OTHER_SIDES:
                raise HepfitError(f"it has the key {key!r}; call its sides `hi` and `lo`")
            choose("key", key, (*EFFECT_KEYS, *SELECTIONS, *TREATMENTS))
        options = {key: effect[key] for key in TREATMENTS if key in effect}
        effect = {key: value for key, value in effect.items() if key not in (*SELECTIONS, *TREATMENTS)}
        if set(effect) == {"effect"}:
            effect = effect["effect"]
        elif not effect or ("effect" in effect and set(effect) != {"effect", "combine"}):
            raise HepfitError("give its effect once: as `effect: 0.05`, as `hi` and `lo`, or as keys such as `weight`")
    is_set = isinstance(effect, Mapping) and not effect.keys().isdisjoint(["combine", "members"])
    effect = _set_of(effect) if is_set else _with_sides(effect, may_lack_one=False)
    for field in fields_in(effect):
        _refuse_field(field, words)
    return {"effect": effect, **options} if options else effect


def _refuse_field(field: str, words: Mapping[str, str]) -> None:
    if field == "mass":
        raise HepfitError("{mass} is known only for a signal that has it too, in a config with `masses`")
    if choices(f"{{{field}}}") != [{}]:
        raise HepfitError(f"{{{field}}} makes a set; put the same braces in its name for a family, or give `combine`")
    choose("field of a path pattern", field, (*words, "side"))


def _set_of(effect: Mapping[str, Any]) -> dict[str, object]:
    """Its members are listed, or come from the ranges in its other keys."""
    if "combine" not in effect:
        raise HepfitError("say how to `combine` its members, such as 'envelope'")
    rest = {key: value for key, value in effect.items() if key != "combine"}
    listed = [rest]
    if set(rest) in ({"members"}, {"effect"}):
        (given,) = rest.values()
        listed = list(given) if isinstance(given, list | tuple) else [given]
    members = [filled(member, words) for member in listed for words in choices(member)]
    return {"combine": effect["combine"], "members": [_with_sides(member, may_lack_one=True) for member in members]}


def _with_sides(effect: Any, may_lack_one: bool) -> object:
    """What holds `{side}` becomes both sides, and a change of the events without it is `hi` alone."""
    if isinstance(effect, Mapping) and effect.keys() & SIDES:
        return {key: filled(side, side_words(side, key)) if key in SIDES else side for key, side in effect.items()}
    if isinstance(effect, Real):
        return effect
    if isinstance(effect, list | tuple) and len(effect) == 2 and not may_lack_one and not _is_weighted_path(effect):
        return [filled(side, side_words(side, key)) for key, side in zip(SIDES, effect, strict=True)]
    if side_words(effect, "hi"):
        return {side: filled(effect, side_words(effect, side)) for side in SIDES}
    changes_events = isinstance(effect, Events) or (isinstance(effect, Mapping) and effect.keys() & set(KEYS))
    is_lone_side = changes_events or is_path(effect) or _is_weighted_path(effect)
    return {"hi": effect} if is_lone_side or may_lack_one else effect


def is_path(effect: object) -> bool:
    return isinstance(effect, str) and ":" in effect


def _is_weighted_path(effect: object) -> bool:
    return isinstance(effect, list | tuple) and len(effect) == 2 and is_path(effect[0]) and isinstance(effect[1], Real)
