"""Telling which tool wrote a directory, and finding all such under a root."""

from collections.abc import Callable, Container, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from pathlib import Path

from composable_logs.core.errors import LoggingError
from composable_logs.core.series import Series
from composable_logs.external.events import read_events
from composable_logs.external.folders import Folder, walk
from composable_logs.external.monitors import is_monitor, is_one_seeds, read_monitors
from composable_logs.external.run import ExternalRun, Wanted
from composable_logs.external.tables import TOOLS_TABLES, is_header, read_table, series_in
from composable_logs.formats import events
from composable_logs.formats.metric_files import PARAMS_FILE
from composable_logs.readers.file import FileReader, is_metric_row
from composable_logs.readers.kinds import READERS, readers_in
from composable_logs.readers.sheet import IsFirst, Start, start_of
from composable_logs.run.manifest import FILE_NAME, run_dirs

#: Files of these names are scopes of one run. Any other CSV file is a run by itself.
_SCOPES = {"train", "training", "val", "valid", "validation", "eval", "test", "update", "info"}
_OUR_FILES = {"records.jsonl"} | {
    f".{kind}-{what}" for kind in READERS for what in ("marks", "names", "sums", "journal")
}


def candidates(root: Path, *, beside_ours: bool) -> Iterator[Path]:
    """The directories and files that `runs_at` can open, at any depth.

    Among runs of our own, a CSV file of no known tool is more likely a table of results, and the
    directory of one of our backends is a part of one of those runs.
    """
    if root.is_file():
        yield root
        return
    for folder in walk(root):
        if _is_a_backends(folder):
            folder.subfolders.clear()
            yield from [] if beside_ours else [folder.path]
            continue
        if _may_be_a_run(partial(_sources, folder, with_scopes=not beside_ours)):
            yield folder.path
        elif not beside_ours:
            tables = _tables_in(folder)
            yield from (path for path in tables if _may_be_a_run(partial(_start, path, is_header)))
        yield from (folder.path / name for name in filter(is_one_seeds, folder.files))


def _may_be_a_run(look: Callable[[], object]) -> bool:
    """A path that may not be read counts as a run, so that opening it reports the error."""
    try:
        return bool(look())
    except PermissionError:
        return True


def passed_over(root: Path, taken: Container[Path]) -> Iterator[Path]:
    """The CSV files that are no part of a run that was `taken`."""
    for folder in walk(root):
        if folder.path in taken or _is_a_backends(folder):
            folder.subfolders.clear()
        else:
            yield from (path for path in _tables_in(folder) if path not in taken)


def _tables_in(folder: Folder) -> list[Path]:
    return [folder.path / name for name in folder.files if name.lower().endswith((".csv", ".tsv"))]


def _is_a_backends(folder: Folder) -> bool:
    """Whether it has files that only our backends write."""
    return not _OUR_FILES.isdisjoint(folder.names)


def runs_at(path: Path) -> list[ExternalRun]:
    """A directory is one run or none. A file may hold several."""
    if path.is_dir():
        if _is_a_backends(folder := Folder.read(path)):
            return [ExternalRun(path, {kind: r.series for kind, r in readers_in(path).items()})]
        sources = _sources(folder)
        return [ExternalRun(path, sources)] if sources else []
    if is_monitor(path.name):
        return [ExternalRun(path, {"monitor": partial(read_monitors, [path])})]
    if fnmatchcase(path.name, events.PATTERN):
        raise LoggingError(f"{path} is an event file. Give its directory")
    from composable_logs.external.plain_csv import runs_in

    return runs_in(path)


def only_run_at(path: Path) -> ExternalRun | None:
    """Another tool's run in a directory or a file; None if it is ours, or there is none."""
    if not path.exists() or (path / FILE_NAME).is_file() or (path.is_dir() and _is_ours(path)):
        return None
    found = runs_at(path)
    if not found and not any(run_dirs(path, deep=True)):
        inside = list(islice(candidates(path, beside_ours=False), 2))
        if len(inside) == 1 and inside[0].is_file() and inside[0].parent == path:
            found = runs_at(inside[0])
        elif inside and not any((path / kind).is_dir() for kind in READERS):
            hint = f"It holds runs, such as {inside[0]}; load_sweep reads them all"
            raise LoggingError(f"{path} is not a run. {hint}")
    if len(found) > 1:
        raise LoggingError(f"{path} holds {len(found)} runs; load_sweep reads them all")
    return found[0] if found else None


def _is_ours(directory: Path) -> bool:
    """Whether one of our backends wrote it, working alone, even if its hidden files are gone."""
    if _is_a_backends(Folder.read(directory)):
        return True
    headers = (_start(path, is_header) for path in directory.glob("*.csv"))
    return any(start and "wall_time" in start.cells[1:3] for start in headers)


def _sources(
    folder: Folder, *, with_scopes: bool = True
) -> dict[str, Callable[[Wanted], list[Series]]]:
    """What reads each kind of file that makes the folder another tool's run. Empty if none does."""
    directory, names = folder.path, folder.files
    found: dict[str, Callable[[Wanted], list[Series]]] = {}
    tables = [directory / name for name in names if name.endswith(".csv")]
    if PARAMS_FILE in names and any(_is_d3rlpys(path) for path in tables):
        found["file"] = FileReader(directory).series
    else:
        scoped = [path for path in tables if with_scopes and path.stem in _SCOPES]
        of_tools = [path for path in tables if path.name in TOOLS_TABLES]
        if own := [path for path in of_tools + scoped if _is_one_runs(path)]:
            found["csv"] = partial(_read_tables, own)
    if any(fnmatchcase(name, events.PATTERN) for name in names):
        found["tensorboard"] = partial(read_events, directory)
    if monitors := [p for p in tables if is_monitor(p.name) and not is_one_seeds(p.name)]:
        found["monitor"] = partial(read_monitors, monitors)
    return found


def _is_d3rlpys(path: Path) -> bool:
    return not _start(path, is_header) and bool(_start(path, is_metric_row))


def _is_one_runs(path: Path) -> bool:
    """Whether a table has no column of seeds. A tool's unreadable one counts, to be reported."""
    if (start := _start(path, is_header)) is None:
        return path.name in TOOLS_TABLES and path.stat().st_size > 0
    return "seed" not in map(str.casefold, start.cells)


def _read_tables(paths: Sequence[Path], wanted: Wanted) -> list[Series]:
    scopes = {path: "metrics" if path.name in TOOLS_TABLES else path.stem for path in paths}
    return [one for path in paths for one in series_in(read_table(path), wanted, scopes[path])]


def _start(path: Path, is_first: IsFirst) -> Start | None:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return start_of((line.replace("\0", "") for line in file), is_first)
