"""What a fork asks for, and knowing it again when the same command is given once more."""

from dataclasses import dataclass
from typing import Any

from composable_logs.run.manifest import FILE_NAME, Manifest
from composable_logs.run.settings import RunSettings
from composable_logs.run.site import Site


@dataclass(frozen=True)
class Lineage:
    """The parent and the `resume_epoch` that a job asks to fork from; all None if it does not.

    The `id` is also None if the parent has been deleted since.
    """

    path: str | None
    id: str | None
    asked: int | str | None

    @classmethod
    def of(cls, settings: RunSettings, site: Site) -> "Lineage":
        if not settings.fork_from:
            return cls(None, None, None)
        path = site.find(settings.fork_from)
        run_id = Manifest.read(path).id if (path / FILE_NAME).is_file() else None
        return cls(site.name_of(path), run_id, settings.resume_epoch)

    def is_kin(self, parent: dict[str, Any] | None) -> bool:
        """Whether a run with this `parent` came about in the same way."""
        if parent is None or self.path is None:
            return parent is None and self.path is None
        is_same_run = parent["id"] == self.id if self.id else parent["path"] == self.path
        return bool(is_same_run and self.asked in (parent["asked"], parent["epoch"]))
