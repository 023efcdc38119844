"""A signal handler that cuts into a call, tried at each moment at which Python could run it."""

import inspect
import itertools
import sys
from functools import partial

import pytest
import support
from support import points

from composable_logs.readers.stored import StoredRun

pytestmark = pytest.mark.usefixtures("no_waiting_for_the_disk")


def opened(moment):
    return support.manager("csv", root_dir=f"logs/{moment}", record_code=False)


def marks_of(log):
    return StoredRun.open(log.run_dir).marks()


def cut_into(call, moment, handler):
    """Returns whether the call was long enough to have that moment."""
    left = moment

    def count(frame, event, _):
        nonlocal left
        # A generator is also entered to be closed, and no handler runs then.
        is_entered = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        is_ours = frame.f_globals["__name__"].startswith("composable_logs")
        if is_ours and (is_entered or event == "c_return"):
            left -= 1
            if left == -1:
                sys.setprofile(None)
                handler()

    sys.setprofile(count)
    try:
        call()
    finally:
        sys.setprofile(None)
    return left < 0


def saves(log, step):
    return lambda: log.save_data(step, 0, 0)


def interrupts(log, step):
    def handler():
        raise KeyboardInterrupt

    return handler


@pytest.mark.parametrize("handler", [saves, interrupts])
def test_a_rewind_is_done_once_and_the_next_is_not_skipped(handler):
    for moment in itertools.count():
        with opened(moment) as log:
            log.log({"x": 0}, 0)
            log.save_data(1, 0, 0)
            log.log({"x": -1}, 98)
            log.restore_data()
            try:
                was_cut = cut_into(lambda: log.log({"x": 1}, 1), moment, handler(log, 2))
            except KeyboardInterrupt:
                was_cut = True
            log.log({"x": 2}, 2)
            log.save_data(3, 0, 0)
            log.log({"x": -1}, 99)
            assert log.restore_data() == (3, 0, 0)
            log.log({"x": 3}, 3)
        expected = [[0, 1, 2, 3], [0, 2, 3]][: 1 + (handler is interrupts)]
        for source in ("csv", "journal"):
            assert [step for step, _ in points(log.run_dir, source)["x"]] in expected, moment
        epochs = [1, 2, 3] if was_cut and handler is saves else [1, 3]
        assert [(mark.serial, mark.epoch) for mark in marks_of(log)] == [*enumerate(epochs, 1)], (
            moment
        )
        if not was_cut:
            break
    assert moment > 50


def test_a_save_inside_a_save_leaves_the_marks_in_order():
    for moment in itertools.count():
        with opened(moment) as log:
            log.log({"x": 0}, 0)
            was_cut = cut_into(partial(log.save_data, 1, 0, 0), moment, saves(log, 1))
        assert [mark.serial for mark in marks_of(log)] == [1, 2][: 1 + was_cut], moment
        if not was_cut:
            break
    assert moment > 50


def test_ctrl_c_during_close_costs_no_record():
    for moment in itertools.count():
        (log := opened(moment)).log({"x": 0}, 0)
        log.log({"x": 1}, 1)
        try:
            cut_into(log.close, moment, interrupts(log, 1))
        except KeyboardInterrupt:
            log.close()  # as the exit handler would
            assert points(log.run_dir, "journal") == {"x": [(0, 0), (1, 1)]}, moment
        else:
            break
    assert moment > 50
