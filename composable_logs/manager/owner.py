"""How a manager comes by its run: at first use, as a child of another, or from rank 0."""

import threading
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from composable_logs.attempt.appending import Appending
from composable_logs.attempt.attempt import Attempt
from composable_logs.bucket.site import BucketSite
from composable_logs.bucket.stand_ins import fetch_if_stand_in
from composable_logs.children.child import Child
from composable_logs.core.errors import ConfigError, LoggingError, suggest
from composable_logs.core.mark import Mark
from composable_logs.host import process
from composable_logs.host.forks import Inbox
from composable_logs.manager.intake import take_in
from composable_logs.manager.members import INHERITED, Group, collect, named
from composable_logs.restore.choice import POLICIES
from composable_logs.restore.forking import parent_for
from composable_logs.run.job import Job
from composable_logs.run.joining import Search, Seat
from composable_logs.run.launch import Launch
from composable_logs.run.naming import run_name
from composable_logs.run.run import Run
from composable_logs.run.settings import RunSettings


class RunOwner(Group):
    """The half of a manager that holds its children and opens its attempt."""

    def __init__(
        self,
        loggers: Mapping[str, Any] | Iterable[Any],
        settings: RunSettings,
        job: Job,
        defaults: Mapping[str, Any],
    ) -> None:
        super().__init__(**{key: value for key, value in defaults.items() if key != "root_dir"})
        self.root_dir = defaults.get("root_dir", self.root_dir)  # only ours may be an address
        by_name = loggers if isinstance(loggers, Mapping) else {}
        #: The children. More may be appended until the first record.
        self.loggers: list[Any] = list(by_name.values() or loggers)
        self._names = {id(logger): str(name) for name, logger in by_name.items()}
        self._settings = settings
        self._job = job
        self._opening = threading.RLock()
        self._attempt: Attempt | None = None
        self._attached: list[Any] = []
        self._selected: list[Child] = []
        #: From the first record on, no child is added.
        self._is_ready = False
        #: The manager whose run this one has joined, and its name there.
        self._outer: tuple[RunOwner, str] | None = None
        self._inbox = Inbox(self._after_fork, self._at_exit, enabled=settings.process_hooks)

    @property
    def run_dir(self) -> Path:
        """The run's directory. With no children it is only a name, and is not created."""
        if self._outer:
            outer, name = self._outer
            return self._root() / outer.run_dir.name if self.root_dir else outer.run_dir / name
        if (directory := self._open().run_dir) is not None:
            return directory
        return self._followed.dir if self._followed else self._unclaimed_dir

    def _outermost(self) -> "RunOwner":
        """The manager that has the run: this one, unless it is the child of another."""
        return self._outer[0]._outermost() if self._outer else self

    def _root(self) -> Path:
        return self._site().root

    def _site(self) -> BucketSite:
        return BucketSite(self.root_dir or "logs", self._settings, self._job.launch_dir)

    def _members(self) -> list[tuple[str, Any]] | None:
        has_a_run = self._attempt and self._attempt.run_dir
        return None if has_a_run else named(self.loggers, self._names)

    def _children(self) -> list[Child]:
        """The children that have not been attached yet, checked."""
        members, attached = named(self.loggers, self._names), set(map(id, self._attached))
        fresh = [(name, logger) for name, logger in members if id(logger) not in attached]
        children = collect(self, fresh, Path(self._job.launch_dir))
        policy = self._settings.restore_from
        known = [*POLICIES, *dict(members), *(child.name for child in children)]
        if members and policy not in known and not self._settings.append_to:
            raise ConfigError(f"logging.restore_from is {policy!r}. {suggest(policy, known)}")
        return children

    def _open(self, *, to_log: bool = False) -> Attempt:
        """Claim or resume the run, and attach the children so far.

        A forked worker whose first call is `to_log` leaves that to its parent, and sends it the
        records. One that begins in any other way is taken to be the manager's only user.
        """
        with self._opening:
            if self._outer:
                raise LoggingError("this manager is the child of another: log through that one")
            if self._attempt and (self._is_ready or len(self.loggers) == len(self._attached)):
                return self._attempt
            children = self._children()
            sends = self._inbox.in_worker and to_log and self._inbox.owner_is_alive()
            if self._inbox.in_worker and not sends and self._attempt is None:
                self._inbox.take_over()
            self._selected += children
            if self._attempt and self._attempt.run:
                self._attempt.attach(children)
            elif sends:
                self._attempt = Attempt(None, children, self._settings, self._inbox)
            elif self._settings.append_to:
                self._attempt = self._attempt or self._begin_appending(children)
            else:
                self._attempt = self._begin(children)
            self._attached = list(self.loggers)
            self._adopt()
            return self._attempt

    def _begin(self, children: list[Child]) -> Attempt:
        settings, job = self._settings, self._job
        if not children and settings.fork_from:
            raise ConfigError("logging.fork_from makes a new run, which needs a backend in logger")
        if not children or (self._is_a_further_rank() and settings.ranks != "all"):
            return Attempt(None, (), settings, self._inbox)
        roots = [child.root for child in children if child.root and not child.fixed_dir]
        site = self._site()
        run = Run(site, roots, settings, job, self._seat, partial(parent_for, settings, job, site))
        attempt = Attempt(run, children, settings, self._inbox, site.hold)
        if not run.rank and not site.hold:
            attempt.after_close = partial(take_in, run.dir, self._selected, settings)
        return attempt

    def _is_a_further_rank(self) -> bool:
        """Only a task that may be an experiment of its own has to wait for rank 0 to know."""
        launch = Launch.detect()
        return self._seat is not None if launch.may_go_alone else launch.rank > 0

    def _begin_appending(self, children: list[Child]) -> Attempt:
        options = {key: getattr(self, key) for key in INHERITED}
        intake = partial(take_in, selected=self._selected, settings=self._settings, always=True)
        settings, site = self._settings, self._site()
        return Appending(children, options, settings, site, self._job, self._inbox, intake)

    def _adopt(self) -> None:
        for name, logger in named(self.loggers, self._names):
            if isinstance(logger, RunOwner) and logger._members() is not None:
                logger._join(self, name)

    def _join(self, outer: "RunOwner", name: str) -> None:
        self._outer = outer, name
        self._inbox.close()
        self._adopt()

    def _after_fork(self) -> None:
        self._opening = threading.RLock()
        if self._attempt:
            self._attempt.recorder.become_worker()

    def _at_exit(self) -> None:
        """Only workers have logged."""
        if self._attempt is None:
            self._open()
            process.close_at_exit()

    def _mark(self, *, consulted: bool = False) -> Mark | None:
        """The checkpoint that was last restored or saved."""
        if self._outer:
            return self._outer[0]._mark(consulted=consulted)
        attempt = self._open()
        if consulted:
            attempt.checkpoints.consult()
        goes_on = self._settings.resume or self._settings.fork_from
        follows = goes_on and attempt.run_dir is None and attempt.recorder.mark is None
        if follows and self._followed and (restored := self._followed.attempt["restored"]):
            return Mark.from_json(restored)
        return attempt.recorder.mark

    @cached_property
    def _followed(self) -> Run | None:
        """On a rank that writes nothing, the run of rank 0. This waits for it."""
        if not (self.loggers and self._seat):
            return None
        run = Run(site := self._site(), (), self._settings, self._job, self._seat)
        site.leave()
        run.release()
        if restored := run.attempt["restored"]:  # a trainer may look for it itself
            fetch_if_stand_in(Mark.from_json(restored).file(run.dir), run.dir)
        return run

    @cached_property
    def _seat(self) -> Seat | None:
        launch = Launch.detect()
        return (
            Search(self._site(), self._settings, self._job, launch).seat() if launch.rank else None
        )

    @cached_property
    def _unclaimed_dir(self) -> Path:
        experiment = self._settings.experiment_name or self._job.name
        return self._root() / run_name(experiment, self._job.overrides, self._settings)
