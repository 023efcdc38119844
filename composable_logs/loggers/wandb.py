"""`wandb/`: the delivery of a run to Weights & Biases."""

import os
import re
from collections.abc import Sequence
from typing import Any, Literal, Unpack

from composable_logs.core.backend import RunInfo
from composable_logs.core.errors import ConfigError
from composable_logs.core.options import ChildOptions, PathText
from composable_logs.loggers.service import ServiceLogger
from composable_logs.run.secrets import Secrets

_NOT_IN_A_PROJECT = re.compile(r"[/\\#?%:]")


class WandbLogger(ServiceLogger):
    """A backend that sends values, params and status to W&B, each scope on its own x axis.

    Logging never waits for the service or for a login, and closing waits `close_timeout` seconds
    at most. What is left stays in the journal for `composable-logs sync`.

    `project`, `entity`, `group`, `tags` and `mode` are those of `wandb.init`. One that is not given
    comes from W&B's environment variable for it. Failing that, the project is the experiment's
    name, and the jobs of a sweep form a group. `log_dir` is where it keeps W&B's files; under a
    manager, leave it out.
    """

    kind = "wandb"
    project: str | None
    entity: str | None
    group: str | None
    tags: Sequence[str] | None
    mode: Literal["online", "offline", "disabled"] | None

    def __init__(
        self,
        log_dir: PathText | None = None,
        *,
        project: str | None = None,
        entity: str | None = None,
        group: str | None = None,
        tags: Sequence[str] | None = None,
        mode: Literal["online", "offline", "disabled"] | None = None,
        close_timeout: float = 60.0,
        **options: Unpack[ChildOptions],
    ) -> None:
        super().__init__(log_dir, close_timeout, **options)
        self._keep(WandbLogger, project=project, entity=entity, group=group, tags=tags, mode=mode)
        if self.project and (_NOT_IN_A_PROJECT.search(self.project) or len(self.project) > 128):
            raise ConfigError(
                f"logger.wandb.project is {project!r}. W&B takes up to 128 characters, with none "
                "of / \\ # ? % :"
            )
        for tag in self.tags or ():
            if not 0 < len(tag) <= 64:
                raise ConfigError(f"logger.wandb.tags has {tag!r}. W&B takes 1 to 64 characters")

    def _settle(self, run: RunInfo) -> tuple[str, dict[str, Any], dict[str, str]]:
        # Read now, as `sync` may run where the job's environment is not.
        variable = os.environ.get
        project = _NOT_IN_A_PROJECT.sub("_", run.experiment_name)[:128]
        sweep = run.sweep_id and f"{run.experiment_name[:100]}-{run.sweep_id}"
        tags = self.tags or filter(None, variable("WANDB_TAGS", "").split(","))
        options = {
            "project": self.project or variable("WANDB_PROJECT") or project,
            "entity": self.entity or variable("WANDB_ENTITY"),
            "group": self.group or variable("WANDB_RUN_GROUP") or sweep,
            "tags": [Secrets().mask_text(tag) for tag in tags],
            "mode": self.mode or variable("WANDB_MODE"),
        }
        return run.name, options, {}
