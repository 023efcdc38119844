"""The state of the gates at a checkpoint that has no mark to say it."""

from collections.abc import Iterable

from composable_logs.core.gate import stream_key
from composable_logs.core.mark import COUNTS, NAMES, STEPS, GateState, Mark, gates_of
from composable_logs.core.record import SCOPED, Record
from composable_logs.journal.rows import ANYONE, Shape


def note_row(state: GateState, shape: Shape, record: Record) -> None:
    """Move the gates of those who took a stored row. Their open windows are not known."""
    if shape.appended:
        return
    key = stream_key(shape.scope, shape.axis, shape.gate)
    for taker in shape.takers.keys() - {ANYONE}:
        state.setdefault(gates_of(taker), {})[key] = {"last": record.step}
    if ANYONE in shape.takers:
        note_step(state, key, record)


def from_rows(rows: Iterable[tuple[Shape, Record]]) -> GateState:
    state: GateState = {}
    for shape, record in rows:
        note_row(state, shape, record)
    return state


def note_step(state: GateState, key: str, record: Record) -> None:
    steps, names = state.setdefault(STEPS, {}), state.setdefault(NAMES, {})
    top, last = steps.get(key, (record.step, None))
    if last == record.step and (again := set(names[key]).intersection(record.names)):
        counted_at, counts = state.setdefault(COUNTS, {}).get(key, (None, {}))
        counts = counts if counted_at == last else {}
        state[COUNTS][key] = [last, counts | {name: counts.get(name, 1) + 1 for name in again}]
    names[key] = sorted({*names[key], *record.names}) if last == record.step else [*record.names]
    steps[key] = [max(top, record.step), record.step]


def from_counters(child: str, mark: Mark) -> GateState:
    """For a child that has told us no more than its counters."""
    gates = {
        stream_key(scope, *SCOPED[scope]): {"last": mark.counter(SCOPED[scope][0])}
        for scope in ("train", "training", "update")
    }
    return {gates_of(child): gates}
