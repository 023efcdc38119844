"""The requests that we make of a bucket, through obstore, and their errors in our words."""

import html
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from composable_logs.bucket.address import Address
from composable_logs.core.errors import LoggingError, require_extra
from composable_logs.core.worker import Worker

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

#: No request carries more, unless a file is so large that it would have too many parts.
CHUNK_BYTES = 8 << 20
_MOST_PARTS = 9000
_SMALL_BYTES = 256 << 10
_SMALL_SECS, _LARGE_SECS = 10, 180
_THREADS, _MOST_TRIES = 8, 5
#: The ids of the processes that have used obstore. A forked one inherits its parent's.
_USED_BY: set[int] = set()
_ADVICE = {
    "NoSuchBucket": "Create the bucket first, or check its name and the endpoint",
    "redirect": "Set AWS_REGION to the bucket's region",
    "403": "Check the credentials, and that they may list, read, write and delete there",
    "401": "Check the credentials",
    "no answer": "Check the network, and the endpoint if you have set one",
}


class BucketError(LoggingError):
    """A request has failed. The message holds neither the endpoint nor a credential."""


class Missing(BucketError):
    """There is no object with that key."""


class Conflict(BucketError):
    """A conditional write has found another object than it expected."""


class Stored(NamedTuple):
    """A small object, with what a conditional write needs to replace it."""

    data: bytes
    version: dict[str, str]
    written: float


class Listed(NamedTuple):
    """What lies directly under a prefix: the folders' names, and each object's tag by its name."""

    folders: list[str]
    tags: dict[str, str]


class Bucket:
    """The objects under one address. Keys are relative to it."""

    def __init__(self, address: Address) -> None:
        self.address = address
        if _USED_BY - {os.getpid()}:  # obstore would wait for ever, for threads that are gone
            raise LoggingError(
                f"{address} cannot be reached from a forked process, as its parent has used a "
                "bucket. Start the process with the method 'spawn'"
            )
        require_extra("obstore", "s3", str(address))
        settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        with self._errors():
            self._small, self._large = _stores(address.scheme, address.bucket, settings)
        _USED_BY.add(os.getpid())

    def get(self, key: str, unless_tag: str | None = None) -> Stored | None:
        """A small object, or None if its tag is still `unless_tag`. Raises `Missing`."""
        from obstore.exceptions import NotModifiedError

        with self._errors():
            try:
                options = {"if_none_match": unless_tag} if unless_tag else None
                found = self._small.get(self._key(key), options=options)
            except NotModifiedError:
                return None
            meta = found.meta
            return Stored(bytes(found.bytes()), _version(meta), meta["last_modified"].timestamp())

    def find(self, key: str) -> Stored | None:
        try:
            return self.get(key)
        except Missing:
            return None

    def swap(self, key: str, data: bytes, version: Mapping[str, str] | None) -> dict[str, str]:
        """Replace that version of an object. With none, there must be no such object."""
        with self._errors():
            return _version(self._small.put(self._key(key), data, mode=version or "create"))

    def put(self, key: str, data: bytes) -> None:
        with self._errors():
            store = self._small if len(data) < _SMALL_BYTES else self._large
            store.put(self._key(key), data, use_multipart=False)

    def put_chunks(self, key: str, chunks: Iterable[bytes], size: int) -> None:
        if size <= CHUNK_BYTES:
            self.put(key, b"".join(chunks))
            return
        with self._errors():
            part = max(CHUNK_BYTES, size // _MOST_PARTS)
            self._large.put(self._key(key), iter(chunks), chunk_size=part, max_concurrency=4)

    def read(self, key: str) -> bytes:
        with self._errors():
            return bytes(self._large.get(self._key(key)).bytes())

    def chunks(self, key: str, size: int, start: int = 0) -> Iterator[bytes]:
        store = self._small if size < _SMALL_BYTES else self._large
        for offset in range(start, size, CHUNK_BYTES):
            with self._errors():
                end = min(offset + CHUNK_BYTES, size)
                chunk = bytes(store.get_range(self._key(key), start=offset, end=end))
            yield chunk

    def list(self) -> Listed:
        with self._errors():
            found = self._small.list_with_delimiter(self.address.key or None)
        folders = [prefix.rstrip("/").rpartition("/")[2] for prefix in found["common_prefixes"]]
        tags = {one["path"].rpartition("/")[2]: one["e_tag"] for one in found["objects"]}
        return Listed(folders, tags)

    def keys(self, folder: str) -> set[str]:
        """The keys of the objects in a folder, at any depth."""
        with self._errors():
            found = self._small.list(self._key(folder)).collect()
        return {one["path"].removeprefix(self._key("")) for one in found}

    def delete(self, keys: Iterable[str]) -> None:
        if whole := [self._key(key) for key in keys]:
            with self._errors():
                self._large.delete(whole)

    def _key(self, key: str) -> str:
        return (self.address / key).key

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from obstore import exceptions

        try:
            yield
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise Conflict(f"{self.address} was changed by another process") from None
        except (exceptions.BaseError, FileNotFoundError) as error:
            if getattr(error, "filename", None):  # a local file that was being sent
                raise
            is_missing = isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error)
            kind = Missing if is_missing else BucketError
            raise kind(f"{self.address} cannot be used: {_reason(str(error))}") from None


def _version(meta: Mapping[str, Any]) -> dict[str, str]:
    return {key: meta[key] for key in ("e_tag", "version") if meta.get(key)}


def _reason(text: str) -> str:
    """The cause in an error's text, with advice, and without the endpoint or an access key's id."""
    text = text.partition("\n\nDebug source")[0]
    status = re.search(r"status code: (\d+ [A-Za-z ]+)", text)
    code, message = (re.search(f"<{tag}>([^<]*)<", text) for tag in ("Code", "Message"))
    if status:
        reason = ", ".join(html.unescape(part[1]) for part in (status, code, message) if part)
    elif "HTTP error" in text:
        reason = "there is no answer from the server"
    else:
        reason = re.sub(r"https?://\S+", "the server", text)[:300]
    advice = next((advice for sign, advice in _ADVICE.items() if sign in reason), None)
    return f"{reason.rstrip('.')}. {advice}" if advice else reason.rstrip(".")


@lru_cache(16)
def _stores(scheme: str, bucket: str, _environment: object) -> tuple[Any, Any]:
    """One client that soon gives up, for small requests, and one that waits for large ones."""
    from obstore.store import from_url

    access = _s3_access(bucket) if scheme == "s3" else {}
    pauses = {
        "init_backoff": timedelta(seconds=0.2),
        "max_backoff": timedelta(seconds=1),
        "base": 2,
    }
    retries = {"max_retries": 3, "retry_timeout": timedelta(seconds=_SMALL_SECS), "backoff": pauses}

    def store(seconds: float) -> Any:
        client = {"allow_http": True, "timeout": timedelta(seconds=seconds)}
        options: Any = {**access, "client_options": client, "retry_config": retries}
        return from_url(f"{scheme}://{bucket}", **options)

    return store(_SMALL_SECS), store(_LARGE_SECS)


def _s3_access(bucket: str) -> dict[str, Any]:
    """The endpoint, region and credentials, as boto3 finds them.

    obstore alone knows no profiles, and always asks a metadata address.
    """
    require_extra("boto3", "s3", f"s3://{bucket}")
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    def current() -> dict[str, Any]:
        try:
            keys = credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise BucketError(f"the credentials for s3://{bucket} are of no use: {error}") from None
        found = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
        return found | {"token": keys.token, "expires_at": datetime.now(UTC) + timedelta(minutes=9)}

    try:
        session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
        credentials, region = session.get_credentials(), session.region_name or "us-east-1"
        endpoint = credentials and session.client("s3", region).meta.endpoint_url
    except (BotoCoreError, ValueError) as error:
        reason = re.sub(r"(?<=endpoint):.*", ". It must begin with https:// or http://", str(error))
        raise BucketError(f"s3://{bucket} cannot be used: {reason}") from None
    if credentials is None:
        raise BucketError(
            f"s3://{bucket} cannot be used: there are no credentials. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        )
    return {"endpoint": endpoint, "region": region, "credential_provider": current}


def despite_merges(fetch: Callable[[], None]) -> None:
    """A live job deletes pieces that it has merged, so a fetch may need to read the head again."""
    for _ in range(_MOST_TRIES - 1):
        with suppress(Missing):
            return fetch()
    return fetch()


def each(request: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Make a request for each item, several at a time. The first error ends it, and is raised.

    It uses no `ThreadPoolExecutor`, as those take no work once the program is exiting.
    """
    if len(items) < 2:
        return list(map(request, items))
    results: dict[int, _Result] = {}
    todo = list(enumerate(items))[::-1]

    def work() -> None:
        try:
            while taken := _take(todo):
                results[taken[0]] = request(taken[1])
        finally:
            todo.clear()

    workers = [Worker("requests", lambda: None, None) for _ in items[:_THREADS]]
    jobs = [worker.submit(work) for worker in workers]
    try:
        for job in jobs:
            while not job.wait(0.05):
                pass
        for job in jobs:
            job.result()
    finally:
        todo.clear()
        for worker in workers:
            worker.stop()
    return [results[number] for number in range(len(items))]


def _take(todo: list[_Item]) -> _Item | None:
    try:
        return todo.pop()
    except IndexError:
        return None
