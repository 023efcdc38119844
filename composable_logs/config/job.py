"""What `${composable_logs.job:}` hands to the manager: the app's params and how it was launched."""

import hashlib
import json
import os
import sys
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from composable_logs.config.callback import CloseRuns
from composable_logs.config.presets import check_presets
from composable_logs.core.schema import checked
from composable_logs.run.job import Job, split_params
from composable_logs.run.redact import Redactor
from composable_logs.run.secrets import Secrets
from composable_logs.run.settings import RUN_SCHEMA


def job_as_text(config: DictConfig) -> str:
    """As JSON with no dollar sign, so that nothing in it is ever taken for an interpolation."""
    if "preset" in config or HydraConfig.initialized():
        check_presets(config, HydraConfig.get() if HydraConfig.initialized() else None)
    return json.dumps(vars(describe_job(config))).replace("$", "\\u0024")


def job_from_text(text: str) -> Job:
    return Job(**json.loads(text))


def describe_job(config: DictConfig, more_overrides: tuple[str, ...] = ()) -> Job:
    keys = "secret_keys", "public_keys"
    given = {key: OmegaConf.select(config, f"logging.{key}", default=None) or [] for key in keys}
    secrets = Secrets(**checked("logging.", given, RUN_SCHEMA))
    job, overrides = Job(), list(more_overrides)
    job.params, job.volatile = split_params(config, secrets)
    redactor = Redactor(secrets)  # only now does it know the secrets among the params
    if HydraConfig.initialized():
        hydra: Any = HydraConfig.get()
        job.name, job.launch_dir, job.is_hydras = hydra.job.name, hydra.runtime.cwd, True
        overrides[:0] = OmegaConf.to_container(hydra.overrides.task)  # type: ignore[assignment]
        if hydra.mode == RunMode.MULTIRUN:
            directory = os.path.join(job.launch_dir, hydra.sweep.dir)
            digest = hashlib.sha256(f"{job.name}\n{directory}".encode()).hexdigest()[:8]
            number = OmegaConf.select(hydra, "job.num")
            job.sweep = {"id": digest, "dir": secrets.mask_text(directory), "job": number}
            job.command = redactor.command([*_app_command(hydra), *overrides])
    job.overrides = [redactor.text(secrets.mask_override(text)) for text in overrides]
    return job


def _app_command(hydra: Any) -> list[str]:
    """What starts the app. A launcher's worker was itself started by another command."""
    is_launched_here = {"-m", "--multirun"} & set(sys.argv[1:])
    start = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    if not (is_launched_here and sys.orig_argv[len(start) :] == sys.argv[1:]):
        start = ["python", CloseRuns.app_file or sys.argv[0]]
    folders = [s.path for s in hydra.runtime.config_sources if s.provider == "command-line"]
    name = ["--config-name", hydra.job.config_name] if hydra.job.config_name else []
    return [*start, *name, *(word for folder in folders for word in ("--config-dir", folder))]
