"""Runs that format 1's release wrote until SIGKILL. Never write these fixtures again: add another.

Each was made by its loop here. Past the mark that a resume goes back to, `LOST` was added to every
value, so a record that should have been set aside cannot pass for one that was logged again.
"""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import support
from services.servers import mlflow_points, mlflow_runs, wandb_points, wandb_runs

import composable_logs as cl

pytestmark = pytest.mark.warm("basics")

FIXTURES = Path(__file__).parent.parent / "fixtures"
PARAMS = {"lr": 0.1}
LOST = 120


def copy(name):
    return Path(shutil.copytree(FIXTURES / f"format-1-{name}", "logs/run_old")).absolute()


def manager(children, **options):
    settings = {"train_interval": 1, "params": PARAMS, "resume": True}
    return cl.LoggerManager(children, **settings | options)


def span(first, last):
    return range(first, last + 1)


def shifted(step, after, shift=LOST):
    return step + (shift if step > after else 0)


def save(log, epoch, step):
    log.save_data(epoch, step, 2 * step, lambda *_: log.run_dir / f"{epoch}.pt")


def assert_restores(log, run, epoch, step):
    assert log.restore_data() == (epoch, step, 2 * step)
    assert (log.run_dir, log.checkpoint_path) == (run, str(run / f"{epoch}.pt"))


def assert_points(run, expected):
    """`expected` has the points of each source, and under None those of the default."""
    for source, points in expected.items():
        assert support.points(run, source) == points, source
    if "tensorboard" in expected:
        assert support.tensorboard_points(run / "tensorboard") == expected["tensorboard"]


@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("ranks", ["csv", "tensorboard"]),
        ("services", ["csv", "mlflow", "wandb"]),
        ("rewound", ["csv", "jsonl", "pandas", "tensorboard", "file"]),
        ("media", ["csv", "tensorboard"]),
        ("window", ["csv", "tensorboard"]),
    ],
)
def test_loading_changes_no_byte(name, sources):
    run = copy(name)
    before = support.snapshot(run), (run / "run.json").read_bytes()
    for source in (None, *sources):
        loaded = cl.load_run(run, source)
        assert (loaded.status, loaded.params) == ("interrupted", PARAMS)
        assert not loaded.metrics.empty
        assert loaded.media.empty == (name != "media")
    assert (support.snapshot(run), (run / "run.json").read_bytes()) == before


# Ranks. Both marked steps 3 and 6. Rank 1 died after step 8; rank 0 marked 9 and died after 10.

RANK_JOB = """
import os, time
from pathlib import Path

import composable_logs as cl

rank = int(os.environ["RANK"])
children = {"csv": cl.CsvLogger(), "tensorboard": cl.TensorboardLogger()}
with cl.LoggerManager(
    children, train_interval=1, params={"lr": 0.1}, ranks="all", resume=True
) as log:
    counters = log.restore_data()
    print(counters, log.run_dir, log.checkpoint_path)
    Path(f"ready{rank}").touch()
    deadline = time.monotonic() + 120
    while not Path(f"ready{1 - rank}").exists():  # a process group's barrier
        assert time.monotonic() < deadline
        time.sleep(0.05)
    for step in range(counters[1] + 1, 13):
        log.log_train_data({"r": 1000 * rank + step}, step)
        if step % 3 == 0:
            log.save_data(step // 3, step, 2 * step, lambda e, *_: log.run_dir / f"{e}.pt")
            log.log_test_data({"score": 1000 * rank + step}, step)
"""


def assert_ranks(run, last_steps, after):
    for rank, directory in enumerate([run, run / "rank1"]):
        train = [(s, 1000 * rank + shifted(s, after)) for s in span(1, last_steps[rank])]
        expected = {"train/r": train, "test/score": train[2::3]}
        assert support.tensorboard_points(directory / "tensorboard") == expected
        for source in (None, "csv", "tensorboard"):
            metrics, found = cl.load_run(run, source).metrics, {}
            assert set(metrics["rank"]) == {0, 1}
            for row in metrics[metrics["rank"] == rank].itertuples():
                found.setdefault(f"{row.scope}/{row.name}", []).append((row.step, row.value))
            assert found == expected, (rank, source)


def test_ranks_load():
    assert_ranks(copy("ranks"), (10, 8), after=6)


def test_ranks_resume_at_the_mark_that_both_hold():
    run, job = copy("ranks"), support.write("job.py", RANK_JOB)

    def launch(rank):
        return support.python(job, env={"RANK": str(rank), "WORLD_SIZE": "2"}).stdout

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(launch, (0, 1))) == [f"(2, 6, 12) {run} {run / '2.pt'}\n"] * 2
    assert_ranks(run, (12, 12), after=12)
    assert cl.load_run(run).status == "finished"


# Services. Marks at steps 3 and 6, killed after 8. Neither service had been sent anything.


@pytest.fixture
def services(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    return copy("services")


def services_children():
    return {
        "csv": cl.CsvLogger(),
        "mlflow": cl.MlflowLogger(close_timeout=300),
        "wandb": cl.WandbLogger(mode="offline", close_timeout=300),
    }


def services_loop(log, steps, shift=0):
    for step in steps:
        log.log_train_data({"r": step + shift}, step)
        log.log({"loss": -(step + shift)}, step)
        if step % 3 == 0:
            save(log, step // 3, step)
            log.log_test_data({"score": step + shift}, step)


def services_points(last, after):
    train = [(step, shifted(step, after)) for step in span(1, last)]
    return {"train/r": train, "loss": [(s, -v) for s, v in train], "test/score": train[2::3]}


def assert_delivered(run, expected, status):
    from mlflow import MlflowClient

    assert_points(run, dict.fromkeys([None, "csv", "mlflow", "wandb"], expected))
    client = MlflowClient(f"sqlite:///{run.parent / 'mlflow.db'}")
    (remote,) = mlflow_runs(client, "run")
    assert mlflow_points(client, remote) == expected
    assert (remote.info.status, remote.data.params) == (status, {"lr": "0.1"})
    (remote,) = wandb_runs(run).values()
    axes = {"train/r": "train/env_step", "loss": "step", "test/score": "test/env_step"}
    assert {key: wandb_points(remote, key, axis) for key, axis in axes.items()} == expected


def test_services_load(services):
    assert_points(services, dict.fromkeys([None, "csv", "mlflow", "wandb"], services_points(8, 6)))


@pytest.mark.warm("services", nested=True)
def test_sync_finishes_the_spools_and_doubles_nothing(services):
    for _ in range(2):
        support.python("-m", "composable_logs.cli", "sync", "logs")
        assert_delivered(services, services_points(8, after=6), "KILLED")


@pytest.mark.warm("services")
def test_a_resume_delivers_each_surviving_point_once(services):
    with manager(services_children()) as log:
        assert_restores(log, services, 2, 6)
        services_loop(log, span(7, 12))
    assert_delivered(services, services_points(12, after=12), "FINISHED")


# Rewound. Marks at steps 2 and 4, killed after 5; resumed, a mark at 6, killed after 7.

#: The step that `log()` is given at each step of the loop.
ZIGZAG = dict(enumerate([0, 1, 2, 2, 1, 3, 0, 4, 2, 2, 1, 5], start=1))


def rewound_children():
    return {
        "csv": cl.CsvLogger(train_interval=3),
        "jsonl": cl.JsonlLogger(exclude=["train/x"]),
        "pandas": cl.PandasLogger(),
        "tensorboard": cl.TensorboardLogger(),
        "file": cl.FileLogger(),
    }


def rewound_loop(log, steps, shift=0):
    for step in steps:
        log.log_train_data({"r": step + shift, "x": -(step + shift)}, step)
        log.log({"z": step + shift}, ZIGZAG[step])
        if step % 2 == 0:
            save(log, step // 2, step)
            if step > 2:  # the first mark has no late record
                log.log_test_data({"score": step + shift}, step)


def rewound_points(last, after, shift=LOST):
    train = [(step, shifted(step, after, shift)) for step in span(1, last)]
    full = {
        "train/r": train,
        "train/x": [(step, -value) for step, value in train],
        "z": [(ZIGZAG[step], value) for step, value in train],
        "test/score": train[3::2],
    }
    return {
        **dict.fromkeys([None, "pandas", "tensorboard", "file"], full),
        "csv": full | {name: full[name][1::3] for name in ("train/r", "train/x")},
        "jsonl": {name: points for name, points in full.items() if name != "train/x"},
    }


def test_rewound_loads():
    assert_points(copy("rewound"), rewound_points(7, after=6))


def test_rewound_resumes():
    run = copy("rewound")
    with manager(rewound_children()) as log:
        assert_restores(log, run, 3, 6)
        rewound_loop(log, span(7, 12))
    assert_points(run, rewound_points(12, after=12))


@pytest.mark.parametrize("epoch", [1, 2])
def test_rewound_resumes_at_an_older_mark(epoch):
    run, step = copy("rewound"), 2 * epoch
    with manager(rewound_children(), resume_epoch=epoch) as log:
        assert_restores(log, run, epoch, step)
        rewound_loop(log, span(step + 1, 12), shift=1000)
    assert_points(run, rewound_points(12, after=step, shift=1000))


@pytest.mark.parametrize("backend", ["CsvLogger", "JsonlLogger", "TensorboardLogger"])
def test_a_backend_that_is_added_to_rewound_is_filled(backend):
    run = copy("rewound")
    with manager({**rewound_children(), "added": getattr(cl, backend)()}) as log:
        assert_restores(log, run, 3, 6)
        rewound_loop(log, span(7, 12))
    expected = rewound_points(12, after=12)
    assert_points(run, expected | {"added": expected[None]})


# Media. A mark at step 2 with late media, killed after step 3.


def media_children():
    return {"csv": cl.CsvLogger(), "tensorboard": cl.TensorboardLogger()}


def media_record(value):
    return {
        "r": value,
        "note": cl.Text(f'é, "{value}"\nend'),
        "picture": cl.Image(np.array([[0, value], [value, 255]], np.uint8)),
        "weights": cl.Histogram([value, value, value + 4, value + 4], bins=2),
    }


def media_loop(log, steps, shift=0):
    for step in steps:
        log.log(media_record(step + shift), step, scope="sample")
        if step % 2 == 0:
            save(log, step // 2, step)
            log.log_test_data(media_record(step + shift), step)


def media(run, source):
    """`{series name: [(step, content), ...]}`, with each PNG decoded by Pillow."""
    found = {}
    for row in cl.load_run(run, source).media.itertuples():
        content = row.value
        if isinstance(content, cl.Image):
            content = np.asarray(PIL.Image.open(io.BytesIO(content.png)).convert("L")).tolist()
        elif isinstance(content, cl.Histogram):
            content = tuple(content.distribution)
        found.setdefault(f"{row.scope}/{row.name}", []).append((row.step, content))
    return found


def assert_media(run, last, after):
    sample = [(step, shifted(step, after)) for step in span(1, last)]
    numbers, texts, others = {}, {}, {}
    for scope, points in {"sample": sample, "test": sample[1::2]}.items():
        numbers[f"{scope}/r"] = points
        texts[f"{scope}/note"] = [(s, f'é, "{v}"\nend') for s, v in points]
        others[f"{scope}/picture"] = [(s, [[0, v], [v, 255]]) for s, v in points]
        # Edges, counts, min, max, mean and standard deviation.
        others[f"{scope}/weights"] = [
            (s, ((v, v + 2, v + 4), (2, 2), v, v + 4, v + 2, 2)) for s, v in points
        ]
    assert_points(run, dict.fromkeys([None, "csv", "tensorboard"], numbers))
    assert media(run, "csv") == texts
    assert media(run, "tensorboard") == texts | others
    assert media(run, None) == texts | others


def test_media_load():
    assert_media(copy("media"), 3, after=2)


@pytest.mark.filterwarnings("ignore:.*like csv, cannot hold")
def test_media_resume():
    run = copy("media")
    with manager(media_children()) as log:
        assert_restores(log, run, 1, 2)
        media_loop(log, span(3, 5))
    assert_media(run, 5, after=5)


# Window. A mark at step 9, inside a window of every series, killed after step 13.

#: Multiples of 60, so that every mean is whole. Step 9 has the greatest value of its windows.
RAW = dict(enumerate([60 * n for n in (3, 1, 4, 1, 5, 2, 6, 5, 9, 3, 5, 8, 2, 7, 1, 4, 3, 2)], 1))


def window_children():
    reduce = {"*/a": "max", "*": "sum"}
    return {
        "csv": cl.CsvLogger(train_interval=4, interval=3, reduce="mean"),
        "tensorboard": cl.TensorboardLogger(train_interval=6, interval=5, reduce=reduce),
    }


def window_loop(log, steps, shift=0):
    for step in steps:
        value = RAW[step] + shift
        log.log_train_data({"a": value, "b": -value}, step)
        log.log({"a": 2 * value, "b": -2 * value}, step)
        if step == 9:
            save(log, 1, step)


def window_points(ends, after):
    """`ends` has, for each child, the last steps of its `train` windows and of its `log()` ones."""
    rules = {"csv": (np.mean, np.mean), "tensorboard": (max, sum)}
    expected = {child: {} for child in ends}
    for child, (of_a, of_b) in rules.items():
        for prefix, factor, steps in zip(("train/", ""), (1, 2), ends[child], strict=True):
            for start, end in zip([0, *steps], steps, strict=False):
                raw = [factor * (RAW[s] + LOST * (s > after)) for s in span(start + 1, end)]
                expected[child].setdefault(f"{prefix}a", []).append((end, of_a(raw)))
                expected[child].setdefault(f"{prefix}b", []).append((end, -of_b(raw)))
    return expected | {None: expected["csv"]}


def test_windows_load():
    ends = {"csv": ([3, 7, 11], [1, 4, 7, 10, 13]), "tensorboard": ([5, 11], [1, 6, 11])}
    assert_points(copy("window"), window_points(ends, after=9))


def test_open_windows_resume():
    run = copy("window")
    with manager(window_children()) as log:
        assert_restores(log, run, 1, 9)
        window_loop(log, span(10, 18))
    ends = {
        "csv": ([3, 7, 11, 15, 18], [1, 4, 7, 10, 13, 16, 18]),
        "tensorboard": ([5, 11, 17, 18], [1, 6, 11, 16, 18]),
    }
    assert_points(run, window_points(ends, after=18))
