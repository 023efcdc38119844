"""What the loggers of tracking services share: a local spool, and a sender that empties it."""

import os
import shlex
import time
import uuid
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.errors import require_extra, warn
from composable_logs.core.mark import Position
from composable_logs.core.options import PathText, RouteOptions
from composable_logs.core.record import Record
from composable_logs.core.schema import checked
from composable_logs.loggers.jsonl import JsonlLogger
from composable_logs.services.outbox import SERVICE_NAMES, Order, Outbox
from composable_logs.services.sender import Sender


class ServiceOptions(RouteOptions, total=False):
    train_interval: int
    test_interval: int
    update_interval: int
    info_interval: int
    exclude_arrays: bool


class ServiceLogger(JsonlLogger):
    """A store whose records another process sends on. The service is never asked for state.

    A sender starts on a tick or at the end, which never fall inside a rewind, and is ended by any
    change but an append. So it only ever sees records that have survived.
    """

    close_timeout: float
    _order: Order
    _run: RunInfo | None = None
    _sender: Sender | None = None
    #: False until this attempt changes the spool, which may end in abandoned records till then.
    _writing = False
    _warned = False
    #: A sender that keeps dying is started ever less often.
    _next_launch, _patience = 0.0, 1.0

    def __init__(
        self, log_dir: PathText | None, close_timeout: float, **options: Unpack[ServiceOptions]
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
        )

    def write_params(self, params: Mapping[str, Any]) -> None:
        self._order = replace(self._order, params=dict(params))
        if self._writing:
            self._outbox.put_order(self._order)

    def truncate(self, position: Position) -> None:
        # Every first append comes here too. The order goes first, so that a kill cannot leave an
        # earlier attempt's status on this one's records.
        if self._run and not self._writing:
            self._outbox.put_order(self._order)
            self._writing = True
        super().truncate(position)

    def _forget(self) -> None:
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
                f"and the records wait in {self.log_dir}"
            )
        sending = self._sender is not None and self._sender.exit_code() is None
        if not sending and (now := time.monotonic()) >= self._next_launch:
            self._next_launch, self._patience = now + self._patience, 2 * self._patience
            self._sender = Sender(self._outbox, self._environment, live=True)

    def _store_record(self, record: Record, setting: str | None) -> None:
        super()._store_record(record, setting)
        self.tick()  # alone, there is no manager to do it

    def finish(self, status: Status) -> None:
        deadline, outbox = time.monotonic() + self.close_timeout, self._outbox
        try:
            if self.may_write:
                outbox.put_order(replace(self._order, status=status, ended=time.time()))
            elif not outbox.has_order() or outbox.order().status != "finished":
                return
            # One that is running may turn out to be dying, so a new one gets a turn after it.
            if sender := self._sender:
                sender.wait(max(deadline - time.monotonic(), 0))
            if not (sender and sender.exit_code() == 0) and time.monotonic() < deadline:
                sender = self._sender = Sender(outbox, self._environment, live=True)
                sender.wait(max(deadline - time.monotonic(), 0))
        finally:
            self._forget()
            self._writing = self._tidy = False
        if not (sender and sender.exit_code() == 0) and (left := outbox.left()):
            why = sender and sender.trouble()
            why = why or f"logger.{self.kind}.close_timeout, {self.close_timeout:g} s, is over"
            place = (self._run and self._run.dir) or self.log_dir
            warn(
                f"{SERVICE_NAMES[self.kind]} still lacks {left} ({why}). Nothing is lost. To send "
                f"the rest, run: composable-logs sync {shlex.quote(str(place))}"
            )
