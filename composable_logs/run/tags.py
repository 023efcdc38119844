"""`tags.json`: a run's tags and its note, which a job and any number of commands may change."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from composable_logs.core import disk
from composable_logs.core.errors import ConfigError, LoggingError
from composable_logs.run.lock import locked

FILE_NAME = "tags.json"
#: A run with this tag is left out of comparisons.
IGNORE = "ignore"
_LONGEST_TAG = 100


@dataclass
class Tags:
    """A run's tags and its note, as in `tags.json`."""

    tags: list[str] = field(default_factory=list)
    note: str | None = None
    #: What configs have given so far. A relaunch does not bring back what was removed since.
    configured_tags: list[str] = field(default_factory=list)
    configured_note: str | None = None

    @classmethod
    def read(cls, run_dir: Path) -> "Tags":
        path = run_dir / FILE_NAME
        try:
            return cls.parse(path.read_bytes(), path) if path.exists() else cls()
        except OSError as error:
            raise LoggingError(f"{path} is damaged or unreadable: {error}") from error

    @classmethod
    def parse(cls, data: bytes, place: object) -> "Tags":
        try:
            document = json.loads(data)
            found = cls(**{key: document[key] for key in vars(cls()) if key in document})
            for tags in (found.tags, found.configured_tags):
                if not isinstance(tags, list) or not all(isinstance(tag, str) for tag in tags):
                    raise TypeError("its tags are no list of texts")
            return found
        except (ValueError, TypeError) as error:
            raise LoggingError(f"{place} is damaged or unreadable: {error}") from error

    def change(self, add: Sequence[str] = (), remove: Sequence[str] = ()) -> None:
        self.tags = [tag for tag in dict.fromkeys([*self.tags, *add]) if tag not in remove]

    def take_from_config(self, tags: Sequence[str], note: str | None) -> None:
        new = [tag for tag in tags if tag not in self.configured_tags]
        self.change(new)
        self.configured_tags += new
        if note and note != self.configured_note:
            self.note = self.configured_note = note


@contextmanager
def editing(run_dir: Path) -> Iterator[Tags]:
    """The tags, which are written back afterwards. Editors take turns."""
    with locked(run_dir / ".tags-lock"):
        tags = Tags.read(run_dir)
        yield tags
        disk.write_json(run_dir / FILE_NAME, vars(tags))


def as_tags(given: Sequence[str] | str, key: str) -> list[str]:
    """Commas separate tags, here as in `--where`. `key` is named in an error."""
    texts = [given] if isinstance(given, str) else given
    tags = [tag.strip() for text in texts for tag in text.split(",")]
    for tag in tags:
        if len(tag) > _LONGEST_TAG or not tag.isprintable():
            raise ConfigError(
                f"{key} has {tag!r:.120}. A tag is up to {_LONGEST_TAG} printable characters"
            )
    return list(dict.fromkeys(filter(None, tags)))
