"""The rule that thins a stream of calls to one record an interval."""

import math


def stream_key(scope: str, axis: str, gate: str | None) -> str:
    """Names the calls that share a gate. `write()` has none, and never moves another's."""
    return f"{scope}/{axis}/{gate or ''}"


def split_stream_key(key: str) -> tuple[str, str, str | None]:
    scope, axis, gate = key.rsplit("/", 2)
    return scope, axis, gate or None


def is_scoped(gate: str | None) -> bool:
    """Whether a gate is that of one of tianshou's calls, and not of `log()` or `write()`."""
    return gate not in ("interval", None)


class Gate:
    """Shut for the steps strictly between `low` and `high`.

    tianshou's calls pass once `step - last >= interval`, with `last` starting at -1. `log()`
    passes on its first call, at the step that it has just written, and at any step that is an
    interval away in either direction.
    """

    __slots__ = ("high", "interval", "last", "low", "ordered")

    def __init__(self, setting: str | None, interval: int) -> None:
        self.ordered = is_scoped(setting)
        self.interval = interval
        self.last: int | None = None
        self.low: float = -math.inf
        self.high: float = -math.inf
        self.move(None)

    def move(self, last: int | None) -> None:
        """Note the step of the last written record."""
        self.last = last
        if self.ordered:
            self.high = (-1 if last is None else last) + self.interval
        elif last is None:
            self.low = self.high = -math.inf
        else:
            self.low, self.high = last - self.interval, last + self.interval

    def opens(self, step: int) -> bool:
        return not self.low < step < self.high or (step == self.last and not self.ordered)
