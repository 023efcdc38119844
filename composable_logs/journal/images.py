"""The images of a journal: each is a file beside the segments, named after its hash."""

import hashlib
import re
import uuid
from pathlib import Path

from composable_logs.core import disk
from composable_logs.journal.entries import Damage

_DIGEST = re.compile(r"[0-9a-f]{64}")


def digest_of(png: bytes) -> str:
    return hashlib.sha256(png).hexdigest()


def store(journal_dir: Path, digest: str, png: bytes) -> None:
    """Write an image, unless it is there. It is on disk before the block that names it."""
    path = _path(journal_dir, digest)
    if not path.is_file() or path.read_bytes() != png:
        disk.make_dir(path.parent)
        with disk.replacing(path, f".{uuid.uuid4().hex}.draft") as file:  # ranks share the place
            file.write(png)


def load(journal_dir: Path, digest: str) -> bytes:
    path = _path(journal_dir, digest)
    try:
        png = path.read_bytes()
    except OSError as error:
        raise Damage(f"{path} cannot be read: {error.strerror}") from error
    if digest_of(png) != digest:
        raise Damage(f"{path} is damaged: it does not match its name")
    return png


def _path(journal_dir: Path, digest: str) -> Path:
    if not _DIGEST.fullmatch(digest):
        raise Damage(f"{journal_dir} names an image {digest!r:.80}, which is no hash")
    # A script that appends keeps its images with the run's.
    is_a_script = journal_dir.parent.parts[-2:] == ("journal", "appended")
    return (journal_dir.parents[1] if is_a_script else journal_dir) / "media" / f"{digest}.png"
