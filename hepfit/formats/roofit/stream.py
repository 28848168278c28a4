"""C++ objects in the bytes of one key of a ROOT file, by the file's own description of their classes.

A pointer is an offset into those bytes, and nearly every object begins with its length. So an object is read only when
it is asked for, and what is not needed, such as the workspace's C++ code, is stepped over.
"""

import struct
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepfit.errors import HepfitError

MOST_DEPTH = 40
"""Of classes within classes."""
HAS_LENGTH, NEW_CLASS, CLASS_TAG, MEMBERWISE = 0x40000000, 0xFFFFFFFF, 0x80000000, 0x4000
"""Flags, in the length before an object, in its class tag, and in a container's version."""
OFFSET_SHIFT = 2
"""ROOT adds this to an offset, so that 0 can be the null pointer."""
IS_REFERENCED, HAS_UUID = 16, 32
LONG_STRING = 255
UUID_BYTES = 16
LONG_KEY, ONLY_CONTENT = 1000, 12
"""Of a basket: above this version its offsets have 64 bits, and with this flag its entries have one size."""

# fmt: off
BASIC_TYPES = {
    1: "b", 2: "h", 3: "i", 4: "q", 5: "f", 6: "i", 8: "d", 9: "f", 11: "B", 12: "H", 13: "I", 14: "Q", 15: "I",
    16: "q", 17: "Q", 18: "?",
}
# fmt: on
"""By ROOT's code of a member's type, as `struct` writes them."""
FIXED_ARRAY, COUNTED_ARRAY = 20, 40
"""These are added to the code of the elements' type."""
TSTRING, POINTERS = 65, (64, 69)
NUMBERS = {"double": "d", "Double_t": "d", "float": "f", "int": "i", "Int_t": "i", "unsigned int": "I", "bool": "?"}
SKIPPED = ("RooRefArray", "RooWorkspace::CodeRepo", "RooExpensiveObjectCache", "RooSTLRefCountList<RooAbsArg>")


def damaged(what: str) -> HepfitError:
    return HepfitError(f"it is damaged: {what}; copy it again, or write it anew")


class Stream:
    """`content` counts from the start of the key, as its pointers do. `classes` is uproot's `file.streamers`."""

    def __init__(self, content: bytes, classes: Mapping[str, Mapping[int, Any]]) -> None:
        self.content, self.classes = content, classes
        self._objects: dict[int, Stored] = {}

    def object_at(self, offset: int) -> "Stored":
        """Before it stand its length, and either its class's name or the offset of that name."""
        if offset not in self._objects:
            cursor = _Cursor(self, offset)
            cursor.number("I")
            tag = cursor.number("I")
            if tag == NEW_CLASS:
                class_name = cursor.text_to_zero()
            else:
                class_name = _Cursor(self, (tag & ~CLASS_TAG) - OFFSET_SHIFT + 4).text_to_zero()
            self._objects[offset] = Stored(self, class_name, cursor.position)
        return self._objects[offset]


class Stored:
    """An object, with the members of all its base classes. `stored["name"]` is one of them."""

    def __init__(self, stream: Stream, class_name: str, position: int) -> None:
        self._stream, self.class_name, self._position = stream, class_name, position

    @cached_property
    def members(self) -> dict[str, Any]:
        members: dict[str, Any] = {}
        _Cursor(self._stream, self._position).read_class(self.class_name, members)
        return members

    def __getitem__(self, member: str) -> Any:
        if member not in self.members:
            raise damaged(f"a {self.class_name:.60} lacks its member {member!r}")
        return self.members[member]

    @property
    def name(self) -> str:
        return str(self["fName"])

    @property
    def items(self) -> list["Stored"]:
        """Of a collection, in any of its layouts."""
        items = self.members.get("items", self.members.get("_list"))
        if isinstance(items, Stored):
            items = items["items"]
        if not isinstance(items, list) or not all(isinstance(item, Stored) for item in items):
            raise damaged(f"a {self.class_name:.60} is no list of objects")
        return items


class _Cursor:
    def __init__(self, stream: Stream, position: int) -> None:
        self.stream, self.content = stream, stream.content
        self.position, self.depth = 0, 0
        self.skip(position)

    def skip(self, length: int) -> int:
        """Returns where it was. It never goes back, so reading an object always ends."""
        start = self.position
        if not 0 <= length <= len(self.content) - start:
            raise damaged("an offset or a length leads out of its object")
        self.position += length
        return start

    def number(self, kind: str) -> Any:
        (value,) = struct.unpack_from(f">{kind}", self.content, self.skip(struct.calcsize(f">{kind}")))
        return value

    def count(self) -> int:
        """Of things that take a byte or more each."""
        count: int = self.number("i")
        if not 0 <= count <= len(self.content) - self.position:
            raise damaged(f"a list claims {count:,} entries")
        return count

    def array(self, kind: str, count: int) -> NDArray[Any]:
        dtype = np.dtype(f">{kind}")
        return np.frombuffer(self.content, dtype, count, self.skip(count * dtype.itemsize))

    def text(self) -> str:
        length = self.number("B")
        if length == LONG_STRING:
            length = self.number("I")
        return self.content[self.skip(length) : self.position].decode("latin-1")

    def text_to_zero(self) -> str:
        length = self.content.find(b"\0", self.position, self.position + LONG_STRING) - self.position
        return self.content[self.skip(length + 1) : self.position - 1].decode("latin-1")

    def header(self) -> tuple[int, int | None]:
        """A version, and where the object ends if it says so."""
        if not self.content[self.position : self.position + 1] >= b"\x40":
            return self.number("H"), None
        length = self.number("I") & ~HAS_LENGTH
        end = self.position + length
        return self.number("H"), end

    def finish(self, end: int | None) -> None:
        if end is not None:
            self.skip(end - self.position)

    def pointer(self) -> Stored | None:
        """The object follows, unless it has been written before."""
        offset, word = self.position, self.number("I")
        if word & HAS_LENGTH:
            self.skip(word & ~HAS_LENGTH)
            return self.stream.object_at(offset)
        return None if word < OFFSET_SHIFT else self.stream.object_at(word - OFFSET_SHIFT)

    def embedded(self, class_name: str) -> Stored:
        stored = Stored(self.stream, class_name, self.position)
        members: dict[str, Any] = {}
        self.read_class(class_name, members)
        vars(stored)["members"] = members
        return stored

    # Classes

    def read_class(self, class_name: str, members: dict[str, Any]) -> None:
        self.depth += 1
        if self.depth > MOST_DEPTH:
            raise damaged(f"its classes lie over {MOST_DEPTH} deep within each other")
        version, end = self.header()
        if class_name in HAND_WRITTEN:
            HAND_WRITTEN[class_name](self, version, members)
        elif class_name not in SKIPPED and self.stream.classes.get(class_name):
            if version == 0 and end is not None and end - self.position >= 4:
                self.number("I")  # a class without a version has a checksum
            versions = self.stream.classes[class_name]
            for element in (versions.get(version) or next(iter(versions.values()))).elements:
                self._read_member(element, members)
        self.finish(end)
        self.depth -= 1

    def _read_member(self, element: Any, members: dict[str, Any]) -> None:
        type_name, code = element.member("fTypeName").removeprefix("const "), element.member("fType")
        length = element.member("fArrayLength")
        if type_name == "BASE":
            self.read_class(element.name, members)
        elif element.classname.startswith("TStreamerSTL"):
            members[element.name] = self._container(type_name)
        elif code in BASIC_TYPES and not length:
            members[element.name] = self.number(BASIC_TYPES[code])
        elif code % FIXED_ARRAY in BASIC_TYPES and code < COUNTED_ARRAY:
            members[element.name] = self.array(BASIC_TYPES[code % FIXED_ARRAY], length)
        elif code - COUNTED_ARRAY in BASIC_TYPES:
            count = members[element.member("fCountName")] if self.number("B") else 0
            members[element.name] = self.array(BASIC_TYPES[code - COUNTED_ARRAY], count)
        elif code == TSTRING:
            members[element.name] = self.text()
        elif code in POINTERS:
            members[element.name] = self.pointer()
        else:
            members[element.name] = self.embedded(type_name.rstrip("*"))

    # The containers of the standard library

    def _container(self, type_name: str) -> object:
        """`None` for a kind that no model needs."""
        version, end = self.header()
        kind, _, inner = type_name.partition("<")
        inner = inner.removesuffix(">").strip()
        content: object = None
        if type_name == "string":
            content = self.text()
        elif type_name.endswith("*"):
            pass
        elif kind in ("vector", "set") and inner == "pair<double,double>":
            content = list(zip(*self._columns(version, "double", "double"), strict=True))
        elif kind in ("vector", "set"):
            content = self._elements(inner, self.count())
        elif kind == "map" and inner.startswith(("string,int", "string,RooArgSet", "int,RooAbsDataStore*")):
            keys, values = self._columns(version, *inner.split(",", 1))
            content = dict(zip(keys, values, strict=True))
        self.finish(end)
        return content

    def _elements(self, type_name: str, count: int) -> Any:
        if type_name in NUMBERS:
            return self.array(NUMBERS[type_name], count)
        if type_name.endswith("*"):
            return [self.pointer() for _ in range(count)]
        if type_name == "string":
            return [self.text() for _ in range(count)]
        if type_name == "RooArgSet":
            return [self.embedded(type_name) for _ in range(count)]
        return None

    def _columns(self, version: int, first: str, second: str) -> tuple[Any, Any]:
        """Of pairs. ROOT 6 writes all their first halves before the second ones."""
        if not version & MEMBERWISE:
            pairs = [(self._elements(first, 1)[0], self._elements(second, 1)[0]) for _ in range(self.count())]
            return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if self.number("H") == 0:
            self.number("I")
        count, columns = self.count(), []
        for type_name in (first, second):
            if type_name == "string" and count:
                self.header()
            columns.append(self._elements(type_name, count))
        return columns[0], columns[1]


def _object(cursor: _Cursor, version: int, members: dict[str, Any]) -> None:
    cursor.number("I")
    if cursor.number("I") & IS_REFERENCED:
        cursor.number("H")


def _reference(cursor: _Cursor, version: int, members: dict[str, Any]) -> None:
    cursor.number("I")
    flags = cursor.number("I")
    cursor.skip(2 if flags & IS_REFERENCED else 0)
    if flags & HAS_UUID:
        cursor.text()
    else:
        cursor.number("H")


def _named(cursor: _Cursor, version: int, members: dict[str, Any]) -> None:
    cursor.read_class("TObject", members)
    members["fName"], members["fTitle"] = cursor.text(), cursor.text()


def _linked_list(cursor: _Cursor, version: int, members: dict[str, Any]) -> None:
    cursor.read_class("TObject", members)
    members["items"] = [cursor.pointer() for _ in range(cursor.count())]
    if version > 1:
        cursor.text()


def _counted_list(cursor: _Cursor, version: int, members: dict[str, Any]) -> None:
    cursor.read_class("RooLinkedList", members)


def _list(cursor: _Cursor, version: int, members: dict[str, Any]) -> None:
    cursor.read_class("TObject", members)
    cursor.text()
    members["items"] = []
    for _ in range(cursor.count()):
        members["items"].append(cursor.pointer())
        cursor.text()


def _array_of_objects(cursor: _Cursor, version: int, members: dict[str, Any]) -> None:
    cursor.read_class("TObject", members)
    cursor.text()
    count, _lower_bound = cursor.count(), cursor.number("i")
    members["items"] = [cursor.pointer() for _ in range(count)]


def _real_variable(cursor: _Cursor, version: int, members: dict[str, Any]) -> None:
    cursor.read_class("RooAbsRealLValue", members)
    cursor.array("d", 3)  # its errors
    members["_binning"] = cursor.pointer()


def _basket(cursor: _Cursor, version: int, members: dict[str, Any]) -> None:
    """Of a tree in memory. It begins as a key of a file does, with a length, which has been taken for `version`."""
    cursor.number("H")
    has_long_offsets = cursor.number("H") > LONG_KEY
    cursor.array("I", 2)  # a length, and the date
    key_length, _cycle = cursor.number("H"), cursor.number("H")
    cursor.array("q" if has_long_offsets else "i", 2)
    for _ in ("class", "name", "title"):
        cursor.text()
    cursor.number("H")
    _size, _entry_size, _entries, length = cursor.array("i", 4).tolist()
    has_only_content = cursor.number("B") == ONLY_CONTENT
    members["content"] = cursor.content[cursor.skip(length) + key_length : cursor.position] if has_only_content else b""


def _uuid(cursor: _Cursor, version: int, members: dict[str, Any]) -> None:
    cursor.skip(UUID_BYTES)


HAND_WRITTEN = {
    "TObject": _object,
    "TNamed": _named,
    "TRef": _reference,
    "TList": _list,
    "TObjArray": _array_of_objects,
    "TUUID": _uuid,
    "TBasket": _basket,
    "RooLinkedList": _linked_list,
    "RooRefCountList": _counted_list,
    "RooRealVar": _real_variable,
}
"""The classes that write themselves, and not as the file describes them."""
