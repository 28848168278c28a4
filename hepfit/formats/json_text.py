"""JSON text, read strictly."""

import json
import math
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

from hepfit.disk import read_at_most
from hepfit.errors import HepfitError

MOST_BYTES = 256 * 2**20
MOST_LEVELS = 64
_CONTAINERS = frozenset({dict, list})

JsonObject = dict[str, Any]
"""An object of a JSON file, whose values its reader has yet to check."""


def read(path: Path) -> bytes:
    return read_at_most(path, MOST_BYTES, "split or prune the model")


def parse(content: bytes) -> Any:
    """The value in a file. Python's parser alone would take NaN, and keep the last of two equal keys."""
    too_deep = HepfitError(f"it is nested more than {MOST_LEVELS} levels deep, as no model is; export it again")
    try:
        value = json.loads(content, object_pairs_hook=_object, parse_constant=_constant)
    except UnicodeDecodeError as error:
        raise HepfitError(f"byte {error.start} is not valid in {error.encoding}; save the file as UTF-8") from None
    except ValueError as error:
        raise HepfitError(f"it is not valid JSON ({error}); mend it there, or export it again") from None
    except RecursionError:
        raise too_deep from None
    if _is_too_deep(value):
        raise too_deep
    return value


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MOST_LEVELS + 1):
        children = chain.from_iterable(parent.values() if type(parent) is dict else parent for parent in level)
        level = [child for child in children if type(child) in _CONTAINERS]
    return bool(level)


def _object(pairs: list[tuple[str, object]]) -> JsonObject:
    found = dict(pairs)
    if len(found) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        repeated = max(counts, key=lambda key: counts[key])
        place = f"the object named {found['name']!r:.60}" if "name" in found else "one object"
        raise HepfitError(f"the key {repeated!r} appears twice in {place}; keep one")
    return found


def _constant(word: str) -> float:
    if word == "NaN":
        raise HepfitError("it holds NaN, which is no number in JSON; search the file for NaN and mend that input")
    return -math.inf if word.startswith("-") else math.inf
