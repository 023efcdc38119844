"""A service child's directory: what to send where, and how far that has got.

A sender writes the progress and the trouble, and only reads the journal and the order. So it and
the job may each be killed at any moment.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from composable_logs.core import disk
from composable_logs.core.backend import Status
from composable_logs.core.errors import LoggingError, counted
from composable_logs.readers.jsonl import FILE_NAME, ORDER_FILE
from composable_logs.run.tags import Tags
from composable_logs.services.tail import START, Place, Tail, journal_feed, spool_feed

SERVICE_NAMES = {"mlflow": "MLflow", "wandb": "W&B"}


@dataclass
class Order:
    """What the remote run is to be. It holds no credential."""

    service: str
    options: dict[str, Any]
    id: str
    name: str
    experiment_name: str
    params: dict[str, Any]
    sweep_id: str | None
    rank: int
    #: These two are relative to the outbox, so that they hold after the runs are moved.
    run_dir: str
    root_dir: str
    #: Differs for each attempt. A sender stops when the order is no longer its writer's.
    writer: str
    created: float
    ended: float | None = None
    status: Status = "running"
    #: The way to the journal from the outbox, the child's name there, and the last entry that is
    #: meant, once that is known. In format 1 there is none, and the records are in a spool.
    journal: str | None = None
    child: str = ""
    until: int | None = None
    #: Whether other machines may have made remote runs for it, of which this one has no note.
    may_follow_others: bool = False
    #: The run's own, as they were when the order was read. They are not part of its file.
    tags: list[str] = field(default_factory=list)
    note: str | None = None

    @property
    def outcome(self) -> Status:
        """The status, given that the writer is gone."""
        return "interrupted" if self.status == "running" else self.status

    def digest(self) -> str:
        told: list[Any] = [self.options, self.id, self.name, self.params, self.outcome]
        told += [self.tags, self.note] if self.tags or self.note else []
        return hashlib.sha256(json.dumps(told, sort_keys=True).encode()).hexdigest()


class Artifact(NamedTuple):
    """A value that is no number. `record` is the number of records before its own."""

    record: int
    series: str
    step: int

    def __str__(self) -> str:
        return f"{self.series!r} at step {self.step}"


@dataclass
class Progress:
    """How far the sending has got."""

    run_id: str
    #: It is higher for each remote run than for those before it.
    generation: int = 0
    remote: str | None = None
    #: The service holds the records up to `sent`, and may hold it up to `offered`.
    sent: Place = START
    offered: Place = START
    #: Earlier remote runs that have yet to be marked as superseded.
    unmarked: list[str] = field(default_factory=list)
    #: The digest of the order under which the remote run was ended.
    closed: str | None = None
    #: What the service could not store of the records that were sent.
    lacking: list[Artifact] = field(default_factory=list)


def _no_progress(order: Order) -> Progress:
    """The progress of an outbox that has sent nothing.

    A remote run that another machine has made may hold abandoned points. So the generation starts
    at the present time, above any that the other machine had.
    """
    return Progress(order.id, int(order.created * 1000) if order.may_follow_others else 0)


class Outbox:
    """The files that a service's logger and its sender share: order, progress and trouble."""

    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.spool = directory / FILE_NAME
        self._order = directory / ORDER_FILE
        self._progress = directory / "progress.json"
        self._trouble = directory / "trouble.txt"

    def has_order(self) -> bool:
        return self._order.is_file()

    def order(self) -> Order:
        try:
            order = Order(**json.loads(self._order.read_bytes()))
        except (ValueError, TypeError) as error:
            raise LoggingError(f"{self._order} is damaged: {error}") from error
        with suppress(LoggingError):  # damaged tags must not hold up the records
            found = Tags.read((self.dir / order.run_dir).resolve())
            order.tags, order.note = found.tags, found.note
        return order

    def put_order(self, order: Order) -> None:
        disk.make_dir(self.dir)
        stored = {key: value for key, value in vars(order).items() if key not in ("tags", "note")}
        disk.write_json(self._order, stored)

    def progress(self, order: Order) -> Progress:
        """A copied run has a new id, and none of its original's progress."""
        try:
            progress = Progress(**json.loads(self._progress.read_bytes()))
            progress.sent, progress.offered = Place(*progress.sent), Place(*progress.offered)
            progress.lacking = [Artifact(*fields) for fields in progress.lacking]
        except FileNotFoundError:
            return _no_progress(order)
        except (ValueError, TypeError) as error:
            raise LoggingError(f"{self._progress} is damaged: {error}") from error
        return progress if progress.run_id == order.id else _no_progress(order)

    def put_progress(self, progress: Progress) -> None:
        disk.write_json(self._progress, vars(progress))

    def trouble(self) -> str | None:
        """Why the last try at sending failed, if it did."""
        try:
            return self._trouble.read_text("utf-8")
        except FileNotFoundError:
            return None

    def put_trouble(self, text: str | None) -> None:
        if text is None:
            self._trouble.unlink(missing_ok=True)
        else:
            with disk.replacing(self._trouble) as file:
                file.write(text.encode(errors="replace"))

    def tail(self, order: Order) -> Tail:
        """The records that the order is about."""
        if order.journal is None:
            return Tail(partial(spool_feed, self.spool))
        journal = (self.dir / order.journal).resolve()
        if not journal.is_dir() and (order.until or self.progress(order).offered.records):
            raise LoggingError(f"{journal} is gone, and the records are read from there")
        return Tail(partial(journal_feed, journal, order.rank, order.child, order.until))

    def left(self) -> str | None:
        """In words, what the service lacks; None if it has everything."""
        order = self.order()
        progress = self.progress(order)
        tail = self.tail(order)
        valid = tail.go_to(progress.offered) and tail.go_to(progress.sent)
        if count := sum(1 for _ in tail.rest()):
            return counted(count, "record")
        if lacking := progress.lacking:
            more = f" and {len(lacking) - 1:,} more" if lacking[1:] else ""
            return f"the artifact {lacking[0]}{more}"
        return None if valid and progress.closed == order.digest() else "the run's status or tags"
