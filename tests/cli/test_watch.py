"""`runs` with values, once and live."""

import signal
import subprocess
import sys
import time

import support


def test_values_beside_params_with_the_best_first(cli, make_run):
    for lr, score in enumerate((2, float("nan"), 5)):
        make_run(score, lr=lr)
    make_run(9, metric="other", lr=3)
    head, _, *rows = cli("runs", "-m", "test/score", "--sort").lines
    assert head == ["run", "status", "last_step", "test/score", "lr"]
    assert [row[3:] for row in rows] == [["5.000", "2"], ["2.000", "0"], ["nan", "1"], ["3"]]
    rows = cli("runs", "-m", "test/score", "--sort", "--mode", "min", "--last", "2").lines[2:]
    assert [row[3] for row in rows[:2]] == ["1.000", "2.500"]
    assert "--metric" in cli("runs", "--sort", code=2).err


def test_it_fits_a_terminal(cli, make_run, monkeypatch):
    for number in (1, 2):
        make_run(number, **{f"param_{i}": "損" * 20 + str(number) for i in range(9)})
    monkeypatch.setenv("COLUMNS", "80")
    done = cli("runs", "-m", "test/score")
    assert max(len(line) + line.count("損") for line in done.out.splitlines()) <= 80
    assert done.lines[3][3] == "2.000" and done.lines[3][4].endswith("2")
    assert "Too narrow for" in done.err and "param_8" in done.err


def test_a_live_run_is_followed_from_before_its_start_to_its_end(monkeypatch):
    command = [sys.executable, "-m", "composable_logs.cli", "runs", "--watch", "--interval", "0.1"]
    watch = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def row_with(*words):
        return next(line for line in watch.stdout if all(word in line for word in words)).split()

    try:
        row_with("is not a directory")
        with support.manager("csv") as log:
            now = time.time()
            # In the future, so that no silence since then lowers the rate.
            for step, seconds in ((1000, 5000), (3000, 5100)):
                with monkeypatch.context() as patch:
                    patch.setattr(time, "time", lambda seconds=seconds: now + seconds)
                    log.log({"loss": step / 4000}, step)
                log.flush()
            assert row_with("running", "loss 0.75")[-1] == "20.00"
        assert row_with("finished", "loss")[-3:] == ["3000", "loss", "0.75"]
        watch.send_signal(signal.SIGINT)
        watch.communicate(timeout=60)
        assert watch.returncode == 0
    finally:
        watch.kill()
