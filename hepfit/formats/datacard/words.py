"""The spelling of a datacard's words."""

import math

from hepfit.errors import HepfitError
from hepfit.formats.datacard.card import LOG_NORMALS, Effect


def number(word: str, what: str) -> float:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if "_" in word or not abs(value) < 1e100:
        raise HepfitError(f"{what} must be a finite number, not {word!r:.40}; write it like 1.05 or 1e3")
    return value


def checked(name: str) -> str:
    """A name, unless some of its bytes were no text."""
    if "\ufffd" in name:
        raise HepfitError(f"the name {name!r:.40} has bytes that are not UTF-8; save the card as UTF-8")
    return name


def bounds(word: str) -> tuple[float, float]:
    ends = word[1:-1].split(",")
    if word[0] + word[-1] != "[]" or len(ends) != 2:
        raise HepfitError(f"{word!r:.40} is no range; write [min,max]")
    lower, upper = (float(end) if end in ("-inf", "inf", "+inf") else number(end, "the end of a range") for end in ends)
    return lower, upper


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
    if not fewest <= len(words) <= most:
        raise HepfitError(f"it has too {'few' if len(words) < fewest else 'many'} words; write '{form}'")
