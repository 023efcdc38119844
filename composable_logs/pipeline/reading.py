"""Reading those of a call's values that some child takes. No other is touched."""

from typing import Any

from composable_logs.core.errors import Warnings
from composable_logs.core.gate import is_scoped
from composable_logs.core.media import Array
from composable_logs.core.record import Value, series_name
from composable_logs.core.values import convert, flatten
from composable_logs.formats.metric_files import GRADIENT_SCOPE
from composable_logs.pipeline.stream import Stream
from composable_logs.pipeline.taker import Taker


def values_for(due: list[Taker], stream: Stream, data: Any, warnings: Warnings) -> dict[str, Value]:
    """`due` are the children whose gates are open."""
    scope = stream.scope

    def refuse(name: str, why: str) -> None:
        series = series_name(scope, name)
        warnings.once(f"{series!r} is left out: {why}", f"refused {series}")

    def takes(name: str, kind: type) -> bool:
        taken = [taker for taker in due if taker.takes(scope, name, kind)]
        # tianshou's payloads are full of arrays, and a `log()` call has one on purpose.
        on_purpose = stream.gate == "interval" and scope != GRADIENT_SCOPE
        unasked = all(taker.options["exclude_arrays"] for taker in due)
        if kind is Array and on_purpose and unasked and not taken:
            refuse(
                name,
                "it is an array. Wrap it in Histogram, or set exclude_arrays=false. If its "
                "parts have names, log it as a dict",
            )
        return bool(taken)

    flat = flatten(data)
    if all(taker.filter for taker in due):
        flat = {k: v for k, v in flat.items() if any(t.passes(scope, k) for t in due)}
    return convert(flat, takes, refuse, scoped=is_scoped(stream.gate))
