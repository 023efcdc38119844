"""Directories that the real tools write during the test."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import support

import composable_logs as cl

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


def float32(points):
    return [(step, float(np.float32(value))) for step, value in points]


def events(directory, points, **options):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(directory, **options) as writer:
        for step, value in points:
            writer.add_scalar("eval/reward", value, step)


@pytest.fixture(scope="module")
def sb3(tmp_path_factory):
    from stable_baselines3 import A2C
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import configure

    directory = tmp_path_factory.mktemp("sb3")
    env = make_vec_env("CartPole-v1", 2, seed=0, monitor_dir=str(directory))
    model = A2C("MlpPolicy", env, n_steps=50, seed=0, device="cpu")
    model.set_logger(configure(str(directory), ["csv", "tensorboard"]))
    model.learn(400, log_interval=1)
    model.logger.close()
    env.close()
    return directory


def test_stable_baselines3_reads_the_same_from_either_file(sb3):
    before, name = support.snapshot(sb3), "rollout/ep_rew_mean"
    table = pd.read_csv(sb3 / "progress.csv", float_precision="round_trip")
    expected = list(zip(table["time/total_timesteps"], table[name], strict=True))
    assert len(expected) == 4
    assert support.points(sb3)[name] == support.points(sb3, "csv")[name] == expected
    assert support.points(sb3, "tensorboard")[name] == float32(expected)
    assert support.points(sb3, "tensorboard") == support.tensorboard_points(sb3)
    assert len(cl.load_sweep(sb3).runs) == 1
    assert support.snapshot(sb3) == before


def test_monitors_are_one_run_in_time_order(sb3):
    tables = []
    for path in sorted(sb3.glob("*.monitor.csv")):
        start = json.loads(path.read_text().splitlines()[0][1:])["t_start"]
        table = pd.read_csv(path, skiprows=1, float_precision="round_trip")
        tables.append(table.assign(t=table.t + start))
    episodes = pd.concat(tables).sort_values("t", kind="stable")
    assert len(tables) == 2 and not episodes.index.is_monotonic_increasing
    found = cl.load_sweep(sb3).series("episode/return")
    assert found.step.tolist() == episodes.l.cumsum().tolist()
    assert (found.value.tolist(), found.wall_time.tolist()) == ([*episodes.r], [*episodes.t])
    assert cl.load_run(sb3).params == {"env_id": "CartPole-v1"}


def test_a_row_that_is_still_being_written_is_left_out(sb3):
    Path("run").mkdir()
    Path("run/progress.csv").write_bytes((sb3 / "progress.csv").read_bytes()[:-4])
    with pytest.warns(cl.LoggingWarning, match="cut off"):
        assert len(support.points("run")["rollout/ep_rew_mean"]) == 3


def test_every_command_that_reads(sb3, cli):
    metric = "-m", "episode/return"
    top = cl.load_sweep(sb3).series("episode/return").value.max()
    assert "rollout/ep_rew_mean" in cli("show", sb3).out
    for command, title, *options in (
        ("runs", "episode/return", "--value", "max"),
        ("compare", "mean", "--value", "max"),
        ("best", "value"),
    ):
        assert json.loads(cli(command, sb3, *metric, *options, "-f", "json").out)[0][title] == top
    for name in ("episode/return", "rollout/ep_rew_mean"):
        assert "warning" not in cli("plot", sb3, "-m", name, "--x", "time", "-o", "a.svg").err
        assert "training time (s)" in Path("a.svg").read_text()


def test_lightning_with_its_hparams():
    import lightning
    import torch
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    class Model(lightning.LightningModule):
        def __init__(self, lr, seed, data=Path("data"), shape=(1, 2)):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            self.log("train/loss", self.global_step * self.hparams.lr + self.hparams.seed)
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    for lr, seed in ((1.0, 0), (1.0, 1), (2.0, 0), (2.0, 1)):
        lightning.Trainer(
            logger=[CSVLogger("csv"), TensorBoardLogger("events")],
            max_epochs=1,
            log_every_n_steps=1,
            accelerator="cpu",
            enable_checkpointing=False,
            enable_progress_bar=False,
        ).fit(Model(lr, seed), torch.utils.data.DataLoader(torch.ones(3, 1)))
    for root in ("csv", "events"):
        summary = cl.load_sweep(root).summary("train/loss")
        assert summary[["lr", "n", "mean"]].to_numpy().tolist() == [[1, 2, 2.5], [2, 2, 4.5]]
        run = f"{root}/lightning_logs/version_3"
        assert support.points(run)["train/loss"] == [(0, 1), (1, 3), (2, 5)]
        assert cl.load_run(run).params["shape"] == [1, 2]
    both = cl.load_sweep(".")
    assert both.runs.run.tolist() == [f"csv/lightning_logs/version_{n}" for n in range(4)]
    assert both.summary("train/loss", by="lr").n.tolist() == [2, 2]
    assert cl.load_sweep(".", "tensorboard").series("train/loss").wall_time.notna().all()


def test_d3rlpy():
    import d3rlpy

    policy = d3rlpy.algos.DiscreteRandomPolicyConfig().create()
    dataset = policy.collect(gym.make("CartPole-v1"), n_steps=60, show_progress=False)
    algo = d3rlpy.algos.DQNConfig(batch_size=2).create()
    results = algo.fit(dataset, n_steps=20, n_steps_per_epoch=10, show_progress=False)
    (path,) = cl.load_sweep("d3rlpy_logs").runs.path
    assert support.points(path)["loss"] == [(10 * epoch, found["loss"]) for epoch, found in results]
    assert cl.load_run(path).params["config"]["params"]["batch_size"] == 2


def test_scalars_that_are_stored_as_tensors():
    from tensorboard.summary import Writer
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("torch") as writer:
        writer.add_scalar("single", 0.1, 1, new_style=True)
        writer.add_scalar("double", 0.1, 2, new_style=True, double_precision=True)
        writer.add_pr_curve("no scalar", np.array([0, 1]), np.array([0.2, 0.9]), 3)
    assert support.points("torch") == {"single": float32([(1, 0.1)]), "double": [(2, 0.1)]}
    writer = Writer("own")
    writer.add_scalar("loss", -2.5, 7)
    writer.close()
    assert support.points("own") == {"loss": [(7, -2.5)]}


def test_a_restart_drops_what_tensorboard_drops():
    events("run", [(1, 1), (2, 2), (3, 3)], filename_suffix=".a")
    (first,) = Path("run").iterdir()
    first.rename(first.with_name("events.out.tfevents.1000000000.a"))
    events("run", [(2, 20)], purge_step=2)
    assert support.points("run") == support.tensorboard_points("run")
    assert support.points("run") == {"eval/reward": [(1, 1), (2, 20)]}


def test_params_from_the_hparams_tab():
    from torch.utils.tensorboard import SummaryWriter

    params = {"lr": 0.5, "depth": 3, "name": "größe", "tied": True}
    with SummaryWriter("run") as writer:
        writer.add_hparams(params, {"score": 2}, run_name=".")
    assert (cl.load_run("run").params, support.points("run")) == (params, {"score": [(0, 2)]})


def test_params_from_hydras_folder_go_before_the_path():
    support.write("conf.yaml", "defaults: [{algo: a}, _self_]\nseed: 0\napi_key: x\nout: ${now:%f}")
    for name, rate in (("a", 1), ("b", 2)):
        support.write(f"algo/{name}.yaml", f"rate: {rate}\nown_seed: ${{seed}}")
    app = """
        import hydra
        from hydra.core.hydra_config import HydraConfig
        from tensorboard.summary import Writer

        @hydra.main(config_path=".", config_name="conf", version_base="1.3")
        def main(cfg):
            writer = Writer(HydraConfig.get().runtime.output_dir + "/tb")
            writer.add_scalar("score", 10 * cfg.algo.rate + cfg.seed, 1)
            writer.close()

        main()
    """
    support.python(support.write("app.py", app), "-m", "algo=a,b", "seed=4,6")
    sweep = cl.load_sweep("multirun", pattern="{seed}/tb")
    assert sweep.runs.seed.tolist() == [4, 6, 4, 6]
    summary = sweep.summary("score")
    assert summary[["algo", "n", "mean"]].to_numpy().tolist() == [["a", 2, 15], ["b", 2, 25]]
    params = cl.load_run(sweep.runs.path[1]).params
    assert (params["algo"]["own_seed"], params["api_key"]) == (6, "***")


def test_a_baseline_beside_our_runs():
    for seed in range(2):
        events(f"old/dqn/Pong-v5/seed_{seed}/DQN_1", [(1, seed)])
        with support.manager("csv", params={"algo": "ppo", "env": "pong", "seed": seed}) as log:
            log.log_test_data({"return": 10 + seed}, 1)
    aliases = {"eval/reward": "test/return", "Pong-v5": "pong"}
    sweep = cl.load_sweep(["logs", "old"], aliases=aliases, pattern="{algo}/{env}/seed_{seed}")
    assert set(sweep.metrics.scope + "/" + sweep.metrics.name) == {"test/return"}
    found = sweep.summary("test/return", by=["algo", "env"])[["algo", "env", "n", "mean"]]
    assert found.to_numpy().tolist() == [["dqn", "pong", 2, 0.5], ["ppo", "pong", 2, 10.5]]
    with pytest.warns(cl.LoggingWarning, match="another tool's .* count as repeats"):
        sweep.summary("test/return", by="env")
    with pytest.warns(cl.LoggingWarning, match="2 of the runs have no test/return.*alias"):
        cl.load_sweep(["logs", "old"]).summary("test/return")
    with pytest.warns(cl.LoggingWarning, match="does not match .*seed_0"):
        cl.load_sweep("old", pattern="{algo}-{env}-{seed}")


def test_folders_are_repeats_only_if_they_differ_in_a_counter():
    for name, value in {"PPO_1": 1, "PPO_2": 3, "lr_1": 5, "lr_2": 7}.items():
        events(f"old/{name}", [(1, value)])
    found = cl.load_sweep("old").summary("eval/reward")[["experiment_name", "n", "mean"]]
    assert found.to_numpy().tolist() == [["PPO", 2, 2], ["lr_1", 1, 5], ["lr_2", 1, 7]]


def test_our_backends_directories_are_no_further_runs():
    with support.manager(params={"seed": 0}) as log:
        log.log({"loss": 1}, 1)
    shutil.copytree(log.run_dir / "tensorboard", "logs/elsewhere/tensorboard")
    support.write("logs/results.csv", "seed,loss\n0,1\n")
    assert cl.load_sweep("logs").runs.path.tolist() == [str(log.run_dir)]


def test_a_damaged_run_is_named_and_stops_nothing():
    for name in ("good", "bad"):
        events(f"old/{name}", [(1, 1)])
    support.write("old/bad/hparams.yaml", "a: [")
    with pytest.warns(cl.LoggingWarning, match=r"hparams\.yaml is no valid YAML"):
        sweep = cl.load_sweep("old")
    assert (sweep.runs.run.tolist(), list(sweep.damaged)) == (["good"], ["bad"])
