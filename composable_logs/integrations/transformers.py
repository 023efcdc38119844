"""transformers: `Trainer(callbacks=[TransformersCallback(manager)])`."""

import math
import os
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.integrations.integration_utils import rewrite_logs
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from composable_logs.integrations._following import (
    Progress,
    mark,
    mark_end,
    start_at,
    step_of_checkpoint,
)
from composable_logs.integrations._optimizers import settings_of, warn_of_old_rates
from composable_logs.manager.manager import LoggerManager

__all__ = ["TransformersCallback"]


class TransformersCallback(TrainerCallback):
    """Logs under the tags and steps of `report_to="tensorboard"`, and never closes the manager.

    Each save sets a mark, and `resume_from_checkpoint` takes the logs back to that checkpoint.
    """

    def __init__(self, manager: LoggerManager) -> None:
        self.manager = manager

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        start_at(self.manager, _progress(state) if state.global_step else None)
        params = {"training_args": args.to_dict()}  # type: ignore[no-untyped-call]
        if to_dict := getattr(getattr(kwargs.get("model"), "config", None), "to_diff_dict", None):
            params["model_config"] = to_dict()
        self.manager.log_params(params)
        groups = settings_of(getattr(kwargs.get("optimizer"), "param_groups", ()))
        remedy = (
            "For the new one, set lr and initial_lr in the optimizer's groups, and the base_lrs"
        )
        rates = [group.get("lr") for group in groups]
        warn_of_old_rates(self.manager, rates, f"{remedy} of the scheduler, in on_train_begin")

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        loaded_from = getattr(kwargs.get("model"), "name_or_path", None)
        step = state.global_step or step_of_checkpoint(self.manager, loaded_from)
        self.manager.log(rewrite_logs(kwargs.get("logs") or {}), step)  # type: ignore[no-untyped-call]
        self._flush_before_save(args, state, control)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        path = os.path.join(args.output_dir or "", f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")
        mark(self.manager, _progress(state), os.path.abspath(path) if os.path.isdir(path) else None)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        mark_end(self.manager, _progress(state))

    def _flush_before_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """`on_save` comes after the write, and a kill in between leaves a checkpoint to load."""
        if control.should_save or args.save_strategy == "best":
            self.manager.flush()

    on_step_end = on_epoch_end = _flush_before_save


def _progress(state: TrainerState) -> Progress:
    return Progress(math.ceil(state.epoch or 0), 0, state.global_step, state.global_step)
