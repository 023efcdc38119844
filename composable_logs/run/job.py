"""What the launcher knows about this process."""

import os
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Job:
    name: str = "run"
    launch_dir: str = field(default_factory=os.getcwd)
    #: The command line's overrides, masked.
    overrides: list[str] = field(default_factory=list)
    #: `id`, `dir` and `job` number, for a job of a multirun.
    sweep: dict[str, Any] | None = None
    #: The app's params, masked, and the unresolved text of those that differ at each launch.
    params: dict[str, Any] = field(default_factory=dict)
    volatile: dict[str, Any] = field(default_factory=dict)
