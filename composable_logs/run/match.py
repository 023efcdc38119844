"""Finding the run that `resume=true` continues."""

import glob
from collections.abc import Sequence
from pathlib import Path

from composable_logs.core.errors import LoggingError, warn
from composable_logs.run.job import Job
from composable_logs.run.manifest import FILE_NAME, Manifest, NewerFormatError, run_dirs
from composable_logs.run.params import differing, identity


def matching_run(root: Path, experiment: str, job: Job, ignore: Sequence[str]) -> Path | None:
    """The newest run of this experiment with the job's params. Says so if only others are there.

    Stored params are compared, not stored fingerprints, so `ignore` need not have been set when
    the run began.
    """
    wanted = identity(job.params, job.volatile, ignore)
    found = []
    for journal in root.glob(f"{glob.escape(experiment)}*/journal"):
        if not (lost := journal.with_name(FILE_NAME)).exists():
            warn(f"{lost} is gone, so that run is passed over in the search for one to resume")
    for directory in run_dirs(root):
        try:
            run = Manifest.read(directory)
        except LoggingError as error:
            if isinstance(error, NewerFormatError) and _named_after(directory, experiment):
                raise  # it may be the very run, and starting again would hide that
            warn(f"{error}. It is passed over in the search for a run to resume")
            continue
        if run.experiment_name == experiment:
            keys = differing(run.identity(ignore), wanted)
            sibling = bool(job.sweep and run.sweep and run.sweep["id"] == job.sweep["id"])
            if not (keys and sibling):
                found.append((len(keys), -run.created, directory, keys, run.identity()))
    if not found:
        return None
    _, _, directory, keys, before = min(found, key=lambda entry: entry[:3])
    if not keys:
        return directory
    changes = ", ".join(f"{k} ({before.get(k)!r} then, {wanted.get(k)!r} now)" for k in keys[:8])
    warn(
        f"starting a new run, because the nearest earlier one, {directory.name}, differs in "
        f"{changes}. To continue that one, set logging.resume_ignore=[{','.join(keys)}]"
    )
    return None


def _named_after(directory: Path, experiment: str) -> bool:
    return directory.name == experiment or directory.name.startswith(f"{experiment}_")
