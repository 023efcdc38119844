"""The logger that a training loop holds."""

import sys
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn, Self, Unpack

from composable_logs.core.backend import Status, save_is_due
from composable_logs.core.errors import ConfigError, LoggingError, suggest, warn
from composable_logs.core.gate import stream_key
from composable_logs.core.mark import NO_STATE, CheckpointFn, Counters, Mark, as_counters
from composable_logs.core.options import CHILD_SCHEMA, PathText, RouteOptions
from composable_logs.core.record import (
    DEFAULT_AXIS,
    DEFAULT_SCOPE,
    SCOPED,
    as_step,
    split_step_type,
)
from composable_logs.core.schema import checked
from composable_logs.core.series import to_scoped_arrays
from composable_logs.loggers.kinds import sources
from composable_logs.manager.attempt import Attempt, checkpoint_path
from composable_logs.manager.children import Child, Group, collect, named
from composable_logs.manager.choice import POLICIES
from composable_logs.manager.d3rlpy import ManagerAdapterFactory
from composable_logs.manager.process import status_after
from composable_logs.manager.stream import Stream
from composable_logs.run.job import Job
from composable_logs.run.naming import run_name
from composable_logs.run.params import plain_params, split_params
from composable_logs.run.ranks import Launch
from composable_logs.run.run import Run
from composable_logs.run.secrets import Secrets
from composable_logs.run.settings import RUN_SCHEMA, RunOptions, RunSettings

#: Every `logging.*` key, with its type.
SCHEMA = CHILD_SCHEMA | RUN_SCHEMA


class _Options(RouteOptions, RunOptions, total=False):
    train_interval: int
    test_interval: int
    update_interval: int
    info_interval: int
    exclude_arrays: bool


class LoggerManager(Group):
    """Fans every record out to its children, and picks the restore state from them.

    The keywords are the `logging.*` keys. The run's directory is claimed at first use. Any thread
    may log, and so may a forked worker.
    """

    def __init__(
        self,
        loggers: Mapping[str, Any] | Iterable[Any] | None = None,
        *,
        params: Any = None,
        _job: Job | None = None,
        **options: Unpack[_Options],
    ) -> None:
        given = checked("logging.", options, SCHEMA)
        super().__init__(**{key: value for key, value in given.items() if key in CHILD_SCHEMA})
        self._settings = RunSettings(**{k: v for k, v in given.items() if k in RUN_SCHEMA})
        self._job = _job or Job()
        if params is not None:
            more, volatile = split_params(params, Secrets(self._settings.secret_keys))
            job = self._job
            self._job = replace(job, params=job.params | more, volatile=job.volatile | volatile)
        is_named = isinstance(loggers, Mapping)
        #: The children. More may be appended until the first record.
        self.loggers: list[Any] = list(loggers.values() if is_named else loggers or ())  # type: ignore[union-attr]
        self._names = {id(v): str(k) for k, v in loggers.items()} if is_named else {}  # type: ignore[union-attr]
        self._opening = threading.RLock()
        self._attempt: Attempt | None = None
        self._attached: list[Any] = []
        self._is_ready = False
        self._outer: tuple[LoggerManager, str] | None = None
        self._followed: Run | None = None
        self._handling = sys.exception()
        self._factory = ManagerAdapterFactory(self)
        # Until the first record these stand in for the real ones, and send every call on.
        self._take = self._take_first
        self._train, self._training, self._test, self._update, self._info = (
            Stream(scope, *SCOPED[scope]) for scope in SCOPED
        )
        self._logs: dict[str, Stream] = {}

    # Records

    def log_train_data(self, log_data: Any, step: int) -> None:
        if type(step) is not int or step >= self._train.high:
            self._take(self._train, log_data, step)

    def log_training_data(self, log_data: Any, step: int) -> None:
        if type(step) is not int or step >= self._training.high:
            self._take(self._training, log_data, step)

    def log_test_data(self, log_data: Any, step: int) -> None:
        if type(step) is not int or step >= self._test.high:
            self._take(self._test, log_data, step)

    def log_update_data(self, log_data: Any, step: int) -> None:
        if type(step) is not int or step >= self._update.high:
            self._take(self._update, log_data, step)

    def log_info_data(self, log_data: Any, step: int) -> None:
        if type(step) is not int or step >= self._info.high:
            self._take(self._info, log_data, step)

    def log(self, data: Any, step: int, scope: str = DEFAULT_SCOPE) -> None:
        """Log any other metrics, on the axis `step`."""
        stream = self._logs.get(scope) or self._log_stream(scope)
        if type(step) is not int or not stream.top < step < stream.high:
            self._take(stream, data, step)

    def write(self, step_type: str, step: int, data: Any) -> None:
        """Log to `"scope/axis"`, past every gate and reducer."""
        stream = self._ready().fanout.stream(*split_step_type(step_type), None)
        self._take(stream, data, step)

    def log_params(self, params: Any) -> None:
        """Add a trainer's hyperparameters to the run's. They play no part in matching a run."""
        self._ready().add_params(plain_params(params, Secrets(self._settings.secret_keys)))

    def adapter_factory(self) -> ManagerAdapterFactory:
        """What d3rlpy's `fit` and `fit_online` take as `logger_adapter`."""
        return self._factory

    # Checkpoints

    def save_data(
        self,
        epoch: int,
        env_step: int,
        gradient_step: int | None = None,
        save_checkpoint_fn: CheckpointFn | None = None,
        *,
        update_step: int | None = None,
    ) -> None:
        """Make the records durable, call the function once, and mark the checkpoint.

        The function gets the three counters, and returns the checkpoint's path. Nothing happens
        until `save_interval` epochs have passed.
        """
        counters = as_counters(epoch, env_step, gradient_step, update_step)
        if self._save_is_due(counters[0]):
            self.mark_checkpoint(*counters, save_checkpoint_fn)

    def restore_data(self) -> Counters:
        """The epoch, env step and gradient step to go on from; three zeros on a new run.

        What was logged after that checkpoint is set aside when this attempt first logs or saves.
        """
        attempt = self._ready()
        with attempt.call("restore_data"):
            attempt.checkpoints.restore()
        return self._counters()

    def mark_checkpoint(
        self,
        epoch: int,
        env_step: int,
        gradient_step: int,
        save_checkpoint_fn: CheckpointFn | None = None,
        *,
        step: int | None = None,
    ) -> None:
        """`save_data` for a trainer that decides for itself when to save.

        `step` is the last step of `log()` that the checkpoint includes: records up to it survive
        a resume even if they are logged after this call.
        """
        counters = as_counters(epoch, env_step, gradient_step)
        self._ready().save(counters, None if step is None else as_step(step), save_checkpoint_fn)

    def resume_at(
        self, epoch: int, env_step: int, gradient_step: int, *, step: int | None = None
    ) -> None:
        """`restore_data` for a trainer that has chosen the checkpoint; three zeros for none.

        The logs go back to the newest mark with these counters. If there is none, each record is
        judged by its step, with `step` as in `mark_checkpoint`.
        """
        counters, attempt = as_counters(epoch, env_step, gradient_step), self._ready()
        with attempt.call("resume_at"):
            attempt.checkpoints.resume_at(counters, None if step is None else as_step(step))

    @property
    def checkpoint_path(self) -> str | None:
        """The path of the checkpoint that was last restored or saved."""
        mark = self._mark()
        return checkpoint_path(mark, self.run_dir if mark and mark.path_in_run else None)

    @staticmethod
    def restore_logged_data(log_path: PathText) -> dict[str, Any]:
        """A run's records as `{scope: {axis: array, name: array}}`. A scope's arrays line up."""
        stores = sources(Path(log_path))
        return to_scoped_arrays(next(iter(stores.values())).read()) if stores else {}

    # The run

    @property
    def run_dir(self) -> Path:
        """The run's directory. With no children it is only a name, and is not created."""
        if self._outer:
            outer, name = self._outer
            return self._root() / outer.run_dir.name if self.root_dir else outer.run_dir / name
        if run := self._open().run or self._follow():
            return run.dir
        if "_unclaimed" not in vars(self):
            experiment = self._settings.experiment_name or self._job.name
            self._unclaimed = self._root() / run_name(
                experiment, self._job.overrides, self._settings
            )
        return self._unclaimed

    def flush(self) -> None:
        """Hand every waiting record to its backend, so that it outlives this process."""
        if self._outer:
            self._outer[0].flush()
        elif self._attempt:
            self._attempt.flush()

    def close(self, status: Status | None = None) -> None:
        """End the run. Its status follows from the exception being handled, unless it is given."""
        if status not in (None, "finished", "failed", "interrupted"):
            raise ValueError(f"a run ends finished, failed or interrupted, not {status!r}")
        error = sys.exception()
        self._close(status, None if error is self._handling else error)

    def finalize(self) -> None:
        """tianshou's name for `close`."""
        self.close()

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._close(None, error)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a LoggerManager holds an open run and cannot be pickled or copied. Build it in the "
            "process that logs; forked workers may use their parent's"
        )

    def _close(self, status: Status | None, error: BaseException | None) -> None:
        if self._outer:
            return
        if self._is_ready and len(self.loggers) > len(self._attached):
            warn("a logger was appended to .loggers after the first record, and got nothing")
        attempt = self._ready()
        attempt.close(status or status_after(error, signalled=attempt.signalled))

    # Starting

    def _members(self) -> list[tuple[str, Any]] | None:
        return None if self._attempt and self._attempt.run else named(self.loggers, self._names)

    def _root(self) -> Path:
        return self._job.launch_dir / Path(self.root_dir or "logs").expanduser()

    def _children(self) -> list[Child]:
        """The children that have not been attached yet, checked."""
        fresh = [(n, x) for n, x in named(self.loggers, self._names) if not self._has(x)]
        children = collect(self, fresh, Path(self._job.launch_dir))
        names = [*POLICIES, *(name for name, _ in named(self.loggers, self._names))]
        policy = self._settings.restore_from
        if self.loggers and policy not in (*names, *(child.name for child in children)):
            raise ConfigError(f"logging.restore_from is {policy!r}. {suggest(policy, names)}")
        return children

    def _has(self, logger: Any) -> bool:
        return any(logger is attached for attached in self._attached)

    def _open(self) -> Attempt:
        """Claim or resume the run, and attach the children so far."""
        with self._opening:
            if self._outer:
                raise LoggingError("this manager is the child of another: log through that one")
            if self._attempt and (self._is_ready or len(self.loggers) == len(self._attached)):
                return self._attempt
            children, launch = self._children(), Launch.detect()
            if self._attempt and self._attempt.run:
                self._attempt.attach(children)
            elif children and (launch.rank == 0 or self._settings.ranks == "all"):
                roots = [child.root for child in children if child.root and not child.fixed_dir]
                run = Run(self._root(), roots, self._settings, self._job, launch)
                self._attempt = Attempt(run, children, self._settings)
            else:
                self._attempt = Attempt(None, (), self._settings)
            self._attached = list(self.loggers)
            self._adopt()
            return self._attempt

    def _adopt(self) -> None:
        for name, logger in named(self.loggers, self._names):
            if isinstance(logger, LoggerManager) and logger._members() is not None:
                logger._outer = self, name
                logger._adopt()

    def _ready(self) -> Attempt:
        """The attempt, to which no more children can be added."""
        if not self._is_ready:
            with self._opening:
                fanout = self._open().fanout
                streams = [fanout.stream(scope, *SCOPED[scope]) for scope in SCOPED]
                self._train, self._training, self._test, self._update, self._info = streams
                self._gates.update({stream.key: stream for stream in streams})  # type: ignore[misc]
                self._take, self._is_ready = fanout.take, True
        assert self._attempt is not None
        return self._attempt

    def _take_first(self, stream: Stream, data: Any, step: int) -> None:
        fanout = self._ready().fanout
        fanout.take(
            fanout.streams[stream_key(stream.scope, stream.axis, stream.setting)], data, step
        )

    def _log_stream(self, scope: str) -> Stream:
        if not isinstance(scope, str) or not scope:
            raise ValueError(f"a scope is a name such as 'eval', not {scope!r}")
        self._logs[scope] = self._ready().fanout.stream(scope, DEFAULT_AXIS, "interval")
        return self._logs[scope]

    def _follow(self) -> Run | None:
        """On a rank that writes nothing, the run of rank 0."""
        if self._followed is None and self.loggers and (launch := Launch.detect()).rank:
            self._followed = Run(self._root(), (), self._settings, self._job, launch)
        return self._followed

    def _mark(self) -> Mark | None:
        if self._outer:
            return self._outer[0]._mark()
        attempt = self._open()
        follows = attempt.run is None and attempt.checkpoints.mark is None and self._settings.resume
        if follows and (run := self._follow()) and run.attempt["restored"]:
            attempt.checkpoints.mark = Mark(**run.attempt["restored"])
        return attempt.checkpoints.mark

    def _counters(self) -> Counters:
        mark = self._mark()
        return mark.counters if mark else NO_STATE

    def _save_is_due(self, epoch: int) -> bool:
        mark = self._mark()
        return save_is_due(epoch, mark.epoch if mark else -1, self.save_interval)
