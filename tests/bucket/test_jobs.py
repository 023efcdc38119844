"""Real processes, on nodes that share nothing but the bucket."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
import support
from bucket.cloud import expected, points, until
from cluster.conftest import start  # noqa: F401

import composable_logs as cl

pytestmark = pytest.mark.warm("basics")

JOB = f"""
    import json, os, sys, nodes
    sys.path.insert(0, {str(support.ROOT / "tests")!r})
    import support
    from bucket import cloud

    def save(log, epoch, state):
        rank = os.environ.get("RANK", "0")
        name = f"{{epoch}}-{{rank if 'OWN_FILES' in os.environ else 0}}"
        if rank == "0" or "OWN_FILES" in os.environ:
            (log.run_dir / "checkpoints" / f"{{epoch - 2}}-{{rank}}.json").unlink(missing_ok=True)
            return cloud.by_epoch(log, name, state)
        return log.run_dir / "checkpoints" / f"{{name}}.json"

    options = {{"resume": True, "flush_secs": 0.1, "run_name": "run", "stale_secs": 3}}
    with support.manager("csv", **options | json.loads(sys.argv[1])) as log:
        print("from", cloud.train(log, first := int(sys.argv[2]), save))
        nodes.wait_for(os.environ.get("WAIT", "."))
        if "IN_TURN" in os.environ and os.environ["RANK"] != "0":
            nodes.wait_for("trained")
        cloud.train_on(log, first + 1, int(os.environ.get("THEN", 0)), save)
        open("trained", "w").close()
"""
TORCH = {"WORLD_SIZE": 2, "MASTER_ADDR": "node0", "MASTER_PORT": 29500}


@pytest.fixture
def job(cloud, start):  # noqa: F811
    script = support.write("job.py", JOB)

    def job(node, steps, options=None, **env):
        options = json.dumps({"root_dir": cloud.root, **(options or {})})
        disk = cloud.disk / node
        return start(script, options, steps, shell=False, NODE=node, XDG_CACHE_HOME=disk, **env)

    return job


def wait_for_step(cloud, step, key="run.json"):
    until(
        lambda: (
            key in cloud.objects()
            and json.loads(cloud.read(key))["bucket"]["marked"][1:2] == [step]
        )
    )


def test_a_live_job_takes_no_second_writer_and_a_dead_one_is_waited_for(cloud, job):
    first = job("a", 25, WAIT="never")
    wait_for_step(cloud, 20)
    assert cl.load_run(cloud.address()).status == "running"
    assert "is in use: a live process" in job("b", 40).end(1)
    first.kill()
    assert "from 20" in job("b", 40).end()
    before, after = cloud.head()["attempts"]
    assert before["status"] == "interrupted" and after["started"] > before["alive"] + 2.5
    assert points(cloud.address()) == expected(40)


def test_of_jobs_that_start_together_one_goes_on(cloud, job):
    job("a", 10).end()
    rivals = [job(node, 20, WAIT="go") for node in "bcd"]
    until(lambda: sum(one.poll() is not None for one in rivals) == 2)
    Path("go").touch()
    assert sorted(one.wait(120) for one in rivals) == [0, 1, 1]
    assert len(cloud.head()["attempts"]) == 2
    assert points(cloud.address()) == expected(20)


def test_a_job_that_was_taken_for_dead_changes_nothing_when_it_comes_back(cloud, job):
    first = job("a", 25, WAIT="go", THEN=90)
    wait_for_step(cloud, 20)
    first.send_signal(signal.SIGSTOP)
    job("b", 40).end()
    before = {key: cloud.read(key) for key in cloud.objects()}
    Path("go").touch()
    first.send_signal(signal.SIGCONT)
    assert "was taken over by another process" in first.end(1)
    assert {key: cloud.read(key) for key in before} == before
    assert points(cloud.address()) == expected(40)


def test_sigterm_sends_everything_and_lets_the_next_job_in_at_once(cloud, job):
    first = job("a", 25, {"stale_secs": 3600}, WAIT="never")
    first.until("from")
    first.terminate()
    first.end(-signal.SIGTERM)
    assert cl.load_run(cloud.address()).status == "interrupted"
    assert points(cloud.address()) == expected(25)
    assert "from 20" in job("b", 30).end()


@pytest.mark.parametrize(
    ("ranks", "nodes", "env"),
    [("zero", "ab", {}), ("all", "aa", {}), ("all", "ab", {}), ("all", "ab", {"OWN_FILES": 1})],
)
def test_ranks_are_lost_and_go_on_elsewhere(cloud, job, ranks, nodes, env):
    def launch(steps, suffix, **more):
        more |= TORCH | env
        return [
            job(n + suffix, steps, {"ranks": ranks}, RANK=r, **more) for r, n in enumerate(nodes)
        ]

    first = launch(25, "1", WAIT="never")
    for key in ["run.json", "rank1.json"][: 1 + (ranks == "all")]:
        wait_for_step(cloud, 20, key)
    for process in first:
        process.until("from")
    for process in first:
        process.kill()
    # On a shared disk, a rank that is ahead of rank 0's mark would send rank 0's file as its own.
    second = launch(20, "2", WAIT="go", THEN=40, **{"IN_TURN": 1} if nodes == "aa" else {})
    assert [process.until("from") for process in second] == ["20", "20"]
    Path("go").touch()
    for process in second:
        process.end()
    metrics = cl.load_run(cloud.address()).metrics
    for rank in range(1 + (ranks == "all")):
        own = metrics[metrics["rank"] == rank] if ranks == "all" else metrics
        assert list(zip(own.step, own.value, strict=True)) == expected(40)["train/loss"]
    assert any(key.endswith("/4-1.json") for key in cloud.objects()) == bool(env)
    assert sum(key.endswith("/4-0.json") for key in cloud.objects()) == 1


def test_a_rank_does_not_join_the_lost_attempt_while_rank_0_is_fetching(cloud, job):
    first = job("a", 25, WAIT="never", RANK=0, **TORCH)
    wait_for_step(cloud, 20)
    first.kill()

    def fetch_slowly(request):
        if request.method == "GET" and request.path.endswith(".segment"):
            time.sleep(4)

    cloud.gateway.fault = fetch_slowly
    second = [job(node, 20, WAIT="never", RANK=rank, **TORCH) for rank, node in enumerate("bc")]
    assert [process.until("from") for process in second] == ["20", "20"]


def test_rank_0_keeps_the_checkpoint_that_a_slower_rank_has_reached(cloud, job):
    zero = job("a", 10, {"ranks": "all"}, RANK=0, WAIT="go", THEN=50, **TORCH)
    one = job("b", 10, {"ranks": "all"}, RANK=1, WAIT="never", **TORCH)
    wait_for_step(cloud, 10, "rank1.json")
    one.kill()
    Path("go").touch()
    zero.end()
    again = [job("c", 20, {"ranks": "all"}, RANK=rank, WAIT="end", **TORCH) for rank in (0, 1)]
    assert [process.until("from") for process in again] == ["10", "10"]


SWEEP = """
log = instantiate(cfg.logging)
done = log.restore_data()[0]
state = float(open(log.checkpoint_path).read()) if done else cfg.seed
for epoch in range(done + 1, 7):
    state = 0.9 * state + cfg.lr * epoch
    log.log_test_data({"score": state}, epoch)
    (path := log.run_dir / "model.txt").write_text(repr(state))
    log.save_data(epoch, epoch, 0, lambda *_: path)
    while epoch == 3 and cfg.lr == 2 and "HANG" in os.environ:
        time.sleep(1)
"""


def test_a_joblib_sweep_is_killed_wiped_and_launched_again(cloud, start, cli):  # noqa: F811
    cloud.on("script")
    app = support.hydra_app(SWEEP, "seed: 0\nlr: 1\n")
    sweep = [app, "-m", "lr=1,2,3", "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    sweep += ["logging.resume=true", "logging.stale_secs=3", "logging.timestamp=none"]
    start(*sweep, f"logging.root_dir={(unbroken := app.parent / 'unbroken')}").end()
    cloud.on("cloud")
    killed = start(*sweep, f"logging.root_dir={cloud.root}", HANG=1, NODE="a")
    for name in ("app_lr-2_seed-0", "app_lr-2_seed-1"):
        until(
            lambda n=name: (
                "run.json" in cloud.objects(n) and cloud.head(n)["bucket"]["marked"][:1] == [3]
            )
        )
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()
    cloud.wipe()
    start(*sweep, f"logging.root_dir={cloud.root}").end()
    cloud.wipe()
    table = cli("compare", cloud.root, "-m", "test/score", "-f", "csv").out
    assert table == cli("compare", unbroken, "-m", "test/score", "-f", "csv").out
    assert len(table.splitlines()) == 4
    assert [one["restored"]["epoch"] for one in cloud.head("app_lr-2_seed-1")["attempts"][1:]] == [
        3
    ]
    ours, theirs = (cl.load_sweep(root).series("test/score") for root in (cloud.root, unbroken))
    assert ours.drop(columns="wall_time").equals(theirs.drop(columns="wall_time"))
