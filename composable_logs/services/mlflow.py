"""A remote run in MLflow, through `MlflowClient`."""

import json
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from composable_logs.core import disk
from composable_logs.core.arrays import as_float
from composable_logs.core.encoded import Encoded
from composable_logs.core.errors import LoggingError
from composable_logs.core.media import Histogram
from composable_logs.core.record import Record, series_name
from composable_logs.core.table import Table
from composable_logs.formats import cells
from composable_logs.formats.labels import Labels, file_stem
from composable_logs.run.lock import locked
from composable_logs.run.manifest import Manifest
from composable_logs.run.params import flat_params
from composable_logs.services import retries, tracking_uri
from composable_logs.services.client import Client, Refused, legal
from composable_logs.services.outbox import Order, Outbox
from composable_logs.services.point_times import PointTimes

_Entity = TypeVar("_Entity", Metric, Param, RunTag)
#: A metric's key, value, time and step.
_Point: TypeAlias = tuple[str, float, int, int]
_STATUS = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_REFUSALS = (
    "UNAUTHENTICATED",
    "CUSTOMER_UNAUTHORIZED",
    "PERMISSION_DENIED",
    "INVALID_PARAMETER_VALUE",
)
_LONGEST_VALUE = 6000
_ERROR, _TRACEBACK = "composable_logs.error", "composable_logs.traceback"
_OWN_TAGS, _OWN_NOTE = "composable_logs.tags", "composable_logs.note"
_GIVEN_NAME, _SUPERSEDES = "composable_logs.run_name", "composable_logs.supersedes"
_NOTE, _SUCCESSOR = "mlflow.note.content", "composable_logs.superseded_by"
#: Those of MLflow's tags and ours that still hold for a run which supersedes theirs.
_INHERITED = (_NOTE, _OWN_NOTE, "mlflow.user", "mlflow.source.", "mlflow.runColor")
_SUPERSEDED = re.compile(r"\ASuperseded by \[\w+\]\(\S+\)\.\s*")
_OTHER_EXPERIMENT = "Set logger.mlflow.experiment, or give `composable-logs sync` --experiment"


class Mlflow(Client):
    """The client for a tracking server, or for a database that is written to directly."""

    repeatable = has_artifacts = True
    _client: MlflowClient
    _experiment: str
    _id: str
    _is_running: bool

    def __init__(self, directory: Path, order: Order) -> None:
        super().__init__(directory, order)
        self._outbox = Outbox(directory)
        # The retrying is ours. The client's own would sleep for minutes.
        os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
        retries.install(self._outbox.put_trouble)
        self._root = (directory / order.root_dir).resolve()
        default = f"{tracking_uri.SQLITE}{self._root / 'mlflow.db'}"
        self._uri = tracking_uri.restored(order.options["tracking_uri"] or default)
        self._keys = Labels(directory / ".mlflow-names")
        self._folders = Labels(directory / ".mlflow-media-names")
        #: The times that were given to the points of the first `_timed` records.
        self._times = PointTimes()
        self._timed: int | None = None
        #: The remote run and the records of the last `send`, and the requests that it has left.
        self._last: tuple[str, int, int] | None = None
        self._unsent: list[list[Metric]] = []

    def open(self, key: str, known: str | None) -> str:
        path = self._uri.removeprefix(tracking_uri.SQLITE).partition("?")[0]
        database = Path(path) if self._uri.startswith(tracking_uri.SQLITE) else None
        # The jobs of a sweep would race to make the tables, the experiment and the parent run.
        with locked((database.parent if database else self._root) / ".mlflow-lock"):
            if database and not database.exists():
                _create_database(database)
            self._client = MlflowClient(self._uri)
            self._experiment = self._find_experiment(database)
            run = self._get(known) if known else None
            if run is None or run.info.experiment_id != self._experiment:
                run = self._tagged("composable_logs.key", key) or self._create(key)
        self._id = str(run.info.run_id)
        self._is_running = run.info.status == "RUNNING"
        if self.order.status == "running":
            self._show_as_running()
        return self._id

    def _show_as_running(self) -> None:
        if not self._is_running:
            self._client.update_run(self._id, status="RUNNING")
            self._is_running = True

    def _find_experiment(self, database: Path | None) -> str:
        name, given_id = self.order.options["experiment"], self.order.options.get("experiment_id")
        found: Experiment | None
        try:
            if given_id:
                found = self._client.get_experiment(given_id)
            elif (found := self._client.get_experiment_by_name(name)) is None:
                # With no server, artifacts would land in whatever the working directory is.
                artifacts = (database.parent / "mlartifacts").as_uri() if database else None
                return self._client.create_experiment(name, artifacts)
        except MlflowException as error:
            if error.error_code not in ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST"):
                raise
            what = f"MLFLOW_EXPERIMENT_ID={given_id}" if given_id else f"the experiment {name!r}"
            raise Refused(f"{what} is refused. {_OTHER_EXPERIMENT}. {error}") from error
        if found.lifecycle_stage != "active":
            raise Refused(f"the experiment {found.name!r} is deleted. {_OTHER_EXPERIMENT}")
        return str(found.experiment_id)

    def _get(self, run_id: str) -> Run | None:
        try:
            run = self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None

    def _tagged(self, tag: str, value: str) -> Run | None:
        query = f"tags.`{tag}` = '{legal(value)}'"
        return next(iter(self._client.search_runs([self._experiment], query, max_results=1)), None)

    def _create(self, key: str) -> Run:
        order, start = self.order, _millis(self.order.created)
        tags = {"composable_logs.key": legal(key), "composable_logs.run_id": order.id}
        tags[_GIVEN_NAME] = self.name[:250]
        tags |= self._provenance()  # the run's own user is set from these, and only now
        if order.sweep_id:
            if (parent := self._tagged("composable_logs.sweep", order.sweep_id)) is None:
                name = f"{order.experiment_name} sweep {order.sweep_id}"
                own = {"composable_logs.sweep": legal(order.sweep_id)}
                parent = self._client.create_run(self._experiment, start, own, name)
            if parent.info.status == "RUNNING":  # it only groups: no job knows when a sweep ends
                self._client.set_terminated(parent.info.run_id)
            tags["mlflow.parentRunId"] = parent.info.run_id
        return self._client.create_run(self._experiment, start, tags, self.name[:250])

    def others(self, keys: str) -> list[str]:
        query = f"tags.`composable_logs.key` LIKE '{legal(keys)}%'"
        found = self._client.search_runs([self._experiment], query, order_by=["start_time ASC"])
        return [run.info.run_id for run in found if _SUCCESSOR not in run.data.tags]

    def supersede(self, old: str) -> None:
        if old == self._id or (run := self._get(old)) is None:
            return
        self._inherit(run)
        link = f"[{self._id}](#/experiments/{self._experiment}/runs/{self._id})"
        if link not in (note := run.data.tags.get(_NOTE, "")):
            self._client.set_tag(old, _NOTE, f"Superseded by {link}.\n\n{note}".strip())
        self._client.set_tag(old, _SUCCESSOR, self._id)
        if run.info.status != "FAILED":
            self._client.set_terminated(old, "KILLED", run.info.end_time)

    def _inherit(self, old: Run) -> None:
        """Take over what people added to a run. What the open run has already is kept."""
        tags = {
            key: value
            for key, value in old.data.tags.items()
            if key.startswith(_INHERITED) or not key.startswith(("mlflow.", "composable_logs."))
        }
        tags[_NOTE] = _SUPERSEDED.sub("", tags.get(_NOTE, ""))
        if not tags[_NOTE]:
            del tags[_NOTE]
        held = self._client.get_run(self._id).data.tags
        renamed = old.data.tags.get(_GIVEN_NAME, old.info.run_name) != old.info.run_name
        if renamed and _SUPERSEDES not in held:
            self._client.update_run(self._id, name=old.info.run_name)
        tags[_SUPERSEDES] = old.info.run_id
        self._set_tags({key: value for key, value in tags.items() if key not in held})

    def describe(self, order: Order) -> None:
        held = self._client.get_run(self._id).data
        params, tags = [], self._provenance()
        own = {_OWN_TAGS: ",".join(order.tags), _OWN_NOTE: order.note}
        if held.tags.get(_NOTE) in (None, "", held.tags.get(_OWN_NOTE)):  # else a person wrote it
            own[_NOTE] = order.note
        tags |= {key: _text(value) for key, value in own.items() if value}
        tags |= {legal(key): _text(value) for key, value in order.options["tags"].items()}
        for key in held.tags.keys() & ({_ERROR, _TRACEBACK, *own} - tags.keys()):  # no longer true
            self._client.delete_tag(self._id, key)
        for name, value in flat_params(order.params).items():
            key, text = legal(name), _text(value)
            changed = legal(f"composable_logs.changed.{key}")
            if key not in held.params:
                params.append(Param(key, text))
            elif held.params[key] != text or changed in held.tags:  # a param is written once
                tags[changed] = text
        for batch in _batches(params, 100):
            self._client.log_batch(self._id, params=batch, synchronous=True)
        self._set_tags(tags)

    def _set_tags(self, tags: dict[str, str]) -> None:
        for batch in _batches([RunTag(*pair) for pair in tags.items()], 100):
            self._client.log_batch(self._id, tags=batch, synchronous=True)

    def _provenance(self) -> dict[str, str]:
        """As tags, from `run.json`. A logger that works alone has none."""
        try:
            run = Manifest.read((self.dir / self.order.run_dir).resolve())
        except LoggingError:
            return {}
        attempt, error = run.attempts[run.last_active() - 1], run.error()
        found = {
            "mlflow.user": attempt.get("user"),
            "mlflow.source.git.commit": attempt.get("git_commit"),
            "composable_logs.forked_from": run.parent and run.parent["id"],
            _ERROR: error and f"{error['type']}: {error['message']}",
            _TRACEBACK: error and error["traceback"][-_LONGEST_VALUE:],
        }
        return {key: _text(value) for key, value in found.items() if value}

    def ping(self) -> None:
        self._client.get_experiment(self._experiment)

    def send(self, records: Sequence[Record], first: int) -> None:
        self._show_as_running()
        if self._last != (batch := (self._id, first, len(records))):  # else it is a second try
            if first != self._timed:
                self._time_earlier(first)
            self._timed = None
            points = [Metric(*point) for point, _ in self._points(records)]
            self._unsent = list(_batches(points, 1000))
            self._last, self._timed = batch, first + len(records)
        self._keys.sync()
        while self._unsent:
            self._client.log_batch(self._id, metrics=self._unsent[0], synchronous=True)
            del self._unsent[0]

    def _time_earlier(self, count: int) -> None:
        """Go through the records that were sent before, as the next ones' times depend on them."""
        self._times, self._timed = PointTimes(), None
        points = self._points(islice(self._outbox.tail(self.order).rest(), count))
        # An earlier release gave equal points one time, so MLflow kept only the first. Without
        # this receipt, the others may still be missing.
        receipt = self.dir / ".mlflow-equal-points"
        has_all = receipt.is_file() and receipt.read_bytes() == self._id.encode()
        missing = (Metric(*point) for point, moved in points if moved and not has_all)
        for batch in _batches(missing, 1000):
            self._client.log_batch(self._id, metrics=batch, synchronous=True)
        if not has_all:
            with disk.replacing(receipt) as file:
                file.write(self._id.encode())

    def _points(self, records: Iterable[Record]) -> Iterator[tuple[_Point, bool]]:
        """The numbers, each with whether its time was moved to tell it from an equal one."""
        keys: dict[tuple[str, str, str], str] = {}
        for record in records:
            scope, axis, step, wall_time = record[:4]
            # The same point must get the same time again, or MLflow would store it twice.
            logged = _millis(wall_time if math.isfinite(wall_time) else self.order.created)
            for name, value in record.items():
                if not isinstance(value, int | float):
                    continue
                if (series := (scope, axis, name)) not in keys:
                    keys[series] = self._keys.label(series, legal(series_name(scope, name)))
                key, number = keys[series], as_float(value)
                moment = self._times.take((key, step, None if number != number else number), logged)
                yield (key, number, moment, step), moment != logged

    def send_artifact(self, record: Record, name: str) -> None:
        value = record.values[record.names.index(name)]
        if isinstance(value, Table):  # MLflow's page shows a CSV file as a table
            data, suffix = cells.table_file(value), "csv"
        elif isinstance(value, Encoded):
            data, suffix = value.encoded, value.suffix
        elif isinstance(value, Histogram):
            data, suffix = json.dumps(value.distribution._asdict()).encode(), "json"
        else:
            data, suffix = str(value).encode(), "txt"
        stem = file_stem(legal(series_name(record.scope, name)))
        folder = self._folders.label((record.scope, record.axis, name), stem)
        with TemporaryDirectory() as scratch:
            # Two values at one step are two files, and one that is sent again is the same file.
            path = Path(scratch, f"step{record.step:09}-{zlib.crc32(data):08x}.{suffix}")
            path.write_bytes(data)
            self._client.log_artifact(self._id, str(path), f"media/{folder}")

    def close(self, order: Order) -> None:
        end = _millis(order.ended) if order.ended else None
        self._client.set_terminated(self._id, _STATUS[order.outcome], end)

    def is_refusal(self, error: Exception) -> bool:
        return getattr(error, "error_code", None) in _REFUSALS or super().is_refusal(error)

    def secrets(self) -> list[str]:
        return tracking_uri.split(self._uri)[1]


def _create_database(path: Path) -> None:
    """Under another name, since MLflow cannot open a file whose making was cut short."""
    with TemporaryDirectory(dir=path.parent, prefix=".mlflow-") as scratch:
        draft = Path(scratch, "mlflow.db")
        MlflowClient(f"{tracking_uri.SQLITE}{draft}").search_experiments()
        draft.replace(path)


def _batches(entities: Iterable[_Entity], most: int) -> Iterator[list[_Entity]]:
    """Runs of entities within a request's limits: a count, and a megabyte of JSON."""
    batch: list[_Entity] = []
    size = 0
    for entity in entities:
        cost = 150 + len(json.dumps(f"{entity.key}{entity.value}"))
        if len(batch) == most or size + cost > 900_000:
            yield batch
            batch, size = [], 0
        batch.append(entity)
        size += cost
    if batch:
        yield batch


def _text(value: Any) -> str:
    return str(value)[:_LONGEST_VALUE]


def _millis(seconds: float) -> int:
    return max(int(seconds * 1000), 0)
