"""A fork that has failed, with results that were inherited, appended, and left by a killed script.

Never write this fixture again: add another.
"""

import shutil
from pathlib import Path

import support
from support import assert_everywhere, manager, points

import composable_logs as cl

ADDED = {"test/added": [(10, 1), (20, 2), (30, 3)]}
SCORES = [(10, 1), (20, 1), (30, 2)]


def test_it_loads_and_resumes():
    run = Path(
        shutil.copytree(support.ROOT / "tests/fixtures/format-2-fork", "logs/run")
    ).absolute()
    before, found = support.snapshot(run), cl.load_run(run)
    assert points(run) == {"test/score": [*SCORES, (35, -1)], **ADDED}
    assert (found.tags, found.note, found.parent["epoch"]) == (["kept"], "a note", 2)
    assert found.error.endswith("ValueError: diverged\n") and found.provenance["user"] == "user"
    assert support.snapshot(run) == before
    with manager("csv", "tensorboard", resume=run) as log:
        assert (log.restore_data(), log.checkpoint_path) == ((3, 30, 0), str(run / "3.pt"))
        log.log_test_data({"score": 2}, 40)
    assert_everywhere(run, {"test/score": [*SCORES, (40, 2)], **ADDED}, ["csv", "tensorboard"])
