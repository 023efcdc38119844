"""Whether a stored run's params and a job's are those of one experiment."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from composable_logs.run.job import Job
from composable_logs.run.manifest import Manifest
from composable_logs.run.objects import UNKNOWN
from composable_logs.run.params import (
    differing,
    flat_params,
    identity,
    is_ignored,
    is_stand_in,
    stand_in,
)
from composable_logs.run.secrets import MASK


class Comparison(NamedTuple):
    """The params that differ, and those that may."""

    #: For each key, its value `from` the run and `to` the job.
    changed: dict[str, dict[str, Any]]
    unknown: list[str]


def compare(run: Manifest, job: Job, ignore: Sequence[str] = ()) -> Comparison:
    before, after = run.identity(ignore), identity(job.params, job.volatile, ignore)
    stored, given = flat_params(run.app_params()), flat_params(job.params)
    # A release that noted no user kept only an object's name, and nothing of a masked value.
    is_old = "user" not in (attempt := run.attempts[run.last_active() - 1])
    found = Comparison({}, [key for key, value in after.items() if UNKNOWN in repr(value)])
    for key, digest in attempt.get("object_digests", {}).items():
        if job.object_digests.get(key, digest) != digest and not is_ignored(key, ignore):
            found.unknown.append(key)
    for key in differing(before, after):
        old, new = before.get(key, stored.get(key)), after.get(key, given.get(key))
        is_in_both = key in stored and key in given
        if is_in_both and (old == stand_in(new) or new == stand_in(old)):
            continue  # it was added to `public_keys`, or taken out
        if is_in_both and (_is_hidden(old, new) or (is_old and _may_have_been(old, new))):
            found.unknown.append(key)
        else:
            found.changed[key] = {"from": before.get(key), "to": after.get(key)}
    return Comparison(found.changed, sorted(set(found.unknown) - found.changed.keys()))


def change_text(key: str, change: Mapping[str, Any], longest: int | None = None) -> str:
    """A changed param in words, with up to `longest` characters of each value."""
    return f"{key} ({repr(change['from'])[:longest]} then, {repr(change['to'])[:longest]} now)"


def _is_hidden(old: Any, new: Any) -> bool:
    """Whether one of two values was masked with nothing kept to tell it by."""
    if any(value is None or isinstance(value, bool) for value in (old, new)):
        return False
    return MASK in (old, new) or (is_stand_in(new) and MASK in repr(old) and not is_stand_in(old))


def _may_have_been(old: Any, new: Any) -> bool:
    """Whether an earlier release could have stored a value as `old`."""
    if isinstance(new, str) and "(shape=" in new and ", sha256=" in new:
        return isinstance(old, list | str)
    if isinstance(old, str) and isinstance(new, str):
        return new == old or new.startswith(f"{old}(")
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return all(map(_may_have_been, old, new))
    if isinstance(old, Mapping) and isinstance(new, Mapping) and old.keys() == new.keys():
        return all(_may_have_been(old[key], new[key]) for key in old)
    return not differing({"": old}, {"": new})


def sure_differences(
    stored: Mapping[str, Any], given: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """A quick look at nested params: the stored numbers and plain words that are not the given."""
    found = {}
    for name, old in stored.items():
        if old != (new := given.get(name, old)):
            if type(old) is dict and type(new) is dict:
                found.update(sure_differences(old, new, f"{prefix}{name}."))
            elif _is_plain(old) and _is_plain(new):
                found[prefix + name] = old
    return found


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return MASK not in value and "(" not in value
    return isinstance(value, int | float) and value == value
