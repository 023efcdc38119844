"""Real trainers lose their machine, and end as if they had not."""

import signal
import time

import pytest
import support
from integrations.test_examples import EXACT, EXAMPLES, KILLER, PRESET, SHORT, in_this_process

import composable_logs as cl


@pytest.mark.parametrize("name", [*EXACT, "sb3_ppo"])
def test_an_example_goes_on_from_another_disk(cloud, tmp_path, name):
    overrides, series, at = SHORT[name]
    support.write(tmp_path / "team/preset/lab.yaml", PRESET)
    killer = KILLER.replace("os.kill(", '__import__("time").sleep(3), os.kill(')
    env = {"PYTHONPATH": str(support.write(tmp_path / "team/killer.py", killer).parent)}
    command = [EXAMPLES / name / "train.py", "-cd", tmp_path / "team", "preset=lab", *overrides]
    command += [f"logging.root_dir={cloud.root}", "logging.stale_secs=1", "logging.run_name=run"]
    killed = support.python(*command, env={**env, "KILL_AT": str(at)}, check=False)
    assert killed.returncode == -signal.SIGKILL, killed.stderr[-3000:]
    cloud.wipe()
    cloud.on("second")
    relaunched = time.time()
    support.python(*command, env=env)

    in_this_process(name, "logger=[csv]", "logging.train_interval=10")
    whole, found = (support.points(run)[series] for run in (support.only_run(), cloud.address()))
    assert [step for step, _ in found] == [step for step, _ in whole]
    assert name not in EXACT or found == whole
    assert cl.load_run(cloud.address()).metrics.wall_time.min() < relaunched
