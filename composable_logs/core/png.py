"""Pixels as PNG, so that images need no imaging library."""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}


def encode(pixels: NDArray[np.uint8]) -> bytes:
    """Encode an array of height x width x 1, 3 or 4 channels."""
    height, width, channels = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each row starts with filter 0
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPES[channels], 0, 0, 0),
        b"IDAT" + zlib.compress(rows.tobytes()),
        b"IEND",
    )
    return SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def size(png: bytes) -> tuple[int, int]:
    """Width and height."""
    return struct.unpack_from(">II", png, 16)
