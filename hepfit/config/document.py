"""A YAML file as plain values, with the line of each, and the problems found in it."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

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
MERGE_KEY = "<<"


def is_numeric(key: str) -> bool:
    """Whether a key is made of numbers. A slip in the punctuation makes such keys of data, so no message quotes one."""
    rest = re.sub(r"^data[\s:=]", "", key, flags=re.IGNORECASE)
    return any(character.isdigit() for character in rest) and not any(character.isalpha() for character in rest)


def _without_numbers(text: str | None) -> str:
    """A message of the parser's, without the numbers that it quotes, which could be blinded data."""

    def masked(quoted: re.Match[str]) -> str:
        return re.sub(r"(?<![^\W\d])\d+", "#", quoted.group())  # digits that do not follow a letter

    return re.sub(r"'[^']*'", masked, text or "")


def is_within(place: Place, outer: Place) -> bool:
    """Whether a place is `outer` or lies inside it."""
    return place[: len(outer)] == outer


def split_at_channel(place: Place) -> tuple[str | int | None, Place]:
    """The channel that a place lies in, or `None` at the top level, and the keys from there on."""
    match place:
        case ("channels", channel, *keys):
            return channel, tuple(keys)
    return None, place


def _after_merging(place: Place) -> Place:
    """Where a value ends up that `<<` brings in, from one mapping or from a list of them."""
    parts: list[str | int] = []
    previous = None
    for part in place:
        counts_merged_mappings = previous == MERGE_KEY and isinstance(part, int)
        if part != MERGE_KEY and not counts_merged_mappings:
            parts.append(part)
        previous = part
    return tuple(parts)


class _Complaint(NamedTuple):
    line: int
    message: str


class Document:
    """A parsed config. Problems are collected, so that one error can list them all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {(): 1}
        self._nodes: dict[Place, Node] = {}
        self._places: dict[int, list[Place]] = {}
        self._values = 0
        self._problems: list[_Complaint] = []
        self.faults: set[Place] = set()
        self.written: Callable[[Place], Place] = tuple
        """Where a value came from, once the config is written out for each channel and sample."""
        with located(str(path)):
            content = read_at_most(path, MAX_BYTES, "keep histograms in ROOT files")
        data = self._parse(content)
        if not isinstance(data, dict):
            raise HepfitError(f"{path}: a config is a list of keys with values, like 'data: file.root:name'")
        self.data: dict[str, Any] = data

    def report(self, place: Place, message: str | None) -> None:
        """Note a problem with the value at this place. One that has been told already needs no message."""
        place = self.written(place)
        self.faults.add(place)
        if message is None:
            return
        keys = ".".join(part for part in place if isinstance(part, str) and not is_numeric(part))
        if keys:
            message = f"{keys}: {message}"
        self._problems.append(_Complaint(self._line_of(place), message))

    def _line_of(self, place: Place) -> int:
        """For a place that is not written out, that of the nearest one that holds it."""
        while place not in self._lines:
            place = place[:-1]
        return self._lines[place]

    def places_of(self, place: Place) -> list[Place]:
        """Everywhere that the value at this place stands, through anchors and aliases."""
        if place not in self._nodes:
            return []
        return self._places[id(self._nodes[place])]

    def sound(self, place: Place) -> bool:
        """Whether no problem has been found at this place, inside it, or with what holds it."""
        place = self.written(place)
        return not any(is_within(fault, place) or is_within(place, fault) for fault in self.faults)

    def raise_problems(self) -> None:
        """Raise one error with all the problems, in the order of their lines."""
        lines = [f"{self.path}, line {line}: {message}" for line, message in sorted(set(self._problems))]
        if len(lines) > 1:
            lines.insert(0, f"{len(lines)} problems")
        if lines:
            raise HepfitError("\n  ".join(lines))

    def _parse(self, content: bytes) -> object:
        yaml = YAML(typ="safe", pure=True)
        try:
            with warnings.catch_warnings(action="ignore", category=YAMLWarning):
                self._refuse_tags(content)
                node = yaml.compose(content)
                if node is None:
                    return None
                self._walk(node, ())
                return yaml.constructor.construct_document(node)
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
            if not isinstance(token, TagToken):
                continue
            handle, _ = token.value
            if handle != "!!":
                raise HepfitError(
                    f"{self.path}, line {token.start_mark.line + 1}: YAML takes a leading ! for a tag, not for 'not'; "
                    'put the whole value in quotes, as in cut: "!veto"'
                )

    def _too_deep(self) -> HepfitError:
        return HepfitError(
            f"{self.path}: nested over {MAX_DEPTH} levels deep; flatten it, and let no alias hold itself"
        )

    def _walk(self, node: Node, place: Place) -> None:
        """Record lines, make every key text, and hold the limits before any value is built."""
        self._values += 1
        if len(place) > MAX_DEPTH:
            raise self._too_deep()
        if self._values > MAX_VALUES:
            raise HepfitError(f"{self.path}: with aliases written out it has over {MAX_VALUES} values; use fewer")
        merged = _after_merging(place)
        if merged == place or merged not in self._nodes:  # a key of its own comes before a merged one
            self._nodes[merged] = node
        self._places.setdefault(id(node), []).append(merged)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[*place, index] = item.start_mark.line + 1
                self._walk(item, (*place, index))
        elif isinstance(node, MappingNode):
            self._walk_mapping(node, place)

    def _walk_mapping(self, node: MappingNode, place: Place) -> None:
        first_lines: dict[str, int] = {}
        for key, item in list(node.value):
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise HepfitError(f"{self.path}, line {line}: a key must be a name, not a list or a mapping")
            name = key.value
            if name != MERGE_KEY:
                key.tag = "tag:yaml.org,2002:str"
            if name in first_lines:
                quoted = _without_numbers(repr(name))
                message = f"key {quoted} is already on line {first_lines[name]}; keep one of the two"
                self._problems.append(_Complaint(line, message))
                node.value.remove((key, item))
                continue
            first_lines[name] = line
            self._lines[*place, name] = line
            self._walk(item, (*place, name))
