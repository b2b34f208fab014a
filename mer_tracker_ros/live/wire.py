"""One encoding for whatever the stages pass to each other: JSON for the structure, then the arrays' bytes.

A large array that the other end already has, unchanged, is sent as its number. So one encoder feeds one decoder,
which must get every message, in order. Decoding makes only plain values and this package's records, and runs no code.
"""

import dataclasses
import itertools
import json
import math
import struct
import sys
import weakref
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from mer_tracker_ros.errors import InputError

VERSION = 1
_HEADER = struct.Struct("<II")  # version, length of the JSON
_MIN_REMEMBERED_BYTES = 2048
_CONTAINERS: dict[str, type] = {"tuple": tuple, "list": list, "set": set, "frozenset": frozenset}


class _Sent(NamedTuple):
    number: int
    array: "weakref.ref[np.ndarray]"
    layout: tuple[Any, ...]
    content: bytearray  # to notice a change made in place


class Encoder:
    def __init__(self) -> None:
        self._sent: dict[int, _Sent] = {}  # by id(); the decoder keeps an array for as long as it lives here
        self._numbers = itertools.count()
        self._blobs: list[Any] = []

    def encode(self, value: Any) -> bytes:
        dead = [key for key, sent in self._sent.items() if sent.array() is None]
        forgotten = [self._sent.pop(key).number for key in dead]
        text = json.dumps([forgotten, self._tree(value)], separators=(",", ":")).encode()
        blobs, self._blobs = self._blobs, []
        return b"".join([_HEADER.pack(VERSION, len(text)), text, *blobs])

    def _tree(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, np.generic):
            return ["scalar", self._array(np.asarray(value))]
        if kind in _CONTAINERS.values():
            return [kind.__name__, *map(self._tree, value)]
        if isinstance(value, dict):
            return ["dict", *([self._tree(key), self._tree(item)] for key, item in value.items())]
        if (names := _field_names(kind)) is None:
            raise TypeError(f"a {kind.__module__}.{kind.__qualname__} cannot be sent between nodes")
        return ["record", kind.__module__, kind.__name__, {name: self._tree(getattr(value, name)) for name in names}]

    def _array(self, array: np.ndarray) -> list[Any]:
        if array.dtype.kind not in "biufc":
            raise TypeError(f"an array of {array.dtype} cannot be sent between nodes")
        layout, content = (array.dtype.str, array.shape), array.ravel().view(np.uint8).data
        number = None
        if array.nbytes >= _MIN_REMEMBERED_BYTES:
            sent = self._sent.get(id(array))
            if sent and sent.layout == layout and sent.content == content:
                return ["known", sent.number]
            number = sent.number if sent else next(self._numbers)
            self._sent[id(array)] = _Sent(number, weakref.ref(array), layout, bytearray(content))
        self._blobs.append(content)
        return ["array", *layout, number]


class Decoder:
    def __init__(self) -> None:
        self._known: dict[int, np.ndarray] = {}
        self._data, self._at = memoryview(b""), 0

    def decode(self, data: bytes | memoryview) -> Any:
        try:
            version, length = _HEADER.unpack_from(data)
            if version != VERSION:
                raise ValueError(f"it has format {version}, not {VERSION}")
            self._data, self._at = memoryview(data), _HEADER.size + length
            forgotten, tree = json.loads(bytes(self._data[_HEADER.size : self._at]))
            for number in forgotten:
                del self._known[number]
            return self._value(tree)
        except (ValueError, TypeError, LookupError, AttributeError, SyntaxError, OverflowError, struct.error) as error:
            raise InputError(
                f"a message between stages cannot be read; do the nodes' versions differ? ({error})"
            ) from None

    def _value(self, tree: Any) -> Any:
        if not isinstance(tree, list):
            return tree
        tag, *rest = tree
        if tag in _CONTAINERS:
            return _CONTAINERS[tag](map(self._value, rest))
        if tag == "dict":
            return {self._value(key): self._value(item) for key, item in rest}
        if tag == "scalar":
            return self._value(rest[0])[()]
        if tag == "known":
            return self._known[rest[0]]
        return self._array(*rest) if tag == "array" else self._record(*rest)

    def _array(self, dtype: str, shape: list[int], number: int | None) -> np.ndarray:
        # Copied: Numba compiles a kernel anew for an array that is read-only or unaligned.
        array = np.frombuffer(self._data, dtype, math.prod(shape), self._at).reshape(shape).copy()
        self._at += array.nbytes
        if number is not None:
            self._known[number] = array
        return array

    def _record(self, module: str, name: str, trees: dict[str, Any]) -> Any:
        kind = getattr(sys.modules[module], name)
        if _field_names(kind) != tuple(trees):
            raise TypeError(f"{module}.{name} is not a record with the fields {', '.join(trees)}")
        fields = {field: self._value(tree) for field, tree in trees.items()}
        if issubclass(kind, tuple | Enum):
            return kind(*fields.values())
        record = object.__new__(kind)
        for field, value in fields.items():
            object.__setattr__(record, field, value)
        return record


def _field_names(kind: Any) -> tuple[str, ...] | None:
    """None unless it is one of this package's named tuples, dataclasses or enums."""
    if not (isinstance(kind, type) and kind.__module__.startswith("mer_tracker_ros.")):
        return None
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return ("value",) if issubclass(kind, Enum) else getattr(kind, "_fields", None)
