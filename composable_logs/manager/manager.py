"""The logger that a training loop holds."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn, Self, Unpack

from composable_logs.attempt.attempt import Attempt
from composable_logs.bridges.d3rlpy import AdapterFactory
from composable_logs.bucket.copies import Depth
from composable_logs.bucket.marks import is_on_disk
from composable_logs.bucket.stand_ins import StandIn, fetch_if_stand_in
from composable_logs.bucket.trees import fetched
from composable_logs.core.backend import Status
from composable_logs.core.errors import warn
from composable_logs.core.mark import (
    NO_STATE,
    CheckpointFn,
    Counters,
    Mark,
    as_counters,
    save_is_due,
)
from composable_logs.core.options import CHILD_SCHEMA, ChildOptions, PathText
from composable_logs.core.record import (
    DEFAULT_AXIS,
    DEFAULT_SCOPE,
    SCOPED,
    as_step,
    split_step_type,
)
from composable_logs.core.schema import checked
from composable_logs.core.series import to_scoped_arrays
from composable_logs.host.status import status_after
from composable_logs.loggers.summary_writers import writer_into_nothing
from composable_logs.loggers.tensorboard import TensorboardLogger
from composable_logs.manager.owner import RunOwner
from composable_logs.pipeline.shapes import Shapes
from composable_logs.pipeline.stream import Stream
from composable_logs.readers.stored import StoredRun
from composable_logs.run.job import Job, object_digests, split_params
from composable_logs.run.params import plain_params
from composable_logs.run.settings import RUN_SCHEMA, RunOptions, RunSettings

#: Every `logging.*` key, with its type.
SCHEMA = CHILD_SCHEMA | RUN_SCHEMA
#: What comparing a step can raise. The pipeline then says what is wrong with it.
_NOT_A_STEP = TypeError, ValueError, RuntimeError


class _Options(ChildOptions, RunOptions, total=False):
    """The `logging.*` keys."""


class LoggerManager(RunOwner):
    """The logger that a training loop holds: it writes one run, to any number of backends.

    `loggers` are the backends, as a list or a dict by name. `params` describe the experiment, and
    `resume=True` finds its run by them. The other keywords are the `logging.*` keys. Use it in a
    `with` block. The run's directory is claimed at first use. Any thread may log, and so may a
    forked worker.
    """

    def __init__(
        self,
        loggers: Mapping[str, Any] | Iterable[Any] | None = None,
        *,
        params: Any = None,
        _job: Job | None = None,
        **options: Unpack[_Options],
    ) -> None:
        given = checked("logging.", {k: v for k, v in options.items() if v is not None}, SCHEMA)
        settings = RunSettings(**{key: value for key, value in given.items() if key in RUN_SCHEMA})
        job = _job or Job()
        if params is not None:
            more, volatile = split_params(params, settings.secrets)
            kept = {k: v for k, v in job.volatile.items() if k.partition(".")[0] not in more}
            job = replace(job, params=job.params | more, volatile=kept | volatile)
            job.object_digests = object_digests(params, settings.secrets)
        defaults = {key: value for key, value in given.items() if key in CHILD_SCHEMA}
        super().__init__(loggers or (), settings, job, defaults)
        self._handling = sys.exception()
        self._factory = AdapterFactory(self, self._ready, partial(self._mark, consulted=True))
        # Until the first record these stand in for the real ones, and send every call on.
        self._take = self._take_first
        self._train, self._training, self._test, self._update, self._info = (
            Stream(scope, *SCOPED[scope], Shapes()) for scope in SCOPED
        )
        self._logs: dict[str, Stream] = {}

    # Records. Most calls are skipped, so each method makes that test itself, with no further call.

    def log_train_data(self, log_data: Any, step: int) -> None:
        """Log to the scope `train` on the axis `env_step`, gated by `train_interval`."""
        stream = self._train
        try:
            if step < stream.high and step > stream.top:
                return
        except _NOT_A_STEP:
            pass
        self._take(stream, log_data, step)

    def log_training_data(self, log_data: Any, step: int) -> None:
        """As `log_train_data`, in the scope `training`. tianshou 2 calls this one."""
        stream = self._training
        try:
            if step < stream.high and step > stream.top:
                return
        except _NOT_A_STEP:
            pass
        self._take(stream, log_data, step)

    def log_test_data(self, log_data: Any, step: int) -> None:
        """Log to the scope `test` on the axis `env_step`, gated by `test_interval`."""
        stream = self._test
        try:
            if step < stream.high and step > stream.top:
                return
        except _NOT_A_STEP:
            pass
        self._take(stream, log_data, step)

    def log_update_data(self, log_data: Any, step: int) -> None:
        """Log to the scope `update` on the axis `gradient_step`, gated by `update_interval`."""
        stream = self._update
        try:
            if step < stream.high and step > stream.top:
                return
        except _NOT_A_STEP:
            pass
        self._take(stream, log_data, step)

    def log_info_data(self, log_data: Any, step: int) -> None:
        """Log to the scope `info` on the axis `epoch`, gated by `info_interval`."""
        stream = self._info
        try:
            if step < stream.high and step > stream.top:
                return
        except _NOT_A_STEP:
            pass
        self._take(stream, log_data, step)

    def log(self, data: Any, step: int, scope: str = DEFAULT_SCOPE) -> None:
        """Log a dict of values, which may be nested, on the axis `step`. `interval` gates it."""
        stream = self._logs.get(scope) or self._log_stream(scope)
        if type(step) is not int or not stream.top < step < stream.high:
            self._take(stream, data, step)

    def write(self, step_type: str, step: int, data: Any) -> None:
        """Log `data` with no gate and no reducer. `step_type` is `"scope/axis"`."""
        stream = self._ready(to_log=True).recorder.pipeline.stream(
            *split_step_type(step_type), None
        )
        self._take(stream, data, step)

    def log_params(self, params: Any) -> None:
        """Add a trainer's hyperparameters to the run's. They play no part in matching a run."""
        self._ready().add_params(plain_params(params, self._settings.secrets))

    def adapter_factory(self) -> AdapterFactory:
        """What d3rlpy's `fit` and `fit_online` take as `logger_adapter`."""
        return self._factory

    def summary_writer(self) -> Any:
        """A tensorboardX `SummaryWriter` for this run, for graphs, embeddings and PR curves.

        With no TensorBoard backend, as on a rank that does not write, it writes nothing.
        """
        outermost = self._outermost()
        assert isinstance(outermost, LoggerManager)
        members = outermost._ready().recorder.fanout.members
        for backend in (member.backend for member in members):
            if isinstance(backend, TensorboardLogger):
                return backend.summary_writer()
        if members:
            warn("summary_writer() writes nothing, as no TensorBoard backend is being written")
        return writer_into_nothing()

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
        """Save a checkpoint: make the records durable, call the function once, and set a mark.

        The function gets the three counters, and returns the checkpoint's path. Nothing happens
        until `save_interval` epochs have passed. Give either `gradient_step` or `update_step`.
        """
        counters = as_counters(epoch, env_step, gradient_step, update_step)
        if self._save_is_due(counters[0]):
            self.mark_checkpoint(*counters, save_checkpoint_fn)

    def restore_data(self) -> Counters:
        """The epoch, env step and gradient step to go on from; three zeros on a new run.

        What was logged after that checkpoint is set aside when this attempt first logs or saves.
        """
        attempt = self._open()
        with attempt.recorder.call("restore_data"):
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
        mark = Mark("", *counters, None if step is None else as_step(step))
        self._ready().save(mark, save_checkpoint_fn)

    def resume_at(
        self, epoch: int, env_step: int, gradient_step: int, *, step: int | None = None
    ) -> None:
        """`restore_data` for a trainer that has chosen the checkpoint; three zeros for none.

        The logs go back to the newest mark with these counters, by choice one whose file is whole.
        If there is none, each record is judged by its step, with `step` as in `mark_checkpoint`.
        """
        counters, attempt = as_counters(epoch, env_step, gradient_step), self._ready()
        with attempt.recorder.call("resume_at"):
            attempt.checkpoints.resume_at(counters, None if step is None else as_step(step))

    @property
    def checkpoint_path(self) -> str | None:
        """The path of the checkpoint that was last restored or saved; None if there is none."""
        mark = self._mark(consulted=True)
        if mark is None or mark.path is None:
            return None
        here = (is_on_disk(mark) and mark.file(self.run_dir)) or Path(mark.path)
        if StandIn.at(here):
            fetch_if_stand_in(here, self.run_dir)
        if not is_on_disk(mark):
            return mark.path
        return mark.path if Path(mark.path).resolve() == here.resolve() else str(here)

    @staticmethod
    def restore_logged_data(log_path: PathText) -> dict[str, Any]:
        """A run's records as `{scope: {axis: array, name: array}}`. A scope's arrays line up."""
        run = StoredRun.open(fetched(log_path, Depth.MEDIA))
        return to_scoped_arrays(run.records(name)) if (name := run.default_source()) else {}

    # The run

    def flush(self) -> None:
        """Hand every waiting record to its backend, so that it outlives this process."""
        if attempt := self._outermost()._attempt:
            attempt.recorder.flush()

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
        attempt = self._ready(to_log=True)
        attempt.close(status or status_after(error, signalled=attempt.signalled), error)

    # Starting

    def _ready(self, *, to_log: bool = False) -> Attempt:
        """The attempt, to which no more children can be added."""
        if not self._is_ready:
            with self._opening:
                pipeline = self._open(to_log=to_log).recorder.pipeline
                streams = [pipeline.stream(scope, *SCOPED[scope]) for scope in SCOPED]
                self._train, self._training, self._test, self._update, self._info = streams
                self._take, self._is_ready = pipeline.take, True
        assert self._attempt is not None
        return self._attempt

    def _take_first(self, stream: Stream, data: Any, step: int) -> None:
        pipeline = self._ready(to_log=True).recorder.pipeline
        pipeline.take(pipeline.stream(stream.scope, stream.axis, stream.gate), data, step)

    def _log_stream(self, scope: str) -> Stream:
        if not isinstance(scope, str) or not scope:
            raise ValueError(f"a scope is a name such as 'eval', not {scope!r}")
        pipeline = self._ready(to_log=True).recorder.pipeline
        self._logs[scope] = pipeline.stream(scope, DEFAULT_AXIS, "interval")
        return self._logs[scope]

    def _last_step(self, key: str) -> int | None:
        streams = self._attempt.recorder.pipeline.streams.by_key if self._attempt else {}
        return streams[key].last if key in streams else None

    def _counters(self) -> Counters:
        mark = self._mark(consulted=True)
        return mark.counters if mark else NO_STATE

    def _save_is_due(self, epoch: int) -> bool:
        mark = self._mark()
        return save_is_due(epoch, mark.epoch if mark else -1, self.save_interval)
