"""The walk through the folders under a root that lie outside our own runs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from composable_logs.run.manifest import FILE_NAME


@dataclass
class Folder:
    """One directory's contents, sorted by name. Only `names` has the hidden ones."""

    path: Path
    names: set[str] = field(default_factory=set)
    #: The names of its files, and of its links to files.
    files: list[str] = field(default_factory=list)
    subfolders: list[Path] = field(default_factory=list)
    #: Its links to directories.
    links: list[Path] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Folder":
        """A link that cannot be followed is neither a file nor a directory."""
        folder = cls(path)
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            folder.names.add(entry.name)
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                folder.subfolders.append(path / entry.name)
            elif entry.is_file(follow_symlinks=False) or os.path.isfile(entry):
                folder.files.append(entry.name)
            elif os.path.isdir(entry):
                folder.links.append(path / entry.name)
        return folder


def walk(root: Path) -> Iterator[Folder]:
    """The root and the folders below it, top down. It enters no run of ours, and follows no link.

    As with `os.walk`, clear a folder's `subfolders` to skip them. A folder that may not be listed
    is skipped too, as `run_dirs` warns of it.
    """
    if os.path.isfile(os.path.join(root, FILE_NAME)):
        return
    try:
        folder = Folder.read(root)
    except (PermissionError, FileNotFoundError, NotADirectoryError):
        return
    yield folder
    for path in folder.subfolders:
        yield from walk(path)
