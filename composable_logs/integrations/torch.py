"""For a training loop of your own: statistics of a module, and checkpoints."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from composable_logs.core.errors import ConfigError, LoggingError, announce, suggest
from composable_logs.core.mark import NO_STATE, Counters, as_counters
from composable_logs.core.options import PathText
from composable_logs.integrations import _single_file, _states
from composable_logs.integrations._as_built import AsBuilt
from composable_logs.integrations._checkpoints import CheckpointFiles, Mode, restored_file
from composable_logs.integrations._following import is_appending
from composable_logs.integrations._handover import Collector, Giver, side_of
from composable_logs.integrations._layouts import Layout, refuse_fsdp1
from composable_logs.integrations._roll_call import in_a_group
from composable_logs.integrations._single_file import FileReader
from composable_logs.integrations._statistics import statistics_of
from composable_logs.manager.manager import LoggerManager
from composable_logs.run.launch import Launch

__all__ = ["Checkpointer", "watch"]


def watch(
    manager: LoggerManager,
    module: torch.nn.Module,
    gradient_step: int,
    interval: int = 100,
    *,
    histograms: bool = False,
    scope: str = "watch",
) -> None:
    """Log statistics of each parameter and its gradient, if the step is a multiple of `interval`.

    Call it between `backward()` and `zero_grad()`. The series are
    `<scope>/{weights,gradients}/<parameter>/{mean,std,min,max,norm}`, at `gradient_step`. With
    `histograms`, there is also `.../histogram`. For a sharded module, every rank has to call it.
    """
    if interval < 1:
        raise ConfigError(f"watch's interval must be 1 or more, not {interval!r}")
    if gradient_step % interval:
        return
    tensors = {}
    for name, parameter in module.named_parameters():
        if torch.nn.parameter.is_lazy(parameter) or not parameter.numel():
            continue
        for kind, tensor in (("weights", parameter), ("gradients", parameter.grad)):
            if tensor is not None:
                tensors[f"{kind}/{name}"] = tensor.detach()
    data = statistics_of(tensors, manager, scope, int(gradient_step), histograms=histograms)
    manager.write(f"{scope}/gradient_step", gradient_step, data)


class Checkpointer:
    """The checkpoints of a torch loop: objects and each rank's random state, in step with the logs.

    `objects` are by name, and each has `state_dict` and `load_state_dict` or is a
    `torch.Generator`. A checkpoint is written whole or not at all, into `<run_dir>/checkpoints/`
    or `<root_dir>/<run name>/`. It is a file that rank 0 writes, or, if an object is sharded, a
    directory that all ranks write.

    The last `keep` checkpoints stay, and None keeps all. `best` names a logged metric, such as
    `"test/accuracy"`: the checkpoint at which that was highest stays too, or lowest with
    `mode="min"`.
    """

    def __init__(
        self,
        manager: LoggerManager,
        objects: Mapping[str, Any],
        *,
        keep: int | None = 3,
        root_dir: PathText | None = None,
        best: str | None = None,
        mode: Mode = "max",
    ) -> None:
        for name, item in objects.items():
            if not isinstance(item, torch.Generator) and not hasattr(item, "load_state_dict"):
                raise ConfigError(f"{name!r} cannot be checkpointed: it has no load_state_dict")
            refuse_fsdp1(name, item)
        self._manager, self._objects = manager, dict(objects)
        self._files = CheckpointFiles(manager, ".pt", keep, root_dir, best, mode)
        self._as_built = AsBuilt(self._objects)

    @property
    def best_path(self) -> str | None:
        """The path of the best checkpoint so far; None if none has a value of the metric."""
        return self._files.best_path()

    def save(self, epoch: int, env_step: int, gradient_step: int) -> None:
        """Write a checkpoint at these counters and mark it in the logs, if `save_interval` allows.

        It is the manager's `save_data`, with `write` as its function. Call it on every rank.
        """
        self._manager.save_data(epoch, env_step, gradient_step, self.write)

    def write(self, epoch: int, env_step: int, gradient_step: int) -> str | None:
        """Write a checkpoint with no mark, and return its path; None if there is no run to hold it.

        Give this as `save_checkpoint_fn` to a trainer that calls `save_data` itself.
        """
        counters = as_counters(epoch, env_step, gradient_step)
        if (path := self._files.path_for(counters)) is None:
            return None
        if _are_sharded(self._objects):
            return self._write_directory(counters, path)
        side, label, others = side_of(self._manager), sorted(map(str, self._objects)), {}
        if isinstance(side, Giver):
            side.give(label, counters, _single_file.part_of_a_rank(self._objects))
        elif side:
            others = side.collect(label, counters)
        return self._files.write(
            counters, lambda file: _single_file.write(self._state(), others, file)
        )

    def restore(
        self, *, only: Collection[str] | None = None, keep_settings: bool = False
    ) -> Counters:
        """Load the checkpoint that the run resumes from, and return its epoch, env step and
        gradient step. A new run loads nothing, and gets three zeros.

        `only` names the objects to load. With `keep_settings`, a setting such as `lr` that an
        optimiser or a scheduler was built with wins over the checkpoint's, if it was another then.

        It runs no code from the checkpoint. For sharded objects, every rank has to call it.
        """
        names = [only] if isinstance(only, str) else list(self._objects if only is None else only)
        for name in set(names) - self._objects.keys():
            raise ConfigError(f"only has {name!r}. {suggest(name, self._objects)}")
        counters = self._manager.restore_data()
        path = restored_file(self._manager)
        chosen = {name: item for name, item in self._objects.items() if name in names}
        if _are_sharded(chosen):
            from composable_logs.integrations._sharded import meet_to_restore

            meet_to_restore(path)
        if path is None:
            if counters != NO_STATE:
                raise LoggingError(f"the run's mark at epoch {counters[0]} names no checkpoint")
            return counters
        self._load(path, chosen, keep_settings)
        return counters

    def _load(self, path: Path, chosen: Mapping[str, Any], keep_settings: bool) -> None:
        rank = Launch.detect().rank
        if path.is_dir():
            from composable_logs.integrations._sharded import DirectoryReader

            rank = torch.distributed.get_rank() if in_a_group() else rank
            reader: FileReader | DirectoryReader = DirectoryReader(path, rank)
        else:
            reader = FileReader(path, rank)
        saved, own = reader.saved, reader.own
        if missing := chosen.keys() - saved["objects"].keys():
            raise LoggingError(f"{path} has no {', '.join(map(repr, sorted(missing)))}")
        # Before they are loaded, as tianshou takes its optimisers out of the state.
        optimizing = [name for name in chosen if _has_optimizer_state(saved["objects"][name])]
        for name, item in chosen.items():
            if not isinstance(item, torch.Generator):
                item.load_state_dict(reader.state(name, Layout(item)))
            elif own and name in own["objects"]:
                item.set_state(own["objects"][name])
        if own:
            _states.set_random_state(own["random"])
        if not is_appending(self._manager):
            if not own:
                announce(f"{path} has no random state of rank {rank}, which keeps its own")
            elif "ranks" in saved and isinstance(side := side_of(self._manager), Collector):
                side.expect(saved["ranks"])
        run = self._manager._open().run
        has_changed = bool(run and run.changed_params())
        self._as_built.settle(saved, optimizing, keep=keep_settings, params_changed=has_changed)

    def _state(self) -> dict[str, Any]:
        """All that this rank has to save."""
        objects = {
            name: item.get_state() if isinstance(item, torch.Generator) else item.state_dict()
            for name, item in self._objects.items()
        }
        return {"objects": objects, "random": _states.random_state(), **self._as_built.state()}

    def _write_directory(self, counters: Counters, file: Path) -> str:
        from composable_logs.integrations import _sharded  # torch takes a second to import its part

        _sharded.meet_to_save(counters)
        draft = _sharded.on_rank_0(partial(self._files.begin_directory, file))
        _sharded.write(draft, self._state)
        return str(_sharded.on_rank_0(partial(self._files.finish_directory, draft)))


def _are_sharded(objects: Mapping[str, Any]) -> bool:
    return any(Layout(item).is_sharded for item in objects.values())


def _has_optimizer_state(state: Any) -> bool:
    """An object may refer to an optimiser that it does not save, as a scheduler does."""
    if isinstance(state, Mapping):
        return "param_groups" in state or any(map(_has_optimizer_state, state.values()))
    return isinstance(state, list | tuple) and any(map(_has_optimizer_state, state))
