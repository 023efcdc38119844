"""Following a Lightning Trainer: where it stands, what it saves and what it loads."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus

from composable_logs.core.mark import Mark
from composable_logs.integrations._following import (
    Progress,
    carries_on_after_a_kill,
    every_rank_writes,
    have_at_hand,
    is_closed,
    mark,
    mark_end,
    repeats_a_finished_job,
    restored_mark,
    start_at,
)
from composable_logs.integrations._optimizers import starting_rates, warn_of_old_rates
from composable_logs.manager.manager import LoggerManager

#: Our entry in Lightning's checkpoints.
_KEY = "composable_logs"
#: How the files begin in which the Tuner keeps the model during a search.
_TUNER_FILES = (".lr_find_", ".scale_batch_size_")


class Hooks(Callback):
    """The callback of a `LightningLogger`. It sets marks, and takes the logs back to them."""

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
        #: The global step of the checkpoint that a fit has last saved or loaded.
        self._checkpointed: int | None = None
        #: Whether the present fit has loaded a checkpoint.
        self._is_resumed = False
        self._followed: WeakSet[Trainer] = WeakSet()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.follow(trainer)
        self._evaluated, self._is_resumed = None, False

    def follow(self, trainer: Trainer) -> None:
        """Wrap its `save_checkpoint`, as no hook is told a save's path or when it has ended."""
        self.trainer = trainer
        if trainer not in self._followed:
            self._followed.add(trainer)
            trainer.save_checkpoint = partial(self._save, trainer, trainer.save_checkpoint)  # type: ignore[method-assign]

    def _save(
        self,
        trainer: Trainer,
        save: Callable[..., None],
        filepath: str | os.PathLike[str],
        weights_only: bool | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        save(filepath, weights_only, *args, **kwargs)
        path = os.fspath(filepath)
        if weights_only or _is_the_tuners(path) or not self._is_progress(trainer):
            return
        self._checkpointed = trainer.global_step
        mark(self._manager, _progress(trainer), path if "://" in path else os.path.abspath(path))
        if every_rank_writes(self._manager):
            # Rank 0 deletes the old checkpoint next, so every rank must hold the new one's mark.
            trainer.strategy.barrier()

    def _is_progress(self, trainer: Trainer) -> bool:
        """Whether a save is a place to resume from. A copy that is made after the fit is not."""
        if trainer.state.fn != TrainerFn.FITTING or is_closed(self._manager):
            return False
        has_ended = trainer.state.status == TrainerStatus.FINISHED
        return trainer.global_step != self._checkpointed if has_ended else True

    def note_what_is_loaded(self, trainer: Trainer) -> None:
        ours = trainer._checkpoint_connector._loaded_checkpoint.get(_KEY)
        self.loaded = Progress(*ours["progress"]) if ours else None

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # The checkpoint may be loaded though it never gets a mark, after a kill just behind the
        # write. So the records go first.
        self._manager.flush()
        validated = {**_validated(trainer), **self._validated}
        checkpoint[_KEY] = {"progress": tuple(_progress(trainer)), "validated": validated}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        is_resume = trainer.state.fn == TrainerFn.FITTING and not _is_the_tuners(trainer.ckpt_path)
        if is_resume and _KEY in checkpoint:
            self._checkpointed, self._is_resumed = checkpoint["global_step"], True
            start_at(self._manager, Progress(*checkpoint[_KEY]["progress"]))
            self._validated = checkpoint[_KEY]["validated"]
            self._stop_if_done(trainer, checkpoint)

    def _stop_if_done(self, trainer: Trainer, checkpoint: dict[str, Any]) -> None:
        """Keep a fit that had ended from training again.

        Lightning forgets an early stop, and its last checkpoint may only be its best. The ranks
        agree on the answer, as only rank 0 knows how the run had ended.
        """
        manager, stops = self._manager, _epochs_of_early_stops(checkpoint)
        if stops or _fit_had_ended_after(checkpoint, trainer, restored_mark(manager)):
            last_epoch = Progress(*checkpoint[_KEY]["progress"]).epoch - 1
            was_killed_since = last_epoch in stops and carries_on_after_a_kill(manager)
            is_done = was_killed_since or repeats_a_finished_job(manager)
            trainer.should_stop = trainer.strategy.reduce_boolean_decision(is_done, all=False)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning would number the validation batches of a resumed fit from zero again.
        if trainer.validating:
            _validated(trainer).update(self._validated)
            self._validated = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_resumed and self._checkpointed and not trainer.global_step:
            # A finder among the callbacks has made Lightning drop the checkpoint's counters.
            start_at(self._manager, _progress(trainer))
            self._validated = {}
        start_at(self._manager, None)
        self._rates_are_checked = False

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._rates_are_checked:  # only now, as the module's own hooks come after ours
            return
        self._rates_are_checked = True
        remedy = "For the new one, set it in the optimiser's groups in the module's on_train_start"
        warn_of_old_rates(self._manager, starting_rates(trainer.optimizers), remedy)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        mark_end(self._manager, _progress(trainer))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for callback in trainer.checkpoint_callbacks:
            have_at_hand(self._manager, getattr(callback, "best_model_path", None))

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


def _epochs_of_early_stops(checkpoint: dict[str, Any]) -> set[int]:
    states = [one for one in checkpoint.get("callbacks", {}).values() if isinstance(one, dict)]
    return {state["stopped_epoch"] for state in states if state.get("stopped_epoch")}


def _fit_had_ended_after(checkpoint: dict[str, Any], trainer: Trainer, end: Mark | None) -> bool:
    """Whether the fit went on past the checkpoint to its `end`, by early stopping or a limit."""
    if end is None or end.gradient_step <= checkpoint["global_step"]:
        return False
    limits = (trainer.max_epochs or -1, end.epoch), (trainer.max_steps, end.gradient_step)
    return bool(trainer.early_stopping_callbacks) or any(0 <= most <= n for most, n in limits)


def _is_the_tuners(path: str | os.PathLike[str] | None) -> bool:
    return os.path.basename(path or "").startswith(_TUNER_FILES)


def _validated(trainer: Trainer) -> dict[int, int]:
    return trainer.fit_loop.epoch_loop.val_loop._seen_batches_per_dataloader


def logged_step(trainer: Trainer) -> int:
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
