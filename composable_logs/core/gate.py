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


def step_back_warning(scope: str, setting: str | None, last: int | None, step: int) -> str:
    return (
        f"the step of the scope {scope!r} went back from {last} to {step}, and its calls are not "
        f"written at their steps until it is past {last} again. Set logging.{setting}=0 to keep "
        "every call, or use log(), which takes steps in any order"
    )


def repeat_warning(scope: str, setting: str | None, name: str, step: int) -> str:
    return (
        f"{f'{scope}/{name}'!r} was logged again at step {step}, and only a step's first value is "
        f"kept. Set logging.{setting}=0 to keep them all, or logging.reduce=mean for their mean"
    )


class Gate:
    """Shut for the steps strictly between `low` and `high`.

    tianshou's calls pass once `step - last >= interval`, with `last` starting at -1. `log()`
    passes on its first call, at the step that it has just written, and at any step that is an
    interval away in either direction. An interval of 0 takes every call.
    """

    __slots__ = ("high", "interval", "last", "low", "names", "ordered")

    def __init__(self, setting: str | None, interval: int) -> None:
        self.ordered = is_scoped(setting)
        self.interval = interval
        self.last: int | None = None
        #: The names that were written at the step `last`, if they are known.
        self.names: set[str] | None = None
        self.low: float = -math.inf
        self.high: float = -math.inf
        self.move(None)

    def move(self, last: int | None) -> None:
        """Note the step of the last written record."""
        self.last, self.names = last, self.names if last == self.last else None
        if self.ordered and self.interval:
            self.high = (-1 if last is None else last) + self.interval
        elif last is None or self.ordered:
            self.low = self.high = -math.inf
        else:
            self.low, self.high = last - self.interval, last + self.interval

    def opens(self, step: int) -> bool:
        return not self.low < step < self.high or (step == self.last and not self.ordered)
