"""The peers, each as `open(directory) -> (write(payload, step), close)`, with its defaults."""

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
    return total + sum(p.read_text().count('"metric_') for p in directory.rglob("*.jsonl"))
