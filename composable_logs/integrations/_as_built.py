"""What to do when an optimiser or a scheduler was built otherwise than its checkpoint says."""

from collections.abc import Collection, Mapping
from typing import Any

from torch.optim import Optimizer

from composable_logs.core.errors import warn
from composable_logs.integrations import _optimizers, _schedules

_REMEDY = (
    "For the new value, call restore(keep_settings=True), or load only some objects, as in "
    "restore(only=['model'])"
)


class AsBuilt:
    """The settings that some objects were built with, before any checkpoint replaces them."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self._objects = objects
        self._optimizers = {name: _optimizers.settings_of(self._groups(name)) for name in objects}
        self._schedules = _schedules.settings_of(self._schedulers())

    def state(self) -> dict[str, Any]:
        """For a checkpoint."""
        return {"as_built": self._optimizers, "schedules_as_built": self._schedules}

    def settle(
        self, saved: Mapping[str, Any], loaded: Collection[str], *, keep: bool, params_changed: bool
    ) -> None:
        """After a checkpoint was loaded: put the new settings back, or warn that they are gone.

        `loaded` names the objects whose optimisers it has replaced.
        """
        then = {name: saved.get("as_built", {}).get(name) for name in loaded}
        for name in (name for name in then if then[name] is None):
            # An older file, in which the loop may have moved the rate.
            then[name] = _optimizers.settings_of(self._groups(name)) if params_changed else []
        of_optimizers = [
            (name, *change)
            for name in then
            for change in _optimizers.changes(then[name], self._optimizers[name])
        ]
        schedulers, schedules = self._schedulers(), saved.get("schedules_as_built", [])
        of_schedulers = list(_schedules.changes(schedulers, schedules, self._schedules))
        if keep and (of_optimizers or of_schedulers):
            self._keep(of_optimizers, of_schedulers)
            return
        gone = {name: (repr(name), *change) for name, _, *change in reversed(of_optimizers)}
        self._optimizers |= {name: then[name] for name in gone}
        told = list(gone.values())
        for scheduler, key, new in of_schedulers[:1]:
            self._schedules = schedules
            told = told or [(f"the {type(scheduler).__name__}", key, getattr(scheduler, key), new)]
        for what, key, old, new in told:
            warn(
                f"{what} was built with {key}={new}, and goes on with the checkpoint's {old}. "
                + _REMEDY
            )

    def _keep(self, of_optimizers: list[Any], of_schedulers: list[Any]) -> None:
        """A rate keeps its proportion to the base rate, unless a scheduler has a formula for it."""
        schedulers = self._schedulers()
        with_formula = _schedules.explaining(schedulers)
        for name, number, *change in of_optimizers:
            _optimizers.apply_change(self._groups(name)[number], *change)
        for scheduler, key, new in of_schedulers:
            setattr(scheduler, key, new)
        _schedules.follow_new_settings(schedulers, with_formula)

    def _groups(self, name: str) -> list[dict[str, Any]]:
        optimizers = _optimizers.found_in(self._objects[name], Optimizer)
        return [group for one in optimizers for group in one.param_groups]

    def _schedulers(self) -> list[Any]:
        found = _schedules.schedulers_in([*self._objects.values()])
        return list({id(one): one for one in found}.values())
