"""Lossless compression of named arrays, as other named arrays that safetensors can hold.

A compressed array becomes entries named "zstd DTYPE SHAPE PLANE NAME". It has one plane, or one for
each byte of its items, since the high bytes of numbers vary far less than the low ones.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

#: Arrays that together take less are left as they are.
MIN_BYTES = 2**17
_MIN_ARRAY_BYTES, _SAMPLED_BYTES = 2**12, 2**17
#: An array that shrinks less is worth more as it is, because it can be mapped.
_MAX_RATIO = 0.92
_PREFIX = "zstd "


def compressed(arrays: Mapping[str, np.ndarray | None]) -> dict[str, np.ndarray]:
    """Replace each array that is worth it by its compressed planes, and leave out any None."""
    present = {name: array for name, array in arrays.items() if array is not None}
    if sum(array.nbytes for array in present.values()) < MIN_BYTES:
        return present
    entries: dict[str, np.ndarray] = {}
    for name, array in present.items():
        entries |= _entries(name, array) or {name: array}
    return entries


def _entries(name: str, array: np.ndarray) -> dict[str, np.ndarray]:
    if array.nbytes < _MIN_ARRAY_BYTES:
        return {}
    dtype = array.dtype.newbyteorder("<")
    data = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)
    start = max(0, len(data) - _SAMPLED_BYTES) // 16 * 8
    sample = data[start : start + _SAMPLED_BYTES]
    size, width = min((sum(map(len, _planes(sample, n))), n) for n in {1, array.itemsize})
    if size > _MAX_RATIO * len(sample):
        return {}
    label = f"{_PREFIX}{dtype.str} {'x'.join(map(str, array.shape))}"
    return {f"{label} {n} {name}": plane for n, plane in enumerate(_planes(data, width))}


def _planes(data: np.ndarray, width: int) -> list[np.ndarray]:
    import pyarrow as pa

    planes = (np.ascontiguousarray(data[first::width]) for first in range(width))
    return [np.frombuffer(pa.compress(plane, "zstd", asbytes=True), np.uint8) for plane in planes]


def original_name(entry: str) -> str:
    """The name of the array that an entry is, or is a plane of."""
    return entry.split(" ", 4)[4] if entry.startswith(_PREFIX) else entry


def decompressed(entries: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The inverse of `compressed`. Other arrays are not copied."""
    arrays = {name: array for name, array in entries.items() if not name.startswith(_PREFIX)}
    groups: dict[tuple[str, ...], dict[int, np.ndarray]] = defaultdict(dict)
    for entry in entries.keys() - arrays.keys():
        _, dtype, shape, number, name = entry.split(" ", 4)
        groups[name, dtype, shape][int(number)] = entries[entry]
    for (name, dtype, shape), planes in groups.items():
        import pyarrow as pa

        sizes, width = tuple(map(int, shape.split("x"))), len(planes)
        data = np.empty(math.prod(sizes) * np.dtype(dtype).itemsize, np.uint8)
        for first in range(width):
            plane = pa.decompress(planes[first], len(data) // width, "zstd")
            data[first::width] = np.frombuffer(plane, np.uint8)
        arrays[name] = data.view(dtype).reshape(sizes)
    return arrays
