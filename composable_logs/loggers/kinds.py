"""The built-in stores by the kind that `run.json` names, for opening what they wrote."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from composable_logs.core.errors import LoggingError
from composable_logs.core.store import EXACT, Store
from composable_logs.loggers.csv import CsvLogger
from composable_logs.loggers.file import FileLogger
from composable_logs.loggers.jsonl import JsonlLogger
from composable_logs.loggers.pandas import PandasLogger
from composable_logs.loggers.tensorboard import TensorboardLogger
from composable_logs.run.manifest import FILE_NAME, Manifest
from composable_logs.run.ranks import child_dir

STORES: dict[str, type[Store]] = {
    store.kind: store
    for store in (JsonlLogger, CsvLogger, PandasLogger, FileLogger, TensorboardLogger)
}
# What waits for a tracking service is a JSONL file too, and is read when there is nothing else.
_READERS = STORES | {
    kind: type(kind, (JsonlLogger,), {"kind": kind, "exactness": 0}) for kind in ("mlflow", "wandb")
}


def stores_of(run: Manifest, directory: Path, rank: int = 0) -> Iterator[tuple[str, Store]]:
    """A reader for each built-in store that has ever written into a run, by its name there."""
    for name, child in run.children.items():
        if child["kind"] in _READERS:
            yield name, _READERS[child["kind"]](child_dir(directory, child, rank))


def sources(directory: Path, run: Manifest | None = None, rank: int = 0) -> dict[str, Store]:
    """What can be read at a run's or a backend's directory, by name, the best first.

    A store that was dropped on resume has stopped short, and comes after those still in use.
    """
    if run is None and (directory / FILE_NAME).is_file():
        run = Manifest.read(directory)
    if run is not None:
        stores = dict(stores_of(run, directory, rank))

        def worth(name: str) -> tuple[Any, ...]:
            child, store = run.children[name], stores[name]
            exact, thinned = store.exactness >= EXACT, child.get("thinned", False)
            return (
                store.log_dir.is_dir(),
                child["current"],
                exact,
                exact and not thinned,
                store.exactness,
            )

        return {name: stores[name] for name in sorted(stores, key=worth, reverse=True)}
    if not directory.is_dir():
        raise LoggingError(f"{directory} is not a directory")
    places = {kind: directory / kind for kind in STORES if (directory / kind).is_dir()}
    for kind, pattern in _TELLTALES if not places else ():
        if any(directory.glob(pattern)):
            return {kind: STORES[kind](directory)}
    return {kind: STORES[kind](place) for kind, place in places.items()}


_TELLTALES = (
    ("jsonl", "records.jsonl"),
    ("csv", ".csv-names"),
    ("file", "params.json"),
    ("file", ".file-*"),
    ("pandas", "*_log.csv"),
    ("tensorboard", "*tfevents*"),
    ("csv", "*.csv"),
)
