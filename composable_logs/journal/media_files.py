"""The media of a journal: each value is a file beside the segments, named after its hash."""

import hashlib
import re
import uuid
from pathlib import Path
from typing import Any

from composable_logs.core import disk
from composable_logs.core.encoded import Encoded
from composable_logs.core.record import ENCODED
from composable_logs.journal.entries import Damage

_DIGEST = re.compile(r"[0-9a-f]{64}")


def reference_to(value: Encoded, files: dict[str, bytes]) -> dict[str, str]:
    """What stands for a value in a block. Its bytes are added to `files`, under their name."""
    reference = {"type": value.kind, "sha256": _digest_of(value.encoded)}
    files[name_of(reference)] = value.encoded
    return reference


def is_reference(stored: Any) -> bool:
    return isinstance(stored, dict) and stored.get("type") in ENCODED


def name_of(reference: dict[str, str]) -> str:
    return f"{reference['sha256']}.{ENCODED[reference['type']].suffix}"


def store(journal_dir: Path, name: str, content: bytes) -> None:
    """Write a file, unless it is there. It is on disk before the block that names it."""
    path = _path(journal_dir, name)
    if not path.is_file() or path.read_bytes() != content:
        disk.make_dir(path.parent)
        with disk.replacing(path, f".{uuid.uuid4().hex}.draft") as file:  # ranks share the place
            file.write(content)


def load(journal_dir: Path, name: str) -> bytes:
    path = _path(journal_dir, name)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Damage(f"{path} cannot be read: {error.strerror}") from error
    if _digest_of(content) != path.stem:
        raise Damage(f"{path} is damaged: it does not match its name")
    return content


def _digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _path(journal_dir: Path, name: str) -> Path:
    if not _DIGEST.fullmatch(digest := name.rpartition(".")[0]):
        raise Damage(f"{journal_dir} names a file {digest!r:.80}, which is no hash")
    # A script that appends keeps its media with the run's.
    is_a_script = journal_dir.parent.parts[-2:] == ("journal", "appended")
    return (journal_dir.parents[1] if is_a_script else journal_dir) / "media" / name
