"""Telling the user what a run's files lack, and what to type to mend it."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from composable_logs.attempt.recorder import Recorder
from composable_logs.readers.kinds import READERS


def warn_of_a_harmed_journal(recorder: Recorder) -> None:
    if (journal := recorder.fanout.journal) and journal.harmed_segment:
        recorder.health.warn(
            f"{journal.harmed_segment} was deleted or changed while the run was writing it. "
            "The next resume or replay mends the journal from the backends' files",
            "harmed journal",
        )


def warn_of_what_is_missing(
    recorder: Recorder, run_dir: Path, unfilled: Sequence[str] = ()
) -> None:
    """At the end. `unfilled` are the stores that were added to a finished run."""
    warn_of_a_harmed_journal(recorder)
    for store in recorder.fanout.stores:
        if store.has_begun and (store.has_holes or not store.has_caught_up):
            recorder.health.warn(
                f"{store.name!r} is incomplete ({store.health.reason}). The journal has every "
                "record: to write the rest, run the job again with logging.resume, or run: "
                f"{replay_command(run_dir, store.name)} --source {shlex.quote(store.name)}"
            )
    for name in unfilled:
        recorder.health.warn(
            f"the run had finished and this attempt logged nothing, so {name!r} was not "
            f"filled. To fill it, run: {replay_command(run_dir, name)}"
        )


def replay_command(run_dir: Path, child: str) -> str:
    config = [] if child in READERS else ["-cd", "ITS_CONFIG_DIR"]
    return shlex.join(["composable-logs", "replay", str(run_dir), *config, "--to", child])
