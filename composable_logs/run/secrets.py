"""Finding secrets among params, by their key's name and inside URLs."""

import os
import re
from collections.abc import Mapping, Sequence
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
# Names that are as likely to be a model's, such as `pool_token`, unless they name a service.
_DOUBTFUL_NAME = re.compile(r"[a-z0-9]_token$|(^|_)(signature|sig)$")
_SERVICE_TOKEN = re.compile(
    r"(^|_)(access|api|app|auth|aws|bearer|bot|ci|client|comet|databricks|gh|github|gitlab|hf|hub"
    r"|huggingface|jwt|mlflow|neptune|oauth|openai|private|refresh|sas|secret|security|service"
    r"|session|slack|tracking|vault|wandb)_token$"
)
# Twelve letters and digits in a row, mixed.
_GENERATED_VALUE = re.compile(r"(?=[A-Za-z]{0,40}\d)(?=\d{0,40}[A-Za-z])[A-Za-z\d]{12}")
_URL_LOGIN = re.compile(r"(?<=:/)(/?[^\s/:]*):(?!\d+/)(?:[^\s/]*|[^\s@]*[^\s@/])@")
_URL_TOKEN = re.compile(r"(?<=://)[\w-]{20,}@")
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]+) ?= ?(?=('[^']*'|\"[^\"]*\"|[^\s&;#]+))")
#: A shorter value, such as `none`, would be found all over a text.
_SHORTEST_KNOWN_VALUE = 6

#: The values that this process has masked among params. They are never written anywhere.
_masked_values: set[str] = set()


class Secrets:
    """The built-in rules, with a user's globs of keys that are secret and of keys that are not."""

    def __init__(
        self,
        secret_keys: Sequence[str] = (),
        public_keys: Sequence[str] = (),
        *,
        sure_only: bool = False,
    ) -> None:
        """With `sure_only`, a value that may just as well be a setting is taken for one."""
        self.secret_keys, self.public_keys = tuple(secret_keys), tuple(public_keys)
        self._sure_only = sure_only

    def sure_only(self) -> "Secrets":
        return Secrets(self.secret_keys, self.public_keys, sure_only=True)

    def is_doubtful(self, key: str) -> bool:
        """Whether a key is taken for a secret's, and may as well be a setting's."""
        return self.is_secret(key) and not self.sure_only().is_secret(key)

    def is_declared(self, key: str) -> bool:
        """Whether the user has said that a key is secret."""
        return _matches(key, self.secret_keys)

    def is_secret(self, key: str, value: Any = "") -> bool:
        """Whether a value under a dotted key is one. A switch or a null is not."""
        if value is None or isinstance(value, bool):
            return False
        if self.is_declared(key) or _matches(key, self.public_keys):
            return self.is_declared(key)
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", key.rpartition(".")[2]).lower()
        if isinstance(value, int | float) and words.endswith(("token", "sig")):
            return False
        if self._sure_only and _is_in_doubt(words, value):
            return False
        return bool(_SECRET_NAME.search(words)) and not _VOCABULARY.search(words)

    def mask_text(self, text: str) -> str:
        """Mask the passwords in URLs, and the values of `secret=value` pairs."""
        text = mask_urls(text)
        for pair in reversed(list(_ASSIGNMENT.finditer(text))):
            if self.is_secret(pair[1], pair[2]):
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

    def known_values(self) -> list[str]:
        """Those that params have had and that the environment has, the longest first."""
        from_environment = (value for key, value in os.environ.items() if self.is_secret(key))
        found = {*_masked_values, *from_environment}
        # A path, as in PWD, only says where something is.
        usable = (v for v in found if len(v) >= _SHORTEST_KNOWN_VALUE and not os.path.exists(v))
        return sorted(usable, key=len, reverse=True)


def mask_urls(text: str) -> str:
    return _URL_TOKEN.sub(f"{MASK}@", _URL_LOGIN.sub(rf"\1:{MASK}@", text))


def remember(value: Any) -> None:
    """Note a masked value, so that it is also found in a text that does not give its key."""
    if isinstance(value, str):
        _masked_values.add(value)
    elif isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        _masked_values.update(item for item in items if isinstance(item, str))


def _matches(key: str, globs: Sequence[str]) -> bool:
    texts = key.lower(), key.rpartition(".")[2].lower()
    return any(fnmatchcase(text, glob.lower()) for glob in globs for text in texts)


def _is_in_doubt(words: str, value: Any) -> bool:
    is_generated = isinstance(value, str) and _GENERATED_VALUE.search(value)
    is_setting = _DOUBTFUL_NAME.search(words) and not _SERVICE_TOKEN.search(words)
    return bool(is_setting) and not is_generated and not isinstance(value, Mapping)
