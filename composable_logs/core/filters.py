"""`include` and `exclude`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeAlias

from composable_logs.core.record import DEFAULT_SCOPE

Globs: TypeAlias = Sequence[str] | str | None


def matches(glob: str, scope: str, name: str) -> bool:
    """Globs are on `scope/name`. In the scope `metrics`, the name alone will do as well."""
    return fnmatchcase(f"{scope}/{name}", glob) or (
        scope == DEFAULT_SCOPE and fnmatchcase(name, glob)
    )


@dataclass(frozen=True)
class Filter:
    """A child's globs, with those of the managers above it. A name must pass them all."""

    includes: tuple[tuple[str, ...], ...] = ()
    excludes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.includes or self.excludes)

    def narrowed(self, include: Globs, exclude: Globs) -> "Filter":
        includes = (*self.includes, _globs(include)) if include else self.includes
        return Filter(includes, self.excludes + _globs(exclude))

    def passes(self, scope: str, name: str) -> bool:
        def any_of(globs: Sequence[str]) -> bool:
            return any(matches(glob, scope, name) for glob in globs)

        return all(map(any_of, self.includes)) and not any_of(self.excludes)

    def may_pass(self, scope: str) -> bool:
        """False if it is plain that no name in a scope passes."""
        start = f"{scope}/"

        def may_match(glob: str) -> bool:
            literal = re.split(r"[*?[]", glob)[0]
            return scope == DEFAULT_SCOPE or literal.startswith(start) or start.startswith(literal)

        shut = f"{start}*" in self.excludes or "*" in self.excludes
        return not shut and all(any(map(may_match, globs)) for globs in self.includes)


def _globs(globs: Globs) -> tuple[str, ...]:
    return (globs,) if isinstance(globs, str) else tuple(globs or ())
