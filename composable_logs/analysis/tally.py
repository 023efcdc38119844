"""Telling whether a store holds the beginning of what it should, without holding either in memory.

It goes series by series, since each store has its own order between them.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from composable_logs.core.media import Histogram, Image
from composable_logs.core.record import Record, Value
from composable_logs.core.store import Store
from composable_logs.loggers.tensorboard import TensorboardLogger

#: A series: its scope, axis, name and type of value.
Key: TypeAlias = tuple[str, str, str, type]


def type_of(value: Value) -> type:
    return (
        Histogram if isinstance(value, Histogram) else float if type(value) is int else type(value)
    )


def key_of(record: Record, name: str, value: Value) -> Key:
    return record.scope, record.axis, name, type_of(value)


class Tally:
    """The number of points in each series of a store, and a digest of them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._rounds = store.exactness <= TensorboardLogger.exactness
        first = next(iter(store.read()), None)
        self._timed = first is not None and not math.isnan(first.wall_time)
        self.counts: Counter[Key] = Counter()
        digests = defaultdict[Key, "hashlib._Hash"](hashlib.sha256)
        for record in store.read():
            for name, value in record.items():
                self.counts[key := key_of(record, name, value)] += 1
                digests[key].update(self._point(record, value))
        self._digests = {key: digest.digest() for key, digest in digests.items()}

    def compare(self, records: Iterable[Record]) -> tuple[bool, set[Key]]:
        """Whether each series of the records starts with the stored one, and the other series."""
        seen: Counter[Key] = Counter()
        digests = defaultdict[Key, "hashlib._Hash"](hashlib.sha256)
        for record in records:
            for name, value in record.items():
                seen[key := key_of(record, name, value)] += 1
                if seen[key] <= self.counts[key]:
                    digests[key].update(self._point(record, value))
        alike = all(digest.digest() == self._digests[key] for key, digest in digests.items())
        # What a store takes on the side, as `file` does gradients, it does not read back.
        readable = all(key[3] in self._store.holds for key in seen)
        return alike and (readable or not self._store.position()), set(self.counts) - set(seen)

    def rest_of(self, records: Iterable[Record]) -> Iterator[Record]:
        """The records without the points that the store has."""
        left = self.counts.copy()
        for record in records:
            new = {}
            for name, value in record.items():
                if left[key := key_of(record, name, value)]:
                    left[key] -= 1
                else:
                    new[name] = value
            if new:
                yield record.with_items(new)

    def _point(self, record: Record, value: Value) -> bytes:
        """What of a point survives in this store."""
        kept: object = value
        if isinstance(value, Image):
            kept = hashlib.sha256(value.png).digest()
        elif isinstance(value, Histogram):
            kept = sum(value.distribution.counts)
        elif not isinstance(value, str):
            kept = float(str(value)) if isinstance(value, int) else value
            if self._rounds:
                with np.errstate(over="ignore"):
                    kept = float(np.float32(kept))
        return repr((record.step, self._timed and float(record.wall_time), kept)).encode()
