"""Sending lines to the page, without the part that it has already."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from composable_logs.core.shelf import Shelf

Role = Literal["mean", "run", "head", "tail", "rank"]
_MOST_BYTES = 64 << 20


class Trace:
    """One line of a chart. `points` has a row for each point: x, y, and a band's low and high.

    `name` is that of its run, or of the first run in its group. `count` runs went into it.
    """

    def __init__(self, role: Role, name: str, count: int, *columns: ArrayLike) -> None:
        self.role, self.name, self.count = role, name, count
        self.points = np.column_stack(columns).astype("<f8", copy=False)
        self.token = f"{len(columns)}{blake2b(self.points.tobytes(), digest_size=8).hexdigest()}"


class TraceSender:
    """A memory of the traces that were sent lately, by token, so that only changes are sent."""

    def __init__(self) -> None:
        self._sent = Shelf[Trace](_MOST_BYTES)

    def send(self, traces: Iterable[Trace], known: Mapping[str, str]) -> list[dict[str, Any]]:
        """The page keeps the first `keep` points of the trace that it has, and adds `more`."""
        return [self._one(trace, known.get(f"{trace.role}:{trace.name}", "")) for trace in traces]

    def _one(self, trace: Trace, token: str) -> dict[str, Any]:
        keep = len(trace.points) if token == trace.token else _alike(self._sent.get(token), trace)
        if self._sent.get(trace.token) is None:
            self._sent.put(trace.token, trace, [trace.points])
        return {
            "role": trace.role,
            "name": trace.name,
            "count": trace.count,
            "token": trace.token,
            "width": trace.points.shape[1],
            "keep": keep,
            "more": b64encode(trace.points[keep:].tobytes()).decode(),
        }


def _alike(old: Trace | None, new: Trace) -> int:
    """How many points at the start are the same, bit for bit."""
    if old is None or old.points.shape[1] != new.points.shape[1]:
        return 0
    count = min(len(old.points), len(new.points))
    differs = (old.points[:count].view("<u8") != new.points[:count].view("<u8")).any(axis=1)
    return int(differs.argmax()) if differs.any() else count
