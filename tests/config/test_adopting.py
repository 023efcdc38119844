"""The recipes of docs/adopting.md, on projects that were written without this library."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import support

import composable_logs as cl
from composable_logs.integrations.tensorboard import SummaryWriter

pytestmark = pytest.mark.warm("basics")

PAGE = (support.ROOT / "docs/adopting.md").read_text()


def block(containing):
    (found,) = (b for b in re.findall(r"```\w*\n(.*?)```", PAGE, re.DOTALL) if containing in b)
    return found


def apply(diff):
    """Each `+` line replaces the `-` line above it, or follows the unchanged one."""
    for part in re.split(r"^# ", diff, flags=re.MULTILINE)[1:]:
        name, *lines = filter(None, part.splitlines())
        text = Path(name).read_text()
        for above, line in zip(lines[::2], lines[1::2], strict=True):
            assert text.count(above[1:]) == 1, above
            kept = "" if above[0] == "-" else f"{above[1:]}\n"
            text = text.replace(above[1:], kept + line[1:])
        Path(name).write_text(text)


LIGHTNING_PROJECT = {
    "configs/train.yaml": """
        defaults:
          - _self_
          - callbacks: default
          - logger: null
        paths:
          output_dir: ${hydra:runtime.output_dir}
        ckpt_path: null
        lr: 0.1
        """,
    "configs/callbacks/default.yaml": """
        saver:
          _target_: lightning.pytorch.callbacks.ModelCheckpoint
          dirpath: ${paths.output_dir}/checkpoints
          monitor: val/error
          save_last: true
        """,
    "configs/logger/csv.yaml": """
        csv:
          _target_: lightning.pytorch.loggers.CSVLogger
          save_dir: ${paths.output_dir}
        """,
    "configs/logger/tensorboard.yaml": """
        tensorboard:
          _target_: lightning.pytorch.loggers.TensorBoardLogger
          save_dir: ${paths.output_dir}/tb
          name: null
        """,
    "src/train.py": """
        import os
        import hydra, lightning, torch
        from omegaconf import DictConfig

        class Line(lightning.LightningModule):
            def __init__(self, lr):
                super().__init__()
                self.slope, self.lr = torch.nn.Parameter(torch.zeros(())), lr

            def training_step(self, batch, index):
                return (self.slope - 1) ** 2

            def validation_step(self, batch, index):
                self.log("val/error", 1 - self.slope)

            def test_step(self, batch, index):
                self.log("test/error", 1 - self.slope)

            def on_train_epoch_start(self):
                if str(self.current_epoch) == os.environ.get("DIE_AT"):
                    os.kill(os.getpid(), 9)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), self.lr)

        class Data(lightning.LightningDataModule):
            def train_dataloader(self):
                return torch.utils.data.DataLoader(range(2))

            val_dataloader = test_dataloader = train_dataloader

        def instantiate_loggers(nodes):
            return [hydra.utils.instantiate(node) for node in (nodes or {}).values()]

        @hydra.main(config_path="../configs", config_name="train", version_base="1.3")
        def main(cfg: DictConfig):
            model, datamodule = Line(cfg.lr), Data()
            logger: List[Logger] = instantiate_loggers(cfg.get("logger"))
            saver = hydra.utils.instantiate(cfg.callbacks.saver)
            trainer = lightning.Trainer(max_epochs=4, callbacks=[saver], logger=logger)
            if cfg.lr:
                trainer.fit(model=model, datamodule=datamodule, ckpt_path=cfg.get("ckpt_path"))
            trainer.test(model, datamodule=datamodule, ckpt_path=saver.best_model_path)

        main()
        """,
}


@pytest.mark.warm("trainers")
def test_a_lightning_project_with_loggers_of_its_own_is_stored_and_resumes():
    for name, text in LIGHTNING_PROJECT.items():
        support.write(name, text)
    diff = block("configs/train.yaml")
    assert len(re.findall(r"^\+", diff, re.MULTILINE)) == 5
    apply(diff)
    command = "src/train.py", "logging.resume=true"
    killed = support.python(*command, "hydra.run.dir=one", env={"DIE_AT": "2"}, check=False)
    assert killed.returncode == -9, killed.stderr
    done = support.python(*command, "hydra.run.dir=two")
    assert "LoggingWarning" not in done.stderr
    run = support.only_run()
    steps, errors = zip(*support.points(run)["val/error"], strict=True)
    assert steps == (1, 3, 5, 7) and errors == pytest.approx([0.64**n for n in (1, 2, 3, 4)])
    assert support.points(run)["test/error"] == [(8, pytest.approx(0.64**4))]
    assert list(run.glob("checkpoints/*.ckpt"))
    for attempt, own in (("one", [1, 3]), ("two", [5, 7])):
        table = pd.read_csv(f"{attempt}/lightning_logs/version_0/metrics.csv")
        assert table.dropna(subset="val/error").step.tolist() == own


@pytest.mark.parametrize("primary", ["dataclass", "yaml"])
def test_a_structured_config(primary):
    code = block("# structured.py")
    if primary == "yaml":
        code = re.sub(r" +defaults: .*\n", "", code).replace('store("config"', 'store("schema"')
        code = code.replace("main(config_name", 'main(config_path=".", config_name')
        support.write("config.yaml", re.search(r"`(defaults: \[schema.*?)`", PAGE)[1])
    overrides = "lr=0.5", "logger=[jsonl]", "logging.root_dir=out", "preset=quiet"
    support.python(support.write("structured.py", code), *overrides)
    run = support.only_run("out")
    assert (cl.load_run(run).params, support.points(run, "jsonl")) == (
        {"lr": 0.5},
        {"loss": [(0, 0.5)]},
    )


STANDALONE = """
log = instantiate(cfg.composable_logs)
for step in range(log.restore_data()[1], 4):
    log.log({"x": step}, step)
log.save_data(1, 4, 0)
"""


def test_an_app_that_uses_our_key_names():
    app = support.hydra_app(STANDALONE)
    support.write("config.yaml", block("composable_logs_standalone"))
    ours = "+composable_logs.resume=true", "+composable_logs.logger.csv.interval=2"
    support.python(app, *ours)
    run = support.only_run("runs")
    loaded = cl.load_run(run)
    assert loaded.params == {"logging": {"interval": 50}, "logger": "console", "preset": "large"}
    assert (loaded.status, run.name[:-14]) == ("finished", "app_")
    assert [len(support.points(run, source)["x"]) for source in ("csv", "jsonl")] == [2, 4]
    planned = support.python("-m", "composable_logs.cli", "check", "config.yaml").stdout
    assert "runs/<run>" in planned and "jsonl" in planned and " 50 " not in planned
    support.python(app, "-m", "logging.interval=50,60", *ours)
    assert [
        len(json.loads((run / "run.json").read_text())["attempts"]) for run in support.runs("runs")
    ] == [2, 1]


def test_an_app_whose_groups_have_our_names():
    app = support.hydra_app(STANDALONE)
    defaults = "defaults: [composable_logs_standalone, logger: csv, preset: cluster, _self_]"
    support.write("config.yaml", defaults)
    support.write("logger/csv.yaml", "separator: ';'")
    support.write("preset/cluster.yaml", "logging: 8")
    support.write("team/preset/lab.yaml", "# @package _global_\nlogging: {root_dir: lab}")
    ours = "composable_logs.preset=[cluster,lab]", "composable_logs.config_dir=team"
    support.python(app, *ours, "hydra.job.chdir=true")
    run = support.only_run("lab")
    assert cl.load_run(run).params == {"logger": {"separator": ";"}, "preset": {"logging": 8}}
    assert len(support.points(run, "jsonl")["x"]) == 4
    done = support.python(app, "+composable_logs.logger.jsonl.interval=2", check=False)
    assert "composable_logs.logger.jsonl is set, but not selected" in done.stderr


def test_a_script_with_a_summary_writer():
    script = """
    import argparse, time
    import numpy as np
    from torch.utils.tensorboard import SummaryWriter

    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int)
    args = parser.parse_args()
    run_name = f"Pole-v1__ppo__{args.seed}__{int(time.time())}"
    writer = SummaryWriter(f"runs/{run_name}")
    writer.add_text("hyperparameters", f"|seed|{args.seed}|")
    for step, reward in ((4, 1.0), (4, 2.0), (8, args.seed)):
        writer.add_scalar("charts/episodic_return", np.array([reward]), step)
    writer.add_scalar("losses/value", 0.5, 6)
    open(f"runs/{run_name}/model.pt", "w").close()
    writer.close()
    """
    support.write("ppo.py", script)
    apply(block("# ppo.py"))
    for seed in (3, 5):
        assert "Warning" not in support.python("ppo.py", "--seed", seed).stderr
    run = support.runs("runs")[0]
    expected = {"charts/episodic_return": [(4, 1), (4, 2), (8, 3)], "losses/value": [(6, 0.5)]}
    assert support.tensorboard_points(run / "tensorboard") == expected
    assert (run / "model.pt").exists()
    compare = block("for seed in").splitlines()[-1].split()[1:]
    options = "--format", "CSV", "--value", "Last", "--statistic", "MEAN"
    printed = support.python("-m", "composable_logs.cli", *compare, *options).stdout
    summary = pd.read_csv(io.StringIO(printed))
    assert (summary.n.tolist(), summary["mean"].tolist()) == ([2], [4])


def test_a_summary_writer_on_a_manager_and_in_a_directory_that_exists():
    with pytest.raises(ValueError, match="'x' is no scalar"), SummaryWriter("runs/a b") as first:
        first.add_scalar("x", np.zeros(2), 0)
    assert cl.load_run("runs/a b").status == "failed"
    assert Path(SummaryWriter("runs/a b").get_logdir()).name == "a b_2"
    with SummaryWriter(support.manager("csv")) as writer:
        writer.add_scalars("loss", {"a": np.ones(1), "b": 2}, 1)
        writer.add_hparams({"lr": 0.1}, {"best": 3}, global_step=1)
    assert json.loads(Path(writer.log_dir, "run.json").read_text())["params"] == {"lr": 0.1}
    expected = {"loss/a": [(1, 1)], "loss/b": [(1, 2)], "best": [(1, 3)]}
    assert support.points(writer.log_dir) == expected


def test_a_summary_writer_resumes_only_the_directory_that_it_is_given(caplog):
    def launch(name):
        with SummaryWriter(f"runs/{name}", "", None, 100, resume=True, params={"lr": 1}) as writer:
            epoch = writer.manager.restore_data()[0] + 1
            writer.manager.save_data(epoch, 0, 0)
        return Path(writer.log_dir).name, epoch

    assert [launch("ppo"), launch("dqn"), launch("ppo")] == [("ppo", 1), ("dqn", 1), ("ppo", 2)]
    assert "dqn is a new run. To continue ppo" in caplog.text
    assert launch("ppo/val") == ("val", 1)
    assert "lies inside another run" in caplog.text


def test_a_manager_prefers_the_run_with_its_run_name_and_says_if_it_takes_another(caplog):
    def launch(name, resume=True):
        with support.manager("csv", run_name=name, resume=resume) as log:
            return log.run_dir.name

    assert [launch("a"), launch("b", resume=False), launch("a")] == ["a", "b", "a"]
    assert "Continuing" not in caplog.text
    assert launch("c") == "b"
    assert "Continuing b, which has the same params" in caplog.text
