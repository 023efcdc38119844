import json
import os
import shutil

import pytest
import support

import composable_logs as cl

pytestmark = pytest.mark.warm("basics")

TEAM = support.ROOT / "examples/team_presets"
SHOW = """
log = instantiate(cfg.logging)
print({child.kind: child.train_interval for child in log.loggers})
"""


@pytest.mark.parametrize(
    "preset", sorted(p.stem for p in (support.ROOT / "conf/preset").glob("*.yaml"))
)
@pytest.mark.parametrize("backends", [(), ("logger=[csv]",)])
def test_every_shipped_preset_logs(preset, backends):
    with cl.compose_logger(f"preset={preset}", *backends) as log:
        log.log_train_data({"r": 1}, 999)
    assert support.points(log.run_dir, "csv") == {"train/r": [(999, 1)]}


def test_quiet_stacks_on_another_preset(capsys):
    with cl.compose_logger("preset=[cluster,quiet]") as log:
        log.log({"x": 1}, 0)
    assert (capsys.readouterr().out, cl.load_run(log.run_dir).source) == ("", "jsonl")


def test_the_order_of_precedence():
    """Each layer sets the keys of the next, and one more that only it gets to decide."""
    keys = ["train_interval", "test_interval", "update_interval", "info_interval", "interval"]

    def layer(number):
        return "logging: " + json.dumps(dict.fromkeys(keys[number - 1 : 4], 10 * number))

    support.write("team/preset/a.yaml", f"# @package _global_\n{layer(1)}")
    support.write("team/preset/b.yaml", f"# @package _global_\n{layer(2)}")
    body = f"print([getattr(instantiate(cfg.logging).loggers[0], key) for key in {keys}])"
    app = support.hydra_app(body, layer(3))
    done = support.python(app, "-cd", "team", "preset=[a,b]", "logging.info_interval=40")
    assert done.stdout == "[10, 20, 30, 40, 1]\n"


def test_a_teammates_preset_with_crlf_and_a_deselected_backend(tmp_path):
    text = (TEAM / "folder/preset/lab.yaml").read_text()
    support.write("team/preset/lab.yaml", "").write_bytes(text.replace("\n", "\r\n").encode())
    command = support.hydra_app(SHOW), "-cd", tmp_path / "team", "preset=lab"
    assert support.python(*command).stdout == "{'csv': 10, 'tensorboard': 500}\n"
    assert support.python(*command, "logger=[csv]").stdout == "{'csv': 10}\n"


def test_presets_from_an_installed_package(tmp_path):
    shutil.copytree(TEAM / "package", "package")
    options = "--quiet", "--no-index", "--no-build-isolation", "--target", "site"
    support.python("-m", "pip", "install", *options, "./package")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    support.python(support.hydra_app(SHOW), "preset=lab_archive", env=env)
    assert support.only_run().parent.name == "archive"


USELESS = {
    "logging: {train_interval: 5}": "first line of its file must be '# @package _global_'",
    "\ufeff# @package _global_\nlogging: {train_interval: 5}": "byte order mark",
    "defaults: [override /logger: [csv]]": "first line of its file must be",
    "\ufeff# @package _global_\ndefaults: [override /logger: [csv]]": "byte order mark",
    "# @package _global_\n": "it sets no key",
    "# @package _global_\nloging: {train_interval: 5}": "Did you mean 'logging'?",
    "# @package _global_\ntrain_interval: 5": "train_interval belongs under 'logging:'",
}


@pytest.mark.parametrize(("text", "cause"), USELESS.items())
def test_a_preset_that_would_do_nothing_is_refused(text, cause):
    support.write("team/preset/bad.yaml", text)
    app = support.hydra_app(SHOW)
    done = support.python(app, "-cd", "team", "preset=[quiet,bad]", check=False)
    with pytest.raises(cl.ConfigError) as error:
        cl.compose_logger("preset=bad", config_dir="team")
    assert cause in done.stderr and cause in str(error.value)
    assert not os.path.exists("logs")


def test_a_useless_preset_in_the_apps_defaults_list_is_refused():
    app = support.hydra_app(SHOW)
    support.write("preset/bad.yaml", "# @package _global_\nloging: {train_interval: 5}")
    support.write(
        "config.yaml", "defaults: [composable_logs, _self_, override preset: [quiet, bad]]"
    )
    assert "Did you mean 'logging'?" in support.python(app, check=False).stderr


def test_a_preset_that_misspells_a_backend_is_refused():
    support.write("team/preset/p.yaml", "# @package _global_\nlogger: {tensorbord: {interval: 5}}")
    with pytest.raises(cl.ConfigError, match=r"Did you mean logger\.tensorboard"):
        cl.compose_logger("preset=p", "logger=[csv]", config_dir="team")
