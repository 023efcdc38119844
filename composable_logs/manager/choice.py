"""Choosing the restore state from the children's marks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from composable_logs.core.errors import ConfigError, warn
from composable_logs.core.mark import Counters, Mark, Saved

POLICIES = ("consistent", "latest", "first", "last")


@dataclass
class Votes:
    """What the children hold, by name, in the order of the config."""

    #: Every mark of each store, oldest first, and the one mark of each child that has no more.
    histories: dict[str, list[Saved]] = field(default_factory=dict)
    #: The children that only name their last checkpoint. They cannot go back, or object to it.
    counters_only: set[str] = field(default_factory=set)
    #: Stores that wrote into this run and are not among its children now.
    dropped: set[str] = field(default_factory=set)

    def marks(self, allowed: Callable[[Mark], bool]) -> dict[str, list[Mark]]:
        found = {n: [s.mark for s in h if allowed(s.mark)] for n, h in self.histories.items()}
        return {name: marks for name, marks in found.items() if marks}

    def stored(self) -> list[Mark]:
        """The marks of all stores, newest first."""
        histories = (h for name, h in self.histories.items() if name not in self.counters_only)
        return sorted((s.mark for h in histories for s in h), key=_age, reverse=True)

    def stored_at(self, counters: Counters) -> Mark | None:
        return next((mark for mark in self.stored() if mark.counters == counters), None)

    def history_of(self, mark: Mark) -> list[Saved]:
        """The marks that lead up to one, which comes last, with the late records that it covers."""
        holders = []
        for name, history in self.histories.items():
            places = [i for i, saved in enumerate(history) if saved.mark.id == mark.id]
            if places and name not in self.counters_only:
                late = [
                    x for saved in history[places[-1] :] for x in saved.late if mark.covers(x[0])
                ]
                holders.append([*history[: places[-1]], Saved(history[places[-1]].mark, late)])
        if not holders:
            before = next((m for m in self.stored() if _not_past(m, mark)), None)
            return [*(self.history_of(before) if before else ()), Saved(mark)]
        best = max(holders, key=lambda history: len(history[-1].late))
        # A store that made its marks alone knows only its own position.
        alone = {saved.mark.id: saved.mark for saved in best if saved.mark.voters is None}
        for other in self.stored():
            if own := alone.get(other.id):
                own.positions, own.gates = other.positions | own.positions, other.gates | own.gates
        return best


def choose(
    votes: Votes,
    policy: str,
    epoch: int | None = None,
    other_ranks: Sequence[set[Counters]] = (),
) -> Mark | None:
    marks = votes.marks(
        lambda m: epoch in (None, m.epoch) and all(m.counters in held for held in other_ranks)
    )
    if epoch is not None and not marks and epoch != 0:
        epochs = sorted({mark.epoch for mark in votes.stored()})
        raise ConfigError(
            f"logging.resume_epoch is {epoch}, and the run has no checkpoint at that epoch. "
            f"It has: {', '.join(map(str, epochs[-30:])) or 'none'}"
        )
    if not marks:
        return None
    newest = {name: held[-1] for name, held in marks.items() if name not in votes.dropped}
    if policy not in POLICIES:
        inside = (m for name, m in newest.items() if f"{name}/".startswith(f"{policy}/"))
        if (chosen := next(inside, None)) is None:
            warn(f"logging.restore_from is {policy!r}, which has no checkpoint. The others decide")
            chosen = _consistent(votes, marks)
    elif policy == "consistent" or not newest:
        chosen = _consistent(votes, marks)
    elif policy == "latest":
        by_age = not votes.counters_only & newest.keys()
        chosen = max(newest.values(), key=_age if by_age else lambda mark: mark.counters)
    else:
        chosen = list(newest.values())[0 if policy == "first" else -1]
    if not chosen.positions:  # a store may know more of the same checkpoint
        return votes.stored_at(chosen.counters) or chosen
    return chosen


def _consistent(votes: Votes, marks: Mapping[str, list[Mark]]) -> Mark:
    ids = {name: {mark.id for mark in held} for name, held in marks.items()}

    def holds(name: str, mark: Mark) -> bool:
        if name in votes.dropped or (mark.voters is not None and name not in mark.voters):
            return True  # it was away or failing then, and is put right from its siblings
        if name in votes.counters_only:
            return mark.counters <= marks[name][-1].counters
        return mark.id in ids[name]

    stored = [m for name, held in marks.items() if name not in votes.counters_only for m in held]
    for mark in sorted(stored, key=_age, reverse=True):
        if all(holds(name, mark) for name in marks):
            return mark
    return min((held[-1] for held in marks.values()), key=lambda mark: mark.counters)


def _age(mark: Mark) -> tuple[int, Counters, float]:
    return mark.serial, mark.counters, mark.wall_time


def _not_past(mark: Mark, limit: Mark) -> bool:
    return all(own <= most for own, most in zip(mark.counters, limit.counters, strict=True))
