"""A record as JSON, without loss."""

import base64
import math
from typing import Any

import orjson

from composable_logs.core.columns import NumberColumns, as_text
from composable_logs.core.encoded import Encoded
from composable_logs.core.media import Array, Distribution, Histogram
from composable_logs.core.record import ENCODED, NUMBERS, STEP_LIMIT, Record, Value, new_record


def to_json(record: Record) -> dict[str, Any]:
    return _document(record, {name: encode_value(value) for name, value in record.items()})


def to_line(record: Record) -> bytes:
    """One line of JSON, with its line end."""
    try:
        plain = _document(record, dict(zip(record.names, record.values, strict=True)))
        line = orjson.dumps(plain, option=orjson.OPT_APPEND_NEWLINE)
        if b":null" not in line:  # how orjson writes NaN and the infinities
            return line
    except TypeError:  # media, or an integer beyond 64 bits
        pass
    return orjson.dumps(to_json(record), option=orjson.OPT_APPEND_NEWLINE)


def to_lines(columns: NumberColumns) -> bytes:
    """What `to_line` gives for each of many records of finite numbers."""
    start = orjson.dumps({"scope": columns.scope, "axis": columns.axis})[:-1]
    keys = [b",%b:" % orjson.dumps(name) for name in columns.names]
    fixed = [start + b',"step":', b',"wall_time":', b',"values":{' + keys[0][1:], *keys[1:]]
    width = 2 * len(fixed) + 1
    parts = [*(part for text in fixed for part in (text, b"")), b"}}\n"] * len(columns.steps)
    for i, column in enumerate((columns.steps, columns.wall_times, *columns.values)):
        parts[2 * i + 1 :: width] = as_text(column)
    return b"".join(parts)


def from_json(document: dict[str, Any]) -> Record:
    given, wall_time = document["values"], document["wall_time"]
    values = tuple(given.values())
    if not NUMBERS.issuperset(map(type, values)):
        values = tuple(map(decode_value, values))
    moment = document["step"], math.nan if wall_time is None else wall_time
    return new_record((document["scope"], document["axis"], *moment, tuple(given), values))


def _document(record: Record, values: dict[str, Any]) -> dict[str, Any]:
    return {
        "scope": record.scope,
        "axis": record.axis,
        "step": record.step,
        "wall_time": record.wall_time,
        "values": values,
    }


def encode_value(value: Value) -> Any:
    if isinstance(value, Encoded):
        return {"type": value.kind, value.suffix: base64.b64encode(value.encoded).decode()}
    if isinstance(value, Histogram):
        edges, counts, *stats = value.distribution
        return {
            "type": "array" if isinstance(value, Array) else "histogram",
            "edges": [encode_value(edge) for edge in edges],
            "counts": counts,
            **dict(zip(Distribution._fields[2:], map(encode_value, stats), strict=True)),
        }
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if isinstance(value, int) and not -STEP_LIMIT <= value < STEP_LIMIT:
        return {"type": "int", "value": str(value)}
    return value


def decode_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if kind := ENCODED.get(value["type"]):
        return kind(base64.b64decode(value[kind.suffix]))
    if value["type"] in ("float", "int"):
        return (float if value["type"] == "float" else int)(value["value"])
    distribution = Distribution(
        tuple(map(decode_value, value["edges"])),
        tuple(value["counts"]),
        *(decode_value(value[stat]) for stat in Distribution._fields[2:]),
    )
    return {"array": Array, "histogram": Histogram}[value["type"]](distribution)
