"""What `${composable_logs.job:}` hands to the manager: the app's params and how it was launched."""

import hashlib
import json
import os
import sys
from dataclasses import replace
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from composable_logs.config.callback import CloseRuns
from composable_logs.config.live import (
    app_config,
    as_composed,
    being_instantiated,
    home_of,
    with_history,
)
from composable_logs.config.presets import check_presets
from composable_logs.core.errors import ConfigError, announce, warn
from composable_logs.core.schema import checked
from composable_logs.run import choices
from composable_logs.run.job import Job, split_params
from composable_logs.run.params import is_stand_in
from composable_logs.run.redact import Redactor
from composable_logs.run.secrets import Secrets
from composable_logs.run.settings import RUN_SCHEMA


def job_as_text(config: DictConfig) -> str:
    """The resolver. Its text is all that a manager gets whose node has left the config."""
    if (home := home_of(config)) is None:
        raise ConfigError(
            "composable_logs has to be at the top of the app's config, with no @ in the defaults "
            "list. If the app has a logging, logger or preset of its own, list "
            "composable_logs_standalone in its place, and instantiate cfg.composable_logs"
        )
    if home == "logging" and ("preset" in config or HydraConfig.initialized()):
        check_presets(config, HydraConfig.get() if HydraConfig.initialized() else None)
    job = describe_job(config)
    if (composed := as_composed(config)) is not None:
        job = with_history(job, describe_job(composed))
    return _as_text(job)


def _as_text(job: Job) -> str:
    """JSON with no dollar sign to start an interpolation, and no space for YAML to fold it at."""
    return json.dumps(vars(job), separators=(",", ":")).replace("$", "\\u0024")


def _from_text(text: str) -> Job:
    return Job(**json.loads(text))


def job_of_node(logging: DictConfig) -> str | None:
    """The node's `job`, brought up to date, for a manager that is built later or elsewhere."""
    text: str | None = logging.get("job")
    config = app_config(logging)
    return text if not text or config is None else _as_text(_updated(_from_text(text), config))


def current_job(text: str | None, given_params: Any = None) -> Job:
    """The job of a manager that is being built, with the params that its config has by now.

    The text may be old: a config can be resolved, and then changed, copied or saved.
    """
    if not text:
        return Job()
    job = _from_text(text)
    if (config := app_config(being_instantiated())) is not None:
        now = _updated(job, config)
        if now.params or not job.params:  # else it is a copy of nothing but the logging config
            return now
    if job.params and given_params is None:
        announce(
            "the logging node was instantiated apart from its config, so the run has the params "
            "that the config had when it was resolved. If they have changed since, pass them: "
            "instantiate(node, params=...)"
        )
    return job


def _updated(then: Job, config: DictConfig) -> Job:
    now = describe_job(config)
    _warn_of_random_params(config, now)
    # A worker that was handed the config knows nothing of the launch.
    launch = now if HydraConfig.initialized() else then
    return with_history(replace(launch, params=now.params, volatile=now.volatile), then)


def _warn_of_random_params(config: DictConfig, job: Job) -> None:
    """Warn of params from a resolver with no cache, for which the app will get other values."""

    def read(key: str) -> Any:
        value = OmegaConf.select(config, key, throw_on_resolution_failure=False)
        return value if isinstance(value, int | float | str) else None

    drawn = (k for k, v in job.volatile.items() if not is_stand_in(v) and "${" not in str(v))
    if keys := [key for key in drawn if read(key) != read(key)]:
        warn(
            f"each reading of {', '.join(keys)} gives another value, so the stored one is not the "
            "one that the app uses. Register the resolver with use_cache=True"
        )


def describe_job(config: DictConfig, more_overrides: tuple[str, ...] = ()) -> Job:
    """The config's masked params, and what Hydra knows of the launch if an app is running."""
    keys, home = ("secret_keys", "public_keys"), home_of(config) or "logging"
    given = {key: OmegaConf.select(config, f"{home}.{key}", default=None) or [] for key in keys}
    secrets = Secrets(**checked("logging.", given, RUN_SCHEMA))
    job, overrides = Job(), list(more_overrides)
    job.params, job.volatile = split_params(config, secrets)
    redactor = Redactor(secrets)  # only now does it know the secrets among the params
    if HydraConfig.initialized():
        hydra: Any = HydraConfig.get()
        job.name, job.launch_dir, job.is_hydras = hydra.job.name, hydra.runtime.cwd, True
        overrides[:0] = OmegaConf.to_container(hydra.overrides.task)  # type: ignore[assignment]
        job.choices = choices.of_the_app(hydra.runtime.choices, job.params)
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
