"""Runs are written here, and read in processes that lack what Windows lacks."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import support

import composable_logs as cl

NAME = "損失 η"
LIKE_WINDOWS = {
    "PYTHONPATH": str(Path(__file__).with_name("like_windows")),
    "PYTHONWARNDEFAULTENCODING": "1",
    "PYTHONIOENCODING": "cp1252",
    "USERNAME": "someone",
}


@pytest.fixture
def copied_runs(monkeypatch):
    """Among them one that was killed, and one with a result that a killed script appended."""
    for seed, lr in ((1, 0.1), (2, 0.1), (1, 1), (2, 1)):
        params = {"seed": seed, "lr": lr, "label": NAME}
        log = support.manager(root_dir="cluster/sweep", params=params)
        for step in (1, 2):
            log.log({"loss": 1 / step, NAME: seed}, step)
            log.log({"reward": seed * step}, step, scope="test")
            log.save_data(step, step, 0)
        log.close()
    log = support.manager(root_dir="cluster/sweep", params=params | {"seed": 3}, tags=[NAME])
    log.log({"loss": 1, NAME: 3}, 1)
    log.log({"reward": 0}, 1, scope="test")
    support.crash(log)
    with support.manager("csv", "tensorboard", root_dir="cluster/logs") as log:
        log.log({NAME: 1}, 1)
    script = f"""
        import os, composable_logs as cl
        log = cl.LoggerManager(append_to={str(log.run_dir)!r})
        log.log({{"later": 2}}, 1)
        log.flush()
        os._exit(0)
    """
    support.python(support.write("script.py", script))
    monkeypatch.chdir(shutil.move("cluster", "laptop"))
    support.write("config.yaml", "defaults: [composable_logs, _self_]\nlr: 0.1\n")


def test_runs_are_loaded(copied_runs):
    code = f"""
        import os, pathlib, composable_logs as cl
        assert not hasattr(os, "getuid")
        sweep = cl.load_sweep("sweep")
        assert sweep.summary({NAME!a}, by="lr")["mean"].tolist() == [1.5, 1.5]
        runs = [cl.load_run(path) for path in sorted(pathlib.Path("sweep").iterdir())]
        assert sorted(run.status for run in runs) == ["finished"] * 4 + ["interrupted"]
        run = next(run for run in runs if run.status == "finished")
        assert run.params["label"] == {NAME!a} and run.provenance["python"] and not run.tags
        for source in ["journal", *{list(support.STORES)}]:
            assert (cl.load_run(run.path, source).metrics.name == {NAME!a}).sum() == 2, source
        assert cl.LoggerManager.restore_logged_data(run.path)["test"]["reward"].size == 2
    """
    support.python(support.write("load.py", code), env=LIKE_WINDOWS)


def test_every_command_works(copied_runs):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-x", support.ROOT / "tests/versions/commands.sh"],
        env={**os.environ, **LIKE_WINDOWS, "PATH": path},
        capture_output=True,
        encoding="latin-1",
    )
    assert done.returncode == 0, done.stderr[-3000:]
    warnings = re.findall(r"warning: .*", done.stderr)
    assert all("1 interrupted" in line for line in warnings), warnings
    assert NAME.encode("cp1252", "backslashreplace").decode() in done.stdout
    run = cl.load_run(support.only_run())
    assert (run.tags, run.note) == (["paper", "größe"], "Diverged at η = 1")
    assert support.points(run.path, "csv") == {NAME: [(1, 1)], "later": [(1, 2)]}
    assert NAME in support.points(run.path, "pandas")
    assert NAME in Path("runs.md").read_text("utf-8")
