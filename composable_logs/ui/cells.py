"""Values as the page gets them: a number that JavaScript holds exactly, or text."""

import math
from collections.abc import Iterable
from typing import Any

from composable_logs.core.text import shown

_MOST_NOTES = 20


def cell(value: Any) -> float | str | None:
    if value is None:
        return None
    is_whole = type(value) is int and abs(value) < 2**53
    if is_whole or (isinstance(value, float) and math.isfinite(value)):
        return value  # type: ignore[no-any-return]
    return shown(value)


def some_notes(notes: Iterable[str]) -> list[str]:
    """Each warning once, and not so many that they bury the page."""
    distinct = list(dict.fromkeys(notes))
    more = len(distinct) - _MOST_NOTES
    return [*distinct[:_MOST_NOTES], *[f"and {more:,} more warnings"] * (more > 0)]
