"""What delivery needs of a service, and the helpers that its clients share."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from composable_logs.core.errors import LoggingError
from composable_logs.core.record import Record
from composable_logs.services.outbox import Order


class Refused(LoggingError):
    """The service will not take the run until somebody changes something."""


class Client(ABC):
    """A service's interface, open on one remote run at a time. Any call may hang."""

    #: True if `send` returns once the service holds the records, and sending them again does
    #: nothing. Otherwise only `close` vouches for them.
    repeatable: ClassVar[bool]
    #: True if `send` takes only the numbers, and `send_artifact` each of the other values.
    has_artifacts: ClassVar[bool] = False

    def __init__(self, directory: Path, order: Order) -> None:
        self.dir = directory
        self.order = order
        self.name = f"{order.name} (rank {order.rank})" if order.rank else order.name

    @abstractmethod
    def open(self, key: str, known: str | None) -> str:
        """The id of the remote run for a key: `known` if that is still there, or a new one."""

    def others(self, keys: str) -> list[str]:
        """Oldest first: the remote runs whose keys begin so, if the service can search for them."""
        return []

    @abstractmethod
    def supersede(self, old: str) -> None:
        """Mark another remote run as replaced by the open one, which gets what people added."""

    @abstractmethod
    def describe(self, order: Order) -> None:
        """Send the params and tags."""

    def ping(self) -> None:  # noqa: B027
        """Raise if the service cannot be reached."""

    @abstractmethod
    def send(self, records: Sequence[Record], first: int) -> None:
        """`first` is the number of records that come before these."""

    def send_artifact(self, record: Record, name: str) -> None:
        raise NotImplementedError

    @abstractmethod
    def close(self, order: Order) -> None: ...

    def is_refusal(self, error: Exception) -> bool:
        """Whether it is no use waiting for this error to pass."""
        return isinstance(error, Refused | ImportError)

    def secrets(self) -> list[str]:
        """Credentials that no rule would recognise in an error's text."""
        return []


def legal(name: str, most_bytes: int = 240) -> str:
    """A name that is also a plain relative path, with a checksum if that took a change.

    The checksum keeps `hit@5` from taking the name of a `hit_5` that is logged later.
    """
    parts = re.sub(r"[^/\w.\- :]", "_", name).split("/")
    text = "/".join("_" if part in ("", ".") else re.sub(r"^\.\.", "__", part) for part in parts)
    if text == name and len(name.encode()) <= most_bytes:
        return name
    checksum = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:6]
    return f"{text.encode()[: most_bytes - 7].decode(errors='ignore')}-{checksum}"
