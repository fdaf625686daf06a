"""Values as plain data: JSON for structure, and safetensors for arrays. Reading runs no code."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import json
import mmap
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

Class = TypeVar("Class", bound=type)
_TAG = "$"
_CLASSES: dict[str, type] = {}
_DTYPES = {"BOOL": "?", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}


class UnknownTypeError(ValueError):
    """The data names a class that no imported module has registered."""


def to_json(value: Any, indent: int | None = None) -> str:
    """Write JSON in which NumPy's scalars and arrays count as numbers and lists."""

    def convert(item: Any) -> Any:
        if isinstance(item, np.generic | np.ndarray):
            return item.tolist()
        raise TypeError(f"A saved model cannot hold a {type(item).__name__} as JSON.")

    return json.dumps(value, default=convert, indent=indent)


def digest(value: Any) -> str:
    """Hash bytes, or the JSON of any other value, to 32 hexadecimal digits."""
    is_bytes = isinstance(value, bytes | mmap.mmap)
    return hashlib.sha256(value if is_bytes else to_json(value).encode()).hexdigest()[:32]


def derive_seed(*parts: object) -> int:
    """A 31-bit seed that depends on these values alone."""
    return zlib.crc32(repr(parts).encode()) >> 1


def plain(cls: Class) -> Class:
    """Register a dataclass or named tuple, under its name, for `encode` and `decode`."""
    if (other := _CLASSES.get(cls.__name__, cls)).__module__ != cls.__module__:
        raise TypeError(f"{other.__module__} already has a plain class named {cls.__name__}.")
    _CLASSES[cls.__name__] = cls
    return cls


def encode(value: Any, arrays: dict[str, np.ndarray] | None = None) -> Any:
    """Convert a value to what JSON can hold, so that `decode` gives back the same types.

    Parameters
    ----------
    value : object
        Numbers, text, bytes, lists, tuples, mappings and instances of `plain` classes. A field
        that has its default is left out, so a reader that lacks a new field still understands.
    arrays : dict, optional
        Receives the NumPy arrays, which the result then names. Without it they become lists.
    """
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray) and arrays is not None:
        arrays[name := str(len(arrays))] = value
        return {_TAG: "array", "value": name}
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if _CLASSES.get(type(value).__name__) is type(value):
        fields = {name: encode(item, arrays) for name, item in _fields(value).items()}
        return {_TAG: type(value).__name__, **fields}
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {_TAG: "tuple", "value": [encode(item, arrays) for item in value]}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != _TAG for key in value):
            return {key: encode(item, arrays) for key, item in value.items()}
        return {_TAG: "dict", "value": encode(list(map(list, value.items())), arrays)}
    if isinstance(value, bytes):
        return {_TAG: "bytes", "value": base64.b64encode(value).decode()}
    return json.loads(to_json(value))


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        given, defaults = value._asdict(), value._field_defaults  # type: ignore[attr-defined]
    else:
        defaults = {field.name: field.default for field in dataclasses.fields(value) if field.init}
        given = {name: getattr(value, name) for name in defaults}
    return {
        name: item
        for name, item in given.items()
        if not (name in defaults and type(item) is type(defaults[name]) and item == defaults[name])
    }


def decode(text: str | bytes, arrays: Mapping[str, np.ndarray] | None = None) -> Any:
    """Read the JSON text of what `encode` returned, with the arrays that it set aside."""

    def build(fields: dict[str, Any]) -> Any:
        match fields.pop(_TAG, None):
            case None:
                return fields
            case "tuple":
                return tuple(fields["value"])
            case "dict":
                return dict(fields["value"])
            case "bytes":
                return base64.b64decode(fields["value"])
            case "array":
                return (arrays or {})[fields["value"]]
            case name if name in _CLASSES:
                return _CLASSES[name](**fields)
            case name:
                raise UnknownTypeError(f"This automl has no {name}.")

    return json.loads(text, object_hook=build)


def pack_arrays(arrays: Mapping[str, np.ndarray | None]) -> bytes:
    """Write the arrays that are not None as safetensors."""
    # safetensors reads an array's buffer, whatever its strides.
    present = {name: np.asarray(a, order="C") for name, a in arrays.items() if a is not None}
    return safetensors.numpy.save(present)


def view_arrays(content: bytes | mmap.mmap) -> dict[str, np.ndarray]:
    """Make read-only views of the arrays in safetensors content. That library would copy them."""
    start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, entry in json.loads(content[8:start]).items():
        offset = start + entry["data_offsets"][0]
        arrays[name] = np.ndarray(entry["shape"], _DTYPES[entry["dtype"]], content, offset)
    return arrays


def map_file(path: Path) -> mmap.mmap:
    """Map a file for reading, so that processes share its pages."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
