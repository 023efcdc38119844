"""Scores a checkpoint of train.py on new data, and adds the result to its run.

python evaluate.py logging.append_to=RUN logging.resume_epoch=best
"""

import hydra
import torch
from train import network, spirals

from composable_logs.integrations.torch import Checkpointer


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    if not cfg.logging.append_to:
        raise SystemExit("Name the run with logging.append_to=RUN")
    model, (inputs, labels) = network(), spirals(4096, seed=3)

    with hydra.utils.instantiate(cfg.logging) as log, torch.no_grad():
        _, samples, _ = Checkpointer(log, {"model": model}).restore()
        accuracy = (model(inputs).argmax(dim=1) == labels).float().mean()
        log.log_test_data({"held_out_accuracy": accuracy}, samples)


if __name__ == "__main__":
    main()
