"""A child's name, settings and place, as a manager hands them to the engine."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from composable_logs.core.backend import BackendHooks, StoreHooks
from composable_logs.core.filters import Filter
from composable_logs.readers.shares import describe


@dataclass
class Child:
    """A backend with all that the config says about it."""

    name: str
    backend: BackendHooks
    options: dict[str, Any]
    filter: Filter = field(default_factory=Filter)
    #: It writes into `<root>/<run name>/<subdir>`, or with no root into `<run_dir>/<subdir>`.
    root: Path | None = None
    subdir: str = ""
    #: The directory that the logger was given, which is used as it is.
    fixed_dir: Path | None = None
    #: True for a backend that works without a manager.
    alone: bool = False
    #: True in a script that appends, which may log its steps in any order.
    takes_any_order: bool = False

    @property
    def is_store(self) -> bool:
        return isinstance(self.backend, StoreHooks)

    @property
    def on_callers_thread(self) -> bool:
        return self.alone or (self.backend.batch_size == 1 and not self.options["background"])

    def place(self, run_name: str, run_dir: Path) -> dict[str, Any]:
        """Its entry among the `children` of `run.json`."""
        home = self.fixed_dir or (self.root / run_name if self.root else Path())
        subdir = "" if self.fixed_dir else self.subdir
        place: dict[str, Any] = {
            "kind": self.backend.kind,
            "home": str(home),
            "dir": subdir,
            "store": self.is_store,
        }
        place |= describe(self.backend.holds, self.filter) if self.is_store else {}
        return place | ({"near": os.path.relpath(home, run_dir)} if home.is_absolute() else {})
