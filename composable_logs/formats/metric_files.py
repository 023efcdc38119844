"""d3rlpy's layout: `params.json`, a CSV a metric, a CSV a parameter's gradients, and models."""

import codecs
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from composable_logs.core import disk
from composable_logs.core.media import Histogram
from composable_logs.core.record import DEFAULT_AXIS, DEFAULT_SCOPE, Value, series_name
from composable_logs.formats import cells
from composable_logs.formats.labels import Key, Labels, file_stem

GRADIENT_HEADER = b"epoch,step,min,max,mean,std\n"
#: The scope of the records that carry a d3rlpy model's gradients.
GRADIENT_SCOPE = "gradients"
PARAMS_FILE = "params.json"
NAMES_FILE = ".file-names"
# d3rlpy has the epoch in every row and no file for it, so that series is kept out of sight.
EPOCH_FILE = ".epoch"
EPOCH_SERIES = (DEFAULT_SCOPE, DEFAULT_AXIS, "epoch")


class MetricFiles:
    """Names the files in one directory. A name that d3rlpy would use as it is, stays as it is."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        paths = sorted(directory.glob("*.csv"))  # first, as a label is written before its file
        self.labels = Labels(directory / NAMES_FILE, of_files=True)
        for path in paths:
            if self.labels.key(path.name) is None:
                self.labels.adopt(_evident_key(path), path.name)

    def metric_file(self, name: str, scope: str = DEFAULT_SCOPE, axis: str = DEFAULT_AXIS) -> str:
        stem = file_stem(series_name(scope, name))
        evident = (scope, axis, stem) == (DEFAULT_SCOPE, DEFAULT_AXIS, name)
        return self.labels.label((scope, axis, name), stem, ".csv", evident=evident)

    def gradient_file(self, parameter: str) -> str:
        stem = file_stem(parameter)
        return self.labels.label((parameter,), stem, "_grad.csv", evident=stem == parameter)

    def series_in(self, file: str) -> Key | None:
        """The scope, axis and name of a metric's file; None for a file of gradients."""
        key = self.labels.key(file) or _evident_key(self.directory / file)
        return key if len(key) == 3 else None


def write_params(directory: Path, params: Mapping[str, Any]) -> None:
    disk.write_json(directory / PARAMS_FILE, params)


def model_path(directory: Path, number: int) -> Path:
    return directory / f"model_{number}.d3"


def metric_row(epoch: int, step: int, value: Value) -> bytes:
    return f"{epoch},{step},{value}\n".encode()


def gradient_row(epoch: int, step: int, gradient: Histogram) -> bytes:
    return cells.join(map(str, (epoch, step, *gradient.distribution[2:])))


def _evident_key(path: Path) -> Key:
    if path.name.endswith("_grad.csv"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            if file.read(5).lstrip(codecs.BOM_UTF8 + b'"')[:1] in b"e":
                return (path.name.removesuffix("_grad.csv"),)
    return DEFAULT_SCOPE, DEFAULT_AXIS, path.stem
