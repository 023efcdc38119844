"""The base of the values that are stored as the bytes of a file."""

from typing import Any, ClassVar


class Encoded:
    """An image, a video, a sound or a table.

    Making one costs nothing. It is encoded when a child takes its record, and what a backend or a
    reader then gets is a new object that holds the encoding and none of the caller's data.
    """

    #: Its name in the journal, in JSONL and in messages.
    kind: ClassVar[str]
    #: Its file's suffix, which is also the name of the attribute that has the bytes.
    suffix: ClassVar[str]
    media_type: ClassVar[str]

    def __init__(self, data: Any) -> None:
        self.data = data

    @property
    def encoded(self) -> bytes:
        found: bytes = getattr(self, self.suffix)
        return found

    def options(self) -> dict[str, Any]:
        """The keywords that it was made with, besides the data."""
        return {}

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Encoded) and self.kind == other.kind
        return is_alike and self.encoded == other.encoded  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self.encoded)
