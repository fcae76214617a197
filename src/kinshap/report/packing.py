"""Columns of numbers and texts in few bytes, as rows.js unpacks them."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Sequence

import numpy as np


def pack_numbers(numbers: np.ndarray) -> str:
    """Whole numbers: 0, -1, 1, -2 … become 0, 1, 2, 3 …, in the fewest bytes."""
    folded = (2 * np.abs(numbers.astype(np.int64)) - (numbers < 0)).ravel()
    return _pack(folded.astype(np.min_scalar_type(folded.max()).newbyteorder("<")))


def pack_texts(texts: Sequence[str]) -> str:
    return _pack(np.array([text.encode() for text in texts]))


def _pack(items: np.ndarray) -> str:
    """All first bytes, then all second bytes, and so on: bytes in the same place are alike."""
    planes = items.view(np.uint8).reshape(len(items), -1).T
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    # Each plane ends its block, and so gets a code of its own.
    blocks = [packer.compress(plane.tobytes()) + packer.flush(zlib.Z_BLOCK) for plane in planes]
    return base64.b64encode(b"".join(blocks) + packer.flush()).decode()
