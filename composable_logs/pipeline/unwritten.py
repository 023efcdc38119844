"""Telling the user what the gates, or a glob that matches nothing, have kept out."""

from composable_logs.core.backend import EXACT, StoreHooks
from composable_logs.core.errors import Warnings, announce, warn
from composable_logs.core.gate import is_scoped, repeat_warning, step_back_warning
from composable_logs.pipeline.lanes import Lane
from composable_logs.pipeline.stream import Stream
from composable_logs.pipeline.streams import Streams


def warn_of_a_step_back(stream: Stream, step: int, warnings: Warnings) -> None:
    if step < stream.first_new:  # a finished job is going over old ground
        return
    for lane, gate in stream.gates():
        if lane.is_behind(gate, step):
            message = step_back_warning(stream.scope, stream.gate, lane.last(gate), step)
            warnings.once(message, f"step back {stream.key}")
            return


def warn_of_doubles(stream: Stream, step: int, warnings: Warnings) -> None:
    """For a stream's first new step after a restore. At an interval of 0, no gate holds it back."""
    takes_all = is_scoped(stream.gate) and any(not lane.interval for lane in stream.lanes)
    if takes_all and stream.last is not None and step < stream.last:
        warnings.once(
            f"the resumed run logs step {step} of the scope {stream.scope!r}, which has kept its "
            f"records up to step {stream.last}. If they are now there twice, give save_data the "
            f"same {stream.axis} as the calls that log"
        )


def warn_of_a_repeat(stream: Stream, step: int, name: str, warnings: Warnings) -> None:
    """For a name that is logged again at a step, if no child has kept the new value."""
    if all(lane.ordered and not lane.reduces for lane in stream.lanes):
        if any(lane.interval == 1 for lane in stream.lanes):
            message = repeat_warning(stream.scope, stream.gate, name, step)
            warnings.once(message, f"repeat {stream.key}")
        else:
            stream.shut_out = True


def warn_of_the_unwritten(streams: Streams) -> None:
    """At the end of an attempt."""
    wrote, waited, thinned = set(), set(), []
    for stream in streams:
        own = {lane.taker.name for lane, gate in stream.gates() if lane.last(gate) is not None}
        wrote |= own
        if not (stream.shut_out and stream.lanes):
            continue
        waited |= {lane.taker.name for lane in stream.lanes}
        least = min(lane.interval for lane in stream.lanes)
        if not own:
            warn(
                f"nothing was written to the scope {stream.scope!r}: no call reached step "
                f"{least - 1}. Lower logging.{stream.gate}, which is {least}"
            )
        elif stream.is_thinned_by_default:  # whoever has chosen an interval knows what it skips
            thinned.append((stream, least))
    if thinned:
        kept = " and ".join(f"{s.scope!r} kept one in {least:,} steps" for s, least in thinned)
        keys = dict.fromkeys(f"logging.{stream.gate}=0" for stream, _ in thinned)
        announce(f"Calls were skipped: {kept}. To keep them all, set {' '.join(keys)}")
    _tell_of_a_fuller_store(streams)
    for taker in streams.takers if any(stream.called for stream in streams) else ():
        if taker.filter.includes and taker.name not in wrote | waited:
            warn(
                f"nothing was written to {taker.name!r}. Its include globs, "
                f"{', '.join(taker.filter.includes[-1])}, are matched against scope/name"
            )


def _tell_of_a_fuller_store(streams: Streams) -> None:
    """Readers prefer a store that keeps numbers exactly, even to one that has more steps."""
    for stream in (stream for stream in streams if stream.last is not None):
        exact, others = list[Lane](), list[Lane]()
        for lane in sorted(stream.lanes, key=lambda lane: lane.interval):
            if isinstance(backend := lane.taker.backend, StoreHooks):
                (exact if backend.exactness >= EXACT else others).append(lane)
        if exact and others and exact[0].interval > max(others[0].interval, 1):
            announce(
                f"{exact[0].taker.name!r} has kept fewer steps than {others[0].taker.name!r}, and "
                "is what load_run and compare read. For all steps, give them the source 'journal'"
            )
            return
