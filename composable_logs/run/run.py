"""A run that this process has claimed or resumed."""

import shutil
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.errors import ConfigError, warn
from composable_logs.run.job import Job
from composable_logs.run.lock import RunLock
from composable_logs.run.manifest import FORMAT_VERSION, Manifest
from composable_logs.run.match import matching_run
from composable_logs.run.naming import claim, run_name
from composable_logs.run.params import differing, fingerprint, flat_params, identity
from composable_logs.run.ranks import Launch
from composable_logs.run.settings import RunSettings


class Run:
    """Rank 0 holds the lock and writes `run.json`. Other ranks only have a copy to read."""

    def __init__(
        self,
        root: Path,
        other_roots: Sequence[Path],
        settings: RunSettings,
        job: Job,
        launch: Launch,
    ) -> None:
        self.root = root
        self.rank = launch.rank
        self.in_sweep = job.sweep is not None
        #: The attempt before this one, if the run is resumed.
        self.previous: dict[str, Any] | None = None
        self._lock: RunLock | None = None
        experiment = settings.experiment_name or job.name
        given = None if isinstance(settings.resume, bool) else Path(job.launch_dir, settings.resume)
        if given and not (given / "run.json").is_file():
            raise ConfigError(
                f"logging.resume must be true, false or a run's directory, and {given} has no "
                "run.json"
            )
        if launch.rank:
            self.dir, self.manifest = launch.join(root, experiment, given)
            self.previous = next(iter(self.manifest.attempts[-2:-1]), None)
            return
        if settings.resume is True:
            given = matching_run(root, experiment, job, settings.resume_ignore)
        if given is None and settings.resume_epoch is not None:
            raise ConfigError(
                "logging.resume_epoch is set, and there is no run to resume. Set logging.resume to "
                "true with the run's params, or to its directory"
            )
        if given is None:
            name = claim(run_name(experiment, job.overrides, settings), [root, *other_roots])
            self.dir = root / name
        else:
            self.dir = given
        self._lock = RunLock(self.dir)
        try:
            self._begin(experiment, other_roots, settings, job, launch, resumed=given is not None)
        except BaseException:
            self.release()
            raise

    def _begin(
        self,
        experiment: str,
        other_roots: Sequence[Path],
        settings: RunSettings,
        job: Job,
        launch: Launch,
        *,
        resumed: bool,
    ) -> None:
        now, commit, changed = time.time(), _git_commit(job.launch_dir), {}
        digest = fingerprint(identity(job.params, job.volatile, settings.resume_ignore))
        if resumed:
            self.manifest = run = Manifest.read(self.dir)
            self.previous = run.attempts[-1]
            if self.previous["status"] == "running":
                self.previous["status"] = "interrupted"
            changed = self._take_params(job, settings.resume_ignore)
            self._part_from_original(other_roots)
        else:
            names = uuid.uuid4().hex, self.dir.name, experiment
            self.manifest = run = Manifest(FORMAT_VERSION, *names, "running", now, "", {}, digest)
            run.params, run.volatile_params = dict(job.params), job.volatile
            run.git_commit, run.overrides, run.sweep = commit, job.overrides, job.sweep
        run.status, run.dir = "running", str(self.dir)
        if job.params:
            run.fingerprint = digest
        attempt = {"started": now, "status": "running", **launch.signature(), "git_commit": commit}
        attempt |= {"overrides": job.overrides, "changed_params": changed, "gaps": []}
        run.attempts.append(attempt)

    def _take_params(self, job: Job, ignore: Sequence[str]) -> dict[str, Any]:
        run = self.manifest
        if not job.params:  # resumed by directory, without saying them again
            return {}
        before, after = run.identity(), identity(job.params, job.volatile)
        if keys := differing(run.identity(ignore), identity(job.params, job.volatile, ignore)):
            warn(f"{self.dir.name} is resumed with other values for {', '.join(keys)}")
        run.trainer_params = [key for key in run.trainer_params if key not in job.params]
        run.params = {**job.params, **{key: run.params[key] for key in run.trainer_params}}
        run.volatile_params = job.volatile
        return {k: {"from": before.get(k), "to": after.get(k)} for k in differing(before, after)}

    def _part_from_original(self, other_roots: Sequence[Path]) -> None:
        """A copy becomes a run of its own, so that it never writes where the original does."""
        run, original = self.manifest, Path(self.manifest.dir)
        if (original / "run.json").is_file() and not original.samefile(self.dir):
            roots = [root for root in other_roots if root.resolve() != self.dir.parent.resolve()]
            name = claim(self.dir.name, roots)
            for root in (root for root in roots if (root / run.name).is_dir() and name != run.name):
                shutil.copytree(root / run.name, root / name, dirs_exist_ok=True)
            run.id, run.name, run.created = uuid.uuid4().hex, name, time.time()

    @property
    def attempt(self) -> dict[str, Any]:
        return self.manifest.attempts[-1]

    def info(self) -> RunInfo:
        run = self.manifest
        sweep_id = run.sweep["id"] if run.sweep else None
        place = self.dir, self.root, sweep_id, self.rank
        return RunInfo(run.id, run.name, run.experiment_name, dict(run.params), *place)

    def add_params(self, params: Mapping[str, Any]) -> None:
        """Add a trainer's params. They replace none of the app's, and do not name the run."""
        run, of_app = self.manifest, self.manifest.app_params()
        added = {key: value for key, value in params.items() if key not in of_app}
        before = flat_params({key: run.params[key] for key in added if key in run.params})
        after = flat_params(added)
        if self.previous is not None:
            for key in set(differing(before, after)) & before.keys():
                self.attempt["changed_params"][key] = {"from": before[key], "to": after.get(key)}
        run.params.update(added)
        run.trainer_params = list(dict.fromkeys([*run.trainer_params, *added]))

    def save(self) -> None:
        if self._lock:
            # In the place of a run that was moved, this would make a second one with the same id.
            if not any((self.dir / name).exists() for name in (".lock", "run.json")):
                raise FileNotFoundError(f"{self.dir} was moved or deleted")
            self.manifest.write(self.dir)

    def end(self, status: Status) -> None:
        self.manifest.status = self.attempt["status"] = status
        self.attempt["ended"] = time.time()
        try:
            self.save()
        finally:
            self.release()

    def release(self) -> None:
        if self._lock:
            self._lock.release()
        self._lock = None


def _git_commit(directory: str) -> str | None:
    try:
        command = ["git", "rev-parse", "--verify", "-q", "HEAD"]
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None
