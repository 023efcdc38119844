"""Which checkpoint is the best, while the run is being written."""

from pathlib import Path

from composable_logs.core.errors import Warnings, suggest, warn
from composable_logs.journal.chain import Known
from composable_logs.journal.history import DIR_NAME, History, Scanner
from composable_logs.manager.manager import LoggerManager
from composable_logs.restore.best import Scored, Scores
from composable_logs.run.manifest import FILE_NAME, Manifest


class BestSoFar:
    """The best checkpoint by one metric. It follows the journal, and reads each record once."""

    def __init__(self, manager: LoggerManager, metric: str, mode: str) -> None:
        self._manager, self.metric, self._mode = manager, metric, mode
        self._scanner: Scanner | None = None
        self._scores, self._rewind = Scores(metric, mode), 0
        self._warnings = Warnings()

    def declare(self) -> None:
        """Note the metric and the mode in `run.json`, and warn if they replace others."""
        attempt, rule = self._manager._ready(), {"metric": self.metric, "mode": self._mode}
        if (before := attempt.best_rule()) != rule:
            attempt.note_best(rule)
            if before:
                warn(
                    f"the best checkpoint is now that with the {self._mode} {self.metric}. The "
                    f"one with the {before['mode']} {before['metric']} is no longer kept"
                )

    def is_beaten_by(self, value: float) -> bool:
        found, sign = self._find(), 1 if self._mode == "max" else -1
        return found is None or bool(sign * value > sign * found.value)

    def file(self, *, expected: bool = False) -> Path | None:
        """With `expected`, a warning says so if there is none."""
        if (found := self._find()) is None and expected:
            is_logged = self.metric in self._scores.names
            self._warnings.once(
                f"no checkpoint has a value of {self.metric!r} so far, so old ones are deleted and "
                "none is kept as the best. "
                + ("Log it more often" if is_logged else suggest(self.metric, self._scores.names)),
                "no value",
            )
        return found.mark.file(self._manager.run_dir) if found else None

    def _find(self) -> Scored | None:
        if not ((run_dir := self._manager.run_dir) / FILE_NAME).is_file():
            return None
        self._read_on(run := Manifest.read(run_dir), run_dir)
        return self._scores.best(run_dir, run.fork_mark)

    def _read_on(self, run: Manifest, run_dir: Path) -> None:
        entries = self._scanner.new_entries() if self._scanner else []
        if self._scanner is None or any(entry.head.rewind != self._rewind for entry in entries):
            known = Known(run.journal_end, run.journal_segments)
            self._scanner = Scanner(run_dir / DIR_NAME, 0, known)
            history = History(run_dir / DIR_NAME, self._scanner.new_entries())
            self._scores, self._rewind = Scores(self.metric, self._mode), history.rewind
            entries = history.entries
        self._scores.read(entries)
