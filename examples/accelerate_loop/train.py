"""An accelerate loop that fits a wave. It also runs under `accelerate launch` and `torchrun`."""

import hydra
import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration, set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from composable_logs.integrations.accelerate import AccelerateTracker


def wave(count, seed):
    inputs = 6 * torch.rand(count, 1, generator=torch.Generator().manual_seed(seed)) - 3
    return inputs, inputs.sin()


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    set_seed(cfg.seed)
    model = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=cfg.lr)
    batches = DataLoader(TensorDataset(*wave(1024, seed=1)), batch_size=32, shuffle=True)
    test_inputs, test_targets = wave(256, seed=2)

    with hydra.utils.instantiate(cfg.logging) as log:
        tracker = AccelerateTracker(log)
        project = ProjectConfiguration(log.run_dir, automatic_checkpoint_naming=True, total_limit=2)
        accelerator = Accelerator(cpu=True, log_with=tracker, project_config=project)
        tracker.attach(accelerator)
        accelerator.init_trackers("wave")
        model, optimizer, batches = accelerator.prepare(model, optimizer, batches)

        done, _, _ = log.restore_data()  # the number of checkpoints so far: here, one an epoch
        if done:
            accelerator.load_state(log.checkpoint_path)
        step = done * len(batches)
        for _ in range(done, cfg.epochs):
            for inputs, targets in batches:
                loss = nn.functional.mse_loss(model(inputs), targets)
                optimizer.zero_grad()
                accelerator.backward(loss)
                optimizer.step()
                step += 1
                accelerator.log({"train/loss": loss}, step)
            with torch.no_grad():
                loss = nn.functional.mse_loss(model(test_inputs), test_targets)
            accelerator.log({"test/loss": loss}, step)
            if log.loggers:  # with logger=[] there is no run to hold a checkpoint
                accelerator.save_state()
        accelerator.end_training()


if __name__ == "__main__":
    main()
