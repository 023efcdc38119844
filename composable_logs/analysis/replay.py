"""Writing a stored run into another backend."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from composable_logs.analysis.tally import Tally, key_of, type_of
from composable_logs.core import disk
from composable_logs.core.backend import RunInfo
from composable_logs.core.errors import ConfigError, LoggingError, suggest
from composable_logs.core.media import Histogram, Image
from composable_logs.core.record import Record, usual_gate
from composable_logs.core.store import Store
from composable_logs.loggers.kinds import sources
from composable_logs.manager.children import Child
from composable_logs.manager.fanout import is_plain
from composable_logs.manager.health import Health
from composable_logs.manager.route import Route
from composable_logs.run.lock import RunLock, is_locked
from composable_logs.run.manifest import Manifest
from composable_logs.run.ranks import child_dir, ranks_in
from composable_logs.run.secrets import Secrets

Watch = Callable[[Iterable[Record]], Iterable[Record]]


@dataclass
class Replayed:
    source: str
    place: Path
    written: int = 0
    #: Whether what the backend held was set aside.
    rewritten: bool = False


def replay(
    directory: Path, make_child: Callable[[], Child], source: str | None = None, watch: Watch = iter
) -> Replayed:
    """Make a child hold what the run's source does, and list it in `run.json`.

    Only what it lacks is added. If it holds something else, that is set aside first. `make_child`
    is called for each rank.
    """
    Manifest.read(directory)  # before the lock, which leaves a file
    if is_locked(directory):
        raise LoggingError(f"{directory} is still being written. Replay it when it has ended")
    lock = RunLock(directory)
    try:
        run, child = Manifest.read(directory), make_child()
        place = _place_of(child, run, directory)
        name = _source_name(sources(directory, run), source, directory)
        result = Replayed(name, child_dir(directory, place))
        if name == child.name:
            return result
        for rank in (0, *ranks_in(directory)):
            target = make_child() if rank else child
            _Copy(run, directory, rank, target, place, result).carry_out(watch)
        return result
    finally:
        lock.release()


def _source_name(stores: Mapping[str, Store], source: str | None, directory: Path) -> str:
    if not stores:
        raise LoggingError(f"{directory} has no backend whose records can be read")
    of_kind = (name for name, store in stores.items() if source in (None, store.kind))
    if (name := source if source in stores else next(of_kind, None)) is None:
        raise ConfigError(f"{directory} has no source {source!r}. {suggest(source or '', stores)}")
    return name


def _place_of(child: Child, run: Manifest, directory: Path) -> dict[str, Any]:
    """The child's entry in `run.json`. A copy is not `current`, so readers prefer the original."""
    if not isinstance(child.backend, Store):
        raise ConfigError(
            f"logger.{child.name} cannot be read back, so a second replay would double its "
            "records. Only a Store can be replayed into"
        )
    place = child.place(run.name, directory) | {"current": False}
    if known := run.children.get(child.name):
        elsewhere = place["home"] not in (".", known["home"])
        if known["kind"] != place["kind"] or elsewhere:
            raise ConfigError(
                f"the run has a child {child.name!r} already: {known['kind'] or 'a logger'} in "
                f"{child_dir(directory, known)}. Replay under another name"
            )
        return known
    for name, other in run.children.items():
        if child_dir(directory, other) == child_dir(directory, place):
            raise ConfigError(f"logger.{child.name} would write where {name!r} has its files")
    return place


class _Copy:
    """The replay of one rank. Each step can be cut short and done again."""

    def __init__(
        self,
        run: Manifest,
        directory: Path,
        rank: int,
        child: Child,
        place: dict[str, Any],
        result: Replayed,
    ) -> None:
        assert isinstance(child.backend, Store)
        self._run, self._directory, self._rank = run, directory, rank
        self._child, self._store, self._place, self._result = child, child.backend, place, result
        self._siblings = sources(directory, run, rank)
        self._siblings.pop(child.name, None)
        self._health = Health(Secrets(), lambda: None)
        self._store._dir = child_dir(directory, place, rank)

    def carry_out(self, watch: Watch) -> None:
        run, store = self._run, self._store
        tally = Tally(store)
        # Also when the store is empty: a damaged source shows before anything is changed.
        alike, others = tally.compare(watch(self._records()))
        disk.make_dir(store.log_dir)
        run.children[self._child.name] = self._place
        run.write(self._directory)
        names = run.id, run.name, run.experiment_name, dict(run.params)
        where = self._directory, self._directory.parent, run.sweep["id"] if run.sweep else None
        store.start(RunInfo(*names, *where, self._rank))
        records = iter(tally.rest_of(self._records()))
        if not alike or (others and not self._place["current"]):
            # What the run itself wrote only here, such as images, is written again.
            own = others if self._place["current"] else set()
            kept = list(_only(store.read(), lambda *point: key_of(*point) in own))
            self._strike_from_marks()
            store.truncate({})
            records, self._result.rewritten = chain(self._records(), kept), True
        records = iter(watch(records))
        while batch := list(islice(records, store.batch_size)):
            store.append(batch)
            self._result.written += len(batch)
        store.sync()
        store.finish("interrupted" if run.status == "running" else run.status)

    def _records(self) -> Iterator[Record]:
        """What the child takes, through its own filter, gates and reducers."""
        route = Route(self._child, self._health)
        with route.diverted() as taken:
            for record in self._stored():
                if math.isnan(record.wall_time):  # `file` keeps none, and others need one
                    record = record._replace(wall_time=self._run.created)
                gate = usual_gate(record.scope, record.axis)
                gate = gate if gate and route.options[gate] else None
                if lane := route.lane(record.scope, record.axis, gate):
                    lane.offer(record, is_plain(record))
                yield from taken
                taken.clear()
            for lane in route.lanes.values():
                lane.close()
            yield from taken

    def _stored(self) -> Iterator[Record]:
        """The source's records, then the values that it cannot hold from a sibling that can."""
        source = self._siblings[self._result.source]
        yield from source.read()
        missing = {str, Image, Histogram} - source.holds
        for name, store in self._siblings.items():
            if self._run.children[name]["current"] and (types := missing & store.holds):
                yield from _only(store.read(), lambda *point: type_of(point[2]) in types)
                missing -= types

    def _strike_from_marks(self) -> None:
        """Its old positions would cut the new records anywhere. Without, a resume refills it."""
        name = self._child.name
        for owner, store in {**self._siblings, name: self._store}.items():
            history = store.mark_log(owner).read()
            if any(name in saved.mark.positions for saved in history):
                for saved in history:
                    saved.mark.positions.pop(name, None)
                    saved.mark.gates.pop(name, None)
                store.mark_log(owner).replace(history)


def _only(records: Iterable[Record], wanted: Callable[..., bool]) -> Iterator[Record]:
    for record in records:
        if items := {name: value for name, value in record.items() if wanted(record, name, value)}:
            yield record.with_items(items)
