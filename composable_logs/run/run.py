"""A run that this process has claimed or resumed."""

import copy
import os
import shutil
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from composable_logs.core.backend import RunInfo, Status
from composable_logs.core.errors import ConfigError
from composable_logs.core.fence import Fence
from composable_logs.run import lock, remarks
from composable_logs.run.comparison import compare
from composable_logs.run.job import Job
from composable_logs.run.joining import Seat, clear_seats, purpose
from composable_logs.run.launch import Launch
from composable_logs.run.lineage import Lineage
from composable_logs.run.lock import RunLock
from composable_logs.run.manifest import FILE_NAME, FORMAT_VERSION, Manifest
from composable_logs.run.match import matching_run
from composable_logs.run.naming import claim, run_name
from composable_logs.run.origin import origin_of
from composable_logs.run.params import differing, fingerprint, flat_params, identity, learning_rates
from composable_logs.run.settings import RunSettings
from composable_logs.run.site import Site
from composable_logs.run.volatile import telling_differences

#: The fields of `run.json` that a resumed attempt changes only once it logs or saves.
_OF_THE_EXPERIMENT = (
    "params",
    "trainer_params",
    "volatile_params",
    "choices",
    "fingerprint",
    "best",
)


class Run:
    """The run that this process writes: its directory, its `run.json` and its lock.

    Rank 0 holds the lock and writes the file. Other ranks only have a copy of it to read.
    """

    def __init__(
        self,
        site: Site,
        other_roots: Sequence[Path],
        settings: RunSettings,
        job: Job,
        seat: Seat | None,
        find_parent: Callable[[], dict[str, Any] | None] = lambda: None,
    ) -> None:
        """Claim a new run or resume one, or with a `seat`, join that of rank 0.

        `find_parent` gives the `parent` of a new run, before anything is made for it.
        """
        self.site, self.root = site, site.root
        self.job, self.rank = job, seat.rank if seat else 0
        self.in_sweep = job.sweep is not None
        #: The attempt before this one, if the run is resumed.
        self.previous: dict[str, Any] | None = None
        #: What `run.json` goes on saying until this attempt takes over.
        self._as_found: dict[str, Any] = {}
        #: The flat keys of the params that a trainer has given in this attempt.
        self._given_now: set[str] = set()
        self._settings = settings
        self._lock: RunLock | None = None
        #: Tells when another job has taken the run over.
        self.fence: Fence
        if seat:
            seat = seat.moved_to(site.join(seat.dir, seat.run, seat.rank))
            self.dir, self.manifest, self.fence = seat.dir, seat.run, seat.fence()
            self.previous = self.manifest.before_attempt()
            return
        experiment, lineage = settings.experiment_name or job.name, Lineage.of(settings, site)
        resume = settings.resume
        given = None if isinstance(resume, bool) else site.named("resume", resume)
        if resume is True:
            given = matching_run(site.listed(), experiment, job, settings, lineage.is_kin)
        elif given and lineage.path and not lineage.is_kin(Manifest.read(given).parent):
            raise ConfigError(
                f"logging.resume names {site.name_of(given)}, which is not that fork of "
                f"{lineage.path}"
            )
        parent = None if given else find_parent()
        if given is None and parent is None and settings.resume_epoch is not None:
            raise ConfigError(
                "logging.resume_epoch is set, and there is no run to resume. Set logging.resume to "
                "true with the run's params, or to its directory"
            )
        name = run_name(experiment, job.overrides, settings)
        self.dir = site.place_for(given) if given else site.claim(name, other_roots)
        self._lock = RunLock(self.dir, stale_secs=settings.stale_secs)
        self.fence = self._lock.fence
        try:
            site.arrive(self.dir)
            if given:
                self._begin(self._lock.token, self._resume(other_roots))
            else:
                self._create(experiment, parent)
                self._begin(self._lock.token, {})
                self.attempt["asked_name"] = name
        except BaseException:
            site.leave()
            self.release()
            raise

    def _create(self, experiment: str, parent: dict[str, Any] | None) -> None:
        job = self.job
        self.manifest = Manifest(
            format_version=FORMAT_VERSION,
            id=uuid.uuid4().hex,
            name=self.dir.name,
            experiment_name=experiment,
            status="running",
            created=time.time(),
            dir=str(self.dir),
            params=dict(job.params),
            fingerprint="",  # `_begin` sets it
            volatile_params=job.volatile,
            overrides=job.overrides,
            choices=job.choices,
            sweep=job.sweep,
            parent=parent,
        )

    def _resume(self, other_roots: Sequence[Path]) -> dict[str, Any]:
        """Returns the params that have changed."""
        self.manifest = run = Manifest.read(self.dir)
        if run.attempts[-1].get("pid") != os.getpid():  # else its ranks may still be closing
            clear_seats(self.dir)
        if run.attempts[-1]["status"] == "running":
            run.attempts[-1]["status"] = "interrupted"
        kept = [*_OF_THE_EXPERIMENT, *["status"] * (run.status == "finished")]
        self._as_found = copy.deepcopy({key: getattr(run, key) for key in kept})
        changed, job = {}, self.job
        if job.params:  # else it is resumed by its directory, without saying them again
            ignore = self._settings.resume_ignore
            remarks.on_resuming(self.dir.name, compare(run, job, ignore))
            remarks.on_telling_parts(self.dir.name, telling_differences(run, job, ignore))
            changed = compare(run, job).changed
            run.trainer_params = [key for key in run.trainer_params if key not in job.params]
            run.params = {**job.params, **{key: run.params[key] for key in run.trainer_params}}
            run.volatile_params, run.choices = job.volatile, job.choices or run.choices
        if run.is_copy_at(self.dir):
            self._part_from_original(other_roots)
        return changed

    def _begin(self, holder: str, changed: dict[str, Any]) -> None:
        """Add this launch to the run's attempts."""
        run, job, settings = self.manifest, self.job, self._settings
        run.status, run.dir = "running", str(self.dir)
        if job.params or not run.fingerprint:
            run.fingerprint = fingerprint(
                identity(job.params, job.volatile, settings.resume_ignore)
            )
        attempt = {"started": time.time(), "status": "running", "holder": holder}
        launch = Launch.detect()
        attempt |= {**launch.signature(), **purpose(job, settings)}
        attempt["writing_ranks"] = launch.size if settings.ranks == "all" else 1
        attempt |= {**origin_of(job, settings.secrets), "git_commit": None}
        attempt |= {"object_digests": job.object_digests} if job.object_digests else {}
        attempt |= {"sweep": job.sweep} if job.sweep else {}
        attempt["launched_by_hydra"], attempt["resume"] = job.is_hydras, bool(settings.resume)
        attempt |= {"overrides": job.overrides, "changed_params": changed, "gaps": []}
        run.attempts.append(attempt | ({"idle": True} if self._as_found else {}))
        self.previous = run.before_attempt()

    def _part_from_original(self, other_roots: Sequence[Path]) -> None:
        """A copy becomes a run of its own, so that it never writes where the original does."""
        run = self.manifest
        roots = [root for root in other_roots if root.resolve() != self.dir.parent.resolve()]
        name = claim(self.dir.name, roots)
        for root in (root for root in roots if (root / run.name).is_dir() and name != run.name):
            shutil.copytree(root / run.name, root / name, dirs_exist_ok=True)
        run.id, run.name, run.created = uuid.uuid4().hex, name, time.time()

    @property
    def attempt(self) -> dict[str, Any]:
        return self.manifest.attempts[-1]

    @property
    def has_a_past(self) -> bool:
        """Whether it has records from before this attempt: its own, or its parent's."""
        return self.previous is not None or self.manifest.parent is not None

    @property
    def is_idle(self) -> bool:
        """Whether this attempt has so far only looked at the run."""
        return bool(self._as_found)

    @property
    def stored(self) -> Manifest:
        """What to write to `run.json`. An idle attempt leaves the params as it found them."""
        return replace(self.manifest, **self._as_found)

    def take_over(self) -> None:
        """From now on the run has this attempt's params and status."""
        self._as_found = {}
        self.attempt.pop("idle", None)

    def changed_params(self) -> dict[str, dict[str, Any]]:
        """Those that may have had another value when the restored checkpoint was saved."""
        parent, now = self.manifest.parent or {}, learning_rates(self.manifest.params)
        changed = dict(parent.get("changed_params", {}))
        for key, rate in parent.get("learning_rates", {}).items():  # a trainer's come later
            if now.get(key, rate) != rate:
                changed[key] = {"from": rate, "to": now[key]}
        return changed | dict(self.attempt.get("changed_params", {}))

    def info(self) -> RunInfo:
        return self.manifest.info(self.dir, self.root, self.rank)

    def add_params(self, params: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Add a trainer's params. They replace none of the app's, and do not name the run.

        Returns those that an earlier attempt had given other values.
        """
        run, of_app = self.manifest, self.manifest.app_params()
        added = {key: value for key, value in params.items() if key not in of_app}
        before = flat_params({key: run.params[key] for key in added if key in run.params})
        after, changed = flat_params(added), {}
        for key in set(differing(before, after)) & before.keys() if self.previous else ():
            if key not in self._given_now:
                changed[key] = {"from": before[key], "to": after.get(key)}
        self._given_now.update(after)
        self.attempt["changed_params"].update(changed)
        run.params.update(added)
        run.trainer_params = list(dict.fromkeys([*run.trainer_params, *added]))
        return changed

    def save(self) -> None:
        if self._lock:
            # In the place of a run that was moved, this would make a second one with the same id.
            if not any((self.dir / name).exists() for name in (lock.FILE_NAME, FILE_NAME)):
                raise FileNotFoundError(f"{self.dir} was moved or deleted")
            self.attempt["alive"] = time.time()
            self.stored.write(self.dir)

    def end(self, status: Status) -> None:
        self.manifest.status = self.attempt["status"] = status
        self.attempt["ended"] = time.time()
        try:
            self.save()
        finally:
            self.release()

    def release(self) -> None:
        self.fence.remove()
        if self._lock:
            self._lock.release()
        self._lock = None
