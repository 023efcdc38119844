"""Params that are read from the end of a run's path."""

import re
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

from composable_logs.core.errors import ConfigError

#: How many folders a tool may add below a pattern.
_TOOL_LEVELS = 2
_FIELD = re.compile(r"\{([^{}]*)\}|\*")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_SUFFIX = re.compile(r"(\.monitor)?\.[ct]sv$", re.IGNORECASE)


class Match(NamedTuple):
    """What a pattern has found in a path."""

    params: dict[str, Any]
    #: The path up to the end of the match, and up to its start.
    place: Path
    above: Path


class _Pattern:
    """A pattern such as `{algo}/seed_{seed}`, for the end of a run's path. A `*` is any text."""

    def __init__(self, text: str) -> None:
        parts = _FIELD.split(_SUFFIX.sub("", text.strip("/")))
        self._literals, self._fields = parts[::2], parts[1::2]
        self._keys = [key.strip() for key in self._fields if key is not None]
        is_sound = all(self._keys) and len(set(self._keys)) == len(self._keys) > 0
        if not is_sound or re.search("[{}]", "".join(self._literals)):
            raise ConfigError(
                f"the pattern {text!r} must name each param once, in braces: '{{algo}}/{{seed}}'"
            )
        self._depth = "".join(self._literals).count("/") + 1

    def match(self, path: Path) -> Match | None:
        """A match in which the seed is a number goes first."""
        places = [bare(path), *islice(path.parents, _TOOL_LEVELS)]
        for seed, place in product((r"\d+", "[^/]+?"), places):
            end = "/".join(place.parts[-self._depth :])
            if len(place.parts) > self._depth and (found := re.fullmatch(self._regex(seed), end)):
                params = dict(zip(self._keys, map(typed, found.groups()), strict=True))
                return Match(params, place, place.parents[self._depth - 1])
        return None

    def _regex(self, seed: str) -> str:
        fields = [
            "[^/]*?" if key is None else f"({seed if key == 'seed' else '[^/]+?'})"
            for key in self._fields
        ]
        pairs = zip(map(re.escape, self._literals), [*fields, ""], strict=True)
        return "".join(literal + one for literal, one in pairs)


class Patterns:
    """Any number of patterns, of which the first that matches counts."""

    def __init__(self, texts: str | Sequence[str] | None) -> None:
        self._texts = [texts] if isinstance(texts, str) else list(texts or ())
        self._patterns = [*map(_Pattern, self._texts)]

    def __bool__(self) -> bool:
        return bool(self._texts)

    def __str__(self) -> str:
        return " or ".join(self._texts)

    def match(self, path: Path) -> Match | None:
        return next(filter(None, (pattern.match(path) for pattern in self._patterns)), None)


def bare(path: Path) -> Path:
    """A file's path without `.csv`."""
    return path if path.is_dir() else path.with_name(_SUFFIX.sub("", path.name) or path.name)


def typed(text: str) -> Any:
    """A number, if the text is one."""
    if not _NUMBER.fullmatch(text) or len(text) > 30:
        return text or None
    return int(text) if text.lstrip("+-").isdecimal() else float(text)
