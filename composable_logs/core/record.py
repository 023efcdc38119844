"""The record: the one thing that every front produces and every backend stores."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from composable_logs.core.clips import Audio, Video
from composable_logs.core.encoded import Encoded
from composable_logs.core.media import Histogram, Image
from composable_logs.core.table import Table

Value: TypeAlias = int | float | str | Encoded | Histogram

NUMBERS: frozenset[type] = frozenset({int, float})
#: The types that are stored as files, by their kinds.
ENCODED: dict[str, type[Encoded]] = {one.kind: one for one in (Image, Video, Audio, Table)}
#: Every type of value that is no number, by its name.
MEDIA: dict[str, type] = {"text": str, "histogram": Histogram, **ENCODED}
EVERYTHING = NUMBERS | {*MEDIA.values()}
DEFAULT_SCOPE = "metrics"
DEFAULT_AXIS = "step"
STEP_LIMIT = 2**63

#: The axis of each of tianshou's scopes, and the setting that gates it.
SCOPED = {
    "train": ("env_step", "train_interval"),
    "training": ("env_step", "train_interval"),
    "test": ("env_step", "test_interval"),
    "update": ("gradient_step", "update_interval"),
    "info": ("epoch", "info_interval"),
}


class Record(NamedTuple):
    """Flat named values at one step of one scope. `names` and `values` line up."""

    scope: str
    axis: str
    step: int
    wall_time: float
    names: tuple[str, ...]
    values: tuple[Value, ...]

    def items(self) -> Iterator[tuple[str, Value]]:
        """Each name with its value."""
        return zip(self.names, self.values, strict=True)

    def with_items(self, items: dict[str, Value]) -> "Record":
        """The same moment with other values."""
        return Record(*self[:4], tuple(items), tuple(items.values()))


#: Makes a record of a tuple of its fields, in half the time that `Record(...)` takes.
new_record: Callable[[tuple[Any, ...]], Record] = partial(tuple.__new__, Record)


def kind_of(value: object) -> str:
    """`number`, or the name of its type among `MEDIA`."""
    return next((name for name, kind in MEDIA.items() if isinstance(value, kind)), "number")


def series_name(scope: str, name: str) -> str:
    return name if scope == DEFAULT_SCOPE else f"{scope}/{name}"


def split_series(series: str) -> tuple[str, str, str]:
    """The likeliest scope, axis and name, for a series that came without them."""
    scope, _, name = series.partition("/")
    if name and scope in SCOPED:
        return scope, usual_axis(scope), name
    return DEFAULT_SCOPE, DEFAULT_AXIS, series


def usual_axis(scope: str) -> str:
    return SCOPED[scope][0] if scope in SCOPED else DEFAULT_AXIS


def usual_gate(scope: str, axis: str) -> str | None:
    """The interval that gates the call which logs to this scope and axis."""
    if axis == DEFAULT_AXIS:
        return "interval"
    return SCOPED[scope][1] if axis == usual_axis(scope) else None


def split_step_type(step_type: str) -> tuple[str, str]:
    scope, _, axis = str(step_type).rpartition("/")
    if not scope or not axis:
        raise ValueError(f"write() takes 'scope/axis', such as 'train/env_step', not {step_type!r}")
    return scope, axis


def as_step(step: Any, what: str = "step") -> int:
    """The exact integer that a step stands for."""
    try:
        whole = int(step)
        exact = bool(whole == step)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        exact = False
    if not exact:
        raise ValueError(f"{what} must be a whole number, not {step!r}")
    if not -STEP_LIMIT <= whole < STEP_LIMIT:
        raise ValueError(f"{what} must fit in 64 bits, and {whole} does not")
    return whole
