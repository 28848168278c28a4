"""The spelling of a datacard's words."""

import math

from hepfit.errors import HepfitError
from hepfit.formats.datacard.card import LOG_NORMALS, Effect

LARGEST = 1e100
"""A number must be smaller, so that its square and its products are finite too."""


def number(word: str, what: str) -> float:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if "_" in word or not abs(value) < LARGEST:
        raise HepfitError(f"{what} must be a finite number, not {word!r:.40}; write it like 1.05 or 1e3")
    return value


def checked(name: str) -> str:
    """A name, unless some of its bytes were no text."""
    if "\ufffd" in name:
        raise HepfitError(f"the name {name!r:.40} has bytes that are not UTF-8; save the card as UTF-8")
    return name


def bounds(word: str) -> tuple[float, float]:
    in_brackets = word.startswith("[") and word.endswith("]")
    if not in_brackets or word.count(",") != 1:
        raise HepfitError(f"{word!r:.40} is no range; write [min,max]")
    lower, upper = word.removeprefix("[").removesuffix("]").split(",")
    return _end_of_range(lower), _end_of_range(upper)


def _end_of_range(word: str) -> float:
    if word in ("-inf", "inf", "+inf"):
        return float(word)
    return number(word, "the end of a range")


def effect(word: str, kind: str, systematic: str) -> Effect | None:
    """An entry of a nuisance's line. A dash or a zero is no effect, and neither is a lnN of 1."""
    if not word.strip("-"):
        return None
    if "/" in word:
        if kind not in LOG_NORMALS and not kind.endswith("?"):
            raise HepfitError(f"{kind} takes one number, not {word!r}; only lnN and lnU take down/up")
        down, up = (number(part, "an entry") for part in word.split("/", 1))
        entry = Effect(up, down, systematic)
        allowed = up > 0 and down > 0
    else:
        entry = Effect(number(word, "an entry"), None, systematic)
        allowed = entry.value >= 0 or kind == "trG"
    if not allowed:
        raise HepfitError(f"the entry {word!r} must be positive; write - for no effect, and 0.9 for a fall of 10%")
    if entry.value == 0 or (kind == "lnN" and entry.value == 1 and entry.down is None):
        return None
    return entry


def require_words(words: list[str], fewest: int, most: float, form: str) -> None:
    if len(words) < fewest:
        raise HepfitError(f"it has too few words; write '{form}'")
    if len(words) > most:
        raise HepfitError(f"it has too many words; write '{form}'")
