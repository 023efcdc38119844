"""`tensorboard/`: one TensorBoard run."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from io import BufferedReader
from pathlib import Path
from typing import Any

from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.columns import NumberColumns
from composable_logs.core.record import NUMBERS, Record, Value, kind_of, series_name
from composable_logs.formats import events, hparams
from composable_logs.formats.labels import Labels
from composable_logs.loggers import summary_writers
from composable_logs.loggers.file_store import Chunks, FileStore
from composable_logs.readers.tensorboard import NAMES_FILE, TensorboardReader

_MOST_LAYOUTS = 1024


class TensorboardLogger(FileStore):
    """Scalars, as float32, with every kind of media, and the params in the HParams tab.

    Each attempt writes a new event file, since TensorBoard does not go back in one it has read.
    """

    _reader_class = TensorboardReader
    kind, holds = TensorboardReader.kind, TensorboardReader.holds
    exactness = TensorboardReader.exactness
    _params: Mapping[str, Any] = {}
    _file: str | None = None
    _run_dir: Path | None = None
    _summary_writer: Any = None

    def summary_writer(self) -> Any:
        """A tensorboardX `SummaryWriter` for this run, for graphs, embeddings and PR curves.

        What it writes is in no journal, and no resume rewinds it. It is closed with the backend.
        """
        with self._starting:
            if self._summary_writer is None:
                self._summary_writer = summary_writers.writer_into(self.log_dir)
            return self._summary_writer

    def start(self, run: RunInfo) -> None:
        super().start(run)
        self._params, self._run_dir = run.params, run.dir

    def write_params(self, params: Mapping[str, Any]) -> None:
        self._params = params

    def finish(self, status: Status) -> None:
        if self.may_write and self._params and not self.position():
            self.append([])
            self.sync()
        self._close_summary_writer()

    def close(self, status: Status = "finished") -> None:
        super().close(status)
        if not self.is_child:
            self._close_summary_writer()

    def _close_summary_writer(self) -> None:
        writer, self._summary_writer = self._summary_writer, None
        if writer is not None:
            writer.close()

    def _frames(self, file: BufferedReader) -> Iterator[bytes]:
        return events.whole_frames(file)

    def _begin(self) -> tuple[str, list[bytes]]:
        """The file to add to, and the frames that must come first in it."""
        frames = []
        if self._file is None:
            self._file = events.new_file_name(self.log_dir)
            frames.append(events.version_frame())
            # The first params win, so they wait for the first records: a trainer may add some.
            if self._params and not self.position():
                frames.append(events.hparams_frame(self._hparams()))
        return self._file, frames

    def _hparams(self) -> dict[str, Any]:
        here = self.log_dir.absolute()
        # Alone, or under a root of its own, this directory lies beside those of the other runs.
        run = self._run_dir if self._run_dir and here.is_relative_to(self._run_dir) else here
        taken = hparams.columns_of_neighbours(run, here.relative_to(run))
        return hparams.columns(self._params, taken)

    def _encode_columns(self, columns: NumberColumns) -> Chunks:
        if columns.steps.min() < 0:
            return {}
        file, frames = self._begin()
        scope, axis, names = key = columns[:3]
        if (layout := self._layouts.get(key)) is None:
            layout = events.Scalars([self._tag(scope, axis, name, 0) for name in names])
            if len(self._layouts) < _MOST_LAYOUTS:
                self._layouts[key] = layout
        data = b"".join([*frames, layout.frames(columns)])
        return {file: (data, len(frames) + len(columns.steps))}

    def _encode(self, records: Sequence[Record]) -> Chunks:
        (file, frames), layouts = self._begin(), self._layouts
        for record in records:
            scope, axis, step, wall_time, names, values = record
            try:
                frames.append(layouts[scope, axis, names].frame(wall_time, step, values))
            except (KeyError, struct.error, OverflowError):
                tags = [self._tag(scope, axis, name, value) for name, value in record.items()]
                frames.append(events.values_frame(wall_time, step, zip(tags, values, strict=True)))
                if names and NUMBERS.issuperset(map(type, values)) and len(layouts) < _MOST_LAYOUTS:
                    layouts[scope, axis, names] = events.Scalars(tags)
        return {file: (b"".join(frames), len(frames))}

    def _tag(self, scope: str, axis: str, name: str, value: Value) -> str:
        # TensorBoard takes all of a tag's values to be of the kind of its first.
        key = scope, axis, name, "str" if isinstance(value, str) else kind_of(value)
        return self._labels.label(key, series_name(scope, name) or "_")

    def _forget(self) -> None:
        self._file = None
        self._layouts.clear()
        vars(self).pop("_labels", None)

    @cached_property
    def _layouts(self) -> dict[tuple[str, str, tuple[str, ...]], events.Scalars]:
        return {}

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self.log_dir / NAMES_FILE)
