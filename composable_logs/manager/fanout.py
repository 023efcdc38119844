"""From a call to a record, and from a record to every child that is due."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.gate import is_scoped, stream_key
from composable_logs.core.media import Array
from composable_logs.core.record import NUMBERS, Record, Value, as_step, series_name
from composable_logs.core.values import as_text, convert, flatten
from composable_logs.formats.metric_files import GRADIENT_SCOPE
from composable_logs.manager.health import Health
from composable_logs.manager.route import Route
from composable_logs.manager.stream import Stream
from composable_logs.run.secrets import Secrets

_all_numbers = NUMBERS.issuperset
_new_tuple = tuple.__new__
_MOST_REMEMBERED_NAMES = 200_000


class Keeper(Protocol):
    """What the checkpoints need to hear of, and have a say in."""

    def careful_until(self, stream: Stream) -> float:
        """The highest step at which a record has to go through `admit`."""

    def admit(self, stream: Stream, record: Record) -> None:
        """Deliver a record, or not."""


class Fanout:
    keeper: Keeper

    def __init__(self, secrets: Secrets) -> None:
        self.lock = threading.RLock()
        self.health = Health(secrets, self.slow_down)
        self.routes: list[Route] = []
        self.streams: dict[str, Stream] = {}
        self.closed = False
        #: In a forked process, where records go in place of the children.
        self.forward: Callable[[Record, str | None], None] | None = None
        #: Tuples of names that are known to be fit for a record as they are.
        self._shapes: dict[tuple[Any, ...], tuple[str, ...]] = {}
        self._remembered = 0

    def add(self, route: Route) -> None:
        self.routes.append(route)
        for stream in self.streams.values():
            stream.add(route.lane(stream.scope, stream.axis, stream.setting))

    def stream(self, scope: str, axis: str, setting: str | None) -> Stream:
        scope, axis = as_text(scope), as_text(axis)
        with self.lock:
            if (stream := self.streams.get(stream_key(scope, axis, setting))) is None:
                stream = Stream(scope, axis, setting)
                for route in self.routes:
                    stream.add(route.lane(scope, axis, setting))
                self.streams[stream.key] = stream
            return stream

    def slow_down(self) -> None:
        """Send the next call of every stream the careful way, which looks at what has changed."""
        for stream in self.streams.values():
            stream.high, stream.careful_until = -math.inf, math.inf

    def raise_deferred(self) -> None:
        error, self.health.unraised = self.health.unraised, None
        if error is not None:
            raise error

    def take(self, stream: Stream, data: Any, step: int) -> None:
        if type(step) is not int or step.bit_length() > 63:
            step = as_step(step)
        with self.lock:
            # The quick way: a flat dict of Python numbers, under names that were seen before.
            if (
                step > stream.careful_until
                and type(data) is dict
                and (names := self._shapes.get(tuple(data)))
                and _all_numbers(map(type, values := tuple(data.values())))
            ):
                fields = stream.scope, stream.axis, step, time.time(), names, values
                stream.deliver(_new_tuple(Record, fields), True)
            else:
                self._take_carefully(stream, data, step)
            if self.health.unraised is not None:
                self.raise_deferred()

    def _take_carefully(self, stream: Stream, data: Any, step: int) -> None:
        if self.closed:
            raise LoggingError("this LoggerManager is closed")
        due = [
            lane.route for lane in stream.lanes if lane.reduces or lane.opens(step) or self.forward
        ]
        if due and (values := self._values(stream, data, due)):
            moment = stream.scope, stream.axis, step, time.time()
            record = Record(*moment, self._shape(tuple(values)), tuple(values.values()))
            if self.forward:
                self.forward(record, stream.setting)
            elif step > stream.careful_until:
                stream.deliver(record, is_plain(record))
                return
            else:
                self.keeper.admit(stream, record)
        if not self.forward:
            stream.called, stream.shut_out = True, stream.shut_out or not due
            stream.careful_until = self.keeper.careful_until(stream)
            stream.aim()

    def _values(self, stream: Stream, data: Any, due: Sequence[Route]) -> dict[str, Value]:
        """The values that some child wants. No other is read."""
        scope = stream.scope

        def refuse(name: str, why: str) -> None:
            series = series_name(scope, name)
            self.health.warn_once(f"refused {series}", f"{series!r} is left out: {why}")

        def takes(name: str, kind: type) -> bool:
            taken = [route for route in due if route.takes(scope, name, kind)]
            # tianshou's payloads are full of arrays, and a `log()` call has one on purpose.
            on_purpose = stream.setting == "interval" and scope != GRADIENT_SCOPE
            unasked = all(route.options["exclude_arrays"] for route in due)
            if kind is Array and on_purpose and unasked and not taken:
                refuse(name, "it is an array. Wrap it in Histogram, or set exclude_arrays=false")
            return bool(taken)

        flat = flatten(data)
        if all(route.filtered for route in due):
            flat = {k: v for k, v in flat.items() if any(r.passes(scope, k) for r in due)}
        return convert(flat, takes, refuse, scoped=is_scoped(stream.setting))

    def _shape(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if names not in self._shapes:
            self._remembered += len(names)
            if self._remembered > _MOST_REMEMBERED_NAMES:
                self._shapes, self._remembered = {}, len(names)
        return self._shapes.setdefault(names, names)

    def flush(self) -> None:
        for route in self.routes:
            route.flush()

    def close_windows(self) -> None:
        for stream in self.streams.values():
            for lane in stream.lanes:
                lane.close()


def is_plain(record: Record) -> bool:
    return _all_numbers(map(type, record.values))


def warn_of_the_unwritten(fanout: Fanout) -> None:
    """At the end: what a wide interval, or a glob that matches nothing, has kept out entirely."""
    for stream in fanout.streams.values():
        if stream.shut_out and stream.lanes and all(lane.last is None for lane in stream.lanes):
            least = min(lane.interval for lane in stream.lanes)
            warn(
                f"nothing was written to the scope {stream.scope!r}: no call reached step "
                f"{least - 1}. Lower logging.{stream.setting}, which is {least}"
            )
    if any(stream.called for stream in fanout.streams.values()):
        for route in fanout.routes:
            shut_out = any(s.shut_out and s.key in route.lanes for s in fanout.streams.values())
            if route.filter.includes and not route.lanes_used() and not shut_out:
                warn(
                    f"nothing was written to {route.name!r}. Its include globs, "
                    f"{', '.join(route.filter.includes[-1])}, are matched against scope/name"
                )
