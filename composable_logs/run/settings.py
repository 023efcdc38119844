"""The `logging.*` keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, get_type_hints

from composable_logs.core.options import PathText


class RunOptions(TypedDict, total=False):
    """The keys that concern the run as a whole. The others are defaults for each child."""

    experiment_name: str | None
    timestamp: Literal["local", "utc", "none"]
    timestamp_format: str
    resume: bool | PathText
    resume_epoch: int | None
    resume_ignore: Sequence[str]
    restore_from: str
    ranks: Literal["zero", "all"]
    secret_keys: Sequence[str]
    patience_secs: float
    process_hooks: bool


RUN_SCHEMA = get_type_hints(RunOptions)


@dataclass(frozen=True)
class RunSettings:
    """The same keys, with their defaults."""

    experiment_name: str | None = None
    timestamp: str = "local"
    timestamp_format: str = "%Y%m%d%H%M%S"
    resume: bool | PathText = False
    resume_epoch: int | None = None
    resume_ignore: Sequence[str] = ()
    restore_from: str = "consistent"
    ranks: str = "zero"
    secret_keys: Sequence[str] = ()
    patience_secs: float = 10.0
    process_hooks: bool = True
