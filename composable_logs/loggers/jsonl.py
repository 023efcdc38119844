"""`jsonl/records.jsonl`."""

from collections.abc import Sequence

from composable_logs.core import codec
from composable_logs.core.columns import NumberColumns
from composable_logs.core.record import Record
from composable_logs.loggers.file_store import Chunks, FileStore
from composable_logs.readers.jsonl import FILE_NAME, JsonlReader


class JsonlLogger(FileStore):
    """Every record without loss, media included, one a line."""

    _reader_class = JsonlReader
    kind, holds, exactness = JsonlReader.kind, JsonlReader.holds, JsonlReader.exactness

    def _encode(self, records: Sequence[Record]) -> Chunks:
        return {FILE_NAME: (b"".join(map(codec.to_line, records)), len(records))}

    def _encode_columns(self, columns: NumberColumns) -> Chunks:
        finite = columns.is_finite()
        return {FILE_NAME: (codec.to_lines(columns), len(columns.steps))} if finite else {}
