"""The settings that each child may have of its own."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict, get_type_hints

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


INTERVALS = ("train_interval", "test_interval", "update_interval", "info_interval", "interval")

#: Every key of `logger.<name>` that the manager acts on, with its type.
CHILD_SCHEMA = {
    **dict.fromkeys(INTERVALS, int),
    "exclude_arrays": bool,
    **get_type_hints(RouteOptions),
}
