import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import support

import composable_logs as cl


def test_runs_lists_status_progress_and_what_differs(cli, make_run):
    first, second = make_run(1, seed=0, lr=0.1), make_run(1, "failed", seed=1, lr=0.1)
    (make_run(1, seed=2, lr=0.1) / "run.json").write_text("{")
    done = cli("runs")
    assert done.lines[0] == ["run", "status", "last_step", "axis", "seed"]
    assert done.lines[2:] == [
        [first.name, "finished", "20", "env_step", "0"],
        [second.name, "failed", "20", "env_step", "1"],
    ]
    assert "is damaged" in done.err and "1 finished, 1 failed, 1 damaged" in done.err
    chosen = json.loads(cli("runs", first, second, "--where", "seed=1,5", "-f", "json").out)
    assert [row["run"] for row in chosen] == [second.name]


def test_runs_opens_no_metric_file_and_imports_nothing_heavy(make_run):
    make_run(1, seed=0)
    script = """
    import atexit, sys
    sys.addaudithook(lambda event, args: event == "open" and "/logs/" in str(args[0]) and
                     print("opened", str(args[0]).rpartition("/")[2]))
    atexit.register(lambda: print("loaded", *{"pandas", "scipy", "hydra"} & set(sys.modules)))
    from composable_logs.cli import main
    main(["runs"])
    """
    lines = support.python(support.write("script.py", script)).stdout.splitlines()
    assert [line for line in lines if line.startswith(("opened", "loaded"))] == [
        "opened run.json",
        "loaded",
    ]


def test_a_terminal_gets_a_progress_bar_and_the_result_does_not(make_run):
    make_run(1, seed=0), make_run(3, seed=1)
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("composable-logs"), "compare", "-m", "test/score"]
    env = os.environ | {"TERM": "xterm"}
    done = subprocess.run([*command, "-f", "json"], stdout=subprocess.PIPE, stderr=theirs, env=env)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        while b"Reading" not in shown:  # the end of a terminal's output is an OSError
            shown += terminal.read(4096)
    assert json.loads(done.stdout)[0]["mean"] == 2


def test_show_has_params_attempts_checkpoints_and_latest_values(cli):
    options = {"resume": True, "resume_ignore": ["epochs"]}
    log = support.manager("jsonl", params={"epochs": 1, "token": "hunter2"}, **options)
    log.log_train_data({"loss": 0.5}, 10)
    log.save_data(1, 10, 3, lambda *_: support.write(log.run_dir / "one.pt", ""))
    support.crash(log)
    with support.manager("jsonl", params={"epochs": 2, "token": "hunter2"}, **options) as log:
        log.log_train_data({"loss": 0.25}, 20)
        log.log({"note": "\x1b[2J[bold]\nx", "view": cl.Image(np.zeros((2, 2)))}, 7)
    done = cli("show", log.run_dir)
    assert ["status", "finished"] in done.lines and ["epochs", "2"] in done.lines
    assert "hunter2" not in done.out
    assert "interrupted" in done.out
    assert "resumed from epoch 1; epochs changed from 1 to 2" in done.out
    assert any(line[:3] == ["1", "10", "3"] and line[-1] == "one.pt" for line in done.lines)
    assert done.lines[-3:] == [
        ["note", r"\x1b[2J[bold]\nx", "7", "step"],
        ["train/loss", "0.250000", "20", "env_step"],
        ["view", "<image>", "7", "step"],
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["runs", "nowhere"], 1, "nowhere is not a directory"),
        (["runs", "--where", "sed=0"], 1, "Did you mean seed?"),
        (["runs", "--where", "seed=9"], 1, "no run has seed=9"),
        (["runs", "--where", "seed"], 2, "KEY=VALUE"),
        (["runs", "-o", "table.xlsx"], 1, "Give --format"),
        (["runs", "-o", "logs", "-f", "csv"], 1, "Is a directory"),
        (["show", "logs"], 1, "is not a run, but holds 1, such as"),
        (["show", "nowhere"], 1, "it has no run.json"),
        (["compare", "-m", "score"], 1, "Did you mean test/score?"),
        (["compare", "-m", "test/score", "--source", "cvs"], 1, "Did you mean csv?"),
        (["compare"], 2, "--metric"),
        (["plot", "-m", "test/scroe"], 1, "Did you mean test/score?"),
        (["plot", "-m", "test/score", "-o", "a.doc"], 2, ".png, .svg or .pdf"),
        (["frobnicate"], 2, "No such command"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(cli, make_run, arguments, code, message):
    make_run(1, seed=0)
    assert message in cli(*arguments, code=code).err


def test_help_names_every_command(cli):
    listing = support.python("-m", "composable_logs.cli", "--help").stdout
    for command in ("runs", "show", "compare", "plot", "replay", "sync", "check", "presets"):
        assert command in listing
        assert f"composable-logs {command}" in cli(command, "--help").out


def test_a_terminal_that_lacks_a_character_gets_its_escape(make_run):
    make_run(1, name="é"), make_run(1, name="e")
    done = support.python("-m", "composable_logs.cli", "runs", env={"PYTHONIOENCODING": "ascii"})
    assert r"\xe9" in done.stdout
