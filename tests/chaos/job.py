"""A training whose every value follows from its seed and step, by way of its checkpoints.

SIGUSR1 makes a handler raise, and the loop then goes back to its checkpoint. SIGUSR2 makes a
handler save. What it does is reported on standard output, which no quota touches.
"""

import errno
import fcntl
import json
import os
import random
import signal
import socket
import time
import uuid
import warnings
from pathlib import Path

import hydra
import numpy as np

from composable_logs import Image, LoggingError


class TimeUp(Exception):
    pass


def report(*words):
    os.write(1, f"\n@ {' '.join(map(str, words))}\n".encode())


def fsync(descriptor, real=os.fsync):
    found = os.fstat(descriptor)
    real(descriptor)
    report("synced", found.st_ino, found.st_size, time.time_ns())


def no_flock(*_):
    raise OSError(errno.ENOLCK, "No locks available")


class Training:
    def __init__(self, cfg, log):
        self.seed, self.length, self.epochs = cfg.seed, cfg.steps_per_epoch, cfg.epochs
        self.log, self.pause = log, cfg.pause
        #: The last step that is wholly logged, and the state after it; None while restoring.
        self.done = None

    def save(self):
        step, state = self.done

        def checkpoint(*_):
            if (way := os.environ.get("CHECKPOINTS")) == "in place":
                (path := self.log.run_dir / "last.json").write_text(json.dumps(state))
                return path
            if way == "two":
                (self.log.run_dir / f"{step - 2 * self.length}.json").unlink(missing_ok=True)
            draft = self.log.run_dir / f"{uuid.uuid4().hex}.tmp"
            draft.write_text(json.dumps(state))
            with draft.open() as file:
                os.fsync(file.fileno())
            return draft.replace(self.log.run_dir / f"{step}.json")

        self.log.save_data(step // self.length, step, step // 4, checkpoint)
        report("saved", step)

    def end_of_epoch(self, step, state):
        """As in tianshou, these come after the checkpoint."""
        epoch = step // self.length
        self.log.log_test_data({"score": state, "note": f'epoch {epoch},\n"done"'}, step)
        picture = Image(np.full((2, 2), state % 1))
        self.log.log_info_data({"best": state / 2, "picture": picture}, epoch)

    def run(self):
        log, start = self.log, self.log.restore_data()[1]
        report("restored", start)
        state = json.loads(Path(log.checkpoint_path).read_text()) if start else 0.0
        if start and start % self.length == 0:  # if the kill did not come first, these are skipped
            self.end_of_epoch(start, state)
        self.done = (start, state) if start else None
        for step in range(start + 1, self.epochs * self.length + 1):
            rng = random.Random(self.seed * 10**6 + step)
            state = 0.9 * state + rng.gauss(0, 1)
            rare = {f"since_{step // self.length}": rng.random()} if step % 170 == 0 else {}
            log.log_train_data({"reward": state, "nested": {"n": step % 5}, **rare}, step)
            log.log({"lr": 1 / step}, step)
            if step % 4 == 0:
                log.log({"norm": float("nan") if step % 400 == 0 else abs(state)}, step)
                log.log_update_data({"loss": state**2}, step // 4)
            self.done = step, state
            if step % self.length == 0:
                self.save()
                self.end_of_epoch(step, state)
            elif step % 100 == 0:
                time.sleep(self.pause)


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    def time_up(*_):
        if training and training.done:
            training.done = None
            report("raised")
            raise TimeUp

    def save_now(*_):
        if training and training.done:
            training.save()

    training, os.fsync = None, fsync
    if "NO_FLOCK" in os.environ:
        fcntl.flock = no_flock
    if "NODE" in os.environ:
        socket.gethostname = lambda: os.environ["NODE"]
    warnings.filterwarnings("ignore", ".*(is left out|is filled from)")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, time_up)
    signal.signal(signal.SIGUSR2, save_now)
    report("ready")
    try:
        with hydra.utils.instantiate(cfg.logging) as log:
            training = Training(cfg, log)
            while True:
                try:
                    training.run()
                    training.done = None
                    break
                except TimeUp:
                    report("caught")
                finally:
                    training.done = None
            if "MUST_NOT_FINISH" in os.environ:
                os.kill(os.getpid(), signal.SIGKILL)
    except LoggingError as error:
        report("refused", repr(str(error)))
        raise SystemExit(3) from None
    finally:  # Python takes its handlers down as it ends
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)


if __name__ == "__main__":
    main()
