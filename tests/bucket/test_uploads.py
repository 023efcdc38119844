"""What the bucket holds at each moment, and what an outage does."""

import json
import shlex
import threading
import time
import warnings

import pytest
import support
from bucket import cloud as saves
from bucket.cloud import expected, points, train, train_on, until

import composable_logs as cl
from composable_logs.bucket import backlog, client

pytestmark = pytest.mark.filterwarnings("ignore:the bucket is not up to date")


@pytest.mark.parametrize("way", ["in_place", "keeping_two", "as_a_directory"])
def test_each_head_names_only_whole_checkpoints_and_that_of_its_newest_mark(cloud, way):
    heads = []

    def check(request):
        if request.method == "PUT" and request.path.endswith("run.json"):
            own = json.loads(request.body)["bucket"]
            keys = (one["key"] for one in own["checkpoints"].values())
            files = [
                [k for k in cloud.objects() if k.startswith(key) and "json" in k] for key in keys
            ]
            heads.append((own["marked"], [json.loads(cloud.read(*one)) for one in files]))
        elif request.method == "PUT":
            time.sleep(0.03)  # so that the trainer gets ahead

    cloud.gateway.fault = check
    # A checkpoint must settle for 0.3 s, in which the trainer saves many more.
    with cloud.manager("csv", stale_secs=6) as log:
        last, deadline = 0, time.monotonic() + 120
        while len({tuple(marked) for marked, _ in heads if marked}) < 4:
            assert time.monotonic() < deadline, "each checkpoint is replaced before it is sent"
            train_on(log, last + 1, last := last + 10, getattr(saves, way))
            time.sleep(0.01)
    marked = {marked[1]: states[-1] for marked, states in heads if marked}
    assert max(marked) == last
    assert marked == {step: step * (step + 1) // 2 for step in marked}
    assert len(heads[-1][1]) == (1 if way == "in_place" else 2)
    head = cloud.head()["bucket"]
    named = sum(len(one) for one in head["files"].values())
    assert len(cloud.objects()) == 1 + named + sum(
        len(c["parts"]) for c in head["checkpoints"].values()
    )


def test_a_directory_that_is_deleted_early_is_not_sent_without_a_ranks_late_shard(
    cloud, monkeypatch
):
    for name, value in {"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "n", "MASTER_PORT": 1}.items():
        monkeypatch.setenv(name, str(value))
    with cloud.manager("csv", stale_secs=12) as log:  # rounds of 2 s, and 0.6 s to settle
        epoch, end = 0, time.monotonic() + 5
        while time.monotonic() < end:
            train_on(log, 10 * epoch + 1, 10 * (epoch := epoch + 1), saves.as_a_directory)
            (log.run_dir / f"epoch {epoch}" / "late").touch()
            time.sleep(0.05)
    sent = [path for verb, path, _ in cloud.gateway.seen if verb == "PUT" and "/epoch " in path]
    folders = {path.partition("/shards")[0] for path in sent if "/shards" in path}
    assert folders and {f"{folder}/late" for folder in folders} <= set(sent)


def test_a_large_checkpoint_that_is_written_again_in_place_during_its_upload(cloud):
    size, is_sending, may_go_on = 2 * client.CHUNK_BYTES + 5, threading.Event(), threading.Event()

    def hold_up(request):
        if "last.bin" in request.path:
            is_sending.set()
            may_go_on.wait()
            return "refuse" if request.body.startswith(b"\2") else None

    def save(epoch, *_):
        with (path := log.run_dir / "last.bin").open("r+b" if epoch > 1 else "wb") as file:
            file.write(bytes([epoch]) * size)
        return path

    cloud.gateway.fault = hold_up
    log = cloud.manager("csv")
    log.save_data(1, 10, 0, save)
    assert is_sending.wait(60)
    log.save_data(2, 20, 0, save)
    may_go_on.set()
    until(cloud.checkpoints)
    cloud.lose_the_machine(log)
    cloud.gateway.fault = lambda _: None
    with cloud.manager("csv") as log:
        assert log.restore_data()[0] == 1
        assert open(log.checkpoint_path, "rb").read() == b"\1" * size  # noqa: SIM115


def test_a_checkpoint_that_is_spoiled_is_not_offered(cloud):
    log = cloud.manager("csv")
    train(log, 20)
    cloud.wait_until_sent(log)
    cloud.gateway.stop()
    train_on(log, 21, 30)
    (log.run_dir / "checkpoints" / "3.json").write_text("half of anoth")
    with pytest.warns(cl.LoggingWarning, match=r"3\.json was changed before it could be sent"):
        cloud.gateway.start()
        log.close("interrupted")
    assert points(cloud.address()) == expected(30)
    cloud.wipe()
    with pytest.warns(cl.LoggingWarning, match=r"3\.json is gone"), cloud.manager("csv") as log:
        assert train(log, 40) == 20
    assert points(cloud.address()) == expected(40)


def test_a_mark_without_its_checkpoint_never_gets_an_earlier_one_of_the_same_name(cloud):
    log = cloud.manager("csv")
    train(log, 10, saves.in_place)
    cloud.wait_until_sent(log)
    cloud.gateway.stop()
    train_on(log, 11, 20, saves.in_place)
    support.crash(log)
    time.sleep(0.05)
    (log.run_dir / "last.json").write_text("the kill cut this sho")
    cloud.gateway.start()
    with pytest.warns(cl.LoggingWarning, match="is gone"):
        log = cloud.manager("csv").__enter__()
    assert (log.restore_data()[1], saves.state_in(log.checkpoint_path)) == (10, 55)
    log.close()
    cloud.wipe()
    with pytest.raises(cl.ConfigError, match=r"epoch 2.*is gone.*kept: 1$"):
        cloud.manager("csv", fork_from=cloud.address(), run_name="fork").restore_data()


def test_the_last_whole_checkpoint_outlives_its_file(cloud):
    with cloud.manager("csv") as log:
        train(log, 30)
        for path in (log.run_dir / "checkpoints").iterdir():
            path.unlink()
    assert cloud.checkpoints() == ["3.json"]
    with cloud.manager("csv") as log:
        assert train(log, 40) == 30


def test_a_trainer_prunes_the_checkpoints_of_an_earlier_machine(cloud):
    with cloud.manager("csv") as log:
        train(log, 20, saves.keeping_two)
    cloud.wipe()
    with cloud.manager("csv") as log:
        train(log, 30, saves.keeping_two)
    assert cloud.checkpoints() == ["2.json", "3.json"]
    assert sum(key.endswith(".json") for key in cloud.objects()) == 3


def test_no_call_waits_for_a_server_that_hangs(cloud):
    may_answer = threading.Event()
    log = cloud.manager("csv", "tensorboard")
    train(log, 5)
    cloud.gateway.fault = lambda _: may_answer.wait() and None
    try:
        time.sleep(0.3)
        before = len(cloud.gateway.seen)
        train_on(log, 6, 500, saves.keeping_two)
        log.flush()
        assert len(cloud.gateway.seen) == before
        until(lambda: len(list(log.run_dir.glob(".bucket/unsent/*/*/*"))) <= 4, 30)
    finally:
        may_answer.set()
    log.close()
    assert points(cloud.address()) == expected(500)
    assert cloud.checkpoints() == ["49.json", "50.json"]


@pytest.mark.parametrize("given", ["the directory", "the address"])
def test_close_says_what_is_left_and_sync_sends_it(cloud, cli, given):
    log = cloud.manager("csv", patience_secs=0.5)
    train(log, 25, saves.keeping_two)
    cloud.wait_until_sent(log)
    with pytest.warns(cl.LoggingWarning, match="Training goes on") as caught:
        cloud.gateway.stop()
        until(lambda: caught.list, 60)
    train_on(log, 26, 45, saves.keeping_two)
    with pytest.warns(cl.LoggingWarning, match="still lacks 2 checkpoints and the") as caught:
        log.close()
    command = shlex.split(str(caught[-1].message).partition("run: composable-logs ")[2])
    assert "no answer" in cli(*command, code=1).err
    cloud.gateway.start()
    assert cl.load_run(cloud.address()).status == "interrupted"
    command = command if given == "the directory" else ["sync", cloud.root]
    assert "nothing is left to send" in cli(*command).out
    assert "Nothing" in cli(*command).out
    assert cloud.checkpoints() == ["3.json", "4.json"]
    cloud.wipe()
    assert (cl.load_run(cloud.address()).status, points(cloud.address())) == (
        "finished",
        expected(45),
    )


def test_sync_is_not_content_with_another_endpoint_or_another_cache(cloud, cli):
    log = cloud.manager("csv", cache_dir="own", stale_secs=600)
    train(log, 10)
    support.crash(log)
    assert "give --cache-dir" in cli("sync", cloud.root, code=1).err
    head = cloud.read("run.json")
    cloud.delete()
    assert "Check the endpoint" in cli("sync", log.run_dir, code=1).err
    assert cloud.objects() == []
    cloud.write("run.json", head)
    with warnings.catch_warnings(action="ignore"):
        cli("sync", cloud.root, "--cache-dir", "own")
    assert points(cloud.address()) == expected(10)


def test_a_link_to_the_latest_checkpoint_prunes_no_other(cloud):
    def save(log, epoch, state):
        (link := log.run_dir / "latest").unlink(missing_ok=True)
        link.symlink_to(saves.by_epoch(log, epoch, state))
        return link

    with cloud.manager("csv") as log:
        train(log, 30, save)
    assert cloud.checkpoints() == ["1.json", "2.json", "3.json"]


def test_a_run_is_not_finished_in_the_bucket_before_all_of_it_is_there(cloud):
    cloud.gateway.fault = lambda request: "refuse" if "2.json" in request.path else None
    log = cloud.manager("csv", patience_secs=3)
    train(log, 25)
    with pytest.warns(cl.LoggingWarning, match=r"still lacks 1 checkpoint and.*503"):
        log.close()
    assert cl.load_run(cloud.address()).status == "interrupted"
    assert points(cloud.address()) == expected(20)
    assert cloud.checkpoints() == ["1.json"]


def test_close_is_bounded_though_the_bucket_answers(cloud):
    cloud.gateway.fault = lambda request: time.sleep(0.5 * ("/rank0/" in request.path))
    log = cloud.manager("csv", upload_secs=1)
    train(log, 200)
    with pytest.warns(cl.LoggingWarning, match=r"logging\.upload_secs, 1 s, is over"):
        log.close()


def test_close_waits_for_a_slow_upload_after_an_outage(cloud):
    log = cloud.manager("csv", patience_secs=2, stale_secs=6).__enter__()
    with pytest.warns(cl.LoggingWarning, match="Training goes on") as caught:
        cloud.gateway.stop()
        train(log, 10)
        until(lambda: caught.list, 60)
    cloud.gateway.fault = lambda request: time.sleep(4 * ("1.json" in request.path))
    cloud.gateway.start()
    log.close()
    assert cloud.head()["status"] == "finished"


def test_damaged_tags_hold_up_no_record(cloud):
    with cloud.manager("csv") as log:
        train(log, 10)
    cloud.write("tags.json", b"{")
    with (
        pytest.warns(cl.LoggingWarning, match=r"tags\.json is damaged"),
        cloud.manager("csv", tags=["a"]) as log,
    ):
        train(log, 20)
    assert (cloud.head()["status"], cloud.checkpoints()) == ("finished", ["1.json", "2.json"])


def test_answers_that_are_lost_double_nothing_and_lose_no_hold(cloud):
    count = iter(range(10**6))
    cloud.gateway.fault = lambda r: (
        "no answer" if r.method == "PUT" and next(count) % 3 == 0 else None
    )
    with cloud.manager("csv") as log:
        for step in range(10, 61, 10):
            train_on(log, step - 9, step)
            time.sleep(0.1)
    assert log.run_dir.name == "run"
    assert points(cloud.address()) == expected(60)


def test_sync_sends_what_a_script_has_left(cloud, cli):
    with cloud.manager("csv") as log:
        train(log, 10)
    cloud.wipe()
    script = cloud.manager("csv", append_to=cloud.address(), patience_secs=0.2).__enter__()
    cloud.gateway.stop()
    script.log({"score": 1}, 10)
    with pytest.warns(cl.LoggingWarning, match="still lacks"):
        script.close()
    cloud.gateway.start()
    cli("sync", cloud.address())
    cloud.wipe()
    assert points(cloud.address()) == expected(10) | {"score": [(10, 1)]}


def test_a_run_that_is_deleted_under_its_job_goes_on_and_can_be_sent_again(cloud, cli):
    log = cloud.manager("csv")
    train(log, 10)
    cloud.wait_until_sent(log)
    with pytest.warns(cl.LoggingWarning, match="been deleted"):
        cloud.delete()
        train_on(log, 11, 20)
        log.close()
    cli("sync", log.run_dir)
    cloud.wipe()
    with cloud.manager("csv") as log:
        assert train(log, 30) == 20
    assert points(cloud.address()) == expected(30)


def test_objects_that_expire_under_a_job_are_sent_again(cloud):
    log = cloud.manager("csv")
    train(log, 25)
    cloud.wait_until_sent(log)
    with pytest.warns(cl.LoggingWarning, match="have been deleted by something else"):
        for key in set(cloud.objects()) - {"run.json"}:
            cloud.client.delete_object(Bucket=cloud.bucket, Key=f"team/logs/run/{key}")
        log.close("interrupted")
    cloud.wipe()
    assert points(cloud.address()) == expected(25)
    with cloud.manager("csv") as log:
        assert train(log, 30) == 20


def test_a_long_job_keeps_few_objects(cloud):
    with cloud.manager("csv", system_secs=0) as log:
        for step in range(1, 41):
            train_on(log, step, step, lambda log, *_: "s3://the/trainers/own")
            cloud.wait_until_sent(log)
            if step % 8 == 0:
                assert points(cloud.address()) == expected(step)
    assert len(cloud.objects()) < 16
    cloud.wipe()
    assert points(cloud.address()) == expected(40)


@pytest.mark.parametrize("returned", [None, "model", "{}/model"])
def test_a_function_that_does_not_name_its_file_is_warned_of(cloud, returned):
    with (
        pytest.warns(cl.LoggingWarning, match="the bucket has no checkpoint of epoch 1, as"),
        cloud.manager("csv") as log,
    ):
        log.save_data(1, 1, 1, lambda *_: returned and returned.format(log.run_dir))


def test_a_local_error_in_a_round_loses_nothing(cloud, monkeypatch):
    def fail_once(entry):
        monkeypatch.setattr(backlog, "mark_in", real)
        raise OSError(24, "Too many open files")

    with cloud.manager("csv") as log:
        train(log, 10)
        cloud.wait_until_sent(log)
        real = backlog.mark_in
        monkeypatch.setattr(backlog, "mark_in", fail_once)
        train_on(log, 11, 20)
    assert (points(cloud.address()), cloud.checkpoints()) == (expected(20), ["1.json", "2.json"])


def test_a_checkpoint_that_holds_the_run_is_refused(cloud):
    with cloud.manager("csv") as log, pytest.raises(cl.LoggingError, match="holds the whole run"):
        log.save_data(1, 1, 1, lambda *_: log.run_dir)
