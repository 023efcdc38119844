"""`composable-logs sync`: send what buckets and tracking services still lack."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from composable_logs.bucket.address import Address, Cache, address_of
from composable_logs.cli.terminal import say, tell
from composable_logs.core.errors import LoggingError, printable
from composable_logs.readers.jsonl import ORDER_FILE
from composable_logs.run.lock import is_locked
from composable_logs.run.manifest import FILE_NAME, Manifest, run_dirs
from composable_logs.run.ranks import child_dir
from composable_logs.services import tracking_uri as uris
from composable_logs.services.outbox import SERVICE_NAMES, Order, Outbox
from composable_logs.services.sender import Sender


def sync(
    path: Annotated[Path, Argument(help="A run, a directory of runs, or an address.")] = Path(
        "logs"
    ),
    timeout: Annotated[float, Option(min=0, help="Seconds to spend on each run.")] = 600,
    tracking_uri: Annotated[
        str | None, Option(help="Where unsent MLflow runs go, if not where their jobs said.")
    ] = None,
    experiment: Annotated[
        str | None, Option(help="The MLflow experiment for unsent runs, if not their jobs'.")
    ] = None,
    cache_dir: Annotated[
        Path | None, Option(help="With an address: the jobs' logging.cache_dir, if any.")
    ] = None,
) -> None:
    """Send what a bucket, MLflow and W&B lack, and what a killed script appended.

    It doubles nothing.
    """
    from composable_logs.cli.sync_bucket import BucketSync, places_of

    send = partial(_send, timeout=timeout, uri=tracking_uri, experiment=experiment)
    cache = Cache(cache_dir)
    buckets = BucketSync(cache, timeout, lambda run: _sync([run], _outboxes(run), send))
    if address := Address.parse(path):
        done = [*map(buckets.sync, places_of(address, cache))]
        if not buckets.has_acted:
            say(printable(f"Nothing in {cache.dir} waits to be sent to {address}."))
    elif not path.is_dir():
        raise LoggingError(f"{path} is not a directory")
    else:
        runs = list(run_dirs(path, deep=True))
        away = [run.resolve() for run in runs if address_of(run)]
        outboxes = [box for box in _outboxes(path) if not any(map(box.dir.is_relative_to, away))]
        done = [*map(buckets.sync, away)]
        done.append(_sync([run for run in runs if not address_of(run)], outboxes, send))
        if away and not buckets.has_acted:
            say(printable(f"Nothing in {path} waits to be sent to a bucket."))
        elif not away and not outboxes:
            say(printable(f"No run in {path} was logged to MLflow or W&B."))
    if not all(done):
        raise Exit(1)


def _sync(
    runs: list[Path], outboxes: list[Outbox], send: Callable[[Outbox], tuple[bool, str]]
) -> bool:
    """Bring local runs' backends up to date, and send outboxes. Returns whether all is well."""
    complete = all([_take_in_appended(run) for run in runs])  # noqa: C419  # each gets its turn
    for outbox in outboxes:
        try:
            done, report = send(outbox)
        except (LoggingError, OSError) as error:
            done, report = False, str(error)
        (say if done else tell)(printable(f"{outbox.dir}: {report}"))
        complete = complete and done
    return complete


def _take_in_appended(run: Path) -> bool:
    """Take in the records of a script that was killed. Returns whether all is well."""
    from composable_logs.manager.intake import take_in

    try:
        if take_in(run, send=False):
            say(printable(f"{run}: wrote what was appended into the backends"))
    except (LoggingError, OSError) as error:
        tell(printable(f"{run}: {error}"))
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
