"""transformers: `Trainer(callbacks=[TransformersCallback(manager)])`."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.integrations.integration_utils import rewrite_logs
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from composable_logs.core.mark import Mark
from composable_logs.core.record import DEFAULT_SCOPE
from composable_logs.integrations._following import (
    Progress,
    go_back,
    have_at_hand,
    mark,
    mark_end,
    note_early_stop,
    repeat_mark,
    start_at,
    step_of_checkpoint,
)
from composable_logs.integrations._optimizers import starting_rates, warn_of_old_rates
from composable_logs.manager.manager import LoggerManager

__all__ = ["TransformersCallback"]

#: How many trials of `hyperparameter_search` each manager has had.
_trials: WeakKeyDictionary[LoggerManager, int] = WeakKeyDictionary()


class _Try(NamedTuple):
    """A training under `auto_find_batch_size`, which starts again if it runs out of memory."""

    batch_size: int
    trial: Any
    beginning: Mark | None


class TransformersCallback(TrainerCallback):
    """A callback for `Trainer(callbacks=[...])` that logs to `manager`, and never closes it.

    The names and steps are those of `report_to="tensorboard"`, and the training arguments and the
    model's config become params. Each save sets a mark, and `resume_from_checkpoint` takes the
    logs back to that checkpoint. Each trial of a search has a scope of its own.
    """

    def __init__(self, manager: LoggerManager) -> None:
        self.manager = manager
        self._try: _Try | None = None
        #: The scope of the last trial.
        self._trial = DEFAULT_SCOPE
        #: When each checkpoint that is known was written, by its folder.
        self._written: dict[Path, int | None] = {}
        self._was_pre_empted = False

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        is_restart = self._follow_start(args, state)
        self._was_pre_empted = False
        if best := state.best_global_step:  # `best_model_checkpoint` may name an older output_dir
            have_at_hand(
                self.manager, Path(args.output_dir or "", f"{PREFIX_CHECKPOINT_DIR}-{best}")
            )
        if args.enable_jit_checkpoint:
            folders = _folder(args, state).parent.glob(f"{PREFIX_CHECKPOINT_DIR}-*")
            self._written = {folder: _written_at(folder, args) for folder in folders}
        if not state.is_hyper_param_search:
            self._log_params(args, kwargs.get("model"), kwargs.get("optimizer"))
        elif not is_restart:
            number = _trials.get(self.manager, 0)
            self._trial, _trials[self.manager] = f"trial{number}", number + 1
            name = {"trial_name": state.trial_name} if state.trial_name else {}
            self.manager.log_params({self._trial: {**(state.trial_params or {}), **name}})

    def _follow_start(self, args: TrainingArguments, state: TrainerState) -> bool:
        """Returns whether it is the last training over again, with smaller batches."""
        size, last, self._try = state.train_batch_size or 0, self._try, None
        if state.global_step:
            start_at(self.manager, _progress(state))
        elif last and size < last.batch_size and state.trial_params == last.trial:
            go_back(self.manager, last.beginning)
            self._try = last._replace(batch_size=size)
            return True
        else:
            start_at(self.manager, None)
            if args.auto_find_batch_size:
                self._try = _Try(size, state.trial_params, repeat_mark(self.manager))
        return False

    def _log_params(self, args: TrainingArguments, model: Any, optimizer: Any) -> None:
        params = {"training_args": args.to_dict()}  # type: ignore[no-untyped-call]
        if to_dict := getattr(getattr(model, "config", None), "to_diff_dict", None):
            params["model_config"] = to_dict()
        self.manager.log_params(params)
        remedy = (
            "For the new one, set lr and initial_lr in the optimizer's groups, and the base_lrs "
            "of the scheduler, in on_train_begin"
        )
        warn_of_old_rates(self.manager, starting_rates([optimizer]), remedy)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        loaded_from = getattr(kwargs.get("model"), "name_or_path", None)
        step = state.global_step or step_of_checkpoint(self.manager, loaded_from)
        scope = self._trial if state.is_hyper_param_search else DEFAULT_SCOPE
        self.manager.log(rewrite_logs(kwargs.get("logs") or {}), step, scope)  # type: ignore[no-untyped-call]
        self._flush_before_save(args, control)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.is_hyper_param_search:  # the run cannot go on from one trial's checkpoint
            return
        folder = _folder(args, state)
        self._written[folder] = _written_at(folder, args)
        may_come = not args.should_save  # this rank can be ahead of the one that writes
        mark(self.manager, _progress(state), str(folder) if may_come or folder.is_dir() else None)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._try = None
        note_early_stop(self.manager, self._was_pre_empted and state.global_step < state.max_steps)
        if state.is_hyper_param_search:
            repeat_mark(self.manager)
        else:
            mark_end(self.manager, _progress(state))

    def _look_for_jit_checkpoint(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """After SIGTERM, a callback before this one saves and asks to stop, with no `on_save`."""
        if args.enable_jit_checkpoint and control.should_training_stop:
            folder = _folder(args, state)
            if _written_at(folder, args) not in (None, self._written.get(folder)):
                self._was_pre_empted = True
                self.on_save(args, state, control)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._look_for_jit_checkpoint(args, state, control)
        self._flush_before_save(args, control)

    on_step_begin = on_pre_optimizer_step = _look_for_jit_checkpoint
    on_epoch_end = on_step_end

    def _flush_before_save(self, args: TrainingArguments, control: TrainerControl) -> None:
        """`on_save` comes after the write, and a kill in between leaves a checkpoint to load."""
        if control.should_save or args.save_strategy == "best":
            self.manager.flush()


def _folder(args: TrainingArguments, state: TrainerState) -> Path:
    name = f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}"
    return Path(os.path.abspath(args.output_dir or ""), name)


def _written_at(folder: Path, args: TrainingArguments) -> int | None:
    """The time of the last file that this rank writes into a checkpoint, if it is there."""
    name = "trainer_state.json" if args.should_save else f"rng_state_{args.process_index}.pth"
    return (folder / name).stat().st_mtime_ns if (folder / name).is_file() else None


def _progress(state: TrainerState) -> Progress:
    return Progress(math.ceil(state.epoch or 0), 0, state.global_step, state.global_step)
