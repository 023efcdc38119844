"""A tiny GPT-2, built from a config, that learns to count in strides."""

import tempfile

import hydra
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

from composable_logs.integrations.transformers import TransformersCallback

TOKENS, LENGTH = 32, 16


def sequences(count, seed):
    generator = torch.Generator().manual_seed(seed)
    starts = torch.randint(TOKENS, (count, 1), generator=generator)
    strides = torch.randint(1, 4, (count, 1), generator=generator)
    rows = (starts + strides * torch.arange(LENGTH)) % TOKENS
    return [{"input_ids": row, "labels": row} for row in rows]


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    set_seed(cfg.seed)
    sizes = {"n_positions": LENGTH, "n_embd": 32, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=TOKENS, bos_token_id=0, eos_token_id=0, **sizes))

    with hydra.utils.instantiate(cfg.logging) as log, tempfile.TemporaryDirectory() as scratch:
        args = TrainingArguments(
            output_dir=log.run_dir / "checkpoints" if log.loggers else scratch,
            num_train_epochs=cfg.epochs,
            learning_rate=cfg.lr,
            lr_scheduler_type="constant",
            per_device_train_batch_size=16,
            logging_steps=8,
            eval_strategy="epoch",
            save_strategy="epoch",
            save_total_limit=2,
            seed=cfg.seed,
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
        )
        trainer = Trainer(
            model,
            args,
            train_dataset=sequences(512, seed=1),
            eval_dataset=sequences(64, seed=2),
            callbacks=[TransformersCallback(log)],
        )
        trainer.train(resume_from_checkpoint=log.checkpoint_path)  # None on a new run


if __name__ == "__main__":
    main()
