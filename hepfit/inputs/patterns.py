"""Path patterns, such as 'file.root:{sample}_jes_{side}', which name a systematic's histograms."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hepfit.errors import HepfitError, choose
from hepfit.inputs import histograms

FIELD = re.compile(r"\{([^{}=]*)(?:=([^{}]*))?\}")
SIDES = {"hi": "up", "lo": "down"}


def is_pattern(text: Any) -> bool:
    return isinstance(text, str) and ":" in text and FIELD.search(text) is not None


@dataclass(frozen=True)
class Pattern:
    """`{sample}` and `{channel}` stand for their names; `{side}` for up and down, or `{side=Up,Down}` for those."""

    text: str
    read: Callable[[str], Any] = str
    """What becomes of a path, once it is filled in."""

    def filled(self, names: Mapping[str, str], side: str) -> Any:
        def value(field: re.Match[str]) -> str:
            choose("field of a path pattern", field[1], (*names, "side"))
            if field[2] is None:
                return names.get(field[1], SIDES[side])
            words = [word.strip() for word in field[2].split(",")]
            if field[1] != "side" or len(set(words)) != 2 or len(words) != 2:
                raise HepfitError(f"{field[0]} does not name two sides; write it as {{side=Up,Down}}, hi first")
            return words[side == "lo"]

        return self.read(FIELD.sub(value, self.text))


def expanded(effect: Any, **names: str) -> Any:
    """A systematic's effect, with its patterns filled in for one sample."""

    def filled(source: Any, side: str) -> Any:
        if isinstance(source, list | tuple) and not (histograms.is_pair(source) or histograms.is_numbers(source)):
            return [filled(part, side) for part in source]
        source = Pattern(source) if is_pattern(source) else source
        return source.filled(names, side) if isinstance(source, Pattern) else source

    if isinstance(effect, Pattern) or is_pattern(effect):
        text = effect if isinstance(effect, str) else effect.text
        if "side" not in (name for name, _ in FIELD.findall(text)):
            raise HepfitError(f"the pattern {text!r} names one histogram; put {{side}} in it, or give `hi` and `lo`")
        effect = effect, effect
    if isinstance(effect, list | tuple) and len(effect) == 2:
        return [filled(source, side) for source, side in zip(effect, SIDES, strict=True)]
    if isinstance(effect, Mapping) and effect.keys() == SIDES.keys():
        return {side: filled(source, side) for side, source in effect.items()}
    return effect
