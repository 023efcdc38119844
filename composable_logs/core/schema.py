"""Checking settings against type annotations, with errors that say what to type."""

import os
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from composable_logs.core.errors import ConfigError, suggest
from composable_logs.core.options import BUCKET_URL, local_path

_WORDS = {
    int: "a whole number, 0 or more",
    float: "a number, 0 or more",
    bool: "true or false",
    str: "text",
    os.PathLike: "text",
    type(None): "null",
}
#: The settings that may be addresses in a bucket.
_ADDRESSES = ("logging.root_dir", "logging.resume", "logging.append_to", "logging.fork_from")


def checked(prefix: str, given: Mapping[str, Any], hints: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as their annotated types, and each choice in its own letter case.

    Every number among our settings is 0 or more, and a path is no URL.
    """
    result = {}
    for key, value in given.items():
        if key not in hints:
            keys = hints.keys() - {"training_interval"}  # an alias, and only in Python
            raise ConfigError(f"{prefix}{key} is not a setting. {suggest(str(key), keys, prefix)}")
        try:
            result[key] = _fit(value, hints[key])
        except TypeError:
            raise ConfigError(
                f"{prefix}{key} must be {_describe(hints[key])}, not {value!r}"
            ) from None
        is_path = os.PathLike[str] in typing.get_args(hints[key])
        if is_path and isinstance(value, str | os.PathLike):
            is_an_address = f"{prefix}{key}" in _ADDRESSES and BUCKET_URL.match(os.fspath(value))
            if not is_an_address:
                local_path(f"{prefix}{key}", value)
    return result


def _fit(value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        for option in arguments:
            try:
                return _fit(value, option)
            except TypeError:
                continue
    elif origin is Literal:
        if isinstance(value, str) and value.lower() in arguments:
            return value.lower()
    elif origin in (int, float):
        is_number = hasattr(value, "__float__") and not isinstance(value, bool)
        if is_number and value >= 0 and (origin is float or value % 1 == 0):
            return origin(value)  # YAML reads 1e3 as a float
    elif origin in (Sequence, list):
        if isinstance(value, Sequence) and not isinstance(value, str):
            return [_fit(item, arguments[0]) for item in value]
    elif origin in (Mapping, dict):
        if isinstance(value, Mapping):
            return {str(key): _fit(item, arguments[1]) for key, item in value.items()}
    elif origin is str and type(value) in (int, float):  # a name typed as 2026
        return str(value)
    elif origin not in _WORDS or isinstance(value, origin):
        return value
    raise TypeError


def _describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return ", or ".join(dict.fromkeys(map(_describe, arguments)))
    if origin is Literal:
        return "one of " + ", ".join(arguments)
    if origin in (Sequence, list):
        return "a list such as [a,b]"
    if origin in (Mapping, dict):
        return "a mapping such as {key: value}"
    return _WORDS.get(origin, str(origin))
