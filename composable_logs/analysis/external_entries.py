"""Other tools' runs, as entries of a listing."""

import re
from collections.abc import Sequence
from pathlib import Path

from composable_logs.analysis.entry import EXPERIMENT, Entry
from composable_logs.core.errors import few, warn
from composable_logs.external.finding import runs_at
from composable_logs.external.params import Described, Pattern, describe
from composable_logs.external.run import ExternalRun
from composable_logs.run.params import identity

_SEED = re.compile(r"(?:^|[-_,.])seed[-_=]?(\d+)(?=$|[-_,.])", re.IGNORECASE)
#: The end of a folder's name that only counts repeats: `run_2`, Lightning's `version_2`, d3rlpy's
#: timestamp, and the number that Stable-Baselines3 and its zoo put after `PPO` or `CartPole-v1`.
_COUNTER = re.compile(
    r"(^|[-_])(?i:run|version|trial)[-_=]?\d+$|_\d{14}$|(?<=[A-Z]{2})_\d+$"
    r"|((?<=[A-Z]\d[A-Z])|(?<=[A-Z]{2}\d)|(?<=-v\d))_\d+$"
)


def entries_at(
    path: Path, base: Path, pattern: Pattern | None, *, beside_ours: bool = False
) -> list[Entry]:
    """Among our runs, what the same Hydra job wrote with another logger is left out."""
    entries = []
    for run in runs_at(path):
        facts = describe(run, pattern)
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
        experiment = _without_counters(place if run.path.is_dir() else place.with_suffix(""))
    cells = ",".join(f"{key}={value}" for key, value in run.cells.items())
    name = f"{place}[{cells}]" if cells else str(place)
    entry = Entry(name, run.path, run, {EXPERIMENT: experiment or base.name} | params)
    entry.typed = facts.typed
    entry.add_choices(facts.choices)
    return entry


def _without_counters(place: Path) -> str:
    """Runs are repeats of one experiment if their paths differ only in a seed or a counter."""
    *above, last = place.parts
    parts = (
        _COUNTER.sub("", _SEED.sub("", part)) for part in [*above, last * (not last.isdigit())]
    )
    return "/".join(filter(None, (part.strip("-_,.") for part in parts)))


def warn_if_unmatched(entries: Sequence[Entry], pattern: Pattern) -> None:
    others = [entry for entry in entries if entry.manifest is None]
    if not others:
        warn(f"the pattern {pattern.text} is for other tools' runs, and there are none")
    elif missed := [entry.name for entry in others if not pattern.match(entry.path)]:
        warn(f"the pattern {pattern.text} does not match the end of the path of {few(missed)}")
