"""The protocol buffers wire format, as far as event files need it.

The generated classes in tensorboardX would do, but importing them imports torch.
"""

import struct
from collections.abc import Iterator
from typing import Any


def varint(number: int) -> bytes:
    number &= 0xFFFF_FFFF_FFFF_FFFF
    septets = []
    while number > 127:
        septets.append(number & 127 | 128)
        number >>= 7
    septets.append(number)
    return bytes(septets)


def integer(field: int, number: int) -> bytes:
    return bytes([field << 3]) + varint(number)


def double(field: int, number: float) -> bytes:
    return struct.pack("<Bd", field << 3 | 1, number)


def nested(field: int, *parts: bytes) -> bytes:
    """A string, a message or a packed list."""
    body = b"".join(parts)
    return bytes([field << 3 | 2]) + varint(len(body)) + body


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The signed number that starts at an offset, and the offset after it."""
    number = shift = 0
    while (byte := data[at]) > 127:
        number |= (byte & 127) << shift
        at, shift = at + 1, shift + 7
    number |= byte << shift
    return number - (number >> 63 << 64), at + 1


def fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number and value. Fixed-width values are read as floats."""
    at = 0
    while at < len(data):
        key, at = read_varint(data, at)
        value: Any
        if key & 7 in (0, 2):
            value, at = read_varint(data, at)
            if key & 7:
                value, at = data[at : at + value], at + value
        else:
            layout = "<d" if key & 7 == 1 else "<f"
            (value,) = struct.unpack_from(layout, data, at)
            at += struct.calcsize(layout)
        yield key >> 3, value
