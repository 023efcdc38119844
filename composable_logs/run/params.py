"""A run's params: as masked JSON, flattened, and reduced to a fingerprint."""

import argparse
import dataclasses
import json
import re
import sys
from collections.abc import Mapping, Sequence
from enum import Enum
from fnmatch import fnmatchcase
from numbers import Integral, Real
from typing import Any

from composable_logs.core.errors import ConfigError
from composable_logs.core.text import as_text
from composable_logs.core.values import MAX_DEPTH, MAX_WIDTH
from composable_logs.run import objects
from composable_logs.run.secrets import MASK, Secrets, remember

#: Past these, an object is too much a part of the program to be a setting.
_MOST_VALUES_IN_AN_OBJECT, _MOST_NESTED_OBJECTS = 1000, 4
_RATE = re.compile(r"(^|[._])(lr|learning_rate)($|_)")


def plain_params(
    params: Any, secrets: Secrets | None = None, digests: dict[str, str] | None = None
) -> dict[str, Any]:
    """Any params as JSON values, with secrets masked. Odd values become text.

    `digests` gets a hash of the attributes of each object that is stored as its own `repr`.
    """
    walk = _Plain(secrets or Secrets(), digests=digests)
    plain = walk.of({} if params is None else params, "", MAX_DEPTH)
    if not isinstance(plain, dict):
        raise ConfigError(f"params must be a mapping, not {type(params).__name__}")
    return plain


class _Plain:
    """One walk through params, which counts what it has passed."""

    def __init__(
        self, secrets: Secrets, room: int = 10 * MAX_WIDTH, digests: dict[str, str] | None = None
    ) -> None:
        self._secrets, self._room, self._digests = secrets, room, digests
        self._objects_entered = 0

    def of(self, value: Any, key: str, depth: int) -> Any:
        self._room -= 1
        if depth < 0 or self._room < 0:
            raise ConfigError(
                f"the param {key.partition('.')[0]!r} contains itself, is nested more than "
                f"{MAX_DEPTH} deep, or takes the params past {10 * MAX_WIDTH:,} values"
            )
        if key and self._secrets.is_secret(key, value):
            remember(value)
            return MASK
        if objects.is_large_array(value):
            return objects.array_text(value)
        value = _unwrapped(value)
        if isinstance(value, Mapping):
            inner = {as_text(name): item for name, item in value.items()}
            dot = f"{key}." if key else ""
            return {name: self.of(item, dot + name, depth - 1) for name, item in inner.items()}
        if isinstance(value, list | tuple):
            return [self.of(item, key, depth - 1) for item in value]
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, Real):
            return int(value) if isinstance(value, Integral) else float(value)
        text = as_text(value)
        if not isinstance(value, str) and " at 0x" in text:  # an address differs at each launch
            return self._object(value, key, objects.name_of(value))
        text = self._secrets.mask_text(text)
        # With a `str` of its own and no `repr`, its text may be alike for two that differ.
        is_informal = not isinstance(value, str) and " at 0x" in repr(value)
        if self._digests is not None and not is_informal:
            attributes = self._digests.get(key, "") + repr(objects.numbers_in(value))
            if attributes != "{}":
                self._digests[key] = objects.digest(attributes.encode())
        return self._object(value, key, text) if is_informal else text

    def _object(self, value: Any, key: str, name: str) -> str:
        walk = self
        if not self._objects_entered:
            walk = _Plain(self._secrets.sure_only(), _MOST_VALUES_IN_AN_OBJECT)
        walk._objects_entered += 1
        try:
            fields = objects.fields_of(value)
            if fields is None or walk._objects_entered > _MOST_NESTED_OBJECTS:
                return name + objects.UNKNOWN
            plain = {k: walk.of(item, f"{key}.{k}", MAX_DEPTH) for k, item in fields.items()}
            return objects.object_text(name, plain)
        except Exception:  # it may hold anything, and that is no reason to stop the job
            return name + objects.UNKNOWN
        finally:
            walk._objects_entered -= 1


def _unwrapped(value: Any) -> Any:
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf and omegaconf.OmegaConf.is_config(value):
        from composable_logs.run.resolve import resolved

        return resolved(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, argparse.Namespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    return value


def flat_params(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested params under dotted keys. Lists stay whole."""
    flat: dict[str, Any] = {}
    for name, value in params.items():
        is_nested = isinstance(value, Mapping) and value
        found = flat_params(value, f"{prefix}{name}.") if is_nested else {prefix + name: value}
        for key, item in found.items():  # "a.b" beside {"a": {"b": ...}} keeps both values
            flat[key] = [flat[key], item] if key in flat else item
    return flat


def identity(
    params: Mapping[str, Any], volatile: Mapping[str, Any], ignore: Sequence[str] = ()
) -> dict[str, Any]:
    """The flat params that make two launches the same experiment.

    `volatile` has what counts in the place of some values: the unresolved text of those that
    differ at each launch, and the `stand_in` of masked ones that may be no secret.
    """
    return {
        key: value
        for key, value in {**flat_params(params), **volatile}.items()
        if value != MASK and not is_ignored(key, ignore)
    }


def learning_rates(params: Mapping[str, Any]) -> dict[str, float]:
    """The flat params that look like one."""
    numbers = ((k, v) for k, v in flat_params(params).items() if isinstance(v, int | float))
    return {key: value for key, value in numbers if _RATE.search(key)}


def is_ignored(key: str, ignore: Sequence[str]) -> bool:
    """An entry of `ignore` is a dotted key, which covers all below it, or a glob."""
    return any(fnmatchcase(key, glob) or fnmatchcase(key, f"{glob}.*") for glob in ignore)


def stand_in(value: Any) -> str:
    """Tells a masked value from others, without spelling it out."""
    return f"{MASK}#{objects.digest(_canonical(value).encode())[:8]}"


def is_stand_in(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(f"{MASK}#")


def differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """The keys of two sets of flat params that are not alike. 1 and 1.0 are alike."""
    return sorted(
        key
        for key in one.keys() | other.keys()
        if key not in one or key not in other or _canonical(one[key]) != _canonical(other[key])
    )


def fingerprint(flat: Mapping[str, Any]) -> str:
    return objects.digest(_canonical(flat).encode())


def _canonical(value: Any) -> str:
    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    return json.dumps(json.loads(json.dumps(value), parse_float=number), sort_keys=True)
