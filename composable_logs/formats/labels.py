"""Distinct legal labels for names that a file system, a format or a service cannot tell apart."""

import re
import unicodedata
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import TypeAlias

from composable_logs.core.disk import JsonLines
from composable_logs.core.errors import LoggingError, OutsidePath

Key: TypeAlias = tuple[str, ...]


def file_stem(text: str) -> str:
    """Text as a short file name that is neither hidden nor an option nor a path."""
    stem = re.sub(r"^[.+-]|[^\w.@=+-]", "_", text)
    return stem.encode()[:120].decode(errors="ignore") or "_"


def fold_case(label: str) -> str:
    """What a file system that ignores case and accent encoding makes of a name."""
    return unicodedata.normalize("NFC", label).casefold()


class Labels:
    """Gives each key one label for good, and keeps the pairs in a file for readers."""

    def __init__(self, path: Path, *, of_files: bool = False) -> None:
        self._file = JsonLines(path)
        self._fold: Callable[[str], str] = fold_case if of_files else str
        self._labels: dict[Key, str] = {}
        self._keys: dict[str, Key] = {}
        self._taken: set[str] = set()
        self.unsynced = False
        for line in self._file.read():
            if not (isinstance(line, list) and line and all(type(part) is str for part in line)):
                raise LoggingError(f"{path} is damaged: it has the line {line!r:.80}")
            if of_files and (Path(line[0]).name != line[0] or line[0][:1] in "."):
                raise OutsidePath(f"{path} names {line[0]!r}, which is no file in its directory")
            self.adopt(tuple(line[1:]), line[0])

    def key(self, label: str) -> Key | None:
        return self._keys.get(label)

    def adopt(self, key: Key, label: str) -> None:
        """Note a pair that needs no entry in the file."""
        self._labels.setdefault(key, label)
        self._keys[label] = key
        self._taken.add(self._fold(label))

    def label(self, key: Key, stem: str, suffix: str = "", *, evident: bool = False) -> str:
        """The key's label: `stem + suffix` if that is free, else with a number between them.

        `evident` says that a reader can tell the key from `stem + suffix` alone.
        """
        if (label := self._labels.get(key)) is None:
            options = (f"{stem}{suffix}" if n == 1 else f"{stem}-{n}{suffix}" for n in count(1))
            label = next(option for option in options if self._fold(option) not in self._taken)
            if not evident or label != stem + suffix:
                self._file.add([label, *key])
                self.unsynced = True
            self.adopt(key, label)
        return label

    def sync(self) -> None:
        if self.unsynced:
            self._file.sync()
            self.unsynced = False
