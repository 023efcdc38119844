"""What a job chose in each of Hydra's config groups, such as `algo=ppo`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from composable_logs.run.params import flat_params

_NOT_THE_APPS = re.compile(r"(hydra|composable_logs\w*)([/@]|$)")
_OURS = re.compile(r"(logging|logger|preset)([/@]|$)")
#: A group's name has no dot, though the package after its `@` may.
_CHOICE = re.compile(r"""\+*([\w/-]+(?:@[\w.]+)?)=['"]?([^${'"][^'"]*)['"]?""")


def of_the_app(choices: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, str]:
    """The choices without Hydra's groups, ours, and those in which nothing is chosen.

    An app may have a `logger` of its own, which is then among its params.
    """

    def is_the_apps(group: str) -> bool:
        like_ours = _OURS.match(group)
        return not _NOT_THE_APPS.match(group) and (not like_ours or like_ours[1] in params)

    return {
        group: str(choice)
        for group, choice in sorted(choices.items())
        if choice not in (None, "null") and is_the_apps(group)
    }


def in_overrides(overrides: Iterable[str], params: Mapping[str, Any]) -> dict[str, str]:
    """For a run that stored none: an override that sets no single param has chosen in a group."""
    flat, found = flat_params(params), filter(None, map(_CHOICE.fullmatch, overrides))
    return of_the_app({one[1]: one[2] for one in found if one[1] not in flat}, params)


def keys_in(overrides: Iterable[str]) -> frozenset[str]:
    return frozenset(override.lstrip("+~").partition("=")[0] for override in overrides)
