"""The readers and the commands take an address."""

import json
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import support
from bucket import cloud as saves
from bucket.cloud import expected, points, train, train_on, until
from test_docs import block

import composable_logs as cl
from composable_logs.bucket.client import each

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


@pytest.fixture
def sweep(cloud):
    """The same four runs in the bucket and, returned, on a disk."""
    local = Path("../../local").resolve()
    for root in (cloud.root, local):
        for seed, lr in [(0, 1), (1, 1), (0, 2), (1, 2)]:
            options = {"run_name": f"{seed}-{lr}", "params": {"seed": seed, "lr": lr}}
            with cloud.manager("jsonl", root_dir=f"{root}/lr{lr}", resume=False, **options) as log:
                log.log({"picture": cl.Image(np.eye(2) / (1 + seed))}, 0)
                log.log_test_data({"score": lr + seed / 4}, 10)
                train_on(log, 1, 10)
    cloud.wipe()
    return local


def fetched(cloud):
    """The objects that were read since the last call."""
    seen = [path for method, path, _ in cloud.gateway.seen if method == "GET" and "?" not in path]
    cloud.gateway.seen.clear()
    return [path.rpartition("/")[2] for path in seen]


def test_each_command_says_what_it_says_of_a_disk(cloud, sweep, cli):
    for command in (
        ["runs"],
        ["runs", "-m", "test/score", "--where", "lr=2"],
        ["compare", "-m", "test/score", "--source", "jsonl"],
    ):
        assert cli(*command, cloud.root).out == cli(*command, sweep).out
    best = json.loads(cli("best", cloud.root, "-m", "test/score", "-f", "json").out)[0]
    run = cloud.address("lr2/1-2")
    assert best["path"] == run
    assert cloud.read(best["checkpoint"].removeprefix(f"{run}/"), "lr2/1-2") == b"55"
    assert cl.load_sweep(cloud.root).best("test/score").checkpoint[0] == best["checkpoint"]
    shown = cli("show", run).out
    assert f"run         {run}\n" in shown and "checkpoints/1.json\n" in shown
    assert f"holds 4, such as {run}" in cli("show", cloud.root, code=1).err
    assert f"no run at {cloud.root}/slip" in cli("runs", f"{cloud.root}/slip", code=1).err
    assert f"no run at {cloud.root}/slip" in cli("report", f"{cloud.root}/slip", code=1).err
    cli("plot", cloud.root, "-m", "train/loss", "-o", "loss.png")
    cli("report", cloud.root)
    assert Path("loss.png").stat().st_size and "data:image/png" in Path("report.html").read_text()


def test_the_manuals_way_to_a_checkpoint(cloud):
    with cloud.manager("csv") as log:
        train(log, 40)
    cloud.wipe()
    before = cloud.objects()
    code = block("docs/buckets.md", "resume_epoch=3").replace(
        "s3://my-bucket/logs/<run>", cloud.address()
    )
    assert Path(support.python("-c", code).stdout.strip()).read_text() == "465"
    assert cloud.objects() == before


def test_only_what_is_lacking_is_fetched(cloud, sweep, cli):
    fetched(cloud)
    cli("runs", cloud.root)
    assert fetched(cloud) == ["run.json"] * 4
    loaded = cl.load_sweep(cloud.root)
    assert loaded.summary("test/score").equals(cl.load_sweep(sweep).summary("test/score"))
    assert {name.rpartition(".")[2] for name in fetched(cloud)} == {"json", "segment"}
    cl.load_sweep(cloud.root).summary("train/loss")
    assert fetched(cloud) == []
    assert len(cl.load_run(cloud.address("lr1/0-1")).media) == 1
    assert sorted(name.rpartition(".")[2] for name in fetched(cloud)) == ["json", "png"]
    assert all(len(cl.load_run(path).media) == 1 for path in loaded.runs.path)


def test_a_live_run_is_followed_at_the_cost_of_what_is_new(cloud):
    log = cloud.manager("csv", system_secs=0)
    for step in range(5000):
        log.log({"x": step}, step)
    cloud.wait_until_sent(log)
    cloud.on("a laptop")
    assert cl.load_run(cloud.address()).status == "running"
    log.log({"x": -1}, 5000)
    cloud.wait_until_sent(log)
    assert list(cl.load_sweep(cloud.root).runs.status) == ["running"]
    sizes = [
        size for method, path, size in cloud.gateway.seen if method == "GET" and "segm" in path
    ]
    assert sum(sizes) == support.segments(log.run_dir)[0].stat().st_size
    assert points(cloud.address())["x"][-1] == (5000, -1)
    support.crash(log)
    until(lambda: cl.load_run(cloud.address()).status == "interrupted", 30)


def test_a_listing_leaves_a_copy_fit_for_another_reader(cloud, cli):
    log = cloud.manager("csv")
    train(log, 10)
    cloud.wait_until_sent(log)
    copy = cl.load_sweep(cloud.root)
    train_on(log, 11, 20)
    log.close()
    cli("runs", cloud.root)
    assert len(copy.series("train/loss")) == 10


def test_a_reader_begins_again_if_the_job_merges_its_pieces_meanwhile(cloud):
    log = cloud.manager("csv", system_secs=0)
    steps = iter(range(1, 21))

    def go_on(request):
        if request.method == "GET" and "segment" in request.path:
            for step in steps:
                train_on(log, step, step, lambda *_: "s3://the/trainers/own")
                cloud.wait_until_sent(log)

    log.log({"first": 1}, 0)
    cloud.wait_until_sent(log)
    cloud.gateway.fault = go_on
    assert points(cloud.address()) == expected(20) | {"first": [(0, 1)]}


def test_listings_of_more_than_one_page(cloud):
    with cloud.manager("jsonl", run_name="zz") as log:
        for step in range(1010):
            log.log({"picture": cl.Image(np.array([[step % 256, step // 256]], np.uint8))}, step)
    each(
        lambda n: cloud.client.put_object(Bucket=cloud.bucket, Key=f"team/logs/{n}.txt"),
        range(1010),
    )
    cloud.wipe()
    (path,) = cl.load_sweep(cloud.root).runs.path
    assert len({value.png for value in cl.load_run(path).media.value}) == 1010
    assert sum("continuation-token" in path for _, path, _ in cloud.gateway.seen) >= 2


def test_a_deleted_run_leaves_the_table_and_a_damaged_one_is_named(cloud, sweep):
    assert len(cl.load_sweep(cloud.root).runs) == 4
    cloud.delete("lr1/0-1")
    head = cloud.head("lr1/1-1")
    head["bucket"]["files"]["../../outside"] = []
    cloud.write("run.json", json.dumps(head).encode(), "lr1/1-1")
    with pytest.warns(cl.LoggingWarning, match="1-1 is left out.*leads out of the run"):
        assert list(cl.load_sweep(cloud.root).runs.run) == ["lr2/0-2", "lr2/1-2"]


def test_a_run_whose_objects_have_expired_is_named_and_stops_no_other(cloud, sweep):
    key = next(key for key in cloud.objects("lr1/0-1") if key.endswith("segment"))
    cloud.client.delete_object(Bucket=cloud.bucket, Key=f"team/logs/lr1/0-1/{key}")
    with pytest.warns(cl.LoggingWarning, match=f"0-1 is left out.*{key} is gone"):
        assert len(cl.load_sweep(cloud.root).runs) == 3


@pytest.mark.parametrize("way", ["as_a_directory", "elsewhere"])
def test_a_download_needs_the_bucket_no_more(cloud, cli, way):
    with cloud.manager("csv", tags=["kept"]) as log:
        train(log, 20, getattr(saves, way))
    cloud.wipe()
    assert cli("download", cloud.root).out == "logs/run: with 2 checkpoints\n"
    assert "exists already" in cli("download", cloud.address(), code=1).err
    cloud.gateway.stop()
    assert (cl.load_run("logs/run").tags, points("logs/run")) == (["kept"], expected(20))
    with support.manager("csv", append_to="logs/run", resume_epoch=1) as log:
        assert saves.state_in(log.checkpoint_path) == 55
    with support.manager("csv", resume="logs/run") as log:
        assert train(log, 30) == 20
    support.assert_everywhere(log.run_dir, expected(30), ["csv"])


def test_objects_that_were_copied_by_hand_are_explained(cloud):
    with cloud.manager("csv") as log:
        train(log, 10)
    Path("run.json").write_bytes(cloud.read("run.json"))
    with pytest.raises(cl.LoggingError, match=f"composable-logs download {cloud.address()}$"):
        cl.load_run(".")


def test_tags_and_notes_meet_those_of_a_live_job(cloud, cli):
    log = cloud.manager("csv", tags=["a", "b"], note="first")
    train(log, 10)
    until(lambda: "tags.json" in cloud.objects())
    cloud.on("a laptop")
    assert cli("tag", cloud.address(), "--add", "c", "--remove", "a").out == "run: b, c\n"
    assert "It replaces: first" in cli("note", cloud.address(), "second").out
    until(lambda: cl.load_run(log.run_dir).tags == ["b", "c"], 60)
    log.close()
    cloud.on("third")
    with cloud.manager("csv", tags=["a", "b", "d"], note="first") as log:
        train(log, 20)
    run = cl.load_run(cloud.address())
    assert (run.tags, run.note) == (["b", "c", "d"], "second")


def test_replay_writes_a_backend_on_this_machine(cloud, cli):
    with cloud.manager("csv") as log:
        train(log, 20)
    cloud.wipe()
    place = cli("replay", cloud.address(), "--to", "tensorboard").out.split(" to ")[-1].strip()
    assert support.tensorboard_points(place) == expected(20)
    cloud.wipe()
    assert cl.load_run(cloud.address()).status == "finished"
    assert support.points(cloud.address(), "tensorboard") == expected(20)
    with cloud.manager("csv") as log:
        assert train(log, 30) == 20


def test_the_viewer_follows_the_bucket(cloud):
    command = [sys.executable, "-m", "composable_logs.cli", "ui", "--port", "0", cloud.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            place = urlsplit(viewer.stdout.readline()).netloc

            def runs():
                (connection := HTTPConnection(place, timeout=60)).request("POST", "/ask/runs", "{}")
                return connection.getresponse().read().decode()

            log = cloud.manager("csv", stale_secs=6)
            train(log, 17)
            until(lambda: "running" in (text := runs()) and "17" in text, 60)
            log.close()
            until(lambda: "finished" in runs(), 60)
            cloud.gateway.stop()
            until(lambda: "may be out of date" in (text := runs()) and "finished" in text, 60)
        finally:
            viewer.kill()
