"""From whatever a caller logs to the flat values of a record."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from composable_logs.core.arrays import LISTS, as_numbers, is_masked
from composable_logs.core.encoded import Encoded
from composable_logs.core.media import Array, Histogram, Image, Text
from composable_logs.core.metric_objects import Unreadable, computed, is_metric
from composable_logs.core.record import ENCODED, NUMBERS, Value
from composable_logs.core.table import Table, is_data_frame
from composable_logs.core.tensors import host_number, is_tensor, to_host, why_unreadable
from composable_logs.core.text import as_text

MAX_DEPTH = 32
MAX_WIDTH = 100_000

_QUICK: dict[type, Callable[[Any], Value]] = {
    np.float64: float,
    np.float32: float,
    np.int64: int,
    np.int32: int,
    bool: int,
}
#: The types that `struct` packs just as it would the Python numbers that they become.
SCALARS = NUMBERS | {*_QUICK}
_LEAVES = SCALARS | {str, np.ndarray}


def flatten(payload: Any) -> dict[str, Any]:
    """Join nested names with `/` and leave out `None`. Only a torchmetrics object is read."""
    if type(payload) is not dict and is_metric(payload):
        name, payload = type(payload).__name__, computed(payload)
        payload = payload if isinstance(payload, Mapping) else {name: payload}
    entries = _entries(payload)
    if entries is None:
        raise TypeError(f"a record is a dict of names and values, not {type(payload).__name__}")
    flat: dict[str, Any] = {}
    _flatten(entries, "", flat, MAX_DEPTH, MAX_WIDTH)
    return flat


def _flatten(
    entries: Iterable[tuple[Any, Any]], prefix: str, flat: dict[str, Any], depth: int, room: int
) -> int:
    for key, value in entries:
        name = prefix + (key if type(key) is str and key.isascii() else as_text(key))
        room -= 1
        if room < 0:
            raise ValueError(f"a record has at most {MAX_WIDTH:,} entries; {name!r} is past that")
        if value is None:
            continue
        is_leaf = type(value) in _LEAVES or is_tensor(value)
        if is_leaf or (inner := _entries(value := _result(value))) is None:
            if name in flat:
                raise ValueError(f"two values of one record are both named {name!r}; rename one")
            flat[name] = value
        elif depth > 1:
            room = _flatten(inner, name + "/", flat, depth - 1, room)
        else:
            raise ValueError(
                f"{name.partition('/')[0]!r} is nested more than {MAX_DEPTH} deep, "
                "or contains itself"
            )
    return room


def _result(value: Any) -> Any:
    return computed(value) if type(value) is not dict and is_metric(value) else value


def _entries(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if type(value) is dict or isinstance(value, Mapping):
        return value.items()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def convert(
    flat: dict[str, Any],
    takes: Callable[[str, type], bool],
    refuse: Callable[[str, str], None],
    *,
    scoped: bool = False,
) -> dict[str, Value]:
    """Turn flat values into a record's own, sharing nothing with the caller's objects.

    A value other than a number is read only if `takes(name, kind)`. `refuse(name, why)` hears of
    a value that no backend could hold. `scoped` is for tianshou's payloads, whose arrays are
    arrays even when they happen to hold one element.
    """
    values: dict[str, Any] = {}
    waiting: dict[str, tuple[type, Any]] = {}
    for name, value in flat.items():
        if type(value) in NUMBERS:
            values[name] = value
        elif quick := _QUICK.get(type(value)):
            values[name] = quick(value)
        elif (number := host_number(value)) is not None:
            values[name] = number
        elif (kind := _kind(value, scoped)) is None:
            refuse(name, _why_not(value))
        elif kind is float and is_masked(value):
            continue  # no value, like None
        elif kind is float or takes(name, kind):
            values[name] = None  # keeps its place in the order
            waiting[name] = kind, value.data if isinstance(value, Encoded | Histogram) else value
    tensors = [
        name for name, (_, data) in waiting.items() if is_tensor(data) and not why_unreadable(data)
    ]
    hosted: dict[str, Any] = {}
    if tensors:
        hosted.update(zip(tensors, to_host([waiting[name][1] for name in tensors]), strict=True))
    for name, (kind, data) in waiting.items():
        try:
            values[name] = _read(kind, hosted.get(name, data), flat[name])
        except (TypeError, ValueError) as error:
            del values[name]
            refuse(name, str(error))
    return values


def is_array(value: NDArray[Any], scoped: bool) -> bool:
    """As against a number. `scoped` is as in `convert`."""
    return value.ndim > 0 and (scoped or value.size != 1)


def _kind(value: Any, scoped: bool) -> type | None:
    """What a value will become, with `float` for any number."""
    if type(value) is np.ndarray:
        return Array if is_array(value, scoped) else float
    if isinstance(value, Real | Decimal | np.bool_):
        return float
    if isinstance(value, str | Text | PurePath | Enum):
        return str
    if isinstance(value, Encoded | Histogram):
        return next(k for k in (*ENCODED.values(), Array, Histogram) if isinstance(value, k))
    if is_data_frame(value) and not _is_one_number(value):
        return Table
    if hasattr(value, "savefig"):
        return Image
    if is_tensor(value):
        return None if why_unreadable(value) else float if value.numel() == 1 else Array
    if hasattr(value, "__array__") and hasattr(value, "shape"):
        shape = tuple(value.shape)
        return float if not shape or (math.prod(shape) == 1 and not scoped) else Array
    return Array if isinstance(value, LISTS) and type(value) is not Unreadable else None


def _is_one_number(frame: Any) -> bool:
    return bool(frame.size == 1 and frame.dtypes.iloc[0].kind in "fiub")


def _why_not(value: Any) -> str:
    if type(value) is Unreadable:
        return value.why
    why = why_unreadable(value) if is_tensor(value) else None
    return why or f"no backend can hold a {type(value).__name__}"


def _read(kind: type, data: Any, given: Any) -> Value:
    if kind is float:
        number = data.item() if hasattr(data, "item") else data
        if not isinstance(number, Real | Decimal):
            number = as_numbers(data).item()
        return int(number) if isinstance(number, Integral) else float(number)
    if kind is str:
        return as_text(data)
    if issubclass(kind, Encoded):
        return kind(kind(data, **(given.options() if isinstance(given, Encoded) else {})).encoded)
    if kind is Histogram or isinstance(given, Array):
        distribution = Histogram(data, given.bins).distribution
        return Histogram(distribution) if kind is Histogram else Array(distribution)
    if isinstance(data, list | tuple) and any(isinstance(item, list | tuple) for item in data):
        raise TypeError("a list of lists is not logged; make it an array")
    return Array(as_numbers(data).copy())  # kept whole, for children that take arrays as they are
