"""Lightning: `Trainer(logger=LightningLogger(manager))`, or `Fabric(loggers=...)`."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.trainer.states import TrainerFn

from composable_logs.core.errors import warn
from composable_logs.core.record import DEFAULT_SCOPE
from composable_logs.integrations._following import (
    is_appending,
    log_as_of,
    log_at_next_step,
    step_of_checkpoint,
)
from composable_logs.integrations._lightning_cli import keep_earlier_configs
from composable_logs.integrations._lightning_hooks import Hooks, logged_step
from composable_logs.integrations._summaries import Summaries
from composable_logs.manager.manager import LoggerManager

__all__ = ["LightningLogger"]


class LightningLogger(Logger):
    """A logger for `Trainer(logger=...)` or `Fabric(loggers=...)` that logs to `manager`.

    It keeps Lightning's own names and steps, and never closes the manager.
    Checkpoints go to `<run_dir>/checkpoints/` by default. Each one that a fit saves sets a mark,
    and `fit(ckpt_path=...)` takes the logs back to the one it loads.
    """

    def __init__(self, manager: LoggerManager) -> None:
        super().__init__()
        self.manager = manager
        self._hooks = Hooks(manager)

    @property
    def callback(self) -> Callback:
        """The callback that sets the marks. It adds itself to a Trainer.

        Only with `enable_autolog_hparams=False` must you give it in the Trainer's `callbacks`.
        """
        return self._hooks

    @property
    def experiment(self) -> Summaries:
        """An object with a `SummaryWriter`'s `add_*` calls, for text, images and other media."""
        keep_earlier_configs(self)
        return Summaries(self._log, self.manager.summary_writer)

    # Lightning puts checkpoints in <save_dir>/<name>/<version>/checkpoints.
    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str | None:
        return str(self.manager.run_dir) if self.manager.loggers else None

    @property
    def log_dir(self) -> str | None:
        return self.save_dir

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if step is not None and step == self._hooks.evaluation_batch():
            # On the training's axis, a mark would take these low steps for part of its past.
            self.manager.write(f"{DEFAULT_SCOPE}/batch", step, metrics)
        else:
            self._log(metrics, step)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self.manager.log_params(params)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Logs no graph. It is the one call by which a logger can reach its Trainer."""
        if not isinstance(trainer := getattr(model, "_trainer", None), Trainer):
            return
        self._hooks.follow(trainer)
        if self._hooks not in trainer.callbacks:  # type: ignore[attr-defined]
            trainer.callbacks = [self._hooks, *trainer.callbacks]  # type: ignore[attr-defined]
            loaded = trainer._checkpoint_connector._loaded_checkpoint
            self._hooks.on_load_checkpoint(trainer, model, loaded)
        self._hooks.note_what_is_loaded(trainer)

    def after_save_checkpoint(self, checkpoint_callback: ModelCheckpoint) -> None:
        if self._hooks.trainer is None:
            warn(
                "checkpoints set no marks, so a resumed run would start its logs again. With "
                "enable_autolog_hparams=False, give the Trainer callbacks=[logger.callback]"
            )

    def finalize(self, status: str) -> None:
        self.manager.flush()

    def _log(self, metrics: Mapping[str, Any], step: int | None) -> None:
        trainer = self._hooks.trainer
        own = logged_step(trainer) if trainer else 0
        if is_appending(self.manager) and step in (None, own):
            self._log_at_checkpoint(metrics)
        elif step is None and trainer is None:  # as under Fabric, which counts no steps
            log_at_next_step(self.manager, metrics)
        elif step is None or trainer is None or trainer.state.fn != TrainerFn.FITTING:
            self.manager.log(metrics, own if step is None else step)
        else:  # `self.log("step", ...)` may have chosen it, so it may say nothing of the progress
            log_as_of(self.manager, metrics, step, own)

    def _log_at_checkpoint(self, metrics: Mapping[str, Any]) -> None:
        """A Trainer that only evaluates counts from zero. The `epoch` that it adds is no result."""
        loaded = self._hooks.loaded
        results = {name: value for name, value in metrics.items() if name != "epoch"}
        self.manager.log(results, loaded.step if loaded else step_of_checkpoint(self.manager))
