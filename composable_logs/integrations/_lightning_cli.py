"""LightningCLI saves its config in the run's directory, and aborts if an earlier attempt has."""

import inspect
import traceback
from itertools import count
from pathlib import Path

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.trainer.call import _call_setup_hook


def keep_earlier_configs(logger: Logger) -> None:
    """Have the CLI save a later launch's config as `config.2.yaml`, and so on."""
    trainer = _trainer_in_setup()
    if trainer is None or trainer.logger is not logger or not trainer.is_global_zero:
        return
    from lightning.pytorch.cli import SaveConfigCallback  # it loads jsonargparse, if that is there

    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, SaveConfigCallback) and logger.save_dir:
            first = Path(logger.save_dir, callback.config_filename)
            if first.exists() and not callback.overwrite and not callback.already_saved:
                later = (first.with_stem(f"{first.stem}.{number}") for number in count(2))
                name = next(path.name for path in later if not path.exists())
                callback.config_filename = str(Path(callback.config_filename).with_name(name))


def _trainer_in_setup() -> Trainer | None:
    """The Trainer that is about to call its callbacks' `setup`, where the CLI saves.

    Before that it only reads each logger's `experiment`, so the call stack is the one way to it.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is _call_setup_hook.__code__:
            trainer: Trainer = frame.f_locals["trainer"]
            return trainer
    return None
