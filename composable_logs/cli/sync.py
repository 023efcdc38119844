"""`composable-logs sync`: send what the tracking services still lack."""

from pathlib import Path
from typing import Annotated

import typer

from composable_logs.core.errors import LoggingError, printable
from composable_logs.readers.jsonl import ORDER_FILE
from composable_logs.run.lock import is_locked
from composable_logs.run.manifest import FILE_NAME, Manifest, run_dirs
from composable_logs.run.ranks import child_dir
from composable_logs.services import tracking_uri as uris
from composable_logs.services.outbox import SERVICE_NAMES, Order, Outbox
from composable_logs.services.sender import Sender


def sync(
    path: Annotated[Path, typer.Argument(help="A run, or a directory of runs.")] = Path("logs"),
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to spend on each run.")] = 600,
    tracking_uri: Annotated[
        str | None, typer.Option(help="Where unsent MLflow runs go, if not where their jobs said.")
    ] = None,
    experiment: Annotated[
        str | None, typer.Option(help="The MLflow experiment for unsent runs, if not their jobs'.")
    ] = None,
) -> None:
    """Send what MLflow and W&B lack, and what a killed script appended. It doubles nothing."""
    if not path.is_dir():
        raise LoggingError(f"{path} is not a directory")
    taken_in = [_take_in_appended(run) for run in run_dirs(path, deep=True)]
    outboxes, complete = _outboxes(path), all(taken_in)
    if not outboxes:
        typer.echo(printable(f"No run in {path} was logged to MLflow or W&B."))
    for outbox in outboxes:
        try:
            done, report = _send(outbox, timeout, tracking_uri, experiment)
        except (LoggingError, OSError) as error:
            done, report = False, str(error)
        typer.echo(printable(f"{outbox.dir}: {report}"), err=not done)
        complete = complete and done
    if not complete:
        raise typer.Exit(1)


def _take_in_appended(run: Path) -> bool:
    """What a script has left that was killed before it could close. Returns whether all is well."""
    from composable_logs.manager.intake import take_in

    try:
        if take_in(run, send=False):
            typer.echo(printable(f"{run}: wrote what was appended into the backends"))
    except (LoggingError, OSError) as error:
        typer.echo(printable(f"{run}: {error}"), err=True)
        return False
    return True


def _outboxes(path: Path) -> list[Outbox]:
    places = [path]
    for run in run_dirs(path, deep=True):  # a child may have a root of its own
        try:
            children = Manifest.read(run).children.values()
        except LoggingError:  # the outboxes inside it need nothing from it
            continue
        places += [run / c["home"] for c in children if c["home"] != "."]
    found = {order.parent.resolve() for place in places for order in place.rglob(ORDER_FILE)}
    return [Outbox(directory) for directory in sorted(found)]


def _send(
    outbox: Outbox, timeout: float, uri: str | None, experiment: str | None
) -> tuple[bool, str]:
    order = outbox.order()
    service, run = SERVICE_NAMES[order.service], outbox.dir / order.run_dir
    if is_locked(run):
        return True, "skipped, as its job is running and does the sending"
    if (left := outbox.left()) is None:
        stays = order.service == "mlflow" and experiment not in (None, order.options["experiment"])
        return True, f"{service} has everything" + stays * ", so the run stays in its experiment"
    if order.status != "finished" and _was_dropped(outbox, order):
        return True, "skipped, as the run went on without it. Use composable-logs replay"
    environment = {}
    if uri and order.service == "mlflow":
        environment[uris.VARIABLE] = uri = uris.absolute(uri)
        order.options["tracking_uri"] = uris.split(uri)[0]
        outbox.put_order(order)
    if experiment and order.service == "mlflow":
        order.options["experiment"] = experiment
        order.options.pop("experiment_id", None)
        outbox.put_order(order)
    sender = Sender(outbox, environment, live=False)
    sender.wait(timeout)
    if (still := outbox.left()) is None:
        return True, f"sent {left} to {service}"
    return False, f"{service} still lacks {still} ({sender.trouble() or '--timeout is over'})"


def _was_dropped(outbox: Outbox, order: Order) -> bool:
    """Whether a later attempt left this child out, so that its last records may be abandoned."""
    run = (outbox.dir / order.run_dir).resolve()
    if not (run / FILE_NAME).is_file():
        return False
    manifest = Manifest.read(run)
    if order.ended and order.ended > manifest.attempts[-1]["started"]:  # as after a replay
        return False
    return any(
        child_dir(run, child, order.rank).resolve() == outbox.dir
        for child in manifest.children.values()
        if not child["current"]
    )
