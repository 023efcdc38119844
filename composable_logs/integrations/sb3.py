"""Stable-Baselines3: a writer for its logger, and a callback that checkpoints."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, BinaryIO

import numpy as np
import torch
from stable_baselines3.common import logger as sb3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from composable_logs.core.errors import ConfigError, LoggingError, warn
from composable_logs.core.mark import Counters
from composable_logs.core.media import Histogram, Image
from composable_logs.core.options import PathText
from composable_logs.integrations import _sb3_state
from composable_logs.integrations._checkpoints import CheckpointFiles, Mode
from composable_logs.integrations._following import (
    Progress,
    is_first_training,
    is_in_a_bucket,
    start_at,
)
from composable_logs.integrations._optimizers import warn_of_old_rates
from composable_logs.integrations._summaries import close_figure, image, video
from composable_logs.manager.manager import LoggerManager

__all__ = ["SB3Checkpoint", "SB3Writer", "restore_normalization"]

#: An attribute that a model has only in our checkpoints, and from `load` until `learn`.
_UNDUMPED = "_composable_logs_undumped"


class SB3Writer(sb3.KVWriter):
    """An output of Stable-Baselines3's logger that logs to `manager`, and never closes it.

    Use it as `model.set_logger(Logger(None, [SB3Writer(manager)]))`. It leaves out what is recorded
    with an `exclude=` that names "composable_logs", or SB3's format `like`.
    """

    def __init__(self, manager: LoggerManager, *, like: str | None = "tensorboard") -> None:
        self.manager = manager
        self._formats = {"composable_logs", like}
        #: The results of an `EvalCallback` that `SB3Checkpoint` has not looked at yet.
        self._evaluation: dict[str, Any] = {}

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        data = {}
        for key, value in key_values.items():
            if not self._formats.isdisjoint(key_excluded.get(key) or ()):
                continue
            if isinstance(value, sb3.HParam):
                self.manager.log_params(value.hparam_dict)
                continue
            data[key] = _value(value)
        self.manager.log(data, step)
        self._evaluation |= {key: value for key, value in data.items() if key.startswith("eval/")}
        for key in data:
            if isinstance(figure := key_values[key], sb3.Figure) and figure.close:
                close_figure(figure.figure)

    def close(self) -> None:
        self.manager.flush()


def _value(value: Any) -> Any:
    if isinstance(value, sb3.Image):
        return image(value.image, value.dataformats)
    if isinstance(value, sb3.Video):
        return video(value.frames, value.fps)
    if isinstance(value, sb3.Figure):
        return Image(value.figure)
    is_array = isinstance(value, np.ndarray | torch.Tensor) and value.ndim
    return Histogram(value) if is_array else value


def restore_normalization(model: BaseAlgorithm) -> None:
    """Give a loaded model's `VecNormalize` the saved statistics, to evaluate without `learn`.

    The model must have been saved during a `learn` with `SB3Checkpoint`, and loaded with its `env`.
    """
    state = vars(model).get(_sb3_state.ATTRIBUTE)
    if not isinstance(state, dict):
        raise LoggingError(
            "the model has no saved statistics. Load one that was saved during a learn() with "
            "SB3Checkpoint"
        )
    _sb3_state.restore_statistics(model.get_env(), state)


class SB3Checkpoint(BaseCallback):
    """A callback for `learn` that saves the model, and marks each checkpoint in the logs.

    It saves between rollouts, once in `every` timesteps, and at the end.
    `learn(reset_num_timesteps=False)` on a loaded model takes the logs back to that model, and
    restores `VecNormalize` and SB3's own callbacks.

    `keep`, `root_dir`, `best` and `mode` are as for `Checkpointer`; `include` goes to `model.save`.
    """

    def __init__(
        self,
        manager: LoggerManager,
        every: int = 10_000,
        *,
        keep: int | None = 3,
        root_dir: PathText | None = None,
        include: Sequence[str] = (),
        best: str | None = None,
        mode: Mode = "max",
    ) -> None:
        if every < 1:
            raise ConfigError(f"every is a number of timesteps, 1 or more, not {every!r}")
        super().__init__()
        self._manager, self._every, self._include = manager, every, include
        self._files = CheckpointFiles(manager, ".zip", keep, root_dir, best, mode)
        self._saved_at = 0

    @property
    def best_path(self) -> str | None:
        """The path of the best checkpoint so far; None if none has a value of the metric."""
        return self._files.best_path()

    def _on_training_start(self) -> None:
        undumped = vars(self.model).pop(_UNDUMPED, None)
        self._saved_at = steps = self.model.num_timesteps
        is_first = is_first_training(self._manager)
        loaded = steps and (undumped is not None or is_first)
        start_at(self._manager, Progress(*self._counters(), steps) if loaded else None)
        for key, value, excluded in (loaded and undumped) or ():
            self.logger.record(key, value, tuple(excluded))
        self._restore_state(goes_on=bool(loaded) or is_first)
        remedy = "For the new one, give it to load(), as in PPO.load(path, env, learning_rate=...)"
        warn_of_old_rates(self._manager, [self.model.learning_rate], remedy)

    def _restore_state(self, *, goes_on: bool) -> None:
        model, root, run = self.model, self.locals["callback"], self._manager.run_dir.name
        state = vars(model).get(_sb3_state.ATTRIBUTE)
        if isinstance(state, dict):
            _sb3_state.restore_statistics(model.get_env(), state)
            _sb3_state.observe_again(model)
            if model.num_timesteps:
                _sb3_state.restore_callbacks(root, state)
        if goes_on:
            _sb3_state.defend_best_models(root, run)
        if _sb3_state.saves_best_models(root) and is_in_a_bucket(self._manager):
            warn(
                "EvalCallback's best_model.zip is not sent to the bucket, and on another machine a "
                "worse model takes its name. Use SB3Checkpoint(best='eval/mean_reward') instead"
            )
        setattr(model, _sb3_state.ATTRIBUTE, _sb3_state.LiveState(root, run))

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps // self._every > self._saved_at // self._every:
            self._save()

    def _on_rollout_end(self) -> None:
        """Save a new best model now: the update that comes next changes the evaluated weights."""
        for writer in self.logger.output_formats:
            if isinstance(writer, SB3Writer) and writer._evaluation:
                results, writer._evaluation = writer._evaluation, {}
                if self._files.would_be_best(results):
                    counters = self._counters()
                    self._manager.mark_checkpoint(*counters, self._write, step=counters[1])

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        if self.model.num_timesteps > self._saved_at:
            self._save()
        vars(self.model).pop(_sb3_state.ATTRIBUTE, None)

    def _counters(self) -> Counters:
        steps = self.model.num_timesteps
        return steps // self._every, steps, self.model._n_updates

    def _save(self) -> None:
        self._saved_at = self.model.num_timesteps
        self._manager.save_data(*self._counters(), self._write)

    def _write(self, epoch: int, steps: int, updates: int) -> str | None:
        return self._files.write((epoch, steps, updates), self._dump)

    def _dump(self, file: BinaryIO) -> None:
        # The statistics of the last update wait in the logger for the next rollout's dump.
        undumped = [
            (key, value, self.logger.name_to_excluded[key])
            for key, value in self.logger.name_to_value.items()
            if isinstance(value, Real | str)
        ]
        setattr(self.model, _UNDUMPED, undumped)
        try:
            self.model.save(file, include=self._include)  # type: ignore[arg-type]
        finally:
            delattr(self.model, _UNDUMPED)
