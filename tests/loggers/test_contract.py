"""Every built-in store against the contract, with its format's own reader beside ours."""

import csv
import json
from collections import Counter

import pandas as pd
import support

import composable_logs as cl
from composable_logs.testing import StoreContract


def count(records, kinds=(int, float, str)):
    return sum(isinstance(value, kinds) for record in records for value in record.values)


class TestCsv(StoreContract):
    store = cl.CsvLogger
    lead = 2

    def records(self, root):
        records, cells = super().records(root), 0
        for path in (root / "run/store").glob("*.csv"):
            with path.open(newline="") as file:
                assert len({len(row) for row in csv.reader(file, strict=True)}) == 1
            frame = pd.read_csv(path, dtype=str, keep_default_na=False)
            cells += (frame.iloc[:, self.lead :] != "").sum().sum()
        assert cells == count(records)
        return records


class TestPandas(TestCsv):
    store = cl.PandasLogger
    lead = 3


class TestJsonl(StoreContract):
    store = cl.JsonlLogger

    def records(self, root):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        records = super().records(root)
        lines = (root / "run/store/records.jsonl").read_bytes().splitlines()
        documents = [json.loads(line, parse_constant=refuse) for line in lines]
        assert [(d["step"], *d["values"]) for d in documents] == [
            (record.step, *record.names) for record in records
        ]
        return records


class TestFile(StoreContract):
    store = cl.FileLogger

    def records(self, root):
        records = super().records(root)
        frames = [pd.read_csv(path, header=None) for path in (root / "run/store").glob("*.csv")]
        assert Counter(step for frame in frames for step in frame[1]) == Counter(
            record.step for record in records for _ in record.names
        )
        return records


class TestTensorboard(StoreContract):
    store = cl.TensorboardLogger
    float32 = True

    def records(self, root):
        records = super().records(root)
        theirs = support.tensorboard_points(root / "run/store")
        ours = [(r.step, v) for r in records for v in r.values if isinstance(v, float)]
        assert Counter(map(repr, ours)) == Counter(repr(p) for s in theirs.values() for p in s)
        return records
