"""The settings that each child may have of its own."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict, get_type_hints

from composable_logs.core.errors import ConfigError

PathText: TypeAlias = str | os.PathLike[str]
Reducer: TypeAlias = Literal["last", "mean", "min", "max", "sum"]


class RouteOptions(TypedDict, total=False):
    """The keywords that every logger takes besides tianshou's five."""

    training_interval: int
    interval: int
    save_interval: int | None
    flush_secs: float
    root_dir: PathText | None
    include: Sequence[str] | str | None
    exclude: Sequence[str] | str | None
    reduce: Reducer | Mapping[str, Reducer]
    on_error: Literal["continue", "raise"]
    background: bool
    system: bool


class ChildOptions(RouteOptions, total=False):
    """All of them, for a logger that takes tianshou's five as keywords too."""

    train_interval: int
    test_interval: int
    update_interval: int
    info_interval: int
    exclude_arrays: bool


INTERVALS = ("train_interval", "test_interval", "update_interval", "info_interval", "interval")

#: Every key of `logger.<name>` that the manager acts on, with its type.
CHILD_SCHEMA = {
    **dict.fromkeys(INTERVALS, int),
    "exclude_arrays": bool,
    **get_type_hints(RouteOptions),
}

#: With one slash, since `Path` drops the second. One letter alone is a drive on Windows.
_URL = re.compile(r"([A-Za-z][\w+.-]+(?:::[\w+.-]+)*):/")
#: The addresses that a run may have. Those of other kinds are refused.
BUCKET_URL = re.compile(r"(s3|gs|az):/", re.IGNORECASE)


def local_path(key: str, path: PathText) -> Path:
    """The setting `key` as a path. A URL would become a local folder such as `gs:`."""
    if url := _URL.match(os.fspath(path)):
        raise ConfigError(
            f"{key} is a {url[1]}:// address. Give a path. To keep a whole run in a bucket, give "
            "logging.root_dir an address that begins with s3://, gs:// or az://"
        )
    return Path(path)
