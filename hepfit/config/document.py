"""A YAML file as plain values, with the line of each, and the problems found in it."""

import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.tokens import TagToken

from hepfit.disk import read_at_most
from hepfit.errors import HepfitError, located
from hepfit.inputs.bookings import Place

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
"""Counted with every alias written out."""


def is_numeric(key: str) -> bool:
    """Whether a key is made of numbers. A slip in the punctuation makes such keys of data, so no message quotes one."""
    rest = re.sub(r"^data[\s:=]", "", key, flags=re.IGNORECASE)
    return any(character.isdigit() for character in rest) and not any(character.isalpha() for character in rest)


def _without_numbers(text: str | None) -> str:
    """A message of the parser's, without the numbers that it quotes, which could be blinded data."""
    return re.sub(r"'[^']*'", lambda quoted: re.sub(r"(?<![^\W\d])\d+", "#", quoted[0]), text or "")


def _after_merging(place: Place) -> Place:
    """Where a value ends up that `<<` brings in, from one mapping or from a list of them."""
    parts: list[str | int] = []
    for previous, part in zip(("", *place), place, strict=False):
        if part != "<<" and not (previous == "<<" and isinstance(part, int)):
            parts.append(part)
    return tuple(parts)


class Document:
    """A parsed config. Problems are collected, so that one error can list them all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {(): 1}
        self._nodes: dict[Place, Node] = {}
        self._places: dict[int, list[Place]] = {}
        self._values = 0
        self._problems: list[tuple[int, str]] = []
        self.faults: set[Place] = set()
        with located(str(path)):
            content = read_at_most(path, MAX_BYTES, "keep histograms in ROOT files")
        data = self._parse(content)
        if not isinstance(data, dict):
            raise HepfitError(f"{path}: a config is a list of keys with values, like 'data: file.root:name'")
        self.data: dict[str, Any] = data

    def report(self, place: Place, message: str | None) -> None:
        """Note a problem with the value at this place. One that has been told already needs no message."""
        self.faults.add(place)
        if message is None:
            return
        line = next(self._lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in self._lines)
        keys = ".".join(part for part in place if isinstance(part, str) and not is_numeric(part))
        self._problems.append((line, f"{keys}: {message}" if keys else message))

    def places_of(self, place: Place) -> list[Place]:
        """Everywhere that the value at this place stands, through anchors and aliases."""
        return self._places[id(self._nodes[place])] if place in self._nodes else []

    def sound(self, place: Place) -> bool:
        """Whether no problem has been found at this place, inside it, or with what holds it."""
        return not any(fault[: len(place)] == place[: len(fault)] for fault in self.faults)

    def raise_problems(self) -> None:
        """Raise one error with all the problems, in the order of their lines."""
        lines = [f"{self.path}, line {line}: {message}" for line, message in sorted(set(self._problems))]
        if lines:
            raise HepfitError("\n  ".join([f"{len(lines)} problems", *lines]) if lines[1:] else lines[0])

    def _parse(self, content: bytes) -> Any:
        yaml = YAML(typ="safe", pure=True)
        try:
            with warnings.catch_warnings(action="ignore", category=YAMLWarning):
                self._refuse_tags(content)
                node = yaml.compose(content)
                self._walk(node, ())
                return node and yaml.constructor.construct_document(node)
        except RecursionError:
            raise self._too_deep() from None
        except MarkedYAMLError as error:
            start, end = error.context_mark, error.problem_mark
            context = f" ({error.context}, from line {start.line + 1})" if start else ""
            raise HepfitError(
                f"{self.path}, line {(end or start).line + 1}: {_without_numbers(error.problem)}{context}; "
                "a config is plain YAML: indent with spaces, close brackets, and quote text that has special characters"
            ) from None
        except (YAMLError, ValueError, KeyError, TypeError, IndexError, AssertionError) as error:
            cause = _without_numbers(str(error).partition("\n")[0])
            raise HepfitError(f"{self.path}: cannot read it ({cause}); save it as plain YAML in UTF-8") from None

    def _refuse_tags(self, content: bytes) -> None:
        """To YAML, a value that begins with ! has a tag, and a lone ! is dropped: `! veto` would be read as `veto`."""
        if b"!" not in content:
            return
        for token in YAML(typ="safe", pure=True).scan(content):
            if isinstance(token, TagToken) and token.value[0] != "!!":
                raise HepfitError(
                    f"{self.path}, line {token.start_mark.line + 1}: YAML takes a leading ! for a tag, not for 'not'; "
                    'put the whole value in quotes, as in cut: "!veto"'
                )

    def _too_deep(self) -> HepfitError:
        return HepfitError(
            f"{self.path}: nested over {MAX_DEPTH} levels deep; flatten it, and let no alias hold itself"
        )

    def _walk(self, node: Node | None, place: Place) -> None:
        """Record lines, make every key text, and hold the limits before any value is built."""
        self._values += 1
        if len(place) > MAX_DEPTH:
            raise self._too_deep()
        if self._values > MAX_VALUES:
            raise HepfitError(f"{self.path}: with aliases written out it has over {MAX_VALUES} values; use fewer")
        if node is not None:
            merged = _after_merging(place)
            if self._nodes.setdefault(merged, node) is not node and merged == place:
                self._nodes[place] = node  # a key of its own comes before a merged one
            self._places.setdefault(id(node), []).append(merged)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[*place, index] = item.start_mark.line + 1
                self._walk(item, (*place, index))
        elif isinstance(node, MappingNode):
            seen: dict[str, int] = {}
            for key, item in list(node.value):
                line = key.start_mark.line + 1
                if not isinstance(key, ScalarNode):
                    raise HepfitError(f"{self.path}, line {line}: a key must be a name, not a list or a mapping")
                if key.value != "<<":
                    key.tag = "tag:yaml.org,2002:str"
                if key.value in seen:
                    name = _without_numbers(repr(key.value))
                    self._problems.append(
                        (line, f"key {name} is already on line {seen[key.value]}; keep one of the two")
                    )
                    node.value.remove((key, item))
                    continue
                seen[key.value] = self._lines[*place, key.value] = line
                self._walk(item, (*place, key.value))
