"""Params that JSON has no form for, and that must still tell two experiments apart."""

import hashlib
import inspect
import math
from functools import partial
from typing import Any

import numpy as np

from composable_logs.core.tensors import as_array, is_tensor

#: Follows the name of an object whose contents cannot be read.
UNKNOWN = "(?)"
_MOST_ELEMENTS = 1000
_MOST_SHOWN_FIELDS = 10
_DEEPEST_ATTRIBUTE = 6


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def is_large_array(value: Any) -> bool:
    """Whether it is stored as a hash. Even a small DataFrame is, as its text may omit cells."""
    if not hasattr(type(value), "__array__") or not hasattr(value, "shape"):
        return False
    if is_tensor(value) and (value.is_meta or value.is_sparse):
        return True
    return math.prod(value.shape) > _MOST_ELEMENTS or not hasattr(value, "tolist")


def array_text(value: Any) -> str:
    """Its shape, its type and a hash of its elements."""
    name = "tensor" if is_tensor(value) else type(value).__name__
    if is_tensor(value) and value.is_meta:
        return name + UNKNOWN
    array = np.ascontiguousarray(as_array(value))
    data = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    labels = [list(axis) for axis in getattr(value, "axes", ())]  # a table's rows and columns
    data += repr(labels).encode() if labels else b""
    dtype = str(getattr(value, "dtype", array.dtype)).removeprefix("torch.")
    return f"{name}(shape={list(value.shape)}, dtype={dtype}, sha256={digest(data)})"


def name_of(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def fields_of(value: Any) -> dict[str, Any] | None:
    """What an object holds; None if that cannot be read."""
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, **value.keywords}
    if inspect.isroutine(value):  # one that is defined in a module is told by its name
        return None if inspect.ismethod(value) or "<" in name_of(value) else {}
    classes = type(value).__mro__[:-1]
    is_compiled = any(inspect.isbuiltin(vars(cls).get("__new__")) for cls in classes)
    has_slots = all("__slots__" in vars(cls) for cls in classes)
    if is_compiled or not (has_slots or hasattr(value, "__dict__")):
        return None
    state = object.__getstate__(value)  # the attributes, or a pair of those and the slots
    parts = state if isinstance(state, tuple) else (state,)
    own = {name: item for part in parts if isinstance(part, dict) for name, item in part.items()}
    shared = {name: item for cls in reversed(classes) for name, item in vars(cls).items()}
    return {k: v for k, v in shared.items() if not k.startswith("_") and _is_data(v)} | own


def numbers_in(value: Any) -> dict[str, Any]:
    """The attributes that are numbers, also those of its attributes, as far as is quick."""
    found: dict[str, Any] = {}
    waiting, room = [("", value, _DEEPEST_ATTRIBUTE)], _MOST_ELEMENTS
    while waiting and (room := room - 1):
        name, item, left = waiting.pop(0)
        if isinstance(item, int | float) and name:
            found[name] = item
        elif left and not (
            isinstance(item, type) or inspect.ismodule(item) or inspect.isroutine(item)
        ):
            own = vars(item) if type(item).__dictoffset__ else {}
            waiting += [(f"{name}.{key}", inner, left - 1) for key, inner in own.items()]
    return found


def _is_data(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str | list | tuple | dict)


def object_text(name: str, fields: dict[str, Any]) -> str:
    """`fields` are plain. Only numbers are spelled out: a client's text may be a secret."""
    ordered = sorted(fields.items())
    numbers = [f"{key}={value}" for key, value in ordered if isinstance(value, int | float)]
    parts, contents = numbers[:_MOST_SHOWN_FIELDS], repr(ordered)
    if len(parts) < len(fields):
        parts += [f"sha256={digest(contents.encode())}", *[UNKNOWN] * (UNKNOWN in contents)]
    return f"{name}({', '.join(parts)})" if parts else name
