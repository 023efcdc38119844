import signal
import time
from pathlib import Path

import pytest
import support
import torch
import transformers
from torch.utils.tensorboard import SummaryWriter
from transformers.integrations import TensorBoardCallback
from transformers.trainer_jit_checkpoint import JITCheckpointCallback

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


def pre_empted(log, attempt, event, at, **options):
    """A Trainer that gets SIGTERM just before this event, at this global step."""
    made = trainer(log, Attempt(attempt), enable_jit_checkpoint=True, save_total_limit=2, **options)
    callbacks = made.callback_handler.callbacks
    (jit,) = (one.jit_manager for one in callbacks if isinstance(one, JITCheckpointCallback))
    jit.kill_wait = 0

    def send(args, state, control, **kwargs):
        if state.global_step == at:
            signal.raise_signal(signal.SIGTERM)
            while not jit.is_checkpoint_requested:
                time.sleep(0.01)

    callbacks.insert(0, transformers.TrainerCallback())
    setattr(callbacks[0], event, send)
    return made


@pytest.mark.parametrize("event", ["on_step_begin", "on_pre_optimizer_step", "on_step_end"])
def test_jit_checkpoints_carry_a_run_through_two_pre_emptions(event):
    for attempt, at in ((1, 5), (2, 9)):
        with support.manager("csv", resume=True) as log:
            pre_empted(log, attempt, event, at).train(log.checkpoint_path)
        assert cl.load_run(log.run_dir).status == "interrupted"
        assert Path(log.checkpoint_path).name == f"checkpoint-{at}"
    with support.manager("csv", resume=True) as log:
        pre_empted(log, 3, event, None).train(log.checkpoint_path)
    assert attempts(log, "csv") == [1] * 5 + [2] * 4 + [3] * 3
    assert cl.load_run(log.run_dir).status == "finished"


def test_an_early_stop_is_not_taken_for_a_jit_checkpoint(kill):
    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_training_stop = state.global_step == 8

    killed_at(kill, 10)
    with support.manager(resume=True) as log:
        made = trainer(log, Stop(), enable_jit_checkpoint=True, save_strategy="no")
        made.train(str(log.run_dir / "checkpoints" / "checkpoint-4"))
        assert Path(log.checkpoint_path).name == "checkpoint-4"
    assert cl.load_run(log.run_dir).status == "finished"


def out_of_memory(*steps):
    """Numbers the tries. One fails at each of these steps."""
    left = list(steps)

    def fail(step):
        if left and step == left[0]:
            callback.number += 1
            raise RuntimeError(f"CUDA out of memory. It was step {left.pop(0)}")

    return (callback := Attempt(1, fail))


@pytest.mark.parametrize("before", [False, True])
def test_a_restart_with_smaller_batches_takes_back_only_its_own_training(before):
    with support.manager("csv") as log:
        if before:
            trainer(log, Attempt(0), max_steps=3).train()
            log.log({"baseline": 1}, 0)
        made = trainer(log, out_of_memory(5, 2), auto_find_batch_size=True, max_steps=6)
        made.train()
    found = support.points(log.run_dir, "csv")
    first = [(1, 0), (2, 0), (3, 0)] * before
    assert found["train/attempt"] == first + [(step, 3) for step in range(1, 7)]
    assert ("baseline" in found) == before


def test_a_resumed_training_restarts_from_its_checkpoint(kill):
    killed_at(kill, 7)
    with support.manager(resume=True) as log:
        made = trainer(log, out_of_memory(6), auto_find_batch_size=True, max_steps=12)
        made.train(log.checkpoint_path)
    assert attempts(log, "csv") == [1] * 4 + [2] * 8


def test_each_trial_has_its_own_series_and_params():
    """`train(trial=)` is the call that every backend of `hyperparameter_search` makes."""
    with support.manager() as log:
        made = trainer(log, attempt := out_of_memory(2), max_steps=4, auto_find_batch_size=True)
        made.hp_name = lambda trial: "same"
        for rate in (0.1, 0.2):
            made.train(trial={"learning_rate": rate})
            made.evaluate(metric_key_prefix="test")
            attempt.number += 1
        assert log.checkpoint_path is None
        made.train()
    for source in support.STORES:
        found = support.points(log.run_dir, source)
        for number, scope in enumerate(("trial0/", "trial1/", ""), 2):
            assert found[f"{scope}train/attempt"] == [(step, number) for step in range(1, 5)]
        assert {"trial0/test/loss", "trial1/test/loss"} < found.keys() and "test/loss" not in found
    params = cl.load_run(log.run_dir).params
    assert params["trial1"] == {"learning_rate": 0.2, "trial_name": "same"}
    assert "trial2" not in params


def test_a_resumed_run_keeps_its_trials_until_it_searches_again():
    for attempt, searches in ((1, True), (2, True), (3, False)):
        with support.manager("csv", resume=True) as log:
            made = trainer(log, Attempt(attempt), max_steps=2)
            made.train(trial={"learning_rate": 0.1}) if searches else made.evaluate()
    assert support.points(log.run_dir, "csv")["trial0/train/attempt"] == [(1, 2), (2, 2)]
