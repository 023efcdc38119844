"""At the end of a run: what a wide interval, or a glob that matches nothing, has kept out."""

from composable_logs.core.errors import warn
from composable_logs.pipeline.streams import Streams


def warn_of_the_unwritten(streams: Streams) -> None:
    wrote, waited = set(), set()
    for stream in streams:
        own = {lane.taker.name for lane, gate in stream.gates() if lane.last(gate) is not None}
        wrote |= own
        waited |= {lane.taker.name for lane in stream.lanes if stream.shut_out}
        if stream.shut_out and stream.lanes and not own:
            least = min(lane.interval for lane in stream.lanes)
            warn(
                f"nothing was written to the scope {stream.scope!r}: no call reached step "
                f"{least - 1}. Lower logging.{stream.gate}, which is {least}"
            )
    for taker in streams.takers if any(stream.called for stream in streams) else ():
        if taker.filter.includes and taker.name not in wrote | waited:
            warn(
                f"nothing was written to {taker.name!r}. Its include globs, "
                f"{', '.join(taker.filter.includes[-1])}, are matched against scope/name"
            )
