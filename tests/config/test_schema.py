import json
import os
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
import support

import composable_logs as cl
from composable_logs import adapters


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+logging.train_intervall=3", "Did you mean logging.train_interval"),
        ("logging.train_intervall=3", "Did you mean logging.train_interval"),
        ("logging.train_interval=-1", "logging.train_interval must be a whole number, 0 or more"),
        ("logging.flush_secs=soon", "logging.flush_secs must be a number"),
        ("logging.timestamp=gmt", "logging.timestamp must be one of local, utc, none"),
        ("logging.resume_ignore=epochs", "logging.resume_ignore must be a list such as [a,b]"),
        ("logging.resume=nowhere", "logging.resume must be true, false or a run's directory"),
        ("logging.resume_epoch=3", "there is no run to resume"),
        ("logging.restore_from=cvs", "Did you mean csv?"),
        ("logger.csv.train_interval=1.5", "logger.csv.train_interval must be a whole number"),
        ("logger.csv.exclude_arrays=1", "logger.csv.exclude_arrays must be true or false"),
        ("logger.csv.reduce=avg", "logger.csv.reduce must be one of last, mean, min, max, sum"),
        ("logger.csv.reduce={a:avg}", "logger.csv.reduce must be"),
        ("logger.csv.on_error=ignore", "logger.csv.on_error must be one of continue, raise"),
        ("logger.console.format=xml", "logger.console.format must be one of text, json"),
        ("+logger.console.formt=json", "Did you mean logger.console.format"),
        ("+logger.csv.save_interval=2", "logging.save_interval"),
        ("+logger.cvs.interval=2", "logger.cvs is not a backend. Did you mean logger.csv?"),
        ("+logger.jsonl.interval=2", "logger.jsonl is set, but not selected"),
        ("+logger.train_interval=2", "a key of all is logging.train_interval"),
        ("logger=[cvs]", "no logger 'cvs'. Did you mean csv?"),
        ("logger.csv._target_=no.such.Thing", "logger.csv._target_ is 'no.such.Thing'"),
        ("+logger.x._target_=builtins.object", "logger.x is <object"),
        ("+logger.x._target_=composable_logs.adapters.FileAdapter", "logger.x cannot be built"),
    ],
)
def test_errors_name_the_key_and_say_what_to_type(overrides, message):
    with pytest.raises(cl.ConfigError, match=re.escape(message)):
        cl.compose_logger(overrides)
    assert not os.listdir()


@pytest.mark.parametrize("backend", ["mlflow", "wandb"])
def test_a_missing_extra(backend, monkeypatch):
    monkeypatch.setitem(sys.modules, backend, None)
    with pytest.raises(cl.ConfigError, match=rf"logger\.{backend}.*pip install.*\[{backend}\]"):
        cl.compose_logger(f"logger=[csv,{backend}]")
    assert not os.listdir()


@pytest.mark.parametrize(
    ("overrides", "kinds"),
    [
        ([], ["csv", "tensorboard", "console"]),
        (["+logger=jsonl", "~logger.csv"], ["tensorboard", "console", "jsonl"]),
        (["logger=file", "logging.train_interval=1e3", "logging.experiment_name=2026"], ["file"]),
    ],
)
def test_selecting_backends(overrides, kinds):
    assert [child.kind for child in cl.compose_logger(*overrides).loggers] == kinds


def test_every_kind_of_child_from_yaml(monkeypatch, tmp_path):
    support.write(
        "mine.py",
        """
        from composable_logs import LazyLogger

        class Mine(LazyLogger):
            def __init__(self, label):
                self.label, self.seen = label, []

            def write(self, step_type, step, data):
                self.seen.append((step, data))
        """,
    )
    support.write(
        "conf/logger/more.yaml",
        """
        mine: {_target_: mine.Mine, label: hi, train_interval: 3, include: [train/a]}
        d3:
          _target_: composable_logs.adapters.FileAdapterFactory
          root_dir: d3
          train_interval: 2
        group:
          _target_: composable_logs.LoggerManager
          train_interval: 4
          reduce: {"*/a": sum}
          loggers:
            csv: {_target_: composable_logs.CsvLogger}
        """,
    )
    monkeypatch.syspath_prepend(tmp_path)
    with cl.compose_logger("logger=[more]", config_dir="conf") as log:
        for step in range(4):
            log.log_train_data({"a": step, "b": 0}, step)
    assert (log.loggers[0].label, log.loggers[0].seen) == ("hi", [(2, {"a": 2})])
    assert support.points(tmp_path / "d3" / log.run_dir.name)["train/a"] == [(1, 1), (3, 3)]
    assert support.points(log.run_dir, "group/csv") == {"train/a": [(3, 6)], "train/b": [(3, 0)]}


def test_a_second_child_of_one_kind():
    more = "+logger@logger.more=csv", "logger.more.csv.interval=2"
    with cl.compose_logger("logger=[csv]", *more) as log:
        for step in range(4):
            log.log({"x": step}, step)
    rows = [len(pd.read_csv(log.run_dir / name / "metrics.csv")) for name in ("csv", "more/csv")]
    assert rows == [4, 2]
    with pytest.raises(cl.ConfigError, match=r"logger\.more\.csv\.intervall is not a setting"):
        cl.compose_logger(more[0], "+logger.more.csv.intervall=2")


def test_letter_case_does_not_matter_in_a_choice(capsys):
    overrides = (
        "logging.timestamp=NONE logging.reduce=Mean logging.interval=2 logging.ranks=Zero "
        "logging.on_error=RAISE logger.console.format=JSON logger.csv.reduce={x:MAX}"
    )
    for seed, source in enumerate(("Latest", "CSV")):
        more = f"logging.restore_from={source}", f"logging.root_dir=logs/{seed}"
        with cl.compose_logger(*overrides.split(), *more, params={"seed": seed}) as log:
            for step, x in enumerate((0, 4, 2)):
                log.log({"x": x}, step)
    assert log.run_dir.name == "run"
    last = [support.points(log.run_dir, source)["x"][-1] for source in ("csv", "tensorboard")]
    assert last == [(2, 4), (2, 3)]
    assert json.loads(capsys.readouterr().out.splitlines()[0])
    assert cl.ConsoleLogger(format="Text").format == "text"
    assert cl.load_sweep("logs").summary("x", value="MAX", statistic="Mean").n.tolist() == [2]


@pytest.mark.parametrize(
    "key",
    [
        *(f"logging.{key}" for key in ("root_dir", "resume", "append_to", "fork_from")),
        "logging.cache_dir",
        "logger.csv.root_dir",
        "logger.csv.log_dir",
    ],
)
def test_a_url_is_refused_as_a_directory(key):
    with pytest.raises(cl.ConfigError, match=f"{key} is a hdfs:// address"):
        cl.compose_logger(f"++{key}=hdfs://x")
    assert not os.listdir()


@pytest.mark.parametrize("url", ["s3://x/y", Path("s3://x/y"), "simplecache::s3://x"])
@pytest.mark.parametrize(
    "build",
    [
        lambda url: cl.LoggerManager([cl.CsvLogger()], cache_dir=url),
        lambda url: cl.CsvLogger(root_dir=url),
        cl.CsvLogger,
        adapters.FileAdapterFactory,
        adapters.TensorboardAdapterFactory,
        lambda url: adapters.FileAdapter(None, url),
        lambda url: adapters.TensorboardAdapter(url, "name"),
    ],
)
def test_a_url_is_refused_from_python_too(build, url):
    with pytest.raises(cl.ConfigError, match="s3:// address"):
        build(url)
    assert not os.listdir()


def test_a_colon_in_a_path_makes_no_url():
    with cl.compose_logger("logging.root_dir='12:30/a:/b'", "logging.run_name='../a b'") as log:
        assert log.run_dir == Path("12:30/a:/b/_._a b").absolute()
