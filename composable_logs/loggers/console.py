"""The console, through a structlog logger of our own: the app's structlog setup is untouched."""

import json
import math
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Literal, TypeAlias, Unpack

from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.errors import encodable, printable
from composable_logs.core.options import RouteOptions
from composable_logs.core.record import NUMBERS, Record, Value
from composable_logs.core.schema import checked
from composable_logs.loggers.backend import Backend

_Format: TypeAlias = Literal["text", "json"]
_MOST_VALUES = 24
_MOST_LINES = 20


class ConsoleLogger(Backend):
    """A backend that prints the latest values of each scope, at most once in `min_secs`.

    What was held back is printed when its time has come, or at the end. `format="json"` prints
    JSON lines, with every value in full. It stores nothing, and leaves media out. The intervals
    and `exclude_arrays` are as for any backend.
    """

    kind = "console"
    holds = NUMBERS | {str}
    keeps_records = False

    def __init__(
        self,
        train_interval: int | None = None,
        test_interval: int | None = None,
        update_interval: int | None = None,
        info_interval: int | None = None,
        exclude_arrays: bool | None = None,
        *,
        format: _Format = "text",
        min_secs: float = 1.0,
        **options: Unpack[RouteOptions],
    ) -> None:
        intervals = train_interval, test_interval, update_interval, info_interval
        super().__init__(None, *intervals, exclude_arrays, **options)
        self.format = checked("", {"format": format}, {"format": _Format})["format"]
        self.min_secs = min_secs
        #: For each scope, the last record with each set of names.
        self._held: dict[str, dict[tuple[str, ...], Record]] = {}
        self._printed_at: dict[str, float] = {}
        self._period_ends, self._lines_left = -math.inf, 0

    def takes(self, scope: str, kind: type, exclude_arrays: bool) -> bool | None:
        return kind in self.holds or None  # nobody expects to see media here

    def start(self, run: RunInfo) -> None:
        import structlog

        render: Any = structlog.processors.JSONRenderer(serializer=json.dumps)
        if self.format == "text":
            render = structlog.dev.ConsoleRenderer(
                pad_event_to=8, colors=sys.stdout.isatty(), sort_keys=False
            )
        self._log = structlog.wrap_logger(
            _Stdout(), [_spread, render], structlog.BoundLogger, context_class=dict
        )

    def append(self, records: Sequence[Record]) -> None:
        for record in records:
            held = self._held.setdefault(record.scope, {})
            held.pop(record.names, None)
            held[record.names] = record
            self._print_if_due(record.scope, time.monotonic())

    def tick(self) -> None:
        for scope in list(self._held):
            self._print_if_due(scope, time.monotonic())

    def finish(self, status: Status) -> None:
        for scope in list(islice(self._held, _MOST_LINES)):
            self._print(scope)

    def _print_if_due(self, scope: str, now: float) -> None:
        if now - self._printed_at.get(scope, -math.inf) < self.min_secs:
            return
        if now >= self._period_ends:
            self._period_ends, self._lines_left = now + self.min_secs, _MOST_LINES
        if self._lines_left:
            self._lines_left -= 1
            self._printed_at[scope] = now
            self._print(scope)

    def _print(self, scope: str) -> None:
        records = list(self._held.pop(scope).values())
        last = records[-1]
        values = {name: value for record in records for name, value in record.items()}
        moment = datetime.fromtimestamp(last.wall_time, UTC)
        if self.format == "json":
            line = {"event": scope, "timestamp": moment.isoformat(), "axis": last.axis}
            shown = {name: _for_json(value) for name, value in values.items()}
            self._log.msg(line={**line, "step": last.step, "values": shown})
            return
        text: dict[str, object] = {"timestamp": f"{moment.astimezone():%H:%M:%S}"}
        text |= {"event": printable(scope), printable(last.axis): last.step}
        for name, value in islice(values.items(), _MOST_VALUES):
            # The quote keeps a metric apart from the axis, and from what structlog acts on.
            taken = name in text or name in _STRUCTLOG_KEYS
            text[f"'{printable(name)}" if taken else printable(name)] = _Shown(value)
        if len(values) > _MOST_VALUES:
            text["..."] = _Shown(f"{len(values) - _MOST_VALUES} more")
        self._log.msg(line=text)


_STRUCTLOG_KEYS = {"level", "logger", "logger_name", "stack", "exception", "exc_info"}


class _Shown:
    """A value in its short form. structlog prints each by its `repr`."""

    def __init__(self, value: Value) -> None:
        self._text = f"{value:.5g}" if isinstance(value, float) else printable(repr(value)[:200])

    def __repr__(self) -> str:
        return self._text


class _Stdout:
    """Whatever `sys.stdout` is at the moment."""

    def msg(self, line: str) -> None:
        print(encodable(line), flush=True)


def _spread(_logger: Any, _method: str, event: Any) -> Any:
    """A line comes as one keyword, since a metric may have the name of any of structlog's."""
    return event["line"]


def _for_json(value: Value) -> Value:
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
