"""Gates, filters and the kinds of child."""

import json

import numpy as np
import pytest
import support

import composable_logs as cl
from composable_logs.testing import MemoryLogger


class Own(cl.BaseLogger):
    """A user's logger, which changes the dict that it is given."""

    def __init__(self, state=(0, 0, 0), **settings):
        super().__init__(**settings)
        self.state, self.written, self.paths, self.closed = state, [], [], False

    def write(self, step_type, step, data):
        self.written.append((step_type, step, dict(data)))
        data.clear()

    def save_data(self, epoch, env_step, gradient_step, save_checkpoint_fn=None):
        self.paths.append(save_checkpoint_fn(epoch, env_step, gradient_step))

    def restore_data(self):
        return self.state

    @staticmethod
    def restore_logged_data(log_path):
        return {}

    def finalize(self):
        self.closed = True


def steps(memory):
    return [record.step for record in memory.records]


@pytest.mark.parametrize("scope", ["train", "training", "test", "update", "info"])
@pytest.mark.parametrize("managed", [True, False])
def test_tianshous_gate(scope, managed):
    intervals = dict.fromkeys(["train", "test", "update", "info"], 99)
    intervals[scope.removesuffix("ing")] = 3
    memory = MemoryLogger(**{f"{name}_interval": n for name, n in intervals.items()})
    log = cl.LoggerManager([memory]) if managed else memory
    for step in (0, 1, 2, 2, 4, 5, 1, 9):
        getattr(log, f"log_{scope}_data")({"x": 1}, step)
    assert steps(memory) == [2, 5, 9]
    assert getattr(memory, f"last_log_{scope}_step") == getattr(log, f"last_log_{scope}_step") == 9


@pytest.mark.parametrize("managed", [True, False])
def test_the_gate_of_log(managed):
    memory = MemoryLogger(interval=10)
    log = cl.LoggerManager([memory]) if managed else memory
    for step in (3, 3, 4, 12, 13, 13, 5, 0):
        log.log({"x": 1}, step)
    log.log({"x": 1}, 1, scope="other")
    log.write("metrics/step", 2, {"x": 1})
    assert steps(memory) == [3, 3, 13, 13, 0, 1, 2]


def test_children_inherit_what_they_do_not_set():
    plain, own, user = MemoryLogger(), MemoryLogger(train_interval=1000), Own()
    log = cl.LoggerManager([plain, own, user], training_interval=500)
    for step in range(1001):
        log.log_train_data({"x": 1}, step)
    assert (steps(plain), steps(own), len(user.written)) == ([499, 999], [999], 2)


def test_a_scope_that_was_never_written_gets_one_warning(recwarn):
    with cl.LoggerManager([MemoryLogger()]) as log:
        for step in range(50):
            log.log_update_data({"x": 1}, step)
            log.log_test_data({"x": 1}, step)
    (warning,) = recwarn
    assert "'update'" in str(warning.message)
    assert "logging.update_interval" in str(warning.message)


def test_include_and_exclude():
    memory = MemoryLogger(include=["train/*", "lr"], exclude=["*/debug/*"])
    log = cl.LoggerManager([memory], train_interval=1)
    for step in (0, 1):
        log.log_train_data({"r": 1, "debug": {"x": 1}}, step)
        log.log_test_data({"r": 1}, step)
        log.log({"lr": 1, "other": 1, "train/loss": 1}, step)
    assert [r.names for r in memory.records] == [("r",), ("lr", "train/loss")] * 2


def test_own_root_directories(tmp_path):
    children = {"csv": cl.CsvLogger(root_dir="a"), "tb": cl.TensorboardLogger(root_dir="a")}
    (tmp_path / "a/run").mkdir(parents=True)
    with cl.LoggerManager({**children, "j": cl.JsonlLogger()}, timestamp="none") as log:
        log.log({"x": 1}, 0)
    assert log.run_dir == tmp_path / "logs/run_2"
    assert (tmp_path / "a/run_2/metrics.csv").exists()
    assert (log.run_dir / "j/records.jsonl").exists()
    for source in ("csv", "tb", "tensorboard", "j"):
        assert support.points(log.run_dir, source) == {"x": [(0, 1)]}


def test_a_users_logger_gets_its_own_dict_and_the_path_of_the_one_checkpoint():
    first, second, calls = Own(train_interval=1), Own(train_interval=1, exclude_arrays=False), []
    payload = {"a": {"b": 1}, "array": np.arange(3)}
    with cl.LoggerManager([first, cl.CsvLogger(), second, cl.LazyLogger()]) as log:
        log.log_train_data(payload, 999)
        log.save_data(1, 2, 3, lambda *counters: calls.append(counters) or "model.pt")
    assert first.written == [("train/env_step", 999, {"a/b": 1})]
    assert second.written[0][2]["array"].tolist() == [0, 1, 2]
    assert list(payload) == ["a", "array"]
    assert (calls, first.paths, second.paths) == ([(1, 2, 3)], ["model.pt"], ["model.pt"])
    assert first.closed and second.closed


def test_a_users_logger_works_alone_on_plain_numbers():
    own = Own(train_interval=1)
    own.log_train_data({"i": 1, "f": np.float32(2), "n": {"x": 3.0}, "a": np.ones(2), "s": "t"}, 0)
    assert own.written == [("train/env_step", 0, {"i": 1, "f": 2.0, "n/x": 3.0})]
    assert isinstance(1.5, cl.VALID_LOG_VALS) and not isinstance("a", cl.VALID_LOG_VALS)


def test_no_children(tmp_path):
    calls = []
    with cl.LoggerManager() as log:
        assert log
        assert log.restore_data() == (0, 0, 0)
        log.log_train_data({"x": 1}, 5000)
        log.save_data(1, 2, update_step=3, save_checkpoint_fn=lambda *c: calls.append(c))
    assert calls == [(1, 2, 3)]
    assert log.run_dir.parent == tmp_path / "logs"
    assert not list(tmp_path.iterdir())


def test_children_appended_before_the_first_record():
    with cl.LoggerManager() as log:
        log.loggers.append(cl.CsvLogger())
        assert log.run_dir.exists()
        log.loggers += [cl.CsvLogger(), cl.PandasLogger("mine")]
        log.log({"x": 1}, 0)
    for source in ("csv", "csv_2", "pandas"):
        assert support.points(log.run_dir, source) == {"x": [(0, 1)]}
    assert support.points("mine") == {"x": [(0, 1)]}


def test_a_child_appended_too_late_is_reported():
    with pytest.warns(match="appended"), support.manager("csv") as log:
        log.log({"x": 1}, 0)
        log.loggers.append(MemoryLogger())


def test_managers_nest_in_one_run():
    def build():
        children = {"csv": cl.CsvLogger(), "jsonl": cl.JsonlLogger(train_interval=1)}
        inner = cl.LoggerManager(children, train_interval=2, exclude="*/y")
        return inner, cl.LoggerManager({"inner": inner}, resume=True)

    inner, outer = build()
    for step in range(6):
        outer.log_train_data({"x": step, "y": 0}, step)
        if step == 3:
            outer.save_data(1, 3, 0)
    support.crash(outer)
    inner, outer = build()
    assert outer.restore_data() == (1, 3, 0)
    outer.log_train_data({"x": -5}, 5)
    outer.close()
    assert inner.run_dir == support.only_run() / "inner"
    assert support.points(inner.run_dir, "csv") == {"train/x": [(1, 1), (3, 3), (5, -5)]}
    assert len(support.points(outer.run_dir, "inner/jsonl")["train/x"]) == 5


def test_a_manager_with_its_own_run_is_a_child_too():
    inner = cl.compose_logger("logger=[jsonl]", "logging.train_interval=2", "logging.root_dir=in")
    with cl.LoggerManager({"inner": inner}) as outer:
        for step in range(4):
            outer.log_train_data({"x": step}, step)
        outer.log({"t": "text"}, 0)
    run = cl.load_run(inner.run_dir)
    assert (run.metrics.step.tolist(), len(run.media), run.status) == ([1, 3], 1, "finished")


@pytest.mark.parametrize(
    ("policy", "epoch"),
    [("consistent", 2), ("latest", 5), ("first", 3), ("last", 2), ("b", 5)],
)
def test_restore_policies(policy, epoch):
    children = {
        name: Own((e, 10.0 * e, np.int64(e))) for name, e in zip("abc", (3, 5, 2), strict=True)
    }
    log = cl.LoggerManager({**children, "empty": Own(), "csv": cl.CsvLogger()}, restore_from=policy)
    assert repr(log.restore_data()) == repr((epoch, 10 * epoch, epoch))


def test_save_interval():
    saved = []
    with support.manager("csv", save_interval=3) as log:
        for epoch in range(1, 10):
            log.save_data(epoch, 0, 0, lambda epoch, *_: saved.append(epoch))
    assert saved == [2, 5, 8]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: cl.LoggerManager({"x": 5}), "logger.x is 5"),
        (lambda: cl.LoggerManager({"x": cl.CsvLogger}), "logger.x is <class"),
        (lambda: cl.LoggerManager({"../x": cl.CsvLogger()}), "names a directory"),
        (lambda: cl.LoggerManager([cl.CsvLogger("d"), cl.FileLogger("d")]), "same files"),
        (lambda: cl.LoggerManager([cl.CsvLogger()], restore_from="cvs"), "Did you mean csv"),
        (lambda: cl.LoggerManager([], train_intervall=1), "logging.train_interval"),
        (lambda: cl.CsvLogger(train_interval=-1), "0 or more"),
        (lambda: cl.CsvLogger(), "needs a directory"),
        (lambda: cl.CsvLogger("d", reduce="mean"), "need a LoggerManager"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(build, message, tmp_path):
    with pytest.raises(cl.ConfigError, match=message):
        build().log({"x": 1}, 0)
    assert not list(tmp_path.iterdir())


def test_a_closed_manager_refuses_records_and_closes_again():
    log = support.manager("csv", train_interval=1000)
    log.log_train_data({"x": 1}, 999)
    log.finalize()
    log.close()
    with pytest.raises(cl.LoggingError, match="closed"):
        log.log_train_data({"x": 1}, 1000)
    assert json.loads((log.run_dir / "run.json").read_text())["progress"] == {"train/env_step": 999}


@pytest.mark.parametrize("reader", [cl.LoggerManager, *support.STORES.values()])
def test_restore_logged_data_lines_up(reader):
    with support.manager() as log:
        log.log_train_data({"r": 1.0}, 1)
        log.log_train_data({"r": 2.0, "stat": {"mean": 5.0}, "r/x": 6.0, "env_step": 7}, 2)
    data = reader.restore_logged_data(str(log.run_dir))
    expected = {"env_step": [1, 2], "r": [1, 2], "stat": {"mean": [np.nan, 5]}, "r/x": [np.nan, 6]}
    np.testing.assert_equal(data, {"train": {**expected, "'env_step": [np.nan, 7]}})


def test_an_include_that_matches_nothing_is_reported():
    children = {"csv": cl.CsvLogger(include=["tset/*"])}
    with pytest.warns(match=r"'csv'.*tset/\*"), cl.LoggerManager(children) as log:
        log.log_test_data({"x": 1}, 0)


def test_the_default_source_is_not_a_thinned_one_and_media_is_found():
    children = [cl.JsonlLogger(interval=10), cl.CsvLogger(), cl.TensorboardLogger()]
    with pytest.warns(match="'im' is left out"), cl.LoggerManager(children) as log:
        log.log({"x": 0, "im": cl.Image(np.eye(2))}, 0)
        log.log({"x": 1}, 1)
    run = cl.load_run(log.run_dir)
    assert (run.source, len(run.metrics), run.media.name.tolist()) == ("csv", 2, ["im"])


def test_a_child_may_be_appended_after_restore_data():
    with support.manager("csv") as log:
        log.restore_data()
        log.loggers.append(memory := MemoryLogger())
        log.log({"x": 1}, 0)
    assert steps(memory) == [0]
