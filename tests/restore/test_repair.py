"""Backends from the journal, the journal from the backends, and runs that were tampered with."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import support
from chaos.own_store import OwnStore
from support import STORES, crash, points

import composable_logs as cl
from composable_logs.journal import entries

pytestmark = [pytest.mark.warm("basics"), pytest.mark.filterwarnings("ignore:.*cannot hold")]
SOURCES = (None, "journal", *STORES)


def manager(*more, **options):
    children = {kind: store() for kind, store in STORES.items()}
    children["tensorboard"] = cl.TensorboardLogger(train_interval=4, reduce="sum")
    children["pandas"] = cl.PandasLogger(train_interval=3, exclude="*/b")
    children |= {f"more{i}": child for i, child in enumerate(more)}
    return cl.LoggerManager(children, **{"train_interval": 1, "resume": True, **options})


def train(log, last, sign=1):
    for step in range(log.restore_data()[1] + 1, last + 1):
        log.log_train_data({"a": sign * step / 2, "b": step}, step)
        if step % 5 == 0:
            log.save_data(step // 5, step, 0)
            log.log_test_data({"score": step, "view": cl.Image(np.eye(step))}, step)
        elif step % 2:
            log.flush()
    return log


def everything(run):
    media = {s: [*cl.load_run(run, s).media.value] for s in SOURCES}
    return {s: points(run, s) for s in SOURCES}, media


def finished(last=22, **options):
    with manager(**options) as log:
        train(log, last)
    return log.run_dir


def replay(run, *arguments):
    return support.python(
        "-m", "composable_logs.cli", "replay", run, "--to", *arguments, check=False
    )


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)
    return bytes(data)


def test_a_finished_runs_backends_are_rebuilt_from_its_journal_and_its_journal_from_them():
    run = finished()
    whole, times = everything(run), cl.load_run(run, "csv").metrics.wall_time
    for kind in STORES:
        shutil.rmtree(run / kind)
    assert points(run) == whole[0][None]
    for kind in STORES:
        assert "Wrote" in replay(run, kind, "--source", kind).stdout
    assert everything(run) == whole
    shutil.rmtree(run / "journal")
    assert points(run) == whole[0][None]
    assert "Nothing to write" in replay(run, "csv", "--source", "csv").stdout
    assert everything(run) == whole
    assert cl.load_run(run, "csv").metrics.wall_time.equals(times)
    assert not list(run.rglob("*.rewound"))
    assert everything(finished(30)) == everything(finished(30, root_dir="unbroken"))


def test_running_a_finished_job_again_brings_back_a_deleted_backend():
    whole = everything(run := finished(20))
    shutil.rmtree(run / "tensorboard")
    assert everything(finished(20)) == whole


@pytest.mark.parametrize("kind", STORES)
def test_one_flipped_bit_is_rebuilt_and_nothing_is_deleted(kind):
    crash(log := train(manager(), 18))
    files = (p for p in (log.run_dir / kind).iterdir() if p.name[0] != "." and p.suffix != ".json")
    damaged = flip(max(files, key=lambda path: path.stat().st_size), 60)
    with pytest.warns(match=f"'{kind}'.*made whole"):
        run = finished()
    assert damaged in [path.read_bytes() for path in (run / kind / "rewound").iterdir()]
    assert everything(run) == everything(finished(root_dir="unbroken"))


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.usefixtures("no_waiting_for_the_disk")
def test_damage_to_any_entry_of_the_journal_is_mended_from_the_backends(tmp_path):
    crash(train(manager(root_dir="original"), 8, -1))
    crash(log := train(manager(root_dir="original"), 18))
    twin = shutil.copytree(log.run_dir, tmp_path / "twin")
    whole, before = everything(finished(resume=twin)), points(log.run_dir)
    found = [e for path in support.segments(log.run_dir) for e in entries.scan(path)]
    assert len(found) > 15
    for entry in found[:-1]:
        run = Path(shutil.copytree(log.run_dir, tmp_path / f"copy{entry.number}"))
        path = run / "journal" / entry.path.name
        damaged = flip(path, entry.offset + 20 if entry.number % 2 else entry.end - 1)
        assert points(run) == before, entry
        with manager(cl.JsonlLogger(), resume=run) as resumed:
            train(resumed, 22)
        assert everything(run) == whole, entry
        assert points(run, "more0") == whole[0]["jsonl"], entry
        assert path.read_bytes() == damaged


def test_damage_is_reported_by_a_reader_and_by_a_resume():
    crash(log := train(manager(), 18))
    flip(segment := support.segments(log.run_dir)[0], 100)
    with pytest.warns(match=f"{segment.name}.*read from the files of 'jsonl'"):
        cl.load_run(log.run_dir)
    with pytest.warns(match=f"{segment.name}.*mended"):
        finished()
    cl.load_run(log.run_dir, "journal")


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize("lost", [0, 1])
def test_a_deleted_segment_costs_no_checkpoint(lost):
    crash(train(manager(), 8))
    crash(log := train(manager(), 18))
    support.segments(log.run_dir)[lost].unlink()
    with manager() as log:
        assert log.restore_data() == (3, 15, 0)
        train(log, 22)
    assert everything(log.run_dir) == everything(finished(root_dir="unbroken"))


@pytest.mark.usefixtures("no_waiting_for_the_disk")
def test_a_kill_at_any_file_operation_of_the_import_of_format_1(tmp_path):
    def resume(run):
        children = {kind: store() for kind, store in STORES.items()}
        children["tensorboard"] = cl.TensorboardLogger(train_interval=4, reduce="sum")
        log = cl.LoggerManager(children, train_interval=1, resume=run)
        assert log.restore_data() == (2, 10, 0)
        log.log_train_data({"r": 100}, 11)
        log.flush()
        return log

    def copy(name):
        return Path(shutil.copytree(support.ROOT / "tests/fixtures/format-1", tmp_path / name))

    resume(twin := copy("twin")).close()
    expected = repr(everything(twin)[0])
    for countdown in range(1000):
        run = copy(f"copy{countdown}")
        if not (pid := os.fork()):
            calls = iter(range(countdown, -(10**6), -1))
            for name in ("fsync", "replace", "unlink"):
                real = getattr(os, name)
                setattr(os, name, lambda *a, f=real, c=calls: f(*a) if next(c) > 0 else os._exit(9))
            try:
                resume(run)
            finally:
                os._exit(0)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert points(run)["train/r"][:10] == [(step, step / 4) for step in range(1, 11)]
        resume(run).close()
        assert repr(everything(run)[0]) == expected, countdown
        if not exit_code:
            break
    assert 30 < countdown < 999


def test_other_backends_get_the_right_checkpoint():
    log = cl.LoggerManager([OwnStore()], train_interval=1)
    crash(train(log, 23))
    log = support.manager("csv", resume=True, resume_epoch=2)
    assert log.restore_data() == (2, 10, 0)
    crash(train(log, 12, -1))
    with cl.LoggerManager([OwnStore(), cl.JsonlLogger()], train_interval=1, resume=True) as log:
        assert log.restore_data() == (2, 10, 0)
        train(log, 11, -1)
    expected = [(step, step / 2) for step in range(1, 11)] + [(11, -5.5)]
    assert points(log.run_dir, "jsonl")["train/a"] == expected
    stored = OwnStore(log.run_dir / "own").read()
    assert [(r.step, r.values[0]) for r in stored if r.scope == "train"] == expected


def test_a_backend_that_is_added_beside_a_reducer_alone_gets_its_values():
    options = {"train_interval": 5, "resume": True}
    crash(train(cl.LoggerManager([cl.CsvLogger(reduce="max")], **options), 12))
    with cl.LoggerManager([cl.JsonlLogger()], **options) as log:
        train(log, 14)
    assert points(log.run_dir, "jsonl")["train/b"] == [(4, 4), (9, 9), (14, 14)]


@pytest.mark.parametrize("asked_before", [True, False])
def test_restore_data_before_any_checkpoint_goes_back_to_zero(asked_before, recwarn):
    with support.manager() as log:
        for value in (np.nan, 1.0):
            if asked_before or value == 1:
                assert log.restore_data() == (0, 0, 0)
            for step in (1, 2):
                log.log_train_data({"loss": value}, step)
                log.log({"acc": value}, step)
    for source in SOURCES:
        assert points(log.run_dir, source) == {
            "train/loss": [(1, 1), (2, 1)],
            "acc": [(1, 1), (2, 1)],
        }
    assert any("starts again from zero" in str(w.message) for w in recwarn) != asked_before


@pytest.mark.parametrize(("kind", "key"), [("file", ["a"]), ("csv", []), ("pandas", [])])
def test_a_file_name_that_leads_outside_is_refused(kind, key):
    run, mine = finished(), support.write("notes.txt", "mine\n")
    line = ["../../../notes.txt", "train", "env_step", *key]
    (run / kind / f".{kind}-names").write_text(json.dumps(line) + "\n")
    with pytest.raises(cl.LoggingError, match=f"{kind}-names names '../"):
        finished(30)
    assert mine.read_text() == "mine\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run.update(name="../data"), "outside the run"),
        (lambda run: run["children"]["csv"].update(dir="../../data"), "outside the run"),
        (lambda run: run["children"]["csv"].update(home="../../data", dir=""), "root_dir"),
        (lambda run: run["children"]["csv"].pop("kind"), "run.json is damaged"),
        (lambda run: run.update(attempts=[]), "run.json is damaged"),
        (lambda run: run["attempts"][0].pop("status"), "run.json is damaged"),
    ],
)
def test_a_run_json_that_was_changed_is_named_and_leads_nowhere_else(change, message):
    run, mine = finished(), support.write("data/results.csv", "step,wall_time,x\n1,2,3\n")
    change(document := json.loads((run / "run.json").read_text()))
    (run / "run.json").write_text(json.dumps(document))
    assert message in replay(run, "csv").stderr
    if message == "root_dir":
        finished(30, resume=run)
    else:
        with pytest.raises(cl.LoggingError, match=message):
            finished(30, resume=run)
    assert support.snapshot(mine.parent) == {"results.csv": b"step,wall_time,x\n1,2,3\n"}


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
def test_a_live_run_that_is_moved_does_not_grow_again_in_its_old_place():
    log = train(manager(), 7)
    log.run_dir.rename("moved")
    with pytest.raises(cl.LoggingError, match=str(log.run_dir)), log:
        train(log, 12)
    assert not support.runs("logs")
    assert everything(finished(resume="moved")) == everything(finished(root_dir="unbroken"))
