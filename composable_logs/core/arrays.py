"""The real numbers in an array of any type, in one of numpy's usual types."""

import sys
from array import array as stdlib_array
from collections import deque
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from composable_logs.core.tensors import as_array, is_tensor, without_tensors

#: What counts as a list of numbers.
LISTS = list, tuple, deque, range, stdlib_array


def as_numbers(data: Any) -> NDArray[Any]:
    """The numbers of an array, a tensor or a list. It raises TypeError if there is anything else.

    The result is flat if entries are masked, which are left out, or if a list has parts of
    different shapes.
    """
    if is_masked(data):
        data = data.compressed()
    array = usual(_joined(list(data)) if isinstance(data, LISTS) else as_array(data))
    if array.dtype.kind not in "fiub":
        raise TypeError(f"no backend can hold an array of {array.dtype}")
    return array


def is_masked(data: Any) -> bool:
    """Whether it is a masked array that hides some entry."""
    return type(data) is not np.ndarray and isinstance(data, np.ndarray) and np.ma.is_masked(data)


def _is_added_type(dtype: np.dtype[Any]) -> bool:
    """Whether it is a number type that another library adds to numpy, such as JAX's bfloat16."""
    return dtype.isbuiltin == 2 and bool(np.can_cast(dtype, np.float64))


def usual(array: NDArray[Any]) -> NDArray[Any]:
    """An array of numbers in a type that any backend can read, and whose sums do not overflow."""
    dtype = array.dtype
    if dtype.kind == "O":
        return np.array([_item_as_float(item) for item in array.flat]).reshape(array.shape)
    if _is_added_type(dtype) or (dtype.kind == "f" and dtype.itemsize < 4):
        return array.astype(np.float32)
    if dtype.kind == "f" and dtype.itemsize > 8:
        with np.errstate(over="ignore"):
            return array.astype(np.float64)
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def _joined(items: list[Any]) -> NDArray[Any]:
    parts = without_tensors(items)
    if not any(issubclass(kind, np.ndarray) for kind in {*map(type, parts)}):
        return np.asarray(parts)
    arrays = [as_numbers(part) for part in parts]
    if len({array.shape for array in arrays}) == 1:
        return np.array(arrays)
    return np.concatenate([array.ravel() for array in arrays])


def _item_as_float(item: Any) -> float:
    if is_tensor(item) or isinstance(item, np.ndarray | np.generic):
        item = as_numbers(item).item()
    if item is getattr(sys.modules.get("pandas"), "NA", ...):
        return np.nan
    if not isinstance(item, Real | Decimal):
        raise TypeError(f"no backend can hold a {type(item).__name__} in an array")
    return as_float(item)


def as_float(number: Any) -> float:
    """An integer beyond float64 becomes infinite."""
    try:
        return float(number)
    except OverflowError:
        return -np.inf if number < 0 else np.inf
