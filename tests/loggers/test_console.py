import json
import math
import time

import support

import composable_logs as cl


def test_a_flood_prints_the_first_and_the_last(capsys):
    with cl.LoggerManager([cl.ConsoleLogger(min_secs=1000)]) as log:
        for step in range(5000):
            log.log({"loss": 1 / (step + 1)}, step)
            log.log({"lr": 0.1}, step)
            log.log({"x": 1}, step, scope=f"scope{step % 100}")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 40
    assert [line.split()[2:] for line in lines if " metrics " in line] == [
        ["step=0", "loss=1"],
        ["step=4999", "loss=0.0002", "lr=0.1"],
    ]


def test_what_was_held_back_appears_when_the_loop_goes_quiet(capsys):
    log = cl.LoggerManager([cl.ConsoleLogger(min_secs=0.2)], flush_secs=0.1)
    log.log({"x": 1}, 1)
    log.log({"x": 2}, 2)
    shown, deadline = "", time.monotonic() + 60
    while "x=2" not in (shown := shown + capsys.readouterr().out):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_text_stays_text(capsys):
    values = {"\x1b[2J": "\x1b]0;x\x07[bold]\n", "step": 1, "event": 2, "level": 3, "exc_info": 4}
    cl.ConsoleLogger().log(values, 7, scope="\x1b[31m")
    (line,) = capsys.readouterr().out.splitlines()
    assert line.isprintable()
    assert line.endswith(
        r"step=7 \x1b[2J='\x1b]0;x\x07[bold]\n' 'step=1 'event=2 'level=3 'exc_info=4"
    )


def test_what_standard_output_cannot_encode_is_shown_escaped():
    code = r"""
import logging, sys
import composable_logs as cl
from composable_logs.adapters import D3RLPyLogger, NoopAdapterFactory
logging.basicConfig(stream=sys.stdout, level="INFO")  # as Hydra does
logging.captureWarnings(True)
for resume in (False, True):
    children = [cl.ConsoleLogger(), cl.JsonlLogger()]
    with cl.LoggerManager(children, root_dir="\u03c1", resume=resume) as log:
        log.log({"\xe9\u03bb": "\u2713", "\u03c9": object()}, log.restore_data()[0], "\u03c3")
        log.save_data(1, 1, 1)
plain = D3RLPyLogger(None, NoopAdapterFactory(), "\u03b1", 1)
plain.add_params({"\u03b2": ["\u03b3"]})
plain.add_metric("\u03b4", 1)
plain.commit(1, 1)
"""
    done = support.python("-c", f"import sys; sys.stdout.reconfigure(encoding='ascii')\n{code}")
    assert not done.stderr
    for escaped in (
        r"\xe9\u03bb='\u2713'",
        r"\u03c3/\u03c9' is left out",
        r"\u03c1/",
        "u03b3",
        "u03b4",
    ):
        assert escaped in done.stdout


def test_json_lines(capsys):
    with cl.compose_logger("logger=[console]", "logger.console.format=json") as log:
        log.log_test_data({"r": 0.1 + 0.2, "n": math.nan, "step": "\x9b"}, 5)
    out = capsys.readouterr().out
    assert out.isascii()
    line = json.loads(out)
    assert (line["event"], line["axis"], line["step"]) == ("test", "env_step", 5)
    assert line["values"] == {"r": 0.1 + 0.2, "n": "nan", "step": "\x9b"}


def test_importing_and_logging_load_and_configure_nothing():
    code = """
import logging, sys
import composable_logs as cl, composable_logs.adapters
cl.LoggerManager, cl.PandasLogger, cl.TensorboardLogger, cl.MlflowLogger, cl.WandbLogger
assert not {"torch", "pandas", "tensorboardX", "structlog", "hydra"} & set(sys.modules)
with cl.compose_logger() as log:
    log.log({"x": 1}, 0)
assert not {"torch", "pandas", "tensorboardX"} & set(sys.modules)
import structlog
assert not structlog.is_configured() and not logging.getLogger().handlers
assert all(getattr(cl, name) for name in cl.__all__)
"""
    assert "x=1" in support.python("-c", code).stdout
