"""What a gate keeps out is never kept out in silence."""

import pytest
import support
from services.servers import until
from support import assert_everywhere, manager, points

import composable_logs as cl

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")
RETURNS = (10, 20, 90)


def episodes(log):
    for step in (1, 2, 3):
        for value in RETURNS:
            log.log_train_data({"return": value}, step)


def test_a_new_name_at_the_step_just_written_is_taken_also_after_a_resume_and_by_a_new_backend():
    log = manager("csv", test_interval=5)
    for step in (4, 6, 9):
        log.log_test_data({"a": 1}, step)
        log.log_test_data({"a": -1, "b": 2}, step)
    log.save_data(1, 9, 0)
    log.log_test_data({"c": 3}, 9)
    support.crash(log)
    with manager(resume=True, test_interval=5) as log:
        log.restore_data()
        log.log_test_data({"a": -1, "c": -1, "d": 4}, 9)
    expected = {"a": [(4, 1), (9, 1)], "b": [(4, 2), (9, 2)], "c": [(9, 3)], "d": [(9, 4)]}
    assert_everywhere(log.run_dir, {f"test/{name}": held for name, held in expected.items()})


def test_children_with_other_intervals_each_get_their_share_of_a_second_call():
    children = {"csv": cl.CsvLogger(test_interval=0), "jsonl": cl.JsonlLogger()}
    with cl.LoggerManager(children) as log:
        log.log_test_data({"a": 1}, 1)
        log.log_test_data({"a": 2, "b": 3}, 1)
    assert points(log.run_dir, "jsonl") == {"test/a": [(1, 1)], "test/b": [(1, 3)]}
    for source in ("csv", "journal"):
        assert points(log.run_dir, source) == {"test/a": [(1, 1), (1, 2)], "test/b": [(1, 3)]}


@pytest.mark.parametrize("preset", ["local", "debug"])
def test_these_presets_keep_episodes_that_end_together(preset):
    with cl.compose_logger(f"preset={preset}") as log:
        episodes(log)
        for value in RETURNS:
            log.log_test_data({"return": value}, 3)
    assert cl.load_run(log.run_dir, "csv").metrics.value.tolist() == [*RETURNS] * 4


@pytest.mark.parametrize("alone", [False, True])
def test_at_an_interval_of_one_a_repeat_gets_one_warning(alone):
    log = cl.CsvLogger("out", train_interval=1) if alone else manager("csv")
    with (
        pytest.warns(cl.LoggingWarning, match="'train/return' .* logging.train_interval=0") as told,
        log,
    ):
        episodes(log)
        log.log_train_data({"length": 5}, 3)
    assert len(told) == 1
    found = points("out" if alone else log.run_dir)
    assert found == {"train/return": [(1, 10), (2, 10), (3, 10)], "train/length": [(3, 5)]}


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("interval", [0, 1])
def test_a_step_that_goes_back_is_taken_at_0_and_else_gets_one_warning(interval, alone, recwarn):
    log = (
        cl.CsvLogger("out", train_interval=interval)
        if alone
        else manager("csv", train_interval=interval)
    )
    with log:
        for step in (5, 6, 1, 2, -3, 7):
            log.log_train_data({"loss": step}, step)
    found = [step for step, _ in points("out" if alone else log.run_dir)["train/loss"]]
    assert found == ([5, 6, 7] if interval else [5, 6, 1, 2, -3, 7])
    assert ["went back from 6 to 1" in str(one.message) for one in recwarn] == [True] * interval


@pytest.mark.parametrize(
    ("interval", "expected"), [(1, [(1, 40), (2, 40), (3, 40)]), (2, [(1, 40), (3, 40)])]
)
def test_a_reducer_takes_all_values_of_a_step_into_that_step(interval, expected):
    with manager(reduce="mean", train_interval=interval) as log:
        episodes(log)
        log.flush()
        assert points(log.run_dir) == {"train/return": expected}
    assert_everywhere(log.run_dir, {"train/return": expected})


@pytest.mark.parametrize("before_the_kill", [0, 2, 3])
@pytest.mark.parametrize("options", [{"test_interval": 0}, {"reduce": "mean"}])
def test_an_evaluation_that_a_kill_cut_short_is_completed(options, before_the_kill):
    for count in (before_the_kill, 1, 3):
        log = manager(resume=True, **options)
        if not log.restore_data()[0]:
            log.save_data(1, 100, 0)
        for value in RETURNS[:count]:
            log.log_test_data({"return": value}, 100)
            log.log({"other": 1}, 0)
        if count == 3:
            log.close()
            break
        support.crash(log)
    expected = [40] if "reduce" in options else RETURNS
    assert_everywhere(
        log.run_dir, {"test/return": [(100, v) for v in expected], "other": [(0, 1)] * 3}
    )


def test_a_loop_that_restores_twice_doubles_nothing():
    with manager(reduce="sum") as log:
        log.save_data(1, 100, 0)
        for _ in range(3):
            log.log_test_data({"return": 1}, 100)
            log.restore_data()
        log.log_test_data({"return": 1}, 200)
    assert_everywhere(log.run_dir, {"test/return": [(100, 1), (200, 1)]})


def test_a_resume_that_goes_over_steps_which_were_kept_says_so():
    log = manager(resume=True, train_interval=0)
    log.save_data(1, 100, 0)
    log.log_train_data({"return": 1}, 5)
    support.crash(log)
    with manager(resume=True, train_interval=0) as log:
        log.restore_data()
        with pytest.warns(cl.LoggingWarning, match="the same env_step as the calls"):
            log.log_train_data({"return": 1}, 3)


def test_a_held_step_is_written_by_itself_and_later_values_stay_at_their_step():
    with manager(reduce="mean", flush_secs=0.2) as log:
        log.log_train_data({"return": 10}, 1)
        until(lambda: points(log.run_dir))
        log.log_train_data({"return": 20}, 1)
        log.log_train_data({"return": 90}, 2)
    assert_everywhere(log.run_dir, {"train/return": [(1, 10), (1, 20), (2, 90)]})


def test_a_step_that_a_reducer_holds_survives_a_kill():
    log = manager(reduce="mean")
    episodes(log)
    log.save_data(1, 3, 0)
    for value in RETURNS:
        log.log_test_data({"return": value}, 3)
    support.crash(log)
    assert points(log.run_dir)["train/return"][-1] == (3, 40)
    with manager(reduce="mean", resume=True) as log:
        log.restore_data()
        log.log_train_data({"return": 1}, 4)
    expected = {"train/return": [(1, 40), (2, 40), (3, 40), (4, 1)], "test/return": [(3, 40)]}
    assert_everywhere(log.run_dir, expected)


@pytest.mark.parametrize(
    ("options", "steps", "lines"),
    [
        ({}, range(0, 3000, 20), 1),
        ({}, (1000, 2000, 3000), 0),
        ({"train_interval": 500}, range(3000), 0),
    ],
)
def test_one_line_at_close_says_what_the_default_interval_has_skipped(
    options, steps, lines, caplog
):
    with cl.LoggerManager([cl.CsvLogger()], **options) as log:
        log.log_train_data({"return": 1}, 999)
        for step in steps:
            log.log_train_data({"return": 1}, 999 + step + (not step))
    said = "Calls were skipped: 'train' kept one in 1,000 steps. To keep them all, set logging."
    assert caplog.messages == [f"{said}train_interval=0"] * lines
