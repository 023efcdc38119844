"""What many tests share: running real processes, and reading output with other readers."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import composable_logs as cl

ROOT = Path(__file__).parent.parent
STORES = {
    "csv": cl.CsvLogger,
    "jsonl": cl.JsonlLogger,
    "pandas": cl.PandasLogger,
    "tensorboard": cl.TensorboardLogger,
    "file": cl.FileLogger,
}
ALL_STORES = f"logger=[{','.join(STORES)}]"


def manager(*kinds, **options):
    """A manager over these stores, or all, that writes every step."""
    children = {kind: STORES[kind]() for kind in kinds or STORES}
    return cl.LoggerManager(children, **{"train_interval": 1, "update_interval": 1, **options})


def crash(log, *, flush=True):
    """Leave a run as `kill -9` would, without the cost of a process."""
    attempt = log._ready()
    fanout = attempt.recorder.fanout
    with attempt.recorder.pipeline.lock:
        if flush:
            fanout.flush()
        workers = [attempt._clock, fanout.journal.worker]
        workers += [attempt._run_json._worker] if attempt.run else []
        workers += [follower.worker for follower in fanout.followers]
        workers += [attempt._uploader._worker] if attempt._uploader else []
        for worker in workers:
            worker.stop()
        for worker in workers:  # a write that is under way ends, and no other begins
            worker.submit(lambda: None).result()
        attempt.abandon()


def python(*arguments, env=None, check=True, timeout=600, cwd=None):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def write(path, text):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def hydra_app(body, config="", name="app.py"):
    """A real Hydra app in the current directory, whose `main(cfg)` has this body."""
    write("config.yaml", "defaults: [composable_logs, _self_]\n" + textwrap.dedent(config))
    head = (
        "import os, signal, sys, time\nimport hydra\nfrom hydra.utils import instantiate\n\n"
        '@hydra.main(config_path=".", config_name="config", version_base="1.3")\n'
        "def main(cfg):\n"
    )
    tail = '\nif __name__ == "__main__":\n    main()\n'
    return write(name, head + textwrap.indent(textwrap.dedent(body), "    ") + tail)


def runs(root="logs"):
    return sorted(path.parent for path in Path(root).absolute().rglob("run.json"))


def only_run(root="logs"):
    (run,) = runs(root)
    return run


def points(run_dir, source=None):
    """`{series name: [(step, value), ...]}`, by our own reader."""
    found = {}
    for row in cl.load_run(run_dir, source).metrics.itertuples():
        series = row.name if row.scope == "metrics" else f"{row.scope}/{row.name}"
        found.setdefault(series, []).append((row.step, row.value))
    return found


def accumulator(directory):
    """TensorBoard's own reader, with sampling off."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    kinds = ("scalars", "images", "histograms", "tensors")
    return EventAccumulator(str(directory), size_guidance=dict.fromkeys(kinds, 0)).Reload()


def tensorboard_points(directory):
    """`{tag: [(step, value), ...]}`, by TensorBoard's own reader."""
    events = accumulator(directory)
    return {
        tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def native_points(run_dir):
    """For each built-in backend of a run, its numbers as `points` gives them, sorted by step.

    Each is read by its format's own reader, and values are rounded to TensorBoard's float32.
    """
    import numpy as np
    import pandas as pd

    found = {kind: {} for kind in STORES if (run_dir / kind).is_dir()}

    def add(kind, scope, name, pairs):
        series = name if scope == "metrics" else f"{scope}/{name}"
        found[kind].setdefault(series, []).extend((s, v) for s, v in pairs if v == v)

    def add_table(kind, scope, table):
        axis, _, *names = table.columns
        for name in (name for name in names if table[name].dtype != object):
            add(kind, scope, name, zip(table[axis], table[name], strict=True))

    for path in run_dir.glob("csv/*.csv"):
        add_table("csv", path.stem, pd.read_csv(path, float_precision="round_trip"))
    for path in run_dir.glob("pandas/*_log.csv"):
        add_table("pandas", path.stem.removesuffix("_log"), pd.read_csv(path, index_col=0))
    for path in run_dir.glob("file/*.csv"):
        scope, _, name = path.stem.partition("_")
        scope, name = (scope, name) if scope in ("train", "test") else ("metrics", path.stem)
        add("file", scope, name, pd.read_csv(path, header=None)[[1, 2]].to_numpy())
    for path in run_dir.glob("jsonl/records.jsonl"):
        for line in map(json.loads, path.read_text().splitlines()):
            for name, value in line["values"].items():
                if isinstance(value, int | float):
                    add("jsonl", line["scope"], name, [(line["step"], value)])
    if "tensorboard" in found:
        found["tensorboard"] = tensorboard_points(run_dir / "tensorboard")
    return {
        kind: {
            name: sorted((int(s), float(np.float32(v))) for s, v in held)
            for name, held in own.items()
        }
        for kind, own in found.items()
    }


def assert_everywhere(run_dir, expected, kinds=STORES):
    """The journal and each of these backends hold exactly these points, in any order."""
    import numpy as np

    def rounded(found):
        return {k: sorted((s, float(np.float32(v))) for s, v in held) for k, held in found.items()}

    assert rounded(points(run_dir)) == rounded(expected)
    assert native_points(run_dir) == dict.fromkeys(kinds, rounded(expected))


def stock_points(directory):
    """The same for torch's writer, whose files end in a count. By name, 10 comes before 9."""
    found = {}
    for path in sorted(Path(directory).glob("*tfevents*"), key=lambda path: int(path.suffix[1:])):
        for tag, series in tensorboard_points(path).items():
            found.setdefault(tag, []).extend(series)
    return found


def snapshot(directory):
    """The bytes of every file in a run but `run.json`."""
    files = (p for p in Path(directory).rglob("*") if p.is_file() and p.name != "run.json")
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def segments(run_dir):
    """Rank 0's segment files, in the order written."""
    return sorted((run_dir / "journal").glob("rank0-*.segment"))
