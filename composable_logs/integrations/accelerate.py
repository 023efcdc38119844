"""accelerate: `Accelerator(log_with=tracker)`, and then `tracker.attach(accelerator)`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

from accelerate import Accelerator, DistributedType
from accelerate.tracking import GeneralTracker

from composable_logs.attempt.appending import CANNOT_SAVE
from composable_logs.core.errors import ConfigError, LoggingError, Warnings
from composable_logs.core.gate import stream_key
from composable_logs.core.options import PathText
from composable_logs.core.record import DEFAULT_AXIS, DEFAULT_SCOPE, as_step
from composable_logs.core.tensors import is_tensor
from composable_logs.integrations import _accelerate_folders as folders
from composable_logs.integrations._accelerate_folders import Note, Receipts
from composable_logs.integrations._accelerate_steps import Steps
from composable_logs.integrations._following import (
    Progress,
    is_appending,
    is_first_training,
    log_as_of,
    mark,
    mark_end,
    start_at,
    step_of_checkpoint,
)
from composable_logs.integrations._optimizers import starting_rates, warn_of_old_rates
from composable_logs.integrations._summaries import Summaries, image
from composable_logs.manager.manager import LoggerManager

__all__ = ["AccelerateTracker"]

_SHARDED = DistributedType.FSDP, DistributedType.DEEPSPEED, DistributedType.MEGATRON_LM


@dataclass
class _WayBack:
    """A rewind that waits for training to begin, since the loop may only evaluate."""

    #: None for the very start.
    to: Note | None
    #: What has been logged meanwhile, which is logged again after the rewind.
    logged: list[tuple[Any, int | None]] = field(default_factory=list)


class AccelerateTracker(GeneralTracker):  # type: ignore[misc]
    """An accelerate tracker that logs to `manager` under the loop's own names and steps.

    Give it as `Accelerator(log_with=tracker)`, and then call `tracker.attach(accelerator)`. From
    then on the accelerator's `save_state` sets a mark, and training after its `load_state` takes
    the logs back to that checkpoint. It never closes the manager.
    """

    name = "composable_logs"
    requires_logging_directory = False

    def __init__(self, manager: LoggerManager) -> None:
        super().__init__()
        self.manager = manager
        self._accelerator: Any = None
        self._warnings = Warnings()
        self._steps = Steps(restored := manager._mark(), self._step_after_the_highest())
        self._way_back: _WayBack | None = None
        #: Whether the accelerator's `backward` has been called: ever, and since a save or a load.
        self._has_trained = self._has_unsaved_training = False
        self._has_loaded = False
        #: The checkpoint that was last saved or loaded.
        self._folder: PathText | None = None
        self._receipts: Receipts | None = None
        #: The checkpoint that was loaded under `append_to`.
        self._evaluated: Note | None = None
        # A mark with no step is not ours, and the loop restores that checkpoint by other means.
        self._must_be_loaded = restored is not None and restored.step is not None

    def attach(self, accelerator: Accelerator) -> None:
        """Wrap this accelerator's `save_state`, `load_state` and `backward`. Every rank calls it.

        accelerate does not tell a tracker of its accelerator, and has no hook after a save.
        """
        if self not in accelerator.log_with:
            raise ConfigError("the accelerator lacks this tracker: Accelerator(log_with=tracker)")
        if self._accelerator is not None:
            raise ConfigError("the tracker is attached already. Make one for each accelerator")
        self._accelerator, run = accelerator, self.manager._open().run
        is_unused = is_first_training(self.manager) and not is_appending(self.manager)
        if self._must_be_loaded and is_unused and run and run.has_a_past:
            self._way_back = _WayBack(None)
            self.manager._mark(consulted=True)  # so the loop need not call restore_data()
        accelerator.register_save_state_pre_hook(lambda _, __, folder: self._begin_saving(folder))
        wrappers = {"save_state": self._save, "load_state": self._load, "backward": self._backward}
        for name, wrapper in wrappers.items():
            own = getattr(accelerator, name)
            setattr(accelerator, name, update_wrapper(partial(wrapper, own), own))

    # What accelerate calls, on the main process

    @property
    def tracker(self) -> Summaries:
        """An object with a `SummaryWriter`'s `add_*` calls, for text, images and other media."""
        return Summaries(self.log, self.manager.summary_writer)

    def store_init_configuration(self, values: Any) -> None:
        """Add the `config` of `init_trackers` to the run's params."""
        self.manager.log_params(values)

    def log(self, values: Any, step: int | None = None) -> None:
        """Log a mapping of values. With no step, it takes the one after the highest so far."""
        if self._accelerator is None:
            self._warnings.once(
                "save_state sets no marks, so a resumed run would start its logs again. Call "
                "tracker.attach(accelerator) on every rank"
            )
        if is_appending(self.manager):
            self.manager.log(values, self._evaluated_step() if step is None else step)
            return
        at = self._steps.next_step if step is None else as_step(step)
        log_as_of(self.manager, values, at, self._steps.place(at))
        if self._way_back:
            self._way_back.logged.append((_as_it_is_now(values), step))

    def log_images(
        self, values: Mapping[str, Any], step: int | None = None, *, dataformats: str = "NCHW"
    ) -> None:
        """Log batches of images by name, each laid side by side. `dataformats` orders the axes."""
        self.log({name: image(batch, dataformats) for name, batch in values.items()}, step)

    def finish(self) -> None:
        """Mark the end of any training since the last checkpoint, and flush."""
        if self._has_unsaved_training and not is_appending(self.manager):
            mark_end(self.manager, _progress(note := self._steps.next_note()))
            self._steps.saved(note)
            self._has_unsaved_training = False
        self.manager.flush()

    # Training

    def _backward(self, backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self._has_unsaved_training:
            self._begin_training()
            self._has_trained = self._has_unsaved_training = True
        return backward(*args, **kwargs)

    def _begin_training(self) -> None:
        if way_back := self._way_back:
            self._go_back(way_back.to)
            for values, step in way_back.logged:
                self.log(values, step)
        self._steps.training_goes_on()
        # The run may hold a record that was logged just after the checkpoint.
        self._steps.next_step = max(self._steps.next_step, self._step_after_the_highest())
        if self._has_loaded and not is_appending(self.manager):
            self._has_loaded = False
            remedy = "For the new one, set it in the optimiser's groups after load_state"
            warn_of_old_rates(self.manager, starting_rates(self._accelerator._optimizers), remedy)

    def _go_back(self, to: Note | None) -> None:
        start_at(self.manager, _progress(to) if to else None)
        self._steps, self._way_back = Steps.at(to) if to else Steps(), None

    def _step_after_the_highest(self) -> int:
        streams = self.manager._open().recorder.pipeline.streams.by_key
        stream = streams.get(stream_key(DEFAULT_SCOPE, DEFAULT_AXIS, "interval"))
        return int(max(stream.top, -1)) + 1 if stream else 0

    def _evaluated_step(self) -> int:
        return self._evaluated.step if self._evaluated else step_of_checkpoint(self.manager)

    # Loading

    def _load(
        self, load: Callable[..., Any], input_dir: PathText | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        # accelerate would take the folder with the highest number, which a kill may have cut short.
        folder = input_dir or self.manager.checkpoint_path or self._folder or self._newest_folder()
        note = folders.read_note(Path(folder).expanduser()) if folder else None
        result = load(folder, *args, **kwargs)
        # After an earlier load, the loop may have logged that checkpoint's results.
        is_resuming = not (self._has_trained or self._has_loaded)
        self._folder, self._has_loaded, self._has_unsaved_training = folder, True, False
        if is_appending(self.manager):
            self._evaluated = note
        elif note and is_resuming and note.number >= self._steps.number:
            self._go_back(note)
        elif note:
            self._way_back = _WayBack(note)
        return result

    def _newest_folder(self) -> Path | None:
        home = self._automatic_home()
        return [None, *folders.numbered(home).values()][-1] if home else None

    # Saving

    def _save(
        self, save: Callable[..., Any], output_dir: PathText | None = None, *args: Any, **more: Any
    ) -> Any:
        if is_appending(self.manager):
            raise LoggingError(CANNOT_SAVE)
        accelerator, home = self._accelerator, self._automatic_home()
        if accelerator.is_main_process and self not in accelerator.trackers:
            self._warnings.once("accelerator.log does nothing until init_trackers is called")
        if not self._has_trained:  # a loop may call its loss's own `backward`
            self._begin_training()
        # A checkpoint may be loaded though a kill has kept it from its mark, so records go first.
        self.manager.flush()
        project = accelerator.project_configuration
        if home:  # accelerate counts from 0 at each launch, and stops at a name that is taken
            project.iteration = max([project.iteration, *(n + 1 for n in folders.numbered(home))])
        elif output_dir:  # a sharded model is written before the hook is called
            self._begin_saving(output_dir)
        # accelerate deletes before it writes, which could leave a kill no whole checkpoint.
        limit, project.total_limit = project.total_limit, None
        try:
            result = save(output_dir, *args, **more)
        finally:
            project.total_limit = limit
        folder, note = Path(os.path.abspath(result)), self._steps.next_note()
        self._wait_for_the_other_ranks(folder)
        if self._writes_notes():
            folders.complete(folder, note)
        mark(self.manager, _progress(note), str(folder))
        self._steps.saved(note)
        self._folder, self._has_unsaved_training = folder, False
        if home and limit is not None and accelerator.is_main_process:
            folders.prune(home, max(limit, 1))
        return result

    def _begin_saving(self, folder: PathText) -> None:
        if self._writes_notes():
            folders.begin(Path(os.path.abspath(folder)))

    def _writes_notes(self) -> bool:
        accelerator = self._accelerator
        on_each_node = accelerator.project_configuration.save_on_each_node
        return bool(
            accelerator.is_local_main_process if on_each_node else accelerator.is_main_process
        )

    def _wait_for_the_other_ranks(self, folder: Path) -> None:
        accelerator = self._accelerator
        if accelerator.num_processes == 1 or not self.manager.loggers:
            return
        self._receipts = self._receipts or Receipts(self.manager.run_dir, accelerator.num_processes)
        if accelerator.is_main_process:
            self._receipts.collect(folder, is_sharded=accelerator.distributed_type in _SHARDED)
        else:
            self._receipts.give(folder, accelerator.process_index)

    def _automatic_home(self) -> Path | None:
        project = self._accelerator.project_configuration
        return (
            Path(project.project_dir, "checkpoints")
            if project.automatic_checkpoint_naming
            else None
        )


def _progress(note: Note) -> Progress:
    """The ranks agree on the number. Only the main process learns of steps."""
    return Progress(note.number, 0, 0, note.step)


def _as_it_is_now(values: Any) -> Any:
    """The loop may change its dict, or add to a tensor in place."""
    if isinstance(values, Mapping):
        return {name: _as_it_is_now(value) for name, value in values.items()}
    return values.detach().clone() if is_tensor(values) else values
