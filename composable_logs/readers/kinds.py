"""Finding the reader of a backend's files, by the kind that `run.json` names or by their look."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from composable_logs.readers.base import Reader
from composable_logs.readers.csv import CsvReader, PandasReader
from composable_logs.readers.file import FileReader
from composable_logs.readers.jsonl import JsonlReader, SpoolReader
from composable_logs.readers.tensorboard import TensorboardReader
from composable_logs.run.ranks import child_dir

_LOCAL: dict[str, type[Reader]] = {
    reader.kind: reader
    for reader in (JsonlReader, CsvReader, PandasReader, FileReader, TensorboardReader)
}
READERS = _LOCAL | {"mlflow": SpoolReader, "wandb": SpoolReader}

_TELLTALES = (
    ("jsonl", "records.jsonl"),
    ("csv", ".csv-names"),
    ("file", "params.json"),
    ("file", ".file-*"),
    ("pandas", "*_log.csv"),
    ("tensorboard", "*tfevents*"),
    ("csv", "*.csv"),
)


def reader_of(run_dir: Path, child: Mapping[str, Any], rank: int = 0) -> Reader | None:
    """For a child's entry in `run.json`; None if it is no built-in store."""
    reader = READERS.get(child["kind"])
    return reader(child_dir(run_dir, child, rank), child["kind"]) if reader else None


def readers_in(directory: Path) -> dict[str, Reader]:
    """For a directory with no `run.json`: its own files, or the backends' directories in it."""
    places = {kind: directory / kind for kind in _LOCAL if (directory / kind).is_dir()}
    for kind, pattern in _TELLTALES if not places else ():
        if any(directory.glob(pattern)):
            return {kind: _LOCAL[kind](directory)}
    return {kind: _LOCAL[kind](place) for kind, place in places.items()}
