"""The answers about a run's images, clips, tables, histograms and texts."""

from base64 import b64encode

from composable_logs.analysis.histograms import even_bins
from composable_logs.core.encoded import Encoded
from composable_logs.core.errors import ConfigError
from composable_logs.core.media import Histogram
from composable_logs.core.table import Table
from composable_logs.core.text import shown
from composable_logs.journal.blocks import Stored
from composable_logs.journal.history import report
from composable_logs.ui.cells import cell
from composable_logs.ui.questions import Answer, Medium
from composable_logs.ui.sweep import Sweep

_MOST_ROWS = 1000


def medium(sweep: Sweep, question: Medium) -> Answer:
    """The content is left out if the page has the value with that stamp already."""
    series = sweep.feeds.media(sweep.entry(question.run), question.name)
    if series is None:
        raise ConfigError(f"{question.run} has no {question.name}")
    last = len(series.steps) - 1
    index = last if question.index is None else min(question.index, last)
    step = int(series.steps[index])
    stamp = f"{index} {step} {series.wall_times[index]}"
    answer = {"count": last + 1, "index": index, "step": step, "axis": series.axis, "stamp": stamp}
    if stamp == question.known:
        return answer
    return answer | {"content": _content(series.values[index])}


def _content(value: object) -> Answer:
    if isinstance(value, Stored) and (value := value.read(report)) is None:
        return {"kind": "text", "text": "This value's file is missing or damaged."}
    if isinstance(value, Table):
        rows = [[c if isinstance(c, str) else cell(c) for c in r] for r in value.rows[:_MOST_ROWS]]
        return {"kind": "table", "columns": value.columns, "rows": rows, "count": len(value.rows)}
    if isinstance(value, Histogram):
        edges, counts = even_bins(value.distribution)
        numbers = {"edges": edges, "counts": counts}
        return {"kind": "histogram"} | {
            key: [cell(float(number)) for number in found] for key, found in numbers.items()
        }
    if isinstance(value, Encoded):
        data = b64encode(value.encoded).decode()
        return {"kind": value.kind, "url": f"data:{value.media_type};base64,{data}"}
    return {"kind": "text", "text": value if isinstance(value, str) else shown(value)}
