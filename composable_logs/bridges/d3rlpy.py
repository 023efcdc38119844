"""A manager behind d3rlpy's adapter interface."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from composable_logs.adapters.protocols import gradients
from composable_logs.attempt.attempt import Attempt
from composable_logs.attempt.recorder import Phase
from composable_logs.core import disk
from composable_logs.core.mark import CheckpointFn, Mark, save_is_due
from composable_logs.core.media import Array
from composable_logs.formats.metric_files import GRADIENT_SCOPE, model_path
from composable_logs.loggers.file import FileLogger
from composable_logs.loggers.foreign import AdapterChild
from composable_logs.run.ranks import rank_dir


class Manager(Protocol):
    """The calls of a `LoggerManager` that are used here."""

    save_interval: int | None

    def log(self, data: Any, step: int, scope: str = ...) -> None: ...

    def log_params(self, params: Any) -> None: ...

    def mark_checkpoint(
        self, epoch: int, env_step: int, gradient_step: int, fn: CheckpointFn, /, *, step: int
    ) -> None: ...

    def flush(self) -> None: ...


class AdapterFactory:
    """A manager as d3rlpy's `logger_adapter`.

    Every `fit` counts from zero. Here each goes on from the restored state, or from the last fit.
    """

    def __init__(
        self, manager: Manager, attempt: Callable[[], Attempt], mark: Callable[[], Mark | None]
    ) -> None:
        """`mark` gives the checkpoint that was last restored or saved."""
        self.manager = manager
        self._attempt, self._mark = attempt, mark
        self._last: Adapter | None = None

    def create(self, algo: Any, experiment_name: str, n_steps_per_epoch: int) -> "Adapter":
        attempt = self._attempt()
        if self._last is None or attempt.recorder.phase is Phase.RESTORED:
            start = (mark.epoch, mark.gradient_step) if (mark := self._mark()) else (0, 0)
        else:
            start = self._last.reached
        attempt.each(AdapterChild, lambda child: child.introduce(algo, n_steps_per_epoch))
        self._last = Adapter(self.manager, attempt, algo, n_steps_per_epoch, start)
        return self._last


class Adapter:
    """One `fit`'s calls, turned into records and marks."""

    def __init__(
        self,
        manager: Manager,
        attempt: Attempt,
        algo: Any,
        n_steps_per_epoch: int,
        start: tuple[int, int],
    ) -> None:
        #: The epoch and total step so far.
        self.reached = self._start = start
        self._manager = manager
        self._attempt = attempt
        self._algo = algo
        self._n_steps_per_epoch = max(n_steps_per_epoch, 1)
        self._metrics: dict[str, float] = {}
        self._committed = start[1]
        self._commits_by_epoch = True
        #: The epoch, step and path of a model whose mark waits for that step's metrics.
        self._unmarked: tuple[int, int, Path | None] | None = None

    def write_params(self, params: dict[str, Any]) -> None:
        self._manager.log_params(params)

    def before_write_metric(self, epoch: int, step: int) -> None:
        self._metrics = {}

    def write_metric(self, epoch: int, step: int, name: str, value: float) -> None:
        self._metrics[name] = value

    def after_write_metric(self, epoch: int, step: int) -> None:
        self._commits_by_epoch &= step % self._n_steps_per_epoch == 0
        epoch, step = self._advance(epoch, step)
        if self._unmarked and self._unmarked[1] != step:
            self._mark()
        self._committed = step
        self._manager.log({"epoch": epoch, **self._metrics}, step)

    def watch_model(self, epoch: int, step: int) -> None:
        epoch, step = self._advance(epoch, step)
        takers = self._attempt.recorder.pipeline.streams.takers
        if any(
            isinstance(t.backend, FileLogger) or not t.options["exclude_arrays"] for t in takers
        ):
            # Wrapped, so that a bias of one element is not taken for a number.
            self._manager.log(
                {name: Array(values) for name, values in gradients(self._algo).items()},
                step,
                GRADIENT_SCOPE,
            )
        self._attempt.each(AdapterChild, lambda child: child.watch_model(epoch, step))
        self._mark()

    def save_model(self, epoch: int, algo: Any) -> None:
        """d3rlpy passes its total step as `epoch`."""
        self._mark()
        epoch, step = self._advance(epoch // self._n_steps_per_epoch, epoch)
        mark = self._attempt.recorder.mark
        if not save_is_due(epoch, mark.epoch if mark else -1, self._manager.save_interval):
            return
        if self._commits_by_epoch and self._committed != step:
            # `fit_online` commits an epoch after saving it. A mark in between would let a kill
            # take that epoch's metrics for good.
            self._attempt.checkpoints.prepare((epoch, 0, step))  # no older mark names this file now
            self._unmarked = epoch, step, self._save(algo, step)
        else:
            self._manager.mark_checkpoint(
                epoch, 0, step, lambda *_: self._save(algo, step), step=step
            )

    def close(self) -> None:
        """The manager stays open: its owner closes it."""
        self._mark()
        self._manager.flush()

    def _save(self, algo: Any, step: int) -> Path | None:
        self._attempt.each(AdapterChild, lambda child: child.adapter.save_model(step, algo))
        if (run := self._attempt.run) is None:
            return None
        backends = (member.backend for member in self._attempt.recorder.fanout.members)
        homes = (backend.log_dir for backend in backends if isinstance(backend, FileLogger))
        disk.make_dir(home := next(homes, rank_dir(run.dir, run.rank) / "checkpoints"))
        # By way of a draft, since a finished job of a sweep writes marked models again.
        draft = home / ".model.draft"
        algo.save(str(draft))
        disk.sync(draft)
        path = draft.replace(model_path(home, step))
        disk.sync(home)
        return path

    def _mark(self) -> None:
        if self._unmarked:
            (epoch, step, path), self._unmarked = self._unmarked, None
            self._manager.mark_checkpoint(epoch, 0, step, lambda *_: path, step=step)

    def _advance(self, epoch: int, step: int) -> tuple[int, int]:
        self.reached = self._start[0] + epoch, self._start[1] + step
        return self.reached
