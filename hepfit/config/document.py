"""A YAML file as plain values, with the line of each, and the problems found in it."""

import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from hepfit.errors import HepfitError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
"""Counted with every alias written out."""

Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""


class Document:
    """A parsed config. Problems are collected, so that one error can list them all."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path = path
        self._lines: dict[Place, int] = {(): 1}
        self._values = 0
        self._problems: list[tuple[int, str]] = []
        self.faults: set[Place] = set()
        if len(content) > MAX_BYTES:
            raise HepfitError(f"{path}: a config is at most {MAX_BYTES} bytes; keep histograms in ROOT files")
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
        keys = ".".join(part for part in place if isinstance(part, str))
        self._problems.append((line, f"{keys}: {message}" if keys else message))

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
                node = yaml.compose(content)
                self._walk(node, ())
                return node and yaml.constructor.construct_document(node)
        except RecursionError:
            raise self._too_deep() from None
        except MarkedYAMLError as error:
            start, end = error.context_mark, error.problem_mark
            context = f" ({error.context}, from line {start.line + 1})" if start else ""
            raise HepfitError(
                f"{self.path}, line {(end or start).line + 1}: {error.problem}{context}; a config is plain "
                "YAML: indent with spaces, close brackets, and quote text that has special characters"
            ) from None
        except (YAMLError, ValueError, KeyError, TypeError, IndexError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            raise HepfitError(f"{self.path}: cannot read it ({cause}); save it as plain YAML in UTF-8") from None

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
                    message = f"key {key.value!r} is already on line {seen[key.value]}; keep one of the two"
                    self._problems.append((line, message))
                    node.value.remove((key, item))
                    continue
                seen[key.value] = self._lines[*place, key.value] = line
                self._walk(item, (*place, key.value))
