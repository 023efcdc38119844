"""A cache that is bounded by the bytes of the arrays in it."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

_Item = TypeVar("_Item")
_OVERHEAD = 2000


class Shelf(Generic[_Item]):
    """Drops the items that were used longest ago. An array that several share counts once."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._items: OrderedDict[Hashable, tuple[_Item, Sequence[NDArray[Any]], int]] = (
            OrderedDict()
        )
        self._uses: Counter[int] = Counter()

    def get(self, key: Hashable) -> _Item | None:
        if key not in self._items:
            return None
        self._items.move_to_end(key)
        return self._items[key][0]

    def put(
        self, key: Hashable, item: _Item, arrays: Sequence[NDArray[Any]] = (), size: int = _OVERHEAD
    ) -> _Item:
        """`size` is what the item takes besides its arrays."""
        if key in self._items:
            self._drop(key)
        self._items[key] = item, arrays, size
        self._room -= size
        for array in arrays:
            self._room -= 0 if self._uses[id(array)] else array.nbytes
            self._uses[id(array)] += 1
        while self._room < 0 and len(self._items) > 1:
            self._drop(next(iter(self._items)))
        return item

    def _drop(self, key: Hashable) -> None:
        _, arrays, size = self._items.pop(key)
        self._room += size
        for array in arrays:
            self._uses[id(array)] -= 1
            if not self._uses[id(array)]:
                del self._uses[id(array)]
                self._room += array.nbytes
