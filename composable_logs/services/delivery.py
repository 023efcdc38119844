"""Bringing a remote run into line with what its child took. The same for every service.

A batch is noted as offered before it goes out, and as sent once the service holds it. So after
any kill the remote run holds at least what was sent and at most what was offered. If the records
no longer begin with what was offered, a rewind has abandoned some of it. No service deletes a
point, so a new remote run then takes over.
"""

import os
import threading
from dataclasses import replace

from composable_logs.core.backoff import backoff
from composable_logs.core.record import Record
from composable_logs.run.secrets import MASK, Secrets
from composable_logs.services.artifacts import Artifacts
from composable_logs.services.client import Client
from composable_logs.services.outbox import Order, Outbox, Progress
from composable_logs.services.tail import START, Tail

_IDLE_SECONDS = 0.2
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0
_TRIES_WITHOUT_A_JOB = 3


class Delivery:
    """The work of a sender: carrying out one outbox's order with one client.

    With `live`, the job that wrote the order is still at work. `stop` is set if that job dies.
    """

    def __init__(
        self, outbox: Outbox, tail: Tail, client: Client, stop: threading.Event, *, live: bool
    ) -> None:
        self._outbox = outbox
        self._tail = tail
        self._client = client
        self._stop = stop
        self._live = live
        self._order = client.order
        self._progress = outbox.progress(self._order)
        self._artifacts = Artifacts(client)
        self._batch: list[Record] = []
        self._open = False
        self._described: Order | None = None

    def run(self) -> bool:
        """Send until the order ends, or it is no use going on. Returns whether all went well."""
        self._find_place()
        failures = 0
        while not self._stop.is_set():
            sent = self._progress.sent
            try:
                if self._round():
                    return not self._progress.lacking
            except Exception as error:
                self._outbox.put_trouble(explain(error, self._client.secrets()))
                failures = 1 if self._progress.sent > sent else failures + 1
                if self._gives_up(error, failures):
                    return False
                self._open = False
                self._pause(backoff(failures - 1, _FIRST_PAUSE, _LONGEST_PAUSE))
            else:
                failures = 0
                self._outbox.put_trouble(None)
                self._stop.wait(_IDLE_SECONDS)
        if self._open:
            self._close()
        return False

    def _find_place(self) -> None:
        """Go on after what was sent, or in a new remote run if the old may hold other records."""
        was = self._progress
        in_doubt = was.offered != was.sent and not self._client.repeatable
        if in_doubt or not self._tail.go_to(was.offered):
            unmarked = [*was.unmarked, *filter(None, [was.remote])]
            self._progress = Progress(was.run_id, was.generation + 1, unmarked=unmarked)
            self._save()
        self._tail.go_to(self._progress.sent)

    def _round(self) -> bool:
        """Send what there is. Returns whether the run is over."""
        # The order is read before the records, so an end that it tells of comes after every record.
        if not self._read_order():
            return False
        if not self._open:
            self._connect()
        if self._described != self._order:
            self._client.describe(self._order)
            self._described = self._order
        reached = False
        while self._next_batch():
            if self._stop.is_set():
                return False
            if not reached:  # so that a service which is down is never thought to hold the batch
                self._client.ping()
                reached = True
            self._send()
        if self._more_may_come:
            return False
        self._close()
        self._outbox.put_trouble(None)
        self._send_lacking()
        return True

    @property
    def _more_may_come(self) -> bool:
        return self._live and self._order.status == "running"

    def _read_order(self) -> bool:
        order = self._outbox.order()
        if order.writer == self._order.writer:
            self._order = order
        else:
            self._stop.set()
        return not self._stop.is_set()

    def _connect(self) -> None:
        progress = self._progress
        keys = f"{progress.run_id}-{self._order.rank}-"
        remote = self._client.open(f"{keys}{progress.generation}", progress.remote)
        if progress.remote is None and self._order.may_follow_others:
            progress.unmarked = [*dict.fromkeys([*self._client.others(keys), *progress.unmarked])]
        if remote != progress.remote:  # the first, or the user has deleted it or chosen elsewhere
            progress.remote, progress.sent, progress.offered = remote, START, START
            self._tail.go_to(START)
            self._batch, progress.lacking = [], []
        progress.closed, self._described, self._open = None, None, True
        self._save()
        while progress.unmarked:  # the newest first, so that its tags win
            self._client.supersede(progress.unmarked[-1])
            progress.unmarked.pop()
            self._save()

    def _next_batch(self) -> bool:
        self._batch = self._batch or self._tail.take()
        return bool(self._batch)

    def _send(self) -> None:
        progress, end = self._progress, self._tail.place
        progress.offered = max(progress.offered, end)
        self._save()
        first = end.records - len(self._batch)
        self._client.send(self._batch, first)
        if self._client.has_artifacts:
            progress.lacking += self._artifacts.send(self._batch, first)
        self._batch = []
        if self._client.repeatable:
            progress.sent = end
            self._save()

    def _send_lacking(self) -> None:
        """Once the status is sent, the artifacts that were passed over get another try."""
        if not (lacking := self._progress.lacking):
            return
        records = self._outbox.tail(self._order).rest()
        for artifact, error in self._artifacts.send_again(records, lacking):
            if error is None:
                lacking.remove(artifact)
                self._save()
            elif artifact == lacking[0]:  # the one that is named to the user
                self._outbox.put_trouble(explain(error, self._client.secrets()))

    def _close(self) -> None:
        # A run is not finished while records are missing from it.
        order = replace(self._order, status="interrupted") if self._stop.is_set() else self._order
        self._client.close(order)
        if not self._client.repeatable:
            self._progress.sent = self._progress.offered
        self._progress.closed = order.digest()
        self._save()

    def _gives_up(self, error: Exception, failures: int) -> bool:
        if self._open and not self._client.repeatable:
            return True
        if self._client.is_refusal(error):  # connecting again mends one, such as a deleted run
            return failures > 1 and not self._more_may_come
        return not self._live and failures >= _TRIES_WITHOUT_A_JOB

    def _pause(self, seconds: float) -> None:
        """It is cut short once the job has ended, as the job then waits for its sender."""
        for _ in range(round(seconds / _FIRST_PAUSE)):
            if self._stop.wait(_FIRST_PAUSE) or self._outbox.order().status != "running":
                return

    def _save(self) -> None:
        self._outbox.put_progress(self._progress)


def explain(error: BaseException, credentials: list[str]) -> str:
    """An error in one line, without the credentials that a client may have put into it."""
    secrets, text = Secrets(), f"{type(error).__name__}: {error}"
    from_environment = [value for key, value in os.environ.items() if secrets.is_secret(key)]
    for value in sorted(filter(None, credentials + from_environment), key=len, reverse=True):
        if len(value) > 3:
            text = text.replace(value, MASK)
    return " ".join(secrets.mask_text(text).split())[:400]
