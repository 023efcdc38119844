"""`download`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit

from composable_logs.bucket.address import Address
from composable_logs.bucket.copies import Copy, Depth
from composable_logs.bucket.downloads import download as download_run
from composable_logs.bucket.trees import fetched
from composable_logs.cli.terminal import say, tell
from composable_logs.core.errors import LoggingError, counted
from composable_logs.run.manifest import run_dirs


def download(
    address: Annotated[str, Argument(help="Of a run in a bucket, or of runs at any depth.")],
    root: Annotated[Path, Argument(help="The directory that they go into.")] = Path("logs"),
) -> None:
    """Copy runs from a bucket to a disk, with every checkpoint that is kept."""
    if Address.parse(address) is None:
        raise BadParameter("it must be such as s3://bucket/prefix", param_hint="ADDRESS")
    tree, complete = fetched(address, Depth.HEADS), True
    for copy in filter(None, map(Copy.at, run_dirs(tree, deep=True))):
        target = root.expanduser() / copy.dir.relative_to(tree.parent if copy.dir == tree else tree)
        try:
            count = download_run(copy, target)
            say(f"{target}: with {counted(count, 'checkpoint')}")
        except (LoggingError, OSError) as error:
            tell(f"{copy.address}: {error}")
            complete = False
    if not complete:
        raise Exit(1)
