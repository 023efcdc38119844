import codecs
from pathlib import Path

import pytest
import support

PRESET = """\
# @package _global_
# Our own [bold]way[/].
logging:
  train_interval: 50
logger:
  tensorboard:
    train_interval: 5000
"""


def preset(data=None):
    support.write("team/preset/ours.yaml", "").write_bytes(data or PRESET.encode())


def row(done, name):
    return next(line for line in done.lines if line[:1] == [name])


def test_check_says_where_and_how_often_and_writes_nothing(cli):
    preset()
    before = set(Path().rglob("*"))
    overrides = ["logger.csv.root_dir=/elsewhere", "logger.csv.exclude=[info/*]", "~logger.console"]
    done = cli("check", "-cd", "team", "preset=ours", "logging.root_dir=out", *overrides)
    assert row(done, "run") == ["run", str(Path("out/<run>").absolute())]
    assert row(done, "csv")[1:3] == ["/elsewhere/<run>", "50"]
    assert row(done, "csv")[-1] == 'exclude=["info/*"]'
    assert row(done, "tensorboard")[1:3] == ["<run>/tensorboard", "5000"]
    assert "console" not in done.out
    assert set(Path().rglob("*")) == before


def test_a_crlf_preset_works_without_the_backend_that_it_tunes(cli):
    preset(PRESET.replace("\n", "\r\n").encode())
    for how in (["-cd", "team", "preset=ours"], ["team/preset/ours.yaml"]):
        done = cli("check", *how, "logger=[csv]")
        assert row(done, "csv")[2] == "50" and "tensorboard" not in done.out


@pytest.mark.parametrize(
    "how",
    [["app/train.yaml"], ["--config", "app/train.yaml"], ["-cd", "app", "-cn", "train"]],
)
def test_check_takes_an_apps_config(cli, how):
    text = "defaults: [composable_logs, _self_]\nn: 7\nlogging:\n  train_interval: ${n}\n"
    support.write("app/train.yaml", text)
    assert row(cli("check", *how, "n=9"), "csv")[2] == "9"


def test_check_shows_a_services_address_without_its_password(cli):
    done = cli("check", "logger=[mlflow]", "logger.mlflow.tracking_uri='http://me:pw@127.0.0.1:9'")
    assert "tracking_uri=http://me:***@127.0.0.1:9" in done.out
    assert "nothing would be written" in cli("check", "logger=[]").out


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (codecs.BOM_UTF8 + PRESET.encode(), "byte order mark"),
        (PRESET.partition("\n")[2].encode(), "@package _global_"),
        (PRESET.replace("  train", "\ttrain").encode(), "ours.yaml"),
        (PRESET.encode("utf-16"), "-8"),
    ],
)
def test_check_and_presets_name_what_is_wrong_with_a_preset(cli, data, cause):
    preset(data)
    assert cause in cli("check", "-cd", "team", "preset=ours", code=1).err
    assert row(cli("presets", "-cd", "team"), "ours")[1] == "FAULTY:"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["+logger.csv.train_intervall=3"], "Did you mean logger.csv.train_interval"),
        (["logging.flush_secs=soon"], "logging.flush_secs must be a number"),
        (["preset=clustre"], "cluster"),
        (["logger=[csv"], "[csv"),
        (["cluster"], "preset=cluster"),
        (["-cd", "nowhere"], "nowhere does not exist"),
        (["missing.yaml"], "missing.yaml does not exist"),
        (["-cn", "missing"], "missing"),
    ],
)
def test_check_names_a_mistake(cli, arguments, message):
    assert message in cli("check", *arguments, code=1).err


def test_presets_lists_a_line_each(cli):
    preset()
    done = cli("presets", "-cd", "team")
    assert " ".join(row(done, "ours")) == f"ours Our own [bold]way[/]. (from {Path.cwd()}/team)"
    for name in ("debug", "local", "cluster", "quiet", "console", *support.STORES):
        assert len(row(done, name)) > 3 and "FAULTY:" not in row(done, name)
