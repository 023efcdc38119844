"""A training whose every value follows from its seed and step, by way of its checkpoints."""

import json
import os
import random
import time
import warnings
from pathlib import Path

import hydra
import numpy as np

from composable_logs import Image


def end_of_epoch(log, epoch, step, state):
    """As in tianshou, these come after the checkpoint."""
    log.log_test_data({"score": state, "note": f'epoch {epoch},\n"done"'}, step)
    log.log_info_data({"best": state / 2, "picture": Image(np.full((2, 2), state % 1))}, epoch)


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    warnings.filterwarnings("ignore", ".*is left out")
    report = os.open("report", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    print("ready", flush=True)

    def checkpoint(epoch, *_):
        path = log.run_dir / f"{epoch}.json"
        path.with_suffix(".tmp").write_text(json.dumps(state))
        return path.with_suffix(".tmp").replace(path)

    with hydra.utils.instantiate(cfg.logging) as log:
        start, step, updates = log.restore_data()
        os.write(report, f"restored {start}\n".encode())
        state = json.loads(Path(log.checkpoint_path).read_text()) if start else 0.0
        if start:  # the kill may have come first; if it did not, these are skipped
            end_of_epoch(log, start, step, state)
        for epoch in range(start + 1, cfg.epochs + 1):
            rng = random.Random(f"{cfg.seed} {epoch}")
            for _ in range(cfg.steps_per_epoch):
                step, state = step + 1, 0.9 * state + rng.gauss(0, 1)
                rare = {f"since_{epoch}": rng.random()} if step % 170 == 0 else {}
                log.log_train_data({"reward": state, "nested": {"n": step % 5}, **rare}, step)
                log.log({"lr": 1 / step}, step)
                if step % 4 == 0:
                    log.log({"norm": float("nan") if step % 400 == 0 else abs(state)}, step)
                    log.log_update_data({"loss": state**2}, updates := updates + 1)
                if step % 100 == 0:
                    time.sleep(0.005)
            log.save_data(epoch, step, updates, checkpoint)
            os.write(report, f"saved {epoch}\n".encode())
            end_of_epoch(log, epoch, step, state)


if __name__ == "__main__":
    main()
