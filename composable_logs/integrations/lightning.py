"""Lightning: `Trainer(logger=LightningLogger(manager))`."""

import os
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.trainer.states import TrainerFn

from composable_logs.core.errors import warn
from composable_logs.core.record import DEFAULT_SCOPE
from composable_logs.integrations._following import (
    Progress,
    is_appending,
    log_as_of,
    mark,
    mark_end,
    start_at,
    step_of_checkpoint,
)
from composable_logs.integrations._optimizers import settings_of, warn_of_old_rates
from composable_logs.integrations._summaries import Summaries
from composable_logs.manager.manager import LoggerManager

__all__ = ["LightningLogger"]

#: Our entry in Lightning's checkpoints.
_KEY = "composable_logs"


class LightningLogger(Logger):
    """Logs under Lightning's own names and steps, and never closes the manager.

    Checkpoints go to `<run_dir>/checkpoints/` by default. Each one that a `ModelCheckpoint` writes
    sets a mark, and `fit(ckpt_path=...)` takes the logs back to the one it loads.
    """

    def __init__(self, manager: LoggerManager) -> None:
        super().__init__()
        self.manager = manager
        self._hooks = _Hooks(manager)

    @property
    def callback(self) -> Callback:
        """It adds itself to a Trainer, unless that has `enable_autolog_hparams=False`."""
        return self._hooks

    @property
    def experiment(self) -> Summaries:
        """Has a `SummaryWriter`'s `add_{scalar,scalars,image,images,figure,histogram,text}`."""
        return Summaries(self._log)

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
        if (trainer := getattr(model, "_trainer", None)) is None:
            return
        self._hooks.trainer = trainer
        if self._hooks not in trainer.callbacks:
            trainer.callbacks = [self._hooks, *trainer.callbacks]
            loaded = trainer._checkpoint_connector._loaded_checkpoint
            self._hooks.on_load_checkpoint(trainer, model, loaded)
        self._hooks.note_what_is_loaded(trainer)

    def after_save_checkpoint(self, checkpoint_callback: ModelCheckpoint) -> None:
        if self._hooks.trainer is None:
            warn(
                "checkpoints set no marks, so a resumed run would start its logs again. With "
                "enable_autolog_hparams=False, give the Trainer callbacks=[logger.callback]"
            )
        elif not checkpoint_callback.save_weights_only:  # which no training can resume from
            path = os.fspath(checkpoint_callback._last_checkpoint_saved)
            mark(self.manager, _progress(self._hooks.trainer), path)

    def finalize(self, status: str) -> None:
        self.manager.flush()

    def _log(self, metrics: Mapping[str, Any], step: int | None) -> None:
        trainer = self._hooks.trainer
        own = _logged_step(trainer) if trainer else 0
        if is_appending(self.manager) and step in (None, own):
            self._log_at_checkpoint(metrics)
        elif step is None or trainer is None or trainer.state.fn != TrainerFn.FITTING:
            self.manager.log(metrics, own if step is None else step)
        else:  # `self.log("step", ...)` may have chosen it, so it may say nothing of the progress
            log_as_of(self.manager, metrics, step, own)

    def _log_at_checkpoint(self, metrics: Mapping[str, Any]) -> None:
        """A Trainer that only evaluates counts from zero. The `epoch` that it adds is no result."""
        loaded = self._hooks.loaded
        results = {name: value for name, value in metrics.items() if name != "epoch"}
        self.manager.log(results, loaded.step if loaded else step_of_checkpoint(self.manager))


class _Hooks(Callback):
    def __init__(self, manager: LoggerManager) -> None:
        self.trainer: Trainer | None = None
        #: Of the checkpoint that the Trainer has loaded for its present call, if it has.
        self.loaded: Progress | None = None
        self._manager = manager
        #: The dataloader whose batch has just been evaluated.
        self._evaluated: int | None = None
        #: The batches of each validation dataloader before the checkpoint that was loaded.
        self._validated: dict[int, int] = {}
        self._rates_are_checked = True

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.trainer, self._evaluated = trainer, None

    def note_what_is_loaded(self, trainer: Trainer) -> None:
        ours = trainer._checkpoint_connector._loaded_checkpoint.get(_KEY)
        self.loaded = Progress(*ours["progress"]) if ours else None

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # The checkpoint may be loaded though it never gets a mark: after a kill just behind the
        # write, or if no ModelCheckpoint wrote it. So the records go first.
        self._manager.flush()
        validated = {**_validated(trainer), **self._validated}
        checkpoint[_KEY] = {"progress": tuple(_progress(trainer)), "validated": validated}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == TrainerFn.FITTING and _KEY in checkpoint:
            start_at(self._manager, Progress(*checkpoint[_KEY]["progress"]))
            self._validated = checkpoint[_KEY]["validated"]

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning would number the validation batches of a resumed fit from zero again.
        if trainer.validating:
            _validated(trainer).update(self._validated)
            self._validated = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        start_at(self._manager, None)
        self._rates_are_checked = False

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._rates_are_checked:  # only now, as the module's own hooks come after ours
            return
        self._rates_are_checked = True
        groups = [
            g for optimizer in trainer.optimizers for g in settings_of(optimizer.param_groups)
        ]
        remedy = "For the new one, set it in the optimiser's groups in the module's on_train_start"
        warn_of_old_rates(self._manager, [group.get("lr") for group in groups], remedy)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        mark_end(self._manager, _progress(trainer))

    def evaluation_batch(self) -> int | None:
        """The step of an evaluation's `on_step` metrics, at the moment when they are logged."""
        loop = self.trainer and self.trainer._active_loop
        seen = getattr(loop, "_seen_batches_per_dataloader", None)
        return None if seen is None or self._evaluated is None else int(seen[self._evaluated])

    def _after_batch(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._evaluated = dataloader_idx

    def _move_on(self, *args: Any, **kwargs: Any) -> None:
        self._evaluated = None

    on_validation_batch_end = on_test_batch_end = _after_batch
    on_validation_batch_start = on_test_batch_start = _move_on
    on_validation_epoch_end = on_test_epoch_end = _move_on


def _validated(trainer: Trainer) -> dict[int, int]:
    return trainer.fit_loop.epoch_loop.val_loop._seen_batches_per_dataloader


def _logged_step(trainer: Trainer) -> int:
    """The step that Lightning gives to what it logs now, unless the module names another."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def _progress(trainer: Trainer) -> Progress:
    loop = trainer.fit_loop.epoch_loop
    batches = loop.batch_progress.total
    # Lightning's step moves on only once a batch and the validation after it are over.
    within = trainer.validating or batches.completed < batches.processed  # type: ignore[attr-defined]
    step = loop._batches_that_stepped - (0 if within and not loop._should_accumulate() else 1)
    epoch = trainer.fit_loop.epoch_progress.total.started  # type: ignore[attr-defined]
    return Progress(epoch, batches.processed, trainer.global_step, step)  # type: ignore[attr-defined]
