"""Knowing a call again by its keys and types, so that its values need not be read one by one."""

import time
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType
from typing import Any, TypeAlias

import numpy as np

from composable_logs.core.text import as_text
from composable_logs.core.values import SCALARS, is_array
from composable_logs.journal.rows import Shape

#: Gives a row's packed numbers for a payload and its step; None if it is not like the example.
Packer: TypeAlias = Callable[[dict[Any, Any], int], bytes | None]

#: For more values than this, compiling a function would hold up the caller.
_MOST_COMPILED_VALUES = 500


class Quick:
    """All that the quick way needs for a call of numbers that every lane takes whole."""

    __slots__ = ("lanes", "pack", "shape", "weight")

    def __init__(self, shape: Shape, lanes: int, pack: Packer) -> None:
        self.shape, self.lanes, self.pack = shape, lanes, pack
        self.weight = 1 / shape.rows_per_block


def flat_packer(shape: Shape, example: dict[str, Any]) -> Packer:
    """For a record's own names and numbers, however many."""
    kinds = [*map(type, example.values())]
    return compiled_packer(shape, example) or partial(_pack_flat, shape, [*example], kinds)


def _pack_flat(
    shape: Shape, keys: list[str], kinds: list[type], data: dict[Any, Any], step: int
) -> bytes | None:
    values = [*data.values()]
    is_alike = [*data] == keys and [*map(type, values)] == kinds
    return shape.packer.pack(step, time.time(), *values) if is_alike else None


def compiled_packer(
    shape: Shape, example: dict[Any, Any], *, skips_arrays: bool = False, scoped: bool = False
) -> Packer | None:
    """For a payload that has given a record of this shape. None if it has no quick way.

    Beside numbers it may have dicts, None, and arrays if those are skipped. `scoped` says whether
    an array of one element counts as an array.

    The checks are written out as source, because a loop over the values takes twice as long. The
    keys are no part of that source. For `{"a": 1.5, "b": None}` it is:

        def pack(data, step):
            if [*data] != data_keys: return None
            [data_0, data_1] = data.values()
            if type(data_0) is not data_0_type: return None
            if type(data_1) is not data_1_type: return None
            return pack_numbers(step, time.time(), data_0)
    """
    known: dict[str, Any] = {"__name__": __name__, "time": time, "pack_numbers": shape.packer.pack}
    known |= {"is_array": is_array, "scoped": scoped}
    lines, numbers, room = ["def pack(data, step):"], {}, _MOST_COMPILED_VALUES
    dicts = [("data", "", example)]
    for holder, prefix, held in dicts:  # which grows on the way
        if (room := room - len(held)) < 0 or not all(type(key) is str for key in held):
            return None
        variables = [f"{holder}_{place}" for place in range(len(held))]
        known[f"{holder}_keys"] = [*held]
        lines.append(f"if [*{holder}] != {holder}_keys: return None")
        lines.append(f"[{', '.join(variables)}] = {holder}.values()")
        for variable, (key, value) in zip(variables, held.items(), strict=True):
            known[f"{variable}_type"] = kind = type(value)
            lines.append(f"if type({variable}) is not {variable}_type: return None")
            if kind is dict:
                dicts.append((variable, f"{prefix}{as_text(key)}/", value))
            elif kind in SCALARS:
                numbers[prefix + as_text(key)] = variable
            elif kind is np.ndarray and skips_arrays and is_array(value, scoped):
                lines.append(f"if not is_array({variable}, scoped): return None")
            elif value is not None:
                return None
    if numbers.keys() != set(shape.names):
        return None
    arguments = ", ".join(numbers[name] for name in shape.names)
    lines.append(f"return pack_numbers(step, time.time(), {arguments})")
    exec(_compiled("\n    ".join(lines)), known)
    packer: Packer = known.pop("pack")
    return packer


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<quick way>", "exec")
