"""`rewound/`: where a store puts what a rewind or a repair takes out of its files."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from composable_logs.core import disk
from composable_logs.readers.base import REWOUND


class Aside:
    """The place for what one rewind takes out. Its files' names begin with the rewind's number."""

    def __init__(self, store_dir: Path) -> None:
        self._dir = store_dir / REWOUND
        names = os.listdir(self._dir) if self._dir.is_dir() else []
        numbers = (name.partition("-")[0] for name in names if name.endswith(".rewound"))
        self._number = 1 + max((int(number) for number in numbers if number.isdecimal()), default=0)

    def move(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            if path.stat().st_size:
                path.replace(self._place_of(path))
            else:
                path.unlink()

    def copy_end(self, path: Path, offset: int) -> None:
        with path.open("rb") as file, disk.replacing(self._place_of(path)) as copy:
            file.seek(offset)
            shutil.copyfileobj(file, copy)

    def note_a_cut(self) -> None:
        """A reader that is in mid-file sees by the directory's time that it must start again."""
        os.utime(self._dir)

    def _place_of(self, path: Path) -> Path:
        disk.make_dir(self._dir)
        # Named so that nothing which looks for the live files picks it up.
        return self._dir / f"{self._number:04}-{path.name.replace('tfevents', 'events')}.rewound"
