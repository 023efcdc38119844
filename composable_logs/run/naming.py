"""The name of a run's directory, and claiming it."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from composable_logs.core import disk
from composable_logs.core.errors import ConfigError
from composable_logs.run.secrets import MASK
from composable_logs.run.settings import RunSettings

_NOT_THE_EXPERIMENT = re.compile(r"[+~]*(logging|logger|preset|hydra|composable_logs)([./@=]|$)")


def run_name(experiment: str, overrides: Sequence[str], settings: RunSettings) -> str:
    """`<experiment>[_<overrides>][_<timestamp>]`, unless the settings give a name."""
    if settings.run_name:
        return _short(re.sub(r"^\.|[/\\\0-\x1f]+", "_", settings.run_name), 220)
    parts = [_short(re.sub(r"^[.-]|[^\w.-]+", "_", experiment), 80) or "run"]
    # Only characters that a shell and Hydra both take unquoted, as in `logging.resume=<name>`.
    words = [
        re.sub(r"(?:\.{2,}|[^A-Za-z0-9_.])+", "-", _spelled(override)).strip("-.")
        for override in overrides
        if not _NOT_THE_EXPERIMENT.match(override) and not override.endswith(f"={MASK}")
    ]
    parts.append(_short("_".join(filter(None, words)), 80))
    if settings.timestamp != "none":
        now = datetime.now(UTC) if settings.timestamp == "utc" else datetime.now().astimezone()
        parts.append(_short(re.sub(r"[^\w.+-]", "-", now.strftime(settings.timestamp_format)), 60))
    return "_".join(filter(None, parts))


def is_named(directory: Path, first_attempt: Mapping[str, Any], settings: RunSettings) -> bool:
    """Whether a run has the name that the settings ask for, if they ask for one.

    `a_2` counts as `a` if `claim` added the number, and not if the run asked to be `a_2`. A run
    from an earlier release has no note of what it asked for, and counts.
    """
    if not settings.run_name or directory.name == (name := run_name("", (), settings)):
        return True
    is_numbered = re.fullmatch(rf"{re.escape(name)}_\d+", directory.name)
    return bool(is_numbered and first_attempt.get("asked_name", name) == name)


def _spelled(override: str) -> str:
    return re.sub(r"^~", "no-", re.sub(r"=-(?=[\d.])", "=neg", override))


def _short(text: str, limit: int) -> str:
    if len(encoded := text.encode()) <= limit:
        return text
    digest = hashlib.sha256(encoded).hexdigest()[:8]
    return f"{encoded[: limit - 9].decode(errors='ignore')}-{digest}"


def claim(name: str, roots: Iterable[Path], take: Callable[[str], bool] = lambda _: True) -> str:
    """Create a new directory of one name under each root, and return that name.

    `mkdir` is the claim: of several processes, one succeeds, and the others take the next name.
    `take` claims a name somewhere else too, and says whether it was free there.
    """
    roots = list(dict.fromkeys(root.resolve() for root in roots))
    for root in roots:
        try:
            disk.make_dir(root)
        except OSError as error:
            raise ConfigError(f"the root_dir {root} cannot be made a directory: {error}") from error
    for number in count(1):
        candidate = name if number == 1 else f"{name}_{number}"
        with ExitStack() as undo, suppress(FileExistsError):
            for root in roots:
                (root / candidate).mkdir()
                undo.callback((root / candidate).rmdir)
            if take(candidate):
                undo.pop_all()
                break
    for root in roots:
        disk.sync(root)
    return candidate
