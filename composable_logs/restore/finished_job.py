"""A job of a sweep that has finished before, and is launched again with the same params."""

import math
from collections.abc import Mapping
from typing import Any

from composable_logs.core.gate import split_stream_key
from composable_logs.core.mark import GateState, gates_of
from composable_logs.pipeline.streams import Streams


class FinishedJob:
    """Where such a job ended.

    It may go over old ground, if it has no checkpoint at its very end. Its records stay as they
    are. Should it get further than before, as after a time limit, it carries on from there.
    """

    def __init__(self, ends: Mapping[str, Any]) -> None:
        self.ends = ends
        #: Whether it has logged a step that the run has already.
        self.repeated = False

    def has(self, key: str, step: int) -> bool:
        old: bool = key in self.ends and step < self.ends[key]["next"]
        self.repeated = self.repeated or old
        return old

    def gates(self) -> GateState:
        state: GateState = {}
        for key, end in self.ends.items():
            for child, last in end["last"].items():
                state.setdefault(gates_of(child), {})[key] = {"last": last}
        return state

    def keep_out_old_steps(self, streams: Streams) -> None:
        """When one stream has something new, the others may still be on old ground."""
        for key, end in self.ends.items():
            streams.get(*split_stream_key(key)).first_new = end["next"]


def ends_of(streams: Streams) -> dict[str, Any]:
    """For each stream, the first step that would be new, and each child's last step."""
    ends = {}
    for stream in streams:
        first_new = max(stream.top + 1, stream.bounds(stream.state)[0], stream.first_new)
        if math.isfinite(first_new):
            last = {lane.taker.name: lane.last(gate) for lane, gate in stream.gates()}
            ends[stream.key] = {"next": first_new, "last": last}
    return ends
