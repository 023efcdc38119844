"""A job goes on from the bucket, wherever it is launched."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import support
from bucket import cloud as saves
from bucket.cloud import expected, points, state_in, train, train_on

import composable_logs as cl

pytestmark = pytest.mark.filterwarnings(
    "error::composable_logs.LoggingWarning",
    "ignore:(the run had finished|'picture' is left out|.*sets aside)",
)
WAYS = ["by_epoch", "in_place", "keeping_two", "as_a_directory", "beside_the_script", "elsewhere"]


@pytest.mark.parametrize("way", WAYS)
def test_machine_after_machine_is_lost_and_every_backend_is_whole(cloud, way):
    save = getattr(saves, way)
    for steps, start in [(25, 0), (47, 20)]:
        log = cloud.manager()
        assert train(log, steps, save) == start
        cloud.wait_until_sent(log)
        cloud.lose_the_machine(log)
    cloud.on("one with other paths")
    with cloud.manager() as log:
        assert train(log, 60, save) == 40
    assert log.run_dir.is_relative_to(cloud.disk / "cache")
    support.assert_everywhere(log.run_dir, expected(60))
    cloud.on("a laptop")
    assert points(cloud.address()) == expected(60)
    assert cl.load_run(cloud.address()).status == "finished"
    assert support.points(cloud.address(), "tensorboard") == expected(60)
    assert not list(Path().iterdir())


def test_a_resume_fetches_the_journal_and_one_checkpoint(cloud):
    with cloud.manager("csv") as log:
        train(log, 50)
    cloud.wipe()
    cloud.gateway.seen.clear()
    with cloud.manager("csv") as log:
        assert train(log, 50) == 50
    fetched = [path for method, path, _ in cloud.gateway.seen if method == "GET"]
    assert re.findall(r"/(\d)\.json", " ".join(fetched)) == ["5"]
    assert cloud.checkpoints() == [f"{epoch}.json" for epoch in range(1, 6)]
    support.assert_everywhere(log.run_dir, expected(50), ["csv"])


def test_a_checkpoint_returns_to_its_place_though_earlier_ones_were_never_sent(cloud):
    with cloud.manager("csv", stale_secs=600) as log:
        train(log, 40, saves.in_place)
    cloud.wipe()
    with cloud.manager("csv") as log:
        assert state_in(log.run_dir / "last.json") == 820


def test_an_earlier_epoch_is_fetched_when_it_is_asked_for(cloud):
    with cloud.manager("csv") as log:
        train(log, 40)
    cloud.wipe()
    with cloud.manager("csv", resume=cloud.address(), resume_epoch=2) as log:
        assert train(log, 30) == 20
    assert points(cloud.address()) == expected(30)


def test_media_and_provenance_come_along(cloud):
    picture = cl.Image(np.eye(3))
    log = cloud.manager("jsonl", record_code=True, tags=["a"], note="why", system_secs=0.1)
    log.restore_data()
    log.log({"picture": picture}, 1)
    train_on(log, 1, 10)
    saves.until(lambda: any("system" in key for key in cloud.objects()))
    saves.until(lambda: any("requirements" in key for key in cloud.head()["bucket"]["files"]))
    cloud.wait_until_sent(log)
    cloud.lose_the_machine(log)
    with cloud.manager("jsonl") as log:
        train(log, 20)
    cloud.on("a laptop")
    for run in (cl.load_run(log.run_dir, "jsonl"), cl.load_run(cloud.address())):
        assert [value.png for value in run.media.value] == [picture.png]
        assert (run.tags, run.note) == (["a"], "why")
        assert 1 in set(run.system.attempt)
    assert "numpy" in cl.load_run(cloud.address(), attempt=1).provenance["packages"]


def test_runs_are_told_apart_by_their_params_and_never_share_a_name(cloud):
    for lr in (1, 2):
        cloud.wipe()
        with warnings.catch_warnings(action="ignore"), cloud.manager(params={"lr": lr}) as log:
            train(log, 10 * lr)
    assert log.run_dir.name == "run_2"
    cloud.wipe()
    with cloud.manager(params={"lr": 1}) as log:
        assert (log.run_dir.name, log.restore_data()[1]) == ("run", 10)


@pytest.mark.parametrize("way", ["by_epoch", "in_place", "beside_the_script"])
def test_a_local_copy_that_is_ahead_is_used(cloud, way):
    log = cloud.manager()
    train(log, 15, save := getattr(saves, way))
    cloud.wait_until_sent(log)
    with warnings.catch_warnings(action="ignore"):
        cloud.gateway.stop()
        train_on(log, 16, 35, save)
        support.crash(log)
    cloud.gateway.start()
    with cloud.manager() as log:
        assert train(log, 35, save) == 30
    support.assert_everywhere(log.run_dir, expected(35))
    cloud.wipe()
    with cloud.manager() as log:
        assert train(log, 40, save) == 30
    support.assert_everywhere(log.run_dir, expected(40))


@pytest.mark.parametrize("way", ["by_epoch", "in_place", "beside_the_script"])
def test_a_local_copy_that_is_behind_catches_up(cloud, way):
    for machine, steps, start in [("a", 25, 0), ("b", 55, 20), ("a", 70, 50)]:
        cloud.on(machine)
        log = cloud.manager()
        assert train(log, steps, getattr(saves, way)) == start
        cloud.wait_until_sent(log)
        support.crash(log)
    support.assert_everywhere(log.run_dir, expected(70))


def test_what_a_machine_never_sent_is_set_aside_once_the_run_has_gone_on_elsewhere(cloud):
    log = cloud.manager()
    train(log, 10)
    cloud.wait_until_sent(log)
    with warnings.catch_warnings(action="ignore"):
        cloud.gateway.stop()
        log.log_train_data({"loss": -1}, 11)
        log.save_data(9, 90, 0, lambda *_: saves.by_epoch(log, 2, -1))
        support.crash(log)
    cloud.gateway.start()
    cloud.on("second")
    with cloud.manager() as log:
        train(log, 20)
    cloud.on("first")
    with pytest.warns(cl.LoggingWarning, match="never reached") as caught:
        log = cloud.manager().__enter__()
    with log:
        assert train(log, 30) == 20
    support.assert_everywhere(log.run_dir, expected(30))
    aside = re.search(r"now in (.*), which", str(caught[0].message))[1]
    assert support.points(aside)["train/loss"][-1] == (11, -1)


def test_a_launch_that_only_looked_takes_nothing_from_a_disk_that_is_ahead(cloud, cli):
    with cloud.manager("csv") as log:
        train(log, 10)
    log = cloud.manager("csv", stale_secs=600)
    train(log, 35)
    support.crash(log)
    cloud.on("second")
    with cloud.manager("csv") as log:
        assert log.restore_data()[1] == 10
    cloud.on("first")
    cli("sync", cloud.root)
    cloud.on("a laptop")
    assert cli("runs", cloud.root).lines[-1][:3] == ["run", "interrupted", "30"]
    assert [one.get("idle") for one in cloud.head()["attempts"]] == [None, None, True]
    with cloud.manager("csv") as log:
        assert train(log, 40) == 30
    assert points(cloud.address()) == expected(40)


def test_another_run_of_the_same_name_is_never_mixed_in(cloud):
    with cloud.manager() as log:
        log.log({"old": 1}, 1)
    assert list(points(cloud.address())) == ["old"]
    cloud.delete()
    cloud.on("second")
    with cloud.manager() as log:
        train(log, 10)
    cloud.on("first")
    assert points(cloud.address()) == expected(10)
    with pytest.warns(cl.LoggingWarning, match="another run"), cloud.manager() as log:
        train(log, 20)
    support.assert_everywhere(log.run_dir, expected(20))


def test_a_run_that_was_copied_within_the_bucket_becomes_one_of_its_own(cloud):
    with cloud.manager("csv") as log:
        train(log, 10)
    for key in cloud.objects():
        cloud.write(key, cloud.read(key), "copy")
    for steps in (20, 30):
        with cloud.manager("csv", resume=cloud.address("copy")) as log:
            train(log, steps)
    assert cloud.head("copy")["id"] != cloud.head()["id"]
    assert cloud.head("copy")["dir"] == cloud.address("copy")
    assert (points(cloud.address()), points(cloud.address("copy"))) == (expected(10), expected(30))


def test_damage_on_the_local_disk_is_mended_from_the_bucket(cloud):
    with cloud.manager() as log:
        train(log, 20)
    (segment,) = support.segments(log.run_dir)
    segment.write_bytes(segment.read_bytes()[:90] + b"\0" * 50)
    with cloud.manager() as log:
        train(log, 30)
    support.assert_everywhere(log.run_dir, expected(30))


@pytest.mark.parametrize("part", ["segment", "1.json"])
def test_a_damaged_object_is_named(cloud, part):
    with cloud.manager("csv") as log:
        train(log, 10)
    key = next(key for key in cloud.objects() if key.endswith(part))
    cloud.write(key, b"?" + cloud.read(key)[1:])
    cloud.wipe()
    with pytest.raises(cl.LoggingError, match=f"{key} is damaged"):
        cloud.manager("csv").restore_data()


def test_a_fork_needs_neither_its_parent_nor_its_first_machine(cloud):
    with cloud.manager() as log:
        log.log({"picture": cl.Image(np.eye(2))}, 0)
        train_on(log, 1, 30)
    cloud.wipe()
    options = {"fork_from": cloud.address(), "resume_epoch": 2, "run_name": "fork"}
    log = cloud.manager(**options)
    assert train(log, 25) == 20
    cloud.wait_until_sent(log)
    cloud.lose_the_machine(log)
    cloud.delete()
    with cloud.manager(**options) as log:
        assert train(log, 40) == 20
    support.assert_everywhere(log.run_dir, expected(40))
    fork = cl.load_run(cloud.address("fork"))
    assert (fork.parent["path"], len(fork.media)) == (cloud.address(), 1)


def test_forks_go_between_a_disk_and_a_bucket(cloud):
    with support.manager("csv") as first:
        train(first, 10)
    with cloud.manager("csv", fork_from=first.run_dir) as log:
        assert train(log, 20, saves.as_a_directory) == 10
    cloud.wipe()
    with support.manager("csv", fork_from=cloud.address()) as log:
        assert train(log, 30) == 20
    assert log.run_dir.parent == Path("logs").absolute()
    support.assert_everywhere(log.run_dir, expected(30), ["csv"])


def test_a_script_on_another_machine_appends_to_a_live_job_and_to_an_ended_one(cloud):
    job = cloud.manager(*(kinds := ("csv", "tensorboard")))
    train(job, 20)
    cloud.wait_until_sent(job)
    cloud.on("evaluator")
    with cloud.manager(append_to=cloud.address()) as script:
        assert state_in(script.checkpoint_path) == 210
        train_on(job, 21, 30)
        cloud.wait_until_sent(job)
        assert script.restore_data()[1] == 30
        script.log({"score": state_in(script.checkpoint_path)}, 30, "eval")
    saves.until(lambda: (job.run_dir / "csv" / "eval.csv").exists(), 60)
    job.close()
    with cloud.manager(append_to=cloud.address(), resume_epoch=1) as script:
        script.log({"score": state_in(script.checkpoint_path)}, 10, "eval")
    scores = {"eval/score": [(30, 465), (10, 55)]}
    cloud.wipe()
    assert points(cloud.address()) == expected(30) | scores
    with cloud.manager(*kinds) as log:
        train(log, 40)
    support.assert_everywhere(log.run_dir, expected(40) | scores, kinds)


def test_the_jobs_directory_stands_for_its_address(cloud):
    with cloud.manager("csv", cache_dir="my cache") as log:
        train(log, 10)
    assert log.run_dir.is_relative_to(Path("my cache").absolute())
    with support.manager("csv", resume=log.run_dir) as again:
        train(again, 20)
    assert again.run_dir == log.run_dir
    assert points(cloud.address()) == expected(20)


def test_nothing_that_is_stored_has_the_endpoint_or_a_key(cloud):
    with cloud.manager(record_code=True, params={"lr": 1}) as log:
        train(log, 10)
    stored = [cloud.read(key) for key in cloud.objects()]
    stored += [path.read_bytes() for path in cloud.disk.rglob("*") if path.is_file()]
    for secret in (b"dummy-", f":{cloud.gateway.port}".encode()):
        assert not any(secret in data for data in stored)
    assert json.loads(cloud.read("run.json"))["params"] == {"lr": 1}
