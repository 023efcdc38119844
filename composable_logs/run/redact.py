"""Masking secrets in text that was not made for us: commands, diffs, tracebacks and output."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from composable_logs.run.secrets import MASK, Secrets, mask_urls

_VALUE = r"""(?=(?P<value>'[^'\n]*'|"[^"\n]*"|[^\s&;#]+))"""
# key=value, key: value, "key": value, ["key"] = value, and key: str = value
_SETTING = re.compile(
    r"""(?<![\w.-])(?P<key>[\w.-]+)(?:["']\]?)?"""
    r"(?:: ?(?:str|bytes|Optional|Final)[\w\[\]| ]{0,40}=|[ \t]{0,40}[=:])[ \t]*"
    r"(?:Bearer |Basic )?" + _VALUE
)
_FLAG = re.compile(r"(?<![\w-])--(?P<key>[\w.-]+)[ \t]+(?!-)" + _VALUE)
# A variable with its default, as in os.getenv("KEY", "value")
_DEFAULT = re.compile(r"""\(["'](?P<key>[A-Z][A-Z\d_]*)["'], ?(?:default=)?(?=["'])""" + _VALUE)
# A comparison, a variable, a call, a type or a switch.
_NO_LITERAL = re.compile(
    r"""["']?\$[{A-Z]|[={\[]|[A-Za-z_][\w.]*[(\[]|(?i:none|null|true|false|str|bytes|\?\?\?)$"""
)


class Redactor:
    """Masks what has a secret's key, as in params, and the known values wherever they stand."""

    def __init__(self, secrets: Secrets, values: Sequence[str] | None = None) -> None:
        self._secrets = secrets
        known = secrets.known_values() if values is None else values
        either = "|".join(map(re.escape, known))
        self._known = re.compile(rf"(?<![^\W_])(?:{either})(?![^\W_])") if known else None

    def text(self, text: str, *, is_python: bool = False) -> str:
        """In Python code, a bare word outside strings and comments is a name, and is kept."""
        text = mask_urls(self._known.sub(MASK, text) if self._known else text)
        for pattern in (_SETTING, _FLAG, _DEFAULT):
            parts, done = [], 0
            for found in pattern.finditer(text):
                start, end = _inner_span(found)
                if done <= start < end and self._is_secret(found, text[start:end], is_python):
                    parts += [text[done:start], MASK]
                    done = end
            text = "".join([*parts, text[done:]])
        return text

    def command(self, words: Sequence[str]) -> list[str]:
        masked = []
        for before, word in zip(["", *words], words, strict=False):
            follows_flag = before.startswith("-") and "=" not in before and not word.startswith("-")
            if follows_flag and self._secrets.is_secret(before.lstrip("-"), _typed(word)):
                masked.append(MASK)
            elif re.match(r"[+~]*[\w.@/-]+=", word):
                masked.append(self.text(self._secrets.mask_override(word)))
            else:
                masked.append(self.text(word))
        return masked

    def _is_secret(self, found: re.Match[str], value: str, is_python: bool) -> bool:
        is_quoted = found["value"][0] in "'\""
        if not self._secrets.is_secret(found["key"].lstrip("-"), _typed(value)):
            return False
        if _NO_LITERAL.match(found["value"] if is_quoted else value):
            return False
        if is_quoted or not is_python or value.isdecimal():
            return True
        before = found.string[found.string.rfind("\n", 0, found.start()) + 1 : found.end()]
        return "#" in before or bool(before.count('"') % 2 or before.count("'") % 2)


def _inner_span(found: re.Match[str]) -> tuple[int, int]:
    """Of the value without its quotes, or without the punctuation that follows it."""
    value, start = found["value"], found.start("value")
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return start + 1, start + len(value) - 1
    return start, start + len(value.rstrip(",:)}'\""))


def _typed(word: str) -> Any:
    with suppress(ValueError):
        return float(word)
    return word
