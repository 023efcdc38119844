"""Real Hydra apps."""

import json
import os
import time

import pandas as pd
import pytest
import support

import composable_logs as cl

pytestmark = pytest.mark.warm("basics")

LOOP = """
with instantiate(cfg.logging) as log:
    for step in range(log.restore_data()[1] + 1, 101):
        log.log_train_data({"r": step}, step)
    log.save_data(1, 100, 0, lambda *_: print("checkpoint"))
"""


def test_each_backend_has_its_own_steps_under_the_launch_directory(tmp_path):
    overrides = (
        "logging.train_interval=10 logger.tensorboard.train_interval=50 hydra.job.chdir=true"
    )
    app = support.hydra_app(LOOP, "lr: 1e-3")
    support.python(app, "logger=[csv,tensorboard,jsonl,pandas]", *overrides.split(), "lr=0.5")
    run = support.only_run(tmp_path)
    assert (run.parent, run.name[:-14]) == (tmp_path / "logs", "app_lr-0.5_")
    tens = list(range(9, 100, 10))
    assert pd.read_csv(run / "csv/train.csv").env_step.tolist() == tens
    assert pd.read_json(run / "jsonl/records.jsonl", lines=True).step.tolist() == tens
    assert pd.read_csv(run / "pandas/train_log.csv").env_step.tolist() == tens
    assert pd.read_pickle(run / "pandas/train_log.pkl").env_step.tolist() == tens
    assert support.tensorboard_points(run / "tensorboard") == {"train/r": [(49, 49), (99, 99)]}
    assert cl.load_run(run).params == {"lr": 0.5}


def test_no_backends_write_nothing_and_still_checkpoint():
    assert support.python(support.hydra_app(LOOP), "logger=[]").stdout == "checkpoint\n"
    assert not os.path.exists("logs")


def test_params_that_differ_at_each_launch_or_cannot_resolve_do_not_stop_a_resume():
    config = """
    base: 0.1
    lr: ${base}
    out: ${hydra:runtime.output_dir}
    stamp: ${now:%H%M%S}
    below: ${out}/${stamp}
    missing: ???
    broken: ${nope}
    literal: \\${kept}
    model: {_target_: builtins.exit}
    """
    app = support.hydra_app(LOOP, config)
    for _ in range(2):
        support.python(app, "logging.resume=true")
        time.sleep(1)
    params = cl.load_run(support.only_run()).params
    assert params.pop("below") == f"{params.pop('out')}/{params.pop('stamp')}"
    assert params == {
        "base": 0.1,
        "lr": 0.1,
        "missing": "???",
        "broken": "${nope}",
        "literal": "${kept}",
        "model": {"_target_": "builtins.exit"},
    }


def test_secrets_reach_no_file_and_no_name():
    config = """
    api_key: x
    header: Bearer ${api_key}
    from_env: ${oc.env:MY_TOKEN}
    db: x
    pin: x
    extra: {password: x}
    api_keys: {one: x}
    num_tokens: 5
    logging: {secret_keys: [pin], train_interval: 1}
    """
    overrides = [
        "api_key=s3cr3t",
        "api_keys.one=s3cr3t",
        "db='pg://me:s3cr3t@h/d'",
        "pin=s3cr3t",
        "extra={password:s3cr3t}",
    ]
    app = support.hydra_app(LOOP, config)
    done = support.python(
        app, support.ALL_STORES, "+logger=console", *overrides, env={"MY_TOKEN": "s3cr3t"}
    )
    run = support.only_run()
    assert "s3cr3t" not in run.name + done.stdout + done.stderr
    assert not [p for p in run.rglob("*") if p.is_file() and b"s3cr3t" in p.read_bytes()]
    assert cl.load_run(run).params["header"] == "Bearer ***"
    assert cl.load_run(run).params["num_tokens"] == 5


def test_compose_logger_inside_an_app_leaves_hydra_working():
    body = """
    from composable_logs import compose_logger
    for name in "ab":
        compose_logger("logger=[csv]", f"logging.root_dir={name}", params=cfg).close()
    print(hydra.compose("config").seed)
    """
    assert (
        support.python(support.hydra_app(body, "seed: 3"), "hydra.job.chdir=true").stdout == "3\n"
    )
    assert [cl.load_run(support.only_run(root)).params for root in "ab"] == [{"seed": 3}] * 2


def test_an_app_that_resolves_and_prints_its_config():
    body = "from omegaconf import OmegaConf\nOmegaConf.resolve(cfg)\nprint(OmegaConf.to_yaml(cfg))"
    app = support.hydra_app(body + LOOP, "stamp: ${now:%f}")
    assert "train_interval: 1000" in support.python(app, "--cfg", "job", "--resolve").stdout
    for _ in range(2):
        support.python(app, "logging.resume=true")
    assert len(json.loads((support.only_run() / "run.json").read_text())["attempts"]) == 2


def test_a_mistake_stops_the_app_before_anything_is_written():
    done = support.python(support.hydra_app(LOOP), "+logger.csv.train_intervall=3", check=False)
    assert done.returncode == 1
    assert "logger.csv.train_intervall is not a setting" in done.stderr
    assert "Did you mean logger.csv.train_interval" in done.stderr
    assert not os.path.exists("logs")


@pytest.mark.parametrize("saves", [True, False])
def test_a_finished_job_of_a_sweep_keeps_its_records_and_can_still_go_further(saves):
    body = f"""
    with instantiate(cfg.logging) as log:
        for step in range(log.restore_data()[1] + 1, int(os.environ["UNTIL"])):
            log.log_train_data({{"pid": os.getpid()}}, step)
            if step == 10 and {saves}:
                log.save_data(1, step, 0)
    """
    command = support.hydra_app(body, "seed: 0"), "-m", "seed=1", "logging.resume=true"
    command += (support.ALL_STORES, "logging.train_interval=4")
    support.python(*command, env={"UNTIL": "18"})
    before = support.snapshot(run := support.only_run())
    support.python(*command, env={"UNTIL": "18"})
    assert support.snapshot(run) == before
    support.python(*command, env={"UNTIL": "24"})
    for source in support.STORES:
        assert cl.load_run(run, source).metrics.step.tolist() == [3, 7, 11, 15, 19, 23]


@pytest.mark.parametrize("reducer", ["last", "mean"])
def test_a_finished_job_of_a_sweep_that_now_logs_a_new_scope_doubles_nothing(reducer):
    body = """
    with instantiate(cfg.logging) as log:
        log.restore_data()
        for step in range(int(os.environ["UNTIL"])):
            for scope in os.environ["SCOPES"].split():
                log.log({"x": step}, step, scope=scope)
    """
    command = support.hydra_app(body, "seed: 0"), "-m", "seed=1", "logging.resume=true"
    command += ("logger=[csv]", f"logging.reduce={reducer}")
    for until, scopes in ((6, "old"), (3, "old new"), (6, "old new"), (8, "old new")):
        support.python(*command, env={"UNTIL": str(until), "SCOPES": scopes})
    expected = [(step, step) for step in range(8)]
    assert support.points(support.only_run()) == {"old/x": expected, "new/x": expected}
