"""Finding secrets among params, by their key's name and inside URLs."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any

MASK = "***"

_SECRET_NAME = re.compile(
    r"(^|_)(password|passwd|pwd|passphrase|secrets?|token|credentials?|authorization|auth|apikey"
    r"|(api|access|account|secret|private|auth|client|license|wandb|signing)_?keys?"
    r"|access_key_id|signature|sig)$"
)
# A tokenizer's settings, which are params like any other.
_VOCABULARY = re.compile(
    r"(^|_)(pad|eos|bos|unk|sep|cls|mask|start|stop|end|special|next|per|max|min|first|last"
    r"|image|video|audio)_token$"
)
_URL_LOGIN = re.compile(r"(?<=:/)(/?[^\s/:]*):(?!\d+/)(?:[^\s/]*|[^\s@]*[^\s@/])@")
_URL_TOKEN = re.compile(r"(?<=://)[\w-]{20,}@")
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]+) ?= ?(?=('[^']*'|\"[^\"]*\"|[^\s&;#]+))")


class Secrets:
    """The built-in rules, and a user's globs for more keys, such as `*_dsn`."""

    def __init__(self, extra_keys: Sequence[str] = ()) -> None:
        self._globs = [glob.lower() for glob in extra_keys]

    def is_secret(self, key: str, value: Any = "") -> bool:
        """Whether a value under a dotted key is one. A switch or a null is not."""
        if value is None or isinstance(value, bool):
            return False
        name = key.rpartition(".")[2]
        if any(fnmatchcase(text.lower(), glob) for glob in self._globs for text in (key, name)):
            return True
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
        if isinstance(value, int | float) and words.endswith(("token", "sig")):
            return False
        return bool(_SECRET_NAME.search(words)) and not _VOCABULARY.search(words)

    def mask_text(self, text: str) -> str:
        """Mask the passwords in URLs, and the values of `secret=value` pairs."""
        text = _URL_TOKEN.sub(f"{MASK}@", _URL_LOGIN.sub(rf"\1:{MASK}@", text))
        for pair in reversed(list(_ASSIGNMENT.finditer(text))):
            if self.is_secret(pair[1]):
                text = text[: pair.start(2)] + MASK + text[pair.end(2) :]
        return text

    def mask_override(self, override: str) -> str:
        """A command line override, which may hold a whole mapping as `key={a:1,b:2}`."""
        key, equals, value = override.partition("=")
        inner = re.findall(r"[{,]\s*([\w.-]+)\s*:", value)
        above = accumulate(key.lstrip("+~").split("."), lambda path, name: f"{path}.{name}")
        if equals and any(map(self.is_secret, [*above, *inner])):
            return f"{key}={MASK}"
        return self.mask_text(override)
