"""The sender's process: `python -m composable_logs.services OUTBOX WRITER PARENT live|once`."""

import os
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

from composable_logs.run.lock import locked
from composable_logs.services.delivery import Delivery, explain
from composable_logs.services.outbox import Outbox

_CLIENTS = {"mlflow": "Mlflow", "wandb": "Wandb"}
#: How long a sender that has lost its parent may take to tell the service so.
_GRACE_SECONDS = 5


def main(directory: str, writer: str, parent: str, mode: str) -> bool:
    outbox, stop = Outbox(Path(directory)), threading.Event()
    threading.Thread(target=_end_with, args=(int(parent), stop), daemon=True).start()
    with locked(outbox.dir / ".sender-lock"):
        try:
            order = outbox.order()
            if order.writer != writer:
                return False
            if (mode == "once" or order.status != "running") and outbox.left() is None:
                return True
            name = _CLIENTS[order.service]
            client = getattr(import_module(f"{__package__}.{order.service}"), name)
            return Delivery(
                outbox, outbox.tail(order), client(outbox.dir, order), stop, live=mode == "live"
            ).run()
        except Exception as error:
            outbox.put_trouble(explain(error, []))
            return False


def _end_with(parent: int, stop: threading.Event) -> None:
    # The end of a pipe would not do: the parent's forked workers hold it open.
    while os.getppid() == parent:
        time.sleep(0.1)
    stop.set()
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    # The job is waiting, and a client's exit hooks may be slow, or hang.
    os._exit(0 if main(*sys.argv[1:]) else 1)
