import enum
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import structlog
import support

from composable_logs import adapters


class Algo:
    def __init__(self):
        self.gradients = {}
        self.impl = SimpleNamespace(modules=SimpleNamespace(get_gradients=self.gradients.items))

    def save(self, path):
        Path(path).write_text("model")


class Spy:
    def __init__(self):
        self.calls = []

    def create(self, algo, experiment_name, n_steps_per_epoch):
        self.name = experiment_name
        return self

    def __getattr__(self, method):
        return lambda *arguments: self.calls.append((method, *arguments))


def test_commit_writes_means_in_order_and_logs_one_line():
    spies = Spy(), Spy()
    factory = adapters.CombineAdapterFactory([*spies, adapters.NoopAdapterFactory()])
    logger = adapters.D3RLPyLogger(None, factory, "dqn", 10)
    logger.add_metric("loss", 1)
    logger.add_metric("loss", np.float32(2))
    adapters.set_log_context(rank=3)
    with structlog.testing.capture_logs() as lines:
        assert logger.commit(1, 10) == {"loss": 1.5}
    logger.save_model(10, "algo")
    logger.close()
    assert [(line["metrics"], line["rank"]) for line in lines] == [({"loss": 1.5}, 3)]
    assert re.fullmatch(r"dqn_\d{14}", spies[0].name)
    assert spies[0].calls == spies[1].calls
    assert spies[0].calls == [
        ("before_write_metric", 1, 10),
        ("write_metric", 1, 10, "loss", 1.5),
        ("after_write_metric", 1, 10),
        ("watch_model", 1, 10),
        ("save_model", 10, "algo"),
        ("close",),
    ]
    assert isinstance(logger.adapter, adapters.LoggerAdapter)
    assert isinstance(factory, adapters.LoggerAdapterFactory)


def test_the_buffer_is_emptied_on_an_error_too():
    spy = Spy()
    logger = adapters.D3RLPyLogger(None, spy, "dqn", 10, with_timestamp=False)
    spy.write_metric = lambda *_: 1 / 0
    with pytest.raises(KeyError), logger.measure_time("step"):
        raise KeyError
    with pytest.raises(ZeroDivisionError):
        logger.commit(1, 10)
    del spy.write_metric
    with logger.measure_time("other"):
        pass
    assert (list(logger.commit(2, 20)), spy.name) == (["time_other"], "dqn")


def test_file_adapter(tmp_path):
    algo = Algo()
    adapter = adapters.FileAdapterFactory().create(algo, "dqn", 10)
    colour = enum.Enum("Colour", {"RED": "red"}).RED
    adapter.write_params({"n": np.int64(1), "a": np.ones(2), "e": {"c": colour}, "api_key": "x"})
    names = ["loss", "Loss", "../up", "a/b", "a_b", "/abs"]
    for value, name in enumerate(names):
        adapter.write_metric(1, 10, name, value + 0.5)
    adapter.save_model(10, algo)
    out = tmp_path / "d3rlpy_logs/dqn"
    assert adapter.logdir == "d3rlpy_logs/dqn"
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {out}
    assert (out / "loss.csv").read_text() == "1,10,0.5\n"
    assert (out / "model_10.d3").exists()
    params = {"n": 1, "a": [1, 1], "e": {"c": "red"}, "api_key": "***"}
    assert json.loads((out / "params.json").read_text()) == params
    assert support.points(out) == {name: [(10, value + 0.5)] for value, name in enumerate(names)}


def test_gradient_files_get_a_header_after_warm_up_and_survive_a_restart():
    for epoch in (1, 2):
        algo = Algo()
        adapter = adapters.FileAdapter(algo, "out")
        adapter.watch_model(0, 0)
        algo.gradients["q.weight"] = np.array([1.0, 3.0])
        adapter.watch_model(epoch, 10 * epoch)
        with open("out/q.weight_grad.csv", "a") as file:
            file.write("9,9")  # torn by a kill
    assert Path("out/q.weight_grad.csv").read_text().splitlines()[:-1] == [
        "epoch,step,min,max,mean,std",
        "1,10,1.0,3.0,2.0,1.0",
        "2,20,1.0,3.0,2.0,1.0",
    ]


@pytest.mark.parametrize("params", [None, {"optim": {"lr": 0.5}}])
def test_tensorboard_adapter_writes_one_run_with_or_without_params(params, tmp_path):
    algo = Algo()
    algo.gradients["w"] = np.arange(4.0)
    logger = adapters.D3RLPyLogger(algo, adapters.TensorboardAdapterFactory(), "dqn", 10, False)
    if params:
        logger.add_params(params)
    for epoch in (1, 2):
        logger.add_metric("loss", epoch / 2)
        logger.commit(epoch, 10 * epoch)
    logger.save_model(20, algo)
    (file,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert file.parent == tmp_path / "tensorboard_logs/runs/dqn"
    assert support.tensorboard_points(file.parent) == {"metrics/loss": [(1, 0.5), (2, 1)]}
    events = support.accumulator(file.parent)
    assert [event.step for event in events.Histograms("histograms/w_grad")] == [1, 2]
    if params:
        assert b"optim.lr" in next(iter(events.PluginTagToContent("hparams").values()))


def test_the_older_form_of_create():
    adapter = adapters.TensorboardAdapterFactory("tb").create("old")
    adapter.write_metric(1, 10, "x", 2)
    adapter.watch_model(1, 10)
    assert support.tensorboard_points("tb/runs/old") == {"metrics/x": [(1, 2)]}
