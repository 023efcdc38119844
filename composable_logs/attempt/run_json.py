"""Keeping `run.json` up to date during an attempt."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from composable_logs.attempt.recorder import Recorder
from composable_logs.children.child import Child
from composable_logs.core.backend import EXACT, Status, StoreHooks
from composable_logs.core.fence import TakenOver
from composable_logs.core.options import INTERVALS
from composable_logs.core.worker import Worker
from composable_logs.run.run import Run

_Result = TypeVar("_Result")


class RunJson:
    """Writes `run.json` from a thread of its own, so that no two writes ever meet."""

    def __init__(self, run: Run, recorder: Recorder) -> None:
        #: The kind of each child, and where it writes.
        self.places: dict[str, dict[str, Any]] = {}
        self.has_started = False
        self._run = run
        self._recorder = recorder
        self._written: str | None = None
        self._worker = Worker("run.json", self._write_once_started, 1.0)
        run.attempt["gaps"] = recorder.health.gaps

    def start(self) -> None:
        """The first write, which must work."""
        waits = (member.child.options["flush_secs"] for member in self._recorder.fanout.members)
        self._worker.period = max(min(waits) / 2, 1.0)
        self._worker.submit(self._save).result()
        self.has_started = True

    def write(self) -> None:
        self._worker.submit(self._write).result()

    def change(self, action: Callable[[], _Result]) -> _Result:
        """Change the run on the thread that writes it, and write it if it has changed."""

        def change() -> _Result:
            result = action()
            self._write_once_started()
            return result

        return self._worker.submit(change).result()  # type: ignore[no-any-return]

    def write_ahead(self) -> None:
        """Before the children are known: so that a fork which is killed early is found again."""
        self._worker.submit(self._run.save).result()

    def end(self, status: Status, ends: Mapping[str, Any] | None) -> None:
        """`ends` says where a sweep's job has finished."""
        job = self._worker.submit(partial(self._end, status, ends))
        self.stop()
        job.result()

    def stop(self) -> None:
        self._worker.stop()

    def add_params(self, params: Mapping[str, Any]) -> tuple[bool, dict[str, dict[str, Any]]]:
        """Returns whether they are new, and those that an earlier attempt had given otherwise."""

        def add() -> tuple[bool, dict[str, dict[str, Any]]]:
            before = dict(self._run.manifest.params)
            changed = self._run.add_params(params)
            if are_new := self._run.manifest.params != before:
                self._written = None
            return are_new, changed

        return self.change(add)

    def _save(self) -> None:
        self._written = self._update()
        self._run.save()

    def _write_once_started(self) -> None:
        if self.has_started:
            self._write()

    def _write(self) -> None:
        """If anything has changed, and now and then to show that the job is alive.

        Training does not stop for want of this file.
        """
        quiet_for = time.time() - self._run.attempt.get("alive", 0)
        if self._update() != self._written or quiet_for > 1.9 * (self._worker.period or 1):
            try:
                self._save()
            except TakenOver:  # the attempt has been told
                pass
            except OSError as error:
                self._recorder.health.warn(f"run.json is not up to date: {error}", "run.json")

    def _end(self, status: Status, ends: Mapping[str, Any] | None) -> None:
        if ends is not None:
            self._run.attempt["ends"] = ends
        self._update()
        try:
            self._run.end(status)
        except TakenOver:
            pass
        except OSError as error:
            self._recorder.health.warn(
                f"the status of {self._run.dir} could not be written: {error}"
            )

    def _update(self) -> str:
        """Returns what tells one state of the file from another."""
        run, recorder = self._run.manifest, self._recorder
        if journal := recorder.fanout.journal:
            run.note_journal(*journal.on_disk)
        if recorder.rewind is None:  # the attempt has taken over from the one before it
            logged = (stream for stream in recorder.pipeline.streams if stream.last is not None)
            by_top = sorted(logged, key=lambda stream: (stream.top, stream.key))
            run.progress = {f"{stream.scope}/{stream.axis}": int(stream.top) for stream in by_top}
            # Readers go by the current children: any other has stopped short.
            children = [member.child for member in recorder.fanout.members]
            listed = {name: {**child, "current": False} for name, child in run.children.items()}
            for child in children:
                was_thinned = listed.get(child.name, {}).get("thinned", False)
                flags = {"current": True, "thinned": was_thinned or _is_thinned(child, children)}
                listed[child.name] = self.places[child.name] | flags
            run.children, self._run.attempt["children"] = listed, [c.name for c in children]
        attempt = {key: value for key, value in self._run.attempt.items() if key != "alive"}
        return repr((run.progress, run.journal_end, run.journal_segments, run.best, attempt))


def _is_thinned(child: Child, children: Sequence[Child]) -> bool:
    """Whether a child is given less than another store that keeps numbers exactly."""
    stores = (other for other in children if isinstance(other.backend, StoreHooks))
    exact = (other for other in stores if getattr(other.backend, "exactness", 0) >= EXACT)
    sparser = any(child.options[key] > other.options[key] for other in exact for key in INTERVALS)
    return bool(child.filter) or child.options["reduce"] != "last" or sparser
