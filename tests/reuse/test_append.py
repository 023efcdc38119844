import json
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import support
from chaos.own_store import OwnStore
from services.servers import mlflow_points, mlflow_runs, until, wandb_points, wandb_runs
from support import assert_everywhere, manager, points

import composable_logs as cl
from composable_logs.cli import main
from composable_logs.manager import intake
from composable_logs.run.lock import RunLock

pytestmark = [
    pytest.mark.warm("basics"),
    pytest.mark.filterwarnings("error::composable_logs.LoggingWarning"),
]


def scores(first, last, value=1.0):
    return [(step, value) for step in range(first, last + 1, 10)]


def appender(run, *children, **options):
    return cl.LoggerManager(children, append_to=run, **options)


def append(run, name, *steps, **options):
    with appender(run, **options) as log:
        for step in steps:
            log.log_test_data({name: 7.0}, step)


@pytest.fixture
def finished(train):
    with manager(params={"seed": 3}) as log:
        return train(log, 3, tail=True)


WHOLE = {"test/score": scores(10, 60), "test/tail": [(65, 1.0)]}


def test_two_scripts_add_at_any_step_and_change_nothing_else(finished):
    before = json.loads((finished / "run.json").read_text())
    with cl.compose_logger(f"logging.append_to={finished}", params={"episodes": 9}) as log:
        assert (log.restore_data(), log.run_dir) == ((3, 60, 0), finished)
        assert log.checkpoint_path == str(finished / "weights/3.txt")
        log.log_params({"more": 1})
        for step in (60, 20, 40):
            log.log_test_data({"first": 7.0}, step)
    with pytest.raises(KeyError), appender(finished, resume_epoch=1) as log:
        assert log.restore_data() == (1, 20, 0)
        log.log_test_data({"score": 7.0}, 15)
        raise KeyError("no such split")
    added = {"test/first": [(20, 7), (40, 7), (60, 7)], "test/score": [(15, 7), *scores(10, 60)]}
    assert_everywhere(finished, WHOLE | added)
    after = json.loads((finished / "run.json").read_text())
    assert {key for key in after if after[key] != before[key]} == {
        "journal_end",
        "journal_segments",
    }
    assert support.runs() == [finished] and not list(finished.glob("*/rewound"))
    assert cl.load_sweep("logs").summary("test/score")["mean"].tolist() == [1.0]


def test_a_script_that_logs_nothing_leaves_no_trace_and_cannot_save(finished):
    before, called = support.snapshot(finished), []
    with appender(finished) as log, pytest.raises(cl.LoggingError, match="save_data is an error"):
        log.save_data(4, 80, 0, lambda *at: called.append(at))
    assert support.snapshot(finished) == before and not called


@pytest.mark.parametrize("how", ["newest", "older", "zero", "unmarked", "live"])
def test_no_resume_takes_back_what_was_appended(finished, train, how, recwarn):
    append(finished, "early", 10)
    with manager(resume=finished) as log:
        train(log, 4)
    append(finished, "late", 80, 500)
    with manager(resume=finished, resume_epoch=2 if how == "older" else None) as log:
        kept = {"newest": 80, "older": 40, "zero": 0, "unmarked": 50, "live": 80}[how]
        log.restore_data()
        if how in ("zero", "unmarked"):
            log.resume_at(kept // 20, kept, 0)
        if how == "live":
            log.log_test_data({"score": -1.0}, 85)
            append(finished, "beside", 85)
            until(lambda: "beside" in (finished / "csv/test.csv").read_text())
            log.restore_data()
        log.log_test_data({"score": 2.0}, kept + 10)
        log.flush()
        assert points(finished, "csv")["test/late"] == [(80, 7), (500, 7)]  # not only at the end
    added = {"test/early": [(10, 7)], "test/late": [(80, 7), (500, 7)]}
    added |= {"test/beside": [(85, 7)]} if how == "live" else {}
    assert_everywhere(finished, {"test/score": [*scores(10, kept), (kept + 10, 2)], **added})
    outdated = re.findall(r"keeps (\d) record", " ".join(str(one.message) for one in recwarn))
    assert outdated == {"older": ["1"], "unmarked": ["1"], "zero": ["2"]}.get(how, [])


def test_a_backend_that_comes_later_gets_them_past_its_gates(train):
    with manager("csv") as log:
        run = train(log, 2)
    append(run, "added", 30, 10)
    with manager("csv", resume=run) as log:
        train(log, 3)
    children = {"csv": cl.CsvLogger(), "jsonl": cl.JsonlLogger(test_interval=20)}
    with cl.LoggerManager(children, resume=run) as log:
        train(log, 4)
    with pytest.raises(SystemExit, match="0"):
        main(["replay", str(run), "--to", "tensorboard"])
    found = support.native_points(run)
    assert [found[kind]["test/added"] for kind in found] == [[(10, 7), (30, 7)]] * 3
    assert [step for step, _ in found["jsonl"]["test/score"]] == [20, 40, 60, 80]


def test_the_runs_filters_and_types_hold_and_media_is_read_before_it_is_taken_in():
    children = {"csv": cl.CsvLogger(exclude=["*/big"]), "jsonl": cl.JsonlLogger(include=["test/*"])}
    with cl.LoggerManager(children) as job:
        job.log_test_data({"score": 1}, 1)
    log = appender(job.run_dir)
    log.log_test_data({"big": 2, "picture": cl.Image(np.eye(2))}, 1)
    with pytest.warns(cl.LoggingWarning, match="'other/big' is appended to the journal alone"):
        log.log({"big": 3}, 1, "other")
    log.flush()
    for _ in range(2):
        assert cl.load_run(job.run_dir).media.value.tolist() == [cl.Image(np.eye(2))]
        assert points(job.run_dir, "journal")["other/big"] == [(1, 3)]
        log.close()
    assert {kind: set(held) for kind, held in support.native_points(job.run_dir).items()} == {
        "csv": {"test/score"},
        "jsonl": {"test/score", "test/big"},
    }


@pytest.mark.parametrize("healer", ["sync", "script", "resume"])
def test_what_a_killed_script_flushed_is_read_at_once_and_written_by_the_next(finished, healer):
    log = appender(finished)
    log.log_test_data({"added": 7.0}, 20)
    support.crash(log)
    expected = WHOLE | {"test/added": [(20, 7)]}
    assert points(finished) == expected and points(finished, "csv") == WHOLE
    if healer == "sync":
        with pytest.raises(SystemExit, match="0"):
            main(["sync", "logs"])
    elif healer == "script":
        append(finished, "added", 40)
        expected["test/added"].append((40, 7))
    else:
        manager(resume=finished).close()
    assert_everywhere(finished, expected)


def test_an_intake_that_was_cut_short_is_finished_by_sync(finished, monkeypatch):
    with (
        monkeypatch.context() as patch,
        pytest.warns(cl.LoggingWarning, match="composable-logs sync"),
    ):
        patch.setattr(cl.CsvLogger, "start", lambda *_: open("/nowhere/at/all"))  # noqa: SIM115
        append(finished, "added", 20)
    assert points(finished, "csv") == WHOLE
    with pytest.raises(SystemExit, match="0"):
        main(["sync", "logs"])
    assert_everywhere(finished, WHOLE | {"test/added": [(20, 7)]})


def test_a_script_that_closes_while_the_job_does_is_not_missed(train):
    class Last(cl.Backend):
        keeps_records = False

        def append(self, records):
            pass

        def finish(self, status):
            append(log.run_dir, "added", 20)

    with cl.LoggerManager([cl.CsvLogger(), OwnStore(), Last()]) as log:
        train(log, 1)
    assert_everywhere(log.run_dir, {"test/score": scores(10, 20), "test/added": [(20, 7)]}, ["csv"])
    assert [r.names for r in OwnStore(log.run_dir / "own").read()][-1] == ("added",)


def test_a_job_that_starts_during_an_intake_waits_and_the_run_does_not_look_alive(train):
    train(log := manager(), 1)
    support.crash(log)
    visitor = RunLock(log.run_dir, visitor=True)
    assert cl.load_run(log.run_dir).status == "interrupted"
    threading.Timer(2.5, visitor.release).start()  # past the time after which a job is refused
    with manager(resume=log.run_dir) as again:
        assert again.restore_data()[0] == 1


def test_a_place_outside_the_run_and_a_users_store_need_the_scripts_config(train):
    def children():
        return {"csv": cl.CsvLogger(root_dir="far"), "own": OwnStore(), "jsonl": cl.JsonlLogger()}

    with cl.LoggerManager(children()) as log:
        run = train(log, 1)
    before = support.snapshot("far"), support.snapshot(run / "own")
    with pytest.warns(cl.LoggingWarning, match="lacks what was appended") as told:
        append(run, "added", 10)
    assert len(told) == 2 and (support.snapshot("far"), support.snapshot(run / "own")) == before
    with cl.LoggerManager(children(), append_to=run) as log:
        log.log_test_data({"added": 7.0}, 20)
    assert points(run, "csv")["test/added"] == [(10, 7), (20, 7)]
    assert [r.step for r in OwnStore(run / "own").read() if "added" in r.names] == [10, 20]


@pytest.mark.parametrize("kinds", [tuple(support.STORES), ("file",)])
def test_after_damage_to_the_journal_they_are_still_there_once(train, kinds, recwarn):
    with manager(*kinds) as log:
        run = train(log, 2)
    append(run, "added", 10, 900)
    with manager(*kinds, resume=run) as log:
        train(log, 3)
    segment = support.segments(run)[-1]
    segment.write_bytes(segment.read_bytes().replace(b"added", b"adder"))
    for epochs in (3, 4):
        with manager(*kinds, resume=run) as log:
            train(log, epochs)
    assert_everywhere(run, {"test/score": scores(10, 80), "test/added": [(10, 7), (900, 7)]}, kinds)
    assert "The journal is mended" in str(recwarn[0].message)


def test_a_run_in_format_1_is_imported_at_the_first_record():
    run = Path(shutil.copytree(support.ROOT / "tests/fixtures/format-1", "logs/old")).absolute()
    before, files = {kind: points(run, kind) for kind in support.STORES}, support.snapshot(run)
    with appender(run) as log:
        assert log.restore_data() != (0, 0, 0) and support.snapshot(run) == files
        log.log_test_data({"added": 7.0}, 1)
        log.flush()
        assert points(run)["test/added"] == [(1, 7)]
    for kind, held in before.items():
        assert repr(sorted(points(run, kind).items())) == repr(
            sorted((held | {"test/added": [(1, 7.0)]}).items())
        )


@pytest.mark.warm("services")
def test_they_reach_the_same_mlflow_and_wandb_runs_and_a_copys_do_not(train, monkeypatch, tmp_path):
    from mlflow import MlflowClient

    def job(**options):
        services = [cl.MlflowLogger(close_timeout=180), cl.WandbLogger(close_timeout=180)]
        return cl.LoggerManager([cl.CsvLogger(), *services], **options)

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(intake, "_SENDING_SECS", 180)
    with job() as log:
        run = train(log, 2)
    append(run, "added", 20, 10)
    client = MlflowClient(f"sqlite:///{tmp_path}/logs/mlflow.db")
    (remote,) = mlflow_runs(client, "run")
    assert mlflow_points(client, remote)["test/added"] == [(10, 7), (20, 7)]
    assert remote.info.status == "FINISHED"
    copy = shutil.copytree(
        run,
        tmp_path / "logs/copy",
        ignore=shutil.ignore_patterns("*.wandb", "latest-run", "debug*"),
    )
    with pytest.warns(cl.LoggingWarning, match="is a copy"):
        append(copy, "of_the_copy", 10)
    with job(resume=run) as log:
        train(log, 3)
    (remote,) = mlflow_runs(client, "run")
    expected = {"test/score": scores(10, 60), "test/added": [(10, 7), (20, 7)]}
    assert mlflow_points(client, remote) == expected
    (offline,) = wandb_runs("logs").values()
    assert {k: sorted(wandb_points(offline, k, "test/env_step")) for k in expected} == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"append_to": "nowhere"}, "logging.append_to must be a run's directory"),
        ({"append_to": "logs"}, "It holds runs, such as"),
        ({"append_to": ""}, "logging.append_to is empty"),
        ({"append_to": "a", "fork_from": "b"}, "both name a run"),
        ({"append_to": "a", "resume": "b"}, "both name a run"),
    ],
)
def test_mistakes_are_named_and_make_no_run(finished, options, message):
    with pytest.raises(cl.ConfigError, match=message):
        manager(**options).restore_data()
    assert support.runs() == [finished]


TRAINER = """
    import os, time
    from composable_logs import compose_logger

    with compose_logger("{stores}", "logging.resume=true", "logging.flush_secs=0.1") as log:
        step = log.restore_data()[1]
        while step % 10 or not os.path.exists("enough"):
            log.log_test_data({{"score": 1.0}}, step := step + 1)
            time.sleep(0.01)
            if step % 10 == 0:
                log.save_data(step // 10, step, 0)
"""
EVALUATOR = """
    import os, sys, time
    from composable_logs import compose_logger

    with compose_logger(f"logging.append_to={sys.argv[1]}", "logging.test_interval=0") as log:
        count = 0
        while not os.path.exists("enough"):
            log.log_test_data({"evaluation": (count := count + 1)}, log.restore_data()[1])
            log.flush()
            time.sleep(0.05)
    print(count)
"""


def test_an_evaluator_appends_while_the_trainer_is_live_killed_and_resumed():
    def start(name, text, *arguments):
        command = [sys.executable, support.write(name, text), *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def in_the_csv():
        path = run / "csv/test.csv"
        return path.read_text().count(",,") if path.exists() else 0

    trainer = start("train.py", TRAINER.format(stores=support.ALL_STORES))
    (marks,) = until(lambda: list(Path("logs").glob("*/csv/.csv-marks")))
    run = marks.parents[1].absolute()
    evaluator = start("evaluate.py", EVALUATOR, run)
    for _ in range(3):
        seen = in_the_csv()
        until(lambda seen=seen: in_the_csv() > seen + 3)  # so the live job has taken some in
        trainer.kill()
        trainer.communicate()
        seen = len(points(run)["test/evaluation"])
        until(lambda seen=seen: len(points(run)["test/evaluation"]) > seen)
        trainer = start("train.py", TRAINER.format(stores=support.ALL_STORES))
    until(lambda: cl.load_run(run).status == "running")
    time.sleep(0.5)
    Path("enough").touch()
    count = int(evaluator.communicate()[0].splitlines()[-1])
    trainer.communicate()
    assert (evaluator.returncode, trainer.returncode) == (0, 0)
    found = points(run)
    assert sorted(value for _, value in found["test/evaluation"]) == list(range(1, count + 1))
    assert [step for step, _ in found["test/score"]] == list(range(1, len(found["test/score"]) + 1))
    assert_everywhere(run, found)
