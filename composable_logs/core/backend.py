"""What the engine asks of a backend. `Backend` and `Store` add the calls for working alone."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

from composable_logs.core.base import BaseLogger
from composable_logs.core.columns import NumberColumns
from composable_logs.core.errors import ConfigError
from composable_logs.core.mark import Counters, Mark, Position
from composable_logs.core.media import Array, Histogram
from composable_logs.core.record import NUMBERS, Record

Status: TypeAlias = Literal["running", "finished", "failed", "interrupted"]

#: The least `exactness` of a store that keeps numbers and wall times as they are.
EXACT = 3


@dataclass(frozen=True)
class RunInfo:
    """What a backend may know of the run that it writes. The params are masked."""

    id: str
    name: str
    experiment_name: str
    params: Mapping[str, Any] = field(default_factory=dict)
    #: The directory of the run; None for a backend that works alone.
    dir: Path | None = None
    #: The directory that holds the runs.
    root_dir: Path | None = None
    #: The same for all jobs of one multirun.
    sweep_id: str | None = None
    rank: int = 0


@dataclass(frozen=True)
class Link:
    """A backend's view of the engine that feeds it."""

    #: The backend's name in the journal, and where it writes.
    name: str
    dir: Path | None
    journal_dir: Path | None
    #: False if the backend works alone, and the engine is its own.
    managed: bool
    #: Waits until the backend has every record so far.
    flush: Callable[[], None]
    #: Tells the engine that a long call is still getting somewhere.
    report_progress: Callable[[], None]
    #: False while a resumed attempt must leave the files as they are.
    may_write: Callable[[], bool]
    #: The step of the last record that passed a stream's gate.
    last_step: Callable[[str], int | None]


class BackendHooks(BaseLogger):
    """The settings and the methods by which the engine drives a backend.

    No two hooks run at once, but they may be called from a thread of the engine's.
    """

    #: The backend's name in `run.json`, and the child's name when it is given none.
    kind: ClassVar[str] = ""
    #: The types of value that `append` gets; others are left out with a warning.
    holds: frozenset[type] = NUMBERS
    #: The most records in one `append`. With 1, it is called at once on the caller's thread.
    batch_size: int = 1
    #: False for a backend that only shows records, such as the console.
    keeps_records: bool = True

    _dir: Path | None = None
    _link: Link | None = None

    @property
    def log_dir(self) -> Path:
        """Where this backend writes. It may not exist yet."""
        if (directory := self._link.dir if self._link else self._dir) is None:
            name = type(self).__name__
            raise ConfigError(f"{name} needs a directory, as in {name}('out'), or a LoggerManager")
        return directory

    @property
    def is_child(self) -> bool:
        """Whether a manager has taken it on."""
        return self._link is not None and self._link.managed

    @property
    def given_dir(self) -> Path | None:
        """The directory that it was made with, if any."""
        return self._dir

    @abstractmethod
    def append(self, records: Sequence[Record]) -> None:
        """Store records, in order. If this raises, none of them should be stored."""

    def start(self, run: RunInfo) -> None:
        """Called once, before any record."""

    def write_params(self, params: Mapping[str, Any]) -> None:
        """Called with all of the run's params when a trainer adds to them."""

    def tick(self) -> None:
        """Called about once a second, also when nothing is logged."""

    def sync(self) -> None:
        """Make all that was appended durable."""

    def finish(self, status: Status) -> None:
        """Called once, after the last record."""

    def takes(self, scope: str, kind: type, exclude_arrays: bool) -> bool | None:
        """Whether a type of value is stored; None where it is left out by choice."""
        if kind is Array:
            return None if exclude_arrays else Histogram in self.holds
        return kind in self.holds

    def link_to_engine(self, link: Link) -> None:
        """Called by the engine, before `start`."""
        self._link = link

    def hear_of_mark(self, mark: Mark) -> None:
        """Called at each checkpoint of a backend that is no store."""

    def _last_step(self, key: str) -> int | None:
        if self._link and self.is_child:
            return self._link.last_step(key)
        return super()._last_step(key)

    def _report_progress(self) -> None:
        if self._link:
            self._link.report_progress()


class StoreHooks(BackendHooks):
    """What the engine also needs of a backend in order to rewind it."""

    batch_size = 256
    #: Stores with a higher number lose less, and are read first.
    exactness: ClassVar[int] = 0
    #: True for one that keeps no copy of its records, and so needs no `append`.
    reads_the_journal: ClassVar[bool] = False

    @abstractmethod
    def position(self) -> Position:
        """How much is stored, as counts that grow with `append`, such as `{"rows": 12}`."""

    @abstractmethod
    def truncate(self, position: Position) -> None:
        """Set aside all that was appended after `position`. A missing count is zero."""

    @abstractmethod
    def read(
        self, since: Position | None = None, until: Position | None = None
    ) -> Iterator[Record]:
        """The records between two positions, or all. Each scope's come in the order logged."""

    def append_columns(self, columns: NumberColumns) -> bool:
        """A quicker `append`, for a store that has one. Returns False if it stored nothing."""
        return False

    def check_files(self) -> None:
        """Raise `FilesChanged` if something else has removed or resized what was stored."""

    def own_reader(self) -> Any:
        """A `Reader` of its files for an import, if it has one; else `read` is used."""
        return None

    def unmarked_counters(self) -> Counters | None:
        """Where to carry on in a directory that has records and no marks, if it can."""
        return None

    @property
    def may_write(self) -> bool:
        """False while a resumed attempt must leave the files as they are."""
        return self._link is None or self._link.may_write()
