"""Which children work, what each has missed, and which error the caller is to see."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any

from composable_logs.core.errors import LoggingError, Warnings
from composable_logs.core.record import Record
from composable_logs.run.secrets import Secrets

_MOST_GAPS = 50
#: A call that spans a night's sleep of the machine, and then fails, must not cost nine nights.
_LONGEST_REST_SECS = 600.0


class Health:
    """The children of one attempt, taken together."""

    def __init__(self, secrets: Secrets, on_error: Callable[[], None]) -> None:
        self.secrets = secrets
        self.warnings = Warnings()
        #: The gaps of this attempt, as they go into `run.json`.
        self.gaps: list[dict[str, Any]] = []
        #: Raised once the other children have had their turn, or by the caller's next call.
        self.unraised: BaseException | None = None
        self._on_error = on_error
        self._children: list[ChildHealth] = []

    def watch(self, name: str, keeps_records: bool, policy: str) -> "ChildHealth":
        self._children.append(ChildHealth(self, name, keeps_records, policy))
        return self._children[-1]

    def warn(self, message: str, topic: str | None = None) -> None:
        """From any thread. If warnings are errors, the caller gets it."""
        try:
            self.warnings.once(message, topic)
        except Warning as error:
            self.defer(error)

    def defer(self, error: BaseException) -> None:
        self.unraised = self.unraised or error
        self._on_error()

    def raise_deferred(self) -> None:
        error, self.unraised = self.unraised, None
        if error is not None:
            raise error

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
    """One child's failures, and its error policy."""

    def __init__(self, health: Health, name: str, keeps_records: bool, policy: str) -> None:
        self.name = name
        self.keeps_records = keeps_records
        #: False from a failure until records next get through.
        self.working = True
        self.reason = ""
        self._health = health
        self._policy = policy
        self._rests_until = -math.inf
        self._cause: Exception | None = None
        self._gaps: list[dict[str, Any]] = []
        self._gap_is_open = False

    def warn(self, message: str) -> None:
        self._health.warn(message)

    def resting(self) -> bool:
        """After a slow failure it is left alone, so that time-outs take a tenth of the time."""
        return not self.working and time.monotonic() < self._rests_until

    def recover(self) -> None:
        self.working, self._gap_is_open = True, False

    def fail(self, error: Exception, seconds: float, outlook: str) -> None:
        """`outlook` ends the warning, and says what becomes of the records."""
        self.reason = self._health.secrets.mask_text(f"{type(error).__name__}: {error}")[:1000]
        self.working, self._cause = False, error
        if seconds > 0.1:
            self._rests_until = time.monotonic() + min(9 * seconds, _LONGEST_REST_SECS)
        if self.apply_policy():
            message = (
                f"the logger {self.name!r} failed ({self.reason}). The others go on, {outlook}"
            )
            self._health.warn(message, f"failed {self.name}")

    def stall(self, seconds: float) -> None:
        """A child that hangs may only be slow, so it never counts as the last store to fail."""
        self.reason = f"it made no progress in {seconds:g} s, which is logging.patience_secs"
        if self._policy == "raise":
            self._health.defer(LoggingError(f"the logger {self.name!r} hangs: {self.reason}"))
        else:
            self._health.warn(
                f"the logger {self.name!r} hangs: {self.reason}. The others go on, and it catches "
                "up from the journal if it comes back"
            )

    def apply_policy(self) -> bool:
        """For the last failure. Returns False if the caller is to get an error."""
        assert self._cause is not None
        if self._policy == "raise":
            self._cause.add_note(f"in the logger {self.name!r}, which has on_error=raise")
        if self._policy != "continue":
            self._health.defer(self._cause)
            return False
        return not self.keeps_records or self._health.check_stores(self._cause)

    def forget_gaps(self) -> None:
        """The child is about to get again what it has missed."""
        for gap in self._gaps:
            self._health.gaps.remove(gap)
        self._gaps, self._gap_is_open = [], False

    def lose(self, records: Iterable[Record]) -> None:
        """Note records that the child has not got."""
        if not self._gap_is_open and len(self._gaps) < _MOST_GAPS:
            self._gaps.append({"child": self.name, "error": self.reason, "records": 0, "steps": {}})
            self._health.gaps.append(self._gaps[-1])
        gap, self._gap_is_open = self._gaps[-1], True
        count, steps = gap["records"], dict(gap["steps"])  # another thread may be writing it out
        for record in records:
            key = f"{record.scope}/{record.axis}"
            count, steps[key] = count + 1, [steps.get(key, [record.step])[0], record.step]
        gap["records"], gap["steps"] = count, steps
