"""The part of Universal Binary JSON that XGBoost writes. It is several times as fast to get and
to read as XGBoost's JSON, and holds each float32 exactly."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Ints

_NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def read_value(data: bytes, at: int = 0) -> tuple[Any, int]:
    """The value that begins at `at`, and where it ends."""
    marker, at = data[at : at + 1], at + 1
    if marker in _NUMBERS:
        layout = _NUMBERS[marker]
        return struct.unpack_from(layout, data, at)[0], at + struct.calcsize(layout)
    if marker == b"S":
        return _read_text(data, at)
    if marker == b"{":
        members = {}
        while data[at : at + 1] != b"}":
            key, at = _read_text(data, at)
            members[key], at = read_value(data, at)
        return members, at + 1
    if marker != b"[":
        return _CONSTANTS[marker], at
    if data[at : at + 1] == b"$":
        count, start = read_value(data, at + 3)
        array = np.frombuffer(data, _NUMBERS[data[at + 1 : at + 2]], count, start)
        return array, start + array.nbytes
    count, at = read_value(data, at + 1)
    items = []
    for _ in range(count):
        item, at = read_value(data, at)
        items.append(item)
    return items, at


def gather_arrays(data: bytes, key: str) -> tuple[Any, Ints]:
    """All typed arrays under one key, end to end, and their lengths. Nothing else is parsed."""
    # Each piece begins with the type's marker, "#L" and the count.
    pieces = data.split(bytes([len(key)]) + key.encode() + b"[$")[1:]
    (marker,) = {piece[:3].removesuffix(b"#L") for piece in pieces}
    dtype = np.dtype(_NUMBERS[marker])
    counts = np.frombuffer(b"".join([piece[3:11] for piece in pieces]), ">q").astype(np.int64)
    ends = (11 + counts * dtype.itemsize).tolist()
    joined = b"".join([piece[11:end] for piece, end in zip(pieces, ends, strict=True)])
    return np.frombuffer(joined, dtype).astype(dtype.newbyteorder("=")), counts


def _read_text(data: bytes, at: int) -> tuple[str, int]:
    size, at = read_value(data, at)
    return data[at : at + size].decode(), at + size
