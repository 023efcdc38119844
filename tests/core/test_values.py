import array
import dataclasses
import gc
import math
import weakref
from collections import deque
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import support
import torch
import torchmetrics
from omegaconf import OmegaConf

import composable_logs as cl
from composable_logs.core.values import MAX_DEPTH, MAX_WIDTH
from composable_logs.testing import MemoryLogger


@pytest.fixture
def memory():
    return MemoryLogger()


@pytest.fixture
def log(memory):
    return cl.LoggerManager([memory], train_interval=1, exclude_arrays=False)


NUMBERS = {
    "f32": (np.float32(0.5), 0.5),
    "f16": (np.float16(0.5), 0.5),
    "u8": (np.uint8(3), 3),
    "bool": (True, 1),
    "np_bool": (np.True_, 1),
    "0d": (np.array(2.5), 2.5),
    "one": (np.array([2.5]), 2.5),
    "tensor": (torch.tensor(1.5), 1.5),
    "tensor_1x1": (torch.tensor([[4]]), 4),
    "grad": (torch.ones(1, requires_grad=True) * 2, 2.0),
    "bf16": (torch.tensor(1.5, dtype=torch.bfloat16), 1.5),
    "longdouble": (np.array([2.5], np.longdouble), 2.5),
    "boxed": (np.array([np.True_], object), 1.0),
    "unmasked": (np.ma.array([2.5], mask=[False]), 2.5),
    "cell": (pd.DataFrame([[2.5]]), 2.5),
    "decimal": (Decimal("0.25"), 0.25),
    "fraction": (Fraction(1, 4), 0.25),
}


@pytest.mark.parametrize("source", support.STORES)
def test_every_kind_of_number_is_the_number(source, memory):
    with cl.LoggerManager([support.STORES[source](), memory]) as log:
        log.log({name: given for name, (given, _) in NUMBERS.items()}, 0)
    assert support.points(log.run_dir) == {k: [(0, v)] for k, (_, v) in NUMBERS.items()}
    assert list(map(type, memory.records[0].values)) == [type(v) for _, v in NUMBERS.values()]


def test_nested_payloads_are_flattened(log, memory):
    @dataclasses.dataclass
    class Stats:
        mean: float
        unset: None = None

    config = OmegaConf.create({"x": 1, "y": "${x}"})
    log.log({"a": {"b": {"c": 1}, "none": None}, "s": Stats(2.0), "cfg": config, 7: 3}, 0)
    log.log(Stats(4.0), 1)
    assert [dict(record.items()) for record in memory.records] == [
        {"a/b/c": 1, "s/mean": 2.0, "cfg/x": 1, "cfg/y": 1, "7": 3},
        {"mean": 4.0},
    ]


@pytest.mark.parametrize("source", support.STORES)
def test_nan_and_infinities_differ_from_a_missing_value(source):
    with support.manager(source) as log:
        for step, value in enumerate([math.nan, None, math.inf, -math.inf]):
            log.log({"x": value, "y": 1}, step)
    assert repr(support.points(log.run_dir)["x"]) == "[(0, nan), (2, inf), (3, -inf)]"


@pytest.mark.parametrize("source", support.STORES)
def test_huge_numbers_spoil_nothing(source):
    with support.manager(source) as log:
        for step, value in enumerate([1.0, 2**70, -(10**400), 1e300]):
            log.log({"x": value}, step)
    largest = math.inf if source == "tensorboard" else 1e300
    assert support.points(log.run_dir, source)["x"] == [
        (0, 1),
        (1, 2**70),
        (2, -math.inf),
        (3, largest),
    ]
    assert support.points(log.run_dir)["x"][1:] == [(1, 2**70), (2, -math.inf), (3, 1e300)]


def test_an_array_a_tensor_and_a_list_are_alike(log, memory):
    five = [1.0, 2.0, 3.0, 4.0, 5.0]
    log.log({"a": np.array(five), "t": torch.tensor(five, dtype=torch.float64), "l": five}, 0)
    bare, tensor, listed = memory.records[0].values
    assert bare == tensor == listed == cl.Histogram(five)


WITH_GRAD = torch.tensor([1.0, 3.0], requires_grad=True) * 1
ONE_AND_THREE = {
    **{t: np.array([1, 3], t) for t in ("f2", "longdouble", "u1", "u8", ">f4", ">i2", "object")},
    "decimals": [Decimal(1), Fraction(3)],
    "masked": np.ma.array([[1, 99], [99, 3]], mask=[[0, 1], [1, 0]]),
    "nullable": pd.Series([1, 3], dtype="Int64"),
    "stdlib": array.array("f", [1, 3]),
    "deque": deque([1, 3]),
    "range": range(1, 4, 2),
    "bfloat16": WITH_GRAD.bfloat16(),
    "uint32": torch.tensor([1, 3], dtype=torch.uint32),
    "negated view": torch.tensor([-1j, -3j]).conj().imag,
    "with grad": list(WITH_GRAD),
    "with grad, in bfloat16": tuple(WITH_GRAD.bfloat16()),
    "with grad, ragged": [WITH_GRAD[0], WITH_GRAD[1:]],
    "with grad, mixed": [WITH_GRAD[0], 3],
}


@pytest.mark.parametrize("name", ONE_AND_THREE)
def test_arrays_of_less_usual_types_are_taken(name, log, memory):
    log.log({"bare": ONE_AND_THREE[name], "wrapped": cl.Histogram(ONE_AND_THREE[name])}, 0)
    assert memory.records[0].values == (cl.Histogram([1.0, 3.0]),) * 2


def test_the_statistics_of_float16_do_not_overflow():
    assert cl.Histogram(np.array([-6e4, 6e4], np.float16)).distribution.std == 6e4


def test_a_masked_value_is_no_value(log, memory):
    hidden = np.ma.array([[0.5, 1.0]], mask=[[0, 1]])
    log.log({"mean": hidden[0, 1], "one": hidden[:, 1], "image": cl.Image(hidden)}, 0)
    log.log({"text": cl.Text(hidden), "grad": cl.Text(list(WITH_GRAD))}, 1)
    assert [dict(record.items()) for record in memory.records] == [
        {"image": cl.Image([[0.5, 0.0]])},
        {"text": "[[0.5, None]]", "grad": "[1.0, 3.0]"},
    ]


def test_a_torchmetrics_object_is_its_result_and_is_not_reset(log, memory, recwarn):
    mean, unused = torchmetrics.MeanMetric(), torchmetrics.SumMetric()
    both = {"low": torchmetrics.MinMetric(), "high": torchmetrics.MaxMetric()}
    both, score = torchmetrics.MetricCollection(both, prefix="val_"), torchmetrics.R2Score()
    score.update(torch.ones(1), torch.ones(1))
    for step in (0, 1):
        mean.update(2 * step), both.update(torch.tensor([1.0, 5.0 + step]))
        log.log({"mean": mean, "twice": 2 * mean, "a": both, "unused": unused, "r2": score}, step)
    log.log(both, 2)
    assert [dict(record.items()) for record in memory.records] == [
        {"mean": 0, "twice": 0, "a/val_high": 5, "a/val_low": 1},
        {"mean": 1, "twice": 2, "a/val_high": 6, "a/val_low": 1},
        {"val_high": 6, "val_low": 1},
    ]
    no_update, failed = (str(warning.message) for warning in recwarn)
    assert "'unused'" in no_update and "'r2'" in failed and "two samples" in failed


def test_excluded_arrays_are_silent_in_tianshous_calls_and_named_in_log(memory, recwarn):
    log = cl.LoggerManager([memory], train_interval=1)
    log.log_train_data({"a": np.ones(5), "one": np.ones(1), "empty": np.ones(0), "x": 1}, 0)
    assert not recwarn.list
    for step in (0, 1):
        log.log({"t": torch.ones(5), "x": 1}, step)
    assert ["'t'" in str(warning.message) for warning in recwarn] == [True]
    assert {record.names for record in memory.records} == {("x",)}


@pytest.mark.parametrize(
    "odd",
    [
        object(),
        1j,
        torch.tensor(1j),
        ["a"],
        [[1], [2, 3]],
        b"x",
        [1, None],
        torch.nn.UninitializedParameter(),
        [torch.ones(2, device="meta")],
    ],
)
def test_a_value_that_nothing_holds_is_left_out_with_one_warning(odd, log, memory, recwarn):
    for step in range(3):
        log.log({"odd": odd, "x": step}, step)
    assert [record.names for record in memory.records] == [("x",)] * 3
    assert ["'odd'" in str(warning.message) for warning in recwarn] == [True]


def test_each_record_has_the_values_of_its_own_moment():
    payload, numbers = {"x": 0.0, "n": {"y": 0}}, np.zeros(3)
    with support.manager("jsonl", exclude_arrays=False) as log:
        for step in range(3):
            payload["x"] = payload["n"]["y"] = numbers[:] = step
            log.log(payload, step)
            log.log({"a": numbers, "h": cl.Histogram(numbers)}, step)
    assert payload == {"x": 2, "n": {"y": 2}}
    run = cl.load_run(log.run_dir)
    assert run.metrics.value.tolist() == [0, 1, 2] * 2
    assert [value.distribution.mean for value in run.media.value] == [0, 1, 2] * 2


def test_steps_become_exact_integers(log, memory):
    for step in (np.int32(1), 3.0, torch.tensor(4), np.uint64(2**53 + 1)):
        log.log_train_data({"x": 1}, step)
    assert repr([record.step for record in memory.records]) == repr([1, 3, 4, 2**53 + 1])


@pytest.mark.parametrize("step", [3.5, None, "3", math.nan, math.inf, 2**63, np.ones(2)])
def test_other_steps_are_errors_even_on_a_skipped_call(step, memory):
    log = cl.LoggerManager([memory])
    log.log_train_data({"x": 1}, 999)
    for call in (log.log_train_data, log.log):
        with pytest.raises(ValueError, match="step must"):
            call({"x": 1}, step)


def test_payloads_past_the_limits_are_refused_and_logging_goes_on(log, memory):
    loop, deep, bomb = {}, {"x": 1}, {}
    loop["self"] = loop
    for _ in range(MAX_DEPTH):
        deep = {"d": deep}
    for _ in range(25):
        bomb = dict.fromkeys("abcd", bomb)
    for payload, message in [
        (loop, "'self' is nested more than 32 deep, or contains itself"),
        (deep, "nested more than"),
        (bomb, "at most 100,000"),
        (dict.fromkeys(range(MAX_WIDTH + 1), 1.0), "at most 100,000"),
        ({"a/b": 1, "a": {"b": 2}}, "both named 'a/b'"),
    ]:
        with pytest.raises(ValueError, match=message):
            log.log(payload, 0)
    with pytest.raises(TypeError, match="not float"):
        log.log(1.5, 0)
    log.log(deep["d"], 0)
    assert len(memory.records) == 1


@pytest.mark.parametrize("source", ["csv", "jsonl", "tensorboard"])
def test_text_that_utf8_cannot_hold_is_spelled_out(source):
    with support.manager(source) as log:
        log.log({"a\udcff": "b\udcff"}, 0, scope="s\udcff")
    row = cl.load_run(log.run_dir).media.iloc[0]
    assert (row.scope, row["name"], row.value) == ("s\\udcff", "a\\udcff", "b\\udcff")


class Remote(torch.Tensor):
    """Says that it is not on the CPU, and notes each call that would wait for a device."""

    waits = ()
    is_cpu = property(lambda self: False)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        result = super().__torch_function__(function, types, args, kwargs)
        if name in ("cpu", "to", "item", "tolist", "numpy", "__float__", "__array__"):
            cls.waits += (name,)
        return result.as_subclass(torch.Tensor) if name == "cpu" else result


@pytest.fixture
def remote():
    Remote.waits = ()
    return lambda *args, **kwargs: torch.tensor(*args, **kwargs).as_subclass(Remote)


def test_a_record_of_device_tensors_costs_one_transfer(log, memory, remote):
    values = {
        "flag": remote(True),
        "half": remote(1.5, dtype=torch.bfloat16),
        "big": remote(2**60 + 1),
        "double": remote([0.1], dtype=torch.float64),
        "strided": remote([1.0, 9.0, 3.0, 9.0])[::2],
        "hist": cl.Histogram(remote([1.0, 3.0])),
    }
    log.log(values, 0)
    assert Remote.waits == ("cpu",)
    histogram = cl.Histogram([1.0, 3.0])
    assert memory.records[0].values == (1, 1.5, 2**60 + 1, 0.1, histogram, histogram)


def test_a_list_of_device_tensors_costs_one_transfer(log, memory, remote):
    log.log({"losses": [remote(1.0), remote(3.0)]}, 0)
    assert Remote.waits == ("cpu",)
    assert memory.records[0].values == (cl.Histogram([1.0, 3.0]),)


def test_a_value_that_no_child_takes_is_not_touched(remote):
    class Figure:
        def savefig(self, *args, **kwargs):
            raise AssertionError("encoded")

    children = {"a": MemoryLogger(exclude=["*/t", "*/im"]), "b": MemoryLogger(include="test/*")}
    log = cl.LoggerManager(children, train_interval=100, interval=100)
    payload = {"t": remote(1.0), "im": cl.Image(Figure()), "x": 1}
    for step in (0, 1, np.int64(2), 99):
        log.log_train_data(payload, step)
        log.log(payload, step)
    assert Remote.waits == ()
    assert [record.step for record in children["a"].records] == [0, 99]


def test_no_graph_is_kept_alive():
    log = support.manager("jsonl", exclude_arrays=False, reduce="mean", train_interval=10)
    leaf = torch.ones(3, requires_grad=True)
    alive = weakref.ref(leaf)
    log.log_train_data({"loss": leaf.sum(), "a": leaf * 2, "h": cl.Histogram(leaf * 3)}, 9)
    log.log_train_data({"loss": leaf.sum()}, 10)
    del leaf
    gc.collect()
    assert alive() is None
