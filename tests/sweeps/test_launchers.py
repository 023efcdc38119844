"""Real multiruns of a real Hydra app, under each launcher."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import support
from scipy import stats

import composable_logs as cl

pytestmark = pytest.mark.warm("basics")

BODY = """
with instantiate(cfg.logging) as log:
    done = log.restore_data()[0]
    for epoch in range(done + 1, 5):
        for step in range(10 * epoch - 9, 10 * epoch + 1):
            log.log_train_data({"loss": cfg.lr * step + cfg.seed}, step)
            if step == 25 and cfg.seed == 1 and os.path.exists(cfg.fault):
                raise RuntimeError("the node was lost")
        log.log_test_data({"score": cfg.lr * epoch + cfg.seed**2}, step)
        log.save_data(epoch, step, 0)
"""
CONFIG = """
seed: 0
lr: 0.5
note: none
fault: ${hydra:runtime.cwd}/fault
out_dir: results/${seed}
logging: {train_interval: 1}
"""
SWEEP = ("-m", "seed=0,1,2", "lr=0.25,0.5", "logging.resume=true", "logger=[csv,tensorboard]")
JOBLIB = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")


@pytest.fixture
def app():
    return support.hydra_app(BODY, CONFIG)


def assert_complete():
    sweep = cl.load_sweep("logs")
    assert list(sweep.runs.status) == ["finished"] * 6
    assert list(sweep.runs.last_step) == [40] * 6
    for run in sweep.runs.itertuples():
        expected = {
            "train/loss": [(step, run.lr * step + run.seed) for step in range(1, 41)],
            "test/score": [(10 * epoch, run.lr * epoch + run.seed**2) for epoch in range(1, 5)],
        }
        assert support.points(run.path, "csv") == expected
        assert support.tensorboard_points(Path(run.path, "tensorboard")) == expected
    manifests = [json.loads((run / "run.json").read_text()) for run in support.runs()]
    assert sorted(m["sweep"]["job"] for m in manifests) == list(range(6))
    assert len({m["sweep"]["id"] for m in manifests}) == 1
    summary = sweep.summary("test/score")
    assert list(summary.columns) == ["lr", "n", "mean", "std", "ci_low", "ci_high"]
    assert list(summary.lr) == [0.25, 0.5]
    for row in summary.itertuples():
        scores = [row.lr * 4 + seed**2 for seed in range(3)]
        interval = stats.t.interval(0.95, 2, loc=np.mean(scores), scale=stats.sem(scores))
        assert (row.n, row.ci_low, row.ci_high) == pytest.approx((3, *interval), rel=1e-12)


def test_a_joblib_sweep_with_failed_jobs_carries_on(app):
    Path("fault").touch()
    done = support.python(app, *SWEEP, *JOBLIB, check=False)
    assert done.returncode and "the node was lost" in done.stderr
    before = cl.load_sweep("logs")
    assert before.runs.status.value_counts().to_dict() == {"finished": 4, "failed": 2}
    with pytest.warns(cl.LoggingWarning, match="2 of 6 runs are unfinished.*2 failed"):
        assert list(before.summary("test/score").n) == [2, 2]
    finished = before.runs.path[before.runs.status == "finished"]
    files = {path: support.snapshot(path) for path in finished}

    Path("fault").unlink()
    support.python(app, *SWEEP, *JOBLIB)
    assert_complete()
    assert {path: support.snapshot(path) for path in finished} == files


def test_basic_launcher(app):
    support.python(app, *SWEEP, "hydra.job.chdir=true")
    assert_complete()


def test_submitit_launcher(app):
    support.python(app, *SWEEP, "hydra/launcher=submitit_local")
    assert_complete()


def test_submitits_local_tasks_are_ranks_once_they_have_exported_torchs_variables():
    export = "import submitit; submitit.helpers.TorchDistributedEnvironment().export()"
    app = support.hydra_app(export + BODY, CONFIG)
    tasks = ("hydra/launcher=submitit_local", "hydra.launcher.tasks_per_node=2")
    support.python(app, "-m", "seed=0,2", "logging.ranks=all", *tasks)
    assert sorted(cl.load_sweep("logs").runs.seed) == [0, 2]
    assert all((run / "rank1/csv/train.csv").is_file() for run in support.runs())


def test_a_job_that_submitit_requeues_carries_on():
    preempt = "os.remove(cfg.fault); os.kill(os.getpid(), signal.SIGUSR2); time.sleep(60)"
    app = support.hydra_app(
        BODY.replace('raise RuntimeError("the node was lost")', preempt), CONFIG
    )
    Path("fault").touch()
    support.python(app, "-m", "seed=1", "preset=cluster", "hydra/launcher=submitit_local")
    run = support.only_run()
    first, second = json.loads((run / "run.json").read_text())["attempts"]
    assert first["status"] != "finished"
    assert (second["status"], second["restored"]["epoch"]) == ("finished", 2)
    assert [step for step, _ in support.points(run)["train/loss"]] == list(range(1, 41))


def test_ray_launcher(app):
    # Left to itself, Ray binds the outward address and asks the clouds' metadata services which
    # of them it runs on. It skips the asking when the home directory has a cluster config.
    home = support.write("home/ray_bootstrap_config.yaml", "{}").parent
    env = {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    init = "hydra.launcher.ray.init"
    options = [f"{init}.address=local", f"+{init}.include_dashboard=false", f"+{init}.num_cpus=2"]
    options.append(f"+{init}.resources={{TPU:0}}")  # on finding one it asks a metadata service
    with tempfile.TemporaryDirectory() as short:  # its sockets' paths must fit in 107 bytes
        support.python(app, *SWEEP, "hydra/launcher=ray", *options, env=env | {"RAY_TMPDIR": short})
    assert_complete()


def test_jobs_in_one_process_share_nothing_whatever_their_overrides_hold():
    notes = ["../../up", "a b/c", "損失", "x" * 300, "a-b-c"]
    body = """
    log = instantiate(cfg.logging)  # never closed
    log.log({f"only_{len(cfg.note)}": 1}, 0)
    log.log_train_data({"length": len(cfg.note)}, 999)
    """
    quoted = ",".join(f"'{note}'" for note in notes)
    support.python(support.hydra_app(body, "note: none"), "-m", f"note={quoted}", "logger=[csv]")
    sweep = cl.load_sweep("logs")
    assert sorted(sweep.runs.note) == sorted(notes)
    assert set(sweep.runs.status) == {"finished"}
    for run in sweep.runs.itertuples():
        assert Path(run.path).parent == Path("logs").absolute()
        size = len(run.note)
        assert support.points(run.path) == {f"only_{size}": [(0, 1)], "train/length": [(999, size)]}
        assert run.note in json.loads(Path(run.path, "run.json").read_text())["overrides"][0]
