"""d3rlpy's layout: `params.json`, a CSV a metric, a CSV a parameter's gradients, and models."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from composable_logs.core import disk
from composable_logs.core.errors import LoggingError
from composable_logs.core.media import Histogram
from composable_logs.core.record import DEFAULT_AXIS, DEFAULT_SCOPE, Value, series_name
from composable_logs.formats import cells
from composable_logs.formats.labels import Key, Labels, file_stem, fold_case
from composable_logs.formats.rows import whole_rows

GRADIENT_HEADER = b"epoch,step,min,max,mean,std\n"
#: The scope of the records that carry a d3rlpy model's gradients.
GRADIENT_SCOPE = "gradients"


class MetricFiles:
    """Names the files in one directory. A name that d3rlpy would use as it is, stays as it is."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.labels = Labels(directory / ".file-names", fold_case)
        for path in sorted(directory.glob("*.csv")):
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

    def write_params(self, params: Mapping[str, Any]) -> None:
        disk.make_dir(self.directory)
        disk.write_json(self.directory / "params.json", params)


def model_path(directory: Path, number: int) -> Path:
    return directory / f"model_{number}.d3"


def metric_row(epoch: int, step: int, value: Value) -> bytes:
    return f"{epoch},{step},{value}\n".encode()


def gradient_row(epoch: int, step: int, gradient: Histogram) -> bytes:
    return cells.join(map(str, (epoch, step, *gradient.distribution[2:])))


def read_metric(path: Path, start: int, stop: int | None) -> Iterator[tuple[int, Value]]:
    for number, row in enumerate(islice(whole_rows(path), start, stop), start + 1):
        try:
            _, step, value = cells.split(row)
            yield cells.read_step(step), _number(value)
        except ValueError as error:
            raise LoggingError(
                f"{path}, row {number}: expected epoch,step,value with commas between and "
                f"decimal points, and found {row[:80]!r} ({error})"
            ) from error


def _number(cell: str) -> Value:
    return int(cell) if cell.lstrip("-").isdecimal() else float(cell)


def _evident_key(path: Path) -> Key:
    if path.name.endswith("_grad.csv") and next(whole_rows(path), GRADIENT_HEADER)[:1] == b"e":
        return (path.name.removesuffix("_grad.csv"),)
    return DEFAULT_SCOPE, DEFAULT_AXIS, path.stem
