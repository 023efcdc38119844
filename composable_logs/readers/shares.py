"""What a run's stores take of an appended record, going by what `run.json` says of them."""

from collections.abc import Mapping
from typing import Any

from composable_logs.core.filters import Filter
from composable_logs.core.media import Array, Histogram
from composable_logs.core.record import MEDIA, NUMBERS, Record
from composable_logs.journal.rows import Columns, places_of
from composable_logs.readers.kinds import READERS


def describe(holds: frozenset[type], globs: Filter) -> dict[str, Any]:
    """A part of a store's entry in `run.json`."""
    kinds = [name for name, kind in MEDIA.items() if kind in holds]
    return {"holds": kinds, "include": globs.includes, "exclude": globs.excludes}


class StoredShares:
    """The stores of the last attempt that wrote."""

    def __init__(self, children: Mapping[str, Mapping[str, Any]]) -> None:
        self.stores = {
            name: (_holds(child), stored_filter(child))
            for name, child in children.items()
            if child["current"] and (child.get("store") or child["kind"] in READERS)
        }

    def __call__(self, record: Record) -> dict[str, Columns]:
        found = {}
        for store, (holds, globs) in self.stores.items():
            held = (name for name, value in record.items() if type(value) in holds)
            if names := {name for name in held if not globs or globs.passes(record.scope, name)}:
                found[store] = places_of(record, names)
        return found


def _holds(child: Mapping[str, Any]) -> frozenset[type]:
    if "holds" in child:
        holds = NUMBERS | {kind for name, kind in MEDIA.items() if name in child["holds"]}
        if "image" in child["holds"] and child["kind"] in READERS:  # it may have learnt more since
            holds |= READERS[child["kind"]].holds
    else:  # an earlier release did not say
        holds = READERS[child["kind"]].holds if child["kind"] in READERS else NUMBERS
    return holds | {Array} if Histogram in holds else holds


def stored_filter(child: Mapping[str, Any]) -> Filter:
    return Filter(tuple(map(tuple, child.get("include", ()))), tuple(child.get("exclude", ())))
