import argparse
import enum
import json
import re
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import support
from omegaconf import OmegaConf

import composable_logs as cl
from composable_logs.run.naming import run_name
from composable_logs.run.params import plain_params
from composable_logs.run.secrets import Secrets
from composable_logs.run.settings import RunSettings


def test_timestamp_policies(monkeypatch):
    def name(policy):
        return support.manager("csv", timestamp=policy, timestamp_format="%d/%H").run_dir.name

    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-9")
        time.tzset()
        before, names, after = datetime.now(UTC), [name("utc"), name("local")], datetime.now(UTC)
    time.tzset()
    for found, hours in zip(names, (0, 9), strict=True):
        assert found in {f"run_{t + timedelta(hours=hours):%d-%H}" for t in (before, after)}
    assert [name("none"), name("none")] == ["run", "run_2"]


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        (
            ["lr=0.001", "+net.depth=3", "logging.resume=true", "logger=[csv]"],
            "e_lr-0.001_net.depth-3",
        ),
        (["preset=a", "hydra.job.chdir=true", "~logger.csv", "api_key=***"], "e"),
        (["data='../a b/$(x);é'", "~drop", "shift=-1"], "e_data-a-b-x_no-drop_shift-neg1"),
    ],
)
def test_names_from_overrides(overrides, name):
    assert run_name("e", overrides, RunSettings(timestamp="none")) == name


def test_long_or_odd_names_fit_one_directory():
    names = {run_name("../損" * 99, [f"x={'y' * 300}{i}"], RunSettings()) for i in range(2)}
    assert len(names) == 2
    assert all(len(name.encode()) < 200 and re.fullmatch(r"\w[\w.-]*", name) for name in names)


def test_odd_params_never_crash():
    colour = enum.Enum("Colour", {"RED": "red"}).RED
    config = OmegaConf.create(
        {"base": 1, "lr": "${base}", "m": "???", "bad": "${no}", "me": "${me}"}
    )
    params = {"p": Path("a/b"), "e": colour, "b": np.True_, "o": object(), 3: {4}, "config": config}
    with support.manager(params=argparse.Namespace(all=params)) as log:
        pass
    resolved = {"base": 1, "lr": 1, "m": "???", "bad": "${no}", "me": "${me}"}
    expected = {"p": "a/b", "e": "red", "b": True, "o": "object", "3": [4], "config": resolved}
    assert cl.load_run(log.run_dir).params == {"all": expected}


def test_a_config_that_refers_to_its_own_parent():
    config = OmegaConf.create({"a": {"up": "${a}", "x": 1}})
    assert plain_params(config) == {"a": {"up": "${a}", "x": 1}}


def test_params_that_contain_themselves_are_refused():
    params = {}
    params["loop"] = [params]
    with pytest.raises(cl.ConfigError, match="'loop' contains itself"):
        support.manager(params=params)


@pytest.mark.parametrize(
    ("key", "value", "stored"),
    [
        *((key, "dummy", "***") for key in ("api_key", "HF_TOKEN", "dbPassword", "client-secret")),
        ("password", 1234, "***"),
        ("credentials", {"user": "u"}, "***"),
        ("my_dsn", "dummy", "***"),
        ("url", "postgres://me:p@ss@host/db", "postgres://me:***@host/db"),
        ("url", "smtp://me@x.org:dummy@host", "smtp://me@x.org:***@host"),
        ("url", Path("s3://me:dummy@host"), "s3:/me:***@host"),
        ("db", "host=h password='a b' port=1", "host=h password=*** port=1"),
        ("db", "Server=h;Password = dummy;Port=1", "Server=h;Password = ***;Port=1"),
        ("url", "redis://:a/b@host", "redis://:***@host"),
        (
            "url",
            "https://host/x?a=1&access_token=dummy&b=2",
            "https://host/x?a=1&access_token=***&b=2",
        ),
        ("url", f"https://{'t' * 30}@host/x", "https://***@host/x"),
        ("url", "https://host:8080/@me", "https://host:8080/@me"),
        ("url", "https://host:8080/x/y@v1", "https://host:8080/x/y@v1"),
        *((key, "v", "v") for key in ("num_tokens", "tokenizer", "pad_token", "key", "author")),
        ("use_auth_token", True, True),
    ],
)
def test_secrets(key, value, stored):
    assert plain_params({"a": [{key: value}]}, Secrets(["*_dsn"])) == {"a": [{key: stored}]}


def test_the_git_commit_is_recorded():
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=0"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "x", "--allow-empty"], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    with support.manager("csv") as log:
        pass
    assert json.loads((log.run_dir / "run.json").read_text())["git_commit"] == head


def test_a_trainers_params_are_added_and_do_not_name_the_run():
    with support.manager("csv", params={"lr": 1}) as log:
        log.log_params({"lr": 2, "batch": 8, "hub_token": "x"})
    assert cl.load_run(log.run_dir).params == {"lr": 1, "batch": 8, "hub_token": "***"}
    assert support.manager("csv", params={"lr": 1}, resume=True).run_dir == log.run_dir


@pytest.fixture
def version_1(tmp_path):
    """A run in format 1, killed at step 14. Never write this fixture again: add another."""
    return Path(
        shutil.copytree(support.ROOT / "tests/fixtures/format-1", tmp_path / "logs/run_old")
    )


def test_format_1_loads(version_1):
    run = cl.load_run(version_1)
    assert (run.status, run.params) == ("interrupted", {"lr": 0.1, "api_key": "***"})
    assert [type(value) for value in run.media.value] == [str, cl.Image, cl.Histogram]
    for source in ("csv", "jsonl", "pandas", "file"):
        found = support.points(version_1, source)
        assert found["train/r"] == [(step, step / 4) for step in range(1, 15)]
        assert repr(found["=odd, name"]) == "[(1, nan)]"
    assert support.points(version_1, "tensorboard")["train/r"] == [(3, 1.5), (7, 5.5), (11, 9.5)]


def test_format_1_resumes(version_1):
    children = {kind: store() for kind, store in support.STORES.items()}
    children["tensorboard"] = cl.TensorboardLogger(train_interval=4, reduce="sum")
    with cl.LoggerManager(children, train_interval=1, resume=True, params={"lr": 0.1}) as log:
        assert (log.restore_data(), log.checkpoint_path) == ((2, 10, 0), str(version_1 / "2.pt"))
        log.log_train_data({"r": 100}, 11)
    for source in support.STORES:
        found = support.points(version_1, source)
        assert found["train/r"][-1] == (11, 100 + 27 / 4 * (source == "tensorboard"))
        assert len(found["train/r"]) == (3 if source == "tensorboard" else 11)
        assert found["info/best"] == [(1, 5), (2, 10)]


def test_a_newer_format_is_refused(version_1):
    path = version_1 / "run.json"
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 3'))
    for action in (cl.load_run, lambda run: support.manager(resume=run).restore_data()):
        with pytest.raises(cl.LoggingError, match=r"format version 3.*Upgrade"):
            action(version_1)
    with pytest.raises(cl.LoggingError, match=r"format version 3.*Upgrade"):
        support.manager(resume=True, params={"lr": 0.1}).restore_data()
