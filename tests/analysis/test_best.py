import json
from pathlib import Path

import numpy as np
import pytest
import support

import composable_logs as cl

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


def run(scores, seed, name="{epoch}.pt", unsaved=None):
    with support.manager("csv", params={"seed": seed}) as log:

        def save(epoch, *_):
            return str(support.write(log.run_dir / name.format(epoch=epoch), str(epoch)))

        for epoch, score in enumerate(scores, 1):
            log.log_test_data({"score": score}, 10 * epoch)
            if epoch != unsaved:
                log.save_data(epoch, 10 * epoch, 0, save)
    return log.run_dir


def test_the_best_run_its_step_and_its_checkpoint(cli):
    lost, first, second = run([np.nan], 0), run([1, 5, np.nan, 5, 2], 1), run([0, 1, 7], 2)
    best = cl.load_sweep("logs").best("test/score")
    assert best.seed.tolist() == [2, 1, 0] and best.path[2] == str(lost)
    assert (best.value[:2].tolist(), best.step[:2].tolist()) == ([7, 5], [30, 20])
    assert best.checkpoint[:2].tolist() == [str(second / "3.pt"), str(first / "2.pt")]
    assert cl.load_sweep("logs").best("test/score", "min").checkpoint[0] == str(second / "1.pt")
    assert ["checkpoint", str(second / "3.pt")] in cli("best", "-m", "test/score").lines
    cli("tag", second, "--add", "ignore")
    (found,) = json.loads(cli("best", "-m", "test/score", "-f", "json").out)
    assert (found["value"], found["step"], found["path"]) == (5, 20, str(first))


@pytest.mark.parametrize("why", ["not saved", "deleted", "overwritten"])
def test_no_other_steps_checkpoint_is_passed_off_as_the_best(why, cli):
    name = "last.pt" if why == "overwritten" else "{epoch}.pt"
    directory = run([1, 2, 9, 3], 0, name, unsaved=3 if why == "not saved" else None)
    if why == "deleted":
        (directory / "3.pt").unlink()
    sweep = cl.load_sweep("logs")
    assert sweep.best("test/score").checkpoint.tolist() == [None]
    assert "--with-checkpoint" in cli("best", "-m", "test/score").err
    kept = sweep.best("test/score", with_checkpoint=True)
    assert (kept.value[0], Path(kept.checkpoint[0]).read_text()) == (3, "4")


def test_a_loss_gets_a_hint(cli):
    with support.manager("csv") as log:
        log.log({"val_loss": 1}, 1)
    assert "--mode min" in cli("best", "-m", "val_loss").err
    assert "--mode" not in cli("best", "-m", "val_loss", "--mode", "max").err
