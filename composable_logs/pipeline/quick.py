"""Knowing a call again by its keys and types, so that its values need not be read one by one."""

from typing import Any, NamedTuple

import numpy as np

from composable_logs.core.text import as_text
from composable_logs.core.values import SCALARS, is_array
from composable_logs.journal.rows import Shape


class Nesting(NamedTuple):
    """Where the numbers are in a payload that also has dicts, arrays, None or numpy's scalars.

    A place counts along the payload's values, followed by those of each dict that is among them.
    """

    #: The place of each dict, with its keys.
    dicts: list[tuple[int, list[str]]]
    kinds: list[type]
    #: The places of the arrays, which no child takes, and of the record's values.
    arrays: list[int]
    numbers: list[int]
    #: Whether an array of one element counts as an array.
    scoped: bool

    @classmethod
    def of(cls, data: dict[Any, Any], names: tuple[str, ...], *, scoped: bool) -> "Nesting | None":
        """For a payload that has given a record with these names. None if it has other values."""
        entries = [("", key, value) for key, value in data.items()]
        dicts, arrays, numbers = [], [], {}
        for place, (prefix, key, value) in enumerate(entries):  # which grows on the way
            if type(key) is not str:
                return None
            if type(value) is dict:
                dicts.append((place, [*value]))
                entries += [(f"{prefix}{as_text(key)}/", *item) for item in value.items()]
            elif type(value) in SCALARS:
                numbers[prefix + as_text(key)] = place
            elif type(value) is np.ndarray and is_array(value, scoped):
                arrays.append(place)
            elif value is not None:
                return None
        if numbers.keys() != set(names):
            return None
        kinds = [type(value) for _, _, value in entries]
        return cls(dicts, kinds, arrays, [numbers[name] for name in names], scoped)

    def numbers_among(self, values: list[Any]) -> list[Any] | None:
        """Given a payload's own values, to which it adds. None if the payload is not like this."""
        dicts, kinds, arrays, numbers, scoped = self
        for place, keys in dicts:
            if type(inner := values[place]) is not dict or [*inner] != keys:
                return None
            values += inner.values()
        if [*map(type, values)] != kinds:
            return None
        for place in arrays:
            if not is_array(values[place], scoped):
                return None
        return [values[place] for place in numbers]


class Quick:
    """All that the quick way needs for a call of numbers that every lane takes whole."""

    __slots__ = ("keys", "kinds", "lanes", "nesting", "pack", "shape", "weight")

    def __init__(
        self, shape: Shape, lanes: int, example: dict[str, Any], nesting: Nesting | None = None
    ) -> None:
        self.shape, self.lanes, self.nesting = shape, lanes, nesting
        self.keys, self.kinds = [*example], [*map(type, example.values())]
        self.pack, self.weight = shape.packer.pack, 1 / shape.rows_per_block
