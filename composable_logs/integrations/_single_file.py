"""A checkpoint that is one file, which rank 0 writes and every rank reads."""

from pathlib import Path
from typing import Any, BinaryIO

from composable_logs.core.errors import LoggingError
from composable_logs.core.tensors import is_dtensor, is_sharded
from composable_logs.integrations import _states
from composable_logs.integrations._layouts import Layout


class FileReader:
    """Reads a checkpoint that is one file, for one rank."""

    def __init__(self, path: Path, rank: int) -> None:
        self._path = path
        self.saved: dict[str, Any] = _states.read(path)
        #: The part with this rank's random state and generators, if there is one.
        self.own: dict[str, Any] | None = (
            self.saved.get("ranks", {}).get(rank) if rank else self.saved
        )

    def state(self, name: str, layout: Layout) -> Any:
        """An object's state, with its tensors laid out as that object needs them."""

        def fit(place: _states.Place, value: Any) -> Any:
            if is_sharded(value) and value.to_local().shape != value.shape:
                raise LoggingError(
                    f"{self._path} has only rank 0's part of {name!r}, as it was saved by a "
                    "release that could not save sharded models. It cannot be restored"
                )
            return layout.fitted(place, value.to_local() if is_dtensor(value) else value)

        return _states.mapped(self.saved["objects"][name], fit)


def write(state: dict[str, Any], others: dict[int, Any], file: BinaryIO) -> None:
    """`others` has the random states of the other ranks."""
    state = state | {"objects": _states.mapped(state["objects"], _whole)}
    _states.write(state | ({"ranks": others} if others else {}), file)


def _whole(place: _states.Place, value: Any) -> Any:
    if is_sharded(value):
        raise LoggingError(
            f"{place[0]!r} has a sharded tensor in its state, and none in its optimiser. Give the "
            "sharded module to Checkpointer as an object of its own"
        )
    return value.to_local() if is_dtensor(value) else value
