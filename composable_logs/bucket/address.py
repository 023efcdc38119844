"""Addresses in a bucket, and the local directories that stand for them."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from composable_logs.bucket.files import write
from composable_logs.core.errors import ConfigError
from composable_logs.core.options import BUCKET_URL, PathText

#: The hidden folder of our own notes, in a directory that stands for a run in a bucket.
BOOKKEEPING = ".bucket"
_ADDRESS_FILE = "address"
_BUCKET_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


class Address(NamedTuple):
    """A place such as `s3://bucket/prefix`. The key may be empty, and has no slash at its ends."""

    scheme: str
    bucket: str
    key: str

    @classmethod
    def parse(cls, path: PathText) -> "Address | None":
        """None for a local path."""
        if not (found := BUCKET_URL.match(text := os.fspath(path))):
            return None
        scheme = found[1].lower()
        bucket, *parts = [part for part in text[found.end() :].split("/") if part] or [""]
        if not _BUCKET_NAME.fullmatch(bucket):  # it is not shown, as it may hold a password
            raise ConfigError(
                f"an address is {scheme}://bucket/prefix, with a bucket's name of letters, digits, "
                "dots and dashes. The endpoint and the credentials come from the environment"
            )
        if not all(map(is_plain_name, parts)):
            raise ConfigError(f"{text!r} has a part that is . or .., or has a control character")
        return cls(scheme, bucket, "/".join(parts))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".removesuffix("/")

    def __truediv__(self, below: str) -> "Address":
        return self._replace(key=f"{self.key}/{below}".removeprefix("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


def is_plain_name(name: str) -> bool:
    """Whether it can be a part of a key, and of a path that stays below its directory."""
    is_odd = re.search(r"[\0-\x1f\x7f\ud800-\udfff]", name) or Path(name).name != name
    return name not in ("", "..") and not is_odd


class Cache:
    """The directory `logging.cache_dir`. Jobs work in one part, readers keep copies in another."""

    def __init__(self, directory: PathText | None = None) -> None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "composable_logs")
        self.dir = Path(directory or usual).expanduser().absolute()

    def job_dir(self, address: Address) -> Path:
        return self.dir.joinpath("jobs", *address)

    def copy_dir(self, address: Address) -> Path:
        return self.dir.joinpath("copies", *address)

    def address_of_copy(self, directory: Path) -> Address | None:
        """None for a directory that is not among the copies."""
        if not directory.is_relative_to(copies := self.dir / "copies"):
            return None
        scheme, bucket, *parts = directory.relative_to(copies).parts
        return Address(scheme, bucket, "/".join(parts))


def address_of(path: PathText) -> Address | None:
    """The address that was given, or that of the run for which a local directory stands."""
    if address := Address.parse(path):
        return address
    try:
        noted = Path(path, BOOKKEEPING, _ADDRESS_FILE).expanduser().read_text("utf-8")
    except OSError:
        return None
    return Address.parse(noted)


def note_address(run_dir: Path, address: Address) -> None:
    if address_of(run_dir) != address:
        write(run_dir / BOOKKEEPING / _ADDRESS_FILE, str(address).encode())
