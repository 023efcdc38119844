"""The tests that every store passes."""

import math
import multiprocessing
import os
import random
import shutil
import signal
import struct
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from composable_logs.core.media import Histogram, Image, Text
from composable_logs.core.record import Record
from composable_logs.loggers.jsonl import JsonlLogger
from composable_logs.loggers.store import Store
from composable_logs.manager.manager import LoggerManager
from composable_logs.testing.memory import points_of

AWKWARD_NAMES = (
    *("a/b", "../up", "/abs", "a b", "a_b", "a,b", 'a"b', "a\nb", "a\r\nb", "é", "損失", "x" * 300),
    *("hit@5", "hit_5", "Loss", "loss", "env_step", "wall_time", "index", "'wall_time"),
    *("=1+1", "+x", "-x", "@x", "\x1b[31m", "[bold]", "nan", "1", "a;b", "w_grad"),
)


class StoreContract:
    """The pytest tests that every `Store` must pass: values, odd names, kills and resumes.

    Subclass it in a test module as `TestSomething`, and set `store` to your class.
    """

    #: The class to test. It is called with no argument to write, and with a directory to read.
    store: Callable[..., Store]
    #: Set it to True if the format keeps numbers as float32, to have them compared as such.
    float32 = False

    def manager(self, root: Path, **options: Any) -> LoggerManager:
        """A manager that writes every step to a new store, in the run `root/run`."""
        options = {"train_interval": 1, "update_interval": 1, "resume": True, **options}
        children = {"store": type(self).store(), **options.pop("siblings", {})}
        return LoggerManager(children, root_dir=root, timestamp="none", **options)

    def records(self, root: Path) -> list[Record]:
        """What is stored. Override this to check with the format's own reader as well."""
        return list(type(self).store(root / "run" / "store").read())

    def expect(self, root: Path, expected: dict[str, list[tuple[int, Any]]]) -> None:
        """Fail unless the store has exactly these `(step, value)` pairs for each series."""

        def comparable(points: dict[str, list[tuple[int, Any]]]) -> dict[str, Any]:
            return {k: [(s, self._bits(v)) for s, v in series] for k, series in points.items()}

        found = points_of(self.records(root))
        _check(comparable(found) == comparable(expected), f"found {found}, expected {expected}")

    def _bits(self, value: Any) -> Any:
        if isinstance(value, Histogram):
            return value.distribution[:2]
        if isinstance(value, int | float):
            return "nan" if value != value else struct.pack("f" if self.float32 else "d", value)
        return value

    def test_each_call_has_its_scope_and_axis(self, tmp_path: Path) -> None:
        with self.manager(tmp_path) as log:
            log.log_train_data({"a": 1}, 1)
            log.log_training_data({"a": 1}, 2)
            log.log_test_data({"a": 1}, 3)
            log.log_update_data({"a": 1}, 4)
            log.log_info_data({"a": 1}, 5)
            log.log({"train/a": 1}, 6)
            log.log({"a": 1}, 7, scope="train")
            log.write("my/scope/tokens", 8, {"a": 1})
        found = sorted((r.step, r.scope, r.axis, *r.names) for r in self.records(tmp_path))
        expected = [
            (1, "train", "env_step", "a"),
            (2, "training", "env_step", "a"),
            (3, "test", "env_step", "a"),
            (4, "update", "gradient_step", "a"),
            (5, "info", "epoch", "a"),
            (6, "metrics", "step", "train/a"),
            (7, "train", "step", "a"),
            (8, "my/scope", "tokens", "a"),
        ]
        _check(found == expected, f"found {found}")

    def test_numbers_read_back_bit_for_bit(self, tmp_path: Path) -> None:
        rng = random.Random(0)
        values = [rng.gauss(0, 1) * 10 ** rng.randint(-30, 30) for _ in range(600)]
        values += [0.0, -0.0, 5e-324, 7, math.nan, math.inf, -math.inf]
        with self.manager(tmp_path) as log:
            for step, value in enumerate(values):
                log.log({"x": value, "gappy": value if step % 2 else None}, step)
        points = list(enumerate(values))
        self.expect(tmp_path, {"x": points, "gappy": points[1::2]})

    def test_steps_are_exact(self, tmp_path: Path) -> None:
        steps = [-3, 0, 3, 2**53 + 1, 2**63 - 1]
        with self.manager(tmp_path) as log:
            for step in steps:
                log.log({"x": 1}, step)
        self.expect(tmp_path, {"x": [(step, 1) for step in steps]})

    def test_awkward_names_are_kept_apart_and_inside_the_run(self, tmp_path: Path) -> None:
        values = {name: i for i, name in enumerate(AWKWARD_NAMES)}
        scopes = ("../../out", "Eval", "eval", "a b", "a_b")
        with self.manager(tmp_path / "logs") as log:
            log.log_train_data(values, 1)
            log.log(values, 2)
            for i, scope in enumerate(scopes):
                log.log({"x": i}, 3, scope)
        expected = {f"train/{name}": [(1, i)] for name, i in values.items()}
        expected |= {name: [(2, i)] for name, i in values.items()}
        expected |= {f"{scope}/x": [(3, i)] for i, scope in enumerate(scopes)}
        self.expect(tmp_path / "logs", expected)
        outside = [path.name for path in (*tmp_path.iterdir(), *(tmp_path / "logs").iterdir())]
        _check(outside == ["logs", "run"], f"files outside the run: {outside}")

    def test_text_and_media_are_kept_or_left_out_aloud(self, tmp_path: Path) -> None:
        picture, numbers = np.arange(12, dtype=np.uint8).reshape(2, 2, 3), np.arange(9.0)
        given = {"text": Text('=1, "a"\nb'), "image": Image(picture), "hist": Histogram(numbers)}
        with warnings.catch_warnings(record=True) as caught, self.manager(tmp_path) as log:
            warnings.simplefilter("always")
            for step in (1, 2):
                log.log({**given, "x": 5}, step)
        expected: dict[str, list[tuple[int, Any]]] = {"x": [(1, 5), (2, 5)]}
        for name, value in {**given, "text": str(given["text"])}.items():
            said = sum(repr(name) in str(warning.message) for warning in caught)
            held = type(value) in type(self).store().holds
            _check(said == (not held), f"{said} warnings about {name}")
            expected |= {name: [(1, value), (2, value)]} if held else {}
        self.expect(tmp_path, expected)

    def test_metrics_may_come_and_go(self, tmp_path: Path) -> None:
        with self.manager(tmp_path) as log:
            for step in range(600):
                log.log({"a": step} if step != 550 else {"late": 1}, step)
            log.log({"late": 2, "a": 3}, 600)
        early = [(step, step) for step in range(600) if step != 550]
        self.expect(tmp_path, {"a": [*early, (600, 3)], "late": [(550, 1), (600, 2)]})

    def test_a_killed_run_reads_back_like_an_unbroken_one(self, tmp_path: Path) -> None:
        self._killed_at_15(tmp_path)
        self._resume(tmp_path, (2, 10, 0))
        self._expect_whole(tmp_path, 10)

    def test_a_run_with_no_checkpoint_starts_again(self, tmp_path: Path) -> None:
        self._killed_at_15(tmp_path, save=False)
        self._resume(tmp_path, (0, 0, 0))
        self._expect_whole(tmp_path, 0)

    def test_it_can_go_back_to_an_older_checkpoint(self, tmp_path: Path) -> None:
        self._killed_at_15(tmp_path)
        self._resume(tmp_path, (1, 5, 0), resume_epoch=1)
        self._expect_whole(tmp_path, 5)

    def test_a_moved_run_resumes(self, tmp_path: Path) -> None:
        self._killed_at_15(tmp_path / "old")
        shutil.move(tmp_path / "old", tmp_path / "new")
        self._resume(tmp_path / "new", (2, 10, 0))
        self._expect_whole(tmp_path / "new", 10)

    def test_an_attempt_that_logs_nothing_changes_nothing(self, tmp_path: Path) -> None:
        self._killed_at_15(tmp_path)
        before = points_of(self.records(tmp_path))
        with self.manager(tmp_path) as log:
            log.restore_data()
        _check(len(before["x"]) == 15, "flush() did not get the records past the kill")
        self.expect(tmp_path, before)

    def test_it_is_filled_from_a_sibling_when_it_is_added(self, tmp_path: Path) -> None:
        first = LoggerManager(
            [JsonlLogger()], root_dir=tmp_path, timestamp="none", train_interval=1
        )
        with first:
            _train(first, range(1, 15), 1)
        self._resume(tmp_path, (2, 10, 0), siblings={"jsonl": JsonlLogger()})
        self._expect_whole(tmp_path, 10)

    def _killed_at_15(self, root: Path, *, save: bool = True) -> None:
        def job() -> None:
            log = self.manager(root)
            _train(log, range(1, 15), 1, save=save)
            log.log({"x": 15, "abandoned": 1}, 15)
            log.flush()
            os.kill(os.getpid(), signal.SIGKILL)

        process = multiprocessing.get_context("fork").Process(target=job)
        process.start()
        process.join()
        _check(process.exitcode == -signal.SIGKILL, "the first attempt failed before its kill")

    def _resume(self, root: Path, counters: tuple[int, int, int], **options: Any) -> None:
        with self.manager(root, **options) as log:
            _check(log.restore_data() == counters, f"restored {log.restore_data()}")
            _train(log, range(counters[1] + 1, 21), -1)

    def _expect_whole(self, root: Path, kept: int) -> None:
        points = [(step, step if step <= kept else -step) for step in range(1, 21)]
        epochs = [(step // 5, value) for step, value in points[4::5]]
        self.expect(root, {"x": points, "train/r": points, "info/best": epochs})


def _train(log: LoggerManager, steps: range, sign: int, *, save: bool = True) -> None:
    for step in steps:
        log.log({"x": sign * step}, step)
        log.log_train_data({"r": sign * step}, step)
        if step % 5 == 0:
            if save:
                log.save_data(step // 5, step, 0)
            log.log_info_data({"best": sign * step}, step // 5)


def _check(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message[:4000])
