"""A plain torch loop that learns to tell three spirals apart.

With logging.resume=true it can be killed at any moment: the same command carries on.
"""

import hydra
import torch
from torch import nn

from composable_logs.integrations.torch import Checkpointer, watch

BATCH_SIZE = 64


def spirals(count, seed):
    generator = torch.Generator().manual_seed(seed)
    arm = torch.arange(count) % 3
    radius = torch.rand(count, generator=generator)
    angle = arm * 2 * torch.pi / 3 + 5 * radius + 0.35 * torch.randn(count, generator=generator)
    return 2 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1), arm


def network():
    return nn.Sequential(
        nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3)
    )


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    torch.set_num_threads(1)  # the model is too small to gain from more
    torch.manual_seed(cfg.seed)
    (inputs, labels), (test_inputs, test_labels) = spirals(2048, seed=1), spirals(1024, seed=2)
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=cfg.lr, momentum=0.85)

    with hydra.utils.instantiate(cfg.logging) as log:
        objects = {"model": model, "optimizer": optimizer}
        checkpoints = Checkpointer(log, objects, best="test/accuracy")
        # Three zeros on a new run. In a fork with another lr, that wins over the checkpoint's.
        done, samples, updates = checkpoints.restore(keep_settings=True)
        for epoch in range(done + 1, cfg.epochs + 1):
            for batch in torch.randperm(len(inputs)).split(BATCH_SIZE):
                loss = nn.functional.cross_entropy(model(inputs[batch]), labels[batch])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                samples, updates = samples + len(batch), updates + 1
                log.log_train_data({"loss": loss}, samples)
                if cfg.watch_interval:
                    watch(log, model, updates, cfg.watch_interval)
            with torch.no_grad():
                accuracy = (model(test_inputs).argmax(dim=1) == test_labels).float().mean()
            log.log_test_data({"accuracy": accuracy}, samples)
            checkpoints.save(epoch, samples, updates)


if __name__ == "__main__":
    main()
