"""A Lightning classifier of points inside or outside a ring: `fit`, then `test`."""

import hydra
import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from composable_logs.integrations.lightning import LightningLogger


def ring(count, seed):
    points = torch.randn(count, 2, generator=torch.Generator().manual_seed(seed))
    inside = (points.norm(dim=1) - 1.2).abs() < 0.45
    return DataLoader(TensorDataset(points, inside.long()), batch_size=32)


class Classifier(lightning.LightningModule):
    def __init__(self, lr, width=32):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 2))

    def training_step(self, batch, index):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch, index):
        self.log("val/accuracy", self.accuracy(*batch), sync_dist=True)

    def test_step(self, batch, index):
        self.log("test/accuracy", self.accuracy(*batch), sync_dist=True)

    def accuracy(self, points, labels):
        return (self.net(points).argmax(dim=1) == labels).float().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    lightning.seed_everything(cfg.seed)
    model = Classifier(cfg.lr)

    with hydra.utils.instantiate(cfg.logging) as log:
        trainer = lightning.Trainer(
            logger=LightningLogger(log),
            max_epochs=cfg.epochs,
            accelerator="cpu",
            devices=cfg.devices,
            log_every_n_steps=8,
            enable_checkpointing=bool(log.loggers),
            enable_progress_bar=False,
        )
        # The path is None on a new run.
        trainer.fit(model, ring(2048, seed=1), ring(256, seed=2), ckpt_path=log.checkpoint_path)
        trainer.test(model, ring(256, seed=3))


if __name__ == "__main__":
    main()
