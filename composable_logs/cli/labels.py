"""What a table or a legend calls a param, a value or a metric."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from typer import BadParameter

from composable_logs.analysis.entry import Entry
from composable_logs.core.errors import ConfigError, suggest
from composable_logs.core.text import shown


class Labels:
    """The `--label OLD=NEW` options. OLD is a value, `key=value`, a key or a metric."""

    def __init__(
        self, options: Sequence[str] | None, entries: Sequence[Entry], metrics: Iterable[str]
    ) -> None:
        self._new: dict[str, str] = {}
        pairs = {(k, shown(v)) for entry in entries if options for k, v in entry.params.items()}
        known = {*metrics, *(name for k, v in pairs for name in (k, v, f"{k}={v}"))}
        for option in options or ():
            # Both sides may have a "=" in them, so OLD is the longest start that names something.
            if not (ends := [i for i, character in enumerate(option) if character == "="]):
                raise BadParameter(f"{option!r} is not OLD=NEW", param_hint="--label")
            if (end := next((i for i in reversed(ends) if option[:i] in known), None)) is None:
                hint = suggest(option[: ends[0]], (name for name in known if "=" not in name))
                raise ConfigError(f"--label {option} names no param, value or metric. {hint}")
            self._new[option[:end]] = option[end + 1 :]
        #: The params of which some value has a label.
        self._named = {k for k, v in pairs if v in self._new or f"{k}={v}" in self._new}

    def __bool__(self) -> bool:
        return bool(self._new)

    def name(self, name: str) -> str:
        """What to call a key or a metric."""
        return self._new.get(name, name)

    def value(self, key: str, value: Any) -> Any:
        text = shown(value)
        return self._new.get(f"{key}={text}", self._new.get(text, value))

    def pairs(self, params: Mapping[str, Any], keys: Sequence[str]) -> str:
        """A group's text in a legend, such as `algo=ppo, lr=0.1`.

        A value with a label stands without its key, and so do the other texts of that param.
        """
        parts = []
        for key in (key for key in keys if params[key] is not None or len(keys) == 1):
            label = self.value(key, params[key])
            if label is not params[key]:
                parts.append(label)
            elif key in self._named and isinstance(label, str):
                parts.append(_cut(shown(label)))
            else:
                parts.append(f"{self.name(key)}={_cut(shown(label))}")
        return ", ".join(filter(None, parts)) or "all runs"

    def heading(self, params: Mapping[str, Any], keys: Sequence[str]) -> str:
        """For a panel or a column, where a name needs no key before it."""
        values = [self.value(key, params[key]) for key in keys]
        parts = (
            value if isinstance(value, str) else f"{self.name(key)}={shown(value)}"
            for key, value in zip(keys, values, strict=True)
        )
        return ", ".join(filter(None, parts))


def _cut(text: str) -> str:
    return text if len(text) <= 40 else f"{text[:18]}...{text[-19:]}"
