"""Records of ten random floats, all written, from the first record through `close()`."""

import time
from functools import partial

from benchmarks import peers
from benchmarks.common import interleaved, ours, payloads, ratio, spread, table, verdict

RECORDS, ROUNDS = 10_000, 9


def open_ours(directory, backends):
    log = ours(directory, backends)
    return log.log_train_data, log.close


#: For each contender: how to open it, and how many copies of each point it stores.
CONTENDERS = {
    "ours, csv": (partial(open_ours, backends="csv"), 1),
    "ours, tensorboard": (partial(open_ours, backends="tensorboard"), 1),
    "ours, both": (partial(open_ours, backends="csv,tensorboard"), 2),
    "ours, jsonl": (partial(open_ours, backends="jsonl"), 1),
    "ours, pandas": (partial(open_ours, backends="pandas"), 1),
    "ours, file": (partial(open_ours, backends="file"), 1),
    "Stable-Baselines3, csv": (partial(peers.sb3, formats=["csv"]), 1),
    "Stable-Baselines3, tensorboard": (partial(peers.sb3, formats=["tensorboard"]), 1),
    "Stable-Baselines3, both": (partial(peers.sb3, formats=["csv", "tensorboard"]), 2),
    "Lightning CSVLogger": (peers.lightning, 1),
    "tianshou TensorboardLogger": (peers.tianshou, 1),
    "d3rlpy FileAdapter": (peers.d3rlpy, 1),
    "trackio": (peers.trackio, 1),
    "tensorboardX SummaryWriter": (peers.tensorboardx, 1),
}
#: Ours, the peer, and how many times as fast ours must be and should be.
TARGETS = (
    ("csv", "Stable-Baselines3, csv", 6, 10),
    ("tensorboard", "Stable-Baselines3, tensorboard", 120, 250),
    ("both", "Stable-Baselines3, both", 90, 200),
    ("csv", "trackio", 17, 30),
)


def main():
    work, read_back = payloads(RECORDS), set()

    def measure(name, directory):
        opener, copies = CONTENDERS[name]
        write, close = opener(directory)
        began = time.perf_counter()
        for step, payload in enumerate(work):
            write(payload, step)
        close()
        seconds = time.perf_counter() - began
        if name.startswith("ours") or name not in read_back:  # a peer's is slow to read
            read_back.add(name)
            found = peers.stored_points(directory)
            assert found == 10 * RECORDS * copies, f"{name} stored {found} points"
        return seconds / RECORDS

    times = interleaved({name: partial(measure, name) for name in CONTENDERS}, ROUNDS)
    table(["Writer", "µs a record"], [(name, spread(t, 1e6)) for name, t in times.items()])
    rows = []
    for kind, peer, must, goal in TARGETS:
        found = ratio(times[peer], times[f"ours, {kind}"])
        rows.append((kind, peer, f"{found:.1f}", must, goal, verdict(found, must, goal)))
    table(["Ours", "Against", "Times as fast", "Must reach", "Goal", ""], rows)
