"""The delivery protocol, cut short at each of its steps."""

import itertools
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from composable_logs.core import codec
from composable_logs.core.record import Record
from composable_logs.services.client import Client
from composable_logs.services.delivery import Delivery
from composable_logs.services.outbox import Order, Outbox
from composable_logs.services.point_times import PointTimes

ORDER = Order("mlflow", {}, "id", "name", "experiment", {}, None, 0, "..", "../..", "writer", 0.0)


class Killed(BaseException):
    pass


class Service(Client):
    """Keeps points in memory. Its process is killed at a chosen step, its own or the outbox's."""

    def __init__(self, repeatable):
        self.repeatable = repeatable
        self.runs, self.superseded = {}, set()
        self.steps_left, self.down = None, False

    def step(self):
        if self.steps_left is not None:
            self.steps_left -= 1
            if self.steps_left < 0:
                raise Killed

    def open(self, key, known):
        self.key, self.unsaved = key, []
        self.runs.setdefault(key, [])
        self.step()
        return key

    def supersede(self, old):
        self.step()
        self.superseded.add(old)

    def describe(self, order):
        pass

    def ping(self):
        if self.down:
            raise ConnectionError("refused")

    def send(self, records, first):
        self.ping()
        held = self.runs[self.key]
        for number, record in enumerate(records):
            self.step()
            if not self.repeatable and number % 2:  # a client's buffer, which a kill empties
                self.unsaved.append(record)
            elif not self.repeatable or record not in held:
                held.append(record)

    def close(self, order):
        self.runs[self.key] += self.unsaved
        self.step()

    def deliver(self, outbox, steps=None):
        self.order, self.steps_left = outbox.order(), steps
        watched = Outbox(outbox.dir)
        watched.put_progress = lambda p: (self.step(), outbox.put_progress(p), self.step())
        return Delivery(watched, outbox.tail(self.order), self, threading.Event(), live=False).run()

    def current(self):
        (points,) = (points for key, points in self.runs.items() if key not in self.superseded)
        return sorted((record.step, record.values[0]) for record in points)


def spooled(directory, values, status="finished"):
    outbox = Outbox(Path(directory))
    outbox.put_order(replace(ORDER, status=status))
    # Three of these make a batch.
    records = (Record("m", "step", i, 0.0, ("x" * 50_000,), (v,)) for i, v in enumerate(values))
    outbox.spool.write_bytes(b"".join(map(codec.to_line, records)))
    return outbox


@pytest.mark.parametrize("repeatable", [True, False])
@pytest.mark.parametrize("resumed", [[1] * 7, [1, 1, 2, 2, 2, 2], [1, 1]])
def test_a_kill_at_any_step_doubles_hides_and_leaves_nothing(repeatable, resumed):
    for steps in itertools.count():
        service = Service(repeatable)
        try:
            service.deliver(spooled(f"{steps}", [1] * 5, "running"), steps)
            break
        except Killed:
            pass
        outbox = spooled(f"{steps}", resumed)
        with pytest.raises(Killed):
            service.deliver(outbox, steps % 5)
        assert service.deliver(outbox)
        assert service.current() == list(enumerate(resumed))
        assert outbox.left() is None
        if repeatable and resumed == [1] * 7:
            assert len(service.runs) == 1
    assert steps > 10


def test_records_that_never_reached_a_service_do_not_cost_its_run():
    service = Service(repeatable=True)
    service.deliver(spooled("out", [1, 1], "running"))
    service.down = True
    assert not service.deliver(outbox := spooled("out", [1, 1, 1, 1], "running"))
    assert (outbox.left(), outbox.trouble()) == ("2 records", "ConnectionError: refused")
    service.down = False
    assert service.deliver(spooled("out", [1, 1, 2]))
    assert (service.current(), len(service.runs)) == ([(0, 1), (1, 1), (2, 2)], 1)


def test_a_torn_last_line_is_not_sent():
    outbox, service = spooled("out", [1, 2]), Service(repeatable=True)
    outbox.spool.write_bytes(outbox.spool.read_bytes()[:-1])
    assert service.deliver(outbox)
    assert (service.current(), outbox.left()) == ([(0, 1)], None)


@settings(deadline=None, database=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 9))))
def test_equal_points_get_distinct_times_that_include_their_own(points):
    times = PointTimes()
    taken = {(point, times.take(point, millis)) for point, millis in points}
    assert len(taken) == len(points)
    assert taken >= set(points)


class Gallery(Service):
    """Stores texts apart from the numbers, unless they are among the refused."""

    has_artifacts = True

    def __init__(self, refused):
        super().__init__(repeatable=True)
        self.refused, self.tried, self.stored = refused, [], set()

    def send_artifact(self, record, name):
        self.step()
        self.tried.append(record.step)
        if record.values[0] in self.refused:
            raise OSError("no room")
        self.stored.add(record.step)


def test_a_kill_at_any_step_forgets_no_artifact():
    for steps in itertools.count():
        service, outbox = Gallery({"bad"}), spooled(f"{steps}", ["a", "bad", "b", "c", "bad"])
        try:
            assert not service.deliver(outbox, steps)
            break
        except Killed:
            service.refused = set()
        assert service.deliver(outbox)
        assert (service.stored, outbox.left()) == (set(range(5)), None)
    assert (service.stored, outbox.trouble()) == ({0, 2, 3}, "OSError: no room")
    assert outbox.left().endswith("at step 1 and 1 more")


def test_a_store_that_keeps_failing_is_left_alone_until_the_numbers_are_sent():
    service = Gallery({"bad"})
    assert not service.deliver(spooled("out", ["bad"] * 9 + ["good"]))
    assert (service.tried, service.stored) == ([0, 1, 2, *range(10)], {9})
