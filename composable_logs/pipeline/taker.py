"""A child as the pipeline sees it: which values it takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from composable_logs.core.backend import BackendHooks
from composable_logs.core.clips import Audio
from composable_logs.core.errors import Warnings
from composable_logs.core.filters import Filter
from composable_logs.core.record import NUMBERS, series_name
from composable_logs.journal.rows import Columns


@dataclass(eq=False)
class Taker:
    """A child's name, its settings and its filter, with the backend that says what it can hold."""

    name: str
    backend: BackendHooks
    #: Its intervals, `reduce` and so on. An interval of None leaves the gating to the caller.
    options: Mapping[str, Any]
    filter: Filter
    warnings: Warnings
    #: Whether tianshou's calls also pass at a step that is an interval before the last.
    takes_any_order: bool = False
    _passing: dict[tuple[str, str], bool] = field(default_factory=dict)

    def passes(self, scope: str, name: str) -> bool:
        if not self.filter:
            return True
        if (scope, name) not in self._passing:
            self._passing[scope, name] = self.filter.passes(scope, name)
        return self._passing[scope, name]

    def takes(self, scope: str, name: str, kind: type) -> bool:
        """Whether a value gets through. Warns, once, of one that the backend cannot hold."""
        if not self.passes(scope, name):
            return False
        held = kind in NUMBERS or self.backend.takes(scope, kind, self.options["exclude_arrays"])
        if held is False:
            series = repr(series_name(scope, name))
            what = {str: "text", Audio: "audio"}.get(kind, f"{kind.__name__.lower()}s")
            message = f"is left out of each backend that, like {self.name}, cannot hold {what}"
            self.warnings.once(f"{series} {message}", series)
        return bool(held)

    def columns(self, scope: str, names: Sequence[str], kinds: Sequence[type]) -> Columns:
        """The places of the values that it takes; None for all."""
        if not self.filter and NUMBERS.issuperset(kinds):
            return None
        places = tuple(i for i, name in enumerate(names) if self.takes(scope, name, kinds[i]))
        return None if len(places) == len(names) else places
