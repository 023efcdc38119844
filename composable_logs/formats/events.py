"""TensorBoard's event files: checksummed frames, each an `Event` with a whole record in it."""

import re
import struct
import time
import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from composable_logs.core.columns import NumberColumns
from composable_logs.core.record import Value
from composable_logs.formats import summaries
from composable_logs.formats.protobuf import double, fields, integer, nested, read_varint, varint
from composable_logs.run.params import flat_params

PATTERN = "*tfevents*"
#: The frame's place in its file, the wall time, the step, the tags and the values.
Event: TypeAlias = tuple[int, float, int, tuple[str, ...], tuple[Value, ...]]

_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY, _SESSION_LOG = 1, 2, 3, 5, 7
_RESTART = nested(_SESSION_LOG, integer(1, 1))
_START = struct.Struct("<BdB")
_LENGTH = struct.Struct("<QI")
_CHECK = struct.Struct("<I")
_MASK = 0xA282EAD8
_VARINT_LIMITS = np.array([128**size for size in range(1, 9)])


def new_file_name(directory: Path) -> str:
    """A name that no other writer picks and that sorts last, as readers go by name."""
    stamps = [re.search(r"tfevents\.(\d{10})", path.name) for path in directory.glob(PATTERN)]
    stamp = max([int(time.time()), *(int(found[1]) + 1 for found in stamps if found)])
    return f"events.out.tfevents.{stamp}.{uuid.uuid4().hex[:12]}"


def version_frame() -> bytes:
    return _frame(double(_WALL_TIME, time.time()) + nested(_FILE_VERSION, b"brain.Event:2"))


def hparams_frame(params: Mapping[str, Any]) -> bytes:
    now = time.time()
    return _event_frame(now, 0, summaries.hparams(flat_params(params), now))


def values_frame(wall_time: float, step: int, values: Iterable[tuple[str, Value]]) -> bytes:
    return _event_frame(wall_time, step, b"".join(summaries.encode(*pair) for pair in values))


class Scalars:
    """The layout of events that hold the same scalar tags, so that one `struct` call does all."""

    def __init__(self, tags: Sequence[str]) -> None:
        self.tags = tuple(tags)
        prefixes = [summaries.scalar_prefix(tag) for tag in tags]
        size = sum(map(len, prefixes)) + 4 * len(tags)
        prefixes[0] = nested(_SUMMARY, bytes(size))[:-size] + prefixes[0]
        self._prefixes = tuple(prefixes)
        self._summary = struct.Struct("<" + "".join(f"{len(prefix)}sf" for prefix in prefixes))
        self._arguments: list[Any] = [part for prefix in prefixes for part in (prefix, 0.0)]
        # By the length of the step.
        self._heads = [_head(_START.size + n + self._summary.size) for n in range(11)]
        self.size = self._summary.size

    def frame(self, wall_time: float, step: int, values: Sequence[Value]) -> bytes:
        """Raises `struct.error` or `OverflowError` unless every value fits a float32."""
        self._arguments[1::2] = values
        step_bytes = varint(step)
        event = _START.pack(9, wall_time, 16) + step_bytes + self._summary.pack(*self._arguments)
        crc = crc32c(event)
        check = ((crc >> 15 | crc << 17) + _MASK) & 0xFFFFFFFF  # `_masked`, without the call
        return self._heads[len(step_bytes)] + event + _CHECK.pack(check)

    def frames(self, columns: NumberColumns) -> bytes:
        """What `frame` gives for each of many records. No step is negative."""
        with np.errstate(over="ignore"):  # a number beyond float32 becomes infinite
            values = np.array(columns.values, "<f8").astype("<f4").T
        step_sizes = 1 + np.searchsorted(_VARINT_LIMITS, columns.steps, "right")
        ends = [0, *(np.flatnonzero(np.diff(step_sizes)) + 1).tolist(), len(step_sizes)]
        return b"".join(
            self._frames(columns.wall_times[a:b], columns.steps[a:b], values[a:b], step_sizes[a])
            for a, b in pairwise(ends)
        )

    def _frames(
        self, times: NDArray[Any], steps: NDArray[Any], values: NDArray[Any], step_size: int
    ) -> bytes:
        """For steps that take the same number of bytes, so that all frames are of one length."""
        self._arguments[1::2] = [0.0] * len(self.tags)
        start = self._heads[step_size] + _START.pack(9, 0.0, 16)
        blank = start + bytes(step_size) + self._summary.pack(*self._arguments) + bytes(4)
        frames = np.tile(np.frombuffer(blank, np.uint8), (len(steps), 1))
        frames[:, 13:21] = times.astype("<f8").view(np.uint8).reshape(-1, 8)
        for i in range(step_size):
            frames[:, len(start) + i] = steps >> 7 * i & 127 | (128 if i < step_size - 1 else 0)
        at = len(start) + step_size
        for i, prefix in enumerate(self._prefixes):
            at += len(prefix) + 4
            frames[:, at - 4 : at].view("<f4")[:, 0] = values[:, i]
        events = frames[:, 12:-4].view(f"V{len(blank) - 16}")
        crcs = np.fromiter(map(crc32c, events[:, 0].tolist()), "<u4", len(steps))
        frames[:, -4:].view("<u4")[:, 0] = (crcs >> 15 | crcs << 17) + np.uint32(_MASK)
        return frames.tobytes()

    def values(self, frame: bytes, at: int) -> tuple[float, ...] | None:
        """The values, if the summary at an offset has this layout."""
        parts = self._summary.unpack_from(frame, at)
        return parts[1::2] if parts[::2] == self._prefixes else None


def whole_frames(file: BinaryIO) -> Generator[bytes, None, bool]:
    """The frames up to the first that is cut off or fails its checksum. Returns if one failed."""
    lengths: dict[bytes, int] = {}
    while len(head := file.read(12)) == 12:
        if (length := lengths.get(head)) is None:
            length = _LENGTH.unpack(head)[0]
            if head != _head(length):
                return True
            lengths[head] = length
        rest = file.read(length + 4)
        if len(rest) < length + 4:
            return False
        if _masked(rest[:-4]) != _CHECK.unpack_from(rest, length)[0]:
            return True
        yield head + rest
    return False


def decode(frames: Iterable[bytes]) -> Iterator[Event]:
    """Each event that has values."""
    layouts: dict[int, list[Scalars]] = {}
    for place, frame in enumerate(frames):
        if len(frame) > 26 and frame[12] == 9 and frame[21] == 16:
            step, at = read_varint(frame, 22)
            for layout in layouts.get(len(frame) - 4 - at, ()):
                if (scalars := layout.values(frame, at)) is not None:
                    yield place, _START.unpack_from(frame, 12)[1], step, layout.tags, scalars
                    break
            else:
                yield from _decode_any(place, frame, layouts)
        else:
            yield from _decode_any(place, frame, layouts)


def restart_step(frame: bytes) -> int | None:
    """The step of an event that is a `SessionLog.START`, which we never write."""
    event = dict(fields(frame[12:-4])) if frame[-8:-4] == _RESTART else {}
    return int(event.get(_STEP, 0)) if _SESSION_LOG in event else None


def _decode_any(place: int, frame: bytes, layouts: dict[int, list[Scalars]]) -> Iterator[Event]:
    event = dict(fields(frame[12:-4]))
    pairs = [summaries.decode(message) for _, message in fields(event.get(_SUMMARY, b""))]
    if found := {tag: value for tag, value in pairs if value is not None}:
        if all(type(value) is float for value in found.values()):
            layout = Scalars(tuple(found))
            layouts[layout.size] = [layout, *layouts.get(layout.size, ())][:16]
        moment = event.get(_WALL_TIME, 0.0), event.get(_STEP, 0)
        yield place, *moment, tuple(found), tuple(found.values())


def _event_frame(wall_time: float, step: int, summary: bytes) -> bytes:
    return _frame(_START.pack(9, wall_time, 16) + varint(step) + nested(_SUMMARY, summary))


def _frame(event: bytes) -> bytes:
    return _head(len(event)) + event + _CHECK.pack(_masked(event))


def _head(length: int) -> bytes:
    return _LENGTH.pack(length, _masked(length.to_bytes(8, "little")))


def _masked(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + _MASK) & 0xFFFFFFFF
