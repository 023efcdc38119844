"""`provenance/`: the packages that an attempt had installed, and its uncommitted changes."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from composable_logs.core import disk

DIR_NAME = "provenance"
_INSTALLED = re.compile(r"([\w.]+)-(\d[^-]*)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_FROM_ELSEWHERE = "  (not from a package index)"


def requirements() -> str:
    """The installed packages, as pip takes them.

    They are read from their folders' names: parsing each one's metadata would hold up training.
    """
    lines: dict[str, str] = {}
    for folder, name, version in _installed():
        # On an index, the name of a package from a clone may be someone else's.
        is_local = os.path.exists(os.path.join(folder, "direct_url.json"))
        line = f"# {name}=={version}{_FROM_ELSEWHERE}" if is_local else f"{name}=={version}"
        lines.setdefault(name, line)
    return "".join(f"{lines[name]}\n" for name in sorted(lines))


def _installed() -> Iterator[tuple[str, str, str]]:
    for place in list(sys.path):
        with suppress(OSError):
            for found in filter(None, map(_INSTALLED.fullmatch, os.listdir(place or "."))):
                name = re.sub(r"[_.]+", "-", found[1]).lower()
                yield os.path.join(place, found[0]), name, found[2]


def diff_file(run_dir: Path, attempt: int) -> Path:
    return run_dir / DIR_NAME / f"attempt-{attempt}.diff"


def packages_file(run_dir: Path, attempt: int) -> Path:
    return run_dir / DIR_NAME / f"attempt-{attempt}-requirements.txt"


def store(run_dir: Path, attempt: int, diff: str | None, packages: str) -> None:
    (run_dir / DIR_NAME).mkdir(exist_ok=True)
    for path, text in (
        (packages_file(run_dir, attempt), packages),
        (diff_file(run_dir, attempt), diff),
    ):
        if text:
            with disk.replacing(path) as file:
                file.write(os.fsencode(text))


def stored_packages(run_dir: Path, attempt: int) -> dict[str, str] | None:
    path = packages_file(run_dir, attempt)
    text = path.read_text("utf-8", "replace") if path.is_file() else None
    return None if text is None else dict(re.findall(r"([\w-]+)==(\S+)", text))


def stored_diff(run_dir: Path, attempt: int) -> str | None:
    path = diff_file(run_dir, attempt)
    return path.read_bytes().decode(errors="replace") if path.is_file() else None
