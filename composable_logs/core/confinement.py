"""Keeping a program that shows files to others within the directories that it was given.

Runs are read by many readers, and a run may come from anyone. So the rule is not in each reader,
but in one audit hook, which Python calls before any file is opened.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

#: What importing a module, or telling whether a job is alive, may open.
_OF_THE_PROGRAM = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]), "/proc")
_CODE = (".py", ".pyc")


class _Bounds:
    """Some roots, with the real places of the directories that have been asked about."""

    def __init__(self, roots: Iterable[Path]) -> None:
        real = [*map(os.path.realpath, roots := [*roots])]
        self._real, self._as_given = _prefixes(real), _prefixes([*real, *map(str, roots)])
        self._real_place = cache(os.path.realpath)

    def has(self, path: str) -> bool:
        directory, name = os.path.split(path)
        if os.path.islink(path) or name in ("", ".", ".."):
            real = os.path.realpath(path)
        else:
            real = os.path.join(self._real_place(directory), name)
        return (real + os.sep).startswith(self._real)

    def is_the_programs(self, path: str) -> bool:
        path = os.path.abspath(path)
        is_own = path.endswith(_CODE) or path.startswith(_prefixes(_OF_THE_PROGRAM))
        return is_own and not path.startswith(self._as_given)


def _prefixes(directories: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.join(directory, "") for directory in directories)


_bounds: ContextVar[_Bounds | None] = ContextVar("bounds", default=None)


@contextmanager
def confined(roots: Iterable[Path]) -> Iterator[None]:
    """On this thread, opening a file outside the roots raises `PermissionError`."""
    _install_hook()
    token = _bounds.set(_Bounds(roots))
    try:
        yield
    finally:
        _bounds.reset(token)


def is_within(path: Path) -> bool:
    """Always true unless the caller is confined."""
    return (bounds := _bounds.get()) is None or bounds.has(str(path))


def outside(path: object) -> PermissionError:
    return PermissionError(f"{path} leads out of the roots. Give its real folder as a root too")


@cache
def _install_hook() -> None:
    sys.addaudithook(_check)


def _check(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (bounds := _bounds.get()) and not isinstance(arguments[0], int):
        path = os.fsdecode(arguments[0])
        if not bounds.has(path) and not bounds.is_the_programs(path):
            raise outside(path)
