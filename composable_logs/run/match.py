"""Finding the run that `resume=true` continues."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from composable_logs.core.errors import LoggingError, announce, warn
from composable_logs.run import origin
from composable_logs.run.comparison import change_text, compare, sure_differences
from composable_logs.run.job import Job
from composable_logs.run.manifest import FILE_NAME, FORMAT_VERSION, Manifest, NewerFormatError
from composable_logs.run.naming import is_named
from composable_logs.run.params import is_ignored
from composable_logs.run.settings import RunSettings
from composable_logs.run.volatile import telling_differences

#: Says whether a run's `parent` is the one that the job would have.
IsKin: TypeAlias = Callable[[dict[str, Any] | None], bool]
#: If none matches, the nearest is sought among this many.
_MOST_COMPARED = 20
_SEED = re.compile(r"seeds?(?![a-z])", re.IGNORECASE)


class _Candidate(NamedTuple):
    """A run of the same experiment, after a quick look at its `run.json`."""

    directory: Path
    created: float
    differences: dict[str, Any]
    #: Whether it has the job's `run_name`. True if the job has none.
    is_named: bool


def matching_run(
    root: Path, experiment: str, job: Job, settings: RunSettings, is_kin: IsKin
) -> Path | None:
    """This user's newest run of the experiment with the job's params. Says so if there is none.

    Stored params are compared, not stored fingerprints, so `ignore` need not have been set when
    the run began. A run with the `run_name` comes before a newer one.
    """

    def order(one: _Candidate) -> tuple[Any, ...]:
        return len(one.differences), not one.is_named, -one.created, one.directory.name

    ignore = settings.resume_ignore
    candidates = sorted(_candidates(root, experiment, job, settings, is_kin), key=order)
    near, taken = [], None
    # Runs that differ only in a part of a volatile value. One that another job of this sweep has
    # is never resumed; any other is, if there is no better.
    of_siblings: list[tuple[Path, dict[str, Any]]] = []
    in_doubt: list[_Candidate] = []
    for number, candidate in enumerate(candidates):
        if candidate.differences and (in_doubt or number >= _MOST_COMPARED):
            break
        directory = candidate.directory
        if (run := _read(directory, experiment)) is None:
            continue
        changed, other_user = compare(run, job, ignore).changed, _other_user(run, directory)
        if not changed and not other_user:
            if not (told := telling_differences(run, job, ignore)):
                return _unless_misnamed(candidate, job, settings)
            if _is_another_jobs(run, job):
                of_siblings.append((directory, told))
            else:
                in_doubt.append(candidate)
        elif not changed:
            taken = taken or (directory, other_user)
        elif not other_user and not _are_siblings(run.sweep, job):
            near.append((directory, changed))
    if in_doubt:  # resuming it gives a warning
        return _unless_misnamed(in_doubt[0], job, settings)
    if of_siblings:
        directory, told = of_siblings[0]
        announce(
            f"Starting a new run, as {directory.name} is another job's, with another {min(told)}"
        )
    elif taken:
        warn(
            f"starting a new run, because {taken[0].name}, which has the same params, belongs to "
            f"{taken[1]}. To continue that one, set logging.resume={taken[0]}"
        )
    elif near:
        _warn_of_the_nearest(*min(near, key=lambda pair: len(pair[1])), candidates, job)
    return None


def _unless_misnamed(match: _Candidate, job: Job, settings: RunSettings) -> Path | None:
    """The directory of a run with the job's params, unless the job insists on its own name.

    A `run_name` may hold a time, so as a rule a run of another name is resumed too.
    """
    directory = match.directory
    if match.is_named:
        return directory
    if job.names_its_run:
        announce(
            f"{settings.run_name} is a new run. To continue {directory.name}, which has the same "
            f"params, give that directory"
        )
        return None
    announce(
        f"Continuing {directory.name}, which has the same params, though run_name is "
        f"{settings.run_name}. To keep the two apart, give each its own experiment_name"
    )
    return directory


def _warn_of_the_nearest(
    directory: Path, changed: dict[str, Any], candidates: Sequence[_Candidate], job: Job
) -> None:
    """Say why the most similar run is not resumed.

    It is silent if a sweep only grows by a seed or a value, as the advice would merge its runs.
    """

    def is_swept(key: str) -> bool:
        return len({one.differences[key] for one in candidates if key in one.differences}) > 1

    if any(_SEED.search(key) or (job.sweep and is_swept(key)) for key in changed):
        return
    shown = [change_text(key, change) for key, change in changed.items()][:8]
    warn(
        f"starting a new run, because the nearest earlier one, {directory.name}, differs in "
        f"{', '.join(shown)}. If that is the same experiment, continue it with "
        f"logging.resume_ignore=[{','.join(changed)}]"
    )


def _candidates(
    root: Path, experiment: str, job: Job, settings: RunSettings, is_kin: IsKin
) -> Iterator[_Candidate]:
    """There may be many thousands, so each costs little more than parsing its file."""
    ignored = cache(partial(is_ignored, ignore=settings.resume_ignore))
    for directory in (Path(entry.path) for entry in os.scandir(root)) if root.is_dir() else ():
        try:
            with open(os.path.join(directory, FILE_NAME), "rb") as file:
                run = json.loads(file.read())
            if run["format_version"] > FORMAT_VERSION:
                raise ValueError
            if run["experiment_name"] != experiment or not is_kin(run.get("parent")):
                continue
            differences = {
                key: value
                for key, value in sure_differences(run["params"], job.params).items()
                if not (ignored(key) or key in job.volatile or key in run["volatile_params"])
            }
            if not (differences and _are_siblings(run["sweep"], job)):
                named = is_named(directory, run["attempts"][0], settings)
                yield _Candidate(directory, float(run["created"]), differences, named)
        except (FileNotFoundError, NotADirectoryError):
            if directory.name.startswith(experiment) and (directory / "journal").exists():
                lost = directory / FILE_NAME
                warn(f"{lost} is gone, so that run is passed over in the search for one to resume")
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            found = _read(directory, experiment)  # which says what is wrong
            if found and found.experiment_name == experiment and is_kin(found.parent):
                yield _Candidate(
                    directory, 0.0, {}, is_named(directory, found.attempts[0], settings)
                )


def _read(directory: Path, experiment: str) -> Manifest | None:
    try:
        return Manifest.read(directory)
    except LoggingError as error:
        is_named_alike = directory.name == experiment or directory.name.startswith(f"{experiment}_")
        if isinstance(error, NewerFormatError) and is_named_alike:
            raise  # it may be the very run, and starting again would hide that
        warn(f"{error}. It is passed over in the search for a run to resume")
        return None


def _are_siblings(sweep: dict[str, Any] | None, job: Job) -> bool:
    return bool(job.sweep and sweep and sweep["id"] == job.sweep["id"])


def _is_another_jobs(run: Manifest, job: Job) -> bool:
    """Whether another job of this very sweep has made the run or resumed it."""
    jobs = (run.sweep, *(attempt.get("sweep") for attempt in run.attempts))
    return any(_are_siblings(sweep, job) and sweep != job.sweep for sweep in jobs)


def _other_user(run: Manifest, directory: Path) -> str | None:
    """Whose run it is, unless this user has worked on it."""
    users = [one["user"] for one in run.attempts if "user" in one and not one.get("idle")]
    if users:
        return None if origin.user() in users else str(users[0])
    # An earlier release noted no user. Root, as in a container, is taken to be anyone.
    owner, own = directory.stat().st_uid, os.getuid()
    return None if owner == own or 0 in (owner, own) else f"the user with the id {owner}"
