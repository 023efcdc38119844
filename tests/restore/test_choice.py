"""The choice of a mark, on its own."""

from dataclasses import replace

import pytest

from composable_logs import ConfigError
from composable_logs.core.mark import Mark
from composable_logs.restore.choice import choose

MARKS = [Mark(f"m{n}", n, 10 * n, 0, serial=n, voters=("a", "b", "own")) for n in (1, 2, 3)]


def epoch(votes, policy="consistent", marks=MARKS, **limits):
    mark = choose(marks, votes, policy, **limits).mark
    return mark and mark.epoch


@pytest.mark.parametrize(
    ("policy", "chosen"), [("consistent", 2), ("latest", 3), ("first", 3), ("last", 2), ("b", 2)]
)
def test_policies(policy, chosen):
    assert epoch({"a": 3, "b": 2}, policy) == chosen


@pytest.mark.parametrize("policy", ["consistent", "latest", "first", "last"])
def test_with_no_votes_the_journal_decides(policy):
    assert (epoch({}, policy), epoch({}, policy, marks=[])) == (3, None)


@pytest.mark.parametrize("policy", ["consistent", "latest"])
def test_a_child_that_was_away_holds_nothing_back(policy):
    assert epoch({"b": 2}, policy, [*MARKS[:2], replace(MARKS[2], voters=("a",))]) == 3


def test_another_librarys_logger_limits_the_choice_by_its_counters():
    own = Mark.of_counters((2, 25, 0))
    assert epoch({"a": 3, "own": own}) == 2
    assert choose(MARKS, {"own": own}, "own").mark == own
    assert choose(MARKS, {"own": Mark.of_counters((2, 20, 0))}, "own").mark == MARKS[1]


def test_an_epoch_and_other_ranks_narrow_it():
    assert choose(MARKS, {"a": 3}, "latest", 1).mark == MARKS[0]
    assert epoch({"a": 3}, other_ranks=[{(1, 10, 0), (2, 20, 0)}]) == 2
    with pytest.raises(ConfigError, match="It has: 1, 2, 3"):
        choose(MARKS, {"a": 3}, "consistent", 7)


def test_a_named_child_with_no_mark_is_reported():
    assert choose(MARKS, {"a": 2}, "b") == (MARKS[1], choose(MARKS, {}, "b").warning)
    assert "'b', which has no checkpoint" in choose(MARKS, {}, "b").warning
