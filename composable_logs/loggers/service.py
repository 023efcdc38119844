"""What the loggers of tracking services share: an order, and a sender that carries it out."""

import os
import shlex
import time
import uuid
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from composable_logs.bucket.address import address_of
from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.backoff import backoff
from composable_logs.core.errors import LoggingError, require_extra, warn
from composable_logs.core.mark import Position
from composable_logs.core.options import ChildOptions, PathText
from composable_logs.core.record import Record
from composable_logs.core.schema import checked
from composable_logs.journal.history import History
from composable_logs.loggers.store import Store
from composable_logs.readers.jsonl import SpoolReader
from composable_logs.services.outbox import SERVICE_NAMES, Order, Outbox
from composable_logs.services.sender import Sender


class ServiceLogger(Store):
    """A store whose records another process sends from the journal. It keeps no copy of them.

    The service is never asked for state. A sender starts on a tick or at the end, and is ended by
    a rewind. The next one finds out whether the remote run has abandoned points.
    """

    holds = SpoolReader.holds
    reads_the_journal = True
    close_timeout: float
    _order: Order
    _run: RunInfo | None = None
    _sender: Sender | None = None
    #: False until this attempt writes, as the journal may end in abandoned records till then.
    _writing = False
    _warned = False
    #: A sender that keeps dying is started ever less often.
    _next_launch, _launches = 0.0, 0

    def __init__(
        self, log_dir: PathText | None, close_timeout: float, **options: Unpack[ChildOptions]
    ) -> None:
        require_extra(self.kind, self.kind, type(self).__name__)
        super().__init__(log_dir, **options)
        self._keep(ServiceLogger, close_timeout=close_timeout)

    def _keep(self, owner: type, **settings: Any) -> None:
        """Check settings against the annotations in their class, and make them attributes."""
        vars(self).update(checked(f"logger.{self.kind}.", settings, owner.__annotations__))

    @abstractmethod
    def _settle(self, run: RunInfo) -> tuple[str, dict[str, Any], dict[str, str]]:
        """The remote run's name, the client's options, and what only the environment may hold."""

    def credentials(self, run: RunInfo) -> dict[str, str]:
        """What a sender needs in its environment."""
        return self._settle(run)[2]

    def start(self, run: RunInfo) -> None:
        self._run, self._outbox, self._writing = run, Outbox(self.log_dir), False
        before = self._outbox.order() if self._outbox.has_order() else None
        run_id = run.id
        if run.dir is None:  # alone, the id is only the directory's name
            run_id = before.id if before else uuid.uuid4().hex
        name, options, self._environment = self._settle(run)
        here = self.log_dir.resolve()
        run_dir, root_dir = (
            os.path.relpath((place or here).resolve(), here) for place in (run.dir, run.root_dir)
        )
        self._order = Order(
            *(self.kind, options, run_id, name, run.experiment_name, dict(run.params)),
            *(run.sweep_id, run.rank, run_dir, root_dir, uuid.uuid4().hex),
            created=before.created if before and before.id == run_id else time.time(),
            journal=os.path.relpath(self._journal_dir().resolve(), here),
            child=self._link.name if self._link else "",
            may_follow_others=bool(run.dir and address_of(run.dir)),
        )

    def _journal_dir(self) -> Path:
        if self._link is None or self._link.journal_dir is None:
            raise LoggingError(f"{type(self).__name__} sends from a journal: log to it, or replay")
        return self._link.journal_dir

    def own_reader(self) -> SpoolReader:
        return SpoolReader(self.log_dir, self.kind)

    def append(self, records: Sequence[Record]) -> None:
        """The sender finds them in the journal."""

    def position(self) -> Position:
        return {}

    def read(
        self, since: Position | None = None, until: Position | None = None
    ) -> Iterator[Record]:
        outbox = Outbox(self.log_dir)
        if outbox.has_order():
            for batch in iter(outbox.tail(outbox.order()).take, []):
                yield from batch

    def write_params(self, params: Mapping[str, Any]) -> None:
        self._order = replace(self._order, params=dict(params))
        if self._writing:
            self._outbox.put_order(self._order)

    def truncate(self, position: Position) -> None:
        """Called when the attempt begins to write, and at each rewind."""
        self._end_sender()
        self._outbox.put_order(self._order)
        self._writing = True

    def _end_sender(self) -> None:
        if self._sender:
            self._sender.kill()
            self._sender = None

    def tick(self) -> None:
        if not self._writing:
            return
        if self._sender and not self._warned and (trouble := self._sender.trouble()):
            self._warned = True
            warn(
                f"{SERVICE_NAMES[self.kind]} is not taking this run ({trouble}). Training goes on, "
                f"and the records wait in {self._journal_dir()}"
            )
        sending = self._sender is not None and self._sender.exit_code() is None
        if not sending and (now := time.monotonic()) >= self._next_launch:
            self._next_launch = now + backoff(self._launches, 1.0)
            self._launches += 1
            self._sender = Sender(self._outbox, self._environment, live=True)

    def finish(self, status: Status) -> None:
        deadline, outbox = time.monotonic() + self.close_timeout, self._outbox
        try:
            if self._writing:
                end = History.read(self._journal_dir(), self._order.rank).end
                outbox.put_order(replace(self._order, status=status, ended=time.time(), until=end))
            elif not outbox.has_order() or outbox.order().status != "finished":
                return
            # One that is running may turn out to be dying, so a new one gets a turn after it.
            if sender := self._sender:
                sender.wait(deadline - time.monotonic(), self._report_progress)
            if not (sender and sender.exit_code() == 0) and time.monotonic() < deadline:
                sender = self._sender = Sender(outbox, self._environment, live=True)
                sender.wait(deadline - time.monotonic(), self._report_progress)
        finally:
            self._end_sender()
            self._writing = False
        if not (sender and sender.exit_code() == 0) and (left := outbox.left()):
            why = sender and sender.trouble()
            why = why or f"logger.{self.kind}.close_timeout, {self.close_timeout:g} s, is over"
            place = (self._run and self._run.dir) or self.log_dir
            warn(lack_warning(self.kind, left, why, place))


def lack_warning(service: str, left: str, why: str, run_dir: Path) -> str:
    return (
        f"{SERVICE_NAMES[service]} still lacks {left} ({why}). Nothing is lost. To send the rest, "
        f"run: composable-logs sync {shlex.quote(str(run_dir))}"
    )
