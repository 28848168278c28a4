"""Path patterns, such as 'file.root:{sample}_jes_{side}', which name a systematic's histograms."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

from hepfit.errors import HepfitError, choose
from hepfit.inputs import histograms

FIELD = re.compile(r"\{(?P<name>[^{}=]*)(?:=(?P<words>[^{}]*))?\}")
SIDES = {"hi": "up", "lo": "down"}


def is_pattern(text: object) -> TypeGuard[str]:
    return isinstance(text, str) and ":" in text and FIELD.search(text) is not None


@dataclass(frozen=True)
class Pattern:
    """`{sample}` and `{channel}` stand for their names; `{side}` for up and down, or `{side=Up,Down}` for those."""

    text: str
    read: Callable[[str], object] = str
    """What becomes of a path, once it is filled in."""

    def filled(self, names: Mapping[str, str], side: str) -> object:
        return self.read(FIELD.sub(lambda field: _text_of(field, names, side), self.text))


def _text_of(field: re.Match[str], names: Mapping[str, str], side: str) -> str:
    choose("field of a path pattern", field["name"], (*names, "side"))
    if field["words"] is None:
        return names.get(field["name"], SIDES[side])
    words = [word.strip() for word in field["words"].split(",")]
    if field["name"] != "side" or len(words) != 2 or len(set(words)) != 2:
        raise HepfitError(f"{field.group()} does not name two sides; write it as {{side=Up,Down}}, hi first")
    hi, lo = words
    return hi if side == "hi" else lo


def expanded(effect: object, **names: str) -> Any:
    """A systematic's effect, with its patterns filled in for one sample."""
    if is_pattern(effect):
        effect = Pattern(effect)
    if isinstance(effect, Pattern):
        if not any(field["name"] == "side" for field in FIELD.finditer(effect.text)):
            raise HepfitError(
                f"the pattern {effect.text!r} names one histogram; put {{side}} in it, or give `hi` and `lo`"
            )
        return [effect.filled(names, side) for side in SIDES]
    if isinstance(effect, list | tuple) and len(effect) == 2:
        return [_filled(source, names, side) for source, side in zip(effect, SIDES, strict=True)]
    if isinstance(effect, Mapping) and effect.keys() == SIDES.keys():
        return {side: _filled(source, names, side) for side, source in effect.items()}
    return effect


def _filled(source: object, names: Mapping[str, str], side: str) -> object:
    """One side's histogram, which may be a sum of several."""
    if is_pattern(source):
        source = Pattern(source)
    if isinstance(source, Pattern):
        return source.filled(names, side)
    if histograms.is_pair(source) or histograms.is_numbers(source):
        return source
    if isinstance(source, list | tuple):
        return [_filled(part, names, side) for part in source]
    return source
