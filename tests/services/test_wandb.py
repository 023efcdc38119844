import json
import math
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import support
from services.servers import senders, until, wandb_points, wandb_runs

import composable_logs as cl
from composable_logs.cli.sync import sync
from composable_logs.cli.tags import tag
from composable_logs.services.outbox import Outbox

pytestmark = pytest.mark.warm("services")


@pytest.fixture(autouse=True)
def _own_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("WANDB_API_KEY", raising=False)


def manager(*, resume=False, params=None, **options):
    children = {"jsonl": cl.JsonlLogger(), "wandb": cl.WandbLogger(**options)}
    intervals = {"train_interval": 1, "update_interval": 1, "flush_secs": 0.2}
    return cl.LoggerManager(children, resume=resume, params=params, **intervals)


def train(log, steps, value):
    for step in steps:
        log.log_train_data({"reward": value}, step)


def rewards(run):
    return wandb_points(run, "train/reward", "train/env_step")


def wait_until_offered(run_dir, count):
    outbox = Outbox(run_dir / "wandb")
    until(lambda: outbox.has_order() and outbox.progress(outbox.order()).offered.records == count)


def test_each_scope_has_its_own_axis_and_media_are_native(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", key := "d" * 40)
    options = {"project": "p", "entity": "lab", "group": "g", "tags": ["a"], "mode": "offline"}
    with manager(params={"net": {"depth": 2}, "password": "dummy-pass"}, **options) as log:
        for step in range(1, 4):
            log.log_train_data({"reward": step / 2, "env_step": -step}, 1000 * step)
            log.log_update_data({"loss": step}, step)
        log.log({"_step": 9, "a*b": 1, "a_b": 2, "nan": math.nan, "huge": 10**400}, 2**53 + 1)
        media = {"../pic": cl.Image(np.eye(4)), "w": cl.Histogram(range(2000), 1000)}
        log.log({**media, "say": cl.Text("<b>&")}, 5, scope="m")
        log.log_params({"added": 1})
    (run,) = wandb_runs().values()
    head = run["run"][0]
    assert [head[k] for k in ("project", "entity", "run_group", "tags")] == ["p", "lab", "g", ["a"]]
    assert head["display_name"] == log.run_dir.name
    config = {}
    for record in [head["config"], *run.get("config", ())]:
        config |= record["update"]
    assert (config["net"], config["password"], config["added"]) == ({"depth": 2}, "***", 1)
    assert rewards(run) == [(1000, 0.5), (2000, 1), (3000, 1.5)]
    assert wandb_points(run, "train/env_step-2", "train/env_step")[0] == (1000, -1)
    assert wandb_points(run, "update/loss", "update/gradient_step") == [(1, 1), (2, 2), (3, 3)]
    axes = {metric["name"]: metric.get("step_metric") for metric in run["metric"]}
    assert (axes["train/reward"], axes["update/loss"]) == ("train/env_step", "update/gradient_step")
    odd, row = (entry["item"] for entry in run["history"][-2:])
    (starred,) = (name for name in odd if name.startswith("a_b-"))
    assert [odd[k] for k in ("step", "metrics/_step", starred, "a_b")] == [2**53 + 1, 9, 1, 2]
    assert (odd["nan"], odd["huge"]) == ("NaN", "Infinity")
    assert (row["m/w._type"], row["m/w.values"]) == ("histogram", [4] * 500)
    assert "&lt;b&gt;&amp;" in (run["files_dir"] / row["m/say.path"]).read_text()
    (picture,) = (run["files_dir"] / "media/images").rglob("*.png")
    assert str(picture.relative_to(run["files_dir"])) in row.values()
    assert np.array_equal(np.asarray(PIL.Image.open(picture).convert("L")), np.eye(4) * 255)
    assert run["exit"][0].get("exit_code", 0) == 0
    written = b"".join(path.read_bytes() for path in Path("logs").rglob("*") if path.is_file())
    assert key.encode() not in written and b"dummy-pass" not in written


def test_tables_videos_and_audio_are_native():
    clip, sound = cl.Video(np.random.rand(2, 5, 5)), cl.Audio([0.0, 0.5], 8000)
    rows = [[number, "a" if number else math.nan] for number in range(12_000)]
    with manager() as log:
        log.log({"clip": clip, "sound": sound, "rows": cl.Table(rows, ["n", "word"])}, 1)
        log.log({"long/" * 60: cl.Table([[1, 2]], ["twice", "twice"]), "after": 1}, 2)
    (run,) = wandb_runs().values()
    row, last = (entry["item"] for entry in run["history"])
    kinds = [row[f"{name}._type"] for name in ("clip", "sound", "rows")]
    assert kinds == ["video-file", "audio-file", "table-file"]
    assert (run["files_dir"] / row["clip.path"]).read_bytes() == clip.gif
    assert (run["files_dir"] / row["sound.path"]).read_bytes() == sound.wav
    table = json.loads((run["files_dir"] / row["rows.path"]).read_text())
    assert (table["columns"], table["data"][1:]) == (["n", "word"], rows[1:])
    assert last["after"] == 1 and "table-file" in last.values()


@pytest.mark.warm("services", nested=True)
def test_jobs_of_a_sweep_in_one_process_are_runs_of_one_group():
    body = """
    with instantiate(cfg.logging) as log:
        log.log({"x": cfg.seed}, 0)
    """
    support.python(support.hydra_app(body, "seed: 0"), "-m", "seed=1,2", "logger=[wandb]")
    runs = list(wandb_runs().values())
    assert [wandb_points(run, "x", "step") for run in runs] == [[(0, 1)], [(0, 2)]]
    (group,) = {run["run"][0]["run_group"] for run in runs}
    assert group.startswith("app-")


def test_a_resume_continues_or_supersedes_and_a_copy_is_its_own_run():
    with pytest.raises(KeyError), manager() as log:
        train(log, range(1, 6), 1)
        log.save_data(1, 5, 0)
        log.log_test_data({"score": 3}, 5)
        raise KeyError
    with pytest.raises(KeyError), manager(resume=True) as log:
        train(log, range(6, 9), 2)
        raise KeyError
    ((old_id, old),) = wandb_runs().items()
    assert rewards(old) == [(step, 1 if step <= 5 else 2) for step in range(1, 9)]
    assert [row["step"].get("num", 0) for row in old["history"]] == list(range(9))
    assert [entry["exit_code"] for entry in old["exit"]] == [1, 1]

    before = support.snapshot(log.run_dir)
    with manager(resume=True) as log:
        log.restore_data()
    assert support.snapshot(log.run_dir) == before

    shutil.copytree(
        log.run_dir, "copy/run", ignore=shutil.ignore_patterns("*offline-run*", "latest*", "debug*")
    )
    for resume, value in (log.run_dir, 3), ("copy/run", 4):
        with manager(resume=str(resume)) as again:
            train(again, range(6, 10), value)
    runs = wandb_runs("logs")
    old = runs.pop(old_id)
    ((new_id, new),) = runs.items()
    assert rewards(new) == [(step, 1 if step <= 5 else 3) for step in range(1, 10)]
    assert wandb_points(new, "test/score", "test/env_step") == [(5, 3)]
    assert old["run"][-1]["tags"] == ["superseded"] and new_id in old["run"][-1]["notes"]
    ((copy_id, copy),) = wandb_runs("copy").items()
    assert copy_id not in (old_id, new_id)
    assert rewards(copy) == [(step, 1 if step <= 5 else 4) for step in range(1, 10)]


@pytest.mark.warm(None)
def test_a_sender_that_is_killed_loses_and_doubles_nothing():
    with manager() as log:
        train(log, range(5), 1)
        wait_until_offered(log.run_dir, 5)
        (sender,) = senders(".")
        sender.kill()
        train(log, range(5, 10), 1)
    runs = wandb_runs().values()
    (kept,) = (run for run in runs if "superseded" not in run["run"][-1].get("tags", ()))
    assert rewards(kept) == [(step, 1) for step in range(10)]


def test_the_sender_ends_with_a_killed_job_whose_fork_lives_on(capsys):
    script = """
    import os, sys, time
    import composable_logs as cl
    log = cl.LoggerManager({"wandb": cl.WandbLogger(root_dir="elsewhere")}, flush_secs=0.2)
    log.log({"x": 1}, 0)
    sys.stdin.readline()
    if os.fork() == 0:
        sys.stdin.read()
    os._exit(9)
    """
    command = [sys.executable, support.write("job.py", script)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as job:
        (order,) = until(lambda: list(Path("elsewhere").glob("*/service-order.json")))
        outbox = Outbox(order.parent)
        until(lambda: outbox.progress(outbox.order()).offered.records)
        sync(Path("logs"))
        assert "skipped, as its job is running" in capsys.readouterr().out
        job.stdin.write(b"\n")
        job.stdin.flush()
        job.wait()
        until(lambda: not senders("."))
    (run,) = wandb_runs().values()
    assert (wandb_points(run, "x", "step"), run["exit"][0]["exit_code"]) == ([(0, 1)], 255)


def test_online_without_a_login_does_not_wait_at_a_prompt(monkeypatch):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{nobody.getsockname()[1]}")
        with (
            pytest.warns(cl.LoggingWarning, match=r"still lacks 3 records \(UsageError.*login"),
            manager(mode="online", close_timeout=800) as log,
        ):
            train(log, range(3), 1)


def test_sync_sends_a_moved_run_and_leaves_a_dropped_child_alone(capsys):
    with pytest.warns(cl.LoggingWarning, match="still lacks 4 records"):
        with manager(close_timeout=0) as log:
            train(log, range(4), 1)
        with pytest.raises(KeyError), manager(close_timeout=0, params={"other": 1}) as dropped:
            train(dropped, range(4), 2)
            raise KeyError
    with support.manager("jsonl", resume=str(dropped.run_dir)) as log:
        train(log, range(2), 3)
    Path("logs").rename("moved")
    sync(Path("moved"))
    sync(Path("moved"))
    assert "went on without it" in capsys.readouterr().out
    (run,) = wandb_runs().values()
    assert rewards(run) == [(step, 1) for step in range(4)]


@pytest.mark.warm("services", nested=True)
def test_replaying_the_same_records_again_sends_nothing():
    with support.manager("jsonl") as log:
        for step in range(3):
            log.log({"x": step}, step)
    for _ in range(2):
        support.python("-m", "composable_logs.cli", "replay", log.run_dir, "--to", "wandb")
    (run,) = wandb_runs().values()
    assert (wandb_points(run, "x", "step"), len(run["run"])) == ([(0, 0), (1, 1), (2, 2)], 1)


def test_alone_two_directories_of_one_name_are_two_runs():
    for parent in "ab":
        with cl.WandbLogger(f"{parent}/out") as logger:
            logger.log({"x": 1}, 0)
    assert [wandb_points(run, "x", "step") for run in wandb_runs().values()] == [[(0, 1)]] * 2


def test_no_name_or_value_holds_up_the_rest():
    names = ["", "a", "a.b", "a:b", "..", "/", "x" * 300, "損" * 300, "new\nline", "*", "_"]
    params = {"model": "wandb-artifact://a/b/c:v0", "_wandb": 1, "a.b": math.nan}
    with manager(params=params) as log:
        for step, value in enumerate([1.5, cl.Text("t"), cl.Image(np.eye(2)), cl.Histogram([])]):
            log.log(dict.fromkeys(names, value), step)
        log.log({"torn": cl.Image(cl.Image(np.eye(9)).png[:45])}, 4)
        train(log, [1], 1)
    (run,) = wandb_runs().values()
    assert rewards(run) == [(1, 1)]
    assert list(run["history"][0]["item"].values()).count(1.5) == len(names)
    assert len(list(run["files_dir"].rglob("*.png"))) == len(names)


def test_added_on_resume_it_is_filled_from_its_sibling():
    with support.manager("jsonl") as log:
        train(log, range(1, 4), 1)
        log.save_data(1, 3, 0)
        train(log, range(4, 6), 1)
    with manager(resume=True) as log:
        train(log, range(4, 6), 2)
    (run,) = wandb_runs().values()
    assert rewards(run) == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2)]


def current(runs):
    (run,) = (run for run in runs.values() if "superseded" not in run["run"][-1].get("tags", ()))
    return run


@pytest.mark.parametrize(
    "entry",
    [
        {"level": "ERROR+4", "msg": "filestream: fatal error: failed to upload: 404 Not Found"},
        {"level": "ERROR", "msg": "upload: 404 Not Found", "task": "DefaultUploadTask{}"},
    ],
)
def test_an_upload_that_the_client_gives_up_is_not_taken_for_done(entry):
    """Offline the client uploads nothing, so the line is added to its log as it would write it."""
    with manager() as log:
        train(log, range(5), 1)
        log.log({"say": cl.Text("a file")}, 0)
        wait_until_offered(log.run_dir, 6)
        (client_log,) = log.run_dir.glob("wandb/wandb/offline-run-*/logs/debug-internal.log")
        with client_log.open("a") as file:
            print(json.dumps(entry), file=file)
    runs = wandb_runs()
    assert len(runs) == 2
    assert rewards(current(runs)) == [(step, 1) for step in range(5)]


def test_the_id_of_a_deleted_run_is_replaced(monkeypatch):
    """The client is offline, and raises what the service answers for the ids in a variable."""
    refuser = """
    import os, sys
    if "composable_logs.services" in sys.orig_argv:
        import wandb
        def init(*, id, _init=wandb.init, **options):
            if id in os.environ["DELETED"]:
                text = f"run {id} was previously created and deleted; try a new run id"
                raise wandb.errors.CommError(text)
            return _init(id=id, **options)
        wandb.init = init
    """
    folder = support.write("site/sitecustomize.py", refuser).parent
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    deleted = []
    # A new run; one that goes on from its mark; one that is rewound, and would supersede.
    for steps in range(3), range(3, 6), range(3, 5):
        monkeypatch.setenv("DELETED", " ".join(deleted))
        with pytest.raises(KeyError), manager(resume=True) as log:
            log.restore_data()
            train(log, steps, 1)
            if not deleted:
                log.save_data(1, 2, 0)
            raise KeyError
        runs = wandb_runs()
        (new,) = runs.keys() - deleted
        assert rewards(runs[new]) == [(step, 1) for step in range(steps.stop)]
        deleted.append(new)


def test_the_runs_tags_and_note_are_sent_also_after_it_has_ended():
    child = cl.WandbLogger(tags=["lab"])
    with cl.LoggerManager([child], tags=["v2", "x" * 100], note="First try") as log:
        log.log({"x": 1}, 0)
    (run,) = wandb_runs().values()
    assert [run["run"][-1][key] for key in ("tags", "notes")] == [
        ["lab", "v2", "x" * 64],
        "First try",
    ]
    tag([log.run_dir], add=["paper"], remove=["x" * 100])
    sync(log.run_dir)
    (run,) = wandb_runs().values()
    assert run["run"][-1]["tags"] == ["lab", "v2", "paper"]
    assert wandb_points(run, "x", "step") == [(0, 1)]
