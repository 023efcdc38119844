"""Warnings of groups whose runs may not be true repeats of one another."""

import re
from collections.abc import Hashable, Sequence

from composable_logs.analysis.entry import EXPERIMENT, Entry, listed, sortable, varying
from composable_logs.analysis.folding import folded
from composable_logs.analysis.groups import SEED, Group
from composable_logs.core.errors import few, warn

_NAMES_A_TASK = re.compile(
    r"(env|environment|task|game|data|dataset|benchmark|level|domain|scenario)([._]?(id|name))?",
    re.IGNORECASE,
)


def warn_of_repeats(groups: Sequence[Sequence[Entry]], over: str | Sequence[str]) -> None:
    """A sweep that was launched twice has each seed twice, which makes its intervals too narrow."""
    seeds = listed(over)
    firsts: dict[Hashable, Entry] = {}
    repeats = []
    for number, entries in enumerate(groups):
        for entry in (e for e in entries if any(e.params.get(key) is not None for key in seeds)):
            # Another tool's experiment may be named only after a folder in the job's directory.
            params = sortable(entry.params | ({EXPERIMENT: None} if entry.job else {}))
            if (first := firsts.setdefault((number, params), entry)) is not entry:
                repeats.append(f"{entry.name} like {first.name}")
    if repeats:
        warn(
            f"{len(repeats)} of the runs repeat another run's params, {', '.join(seeds)} included: "
            f"{few(repeats)}. Each counts as a run of its own, so the intervals may be too narrow"
        )


def warn_of_pooled_tasks(groups: Sequence[Group], *, is_iqm: bool) -> None:
    """The interquartile mean is mostly taken across tasks, so there any name may be a task's."""
    pooled: list[str] = []
    for group in groups:
        for key in folded(group.entries, varying(group.entries)):
            values = [entry.params.get(key) for entry in group.entries]
            is_shared = len(set(map(sortable, values))) < len(values)
            may_be = is_iqm and is_shared and key != EXPERIMENT
            if isinstance(values[0], str) and (may_be or _NAMES_A_TASK.fullmatch(key)):
                pooled.append(key)
    if pooled:
        warn(
            f"raw values of different {few(listed(pooled))} are pooled in one group. If these are "
            "tasks, `aggregate` normalises each one's scores, and resamples within it"
        )


def warn_of_pooled_tools(groups: Sequence[Group]) -> None:
    """With `by`, a baseline may fall into one group with the runs that it is the baseline for."""
    for group in groups:
        entries = group.entries
        others = [entry.name for entry in entries if entry.manifest is None]
        if 0 < len(others) < len(entries) and EXPERIMENT in varying(entries):
            warn(
                f"another tool's {few(others)} count as repeats of runs of your own. To keep "
                f"them apart, add {EXPERIMENT} to `by`"
            )
            return
        lacking = [key for key in group.params if not any(key in e.params for e in entries)]
        if others and lacking and varying(entries) not in ([], [SEED]):
            warn(
                f"{few(others)} have no param {lacking[0]}, and so count as one group. A pattern "
                "or an alias can give them one"
            )
