"""Reading `tensorboard/`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from composable_logs.core.errors import warn
from composable_logs.core.record import EVERYTHING, Record, new_record, split_series
from composable_logs.formats import events
from composable_logs.formats.labels import Labels
from composable_logs.readers.base import Reader

NAMES_FILE = ".tensorboard-names"


class TensorboardReader(Reader):
    """Event files, with numbers as float32."""

    kind = "tensorboard"
    holds = EVERYTHING
    exactness = 1
    names_are_files = False
    _labels: Labels | None = None

    def files(self) -> list[str]:
        return self._glob(events.PATTERN)

    def frames(self, name: str) -> Iterator[bytes]:
        with (self.dir / name).open("rb") as file:
            if (yield from events.whole_frames(file)):
                warn(f"{self.dir / name} fails a checksum; only what comes before that is read")

    def names_file(self) -> Path:
        return self.dir / NAMES_FILE

    def _decode(self, name: str) -> Iterator[tuple[int, Record]]:
        known: dict[tuple[str, ...], list[tuple[str, str, tuple[str, ...], list[int]]]] = {}
        for place, wall_time, step, tags, values in events.decode(self.frames(name)):
            if (streams := known.get(tags)) is None:
                streams = known[tags] = self._streams(tags)
            for scope, axis, names, places in streams:
                own = values if len(streams) == 1 else tuple(values[i] for i in places)
                yield place, new_record((scope, axis, step, wall_time, names, own))

    def _streams(self, tags: tuple[str, ...]) -> list[tuple[str, str, tuple[str, ...], list[int]]]:
        """Sort an event's tags by scope and axis, of which our own events have one."""
        if self._labels is None or not all(map(self._labels.key, tags)):  # a tag may be new
            self._labels = Labels(self.names_file())
        streams: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for place, tag in enumerate(tags):
            scope, axis, name, *_ = self._labels.key(tag) or split_series(tag)
            streams[scope, axis][name] = place
        return [(*key, tuple(names), list(names.values())) for key, names in streams.items()]
