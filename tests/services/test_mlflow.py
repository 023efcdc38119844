import getpass
import itertools
import json
import math
import re
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import support
import typer
from services.servers import Proxy, mlflow_points, mlflow_runs, senders, until

import composable_logs as cl
from composable_logs.cli.sync import sync
from composable_logs.cli.tags import note, tag
from composable_logs.services.outbox import Outbox

pytestmark = pytest.mark.warm("services")


def manager(uri, experiment, *, params=None, resume=False, **options):
    child = cl.MlflowLogger(**{"tracking_uri": uri, "close_timeout": 180, **options})
    children = {"csv": cl.CsvLogger(), "mlflow": child}
    settings = {"train_interval": 1, "flush_secs": 0.2, "params": params, "resume": resume}
    return cl.LoggerManager(children, experiment_name=experiment, **settings)


def train(log, steps, value=1.0):
    for step in steps:
        log.log_train_data({"reward": value}, step)
    log.flush()


def wait_until_sent(run_dir, count):
    outbox = Outbox(run_dir / "mlflow")
    until(lambda: outbox.has_order() and outbox.progress(outbox.order()).sent.records == count)


def test_every_point_param_medium_and_the_status_arrive(server):
    import mlflow

    odd = ["hit@5", "/a", "a/", "a//b", "../up", "x" * 300, "x" * 301, "new\nline", "損" * 200]
    plain = ["hit_5", "a b", "a_b", "Loss", "loss", "é", "step"]
    params = {"lr": 0.1, "net": {"depth": 2}, "api_key": "dummy-key", "long": "y" * 7000, "k@": 1}
    params |= {f"p{i}": i for i in range(150)}
    options = {"run_name": "mine", "tags": {"team": "rl", "token": "dummy-token"}}
    mlflow.set_tracking_uri(server.uri)
    try:
        with mlflow.start_run() as own:
            with (
                pytest.raises(ZeroDivisionError),
                manager(server.uri, "all", params=params, **options) as log,
            ):
                for step in range(1200):
                    log.log_train_data({"reward": step / 3, "len": step}, step)
                log.log({name: float(i) for i, name in enumerate(odd + plain)}, 0)
                log.log({"nan": math.nan, "huge": 10**400}, 1)
                log.log({"far": 1.5}, 2**53 + 1)
                media = {"pic": cl.Image(np.eye(4)), "../w": cl.Histogram([1, 2, 2], 2)}
                media |= {"clip": cl.Video(np.ones((2, 5, 5))), "sound": cl.Audio([0.0, 0.5])}
                media["rows"] = cl.Table({"word": ["=1+1", "a,b"], "n": [1, None]})
                with pytest.warns(cl.LoggingWarning, match="like csv"):
                    log.log({**media, "say": cl.Text("héllo")}, 7, scope="media")
                log.log_params({"added": "later"})
                raise ZeroDivisionError
            assert mlflow.active_run().info.run_id == own.info.run_id
            untouched = server.client().get_run(own.info.run_id)
            assert (untouched.info.status, untouched.data.metrics) == ("RUNNING", {})
    finally:
        mlflow.set_tracking_uri(None)

    client = server.client()
    (run,) = mlflow_runs(client, "all")
    assert (run.info.status, run.info.run_name) == ("FAILED", "mine")
    points = mlflow_points(client, run)
    assert points.pop("train/reward") == [(step, step / 3) for step in range(1200)]
    assert points.pop("train/len") == [(step, step) for step in range(1200)]
    assert math.isnan(points.pop("nan")[0][1])
    assert points.pop("huge")[0][1] > 1e308
    assert points.pop("far") == [(2**53 + 1, 1.5)]
    assert [points.pop(name) for name in plain] == [[(0, len(odd) + i)] for i in range(len(plain))]
    assert sorted(points.values()) == [[(0, i)] for i in range(len(odd))]
    held = run.data.params
    assert [held[k] for k in ("lr", "net.depth", "api_key", "added")] == [
        "0.1",
        "2",
        "***",
        "later",
    ]
    assert (held["long"], len(held)) == ("y" * 6000, len(params) + 1)
    assert (run.data.tags["team"], run.data.tags["token"]) == ("rl", "***")
    fetched = Path(client.download_artifacts(run.info.run_id, "media", "."))
    files = {path.suffix: path for path in fetched.glob("*/step000000007-*")}
    assert files[".png"].read_bytes() == cl.Image(np.eye(4)).png
    assert files[".gif"].read_bytes() == media["clip"].gif
    assert files[".wav"].read_bytes() == media["sound"].wav
    assert files[".csv"].read_text() == 'word,n\n\'=1+1,1\n"a,b",\n'
    assert files[".txt"].read_text("utf-8") == "héllo"
    assert json.loads(files[".json"].read_text())["counts"] == [1, 2]


def test_a_server_that_goes_away_costs_nothing(server, capsys):
    """One job outlives the outage. Another ends during it, and is completed by `sync`."""
    uri = server.uri.replace("://", "://me:dummy-pass@")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with manager(server.uri, "outlives") as patient:
            with manager(uri, "ends", close_timeout=1) as hasty:
                for log in patient, hasty:
                    train(log, range(100))
                for log in patient, hasty:
                    wait_until_sent(log.run_dir, 100)
                server.stop()
                for log in patient, hasty:
                    train(log, range(100, 300))
                    log.save_data(1, 299, 0)
                until(lambda: len(caught) == 2)
            with pytest.raises(typer.Exit):
                sync(hasty.run_dir)
            assert "still lacks 200 records" in (complaint := capsys.readouterr().err)
            server.start()
            train(patient, range(300, 400))
    messages = [str(w.message) for w in caught if w.category is cl.LoggingWarning]
    assert ["is not taking this run" in message for message in messages] == [True, True, False]
    assert "still lacks 200 records" in messages[2]
    assert messages[2].endswith(f"composable-logs sync {hasty.run_dir}")
    assert cl.load_run(hasty.run_dir).status == "finished"
    assert not json.loads((hasty.run_dir / "run.json").read_text())["attempts"][0]["gaps"]
    written = [path.read_bytes() for path in Path("logs").rglob("*") if path.is_file()]
    assert not any(b"dummy-pass" in data for data in written)
    assert "dummy-pass" not in "".join(messages) + complaint

    sync(Path("logs"))
    assert "sent 200 records to MLflow" in capsys.readouterr().out
    sync(Path("logs"))
    assert capsys.readouterr().out.count("MLflow has everything") == 2
    # As with a run that is copied from a compute node again, over what `sync` has noted.
    (hasty.run_dir / "mlflow/progress.json").unlink()
    sync(hasty.run_dir)
    client = server.client()
    for experiment, count in ("outlives", 400), ("ends", 300):
        (run,) = mlflow_runs(client, experiment)
        assert run.info.status == "FINISHED"
        assert mlflow_points(client, run) == {"train/reward": [(s, 1) for s in range(count)]}


@pytest.mark.warm(None)
def test_a_server_that_hangs_does_not_hold_up_close(server):
    with (
        pytest.warns(cl.LoggingWarning, match="still lacks 10 records.*close_timeout"),
        manager(server.uri, "hangs", close_timeout=1) as log,
    ):
        train(log, range(10))
        wait_until_sent(log.run_dir, 10)
        server.signal(signal.SIGSTOP)
        train(log, range(10, 20))
    assert not senders(".")


APP = """
from pathlib import Path
with instantiate(cfg.logging) as log:
    _, done, _ = log.restore_data()
    for step in range(done + 1, 21):
        log.log_train_data({"reward": 2.0 if done else 1.0}, step)
        if step == 10:
            log.save_data(1, step, 0)
            log.log_test_data({"score": 5.0}, step)
        if step == int(os.environ.get("STALL_AT", 0)):
            time.sleep(600)
"""
RESUMED = {
    "train/reward": [(step, 1 if step <= 10 else 2) for step in range(1, 21)],
    "test/score": [(10, 5)],
}


def kill_and_relaunch(server, experiment, stall_at, *more):
    command = [support.hydra_app(APP, "epochs: 1"), "logger=[csv,mlflow]", "logging.resume=true"]
    command += [
        "logging.train_interval=1",
        "logging.flush_secs=0.2",
        "logging.resume_ignore=[epochs]",
    ]
    command += [f"logging.experiment_name={experiment}", "logger.mlflow.close_timeout=180"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", server.uri)
        patch.setenv("STALL_AT", str(stall_at))
        job = subprocess.Popen([sys.executable, *command])
        try:
            wait_until_sent(until(support.runs)[0], stall_at + 1)
            assert len(senders(".")) == 1
        finally:
            job.kill()
            job.wait()
        until(lambda: not senders("."))
        assert [run.info.status for run in mlflow_runs(server.client(), experiment)] == ["KILLED"]
        support.python(*command, *more, env={"STALL_AT": "0"})
    return mlflow_runs(server.client(), experiment)


def test_a_resume_after_abandoned_points_supersedes_the_remote_run(server):
    runs = {run.info.status: run for run in kill_and_relaunch(server, "abandoned", 15)}
    old, new = runs["KILLED"], runs["FINISHED"]
    assert len(mlflow_runs(server.client(), "abandoned")) == 2
    assert mlflow_points(server.client(), new) == RESUMED
    assert len(mlflow_points(server.client(), old)["train/reward"]) == 15
    assert old.data.tags["composable_logs.superseded_by"] == new.info.run_id
    assert f"/runs/{new.info.run_id}" in old.data.tags["mlflow.note.content"]
    assert new.data.tags["composable_logs.supersedes"] == old.info.run_id


def test_a_resume_continues_the_remote_run_if_only_late_records_follow_the_mark(server):
    (run,) = kill_and_relaunch(server, "continued", 10, "epochs=2")
    assert run.info.status == "FINISHED"
    assert mlflow_points(server.client(), run) == RESUMED
    assert run.data.params["epochs"] == "1"
    assert run.data.tags["composable_logs.changed.epochs"] == "2"


def test_a_remote_run_that_the_user_deletes_is_made_again(server):
    client = server.client()
    with manager(server.uri, "deleted") as log:
        train(log, range(5))
        wait_until_sent(log.run_dir, 5)
        client.delete_run(mlflow_runs(client, "deleted")[0].info.run_id)
        train(log, range(5, 10))
    (run,) = mlflow_runs(client, "deleted")
    assert mlflow_points(client, run) == {"train/reward": [(step, 1) for step in range(10)]}


@pytest.mark.warm("services", nested=True)
def test_sync_corrects_an_address_and_sends_a_replay_that_was_left(server):
    with pytest.raises(KeyError), support.manager("jsonl", experiment_name="replayed") as log:
        train(log, range(5))
        raise KeyError
    command = "-m", "composable_logs.cli"
    unsent = "logger.mlflow.close_timeout=0", "logger.mlflow.tracking_uri=htp://slip"
    support.python(*command, "replay", log.run_dir, "--to", "mlflow", *unsent)
    support.python(*command, "sync", "--tracking-uri", server.uri)
    assert "MLflow has everything" in support.python(*command, "sync").stdout
    (run,) = mlflow_runs(server.client(), "replayed")
    assert run.info.status == "FAILED"
    assert mlflow_points(server.client(), run) == {"train/reward": [(s, 1) for s in range(5)]}


def test_parallel_jobs_share_a_new_sqlite_store_under_one_parent():
    from mlflow import MlflowClient

    body = """
    with instantiate(cfg.logging) as log:
        for step in range(50):
            log.log({"x": cfg.seed}, step)
        log.log({"say": Text("hi")}, 50)
    """
    app = support.hydra_app("    from composable_logs import Text" + body, "seed: 0")
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    settings = "logger=[mlflow]", "logger.mlflow.close_timeout=180", "logging.root_dir='my lógs'"
    done = support.python(app, "-m", "seed=1,2", *launcher, *settings)
    assert "LoggingWarning" not in done.stderr
    client = MlflowClient(f"sqlite:///{Path('my lógs/mlflow.db').absolute()}")
    runs = {run.data.params.get("seed"): run for run in mlflow_runs(client, "app")}
    assert len(mlflow_runs(client, "app")) == 3
    for seed in 1, 2:
        run = runs[str(seed)]
        assert run.info.status == "FINISHED"
        assert run.data.tags["mlflow.parentRunId"] == runs[None].info.run_id
        assert mlflow_points(client, run) == {"x": [(step, seed) for step in range(50)]}
    assert len(list(Path("my lógs/mlartifacts").rglob("*.txt"))) == 2
    assert not Path("mlruns").exists()


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.warm("services", nested=True)
def test_a_damaged_or_imported_journal_does_not_supersede_a_whole_remote_run(server, capsys):
    with manager(server.uri, "damaged") as log:
        train(log, range(5))
        train(log, range(5, 10))
    (segment,) = support.segments(log.run_dir)
    segment.write_bytes(segment.read_bytes().replace(b"reward", b"Reward", 1))
    replay = "-m", "composable_logs.cli", "replay", log.run_dir, "--to"
    for cause in (segment.name, "lacks some of its records"):
        with pytest.raises(typer.Exit):
            sync(log.run_dir)
        assert cause in capsys.readouterr().err
        support.python(*replay, "csv", "--source", "csv")  # which mends the journal
    support.python(*replay, "mlflow", f"logger.mlflow.tracking_uri={server.uri}")
    (remote,) = mlflow_runs(server.client(), "damaged")
    assert mlflow_points(server.client(), remote) == {"train/reward": [(s, 1.0) for s in range(10)]}


def unsent(uri, name, **options):
    """A manager that leaves the sending to `sync`."""
    child = cl.MlflowLogger(tracking_uri=uri, close_timeout=0, **options)
    return cl.LoggerManager([child], experiment_name=name, flush_secs=600)


leaves_it_to_sync = pytest.mark.filterwarnings("ignore:MLflow still lacks")


def test_an_artifact_that_cannot_be_stored_holds_up_nothing(server, capsys):
    def fault(path, body):
        return body == b"too big" and (413, {})

    def texts():
        fetched = client.download_artifacts(run.info.run_id, "media", ".")
        return [path.read_text() for path in sorted(Path(fetched).rglob("*.txt"))]

    with Proxy(server, fault) as proxy:
        with (
            pytest.warns(cl.LoggingWarning, match="lacks the artifact 'say' at step 1 .*413"),
            manager(proxy.uri, "artifact") as log,
        ):
            for step, text in enumerate(["before", "too big", "after"]):
                log.log({"say": cl.Text(text)}, step)
            for step in range(2000):
                log.log({"x": step}, step)
        client = server.client()
        (run,) = mlflow_runs(client, "artifact")
        assert mlflow_points(client, run) == {"x": [(step, step) for step in range(2000)]}
        assert (run.info.status, texts()) == ("FINISHED", ["before", "after"])
        proxy.fault, proxy.seen = lambda *_: None, []
        sync(log.run_dir)
    assert "sent the artifact 'say' at step 1 to MLflow" in capsys.readouterr().out
    assert texts() == ["before", "too big", "after"]
    assert sum("/media/" in path for _, path, _ in proxy.seen) == 1


@leaves_it_to_sync
@pytest.mark.parametrize("status", [429, 503])
def test_sync_finishes_though_every_fifth_request_is_refused(server, status):
    requests, uploads = itertools.count(1), itertools.count()

    def fault(path, body):
        is_first_upload = "/media/" in path and not next(uploads)
        return (next(requests) % 5 == 0 or is_first_upload) and (status, {"Retry-After": 1})

    with Proxy(server, fault) as proxy:
        with unsent(proxy.uri, f"busy{status}") as log:
            for step in range(2000):
                log.log({"x": step, "y": -step}, step)
            log.log({"say": cl.Text("whole")}, 0)
        sync(log.run_dir)
    client = server.client()
    (run,) = mlflow_runs(client, f"busy{status}")
    assert run.info.status == "FINISHED"
    assert mlflow_points(client, run)["y"] == [(step, -step) for step in range(2000)]
    (text,) = Path(client.download_artifacts(run.info.run_id, "media", ".")).rglob("*.txt")
    assert text.read_text() == "whole"
    waits = [b[0] - a[0] for a, b in itertools.pairwise(proxy.seen) if a[2] == status]
    assert len(waits) >= 3 and min(waits) >= 1


@leaves_it_to_sync
def test_a_long_wait_that_the_server_asks_for_is_kept_and_reported(server):
    with (
        Proxy(server, lambda *_: (429, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"})) as proxy,
        manager(proxy.uri, "waits", close_timeout=0) as log,
        pytest.warns(cl.LoggingWarning, match="the server is busy") as caught,
    ):
        train(log, range(3))
        until(lambda: len(caught))
    assert len(proxy.seen) == 1


@leaves_it_to_sync
def test_equal_points_arrive_once_each_however_often_they_are_sent(server, monkeypatch):
    """They are of one millisecond, and span several batches."""
    from mlflow.entities import Metric

    with unsent(server.uri, "equal") as log:
        log.log({"first": 0}, 0)
        with monkeypatch.context() as patch:
            patch.setattr("time.time", lambda: 1.7e9)
            for _ in range(1500):
                log.log({"ret": 500, "nan": math.nan}, 8)
    outbox, client = Outbox(log.run_dir / "mlflow"), server.client()
    records = list(outbox.tail(outbox.order()).rest())
    assert len({int(record.wall_time * 1000) for record in records}) < 750

    def counts():
        (run,) = mlflow_runs(client, "equal")
        return {key: len(points) for key, points in mlflow_points(client, run).items()}

    # As the released code leaves a run: 700 records sent, and 100 more when it was killed.
    tail, progress = outbox.tail(outbox.order()), outbox.progress(outbox.order())
    key = {"composable_logs.key": f"{progress.run_id}-0-0"}
    progress.remote = client.create_run(client.create_experiment("equal"), tags=key).info.run_id
    for place, count in ("sent", 700), ("offered", 100):
        old = [
            Metric(name, value, int(record.wall_time * 1000), record.step)
            for record in tail.take(count)
            for name, value in record.items()
        ]
        client.log_batch(progress.remote, old)
        setattr(progress, place, tail.place)
    outbox.put_progress(progress)
    assert counts()["ret"] < 700
    for _ in range(2):  # the second time, as if this sender had been killed before it took note
        outbox.put_progress(progress)
        sync(log.run_dir)
        assert counts() == {"first": 1, "ret": 1500, "nan": 1500}


@leaves_it_to_sync
@pytest.mark.warm("services", nested=True)
def test_the_environment_names_the_experiment_and_sync_corrects_it(server, monkeypatch, capsys):
    def fault(path, body):  # as Databricks answers to a name that is no absolute path
        refusal = {"error_code": "INVALID_PARAMETER_VALUE", "message": "must be an absolute path"}
        return "experiment_name=relative" in path and (400, {}, json.dumps(refusal).encode())

    client, home = server.client(), "/Users/me@example.com/"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", client.create_experiment("by id"))
    with Proxy(server, fault) as proxy:
        for name, option in (None, None), (home + "named", None), ("unused", "relative"):
            if name:
                monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
            with unsent(proxy.uri, "unused", experiment=option) as log:
                log.log({"x": 1}, 0)
        with pytest.raises(typer.Exit):
            sync(Path("logs"))
        assert re.search("--experiment.*must be an absolute path", capsys.readouterr().err)
        done = support.python("-m", "composable_logs.cli", "sync", "--experiment", home + "mended")
    assert done.stdout.count("stays in its experiment") == 2
    names = "by id", home + "named", home + "mended", "unused"
    assert [len(mlflow_runs(client, name)) for name in names] == [1, 1, 1, 0]


@leaves_it_to_sync
@pytest.mark.parametrize(("uri", "theirs"), [(None, ""), ("sqlite:///a.db", "sqlite:///b.db")])
def test_the_id_of_an_experiment_in_another_store_is_not_used(uri, theirs, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "1")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", theirs)
    with unsent(uri, "own") as log:
        log.log({"x": 1}, 0)
    options = Outbox(log.run_dir / "mlflow").order().options
    assert (options["experiment"], options.get("experiment_id")) == ("own", None)


def test_what_people_add_goes_to_the_run_that_supersedes(server):
    client = server.client()
    with pytest.raises(KeyError), manager(server.uri, "tagged") as log:
        train(log, range(3))
        log.save_data(1, 2, 0)
        train(log, range(3, 5))
        tag([log.run_dir], add=["baseline", "v2"])
        note(log.run_dir, "First try")
        raise KeyError
    (old,) = mlflow_runs(client, "tagged")
    held = [old.data.tags[key] for key in ("composable_logs.tags", "mlflow.note.content")]
    assert held == ["baseline,v2", "First try"]
    added = {"paper": "table 2", "mlflow.note.content": "Mine", "mlflow.source.git.commit": "abc"}
    for pair in added.items():
        client.set_tag(old.info.run_id, *pair)
    client.update_run(old.info.run_id, name="the good one")
    with manager(server.uri, "tagged", resume=True) as log:
        log.restore_data()
        train(log, range(3, 5), 2.0)
    tag([log.run_dir], remove=["baseline", "v2"])
    note(log.run_dir, "Second try")
    sync(log.run_dir)
    (new,) = (run for run in mlflow_runs(client, "tagged") if run.info.run_id != old.info.run_id)
    assert new.data.tags.items() >= (added | {"composable_logs.note": "Second try"}).items()
    assert (new.info.run_name, new.info.status) == ("the good one", "FINISHED")
    assert new.info.user_id == old.info.user_id == getpass.getuser()
    gone = {f"composable_logs.{key}" for key in ("tags", "error", "superseded_by")}
    assert not gone & new.data.tags.keys()
