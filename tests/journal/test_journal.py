"""What the journal holds, and reading a run from it."""

import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import support
from chaos.own_store import OwnStore
from support import crash, manager, points

import composable_logs as cl


def journal_bytes(run):
    return sum(path.stat().st_size for path in (run / "journal").rglob("*") if path.is_file())


def test_it_holds_what_some_child_took_and_no_other_call():
    children = {
        "csv": cl.CsvLogger(interval=4, exclude="private"),
        "jsonl": cl.JsonlLogger(interval=6, include="x"),
        "tensorboard": cl.TensorboardLogger(interval=5, reduce="sum", exclude="private"),
    }
    with cl.LoggerManager(children) as log:
        for step in range(9):
            log.log({"x": step, "private": 1}, step)
    assert points(log.run_dir, "journal") == {"x": [(0, 0), (4, 4), (6, 6), (8, 8)]}
    assert b"private" not in next((log.run_dir / "journal").iterdir()).read_bytes()
    loaded = cl.load_run(log.run_dir)
    assert points(log.run_dir) == points(log.run_dir, loaded.source)


def test_no_byte_is_changed_by_a_resume_and_each_attempt_can_be_read():
    log = manager("csv")
    for step in (1, 2, 3):
        log.log({"x": step}, step)
        if step == 2:
            log.save_data(1, 0, 0)
    crash(log)
    before = support.snapshot(log.run_dir / "journal")
    with manager("jsonl", resume=True) as log:
        log.restore_data()
        log.log({"x": -3}, 3)
    assert before.items() < support.snapshot(log.run_dir / "journal").items()
    first, second = (cl.load_run(log.run_dir, attempt=n) for n in (1, 2))
    assert (first.status, first.source, [*first.metrics.value]) == ("interrupted", "csv", [1, 2, 3])
    assert (second.status, [*second.metrics.value]) == ("finished", [1, 2, -3])
    assert [*cl.load_run(log.run_dir, "journal", attempt=1).metrics.value] == [1, 2, 3]
    with pytest.raises(cl.LoggingError, match="attempts 1 to 2, not 3"):
        cl.load_run(log.run_dir, attempt=3)


def test_a_run_with_only_a_users_store_is_read():
    with cl.LoggerManager([OwnStore()]) as log:
        log.log({"x": 1, "say": "hi"}, 0)
    run = cl.load_run(log.run_dir)
    assert (run.source, [*run.metrics.value], [*run.media.value]) == ("own", [1], ["hi"])
    assert points(log.run_dir, "own") == {"x": [(0, 1)]}


def test_a_child_may_be_called_journal():
    for step in (1, 2):
        with cl.LoggerManager({"journal": cl.CsvLogger()}, resume=True) as log:
            log.restore_data()
            log.log({"x": step}, step)
            log.save_data(step, 0, 0)
    assert points(log.run_dir) == points(log.run_dir, "journal") == {"x": [(1, 1), (2, 2)]}


@pytest.mark.parametrize("kind", support.STORES)
@pytest.mark.parametrize("largest", [10**15 - 1, 2**53 + 1, 2**63 - 1])
def test_arrays_and_records_are_encoded_alike(kind, largest, monkeypatch):
    """Steps that cross the sizes of a varint, integers, and floats at the edges of each format."""
    odd = [0.0, -0.0, 5e-324, 1e-5, 1e16, 1e22, 1e39, -1e300, 0.1]
    steps = [*range(100, 200), *range(16_380, 16_390), largest // 128, largest]
    monkeypatch.setattr("time.time", lambda: 1.5e9)
    found = []
    for flush_secs in (1000, 0):
        with manager(kind, flush_secs=flush_secs) as log:
            for i, step in enumerate(steps):
                integer = (-1) ** i * min(3 ** (i % 39), largest)
                log.log({"a": odd[i % 9], "n": integer, 'q"': i / 7}, step)
        files = (p for p in sorted((log.run_dir / kind).iterdir()) if p.name[0] != ".")
        found.append([path.read_bytes() for path in files if path.suffix != ".pkl"])
    assert found[0] == found[1]


@pytest.mark.filterwarnings("ignore:.*cannot hold")
def test_an_image_after_each_checkpoint_is_stored_once_and_not_loaded_by_a_resume():
    rng, payload = np.random.default_rng(0), 0
    with manager("csv", "tensorboard") as log:
        for epoch in range(1, 41):
            payload += len(png := cl.Image(rng.integers(0, 255, (200, 200, 3))).png)
            log.save_data(epoch, epoch, 0)
            log.log_test_data({"frame": cl.Image(png), "again": cl.Image(png)}, epoch)
    assert payload < journal_bytes(log.run_dir) < 1.05 * payload
    tracemalloc.start()
    with manager("csv", resume=True) as log:
        log.restore_data()
        log.log({"x": 1}, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < payload / 3


@pytest.mark.parametrize("shape", ["metrics", "scopes"])
def test_a_mark_repeats_nothing(shape):
    with manager("csv") as log:
        if shape == "metrics":
            log.log({f"metric_{i}": i for i in range(5000)}, 0)
        for i in range(300) if shape == "scopes" else ():
            log.log({"x": 1}, 0, f"scope_{i}")
        log.save_data(1, 0, 0)
        before = sum(map(len, support.snapshot(log.run_dir).values()))
        for epoch in range(2, 22):
            log.log({"x": 1}, epoch, "scope_0")
            log.save_data(epoch, 0, 0)
        assert sum(map(len, support.snapshot(log.run_dir).values())) - before < 20 * 1500


def test_names_that_keep_appearing_do_not_make_the_csv_be_written_again_and_again():
    def written():
        return int(Path("/proc/self/io").read_text().split()[3])

    def check(steps):
        frame = pd.read_csv(log.run_dir / "csv/metrics.csv")
        assert frame.step.tolist() == list(range(steps))
        assert frame.count().tolist() == [steps] * 3 + [250] * (steps // 250)

    before = written()
    log = manager("csv")
    for step in range(30_000):
        log.log({"loss": step / 7, f"task{step // 250}": step / 3}, step)
        if step % 250 == 249:
            log.save_data(step, 0, 0) if step == 24_999 else log.flush()
    size = sum(map(len, support.snapshot(log.run_dir).values()))
    assert written() - before < 5 * size
    check(30_000)
    assert len(cl.load_run(log.run_dir, "csv").metrics) == 60_000
    crash(log)
    with manager("csv", resume=True) as log:
        log.restore_data()
        for step in range(25_000, 26_000):
            log.log({"loss": 0.5, f"task{step // 250}": 0.5}, step)
            if step % 250 == 249:
                log.flush()
    check(26_000)
    rows = (log.run_dir / "csv/metrics.csv").read_text().splitlines()
    assert {row.count(",") for row in rows} == {106}


def test_a_reader_beside_a_writer_that_adds_names_and_rewinds_sees_true_states():
    script = """
import composable_logs as cl
children = [cl.CsvLogger(), cl.JsonlLogger(), cl.FileLogger(), cl.TensorboardLogger()]
with cl.LoggerManager(children, flush_secs=0.02, timestamp="none") as log:
    log.save_data(1, 0, 0)
    print(flush=True)
    for step in range(3000):
        log.log({"loss": step, f"task{step // 20}": step}, step)
        if step % 20 == 0:
            log.log({"r": step}, step, scope=f"eval/{step}")
            log.flush()
        if step % 100 == 99:
            log.restore_data()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        seen = 0
        while job.poll() is None:
            for source in ("csv", "jsonl", "file", "tensorboard", "journal", None):
                found = cl.load_run("logs/run", source).metrics
                seen += len(found)
                assert (found.value == found.step).all()
                assert not found.duplicated(["scope", "name", "step"]).any()
                assert found.scope.str.fullmatch(r"metrics|eval/\d+").all()
                assert found.name.str.fullmatch(r"loss|r|task\d+").all()
    assert seen and job.returncode == 0


@pytest.fixture
def version_2(tmp_path):
    """A run in format 2. Never write this fixture again: add another."""
    return Path(
        shutil.copytree(support.ROOT / "tests/fixtures/format-2", tmp_path / "logs/run_old")
    )


def test_format_2_loads(version_2):
    before = support.snapshot(version_2)
    kept = [(step, step / 4) for step in range(1, 15)]
    for source in (None, "journal", "csv", "jsonl", "pandas", "file"):
        assert points(version_2, source)["train/r"] == kept
    assert points(version_2, "tensorboard")["train/r"] == [(3, 1.5), (7, 5.5), (11, 9.5)]
    assert points(version_2)["big"] == [(1, 2**70)]
    run = cl.load_run(version_2)
    assert [type(value) for value in run.media.value] == [str, cl.Image, cl.Histogram]
    assert cl.load_run(version_2, attempt=1).metrics.query("name == 'r'").value.min() == -8
    assert support.snapshot(version_2) == before


@pytest.mark.parametrize("lost", [None, "journal", "csv", "tensorboard"])
@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
def test_format_2_resumes(version_2, lost):
    if lost:
        shutil.rmtree(version_2 / lost)
    children = {kind: store() for kind, store in support.STORES.items()}
    children["tensorboard"] = cl.TensorboardLogger(train_interval=4, reduce="sum")
    with cl.LoggerManager(children, train_interval=1, resume=True, params={"lr": 0.1}) as log:
        assert (log.restore_data(), log.checkpoint_path) == ((2, 10, 0), str(version_2 / "2.pt"))
        log.log_train_data({"r": 100}, 11)
    for source in (None, *support.STORES):
        found = points(version_2, source)
        assert found["train/r"][-1] == (11, 100 + 27 / 4 * (source == "tensorboard"))
        assert len(found["train/r"]) == (3 if source == "tensorboard" else 11)
        assert found["info/best"] == [(1, 5), (2, 10)]
