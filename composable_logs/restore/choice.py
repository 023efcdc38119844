"""Choosing the mark to go back to, from what the children hold. These functions only compute."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from composable_logs.core.errors import ConfigError
from composable_logs.core.mark import Counters, Mark

POLICIES = ("consistent", "latest", "first", "last")

#: For each child with a vote, in the order of the config. A store holds the first so many of the
#: journal's marks. Another logger only names its last checkpoint, and cannot go back.
Votes: TypeAlias = Mapping[str, int | Mark]


class Choice(NamedTuple):
    """The mark, or None for the beginning; and what the user should be told, if anything."""

    mark: Mark | None
    warning: str | None = None


def choose(
    marks: Sequence[Mark],
    votes: Votes,
    policy: str,
    epoch: int | None = None,
    other_ranks: Sequence[set[Counters]] = (),
) -> Choice:
    """`marks` are the journal's, oldest first. They decide if no child holds any."""

    def all_ranks_hold(mark: Mark) -> bool:
        return all(mark.counters in held for held in other_ranks)

    def allowed(mark: Mark) -> bool:
        return epoch in (None, mark.epoch) and all_ranks_hold(mark)

    newest: dict[str, Mark] = {}
    for name, vote in votes.items():
        held = [vote] if isinstance(vote, Mark) else marks[:vote]
        if mark := next(filter(allowed, reversed(held)), None):
            newest[name] = mark
    candidates = list(filter(allowed, marks))
    if not newest and not candidates:
        if epoch not in (None, 0):
            epochs = sorted({mark.epoch for mark in marks if all_ranks_hold(mark)})
            whose = " on every rank" * any(mark.epoch == epoch for mark in marks)
            raise ConfigError(
                f"logging.resume_epoch is {epoch}, and the run has no checkpoint at that epoch"
                f"{whose}. It has: {', '.join(map(str, epochs[-30:])) or 'none'}"
            )
        return Choice(None)
    chosen, warning = _consistent(candidates, newest, votes), None
    if policy not in POLICIES:
        inside = [mark for name, mark in newest.items() if f"{name}/".startswith(f"{policy}/")]
        chosen = inside[0] if inside else chosen
        if not inside:
            warning = (
                f"logging.restore_from is {policy!r}, which has no checkpoint. The others decide"
            )
    elif policy == "latest":
        by_age = all(mark.serial for mark in newest.values())
        chosen = max([chosen, *newest.values()], key=_age if by_age else lambda m: m.counters)
    elif policy != "consistent" and newest:
        chosen = list(newest.values())[0 if policy == "first" else -1]
    elif chosen in candidates[:-2]:  # a kill between two children's marks costs only the last
        voters = candidates[candidates.index(chosen) + 1].voters
        behind = min(newest, key=lambda name: (name not in voters, newest[name].counters))
        warning = (
            f"the run goes back to epoch {chosen.epoch}, as {behind!r} holds no later checkpoint. "
            f"To go on from epoch {candidates[-1].epoch}, set logging.restore_from=latest"
        )
    if epoch is None and candidates and candidates[-1] in marks[:-2]:
        warning = warning or (
            f"the run goes back to epoch {chosen.epoch}, though rank 0 has saved up to epoch "
            f"{marks[-1].epoch}, as another rank holds no later checkpoint"
        )
    if not chosen.serial:  # the journal may know more of the same checkpoint
        chosen = marked_at(marks, chosen.counters) or chosen
    return Choice(chosen, warning)


def still_there(
    chosen: Mark, marks: Sequence[Mark], is_gone: Callable[[Mark], bool], epoch: int | None = None
) -> Choice:
    """If the chosen checkpoint has been deleted, the newest before it that has not."""
    earlier = marks[: marks.index(chosen)] if chosen in marks and is_gone(chosen) else ()
    for mark in reversed(earlier):
        if mark.path and epoch in (None, mark.epoch) and not is_gone(mark):
            return Choice(
                mark, f"the checkpoint {chosen.path} is gone, so the run goes on from {mark.path}"
            )
    return Choice(chosen)


def marked_at(marks: Sequence[Mark], counters: Counters) -> Mark | None:
    return next((mark for mark in reversed(marks) if mark.counters == counters), None)


def _consistent(candidates: Sequence[Mark], newest: Mapping[str, Mark], votes: Votes) -> Mark:
    def holds(name: str, mark: Mark) -> bool:
        if name not in mark.voters:  # it was away or failing then
            return True
        if isinstance(votes[name], Mark):
            return mark.counters <= newest[name].counters
        return mark.serial <= newest[name].serial

    for mark in reversed(candidates):
        if all(holds(name, mark) for name in newest):
            return mark
    return min(newest.values(), key=lambda mark: mark.counters)


def _age(mark: Mark) -> tuple[int, Counters]:
    return mark.serial, mark.counters
