"""What `${composable_logs.job:}` hands to the manager: the app's params and how it was launched."""

import hashlib
import json
import os
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from composable_logs.config.presets import check_presets
from composable_logs.core.schema import checked
from composable_logs.run.config_params import config_params
from composable_logs.run.job import Job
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
    given = {"secret_keys": OmegaConf.select(config, "logging.secret_keys", default=[])}
    secrets = Secrets(checked("logging.", given, RUN_SCHEMA)["secret_keys"])
    job, overrides = Job(), list(more_overrides)
    job.params, job.volatile = config_params(config, secrets)
    if HydraConfig.initialized():
        hydra: Any = HydraConfig.get()
        job.name, job.launch_dir = hydra.job.name, hydra.runtime.cwd
        overrides[:0] = OmegaConf.to_container(hydra.overrides.task)  # type: ignore[assignment]
        if hydra.mode == RunMode.MULTIRUN:
            directory = os.path.join(job.launch_dir, hydra.sweep.dir)
            digest = hashlib.sha256(f"{job.name}\n{directory}".encode()).hexdigest()[:8]
            number = OmegaConf.select(hydra, "job.num")
            job.sweep = {"id": digest, "dir": secrets.mask_text(directory), "job": number}
    job.overrides = [secrets.mask_override(override) for override in overrides]
    return job
