"""The state between a restore and the first record: gates are set, and no file has changed."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from composable_logs.core.gate import split_stream_key, stream_key
from composable_logs.core.mark import Mark, Saved
from composable_logs.core.record import SCOPED, Record
from composable_logs.core.store import Store
from composable_logs.manager.fanout import Fanout, is_plain
from composable_logs.manager.rewind import Rewind
from composable_logs.manager.route import Route


class PendingRewind:
    """A rewind to the last of `history`, or to nothing, that has yet to be carried out."""

    def __init__(
        self,
        fanout: Fanout,
        history: list[Saved],
        stores: Mapping[Route, Store],
        dropped: Mapping[str, Store],
    ) -> None:
        self._fanout = fanout
        self._saved = history[-1] if history else Saved(Mark.of_counters((0, 0, 0)))
        self._stores = stores
        self._rewind = Rewind(history, stores, dropped)
        self._set_gates(fanout.routes)

    def carry_out(self) -> None:
        for route in self._fanout.routes:
            route.discard()
        self._rewind.run()
        self._set_gates(route for route in self._fanout.routes if route not in self._stores)
        self._fanout.flush()

    def tail(self) -> str:
        """How the records after the mark compare with those of a run that ended there.

        "whole" if they are the same, "short" if a kill has kept some from being written, and
        "abandoned" if there are others.
        """
        expected = self._set_gates(self._fanout.routes, closing=True)
        verdict = "whole"
        for route, store in self._stores.items():
            position = self._saved.mark.positions.get(route.name)
            if position is None and self._saved.mark.positions:
                continue  # it was away, and tells nothing about how the run went
            left = Counter(record[:3] for record in expected[route])
            for record in store.read(position):
                if not left[record[:3]]:
                    return "abandoned"
                left[record[:3]] -= 1
            if left.total():
                verdict = "short"
        return verdict

    def _set_gates(
        self, dry: Iterable[Route], *, closing: bool = False
    ) -> dict[Route, list[Record]]:
        """Go to the mark and log its late records again. The `dry` routes only collect them."""
        fanout, mark = self._fanout, self._saved.mark
        for key in mark.streams:
            fanout.stream(*split_stream_key(key))
        for key, stream in fanout.streams.items():
            stream.load(mark.streams.get(key, {}))
        for route in fanout.routes:
            route.load(mark.gates.get(route.name, {}))
        with ExitStack() as stack:
            collected = {route: stack.enter_context(route.diverted()) for route in dry}
            for record, gate in self._saved.late:
                fanout.stream(record.scope, record.axis, gate).deliver(record, is_plain(record))
            if closing:
                fanout.close_windows()
        for stream in fanout.streams.values():
            stream.expect_repeats()
        fanout.slow_down()
        return collected


def gates_from_counters(mark: Mark) -> dict[str, Any]:
    """For a child that has told us no more than its counters."""
    return {
        stream_key(scope, *SCOPED[scope]): {"last": mark.counter(SCOPED[scope][0])}
        for scope in ("train", "training", "update")
    }


class FinishedJob:
    """A job of a sweep that has finished before, and is launched again with the same params.

    It may go over old ground, if it has no checkpoint at its very end. Its records stay as they
    are. Should it get further than before, as after a time limit, it carries on from there.
    """

    def __init__(self, ends: Mapping[str, Any]) -> None:
        self.ends = ends
        self.repeated = False

    def has(self, key: str, step: int) -> bool:
        old: bool = key in self.ends and step < self.ends[key]["next"]
        self.repeated = self.repeated or old
        return old

    def set_gates(self, fanout: Fanout) -> None:
        """To where the job ended."""
        for route in fanout.routes:
            route.load(
                {key: {"last": end["last"].get(route.name)} for key, end in self.ends.items()}
            )

    @staticmethod
    def ends_of(fanout: Fanout) -> dict[str, Any]:
        """For each stream, the first step that would be new, and each child's last step."""
        ends = {}
        for key, stream in fanout.streams.items():
            stream.aim()
            if math.isfinite(first_new := max(stream.top + 1, stream.high)):
                last = {lane.route.name: lane.last for lane in stream.lanes}
                ends[key] = {"next": first_new, "last": last}
        return ends
