"""Values as TensorBoard's `Summary.Value` messages. The numbers are fields of its `.proto`s."""

import html
import io
import math
import re
import struct
import wave
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from composable_logs.core import png
from composable_logs.core.clips import GIF_SIGNATURES, Audio, Video
from composable_logs.core.media import Distribution, Histogram, Image
from composable_logs.core.record import Value
from composable_logs.core.table import Table
from composable_logs.formats.protobuf import double, fields, integer, nested, read_varint

_TAG, _SCALAR, _IMAGE, _HISTOGRAM, _AUDIO, _TENSOR, _METADATA = 1, 2, 4, 5, 6, 8, 9
_FLOAT_TYPE, _STRING_TYPE, _CONTENT = 1, 7, 4
#: For each type of a tensor's numbers: its layout, and the field that lists them.
_NUMBER_TYPES = {1: ("f", 5), 2: ("d", 6), 3: ("i", 7), 9: ("q", 10), 10: ("?", 11), 19: ("e", 13)}
_HPARAMS_TAG = "_hparams_/session_start_info"
#: The kinds of value in the HParams tab, each with its field.
HPARAM_KINDS = {"number": 2, "text": 3, "bool": 4}
#: What Markdown or HTML could take for more than text, anywhere in a cell or at its start.
_MARKUP = re.compile(r"[\\`*_\[\]<>&|#!~\n\r\t]|^[-+=\s]|(?<=\d)\.(?=\s)")


def scalar_prefix(tag: str) -> bytes:
    """All of a scalar's message but the four bytes of its value, which come last."""
    return _value(tag, struct.pack("<Bf", _SCALAR << 3 | 5, 0))[:-4]


def encode(tag: str, value: Value) -> bytes:
    if isinstance(value, str):
        return _texts(tag, [1], [value])
    if isinstance(value, Table):
        return _table(tag, value)
    if isinstance(value, Image):
        return _picture(tag, *png.size(value.png), value.png)
    if isinstance(value, Video):
        width, height = struct.unpack_from("<HH", value.gif.ljust(10), 6)
        return _picture(tag, width, height, value.gif)
    if isinstance(value, Audio):
        return _sound(tag, value)
    if isinstance(value, Histogram):
        return _value(tag, _histogram(value.distribution))
    assert isinstance(value, int | float)
    try:
        return scalar_prefix(tag) + struct.pack("<f", value)
    except (OverflowError, struct.error):  # beyond float32
        return scalar_prefix(tag) + struct.pack("<f", math.inf if value > 0 else -math.inf)


def _texts(tag: str, sizes: list[int], texts: list[str]) -> bytes:
    shape = nested(2, *(nested(2, integer(1, size)) for size in sizes))
    cells = (nested(8, text.encode()) for text in texts)
    return _value(tag, _plugin("text"), nested(_TENSOR, integer(1, _STRING_TYPE), shape, *cells))


def _table(tag: str, table: Table) -> bytes:
    """TensorBoard shows texts in two axes as a table, and takes each cell for Markdown."""

    def plain(cell: object) -> str:
        return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", "" if cell is None else str(cell))

    cells = [f"**{plain(name)}**" for name in table.columns]
    cells += (plain(cell) for row in table.rows for cell in row)
    return _texts(tag, [1 + len(table.rows), len(table.columns)], cells)


def _picture(tag: str, width: int, height: int, content: bytes) -> bytes:
    size = integer(1, height), integer(2, width), integer(3, 3)
    return _value(tag, nested(_IMAGE, *size, nested(4, content)))


def _sound(tag: str, sound: Audio) -> bytes:
    facts = b""  # TensorBoard needs none of them, and `wave` reads only integer samples
    with suppress(wave.Error, EOFError), wave.open(io.BytesIO(sound.wav)) as file:
        facts = struct.pack("<Bf", 1 << 3 | 5, file.getframerate())
        facts += integer(2, file.getnchannels()) + integer(3, file.getnframes())
    content = nested(4, sound.wav), nested(5, sound.media_type.encode())
    return _value(tag, nested(_AUDIO, facts, *content))


def hparams(flat: Mapping[str, Any], wall_time: float) -> bytes:
    """The start of a session, which is all that the HParams tab needs.

    None, NaN and infinities are left out, as an empty cell goes with any kind of column.
    """
    entries = [
        nested(1, nested(1, name.encode()), nested(2, _hparam(value)))
        for name, value in flat.items()
        if value is not None and not (isinstance(value, float) and not math.isfinite(value))
    ]
    content = nested(3, *entries, double(5, wall_time))
    placeholder = nested(_TENSOR, integer(1, _FLOAT_TYPE), nested(5, bytes(4)))
    return _value(_HPARAMS_TAG, _plugin("hparams", content), placeholder)


def hparam_kind(value: Any) -> str:
    if isinstance(value, bool):
        return "bool"
    is_exact = isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53)
    return "number" if is_exact else "text"


def hparam_columns(summary: bytes) -> Iterator[tuple[str, str]]:
    """The name and the kind of each param in what `hparams` made."""
    return ((name, kind) for name, kind, _ in _read_hparams(dict(fields(summary))[1]))


def find_hparams(data: bytes) -> dict[str, Any]:
    """The first hyperparameters in a stretch of an event file, which need not begin at an event."""
    if (at := data.find(nested(_TAG, _HPARAMS_TAG.encode()))) < 0:
        return {}
    read = {"text": bytes.decode, "bool": bool, "number": lambda n: int(n) if n % 1 == 0 else n}
    return {name: read[kind](value) for name, kind, value in _read_hparams(data[at:])}  # type: ignore[operator]


def _read_hparams(value: bytes) -> Iterator[tuple[str, str, Any]]:
    session = next((part for field, part in fields(value) if field == _METADATA), b"")
    for field in (1, 2, 3):
        session = dict(fields(session))[field]
    for entry in (dict(fields(part)) for field, part in fields(session) if field == 1):
        held = dict(fields(entry.get(2, b"")))
        yield from ((entry[1].decode(), k, held[f]) for k, f in HPARAM_KINDS.items() if f in held)


def decode(message: bytes) -> tuple[str, Value | None]:
    """The tag, and the value if it is of a kind that we write."""
    parts = dict(fields(message))
    tag = parts.get(_TAG, b"").decode()
    if _SCALAR in parts:
        return tag, parts[_SCALAR]
    if _IMAGE in parts:
        content = dict(fields(parts[_IMAGE]))[4]
        return tag, Video(content) if content.startswith(GIF_SIGNATURES) else Image(content)
    if _AUDIO in parts:
        return tag, Audio(dict(fields(parts[_AUDIO])).get(4, b""))
    if _HISTOGRAM in parts:
        return tag, _read_histogram(dict(fields(parts[_HISTOGRAM])))
    return tag, None if tag.startswith("_hparams_/") else _read_tensor(parts.get(_TENSOR, b""))


def _read_tensor(message: bytes) -> float | str | Table | None:
    """One that holds a single number, as TensorFlow 2 writes scalars, or a text or a table."""
    pairs = list(fields(message))
    tensor = dict(pairs)
    sizes = [dict(fields(axis)).get(1) for _, axis in fields(tensor.get(2, b""))]
    if (kind := tensor.get(1)) == _STRING_TYPE:
        texts = [text for field, text in pairs if field == 8] or [b""]
        with suppress(UnicodeDecodeError):  # an image, a sound or a graph
            if len(sizes) == 2 and (len(texts) > 1 or texts[0].startswith(b"**")):
                return _read_table([text.decode() for text in texts], sizes[1] or 1)
            return texts[0].decode() if len(texts) == 1 else None
    if kind not in _NUMBER_TYPES or any(size != 1 for size in sizes):
        return None
    layout, field = _NUMBER_TYPES[kind]
    stored = tensor.get(_CONTENT) or tensor.get(field, 0)
    if not isinstance(stored, bytes):
        return float(stored)
    if _CONTENT not in tensor and layout not in "fd":  # a list of varints, which hold the bits
        stored = read_varint(stored, 0)[0].to_bytes(8, "little", signed=True)
    return float(struct.unpack_from(f"<{layout}", stored)[0])


def _read_table(cells: list[str], width: int) -> Table:
    """Every cell comes back as text."""
    names = [html.unescape(name.removeprefix("**").removesuffix("**")) for name in cells[:width]]
    rows = [[*map(html.unescape, cells[i : i + width])] for i in range(width, len(cells), width)]
    return Table(Table(rows, names).json)


def _value(tag: str, *parts: bytes) -> bytes:
    return nested(1, nested(_TAG, tag.encode()), *parts)


def _plugin(name: str, content: bytes = b"") -> bytes:
    return nested(_METADATA, nested(1, nested(1, name.encode()), nested(2, content)))


def _hparam(value: Any) -> bytes:
    field = HPARAM_KINDS[kind := hparam_kind(value)]
    if kind == "text":
        return nested(field, str(value).encode())
    return integer(field, value) if kind == "bool" else double(field, value)


def _histogram(bins: Distribution) -> bytes:
    count = sum(bins.counts)
    low = bins.min if math.isfinite(bins.min) else bins.edges[0]
    high = bins.max if math.isfinite(bins.max) else bins.edges[-1]
    squares = count * (bins.std * bins.std + bins.mean * bins.mean)
    stats = (low, high, count, count * bins.mean, squares)
    return nested(
        _HISTOGRAM,
        *(double(field, stat) for field, stat in enumerate(stats, 1)),
        # A bucket is known by its right edge, so an empty one in front carries the first edge.
        nested(6, np.array(bins.edges, "<f8").tobytes()),
        nested(7, np.array((0, *bins.counts), "<f8").tobytes()),
    )


def _read_histogram(parts: dict[int, Any]) -> Histogram:
    low, high, count, total, squares = (parts.get(field, 0.0) for field in range(1, 6))
    edges, counts = (np.frombuffer(parts.get(field, b""), "<f8") for field in (6, 7))
    mean = total / count if count else math.nan
    std = math.sqrt(max(squares / count - mean * mean, 0)) if count else math.nan
    bins = tuple(edges.tolist()), tuple(counts[1:].astype(int).tolist())
    return Histogram(Distribution(*bins, low, high, mean, std))
