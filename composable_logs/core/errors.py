"""What goes wrong, and how it is put into words."""

import difflib
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec

_NOT_THE_USERS = ("composable_logs.", "hydra.", "omegaconf.", "contextlib", "functools")
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class LoggingError(RuntimeError):
    """A run cannot be written, resumed or read."""


class ConfigError(LoggingError, ValueError):
    """A setting is wrong. The message names its key.

    It is both a `LoggingError` and a `ValueError`.
    """


class FilesChanged(LoggingError):
    """A store's files are no longer as it left them, so it has to be put right from the journal."""

    @classmethod
    def at(cls, path: object) -> "FilesChanged":
        return cls(f"{path} was changed or removed by something else")


class OutsidePath(LoggingError):
    """A run's bookkeeping names a place outside the run, where nothing may be written."""


class LoggingWarning(UserWarning):
    """Something was left out or went wrong, and logging goes on."""


def warn(message: str) -> None:
    """Warn from the line of the user's code that led here."""
    if (notes := _collected.get()) is not None:
        notes += [message] * (message not in notes)
        return
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
        level, frame = level + 1, frame.f_back
    warnings.warn(encodable(printable(message)), LoggingWarning, stacklevel=level)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """This thread's warnings go into a list, each once, and are not shown."""
    notes: list[str] = []
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)


def announce(message: str) -> None:
    """One line about something that is no fault, and so must not stop a program as warnings can."""
    logging.getLogger("composable_logs").warning("%s", printable(message))


class Warnings:
    """Gives each warning once, whatever the number of calls and children that lead to it."""

    def __init__(self) -> None:
        self._topics: set[str] = set()

    def once(self, message: str, topic: str | None = None) -> None:
        if (topic := topic or message) not in self._topics:
            self._topics.add(topic)
            warn(message)


def printable(text: str) -> str:
    """Spell out control characters, so that a terminal shows the text and obeys none of it."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def encodable(text: str) -> str:
    """Spell out the characters that standard output cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _fit_to_stdout(record: logging.LogRecord) -> bool:
    """Hydra's handler writes to standard output, and loses a line that it cannot encode."""
    if (shown := encodable(message := record.getMessage())) != message:
        record.msg, record.args = shown, None
    return True


logging.getLogger("composable_logs").addFilter(_fit_to_stdout)


def suggest(word: str, options: Iterable[str], prefix: str = "") -> str:
    """A sentence with the options nearest to a mistyped word, or else the options there are."""
    known = sorted(set(options))
    if near := difflib.get_close_matches(word, known, n=3):
        return f"Did you mean {' or '.join(prefix + name for name in near)}?"
    shown = ", ".join(known[:30]) + (", ..." if len(known) > 30 else "")
    return f"Choose from: {shown}." if known else "There is nothing to choose from."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def require_extra(module: str, extra: str, user: str, package: str = "") -> None:
    """Refuse `user` unless the module that its extra installs is there. Imports nothing."""
    if find_spec(module) is None:
        raise ConfigError(
            f"{user} needs {module}, which is not installed. Run: pip install {package or module} "
            f"(or, in a clone of composable_logs: pip install '.[{extra}]')"
        )
