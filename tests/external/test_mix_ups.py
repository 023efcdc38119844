"""Folders in which two runs could pass for one, or one for two."""

import json
import os
from pathlib import Path

import gymnasium as gym
import pytest
import support
from tensorboard.summary import Writer

import composable_logs as cl

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


def events(directory, points):
    writer = Writer(directory)
    for step, value in points:
        writer.add_scalar("reward", value, step)
    writer.close()


def play(file, episodes, length, **options):
    """Episodes of this length, which is also their return."""
    from stable_baselines3.common.monitor import Monitor

    with Monitor(gym.make("CartPole-v1", max_episode_steps=length), file, **options) as env:
        for _ in range(episodes):
            env.reset(seed=0)
            for _ in range(length):
                env.step(0)


def groups(root, metric="reward", **options):
    found = cl.load_sweep(root, **options).summary(metric)
    return found[["experiment_name", "n", "mean"]].to_numpy().tolist()


def test_monitors_of_training_and_of_evaluation():
    play("run/train_0", 2, 2)
    play("run/train_1", 1, 2)
    play("run/eval", 1, 5)
    found = support.points("run")
    assert found["train/episode/return"] == [(2, 2), (4, 2), (6, 2)]
    assert found["eval/episode/return"] == [(5, 5)]


def test_monitors_of_two_seeds_in_one_folder():
    for seed in (1, 2):
        play(f"old/ppo_seed{seed}", 2, seed)
    found = cl.load_sweep("old").series("episode/return")
    assert found[["seed", "step"]].to_numpy().tolist() == [[1, 1], [1, 2], [2, 2], [2, 4]]
    summary = cl.load_sweep("old", pattern="{algo}_seed{seed}").summary("episode/return", at=2)
    assert summary[["n", "mean"]].to_numpy().tolist() == [[2, 1.5]]


def test_a_monitor_that_was_appended_to():
    head = '#{"t_start": 100.0}\nr,l,t\n'
    support.write("run/monitor.csv", head + "1,1,10\n2,1,20\n3,1,30\n")
    play("run/monitor.csv", 2, 4, override_existing=False)
    assert support.points("run")["episode/return"] == [(1, 1), (2, 2), (3, 3), (7, 4), (11, 4)]
    support.write("sorted/monitor.csv", head + "3,1,30\n2,1,20\n1,1,10\n")
    assert support.points("sorted")["episode/return"] == [(1, 1), (2, 2), (3, 3)]


def sb3_training(steps):
    from stable_baselines3.common.logger import configure

    logger = configure("run", ["csv", "tensorboard"])
    for step in steps:
        logger.record("time/total_timesteps", step, exclude="tensorboard")
        logger.record("reward", float(step))
        logger.dump(step)
    logger.close()


def test_a_continued_training_has_its_beginning_in_the_event_files():
    sb3_training([1, 2])
    sb3_training([3, 4])
    assert support.points("run", "csv")["reward"] == [(3, 3), (4, 4)]
    assert support.points("run")["reward"] == [(1, 1), (2, 2), (3, 3), (4, 4)]


def test_event_files_from_one_second_are_read_in_order():
    for number in (9, 10):
        events("scratch", [(number, 1)])
        (file,) = Path("scratch").iterdir()
        os.renames(file, f"run/events.out.tfevents.1700000000.host.7.{number}")
    assert cl.load_sweep("run").series("reward").step.tolist() == [9, 10]


def test_two_trainings_into_one_logger():
    sb3_training([10, 20, 30, 10])
    with pytest.warns(cl.LoggingWarning, match=r"go back in run \(from 30 to 10\)"):
        cl.load_sweep("run").summary("reward")


def test_a_run_that_continues_another():
    events("old/version_0", [(step, 1) for step in range(0, 50)])
    events("old/version_1", [(step, 1) for step in range(1, 50)])
    assert cl.load_sweep("old").summary("reward").n.tolist() == [2]
    events("old/version_2", [(step, 1) for step in range(45, 50)])
    with pytest.warns(cl.LoggingWarning, match=r"version_2 \(at step 45\) begin later"):
        cl.load_sweep("old").summary("reward")


def test_two_loggers_are_one_run_only_with_the_same_points():
    for number, value in enumerate((0.1, 0.2)):
        support.write(f"old/version_{number}/metrics.csv", f"reward,step\n{value},0\n")
    events("old/version_2", [(0, 0.2), (1, 0.5)])
    events("old/version_3", [(0, 0.3)])
    assert cl.load_sweep("old").runs.run.tolist() == [f"version_{n}" for n in (0, 1, 3)]


def test_two_runs_in_one_hydra_job():
    for seed in (0, 1):
        support.write(f"old/{seed}/.hydra/config.yaml", f"seed: {seed}")
        support.write(f"old/{seed}/.hydra/hydra.yaml", "hydra: {job: {name: app}}")
        events(f"old/{seed}/tb/baseline", [(1, seed)])
        events(f"old/{seed}/tb/ours", [(1, 10 + seed)])
    assert groups("old") == [["app/baseline", 2, 0.5], ["app/ours", 2, 10.5]]
    support.write("old/0/.hydra/config.yaml", "experiment_name: null")
    assert cl.load_sweep("old/0").runs.experiment_name.tolist() == ["baseline", "ours"]


def test_two_runs_under_one_match():
    for seed in (0, 1):
        events(f"old/ppo/seed_{seed}", [(1, seed)])
        events(f"old/ppo/seed_{seed}/eval", [(1, 10 + seed)])
    pattern = "{algo}/seed_{seed}"
    assert groups("old", pattern=pattern) == [["old", 2, 0.5], ["old/eval", 2, 10.5]]
    with pytest.warns(cl.LoggingWarning, match="2 of the runs repeat another run's params"):
        cl.load_sweep("old", pattern=pattern).summary("reward", by="algo")


def test_numbers_that_may_be_no_seeds():
    for name in ("seeds/1", "seeds/2", "sizes/16", "sizes/32"):
        events(name, [(1, 1)])
    assert cl.load_sweep("seeds").summary("reward").n.tolist() == [2]
    with pytest.warns(cl.LoggingWarning, match="16, 32 count as repeats.*pattern"):
        cl.load_sweep("sizes")
    assert cl.load_sweep("sizes", pattern="{size}").summary("reward").n.tolist() == [1, 1]


def test_links_are_followed_and_each_run_counts_once():
    with support.manager("csv") as log:
        log.log({"reward": 1}, 1)
    events("scratch/old/a", [(1, 1)])
    events("logs/own/b", [(1, 1)])
    links = {"logs/0latest": log.run_dir, "logs/far": "scratch", "logs/again": "logs/own"}
    links |= {"logs/up": ".", "scratch/back": "logs", log.run_dir / "data": "data"}
    events("data/c", [(1, 1)])
    for link, target in links.items():
        os.symlink(Path(target).absolute(), link)
    expected = [str(log.run_dir.relative_to(Path("logs").absolute())), "own/b", "far/old/a"]
    assert cl.load_sweep("logs").runs.run.tolist() == expected


def test_source_and_where_name_the_runs_that_they_leave_out(cli):
    with support.manager("csv", params={"algo": "ppo"}) as log:
        log.log({"reward": 1}, 1)
    events("old/dqn", [(1, 2)])
    with pytest.warns(cl.LoggingWarning, match="old/dqn have no source csv"):
        assert cl.load_sweep(["logs", "old"], "csv").series("reward").value.tolist() == [1]
    assert cl.load_sweep(["logs", "old"], "journal").series("reward").value.tolist() == [1, 2]
    with pytest.raises(cl.ConfigError, match=r"no run has the source 'csv'.*tensorboard"):
        cl.load_sweep("old", "csv").series("reward")
    result = cli("runs", "logs", "old", "--where", "algo=ppo", "-f", "json")
    assert len(json.loads(result.out)) == 1 and "old/dqn have no param algo" in result.err


def test_final_scores_have_no_curve(cli):
    events("old/ours", [(1, 2), (2, 3)])
    support.write("old/paper.csv", "seed,reward\n0,5\n")
    assert "have only a final reward" in cli("plot", "old", "-m", "reward", "-o", "a.svg").err
    assert "paper" not in Path("a.svg").read_text()


def test_a_number_in_a_name_is_no_counter():
    for name in ("MLP_4", "MLP_32"):
        for version in (0, 1):
            events(f"old/{name}/version_{version}", [(1, len(name))])
    for number in (1, 2):
        events(f"old/ppo/Pong-v5_{number}", [(1, number)])
    assert groups("old") == [["MLP_32", 2, 6], ["MLP_4", 2, 5], ["ppo/Pong-v5", 2, 1.5]]
    with pytest.warns(cl.LoggingWarning, match="have no param algo, and so count as one group"):
        cl.load_sweep("old", pattern=["{algo}/*-v5_{seed}", "MLP_{width}"]).summary(
            "reward", by="algo"
        )


def test_several_patterns():
    for seed in (1, 2):
        events(f"old/Pong__dqn__{seed}__170000{seed}", [(1, seed)])
        events(f"old/ppo/Pong/{seed}", [(1, 10 + seed)])
    with pytest.warns(cl.LoggingWarning, match="stands alone.*pattern"):
        cl.load_sweep(list(Path("old").glob("Pong__*"))).summary("reward")
    sweep = cl.load_sweep("old", pattern=["{env}__{algo}__{seed}__*", "{algo}/{env}/{seed}"])
    found = sweep.summary("reward")[["algo", "n", "mean"]]
    assert found.to_numpy().tolist() == [["dqn", 2, 1.5], ["ppo", 2, 11.5]]


def test_fits_that_share_one_hydra_folder():
    support.write("old/.hydra/config.yaml", "model: {lr: 2}\nseed: 1")
    for version, (lr, seed) in enumerate([(1, 0), (1, 1), (2, 0), (2, 1)]):
        support.write(f"old/version_{version}/hparams.yaml", f"lr: {lr}\nseed: {seed}")
        support.write(f"old/version_{version}/metrics.csv", f"reward,step\n{10 * lr + seed},0\n")
    found = cl.load_sweep("old").summary("reward")[["lr", "n", "mean"]]
    assert found.to_numpy().tolist() == [[1, 2, 10.5], [2, 2, 20.5]]
