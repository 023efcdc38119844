"""A scheduler's settings, such as `T_max`, which loading a checkpoint also replaces."""

import copy
import math
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeAlias

from torch.optim.lr_scheduler import LRScheduler

from composable_logs.integrations._optimizers import found_in

#: For each scheduler, its plain attributes.
Settings: TypeAlias = list[dict[str, Any]]
#: Its progress, and the rates that it takes from its optimiser.
_NO_SETTINGS = ("last_epoch", "_step_count", "_last_lr", "base_lrs")


def schedulers_in(item: Any) -> list[Any]:
    """With those that a `SequentialLR` or a `ChainedScheduler` is made of."""
    return [
        one
        for outer in found_in(item, LRScheduler)
        for one in (outer, *schedulers_in(getattr(outer, "_schedulers", [])))
    ]


def settings_of(schedulers: list[Any]) -> Settings:
    return [
        {
            k: copy.deepcopy(v)
            for k, v in vars(one).items()
            if k not in _NO_SETTINGS and _is_plain(v)
        }
        for one in schedulers
    ]


def _is_plain(value: Any) -> bool:
    """Whether `weights_only` would load it."""
    if type(value) in (dict, Counter):
        value = [*value.items()]
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def changes(schedulers: list[Any], then: Settings, now: Settings) -> Iterator[tuple[Any, str, Any]]:
    """Each scheduler that has an old setting from the checkpoint, with its name and new value.

    What has moved since the scheduler was built is its progress, and no setting.
    """
    for one, old, new in zip(schedulers, then, now, strict=False):
        for key in new:
            if key in old and new[key] != old[key] == getattr(one, key):
                yield one, key, copy.deepcopy(new[key])


def explaining(schedulers: list[Any]) -> list[Any]:
    """Those whose formula gives the rates that their optimisers have now."""

    def explains(one: Any) -> bool:
        rates, groups = _formula(one), one.optimizer.param_groups
        return len(rates) == len(groups) and all(
            math.isclose(rate, group["lr"], rel_tol=1e-6, abs_tol=1e-15)
            for rate, group in zip(rates, groups, strict=True)
        )

    return [one for one in _in_effect(schedulers) if explains(one)]


def _in_effect(schedulers: list[Any]) -> list[Any]:
    """Those that alone set an optimiser's rates. Of a `SequentialLR`, one part does at a time."""
    resting: list[Any] = []
    for outer in (one for one in schedulers if hasattr(one, "_schedulers")):
        resting.append(outer)
        if hasattr(outer, "_milestones"):
            turn = sum(milestone <= outer.last_epoch for milestone in outer._milestones)
            resting += schedulers_in(outer._schedulers[:turn] + outer._schedulers[turn + 1 :])
    active = [one for one in schedulers if one not in resting]
    return [one for one in active if sum(o.optimizer is one.optimizer for o in active) == 1]


def _formula(scheduler: Any) -> list[Any]:
    """Empty if there is none, as for `ReduceLROnPlateau`."""
    with warnings.catch_warnings():  # torch expects only `step` to ask
        warnings.simplefilter("ignore")
        try:
            return list(getattr(scheduler, "_get_closed_form_lr", scheduler.get_lr)())
        except NotImplementedError:
            return []


def follow_new_settings(schedulers: list[Any], with_formula: list[Any]) -> None:
    """Each takes its base rates from its optimiser again. Those `with_formula` set the rates."""
    for one in schedulers:
        groups = one.optimizer.param_groups
        if hasattr(one, "base_lrs"):
            one.base_lrs = [group.get("initial_lr", group["lr"]) for group in groups]
        if one in with_formula:
            for rate, group in zip(_formula(one), groups, strict=True):
                group["lr"] = rate
    for one in schedulers:
        one._last_lr = [group["lr"] for group in one.optimizer.param_groups]
