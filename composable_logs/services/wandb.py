"""A remote run in Weights & Biases, through `wandb.init`."""

import hashlib
import html
import io
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import PIL.Image
import wandb

from composable_logs.core import disk
from composable_logs.core.arrays import as_float
from composable_logs.core.clips import Audio, Video
from composable_logs.core.errors import LoggingError
from composable_logs.core.media import Histogram, Image
from composable_logs.core.record import STEP_LIMIT, Record, Value, series_name
from composable_logs.core.table import MOST_CELLS, Table
from composable_logs.formats.labels import Labels
from composable_logs.services.client import Client, legal
from composable_logs.services.outbox import Order

_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 255}
_MOST_BINS = 512
#: The types of value that W&B stores as files.
_IN_FILES = ("str", "Image", "Video", "Audio", "Table")
_LONGEST_TAG = 64
#: It goes into the name of an artifact, with the run's id, and that has up to 128 characters.
_LONGEST_TABLE_NAME = 80
#: W&B's answer to the id of a deleted run, which can never be used again.
_DELETED = "previously created and deleted"
_MOST_DELETED_IDS = 20
#: How the client's log begins an error after which rows or params are missing.
_ROWS_LOST = ("filestream: fatal error", "runupserter: failed to upload")
# These belong to a W&B run of the user's own, and would make ours part of it.
_NOT_OURS = ("WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_LAUNCH")


class Wandb(Client):
    """The client for W&B's service, or for its offline files."""

    repeatable = False
    _run: wandb.Run
    #: The log of the client's own process, and how many of its bytes were checked.
    _log: Path | None
    _checked: int

    def __init__(self, directory: Path, order: Order) -> None:
        super().__init__(directory, order)
        for variable in _NOT_OURS:
            os.environ.pop(variable, None)
        wandb.Table.MAX_ROWS = wandb.Table.MAX_ARTIFACT_ROWS = MOST_CELLS  # or it drops the rest
        self._keys = Labels(directory / ".wandb-names")
        self._defined: dict[tuple[str, ...], str] = {}

    def open(self, key: str, known: str | None) -> str:
        wandb.teardown()  # after a try that failed, the client takes the id to be in use
        options = self.order.options
        mode = options["mode"] or wandb.setup().settings.mode
        # A run that goes elsewhere, or online after offline, starts there from its first record.
        place = repr((mode, options["entity"], options["project"])).encode()
        self._place = hashlib.sha256(place).hexdigest()[:4]
        run_id = known if known and known.endswith(self._place) else self._id_from(key)
        for _ in range(_MOST_DELETED_IDS):
            if run := self._init(run_id, options["tags"], config=_config(self.order.params)):
                self._run, self._defined, self._checked = run, {}, 0
                self._log = None if run.disabled else Path(run.settings.log_internal)
                return run_id
            wandb.teardown()
            run_id = self._id_from(run_id)
        raise LoggingError(f"W&B takes {_MOST_DELETED_IDS} ids in a row for those of deleted runs")

    def _id_from(self, seed: str) -> str:
        return hashlib.sha256(seed.encode()).hexdigest()[:16] + self._place

    def _init(self, run_id: str, tags: list[str], **more: Any) -> wandb.Run | None:
        """None if the run was deleted. With no `tags`, a run that exists keeps its own."""
        options = self.order.options
        # What the client would gather by itself describes the sender, not the job.
        settings = wandb.Settings(
            silent=True,
            console="off",
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
            finish_timeout_raises=True,
        )
        try:
            return wandb.init(
                **{key: options[key] for key in ("project", "entity", "group", "mode")},
                id=run_id,
                name=self.name,
                tags=tags or None,
                dir=self.dir,
                resume="allow",
                reinit="create_new",
                allow_val_change=True,
                save_code=False,
                settings=settings,
                **more,
            )
        except wandb.Error as error:
            if _DELETED in str(error):
                return None
            raise

    def supersede(self, old: str) -> None:
        if not old.endswith(self._place) or (run := self._init(old, [])) is None:
            return
        tags = [tag for tag in run.tags or self.order.options["tags"] if tag != "superseded"]
        note = (run.notes or "").strip()
        if note.startswith("Superseded by "):  # by a sender that was then cut short
            note = note.partition("\n\n")[2]
        self._set_tags([*(self._run.tags or ()), *tags])
        if note and not self._run.notes:
            self._run.notes = note
        run.tags = (*tags, "superseded")
        run.notes = f"Superseded by {self._run.url or self._run.id}\n\n{note}".strip()
        run.summary["superseded_by"] = self._run.id
        run.finish(_EXIT_CODES["interrupted"])

    def describe(self, order: Order) -> None:
        config = _config(order.params)
        self._run.config.update(config, allow_val_change=True)  # type: ignore[no-untyped-call]
        # What we sent last time may be taken back. What a person added in W&B stays.
        path = self.dir / ".wandb-tags"
        tags, note = [tag[:_LONGEST_TAG] for tag in order.tags], order.note or ""
        old_tags, old_note = json.loads(path.read_bytes()) if path.is_file() else ([], "")
        kept = [tag for tag in self._run.tags or () if tag not in old_tags]
        self._set_tags([*order.options["tags"], *kept, *tags])
        if (shown := self._run.notes or "") != note and shown in ("", old_note):
            self._run.notes = note
        if (tags, note) != (old_tags, old_note):
            disk.write_json(path, [tags, note])

    def _set_tags(self, tags: Sequence[str]) -> None:
        if set(tags) != set(self._run.tags or ()):
            self._run.tags = tuple(dict.fromkeys(tags))

    def ping(self) -> None:
        """Raise if the client has given up on an upload. It tells of that only in its log."""
        if self._log is None:
            return
        with self._log.open("rb") as file:
            file.seek(self._checked)
            lines = [line for line in file if line.endswith(b"\n")]
        has_files = any(series[-1] in _IN_FILES for series in self._defined)
        for line in lines:
            if error := _failed_upload(line, has_files):
                raise LoggingError(f"W&B's client has stopped uploading: {error}")
            self._checked += len(line)

    def send(self, records: Sequence[Record], first: int) -> None:
        with TemporaryDirectory() as scratch:
            for number, record in enumerate(records, first):
                # W&B's own step only counts rows, so it never goes back, also between attempts.
                self._run.log(self._row(record, Path(scratch)), step=number, commit=True)
        self._keys.sync()

    def _row(self, record: Record, scratch: Path) -> dict[str, Any]:
        axis = self._key((record.scope, record.axis), record.axis)
        row: dict[str, Any] = {axis: record.step}
        if math.isfinite(record.wall_time):
            row["_timestamp"] = record.wall_time
        for name, value in record.items():
            kind = "number" if isinstance(value, int | float) else type(value).__name__
            key = self._key((record.scope, record.axis, name, kind), name, axis)
            row[key] = _native(value, scratch)
        return row

    def _key(self, series: tuple[str, ...], name: str, axis: str | None = None) -> str:
        if series not in self._defined:
            stem = series_name(series[0], name)
            # A leading _ is W&B's own, * makes a glob, and a medium's name goes into a path.
            if stem.startswith("_"):
                stem = f"metrics/{stem}"
            if "*" in stem or not stem or series[-1] in _IN_FILES:
                stem = legal(stem, _LONGEST_TABLE_NAME if series[-1] == "Table" else 180)
            self._defined[series] = key = self._keys.label(series, stem)
            self._run.define_metric(key, step_metric=axis, hidden=axis is None)
        return self._defined[series]

    def close(self, order: Order) -> None:
        self._run.finish(_EXIT_CODES[order.outcome])
        wandb.teardown()  # only now is an offline run's file whole
        self.ping()

    def is_refusal(self, error: Exception) -> bool:
        refusals = wandb.errors.UsageError | wandb.errors.AuthenticationError | ValueError
        return isinstance(error, refusals) or super().is_refusal(error)


def _failed_upload(line: bytes, has_files: bool) -> str | None:
    """The error in a line of the client's log, if it leaves the remote run with a hole."""
    try:
        entry = json.loads(line)
        level, message = str(entry["level"]), str(entry["msg"])
    except (ValueError, KeyError, TypeError):
        return None
    is_of_a_file = "task" in entry or message.startswith("runfiles: CreateRunFiles")
    is_a_loss = message.startswith(_ROWS_LOST) or (has_files and is_of_a_file)
    return message if is_a_loss and level not in ("DEBUG", "INFO", "WARN") else None


def _config(value: Any) -> Any:
    """Params, with quotes around any text that the client would fetch as an artifact."""
    if isinstance(value, dict):
        return {key: _config(item) for key, item in value.items()}
    fetched = isinstance(value, str) and value.startswith(("wandb-artifact://", "artifactVersion"))
    return repr(value) if fetched else value


def _native(value: Value, scratch: Path) -> Any:
    """`scratch` is for a file that W&B copies when the value is logged."""
    if isinstance(value, Table):
        return wandb.Table(columns=[*value.columns], data=[*value.rows], allow_mixed_types=True)
    if isinstance(value, Video):
        return wandb.Video(io.BytesIO(value.gif), format="gif")
    if isinstance(value, Audio):
        (path := scratch / f"{hashlib.sha256(value.wav).hexdigest()}.wav").write_bytes(value.wav)
        return wandb.Audio(str(path))
    if isinstance(value, Image):
        try:
            return wandb.Image(PIL.Image.open(io.BytesIO(value.png)))
        except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
            value = f"This image cannot be shown: {error}"  # and must not hold up what follows
    if isinstance(value, Histogram):
        edges, counts = value.distribution[:2]
        width = math.ceil(len(counts) / _MOST_BINS)
        merged = [sum(counts[i : i + width]) for i in range(0, len(counts), width)]
        return wandb.Histogram(np_histogram=(np.array(merged), np.r_[edges[:-1:width], edges[-1]]))
    if isinstance(value, str):
        return wandb.Html(f"<pre>{html.escape(value)}</pre>")
    assert isinstance(value, int | float)
    return value if abs(value) < STEP_LIMIT else as_float(value)
