"""The shapes that real runs have. Each writes `amount` of its work through `open_log()`.

It returns the number of points that it has logged, which loading must find again.
"""

import random
from itertools import cycle, islice

import numpy as np

from benchmarks.common import payloads
from composable_logs import Image


def _write(open_log, records, *, checkpoint_every=10_000):
    points = 0
    with open_log() as log:
        for step, payload in enumerate(records, 1):
            log.log_train_data(payload, step)
            points += len(payload)
            if step % checkpoint_every == 0:
                log.save_data(step // checkpoint_every, step, 0)
    return points


def ten_metrics(open_log, amount):
    return _write(open_log, islice(cycle(payloads(100)), amount))


def wide(open_log, amount):
    rng = random.Random(0)
    payload = {f"layer_{i}/norm": rng.random() for i in range(5000)}
    return _write(open_log, [payload] * amount)


def new_names(open_log, amount):
    """Ten metrics, and in every 50th record one more that never comes back."""
    records = enumerate(islice(cycle(payloads(100)), amount))
    return _write(open_log, (p if i % 50 else p | {f"task_{i}": 0.5} for i, p in records))


def changing_names(open_log, amount):
    """Any five of 50 names."""
    rng, names = random.Random(0), [f"task_{i}" for i in range(50)]
    records = ({name: rng.random() for name in rng.sample(names, 5)} for _ in range(amount))
    return _write(open_log, records)


def checkpoints(open_log, amount):
    return _write(open_log, islice(cycle(payloads(100)), 10 * amount), checkpoint_every=10)


def attempts(open_log, amount):
    """Each gets 100 records and a checkpoint further, and logs five that the next one rewinds."""
    work = payloads(105)
    for _ in range(amount):
        log = open_log()
        epoch, done, _ = log.restore_data()
        for step, payload in enumerate(work, done + 1):
            log.log_train_data(payload, step)
            if step == done + 100:
                log.save_data(epoch + 1, step, 0)
        log.close("interrupted")
    return 10 * (100 * amount + 5)


def images(open_log, amount):
    """Ten records, and an image of 128 by 128 pixels of noise, for each checkpoint."""
    rng, work = np.random.default_rng(0), payloads(10)
    with open_log() as log:
        for epoch in range(1, amount + 1):
            for step, payload in enumerate(work, 10 * epoch - 9):
                log.log_train_data(payload, step)
            log.log({"sample": Image(rng.integers(0, 256, (128, 128, 3), np.uint8))}, step)
            log.save_data(epoch, step, 0)
    return 101 * amount
