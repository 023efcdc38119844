"""`tensorboard/`: one TensorBoard run."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.file_store import Chunks, FileStore
from composable_logs.core.media import Histogram, Image
from composable_logs.core.record import NUMBERS, Record, Value, series_name, split_series
from composable_logs.formats import events
from composable_logs.formats.labels import Labels


class TensorboardLogger(FileStore):
    """Scalars, as float32, with images, histograms, text, and the params in the HParams tab.

    Each attempt writes a new event file, since TensorBoard does not go back in one it has read.
    """

    kind = "tensorboard"
    holds = NUMBERS | {str, Image, Histogram}
    exactness = 1
    _params: Mapping[str, Any] = {}
    _file: str | None = None

    def start(self, run: RunInfo) -> None:
        self._params = run.params

    def write_params(self, params: Mapping[str, Any]) -> None:
        self._params = params

    def sync(self) -> None:
        self._labels.sync()
        super().sync()

    def finish(self, status: Status) -> None:
        if self.may_write and self._params and not self.position():
            self.append([])

    def _files(self) -> list[str]:
        return self._glob(events.PATTERN)

    def _frames(self, name: str) -> Iterator[bytes]:
        return events.whole_frames(self.log_dir / name)

    def _encode(self, records: Sequence[Record]) -> Chunks:
        frames = []
        if self._file is None:
            self._file = events.new_file_name(self.log_dir)
            frames.append(events.version_frame())
            # The first params win, so they wait for the first records: a trainer may add some.
            if self._params and not self.position():
                frames.append(events.hparams_frame(self._params))
        layouts = self._layouts
        for record in records:
            scope, axis, step, wall_time, names, values = record
            try:
                frames.append(layouts[scope, axis, names].frame(wall_time, step, values))
            except (KeyError, struct.error, OverflowError):
                tags = [self._tag(record, name, value) for name, value in record.items()]
                frames.append(events.values_frame(wall_time, step, zip(tags, values, strict=True)))
                if names and NUMBERS.issuperset(map(type, values)) and len(layouts) < 1024:
                    layouts[scope, axis, names] = events.Scalars(tags)
        return {self._file: (b"".join(frames), len(frames))}

    def _tag(self, record: Record, name: str, value: Value) -> str:
        # TensorBoard takes all of a tag's values to be of the kind of its first.
        kind = next((k.__name__ for k in (str, Image, Histogram) if isinstance(value, k)), "number")
        key = record.scope, record.axis, name, kind.lower()
        return self._labels.label(key, series_name(record.scope, name) or "_")

    def _decode(self, name: str, start: int, stop: int | None) -> Iterator[Record]:
        known: dict[tuple[str, ...], list[tuple[str, str, tuple[str, ...], list[int]]]] = {}
        for wall_time, step, tags, values in events.decode(islice(self._frames(name), start, stop)):
            if (streams := known.get(tags)) is None:
                streams = known[tags] = self._streams(tags)
            for scope, axis, names, places in streams:
                own = values if len(streams) == 1 else tuple(values[i] for i in places)
                yield Record(scope, axis, step, wall_time, names, own)

    def _streams(self, tags: tuple[str, ...]) -> list[tuple[str, str, tuple[str, ...], list[int]]]:
        """Sort an event's tags by scope and axis, of which our own events have one."""
        streams: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for place, tag in enumerate(tags):
            scope, axis, name, *_ = self._labels.key(tag) or split_series(tag)
            streams[scope, axis][name] = place
        return [(*key, tuple(names), list(names.values())) for key, names in streams.items()]

    def _forget(self) -> None:
        self._file = None
        self._layouts.clear()
        vars(self).pop("_labels", None)

    @cached_property
    def _layouts(self) -> dict[tuple[str, str, tuple[str, ...]], events.Scalars]:
        return {}

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self.log_dir / ".tensorboard-names")
