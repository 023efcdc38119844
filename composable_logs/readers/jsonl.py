"""Reading `jsonl/`, and the spool that a tracking service had in format 1."""

from collections.abc import Iterator

import orjson

from composable_logs.core import codec, disk
from composable_logs.core.record import EVERYTHING, Record
from composable_logs.readers.base import Reader

FILE_NAME = "records.jsonl"
ORDER_FILE = "service-order.json"


class JsonlReader(Reader):
    """A record a line."""

    kind = "jsonl"
    holds = EVERYTHING
    exactness = 5

    def files(self) -> list[str]:
        return self._glob(FILE_NAME)

    def frames(self, name: str) -> Iterator[bytes]:
        return disk.lines(self.dir / name)

    def _decode(self, name: str) -> Iterator[tuple[int, Record]]:
        return enumerate(map(codec.from_json, map(orjson.loads, self.frames(name))))


class SpoolReader(JsonlReader):
    """It has no files once the service is sent its records from the journal."""

    exactness = 0

    def files(self) -> list[str]:
        return [] if self.is_stale() else super().files()

    def is_stale(self) -> bool:
        try:
            return b'\n  "journal": "' in (self.dir / ORDER_FILE).read_bytes()
        except FileNotFoundError:
            return False
