"""Finding out, with no collective, whether all ranks have come to the same call.

They meet in the process group's store. All of them get the same answer, so either all enter the
collectives that follow, or none does.
"""

import hashlib
import time
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

_ALL, _NOT_ALL = "all", "not all"


def in_a_group() -> bool:
    return dist.is_available() and dist.is_initialized()


class RollCall:
    """The meetings of some ranks of the default process group, as one of them sees those."""

    def __init__(self, ranks: Sequence[int], store: Any) -> None:
        self._ranks, self._store = ranks, store
        #: How many times all have come. It is the same on each rank, and keeps the keys apart.
        self._meetings = 0
        self._last_key: str | None = None
        #: For each purpose, the key of a call that some rank has not come to so far.
        self._missed: dict[str, str] = {}

    @property
    def group_secs(self) -> float:
        """How long the process group lets a rank wait for another."""
        return float(self._store.timeout.total_seconds())

    def is_in_vain(self, purpose: str) -> bool:
        """Whether some rank has still not come to the last call that it missed."""
        key = self._missed.get(purpose)
        return key is not None and self._store.add(f"{key}/count", 0) < len(self._ranks)

    def all_come(
        self,
        purpose: str,
        topic: object,
        secs: float,
        on_wait: Callable[[float], None] | None = None,
    ) -> bool:
        """Whether every rank makes this call, with an equal `topic`, before one has waited its
        `secs`. `on_wait` is told again and again how long this one has."""
        facts = repr((self._ranks, self._meetings, purpose, topic))
        key = f"composable_logs/{hashlib.sha256(facts.encode()).hexdigest()[:32]}"
        store, began = self._store, time.monotonic()
        # A rank that comes twice, after it was alone, may fill the count. The answer stands then.
        is_last = store.add(f"{key}/count", 1) >= len(self._ranks)
        try:
            while not (is_last or store.check([key])):
                if (waited := time.monotonic() - began) > secs:
                    break
                if on_wait:
                    on_wait(waited)
                time.sleep(min(0.001 + waited / 10, 0.1))
        finally:  # the first answer that is given holds for all
            answer: object = store.compare_set(key, "", _ALL if is_last else _NOT_ALL)
        if answer != _ALL.encode():
            self._missed[purpose] = key
            return False
        if self._last_key and is_last:  # every rank is past the meeting before
            store.delete_key(self._last_key)
            store.delete_key(f"{self._last_key}/count")
        self._meetings, self._last_key = self._meetings + 1, key
        self._missed.pop(purpose, None)
        return True


_roll_calls: "WeakKeyDictionary[dist.ProcessGroup, dict[tuple[int, ...], RollCall]]"
_roll_calls = WeakKeyDictionary()


def roll_call_of(ranks: Sequence[int]) -> RollCall:
    world, members = dist.group.WORLD, tuple(sorted(ranks))
    assert world is not None
    known = _roll_calls.setdefault(world, {})
    return known.setdefault(members, RollCall(members, world.get_group_store()))
