import json
import shutil
import textwrap

import numpy as np
import pandas as pd
import pytest
import support

import composable_logs as cl
from composable_logs.formats.metric_files import GRADIENT_SCOPE
from composable_logs.loggers.file_store import FileStore

pytestmark = [pytest.mark.warm("basics"), pytest.mark.filterwarnings("ignore:.*cannot hold")]
IMAGE = cl.Image(np.eye(4))


def train(*kinds, steps=range(1, 11), shift=0.0, media=False, status="finished", **options):
    """A checkpoint at each multiple of 5."""
    log = support.manager(*kinds, resume=True, params={"lr": 0.1}, **options)
    log.restore_data()
    for step in steps:
        log.log_train_data({"loss": step / 3 + shift}, step)
        log.log({"lr": step}, step)
        if media and step == 2:
            log.log({"view": IMAGE, "spread": cl.Histogram([1, 2, 3]), "note": "hello"}, step)
        if step % 5 == 0:
            log.save_data(step // 5, step, 0)
    log.close(status)
    return log.run_dir


def assert_alike(run, kind, source="csv"):
    copy, original = support.points(run, kind), support.points(run, source)
    assert copy.keys() == original.keys()
    for name in original:
        np.testing.assert_allclose(copy[name], original[name], rtol=1e-6)


@pytest.mark.parametrize("kind", ["tensorboard", "jsonl", "pandas", "file"])
def test_twice_doubles_nothing_also_after_the_run_has_grown(cli, kind):
    run = train("csv")
    assert "Wrote 20 records from journal" in cli("replay", run, "--to", kind).out
    assert_alike(run, kind)
    files = support.snapshot(run)
    assert "Nothing to write" in cli("replay", run, "--to", kind).out
    assert support.snapshot(run) == files
    train("csv", steps=range(11, 14))
    assert "Wrote 6 records" in cli("replay", run, "--to", kind).out
    assert_alike(run, kind)
    assert not list(run.rglob("*.rewound"))
    assert cl.load_run(run).source == "csv"


def test_wall_times_media_and_params_reach_tensorboard(cli):
    run = train("jsonl", media=True)
    for _ in range(2):
        cli("replay", run, "--to", "tensorboard")
    events, points = support.accumulator(run / "tensorboard"), cl.load_run(run).metrics
    times = list(points.wall_time[points.name == "loss"])
    assert [event.wall_time for event in events.Scalars("train/loss")] == times
    assert [event.encoded_image_string for event in events.Images("view")] == [IMAGE.png]
    assert [event.histogram_value.num for event in events.Histograms("spread")] == [3]
    assert b"lr" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert not list(run.rglob("*.rewound"))


def test_media_come_from_the_sibling_that_holds_them(cli):
    run = train("csv", "tensorboard", media=True)
    cli("replay", run, "--to", "jsonl")
    assert sorted(cl.load_run(run, "jsonl").media.name) == ["note", "spread", "view"]
    assert_alike(run, "jsonl")


def test_a_run_that_was_rewound_is_written_anew(cli):
    run = train("csv", steps=range(1, 9), status="failed")
    cli("replay", run, "--to", "tensorboard")
    train("csv", steps=range(6, 11), shift=100)
    assert "set aside" in cli("replay", run, "--to", "tensorboard").out
    assert_alike(run, "tensorboard")
    assert list((run / "tensorboard").rglob("*.rewound"))


def test_a_backend_that_the_run_wrote_itself_is_left_alone_if_whole(cli):
    run = train("csv", "tensorboard", media=True)
    files = support.snapshot(run)
    for kind in ("tensorboard", "csv"):
        assert "Nothing to write" in cli("replay", run, "--to", kind).out
    assert support.snapshot(run) == files


def test_a_thinned_backend_is_filled_and_keeps_its_own_media(cli):
    children = {"csv": cl.CsvLogger(), "tensorboard": cl.TensorboardLogger(train_interval=4)}
    with cl.LoggerManager(children, train_interval=1) as log:
        for step in range(10):
            log.log_train_data({"loss": step}, step)
        log.log({"view": IMAGE}, 0)
    cli("replay", log.run_dir, "--to", "tensorboard")
    assert_alike(log.run_dir, "tensorboard")
    assert list(cl.load_run(log.run_dir, "tensorboard").media.value) == [IMAGE]


@pytest.mark.parametrize("kind", ["tensorboard", "pandas"])
@pytest.mark.parametrize("was_there", [False, True])
def test_a_later_resume_is_exact_in_the_replayed_backend(cli, kind, was_there):
    run = train("csv", *[kind] * was_there, steps=range(1, 9), status="failed")
    # Thinned, its rows are no longer where the checkpoint's mark had them.
    cli("replay", run, "--to", kind, f"logger.{kind}.interval=3")
    train("csv", kind, steps=range(6, 11), shift=100)
    assert_alike(run, kind)


def test_overrides_thin_filter_and_move_it(cli):
    run = train("csv")
    options = ["interval=4", "reduce=mean", "exclude=[train/*]", "root_dir=boards"]
    cli("replay", run, "--to", "tensorboard", *(f"logger.tensorboard.{o}" for o in options))
    expected = {"lr": [(1, 1), (5, 3.5), (9, 7.5), (10, 10)]}
    assert support.tensorboard_points(f"boards/{run.name}") == expected
    assert support.points(run, "tensorboard") == expected


def test_steps_out_of_order_and_odd_values_are_all_written_once(cli):
    with support.manager("jsonl") as log:
        for step, value in [(5, np.nan), (3, 1e300), (3, 2**70), (-1, -np.inf)]:
            log.write("train/env_step", step, {"loss": value})
    for kind in ("csv", "tensorboard"):
        cli("replay", log.run_dir, "--to", kind)
        assert "Nothing to write" in cli("replay", log.run_dir, "--to", kind).out
    pd.testing.assert_frame_equal(*(cl.load_run(log.run_dir, k).metrics for k in ("csv", "jsonl")))


def test_gradients_in_d3rlpys_layout_are_not_doubled(cli):
    with support.manager("jsonl", exclude_arrays=False) as log:
        log.log({"weight": np.arange(5.0)}, 1, scope=GRADIENT_SCOPE)
    for _ in range(2):
        cli("replay", log.run_dir, "--to", "file")
    assert len(pd.read_csv(log.run_dir / "file/weight_grad.csv")) == 1


def test_a_replay_that_was_cut_short_carries_on(cli, monkeypatch):
    run, append = train("csv", steps=range(1, 200)), FileStore.append

    def fills_the_disk(store, records):
        if store.position():
            raise OSError("No space left on device")
        append(store, records)

    with monkeypatch.context() as patch:
        patch.setattr(FileStore, "append", fills_the_disk)
        patch.setattr(FileStore, "batch_size", 256)
        assert "No space left" in cli("replay", run, "--to", "tensorboard", code=1).err
    cli("replay", run, "--to", "tensorboard")
    assert_alike(run, "tensorboard")


def test_each_rank_is_replayed(cli):
    run = train("csv")
    with cl.CsvLogger(run / "rank1/csv") as other:
        other.log({"lr": 99}, 1)
    cli("replay", run, "--to", "tensorboard")
    assert support.tensorboard_points(run / "rank1/tensorboard") == {"lr": [(1, 99)]}
    assert len(support.tensorboard_points(run / "tensorboard")["lr"]) == 10


def test_a_lost_backend_comes_back_from_another_source(cli):
    run = train("csv", "file")
    shutil.rmtree(run / "csv")
    cli("replay", run, "--to", "csv", "--source", "file")
    assert_alike(run, "csv", "file")


def test_a_teams_own_store(cli, monkeypatch):
    support.write("ours.py", "import composable_logs as cl\nclass Ours(cl.JsonlLogger): kind = 'x'")
    support.write("team/logger/ours.yaml", "ours: {_target_: ours.Ours}")
    monkeypatch.syspath_prepend(".")
    run = train("csv")
    for _ in range(2):
        cli("replay", run, "--to", "ours", "-cd", "team")
    assert len((run / "ours/records.jsonl").read_text().splitlines()) == 20


@pytest.mark.warm("services", nested=True)
def test_mlflow_gets_each_point_once(cli):
    run = train("csv")
    for _ in range(2):
        cli("replay", run, "--to", "mlflow")
    script = """
    import json, mlflow
    client = mlflow.MlflowClient("sqlite:///logs/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("run").experiment_id])
    steps = [point.step for point in client.get_metric_history(run.info.run_id, "train/loss")]
    print(json.dumps([run.info.status, run.data.params, sorted(steps)]))
    """
    answer = support.python("-c", textwrap.dedent(script)).stdout.splitlines()[-1]
    assert json.loads(answer) == ["FINISHED", {"lr": "0.1"}, list(range(1, 11))]


def test_refusals_change_nothing(cli):
    log = support.manager("csv")
    log.log({"a": 1}, 0)
    run = log.run_dir
    assert "still being written" in cli("replay", run, "--to", "jsonl", code=1).err
    log.close()
    shutil.rmtree(run / "journal")
    (run / "csv/broken.csv").write_text("step,wall_time,a\n1,0,?\n")
    files, manifest = support.snapshot(run), (run / "run.json").read_text()
    for arguments, message in [
        (["tensorbord"], "Did you mean tensorboard?"),
        (["console"], "cannot be read back"),
        (["jsonl", "--source", "cvs"], "Did you mean csv?"),
        (["jsonl", "+logger.jsonl.intervall=1"], "Did you mean logger.jsonl.interval"),
        (["jsonl", "logger=[csv,jsonl]"], "one backend"),
        (["jsonl"], "broken.csv, row 2"),
    ]:
        assert message in cli("replay", run, "--to", *arguments, code=1).err
    assert (support.snapshot(run), (run / "run.json").read_text()) == (files, manifest)
