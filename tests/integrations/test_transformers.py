from pathlib import Path

import support
import torch
import transformers
from torch.utils.tensorboard import SummaryWriter
from transformers.integrations import TensorBoardCallback

import composable_logs as cl
from composable_logs.integrations.transformers import TransformersCallback

ROWS = torch.randint(16, (24, 6), generator=torch.Generator().manual_seed(0))
DATA = [{"input_ids": row, "labels": row} for row in ROWS]


class Attempt(transformers.TrainerCallback):
    def __init__(self, number, on_step_begin=None, on_save=None):
        self.number = number
        for name, hook in {"on_step_begin": on_step_begin, "on_save": on_save}.items():
            if hook:
                setattr(self, name, lambda _, state, *a, hook=hook, **k: hook(state.global_step))

    def on_log(self, args, state, control, logs, **kwargs):
        if "loss" in logs:
            logs["attempt"] = self.number


def trainer(log, *callbacks, **options):
    transformers.set_seed(0)
    sizes = {"n_positions": 6, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(vocab_size=16, bos_token_id=0, eos_token_id=0, **sizes)
    args = transformers.TrainingArguments(
        log.run_dir / "checkpoints",
        num_train_epochs=2,
        per_device_train_batch_size=4,
        logging_steps=1,
        eval_strategy="epoch",
        **{"save_steps": 4, **options},
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    return transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        args,
        train_dataset=DATA,
        eval_dataset=DATA[:4],
        callbacks=[*callbacks, TransformersCallback(log)],
    )


def killed_at(kill, at):
    log = support.manager()
    with kill.expected():
        trainer(log, Attempt(1, lambda step: kill(log) if step == at else None)).train()


def attempts(log, source=None):
    found = support.points(log.run_dir, source)["train/attempt"]
    assert [step for step, _ in found] == list(range(1, 13))
    return [value for _, value in found]


def test_training_gives_the_series_of_the_trainers_own_callback():
    with support.manager("tensorboard") as log, SummaryWriter("stock") as writer:
        made = trainer(log, TensorBoardCallback(writer), hub_token="dummy-token")
        made.train()
        made.remove_callback(TensorBoardCallback)
        made.add_callback(TensorBoardCallback(writer))  # the first has closed its writer
        made.evaluate(metric_key_prefix="test")
        made.log({"note": "hello"})
        assert cl.load_run(log.run_dir).status == "running"
    theirs = support.stock_points("stock")
    assert {"train/loss", "train/epoch", "eval/loss", "test/loss"} < theirs.keys()
    assert support.tensorboard_points(log.run_dir / "tensorboard") == theirs
    texts = support.accumulator(log.run_dir / "tensorboard").Tags()["tensors"]
    assert any(tag.startswith("train/note") for tag in texts)
    params = cl.load_run(log.run_dir).params
    assert (params["training_args"]["save_steps"], params["model_config"]["n_embd"]) == (4, 8)
    assert "dummy-token" not in (log.run_dir / "run.json").read_text()


def test_a_killed_training_resumes_as_if_unbroken(kill, steps):
    with support.manager("csv", root_dir="whole") as whole:
        trainer(whole, Attempt(1)).train()
    killed_at(kill, 7)
    with support.manager(resume=True) as log:
        assert Path(log.checkpoint_path).name == "checkpoint-4"
        trainer(log, Attempt(2)).train(log.checkpoint_path)
    expected, found = support.points(whole.run_dir), support.points(log.run_dir)
    for source in support.STORES:
        assert attempts(log, source) == [1] * 4 + [2] * 8
        assert steps(support.points(log.run_dir, source)) == steps(expected)
    assert all(found[name] == expected[name] for name in ("train/loss", "eval/loss"))


def test_an_older_checkpoint_takes_the_logs_further_back(kill):
    killed_at(kill, 10)
    with support.manager(resume=True) as log:
        trainer(log, Attempt(2)).train(str(log.run_dir / "checkpoints" / "checkpoint-4"))
    assert attempts(log) == [1] * 4 + [2] * 8


def test_a_kill_between_the_checkpoint_and_its_mark_loses_no_step(kill):
    log = support.manager(flush_secs=600)
    dying = Attempt(1, on_save=lambda step: kill(log, flush=False) if step == 8 else None)
    with kill.expected():
        trainer(log, dying).train()
    with support.manager(resume=True) as log:
        trainer(log, Attempt(2)).train(resume_from_checkpoint=True)
    assert attempts(log) == [1] * 8 + [2] * 4


def test_a_resumed_run_given_no_checkpoint_starts_from_zero(kill):
    killed_at(kill, 7)
    with support.manager(resume=True) as log:
        trainer(log, Attempt(2)).train()
    assert attempts(log) == [2] * 12


def test_a_finished_job_launched_again_changes_no_series():
    found = []
    for _ in range(2):
        with support.manager("csv", resume=True) as log:
            trainer(log).train(log.checkpoint_path)
        found.append(support.points(log.run_dir))
    assert found[0] == found[1]


def test_an_attempt_that_only_evaluates_keeps_the_training():
    with support.manager("csv") as log:
        trainer(log, Attempt(1), save_strategy="no").train()
    with support.manager("csv", resume=True) as log:
        trainer(log).evaluate()
    assert attempts(log) == [1] * 12
