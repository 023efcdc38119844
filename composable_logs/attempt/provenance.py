"""What an attempt records of itself: its code, its tags and its output."""

import json
import sys
from collections.abc import Callable
from functools import partial

from composable_logs.attempt.run_json import RunJson
from composable_logs.children.health import Health
from composable_logs.core import disk
from composable_logs.core.fence import TakenOver
from composable_logs.core.worker import Job, Worker
from composable_logs.host.output import Redirection
from composable_logs.run import code, git, output_log, tags
from composable_logs.run.git import Code
from composable_logs.run.redact import Redactor
from composable_logs.run.run import Run
from composable_logs.run.settings import RunSettings

#: Opening waits for the commit, which is worth having if the job dies at once, and for the
#: packages. Their list takes milliseconds, but seconds beside a loop that holds the GIL.
_OPENING_SECS = 0.3


class Provenance:
    """Records an attempt's code, tags and output. Whatever goes wrong here, the run goes on."""

    def __init__(self, run: Run, settings: RunSettings, run_json: RunJson, health: Health) -> None:
        self._run, self._settings, self._run_json, self._health = run, settings, run_json, health
        self._number = len(run.manifest.attempts)
        self._code: Code | None = None
        self._packages = ""
        self._redirection = self._capture_output() if settings.capture_output else None
        self._worker = Worker("provenance", lambda: None, None)
        self._submit(self._find_commit)
        packages = self._submit(self._list_packages)
        self._last = self._submit(self._find_changes)
        packages.wait(_OPENING_SECS)

    def keep(self) -> None:
        """The attempt has become part of the run's history, and is more than a look at it."""
        settings = self._settings
        if settings.tags or settings.note:
            self._quietly(self._store_tags)
        if settings.record_code:
            self._last = self._submit(self._store_code)

    @property
    def is_done(self) -> bool:
        return self._last.done

    def wait(self, seconds: float) -> None:
        self._last.wait(seconds)

    def stop(self) -> None:
        self._worker.stop()
        redirection, self._redirection = self._redirection, None
        if redirection:
            redirection.end()
            self._quietly(self._end_output)

    def _end_output(self) -> None:
        """Python prints the traceback only after the run has closed."""
        error = self._run.attempt.get("error")
        disk.append(
            self._run.dir / output_log.FILE_NAME, error["traceback"].encode() if error else b""
        )

    def _find_commit(self) -> None:
        self._code = found = git.code_at(self._run.job.launch_dir)
        if found is not None:
            self._run_json.change(partial(self._note_commit, found))

    def _note_commit(self, found: Code) -> None:
        self._run.attempt.update(git_root=found.root, git_commit=found.commit)
        if self._number == 1:
            self._run.manifest.git_commit = found.commit

    def _list_packages(self) -> None:
        if self._settings.record_code:
            self._packages = code.requirements()

    def _find_changes(self) -> None:
        run, wanted, found = self._run, self._settings.record_code, self._code
        if found is None:
            self._run_json.change(partial(run.attempt.update, git_dirty=None))
            return
        git.add_changes(found, run.root, Redactor(self._settings.secrets) if wanted else None)
        self._run_json.change(partial(run.attempt.update, found.facts()))
        self._warn_of_other_code(found)

    def _warn_of_other_code(self, found: Code) -> None:
        run = self._run.manifest
        earlier = (
            one for one in run.attempts[-2::-1] if one.get("git_commit") and not one.get("idle")
        )
        if (before := next(earlier, None)) is None:
            return
        digests = before.get("diff_digest"), found.facts()["diff_digest"]
        if before["git_commit"] != found.commit:
            change = f"commit {before['git_commit']:.10} then, {found.commit:.10} now"
        elif all(digests) and digests[0] != digests[1]:
            change = "the uncommitted changes differ"
        else:
            return
        self._health.warn(
            f"{self._run.dir.name} is resumed on other code ({change}). To keep the two apart, "
            "use logging.fork_from"
        )

    def _store_code(self) -> None:
        if not self._worker.stopped:
            diff = self._code.diff if self._code else None
            code.store(self._run.dir, self._number, diff, self._packages)

    def _store_tags(self) -> None:
        note = self._settings.note and Redactor(self._settings.secrets).text(self._settings.note)
        with tags.editing(self._run.dir) as stored:
            stored.take_from_config(tags.as_tags(self._settings.tags, "logging.tags"), note)

    def _capture_output(self) -> Redirection | None:
        try:
            return Redirection([sys.executable, "-P", "-m", output_log.__name__], self._order())
        except OSError as error:
            self._health.warn(f"logging.capture_output is set, and cannot be done: {error}")
            return None

    def hear_of_params(self) -> None:
        """A trainer's params may have secrets that the output is to be kept free of."""
        if self._redirection:
            self._redirection.tell(self._order())

    def _order(self) -> bytes:
        secrets, path = self._settings.secrets, str(self._run.dir / output_log.FILE_NAME)
        keys = {"secret_keys": secrets.secret_keys, "public_keys": secrets.public_keys}
        return json.dumps({"path": path, "values": secrets.known_values(), **keys}).encode()

    def _submit(self, action: Callable[[], None]) -> Job:
        return self._worker.submit(partial(self._quietly, action))

    def _quietly(self, action: Callable[[], None]) -> None:
        try:
            action()
        except TakenOver:  # the attempt has been told
            pass
        except Exception as error:
            self._health.warn(f"the run's code, tags or note could not be recorded: {error}")
