"""The `logging.*` keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, get_type_hints

from composable_logs.core.errors import ConfigError
from composable_logs.core.options import PathText
from composable_logs.run.heartbeat import STALE_SECS
from composable_logs.run.secrets import Secrets
from composable_logs.run.tags import as_tags


class RunOptions(TypedDict, total=False):
    """The keys that concern the run as a whole. The others are defaults for each child."""

    experiment_name: str | None
    run_name: str | None
    timestamp: Literal["local", "utc", "none"]
    timestamp_format: str
    resume: bool | PathText
    append_to: PathText | None
    fork_from: PathText | None
    resume_epoch: int | Literal["best"] | None
    resume_ignore: Sequence[str]
    restore_from: Literal["consistent", "latest", "first", "last"] | str
    ranks: Literal["zero", "all"]
    secret_keys: Sequence[str]
    public_keys: Sequence[str]
    tags: Sequence[str] | str
    note: str | None
    record_code: bool
    capture_output: bool
    system_secs: float
    patience_secs: float
    stale_secs: float
    process_hooks: bool
    cache_dir: PathText | None
    upload_secs: float


RUN_SCHEMA = get_type_hints(RunOptions)


@dataclass(frozen=True)
class RunSettings:
    """The values of the keys in `RunOptions`, with their defaults."""

    experiment_name: str | None = None
    run_name: str | None = None
    timestamp: str = "local"
    timestamp_format: str = "%Y%m%d%H%M%S"
    resume: bool | PathText = False
    append_to: PathText | None = None
    fork_from: PathText | None = None
    resume_epoch: int | str | None = None
    resume_ignore: Sequence[str] = ()
    restore_from: str = "consistent"
    ranks: str = "zero"
    secret_keys: Sequence[str] = ()
    public_keys: Sequence[str] = ()
    tags: Sequence[str] | str = ()
    note: str | None = None
    record_code: bool = True
    capture_output: bool = False
    system_secs: float = 10.0
    patience_secs: float = 10.0
    stale_secs: float = STALE_SECS
    process_hooks: bool = True
    cache_dir: PathText | None = None
    upload_secs: float = 600.0

    def __post_init__(self) -> None:
        for key in ("append_to", "fork_from"):
            if getattr(self, key) == "":  # as from a shell variable that was not set
                raise ConfigError(f"logging.{key} is empty. Give a run's directory, or null")
        if self.append_to and (self.fork_from or not isinstance(self.resume, bool)):
            other = "fork_from" if self.fork_from else "resume"
            raise ConfigError(f"logging.append_to and logging.{other} both name a run. Give one")
        if not 1 <= self.stale_secs <= 86400:
            raise ConfigError(f"logging.stale_secs is {self.stale_secs}. Give 1 to 86400")
        if self.system_secs and not 0.1 <= self.system_secs <= 86400:
            raise ConfigError(
                f"logging.system_secs is {self.system_secs}. Give 0.1 to 86400, or 0 for none"
            )
        as_tags(self.tags, "logging.tags")

    @property
    def secrets(self) -> Secrets:
        return Secrets(self.secret_keys, self.public_keys)
