"""An optimiser's settings, such as its learning rate, which loading a checkpoint also replaces."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from numbers import Real
from typing import Any, TypeAlias

from composable_logs.core.errors import warn
from composable_logs.manager.manager import LoggerManager
from composable_logs.run.params import learning_rates

#: For each group of parameters, the settings that are numbers.
Settings: TypeAlias = list[dict[str, Any]]


def settings_of(groups: Iterable[Mapping[str, Any]]) -> Settings:
    """Each group's settings. A scheduler moves `lr`, so that is given as it was at the start."""
    found = []
    for group in groups:
        group = {**group, "lr": group.get("initial_lr", group.get("lr"))}
        plain = {key: _plain(value) for key, value in group.items() if key != "initial_lr"}
        found.append({key: value for key, value in plain.items() if value is not None})
    return found


def starting_rates(optimizers: Iterable[Any]) -> list[Any]:
    """The learning rate of each group of parameters, before any scheduler has moved it."""
    groups = (group for one in optimizers for group in getattr(one, "param_groups", ()))
    return [settings.get("lr") for settings in settings_of(groups)]


def _plain(value: Any) -> float | tuple[float, ...] | None:
    if isinstance(value, tuple) and all(isinstance(item, Real) for item in value):
        return tuple(map(float, value))
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else None


def changes(then: Settings, now: Settings) -> Iterator[tuple[int, str, Any, Any]]:
    """Each group's number, with a setting and its two values."""
    for number, (old, new) in enumerate(zip(then, now, strict=False)):
        yield from ((number, k, old[k], new[k]) for k in new if k in old and old[k] != new[k])


def apply_change(group: dict[str, Any], key: str, old: Any, new: Any) -> None:
    """A rate that a schedule has moved keeps its proportion."""
    if key == "lr" and "initial_lr" in group:
        group["initial_lr"] = new
    group[key] = group[key] * new / old if key == "lr" and old and group[key] != old else new


def found_in(item: Any, kind: type, depth: int = 4) -> list[Any]:
    """The objects of a class that are an item or its attributes, as in tianshou's algorithms."""
    if isinstance(item, kind):
        return [item]
    inner = item if isinstance(item, list | tuple) else getattr(item, "__dict__", {}).values()
    found = (one for part in islice(inner, 100) for one in found_in(part, kind, depth - 1))
    return list({id(one): one for one in found}.values()) if depth else []


def warn_of_old_rates(manager: LoggerManager, in_use: Iterable[Any], remedy: str) -> None:
    """Warn if a param has a new learning rate, and the checkpoint has put the old `in_use`."""
    run, rates = manager._open().run, list(in_use)
    if run is None:
        return
    named = learning_rates(run.manifest.params)
    for key, change in run.changed_params().items():
        if key in named and change["from"] in rates and change["to"] not in rates:
            warn(
                f"{key} is {change['to']} in the params, and training goes on with the "
                f"checkpoint's {change['from']}. {remedy}"
            )
            return
