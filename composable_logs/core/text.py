"""Any object as text that can be stored, or shown."""

import json
from enum import Enum
from typing import Any

from composable_logs.core.errors import printable


def as_text(value: object) -> str:
    """Text that UTF-8 can hold: a lone surrogate is spelled out."""
    text = str(value.value if isinstance(value, Enum) else value)
    return text.encode(errors="backslashreplace").decode()


def shown(value: Any) -> str:
    """A param or a value on one line."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, float):
        return repr(value)
    return printable(json.dumps(value, ensure_ascii=False))
