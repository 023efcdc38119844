import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import support
from services.servers import mlflow_points, mlflow_runs
from support import assert_everywhere, manager, points

import composable_logs as cl
from composable_logs.attempt import opening
from composable_logs.cli import main

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


def scores(fork_at, last, value=2.0):
    return {"test/score": [(s, 1.0 if s <= fork_at else value) for s in range(10, last + 1, 10)]}


def everything(run):
    return support.snapshot(run), (run / "run.json").read_bytes()


@pytest.fixture
def parent(train):
    with manager(params={"lr": 0.1}) as log:
        return train(log, 3, tail=True)


def test_a_fork_has_the_history_up_to_its_checkpoint_and_outlives_its_parent(parent, train, capsys):
    before, command = everything(parent), {"fork_from": parent, "resume_epoch": 2, "resume": True}
    log = manager(params={"lr": 0.2}, **command)
    assert log.restore_data() == (2, 40, 0)
    copy = Path(log.checkpoint_path)
    assert (copy, copy.read_text()) == (log.run_dir / "weights/2.txt", "2 1.0")
    copy.write_text("written in place")
    fork = train(log, 3, 2.0, tail=True)
    support.crash(log)
    assert everything(parent) == before
    run = cl.load_run(fork)
    assert run.params == {"lr": 0.2} and cl.load_run(parent).parent is None
    assert (run.parent["name"], run.parent["epoch"], run.parent["env_step"]) == (parent.name, 2, 40)
    shutil.rmtree(parent)
    with manager(params={"lr": 0.2}, **command) as log:
        assert (train(log, 4, 2.0), support.runs()) == (fork, [fork])
    assert_everywhere(fork, scores(40, 80))
    with pytest.raises(SystemExit, match="0"):
        main(["show", str(fork)])
    assert f"{parent}, at epoch 2, env_step 40" in capsys.readouterr().out


def test_a_fork_is_no_other_run_with_its_params(parent, train):
    def launch(**options):
        with manager(params={"lr": 0.1}, resume=True, **options) as log:
            log.restore_data()
        return log.run_dir

    asked = [{"fork_from": parent}, {"fork_from": parent, "resume_epoch": 1}, {}]
    runs = [launch(**options) for options in asked]
    assert len(set(runs)) == 3 and runs[-1] == parent
    with (
        pytest.warns(cl.LoggingWarning, match="sets aside 1 record"),
        manager(resume=parent) as log,
    ):
        train(log, 4)
    assert [launch(**options) for options in asked] == runs
    assert_everywhere(runs[1], scores(20, 20))  # though it has logged nothing
    assert cl.load_sweep("logs").summary("test/score").n.tolist() == [1, 1, 1]
    with pytest.raises(cl.ConfigError, match="not that fork of"):
        manager(resume=runs[1], fork_from=runs[0]).restore_data()


def test_it_reads_like_an_unbroken_run_with_reducers_late_records_media_and_a_new_backend():
    def children(*more):
        thinned = cl.TensorboardLogger(train_interval=7, reduce="mean")
        return [cl.JsonlLogger(), thinned, *(kind(train_interval=3) for kind in more)]

    def loop(log, until):
        for step in range(log.restore_data()[1] + 1, until + 1):
            log.log_train_data({"loss": step}, step)
            if step % 10 == 0:
                log.save_data(step // 10, step, 0)
                log.log_test_data({"late": step, "picture": cl.Image(np.eye(2) / step)}, step)
        return log.run_dir

    with cl.LoggerManager(children(), train_interval=1) as log:
        parent = loop(log, 30)
    options = {"train_interval": 1, "exclude": []}
    with pytest.warns(cl.LoggingWarning, match="cannot hold images"):
        with cl.LoggerManager(children(cl.CsvLogger), **options) as log:
            unbroken = loop(log, 45)
        with cl.LoggerManager(
            children(cl.CsvLogger), fork_from=parent, resume_epoch=2, **options
        ) as log:
            shutil.rmtree(parent)
            fork = loop(log, 45)
    assert support.native_points(fork) == support.native_points(unbroken)
    assert cl.load_run(fork).media.value.tolist() == cl.load_run(unbroken).media.value.tolist()


def test_appended_results_come_along_up_to_the_checkpoint(parent, train):
    with cl.LoggerManager(append_to=parent) as log:
        for step in (20, 60):
            log.log_test_data({"added": 7.0}, step)
    with pytest.warns(cl.LoggingWarning, match="sets aside"), manager(resume=parent) as log:
        train(log, 4)
    waiting = cl.LoggerManager(append_to=parent)
    waiting.log_test_data({"added": 7.0}, 40)
    waiting.log({"unplaced": 1}, 1, "other")
    support.crash(waiting)
    for epoch, steps in ((2, (20, 40)), (4, (20, 40, 60))):
        with pytest.warns(cl.LoggingWarning, match="'other' stays with the parent"):
            log = manager(fork_from=parent, resume_epoch=epoch).__enter__()
        with log:
            train(log, 5, 2.0)
        assert_everywhere(
            log.run_dir, scores(20 * epoch, 100) | {"test/added": [(s, 7) for s in steps]}
        )


def test_a_fork_that_starts_from_zero_keeps_nothing_of_its_parent(parent):
    with cl.LoggerManager(append_to=parent) as log:
        log.log_test_data({"inherited": 7.0}, 20)
    with manager(fork_from=parent) as log:
        with cl.LoggerManager(append_to=log.run_dir) as script:
            script.log_test_data({"own": 7.0}, 70)
        log.resume_at(0, 0, 0)
        with pytest.warns(cl.LoggingWarning, match="its parent's history is set aside"):
            log.log_test_data({"score": 2.0}, 10)
    assert_everywhere(log.run_dir, {"test/score": [(10, 2)], "test/own": [(70, 7)]})


def test_a_forks_own_filter_holds_for_the_history_too(parent):
    children = [cl.CsvLogger(exclude=["test/*"]), cl.JsonlLogger()]
    with cl.LoggerManager(children, fork_from=parent) as log:
        pass
    assert support.native_points(log.run_dir) == {"csv": {}, "jsonl": scores(60, 60)}


def test_forks_of_parents_with_other_params_are_not_averaged(train):
    for lr, seed in ((1, 0), (1, 1), (2, 0), (2, 1)):
        with manager("csv", params={"lr": lr, "seed": seed}) as log:
            train(log, 1)
        with manager(
            "csv", params={"lr": 0, "seed": seed}, fork_from=log.run_dir, root_dir="forks"
        ) as fork:
            train(fork, 2, lr)
    table = cl.load_sweep("forks").summary("test/score")
    assert table[["parent.lr", "n", "mean"]].to_numpy().tolist() == [[1, 2, 1], [2, 2, 2]]


def test_a_live_parent_and_a_fork_of_a_fork(train):
    with manager() as live:
        train(live, 1, tail=True)
        with manager(fork_from=live.run_dir) as child:
            train(child, 2, 2.0)
        with manager(fork_from=child.run_dir) as grandchild:
            train(grandchild, 3, 2.0)
    assert_everywhere(grandchild.run_dir, scores(20, 60))


def test_a_fork_that_was_killed_while_it_copied_is_finished_by_the_same_command(
    parent, train, monkeypatch
):
    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(opening, "begin_with_parent", killed)
        manager(fork_from=parent, resume=True).restore_data()
    (begun,) = set(support.runs()) - {parent}
    with pytest.raises(cl.LoggingError, match="has not copied its parent yet"):
        cl.LoggerManager(append_to=begun).restore_data()
    weights, times = parent / "weights/3.txt", (parent / "weights/3.txt").stat()
    weights.touch()
    with pytest.raises(cl.LoggingError, match="has changed since the fork chose it"):
        manager(fork_from=parent, resume=True).restore_data()
    os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
    with manager(fork_from=parent, resume=True) as log:
        train(log, 4, 2.0)
    assert len(support.runs()) == 2
    assert_everywhere(log.run_dir, scores(60, 80))


@pytest.mark.parametrize("name", ["format-1", "format-1-window", "format-2"])
def test_a_stored_run_of_each_format_forks_as_it_resumes(name):
    parent, twin = (
        Path(shutil.copytree(support.ROOT / "tests/fixtures" / name, root)).absolute()
        for root in ("old/run", "twin/run")
    )
    for run in (parent, twin):
        for epoch in range(1, 9):
            (run / f"{epoch}.pt").write_text("weights")
    kinds, before = (
        [kind for kind in support.STORES if (parent / kind).is_dir()],
        everything(parent),
    )
    found = []
    for options in ({"fork_from": parent}, {"resume": twin, "restore_from": "latest"}):
        # Each of these runs has an open window, and goes on with no reducer.
        dropped = pytest.warns(cl.LoggingWarning, match="had a reducer at the checkpoint")
        with dropped, manager(*kinds, **options) as log:
            counters = log.restore_data()
            log.log_train_data({"new": 1.0}, counters[1] + 1)
        found.append(repr([counters, *(sorted(points(log.run_dir, k).items()) for k in kinds)]))
    assert found[0] == found[1] and everything(parent) == before
    assert len(points(support.only_run(), kinds[0])) > 1


def test_a_damaged_parent_is_read_from_its_backends_and_left_as_it_is(parent, train):
    segment = support.segments(parent)[0]
    data = bytearray(segment.read_bytes())
    data[100] ^= 1
    segment.write_bytes(data)
    before = everything(parent)
    with (
        pytest.warns(cl.LoggingWarning, match="from the backends"),
        manager(fork_from=parent) as log,
    ):
        train(log, 4, 2.0)
    assert_everywhere(log.run_dir, scores(60, 80))
    assert everything(parent) == before


def test_a_checkpoint_that_is_a_directory_outside_the_run_is_copied_in():
    with manager("csv") as log:
        log.save_data(1, 0, 0, lambda *_: support.write("far/step-1/a/b.txt", "x").parents[1])
    with manager("csv", fork_from=log.run_dir) as fork:
        assert fork.checkpoint_path == str(fork.run_dir / "checkpoints/step-1")
        assert Path(fork.checkpoint_path, "a/b.txt").read_text() == "x"


@pytest.mark.warm("services")
def test_mlflow_gets_a_run_of_its_own_with_the_history(parent, train, tmp_path):
    from mlflow import MlflowClient

    with cl.LoggerManager([cl.MlflowLogger(close_timeout=180)], fork_from=parent) as log:
        train(log, 4, 2.0)
    client = MlflowClient(f"sqlite:///{tmp_path}/logs/mlflow.db")
    (remote,) = mlflow_runs(client, "run")
    assert mlflow_points(client, remote) == scores(60, 80)
    parent_id = json.loads((parent / "run.json").read_text())["id"]
    assert remote.data.tags["composable_logs.forked_from"] == parent_id


def test_what_cannot_be_forked_is_refused_before_a_run_is_made(parent):
    def refused(message, run=parent, **options):
        with pytest.raises(cl.ConfigError, match=message):
            manager(fork_from=run, root_dir="forks", **options).restore_data()

    (parent / "weights/1.txt").unlink()
    refused("is gone. Set logging.resume_epoch to one that is kept: 2, 3", resume_epoch=1)
    refused("no checkpoint at that epoch", resume_epoch=9)
    refused("was not trained with a checkpointer's best=", resume_epoch="best")
    refused("must be a run's directory", "nowhere")
    with manager() as empty:
        empty.log({"a": 1}, 1)
    refused("has no checkpoint", empty.run_dir)
    with manager() as log:
        for epoch in (1, 2):
            log.save_data(epoch, 0, 0, lambda *_: support.write(log.run_dir / "last.pt", "x"))
    os.utime(log.checkpoint_path, (2e9, 2e9))
    refused("has been written over by a later one", log.run_dir, resume_epoch=1)
    with manager() as live:
        for epoch in (1, 2):
            live.save_data(epoch, 0, 0, lambda *_: support.write(live.run_dir / "last.pt", "x"))
        os.utime(live.checkpoint_path, (2e9, 2e9))  # it is saving the third
        refused("has been written over by a later one", live.run_dir)
    assert not Path("forks").exists()


def test_a_fork_does_not_write_into_its_parents_fixed_directory(train):
    with cl.LoggerManager([cl.CsvLogger("fixed")]) as log:
        train(log, 2)
    before = support.snapshot("fixed")
    with pytest.raises(cl.ConfigError, match="holds another run"):
        cl.LoggerManager(
            [cl.CsvLogger("fixed")], fork_from=log.run_dir, resume_epoch=1
        ).restore_data()
    assert support.snapshot("fixed") == before


RANKS = """
    import os, sys
    from composable_logs import compose_logger

    with compose_logger("logger=[csv]", *sys.argv[2:]) as log:
        start = log.restore_data()[0]
        print("starts", start, flush=True)
        for epoch in range(start + 1, start + 3):
            log.log({"value": 10 * int(sys.argv[1]) + int(os.environ["RANK"])}, epoch)
            log.save_data(epoch, 0, 0)
"""


@pytest.mark.parametrize("ranks", ["zero", "all"])
@pytest.mark.warm("basics")
def test_every_rank_of_a_fork_goes_on_from_the_checkpoint(ranks):
    from concurrent.futures import ThreadPoolExecutor

    def launch(number, *overrides):
        def rank(rank):
            env = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_PORT": str(number)}
            return support.python(
                script, number, f"logging.ranks={ranks}", *overrides, env=env
            ).stdout

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(rank, (0, 1)))

    script = support.write("ranks.py", RANKS)
    launch(1)
    printed = launch(
        2,
        f"logging.fork_from={support.only_run()}",
        "logging.resume_epoch=1",
        "logging.root_dir=forks",
    )
    assert printed == ["starts 1\n"] * 2
    values = cl.load_run(support.only_run("forks")).metrics.value.tolist()
    assert values == [10, 20, 20] + [11, 21, 21] * (ranks == "all")
