from pathlib import Path

import d3rlpy
import gymnasium as gym
import matplotlib.pyplot as plt
import pytest
import support
from click.testing import CliRunner
from d3rlpy.cli import cli
from d3rlpy.constants import LoggingStrategy
from d3rlpy.logging import CombineAdapterFactory, FileAdapterFactory

import composable_logs as cl
from composable_logs.integrations.d3rlpy import restore

BY_STEPS = {"logging_strategy": LoggingStrategy.STEPS, "logging_steps": 4}
CASES = {
    "fit": (False, {}),
    "fit by steps": (False, BY_STEPS),
    "online": (True, {}),
    "online by steps": (True, BY_STEPS),
    "online with warm-up": (True, {"update_start_step": 15}),
}


@pytest.fixture(scope="module")
def dataset():
    policy = d3rlpy.algos.DiscreteRandomPolicyConfig().create()
    return policy.collect(gym.make("CartPole-v1"), n_steps=100, show_progress=False)


def dqn():
    encoder = d3rlpy.models.VectorEncoderFactory([4])
    return d3rlpy.algos.DQNConfig(batch_size=2, encoder_factory=encoder).create()


def fit(factory, dataset, algo=None, *, online=False, n_steps=40, **options):
    options |= {"n_steps": n_steps, "n_steps_per_epoch": 10, "show_progress": False}
    options |= {"logger_adapter": factory, "experiment_name": "run", "with_timestamp": False}
    algo = algo or dqn()
    if online:
        env = gym.make("CartPole-v1")
        buffer = d3rlpy.dataset.create_fifo_replay_buffer(1000, dataset.episodes)
        algo.fit_online(env, buffer, **options)
    else:
        algo.fit(dataset, **options)
    return algo


def visible(directory):
    return {path.name: path for path in Path(directory).iterdir() if path.name[0] != "."}


def texts(directory):
    return {name: path.read_text() for name, path in visible(directory).items() if ".csv" in name}


def plot(*arguments):
    result = CliRunner().invoke(cli, [*map(str, arguments), "--save", "plot.png"])
    plt.close("all")
    return result.exception or Path("plot.png").read_bytes()[1:4]


@pytest.mark.parametrize("case", CASES)
def test_we_write_the_files_of_d3rlpys_own_adapter(dataset, case):
    online, options = CASES[case]
    with support.manager("file") as log:
        both = CombineAdapterFactory([FileAdapterFactory("stock"), log.adapter_factory()])
        fit(both, dataset, online=online, **options)
        assert cl.load_run(log.run_dir).status == "running"
    ours, theirs = log.run_dir / "file", texts("stock/run")
    assert visible(ours).keys() == visible("stock/run").keys()
    assert "loss.csv" in theirs and any(name.endswith("_grad.csv") for name in theirs)
    if "warm-up" in case:  # theirs lack the header when the first commit has no gradients
        header = "epoch,step,min,max,mean,std\n"
        theirs = {k: header * k.endswith("_grad.csv") + v for k, v in theirs.items()}
    assert texts(ours) == theirs
    assert (ours / "params.json").read_text().strip() == Path("stock/run/params.json").read_text()


def test_d3rlpys_plot_commands_read_our_files(dataset):
    with support.manager("file") as log:
        fit(log.adapter_factory(), dataset)
    assert plot("plot", log.run_dir / "file" / "loss.csv") == b"PNG"
    with cl.compose_logger("logger=[file]", "logger.file.exclude=[gradients/*]") as log:
        fit(log.adapter_factory(), dataset)
    assert plot("plot-all", log.run_dir / "file") == b"PNG"


def test_plot_all_cannot_read_d3rlpys_own_gradient_files(dataset):
    """The manual says so, and should stop when this fails."""
    fit(FileAdapterFactory("stock"), dataset)
    assert "could not convert string 'epoch'" in str(plot("plot-all", "stock/run"))


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("options", [{}, {**BY_STEPS, "logging_steps": 5}])
def test_a_resumed_fit_continues_its_count(dataset, kill, online, options):
    options = {**options, "online": online}
    with support.manager("csv", root_dir="whole") as whole:
        fit(whole.adapter_factory(), dataset, **options)
    log = support.manager()
    with kill.expected():
        dying = {"callback": lambda algo, epoch, step: step == 28 and kill(log)}
        fit(log.adapter_factory(), dataset, **dying, **options)
    before = dict(support.points(log.run_dir)["loss"])
    with support.manager(resume=True) as log:
        algo, done = restore(log)
        assert done == 20
        fit(log.adapter_factory(), dataset, algo, n_steps=40 - done, **options)
    epochs = support.points(whole.run_dir)["epoch"]
    for source in support.STORES:
        points = support.points(log.run_dir, source)
        assert points["epoch"] == epochs
        assert [step for step, _ in points["loss"]] == [step for step, _ in epochs]
    after = dict(support.points(log.run_dir)["loss"])
    assert all((after[step] == loss) == (step <= 20) for step, loss in before.items())
    models = sorted(name for name in visible(log.run_dir / "file") if name.endswith(".d3"))
    assert models == [f"model_{step}.d3" for step in (10, 20, 30, 40)]
    gradients = next(v for k, v in texts(log.run_dir / "file").items() if "_grad" in k).split()
    assert [row.split(",")[1] for row in gradients] == ["step", *(str(s) for s, _ in epochs)]


def test_a_kill_between_fit_onlines_save_and_commit_loses_no_epoch(dataset, kill):
    log = support.manager("csv")

    class Dying(d3rlpy.logging.NoopAdapter):
        def create(self, *_):
            return self

        def save_model(self, step, algo):
            step == 20 and kill(log)

    with kill.expected():
        fit(CombineAdapterFactory([log.adapter_factory(), Dying()]), dataset, online=True)
    with support.manager("csv", resume=True) as log:
        algo, done = restore(log)
        fit(log.adapter_factory(), dataset, algo, online=True, n_steps=40 - done)
    assert support.points(log.run_dir)["epoch"] == [(10, 1), (20, 2), (30, 3), (40, 4)]


def test_a_second_fit_goes_on_from_the_first(dataset):
    with support.manager("csv") as log:
        assert restore(log) == (None, 0)
        algo = fit(log.adapter_factory(), dataset, n_steps=20)
        fit(log.adapter_factory(), dataset, algo, online=True, n_steps=10)
    assert support.points(log.run_dir)["epoch"] == [(10, 1), (20, 2), (30, 3)]
    assert Path(log.checkpoint_path) == log.run_dir / "checkpoints" / "model_30.d3"


def stock_children():
    support.write(
        "conf/logger/stock.yaml",
        """
        files: {_target_: d3rlpy.logging.FileAdapterFactory, root_dir: files, on_error: raise}
        board:
          _target_: d3rlpy.logging.TensorboardAdapterFactory
          root_dir: board
          on_error: raise
        noop: {_target_: d3rlpy.logging.NoopAdapterFactory, on_error: raise}
        """,
    )
    return cl.compose_logger("logger=[file,stock]", config_dir="conf")


def test_d3rlpys_factories_are_children_from_yaml(dataset):
    with stock_children() as log:
        log.log({"baseline": 1.5}, 0)  # before there is an algorithm to give the adapters
        fit(log.adapter_factory(), dataset)
    ours, theirs = log.run_dir / "file", Path("files", log.run_dir.name)
    assert visible(theirs).keys() == visible(ours).keys()
    assert texts(theirs) == texts(ours)
    board = Path("board", "runs", log.run_dir.name)
    assert [epoch for epoch, _ in support.tensorboard_points(board)["metrics/loss"]] == [1, 2, 3, 4]
    assert support.accumulator(board).Tags()["histograms"]


def test_d3rlpys_file_adapter_never_gets_a_path_for_a_name():
    with stock_children() as log:
        log.log({"train/loss": 1, "train_loss": 2, "../up": 3}, 1)
    assert [path.name for path in Path("files").iterdir()] == [log.run_dir.name]
    found = support.points(Path("files", log.run_dir.name))
    assert found == {"train/loss": [(1, 1)], "train_loss": [(1, 2)], "../up": [(1, 3)]}
