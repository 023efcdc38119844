"""For a training loop of your own: statistics of a module, and checkpoints."""

import random
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import torch

from composable_logs.core.errors import ConfigError, LoggingError
from composable_logs.core.mark import NO_STATE, Counters
from composable_logs.core.media import Histogram
from composable_logs.core.options import PathText
from composable_logs.integrations._checkpoints import CheckpointFiles, restored_file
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
    """

    def __init__(
        self,
        manager: LoggerManager,
        objects: Mapping[str, Any],
        *,
        keep: int | None = 3,
        root_dir: PathText | None = None,
    ) -> None:
        for name, item in objects.items():
            if not isinstance(item, torch.Generator) and not hasattr(item, "load_state_dict"):
                raise ConfigError(f"{name!r} cannot be checkpointed: it has no load_state_dict")
        self._manager, self._objects = manager, dict(objects)
        self._files = CheckpointFiles(manager, ".pt", keep, root_dir)

    def save(self, epoch: int, env_step: int, gradient_step: int) -> None:
        """The manager's `save_data`, with a checkpoint."""
        self._manager.save_data(epoch, env_step, gradient_step, self.write)

    def write(self, epoch: int, env_step: int, gradient_step: int) -> str | None:
        """A `save_checkpoint_fn`, for a trainer that calls `save_data` itself."""
        return self._files.write((epoch, env_step, gradient_step), self._dump)

    def restore(self) -> Counters:
        """The manager's `restore_data`, with that checkpoint loaded if there is one.

        It runs no code from the file. Ranks other than 0 keep their own random state.
        """
        counters = self._manager.restore_data()
        if (path := restored_file(self._manager)) is None:
            if counters != NO_STATE:
                raise LoggingError(f"the run's mark at epoch {counters[0]} names no checkpoint")
            return counters
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if missing := self._objects.keys() - saved["objects"].keys():
            raise LoggingError(f"{path} has no {', '.join(map(repr, sorted(missing)))}")
        is_writer = Launch.detect().rank == 0
        for name, item in self._objects.items():
            if not isinstance(item, torch.Generator):
                item.load_state_dict(saved["objects"][name])
            elif is_writer:
                item.set_state(saved["objects"][name])
        if is_writer:
            _set_random_state(saved["random"])
        return counters

    def _dump(self, file: BinaryIO) -> None:
        states = {
            name: item.get_state() if isinstance(item, torch.Generator) else item.state_dict()
            for name, item in self._objects.items()
        }
        torch.save({"objects": _loadable(states), "random": _random_state()}, file)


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
