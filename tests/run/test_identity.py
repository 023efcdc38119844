"""Two experiments are never taken for one in silence, and looking at a run does not change it."""

import copy
import json
import random
import tempfile
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import support
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from support import manager, points

import composable_logs as cl

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


def launch(params, **options):
    """Returns the run, and the warnings."""
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        with manager("csv", params=params, resume=True, record_code=False, **options) as log:
            epoch = log.restore_data()[0] + 1
            log.log({"a": 1}, epoch)
            log.save_data(epoch, 0, 0)
    return log.run_dir, [str(one.message) for one in told]


class Settings:
    def __init__(self, value):
        self.value = value


class Slots:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class Polite(Settings):
    def __str__(self):
        return "my settings"


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


def in_a_large_array(value):
    array = np.zeros(3000, object)
    array[1500] = value
    return array


#: The ways in which a value can lie in a config.
HOLDERS = {
    "plain": lambda value: value,
    "list": lambda value: [0, value],
    "nested": lambda value: {"inner_token": value},
    "text": lambda value: f"--flag pool_token={value!r}",
    "object": Settings,
    "slots": Slots,
    "deep": lambda value: Settings(Slots(Settings(Slots(Settings(value))))),
    "long": lambda value: Settings(["x" * 400, value]),
    "partial": lambda value: partial(max, key=value),
    "closure": lambda value: lambda: value,
    "method": lambda value: Settings(value).__init__,
    "str": Polite,
    "class": lambda value: type("Config", (), {"value": value})(),
    "compiled": lambda value: random.Random(repr(value)),
    "odd": lambda value: Settings(AttributeDict(value=value)),
    "column": lambda value: pd.DataFrame({repr(value): [1]}),
    "array": in_a_large_array,
    "table": lambda value: pd.DataFrame({"x": in_a_large_array(value)}),
}
KEYS = ["lr", "pool_token", "poolToken", "noise_sig", "model.signature", "pad_token", "num_tokens"]
VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-2, 2**70),
    st.floats(),
    st.sampled_from(["cls", "mean", "[CLS]", "", "1", "layer12embedding", "layer13embedding"]),
    st.text("ab é/=", max_size=4),
)


@pytest.mark.usefixtures("no_waiting_for_the_disk")
@settings(
    max_examples=250, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.sampled_from(KEYS), st.sampled_from(list(HOLDERS)), VALUES, VALUES, st.booleans())
def test_configs_that_differ_in_no_secret_never_continue_one_run_without_a_warning(
    key, holder, one, other, as_omegaconf
):
    are_numbers = all(type(value) in (int, float) for value in (one, other))
    assume(repr(one) != repr(other) and not (are_numbers and one == other))

    def params(value):
        made = {"seed": 0, "api_key": "dummy-key", key: HOLDERS[holder](value)}
        is_plain = holder in ("plain", "list", "nested", "text")
        return OmegaConf.create(made) if as_omegaconf and is_plain else made

    with tempfile.TemporaryDirectory() as root:
        first, _ = launch(params(one), root_dir=root)
        second, told = launch(params(other), root_dir=root)
        assert first != second or any(key in text for text in told)
        assert launch(params(other), root_dir=root)[0] == second


def test_a_param_that_looks_secret_is_named_and_two_values_are_two_runs():
    (cls, told), (mean, _) = (launch({"pool_token": value}) for value in ("cls", "mean"))
    assert cls != mean and cl.load_run(cls).params == {"pool_token": "***"}
    assert len(told) == 1 and "logging.public_keys=[pool_token]" in told[0]
    assert cl.load_sweep("logs").summary("a").n.tolist() == [1, 1]
    assert launch({"pool_token": "cls"}, public_keys=["pool_*"]) == (cls, [])
    assert cl.load_run(cls).params == {"pool_token": "cls"}


def test_a_sweep_over_such_a_param_trains_each_value():
    body = """
        with instantiate(cfg.logging) as log:
            if not log.restore_data()[0]:
                log.log({"length": len(cfg.pool_token)}, 1)
                log.save_data(1, 0, 0)
    """
    app = support.hydra_app(body, "pool_token: cls\nname: run-${pool_token}")
    for _ in range(2):
        support.python(app, "-m", "pool_token=cls,mean", "logging.resume=true")
    assert sorted(points(run)["length"] for run in support.runs()) == [[(1, 3)], [(1, 4)]]


@pytest.mark.parametrize("key", ["api_key", "hf_token", "token", "db.password"])
def test_a_new_secret_continues_the_run_and_nothing_of_it_is_stored(key, caplog):
    assert launch({key: "dummy-1"}) == launch({key: "dummy-2"}) == (support.only_run(), [])
    assert "#" not in json.dumps(
        json.loads((support.only_run() / "run.json").read_text())["volatile_params"]
    )
    assert [key in message for message in caplog.messages] == [True, True]


def test_an_objects_contents_count_and_its_texts_are_not_stored():
    def settings_of(lr):
        return {"settings": Settings({"lr": lr, "password": "dummy-pass"})}

    first, second = launch(settings_of(0.1))[0], launch(settings_of(0.9))[0]
    assert first != second and launch(settings_of(0.1)) == (first, [])
    stored = cl.load_run(first).params["settings"]
    assert stored.startswith("Settings(sha256=")
    assert cl.load_run(launch({"s": Settings(0.1)})[0]).params["s"] == "Settings(value=0.1)"
    assert "dummy" not in repr(cl.load_run(launch({"client": Settings("dummy-key")})[0]).params)
    loop = Settings(None)
    loop.value = loop
    run, told = launch({"odd": loop}, root_dir="odd")
    assert not told and "cannot be told whether odd" in launch({"odd": loop}, root_dir="odd")[1][0]
    assert launch({"odd": loop}, root_dir="odd", resume_ignore=["odd"]) == (run, [])


def test_an_object_whose_repr_leaves_out_a_setting_gets_a_warning():
    from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

    def told(theta):
        return launch({"noise": OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1), theta)})[1]

    assert told(0.15) == told(0.15) == [] and "cannot be told whether noise" in told(0.5)[0]


@pytest.mark.parametrize("make", [torch.ones, np.ones, partial(torch.ones, dtype=torch.bfloat16)])
def test_a_large_array_is_its_shape_type_and_hash(make):
    changed = copy.deepcopy(array := make((4000, 300)))
    changed[2000, 7] = 2
    run = launch({"vectors": array, "small": make((2,))})[0]
    params = cl.load_run(run).params
    assert "(shape=[4000, 300], dtype=" in params["vectors"] and params["small"] == [1, 1]
    assert launch({"vectors": changed, "small": make((2,))})[0] != run


def test_a_run_of_an_earlier_release_is_still_found_with_a_warning():
    params = {"settings": Settings(0.1), "pool_token": "cls", "vectors": np.zeros(2000), "lr": 1}
    run = launch(params)[0]
    stored = json.loads((run / "run.json").read_text())
    del stored["attempts"][0]["user"]
    stored["volatile_params"] = {}
    stored["params"] |= {"settings": "Settings", "vectors": [0.0] * 2000}
    (run / "run.json").write_text(json.dumps(stored))
    found, told = launch(params)
    assert found == run and "cannot be told whether pool_token, settings, vectors" in told[0]
    assert launch(params | {"settings": Settings(0.9)})[0] != run


def test_folds_that_only_log_params_tells_apart_get_a_warning_and_keep_their_label():
    def fold(number):
        with manager("csv", params={"lr": 0.1}, resume=True) as log:
            log.log_params({"fold": number})
            if not log.restore_data()[0]:
                log.log({"accuracy": number}, 1)
                log.save_data(1, 0, 0)

    fold(0)
    fold(0)
    with pytest.warns(cl.LoggingWarning, match=r"fold \(0 then, 1 now\).* in params="):
        fold(1)
    assert cl.load_run(support.only_run()).params == {"lr": 0.1, "fold": 0}


def test_two_people_get_a_run_each_and_may_name_the_others(monkeypatch):
    def as_user(name, resume=True):
        monkeypatch.setenv("LOGNAME", name)
        with manager("csv", params={"lr": 0.1}, resume=resume) as log:
            log.save_data(log.restore_data()[0] + 1, 0, 0)
        return log.run_dir

    first = as_user("user1")
    with pytest.warns(cl.LoggingWarning, match="belongs to user1"):
        second = as_user("user2")
    assert first != second and (as_user("user1"), as_user("user2")) == (first, second)
    assert as_user("user2", first) == first


def test_a_growing_sweep_gets_no_advice_that_would_merge_its_runs():
    app = support.hydra_app(
        "instantiate(cfg.logging).log({'a': 1}, 1)", "seed: 0\nlr: 1\nepochs: 1"
    )
    sweep = app, "-m", "logger=[csv]", "logging.resume=true"
    support.python(*sweep, "seed=0", "lr=1,2", "hydra.sweep.dir=first")
    for number, grown in enumerate([("seed=1", "lr=1"), ("seed=0", "lr=3")]):
        assert (
            "resume_ignore"
            not in support.python(*sweep, *grown, f"hydra.sweep.dir=s{number}").stderr
        )
    assert "resume_ignore=[epochs]" in support.python(*sweep, "epochs=2").stderr


@pytest.mark.parametrize("crashes", [False, True])
def test_a_script_that_only_looks_leaves_a_finished_run_as_it_was(crashes):
    warnings.filterwarnings("ignore", ".* is resumed with other values")
    with manager(params={"seed": 3}) as log:
        log.log({"loss": 1}, 1)
        log.save_data(1, 0, 0)
        log.log({"loss": 2}, 2)
    run, before = log.run_dir, support.snapshot(log.run_dir)
    for _ in range(2):
        again = manager(resume=run, params={"episodes": 100}, tags=["looked"])
        again.restore_data()
        again.log_params({"trainer": 1})
        assert cl.load_run(run).status == "finished"
        again.close("failed" if crashes else "finished")
        found = cl.load_run(run)
        assert (found.status, found.params, found.error) == ("finished", {"seed": 3}, None)
        assert support.snapshot(run) == before
    with manager(resume=run, params={"episodes": 100}) as again:
        again.restore_data()
        again.log_params({"trainer": 1})
        with pytest.warns(cl.LoggingWarning, match="sets aside 1 record in .* logging.append_to"):
            again.log({"score": 5}, 9)
        found = cl.load_run(run)
        assert (found.status, found.params) == ("running", {"episodes": 100, "trainer": 1})
    assert json.loads((run / "file/params.json").read_text())["trainer"] == 1
