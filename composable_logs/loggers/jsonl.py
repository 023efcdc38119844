"""`jsonl/records.jsonl`."""

from collections.abc import Iterator, Sequence
from itertools import islice

import orjson

from composable_logs.core import codec, disk
from composable_logs.core.file_store import Chunks, FileStore
from composable_logs.core.media import Histogram, Image
from composable_logs.core.record import NUMBERS, Record

FILE_NAME = "records.jsonl"


class JsonlLogger(FileStore):
    """Every record without loss, media included, one a line."""

    kind = "jsonl"
    holds = NUMBERS | {str, Image, Histogram}
    exactness = 5

    def _files(self) -> list[str]:
        return self._glob(FILE_NAME)

    def _frames(self, name: str) -> Iterator[bytes]:
        return disk.lines(self.log_dir / name)

    def _encode(self, records: Sequence[Record]) -> Chunks:
        return {FILE_NAME: (b"".join(map(codec.to_line, records)), len(records))}

    def _decode(self, name: str, start: int, stop: int | None) -> Iterator[Record]:
        return map(codec.from_json, map(orjson.loads, islice(self._frames(name), start, stop)))
