"""A call like the ones before takes a short cut, which must store what the long way does."""

import random
import struct
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
import support

import composable_logs as cl
from composable_logs.pipeline import reading


def payload(step):
    return {
        "episodes": step,
        "steps": np.int64(2**62 + step),
        "done": step % 2 == 0,
        "returns": np.array([1.0, 2.0]),
        "stat": {
            "mean": np.float64(step / 7),
            "std": np.float32(step / 3),
            "of": {"n": np.int32(3)},
        },
        "lens": {"mean": 0.1 * step},
        "nothing": None,
    }


CHANGES = {
    "other inner name": {"lens": {"max": 1.5}},
    "inner names in another order": {
        "stat": {"std": np.float64(1), "mean": np.float32(2), "of": {}}
    },
    "other inner type": {"lens": {"mean": 3}},
    "inner text": {"lens": {"mean": "none yet"}},
    "inner None": {"lens": {"mean": None}},
    "a number for a dict": {"lens": 4.5},
    "a dict for None": {"nothing": {"now": 1.0}},
    "an array with no axis": {"returns": np.array(2.5)},
    "an array of one": {"returns": np.array([2.5])},
    "a huge integer": {"episodes": 2**70},
    "NaN": {"lens": {"mean": float("nan")}},
}


class Seen(cl.Backend):
    """Called at once, with the records themselves."""

    def __init__(self):
        super().__init__()
        self.records = []

    def append(self, records):
        self.records += [repr((r.step, r.names, r.values)) for r in records]


def stored(call, payloads):
    children = {"jsonl": cl.JsonlLogger(), "seen": (seen := Seen())}
    with cl.LoggerManager(children, train_interval=1) as log:
        for step, one in enumerate(payloads):
            getattr(log, call)(one, step)
    lines = cl.JsonlLogger(log.run_dir / "jsonl").read()
    return [repr((r.step, r.names, r.values)) for r in lines], seen.records


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize("call", ["log_train_data", "log"])
def test_a_payload_that_changes_is_stored_as_if_each_call_were_the_first(call):
    payloads = [
        payload(step) | (change if step in (6, 7, 8, 9, 11) else {})
        for change in CHANGES.values()
        for step in range(14)
    ]
    # Only a real dict takes the short cut.
    assert stored(call, payloads) == stored(call, map(OrderedDict, payloads))


@pytest.mark.parametrize("width", [3, 600])
def test_flat_payloads_of_any_width_and_keys_that_look_like_code(width):
    names = ["data_0", "'); raise SystemExit #\n", "step", *(f"m{i}" for i in range(3, width))]
    usual = dict.fromkeys(names, 0.5)
    changes = usual | {"step": 2}, dict(reversed(usual.items())), usual | {"more": {}}
    payloads = [one for change in changes for one in (*[usual] * 5, change)]
    found = stored("log", payloads)
    assert found == stored("log", map(OrderedDict, payloads)) and len(found[0]) == 18


def test_nested_payloads_that_take_turns_are_not_read_value_by_value(monkeypatch):
    read, flatten = [], reading.flatten
    monkeypatch.setattr(reading, "flatten", lambda data: read.append(data) or flatten(data))
    lines, _ = stored(
        "log_train_data", (payload(s) | {"lens": {"a": 1} if s % 2 else None} for s in range(200))
    )
    assert len(lines) == 200 and len(read) < 10


def test_an_array_is_stored_after_many_that_could_not_be():
    with support.manager("jsonl", exclude_arrays=False) as log:
        with pytest.warns(cl.LoggingWarning, match="'train/a' is left out"):
            for step in range(9):
                log.log_train_data({"x": 1.0, "a": np.array(["p", "q"])}, step)
        log.log_train_data({"x": 1.0, "a": np.array([1.0, 2.0])}, 9)
    assert cl.load_run(log.run_dir).media.step.tolist() == [9]


@pytest.mark.parametrize("nested", [False, True])
def test_floats_read_back_bit_for_bit(nested):
    rng = random.Random(0)
    floats = [x for x in struct.unpack("3000d", rng.randbytes(24_000)) if x == x]
    floats += [0.0, -0.0, 5e-324, 1e15, 1e16, 1e22, 1e-5, 1.7976931348623157e308]
    with support.manager() as log:
        for step, x in enumerate(floats):
            log.log({"a": {"x": np.float64(x)}} if nested else {"a/x": x}, step)
    for source in (None, "csv", "jsonl", "pandas", "file"):
        found = cl.load_run(log.run_dir, source).metrics.value.to_numpy()
        assert found.tobytes() == np.array(floats).tobytes(), source


def changing_records():
    rng, names = random.Random(1), [f"m{i}" for i in range(40)]
    for step in range(1500):
        chosen = rng.sample(names[: 10 + step // 50], 3)
        yield {name: rng.choice([step, rng.random()]) for name in chosen}


def test_names_that_change_at_each_call_read_back_wherever_the_blocks_end():
    expected, frames = {}, []
    for step, record in enumerate(changing_records()):
        for name, value in record.items():
            expected.setdefault(name, []).append((step, value))
    for flush_every in (97, 10_000):
        with support.manager("csv", "jsonl") as log:
            for step, record in enumerate(changing_records()):
                log.log(record, step)
                if step % flush_every == 0:
                    log.flush()
        for source in (None, "csv", "jsonl"):
            assert list(support.points(log.run_dir, source).items()) == list(expected.items())
        frames.append(cl.load_run(log.run_dir).metrics.drop(columns="wall_time"))
    pd.testing.assert_frame_equal(*frames)


@pytest.mark.filterwarnings("error")
def test_a_long_runs_pickle_has_the_types_of_its_whole_columns():
    rows = [
        {"n": step, "x": step if step < 5000 else 0.5, "odd": float("nan")} for step in range(9000)
    ]
    rows[8500] |= {"late": 3, "text": "hello", "odd": 1}
    with support.manager("pandas") as log:
        for step, row in enumerate(rows):
            log.log(row, step)
    expected = pd.DataFrame({"step": step, **row} for step, row in enumerate(rows))
    found = pd.read_pickle(log.run_dir / "pandas/metrics_log.pkl")
    pd.testing.assert_frame_equal(found, expected.rename_axis("index"))
