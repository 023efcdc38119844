"""`replay`."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from composable_logs.cli.options import ConfigDirs, RunDir, Source, run_directory
from composable_logs.cli.terminal import say, track
from composable_logs.run.settings import RunSettings


def replay(
    run: RunDir,
    to: Annotated[
        str, Option(metavar="BACKEND", help="Such as tensorboard or mlflow.", show_default=False)
    ],
    overrides: Annotated[
        list[str] | None, Argument(help="Such as logger.tensorboard.train_interval=100.")
    ] = None,
    source: Source = None,
    config_dirs: ConfigDirs = None,
) -> None:
    """Write a stored run into another backend. Doing it again adds only what is new."""
    from composable_logs.analysis.replay import replay as carry_out
    from composable_logs.bucket.visits import visiting
    from composable_logs.config.catalog import child_for_replay

    make_child = partial(child_for_replay, to, overrides or [], config_dirs or [])
    with visiting(run_directory(run), RunSettings()) as directory:
        done = carry_out(directory, make_child, source, partial(track, description="Replaying"))
    if done.rewritten:
        say(f"{done.place} held other records, which are now set aside")
    if done.written:
        say(f"Wrote {done.written:,} records from {done.source} to {done.place}")
    else:
        say(f"Nothing to write: {done.place} has all that {done.source} holds for it")
