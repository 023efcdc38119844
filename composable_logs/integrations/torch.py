"""For a training loop of your own: statistics of a module, and checkpoints."""

import random
from collections.abc import Collection, Mapping
from typing import Any, BinaryIO

import numpy as np
import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from composable_logs.core.errors import ConfigError, LoggingError, suggest, warn
from composable_logs.core.mark import NO_STATE, Counters
from composable_logs.core.media import Histogram
from composable_logs.core.options import PathText
from composable_logs.integrations import _optimizers
from composable_logs.integrations._checkpoints import CheckpointFiles, Mode, restored_file
from composable_logs.manager.manager import LoggerManager
from composable_logs.run.ranks import Launch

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
    `<scope>/{weights,gradients}/<parameter>/{mean,std,min,max,norm}`, and `.../histogram`.
    """
    if interval < 1:
        raise ConfigError(f"watch's interval must be 1 or more, not {interval!r}")
    if gradient_step % interval:
        return
    data: dict[str, Any] = {}
    for name, parameter in module.named_parameters():
        if torch.nn.parameter.is_lazy(parameter) or not parameter.numel():
            continue
        for kind, tensor in (("weights", parameter), ("gradients", parameter.grad)):
            if tensor is not None:
                data[f"{kind}/{name}"] = _statistics(tensor.detach().to_dense(), histograms)
    manager.write(f"{scope}/gradient_step", gradient_step, data)


def _statistics(tensor: torch.Tensor, histogram: bool) -> dict[str, Any]:
    """As tensors, which the manager fetches from a device in one transfer."""
    values = tensor.abs() if tensor.is_complex() else tensor
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    return {
        "mean": values.mean(),
        "std": values.std(correction=0),
        "min": values.min(),
        "max": values.max(),
        "norm": torch.linalg.vector_norm(values),
        "histogram": Histogram(values) if histogram else None,
    }


class Checkpointer:
    """Saves and restores objects and the global random state, in step with the logs.

    `objects` are by name, and each has `state_dict` and `load_state_dict` or is a
    `torch.Generator`. A file is written whole or not at all, by rank 0 alone, into
    `<run_dir>/checkpoints/` or `<root_dir>/<run name>/`. The last `keep` stay; None keeps all.
    With `best`, a logged metric, so does the one at which that was at its `mode`.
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
        self._manager, self._objects = manager, dict(objects)
        self._files = CheckpointFiles(manager, ".pt", keep, root_dir, best, mode)
        #: The settings that the optimisers were built with, before any checkpoint replaces them.
        self._as_built = {
            name: _optimizers.settings_of(_groups_in(item)) for name, item in objects.items()
        }

    @property
    def best_path(self) -> str | None:
        """The checkpoint that is the best so far; None if none has a value of the metric."""
        return self._files.best_path()

    def save(self, epoch: int, env_step: int, gradient_step: int) -> None:
        """The manager's `save_data`, with a checkpoint."""
        self._manager.save_data(epoch, env_step, gradient_step, self.write)

    def write(self, epoch: int, env_step: int, gradient_step: int) -> str | None:
        """A `save_checkpoint_fn`, for a trainer that calls `save_data` itself."""
        return self._files.write((epoch, env_step, gradient_step), self._dump)

    def restore(
        self, *, only: Collection[str] | None = None, keep_settings: bool = False
    ) -> Counters:
        """The manager's `restore_data`, with that checkpoint loaded if there is one.

        `only` names the objects to load. With `keep_settings`, a setting such as `lr` that an
        optimiser was built with wins over the checkpoint's, if it was another then.

        It runs no code from the file. Ranks other than 0 keep their own random state.
        """
        names = [only] if isinstance(only, str) else list(self._objects if only is None else only)
        for name in set(names) - self._objects.keys():
            raise ConfigError(f"only has {name!r}. {suggest(name, self._objects)}")
        counters = self._manager.restore_data()
        if (path := restored_file(self._manager)) is None:
            if counters != NO_STATE:
                raise LoggingError(f"the run's mark at epoch {counters[0]} names no checkpoint")
            return counters
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if missing := set(names) - saved["objects"].keys():
            raise LoggingError(f"{path} has no {', '.join(map(repr, sorted(missing)))}")
        is_writer = Launch.detect().rank == 0
        chosen = {name: item for name, item in self._objects.items() if name in names}
        # Before they are loaded, as tianshou takes its optimisers out of the state.
        optimizing = [name for name in chosen if _has_optimizer_state(saved["objects"][name])]
        for name, item in chosen.items():
            if not isinstance(item, torch.Generator):
                item.load_state_dict(saved["objects"][name])
            elif is_writer:
                item.set_state(saved["objects"][name])
        if is_writer:
            _set_random_state(saved["random"])
        for name in optimizing:
            self._settle_settings(name, saved.get("as_built", {}).get(name), keep_settings)
        return counters

    def _settle_settings(self, name: str, then: _optimizers.Settings | None, keep: bool) -> None:
        """`then` is how the object's optimisers had been built when the checkpoint was saved."""
        run, groups = self._manager._open().run, _groups_in(self._objects[name])
        if then is None:  # an older file, in which the loop may have moved the rate
            then = _optimizers.settings_of(groups) if run and run.changed_params() else []
        changes = list(_optimizers.changes(then, self._as_built[name]))
        if changes and keep:
            for number, *change in changes:
                _optimizers.apply_change(groups[number], *change)
            for scheduler in _optimizers.found_in([*self._objects.values()], LRScheduler):
                _optimizers.follow_optimizer(scheduler)
        elif changes:
            self._as_built[name], (_, key, old, new) = then, changes[0]
            warn(
                f"{name!r} was built with {key}={new}, and goes on with the checkpoint's {old}. "
                "For the new value, call restore(keep_settings=True), or load only some objects, "
                "as in restore(only=['model'])"
            )

    def _dump(self, file: BinaryIO) -> None:
        states = {
            name: item.get_state() if isinstance(item, torch.Generator) else item.state_dict()
            for name, item in self._objects.items()
        }
        more = {"random": _random_state(), "as_built": self._as_built}
        torch.save({"objects": _loadable(states), **more}, file)


def _groups_in(item: Any) -> list[dict[str, Any]]:
    return [group for one in _optimizers.found_in(item, Optimizer) for group in one.param_groups]


def _has_optimizer_state(state: Any) -> bool:
    """An object may refer to an optimiser that it does not save, as a scheduler does."""
    if isinstance(state, Mapping):
        return "param_groups" in state or any(map(_has_optimizer_state, state.values()))
    return isinstance(state, list | tuple) and any(map(_has_optimizer_state, state))


def _loadable(state: Any) -> Any:
    """`weights_only` refuses numpy's numbers, which get in with a computed learning rate."""
    if isinstance(state, np.generic):
        return state.item()
    if type(state) is dict:
        return {key: _loadable(value) for key, value in state.items()}
    return type(state)(map(_loadable, state)) if type(state) in (list, tuple) else state


def _random_state() -> dict[str, Any]:
    kind, keys, *rest = np.random.get_state()
    on_gpu = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if on_gpu else [],
    }


def _set_random_state(state: Mapping[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
