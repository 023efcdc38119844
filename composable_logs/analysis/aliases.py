"""Names that mean the same."""

from collections.abc import Iterable, Mapping

from composable_logs.analysis.entry import Entry
from composable_logs.core.errors import ConfigError
from composable_logs.core.record import series_name, split_series
from composable_logs.core.series import Series


class Aliases:
    """The new names of metrics, axes, params and params' values. Call it with an old name."""

    def __init__(self, pairs: Mapping[str, str] | None = None) -> None:
        if not isinstance(pairs := {} if pairs is None else pairs, Mapping):
            raise ConfigError(f"aliases must map each old name to a new one, not {pairs!r}")
        for old, new in pairs.items():
            if not (isinstance(old, str) and isinstance(new, str) and old and new):
                raise ConfigError(f"the alias {old!r}: {new!r} must be two names")
        changes = {old: new for old, new in pairs.items() if old != new}
        self._new = {old: _end_of_chain(old, changes) for old in changes}

    def __bool__(self) -> bool:
        return bool(self._new)

    def __call__(self, name: str) -> str:
        return self._new.get(name, name)

    def rename_params(self, entry: Entry) -> None:
        keys = self._renamed(entry.params)
        values = (self(v) if isinstance(v, str) else v for v in entry.params.values())
        entry.params = dict(zip(keys.values(), values, strict=True))
        entry.choices = {keys.get(key, key) for key in entry.choices}
        entry.typed = frozenset(keys.get(key, key) for key in entry.typed)

    def rename_series(self, found: list[Series]) -> list[Series]:
        names = self._renamed(series_name(one.scope, one.name) for one in found)
        renamed = []
        for one in found:
            old = series_name(one.scope, one.name)
            scope, _, name = one[:3] if names[old] == old else split_series(names[old])
            renamed.append(one._replace(scope=scope, axis=self(one.axis), name=name))
        return renamed

    def _renamed(self, names: Iterable[str]) -> dict[str, str]:
        """A name stays if the run has the new one already, so two things never become one."""
        found = {name: name for name in names}
        for name in found:
            if name in self._new and self._new[name] not in found.values():
                found[name] = self._new[name]
        return found


def _end_of_chain(name: str, changes: Mapping[str, str]) -> str:
    passed = [name]
    while passed[-1] in changes:
        if (new := changes[passed[-1]]) in passed:
            raise ConfigError(f"the aliases go in a circle: {', '.join([*passed, new])}")
        passed.append(new)
    return passed[-1]
