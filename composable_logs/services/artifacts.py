"""Media and texts, for a service that stores them apart from the numbers."""

import time
from collections.abc import Iterable, Iterator, Sequence

from composable_logs.core.record import Record, series_name
from composable_logs.services.client import Client
from composable_logs.services.outbox import Artifact

_FAILURES_BEFORE_A_REST = 3
_SHORTEST_REST = 60.0


class Artifacts:
    """An uploader of single values, so that one which cannot be stored holds up no other."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._failures = 0
        self._rest_until = 0.0

    def send(self, records: Sequence[Record], first: int) -> list[Artifact]:
        """Returns those that were not stored. A store that keeps failing is left alone a while."""
        return [
            artifact
            for artifact, record, name in _found_in(records, first)
            if time.monotonic() < self._rest_until or self._upload(record, name)
        ]

    def send_again(
        self, records: Iterable[Record], lacking: Sequence[Artifact]
    ) -> Iterator[tuple[Artifact, Exception | None]]:
        """Try each, given the run's records from the first. Yields it with its error, if any."""
        wanted = set(lacking)
        for artifact, record, name in _found_in(records, 0):
            if artifact in wanted:
                wanted.remove(artifact)
                yield artifact, self._upload(record, name)
            if not wanted:
                return

    def _upload(self, record: Record, name: str) -> Exception | None:
        began = time.monotonic()
        try:
            self._client.send_artifact(record, name)
        except Exception as error:
            self._client.ping()  # if the whole service is away, delivery waits for it
            self._failures += 1
            if self._failures >= _FAILURES_BEFORE_A_REST:
                now = time.monotonic()
                self._rest_until = now + max(_SHORTEST_REST, 10 * (now - began))
            return error
        self._failures = 0
        return None


def _found_in(records: Iterable[Record], first: int) -> Iterator[tuple[Artifact, Record, str]]:
    for number, record in enumerate(records, first):
        for name, value in record.items():
            if not isinstance(value, int | float):
                yield Artifact(number, series_name(record.scope, name), record.step), record, name
