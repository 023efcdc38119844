"""Which children work, what each has missed, and which error the caller is to see."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from composable_logs.core.errors import LoggingError, warn
from composable_logs.core.record import Record
from composable_logs.run.secrets import Secrets

_MOST_GAPS = 50


class Health:
    def __init__(self, secrets: Secrets, on_error: Callable[[], None]) -> None:
        self.secrets = secrets
        #: The gaps of this attempt, as they go into `run.json`.
        self.gaps: list[dict[str, Any]] = []
        #: Raised once the other children have had their turn, or by the caller's next call.
        self.unraised: BaseException | None = None
        self._on_error = on_error
        self._children: list[ChildHealth] = []
        self._warned: set[str] = set()

    def watch(self, name: str, keeps_records: bool, policy: str) -> "ChildHealth":
        self._children.append(ChildHealth(self, name, keeps_records, policy))
        return self._children[-1]

    def left_out(self, series: str, message: str) -> None:
        """One warning for each name, whatever the number of calls and children."""
        self.warn_once(repr(series), f"{series!r} is left out{message}")

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)

    def defer(self, error: BaseException) -> None:
        self.unraised = self.unraised or error
        self._on_error()

    def check_stores(self, cause: Exception) -> bool:
        """Whether some child that keeps records still works. If none does, that is an error."""
        stores = [child for child in self._children if child.keeps_records]
        if any(child.working for child in stores):
            return True
        reasons = "; ".join(f"{child.name}: {child.reason}" for child in stores)
        error = LoggingError(f"no child that stores records is left working ({reasons})")
        error.__cause__ = cause
        self.defer(error)
        return False


class ChildHealth:
    def __init__(self, health: Health, name: str, keeps_records: bool, policy: str) -> None:
        self.name = name
        self.keeps_records = keeps_records
        #: False from a failure until records next get through.
        self.working = True
        #: False once it has missed a record.
        self.whole = True
        self.reason = ""
        self._health = health
        self._policy = policy
        self._rests_until = -math.inf
        self._cause: Exception | None = None
        self._gaps: list[dict[str, Any]] = []

    @property
    def retired(self) -> bool:
        return self._rests_until == math.inf

    def retire(self) -> None:
        """Write no more in this attempt: the child could not be rewound, so steps would double."""
        self._rests_until, self.whole = math.inf, False

    def resting(self) -> bool:
        return not self.working and time.monotonic() < self._rests_until

    def warn_once(self, message: str) -> None:
        self._health.warn_once(message, message)

    def left_out(self, series: str, why: str) -> None:
        self._health.left_out(series, f" of each backend that, like {self.name}, {why}")

    def fail(self, error: Exception, lost: Sequence[Record], seconds: float) -> None:
        first = self._cause is None
        self.reason = self._health.secrets.mask_text(f"{type(error).__name__}: {error}")[:1000]
        if self.working and len(self._gaps) < _MOST_GAPS:
            gap = {"child": self.name, "error": self.reason, "records": 0, "steps": {}}
            self._gaps.append(gap)
            self._health.gaps.append(gap)
        self.working, self._cause = False, error
        if seconds > 0.1 and not self.retired:  # so that time-outs take a tenth of the time at most
            self._rests_until = time.monotonic() + 9 * seconds
        if self.lose(lost) and first:
            warn(
                f"the logger {self.name!r} failed ({self.reason}). The others go on, it will be "
                "tried again, and what it misses is listed in run.json"
            )

    def lose(self, records: Sequence[Record]) -> bool:
        """Note records that the child missed. Returns False if the caller is to get an error."""
        gap = self._gaps[-1]
        gap["records"] += len(records)
        self.whole = self.whole and not records
        for record in records:
            span = gap["steps"].setdefault(f"{record.scope}/{record.axis}", [record.step] * 2)
            span[1] = record.step
        assert self._cause is not None
        if self._policy == "raise":
            self._cause.add_note(f"in the logger {self.name!r}, which has on_error=raise")
            self._health.defer(self._cause)
            return False
        return not self.keeps_records or self._health.check_stores(self._cause)
