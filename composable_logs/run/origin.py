"""Who launched a job, where and how, and what it died of. All of it is masked."""

import getpass
import os
import platform
import sys
import traceback
from typing import Any

from composable_logs.core.text import as_text
from composable_logs.run.job import Job
from composable_logs.run.launch import SCHEDULERS
from composable_logs.run.redact import Redactor
from composable_logs.run.secrets import Secrets

_LONGEST_MESSAGE, _LONGEST_TRACEBACK = 2000, 20_000


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())


def origin_of(job: Job, secrets: Secrets) -> dict[str, Any]:
    """What is known at once. The code takes longer, and is in `run.git`."""
    jobs = (f"{name} {job_id}" for key, name in SCHEDULERS.items() if (job_id := os.getenv(key)))
    return {
        "user": user(),
        "command": Redactor(secrets).command(job.command or sys.orig_argv),
        "cwd": str(job.launch_dir),
        "python": platform.python_version(),
        "scheduler_job": next(jobs, None),
    }


def error_facts(error: BaseException, secrets: Secrets) -> dict[str, str]:
    """An exception's `type`, `message` and `traceback`."""
    # Hydra and Lightning turn an error into an exit.
    while isinstance(error, SystemExit) and (cause := error.__cause__ or error.__context__):
        error = cause
    found, redactor = traceback.TracebackException.from_exception(error), Redactor(secrets)
    return {
        "type": type(error).__qualname__,
        "message": _shortened(str(found), _LONGEST_MESSAGE, redactor),
        "traceback": _shortened("".join(found.format()), _LONGEST_TRACEBACK, redactor),
    }


def _shortened(text: str, limit: int, redactor: Redactor) -> str:
    """It is masked first, since a cut could part a secret from its key."""
    text = as_text(redactor.text(text))
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"
