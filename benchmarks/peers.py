"""The peers, each as `open(directory) -> (write(payload, step), close)`, with its defaults."""

import os
import sqlite3
import tempfile
from contextlib import closing, redirect_stdout
from functools import cache
from pathlib import Path

import huggingface_hub
import pandas as pd
from d3rlpy.logging import FileAdapter
from lightning.pytorch.loggers import CSVLogger
from stable_baselines3.common.logger import Logger, make_output_format
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboardX import SummaryWriter as XWriter
from tianshou.utils import TensorboardLogger
from torch.utils.tensorboard import SummaryWriter


def sb3(directory, formats):
    logger = Logger(str(directory), [make_output_format(f, str(directory)) for f in formats])

    def write(payload, step):
        for name, value in payload.items():
            logger.record(name, value)
        logger.dump(step)

    return write, logger.close


def lightning(directory):
    logger = CSVLogger(directory)
    return logger.log_metrics, lambda: logger.finalize("success")


def tianshou(directory, interval=1):
    logger = TensorboardLogger(SummaryWriter(directory), training_interval=interval)
    return logger.log_training_data, logger.finalize


def d3rlpy(directory):
    adapter = FileAdapter(None, str(directory))

    def write(payload, step):
        for name, value in payload.items():
            adapter.write_metric(0, step, name, value)

    return write, adapter.close


def tensorboardx(directory):
    writer = XWriter(str(directory))

    def write(payload, step):
        for name, value in payload.items():
            writer.add_scalar(name, value, step)

    return write, writer.close


def trackio(directory):
    """It reads its settings when it is imported, so all rounds share one home.

    With no Space, server or webhook set, its one request asks the Hub for the user's name. That
    fails before any connection if the Hub is offline and there is no token.
    """
    home = _trackio_home()
    import trackio

    with redirect_stdout(None):
        run = trackio.init(project=f"p{directory.name.replace('_', '')}")

    def close():
        with redirect_stdout(None):
            trackio.finish()

    (directory / "trackio.db").symlink_to(Path(home.name, f"{run.project}.db"))
    return run.log, close


@cache
def _trackio_home():
    assert huggingface_hub.constants.HF_HUB_OFFLINE and not huggingface_hub.get_token()
    for name in [name for name in os.environ if name.startswith(("TRACKIO_", "SPACE_"))]:
        del os.environ[name]
    home = tempfile.TemporaryDirectory()
    os.environ["TRACKIO_DIR"] = home.name
    return home


def event_points(directory):
    """The number of points under the benchmark's names, by TensorBoard's own reader."""
    events = EventAccumulator(str(directory), {"scalars": 0}).Reload()
    return sum(len(events.Scalars(tag)) for tag in events.Tags()["scalars"] if "metric_" in tag)


def stored_points(directory):
    """The same for every file under a directory."""
    total = sum(map(event_points, {path.parent for path in directory.rglob("*tfevents*")}))
    for path in directory.rglob("*.csv"):
        if "metric_" in path.name:
            total += len(pd.read_csv(path, header=None))
        else:
            total += pd.read_csv(path).filter(like="metric_").count().sum()
    for path in directory.glob("trackio.db"):
        with closing(sqlite3.connect(path.resolve())) as database:
            rows = database.execute("select cast(metrics as text) from metrics")
            total += sum(text.count('"metric_') for (text,) in rows)
    return total + sum(p.read_text().count('"metric_') for p in directory.rglob("*.jsonl"))
