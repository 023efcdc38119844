"""Other tools' runs, as entries of a listing."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from composable_logs.analysis.entry import EXPERIMENT, Entry, sortable
from composable_logs.core.errors import LoggingError, few, warn
from composable_logs.external.finding import runs_at
from composable_logs.external.params import Described, describe, own_params
from composable_logs.external.patterns import Patterns, bare
from composable_logs.external.run import ExternalRun
from composable_logs.external.twins import twins_among
from composable_logs.run.params import identity

_SEED = re.compile(r"(?:^|[-_,.])seed[-_=]?(\d+)(?=$|[-_,.])", re.IGNORECASE)
#: The end of a folder's name that only counts repeats: `run_2`, Lightning's `version_2`, d3rlpy's
#: timestamp, and the number that Stable-Baselines3 and its zoo put after `PPO` or `CartPole-v1`.
_COUNTER = re.compile(
    r"(^|[-_])(?i:run|version|trial)[-_=]?\d+$|_\d{14}$"
    r"|(?P<name>^(A2C|ARS|CrossQ|DDPG|(QR)?DQN|(Maskable|Recurrent)?PPO|SAC|TD3|TQC|TRPO)|-v\d)_\d+$"
)


def entries_at(
    path: Path, base: Path, patterns: Patterns, *, beside_ours: bool = False
) -> list[Entry]:
    """Among our runs, what the same Hydra job wrote with another logger is left out."""
    entries = []
    for run in runs_at(path):
        facts = describe(run, patterns)
        if not (beside_ours and facts.has_our_config):
            entries.append(_entry(run, facts, base))
    return entries


def _entry(run: ExternalRun, facts: Described, base: Path) -> Entry:
    place = run.path.relative_to(base)
    params = identity(facts.params, {})
    if seeds := _SEED.findall("_".join(place.parts)):
        params.setdefault("seed", int(seeds[-1]))
    if facts.app:
        experiment = facts.app
    elif above := facts.above_pattern:
        experiment = above.relative_to(base).as_posix() if base in above.parents else above.name
    else:
        experiment = _without_counters(bare(run.path).relative_to(base))
    cells = ",".join(f"{key}={value}" for key, value in run.cells.items())
    name = f"{place}[{cells}]" if cells else str(place)
    entry = Entry(name, run.path, run, {EXPERIMENT: experiment or base.name} | params)
    entry.typed, entry.job = facts.typed, facts.job
    entry.add_choices(facts.choices)
    return entry


def _without_counters(place: Path) -> str:
    """Runs are repeats of one experiment if their paths differ only in a seed or a counter."""
    *above, last = place.parts or ("",)
    parts = (
        _COUNTER.sub(r"\g<name>", _SEED.sub("", part))
        for part in [*above, last * (not last.isdigit())]
    )
    return "/".join(filter(None, (part.strip("-_,.") for part in parts)))


def sorted_out(entries: Sequence[Entry]) -> list[Entry]:
    """With each of other tools' runs once, and none that passes for a repeat of another kind."""
    others = [entry for entry in entries if entry.manifest is None]
    gone = set()
    for alike in _sets(others, lambda entry: sortable(entry.params | {EXPERIMENT: None})):
        runs = [entry.origin for entry in alike if isinstance(entry.origin, ExternalRun)]
        for run, twin in twins_among(runs):
            run.sources, run.twin = run.sources | twin.sources, twin
            gone.add(twin.path)
    others = [entry for entry in others if entry.path not in gone]
    for in_one_job in _sets([e for e in others if e.job], lambda entry: entry.job):
        _tell_apart(in_one_job)
        _add_own_params(in_one_job)
    for repeats in _sets([e for e in others if not e.job], lambda entry: sortable(entry.params)):
        _warn_of_bare_numbers(repeats)
    return [entry for entry in entries if entry.path not in gone]


def _sets(entries: Sequence[Entry], key: Callable[[Entry], Hashable]) -> Iterable[list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        found[key(entry)].append(entry)
    return (alike for alike in found.values() if len(alike) > 1)


def _tell_apart(entries: Sequence[Entry]) -> None:
    """`baseline/` and `ours/` in one job's directory have the same params, and are no repeats."""
    shared = os.path.commonpath([bare(entry.path) for entry in entries])
    for entry in entries:
        if own := _without_counters(bare(entry.path).relative_to(shared)):
            entry.params[EXPERIMENT] = f"{entry.params[EXPERIMENT] or ''}/{own}".lstrip("/")


def _add_own_params(entries: Sequence[Entry]) -> None:
    """One job may run several fits, and a later job may have overwritten `.hydra`.

    So the params in which the runs' own files differ count, whatever Hydra's folder says.
    """
    owners = []
    for entry in entries:
        with suppress(LoggingError):  # Hydra's folder has served in place of a damaged file
            if own := identity(own_params(entry.path), {}):
                owners.append((entry, own))
    for key in dict.fromkeys(key for _, own in owners for key in own):
        if len({sortable(own.get(key)) for _, own in owners}) > 1:
            for entry, own in owners:
                entry.params[key] = own.get(key)


def _warn_of_bare_numbers(repeats: Sequence[Entry]) -> None:
    """`0`, `1` and `2` are seeds. `16`, `32` and `64` may as well be batch sizes."""
    numbers = {int(name) for entry in repeats if (name := bare(entry.path).name).isdecimal()}
    if numbers and max(numbers) - min(numbers) >= len(numbers):
        warn(
            f"{few([entry.name for entry in repeats])} count as repeats of one another. To say "
            "what their numbers are, give a pattern, such as {seed} or {batch_size}"
        )


def warn_if_unmatched(entries: Sequence[Entry], patterns: Patterns) -> None:
    others = [entry for entry in entries if entry.manifest is None]
    if not others:
        warn(f"the pattern {patterns} is for other tools' runs, and there are none")
    elif missed := [e.name for e in others if not (patterns.match(e.path) or _has_cells(e))]:
        warn(f"the pattern {patterns} does not match the end of the path of {few(missed)}")


def _has_cells(entry: Entry) -> bool:
    return isinstance(entry.origin, ExternalRun) and bool(entry.origin.cells)
