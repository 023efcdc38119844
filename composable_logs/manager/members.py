"""From the loggers that a manager is given to children with names, settings and places."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from composable_logs.children.child import Child
from composable_logs.core.base import BaseLogger
from composable_logs.core.errors import ConfigError
from composable_logs.core.filters import Filter
from composable_logs.core.options import CHILD_SCHEMA, INTERVALS
from composable_logs.core.record import DEFAULT_AXIS, Record, usual_gate
from composable_logs.core.schema import checked
from composable_logs.loggers.backend import Backend
from composable_logs.loggers.foreign import Foreign, ScopedChild, as_backend

#: What a manager hands down to children that do not say otherwise.
INHERITED = (*INTERVALS, "exclude_arrays", "flush_secs", "reduce", "on_error")
_NAME = re.compile(r"(?!run\.json$|rank\d+$)\w[\w.-]{0,99}")


class Group(BaseLogger):
    """A logger of loggers. One that has no run yet joins the run of the manager above it."""

    def _members(self) -> list[tuple[str, Any]] | None:
        """Its children by name; None if it runs on its own."""
        raise NotImplementedError


class _RunningGroup(ScopedChild):
    """A manager that has its own run. It gets every call, and gates for itself."""

    def __init__(self, inner: Group) -> None:
        super().__init__(inner)
        vars(self).update(dict.fromkeys(INTERVALS, 0))

    def takes(self, scope: str, kind: type, exclude_arrays: bool) -> bool | None:
        return True

    def append(self, records: Sequence[Record]) -> None:
        for record in records:
            scope, axis, step, data = *record[:3], dict(record.items())
            if axis == DEFAULT_AXIS:
                self.inner.log(data, step, scope)
            elif usual_gate(scope, axis):
                getattr(self.inner, f"log_{scope}_data")(data, step)
            else:
                self.inner.write(f"{scope}/{axis}", step, data)


def named(loggers: Sequence[Any], given: Mapping[int, str]) -> list[tuple[str, Any]]:
    """Each logger under the name given for its `id`, or else one made from its class."""
    taken = {given[id(logger)] for logger in loggers if id(logger) in given}
    result = []
    for logger in loggers:
        if (name := given.get(id(logger))) is None:
            kind = logger.kind if isinstance(logger, Backend) else ""
            name = stem = kind or type(logger).__name__.strip("_").lower()
            number = 1
            while name in taken:
                name = f"{stem}_{(number := number + 1)}"
            taken.add(name)
        result.append((name, logger))
    return result


def collect(group: Group, members: list[tuple[str, Any]], launch_dir: Path) -> list[Child]:
    """Members of a group as children, with the members of the groups among them."""
    defaults = {key: getattr(group, key) for key in INHERITED}
    top = Filter().narrowed(group.include, group.exclude)
    children = list(_collect(members, launch_dir, "", defaults, top, None, "", 8))
    places: dict[tuple[Any, ...], str] = {}
    for child in children:
        place = child.fixed_dir or (child.root, child.subdir.casefold())
        kind = "csv" if child.backend.kind in ("pandas", "file") else child.backend.kind
        for key in ((id(getattr(child.backend, "inner", child.backend)),), (place, kind)):
            if (other := places.setdefault(key, child.name)) is not child.name:
                raise ConfigError(
                    f"logger.{other} and logger.{child.name} would write the same files. Give each "
                    "its own logger object, name and root_dir"
                )
    return children


def _collect(
    members: list[tuple[str, Any]],
    launch_dir: Path,
    prefix: str,
    defaults: dict[str, Any],
    outer: Filter,
    root: Path | None,
    subdir: str,
    depth: int,
) -> Iterator[Child]:
    for own_name, logger in members:
        name = prefix + own_name
        if not _NAME.fullmatch(own_name) or not depth:
            raise ConfigError(
                f"logger.{name} cannot be a child: a name is letters, digits, _, . and -, as it "
                "names a directory, and managers nest at most 8 deep"
            )
        inner = logger._members() if isinstance(logger, Group) else None
        backend = _RunningGroup(logger) if isinstance(logger, Group) else as_backend(logger)
        if backend is None:
            raise ConfigError(
                f"logger.{name} is {logger!r:.80}, which is not a logger. Give an "
                "instance of a BaseLogger subclass, a d3rlpy adapter factory or a Lightning logger"
            )
        if backend.is_child:
            raise ConfigError(f"logger.{name} has been a child of another manager; make a new one")
        own = _own_settings(backend if inner is None else logger)
        own = checked(f"logger.{name}.", own, CHILD_SCHEMA)
        options = defaults | {key: own[key] for key in INHERITED if key in own}
        options |= {key: own.get(key, False) for key in ("background", "system")}
        narrowed = outer.narrowed(own.get("include"), own.get("exclude"))
        place = root, subdir + own_name
        if own.get("root_dir") is not None:
            place = launch_dir / Path(own["root_dir"]).expanduser(), ""
        if inner is not None:
            below = place[0], place[1] and f"{place[1]}/"
            yield from _collect(inner, launch_dir, f"{name}/", options, narrowed, *below, depth - 1)
        else:
            yield Child(name, backend, options, narrowed, *place, backend.given_dir)


def _own_settings(logger: Any) -> dict[str, Any]:
    """The settings that a logger was given or that its class sets, as against our defaults."""
    if not isinstance(logger, BaseLogger):  # only tianshou's settings mean what ours do
        keys = (*INTERVALS[:4], "training_interval", "exclude_arrays")
        found = {key: getattr(logger, key) for key in keys if hasattr(logger, key)}
        return {key.replace("training", "train"): value for key, value in found.items()}
    inner = isinstance(logger, Foreign) and not isinstance(logger, _RunningGroup)
    found = _own_settings(logger.inner) if inner else {}  # type: ignore[attr-defined]
    for holder in (*reversed(type(logger).__mro__), logger):
        if holder is not BaseLogger:
            found |= {key: value for key, value in vars(holder).items() if key in CHILD_SCHEMA}
    return {key: getattr(logger, key) if isinstance(v, property) else v for key, v in found.items()}
