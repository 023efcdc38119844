"""Masking secrets in text that was not made for us: commands, diffs, tracebacks and output."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from composable_logs.run.secrets import MASK, Secrets, mask_urls

#: What comes before a value. The value is read only after a secret's key, as it may be very long.
_BEFORE_A_VALUE = (
    # key=value, key: value, "key": value, ["key"] = value, and key: str = value
    re.compile(
        r"""(?<![\w.-])([\w.-]+)(?:["']\]?)?"""
        r"(?:: ?(?:str|bytes|Optional|Final)[\w\[\]| ]{0,40}=|[ \t]{0,40}[=:])[ \t]*"
        r"(?:Bearer |Basic |Token )?"
    ),
    re.compile(r"(?<![\w-])--([\w.-]+)[ \t]+(?!-)"),
    # A variable with its default, as in os.getenv("KEY", "value")
    re.compile(r"""\(["']([A-Z][A-Z\d_]*)["'], ?(?:default=)?(?=["'])"""),
)
_VALUE = re.compile(r"""'[^'\n]*'|"[^"\n]*"|\[[^\]\n]*\]|[^\s&;#]+""")
# A comparison, a variable, a mapping whose own keys count, a type or a switch.
_NO_SECRET = re.compile(r"\$[{A-Z]|[={]|(?i:none|null|true|false|str|bytes|\?\?\?)$")


class Redactor:
    """A masker of free text. It hides what follows a secret's key, and the known `values`."""

    def __init__(self, secrets: Secrets, values: Sequence[str] | None = None) -> None:
        self._secrets = secrets
        self._is_secret_key = lru_cache(4096)(secrets.is_secret)
        known = secrets.known_values() if values is None else values
        either = "|".join(map(re.escape, known))
        self._known = re.compile(rf"(?<![^\W_])(?:{either})(?![^\W_])") if known else None

    def text(self, text: str, *, is_python: bool = False) -> str:
        """In Python code, a bare word outside strings and comments is a name, and is kept."""
        text = mask_urls(self._known.sub(MASK, text) if self._known else text)
        for pattern in _BEFORE_A_VALUE:
            parts, done = [], 0
            for before in pattern.finditer(text):
                if before.end() >= done and (span := self._secret_after(before, is_python)):
                    parts += [text[done : span[0]], MASK]
                    done = span[1]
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

    def _secret_after(self, before: re.Match[str], is_python: bool) -> tuple[int, int] | None:
        """Where it stands, without its quotes or the punctuation that follows it."""
        key, text = before[1].lstrip("-"), before.string
        if not self._is_secret_key(key) or not (found := _VALUE.match(text, before.end())):
            return None
        is_enclosed = len(found[0]) > 1 and found[0][0] + found[0][-1] in ("''", '""', "[]")
        value = found[0][1:-1] if is_enclosed else found[0].rstrip(",:)}'\"")
        if not value or _NO_SECRET.match(value) or not self._secrets.is_secret(key, _typed(value)):
            return None
        line = text[text.rfind("\n", 0, found.start()) + 1 : found.start()] if is_python else ""
        is_in_a_text = "#" in line or line.count('"') % 2 or line.count("'") % 2
        is_literal = value.isdecimal() or (is_enclosed and found[0].lstrip("[")[0] in "'\"")
        if is_python and not (is_literal or is_in_a_text):
            return None
        return found.start() + is_enclosed, found.start() + is_enclosed + len(value)


def _typed(word: str) -> Any:
    with suppress(ValueError):
        return float(word)
    return word
