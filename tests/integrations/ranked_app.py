"""Trainings on several CPU ranks, and a launcher that forks them so that torch is imported once.

Each line of input is a launch, as JSON. Each line of output has its ranks' exit codes. A rank
writes its result to `<id>.<rank>.json`, and its errors to `<id>.<rank>.err`.
"""

import errno
import fcntl
import gc
import json
import math
import os
import random
import signal
import sys
import time
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint
import torchmetrics
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import composable_logs as cl
from composable_logs.integrations.torch import Checkpointer, watch

FILE_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")


def manager(**options):
    options = {"patience_secs": 120, "record_code": False, "process_hooks": False, **options}
    return cl.LoggerManager({"jsonl": cl.JsonlLogger()}, **options)


def plain(state):
    """A state as JSON, with every tensor whole."""
    if isinstance(state, dict):
        return {str(key): plain(value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return list(map(plain, state))
    state = state.full_tensor() if isinstance(state, DTensor) else state
    return state.tolist() if isinstance(state, torch.Tensor) else state


class Rows(torch.optim.SGD):
    """It has a state for each row, and so not of its parameter's shape."""

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            if parameter.ndim == 2:
                state, rows = self.state[parameter], parameter.grad.abs().sum(1, keepdim=True)
                state["rows"] = state.get("rows", 1) + rows
                parameter.sub_(parameter.grad / state["rows"])


class Position:
    """Where a rank is in its own data."""

    def __init__(self, size=0):
        self.seen, self.order = 0, torch.zeros(size, dtype=torch.uint8)

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def positions(rank):
    objects = {"small": Position(1), "large": Position(2**24 + 1)}
    with manager(resume=True) as log:
        checkpoints = Checkpointer(log, objects)
        if not checkpoints.restore()[0]:
            objects["small"].seen = objects["large"].seen = 10 + rank
            checkpoints.save(1, 1, 1)
    return {name: item.seen for name, item in objects.items()}


def build(kind, seed, optimizer="Adam", lr=0.1):
    """Five rows are split unevenly, and the last layer's one row leaves a rank with nothing."""
    torch.manual_seed(seed)
    layers = torch.nn.Linear(3, 5), torch.nn.Dropout(0.2), torch.nn.Linear(5, 1)
    # Each rank has its own running mean, which FSDP2 does not bring into line.
    norm = torch.nn.BatchNorm1d(3) if kind == "fsdp" else torch.nn.BatchNorm1d(3).eval()
    model = called = torch.nn.Sequential(norm, *layers)
    if kind == "fsdp":
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        fully_shard(layers[0], mesh=mesh)
        fully_shard(model, mesh=mesh)
    elif kind == "ddp":
        called = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = {"Adam": torch.optim.Adam, "Rows": Rows}[optimizer](model.parameters(), lr=lr)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    objects = {"model": model, "optimizer": optimizer, "schedule": schedule}
    return called, objects | {"generator": torch.Generator()}


@contextmanager
def dying_at(count):
    """Be killed just before this process's next file operation but `count` on a checkpoint."""

    def hook(event, arguments):
        nonlocal count
        path = str(arguments[0]) if event in FILE_EVENTS else ""
        if any(word in path for word in ("epoch", ".rank1", "distcp")) and (count := count - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    yield
    count = math.inf


def train(rank, kind, epochs, seed=0, kill=None, savers=None, **more):
    """Every source of randomness has a part in the loss, and differs between the ranks."""
    model, objects = build(kind, seed, **more.get("build", {}))
    optimizer, generator, seed = objects["optimizer"], objects["generator"], 10 * seed + rank
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed), generator.manual_seed(seed)
    with manager(**more.get("log", {"resume": True})) as log:
        checkpoints = Checkpointer(log, objects, **more.get("saving", {"keep": 2}))
        done = checkpoints.restore(**more.get("restoring", {}))[0]
        for epoch in range(done + 1, epochs + 1):
            inputs = torch.randn(4, 3) + torch.randn(3, generator=generator)
            loss = (model(inputs) - random.gauss(0, 1) - np.random.randn()).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            objects["schedule"].step()
            log.log({"loss": loss, "score": -abs(epoch - 1)}, epoch)
            dies = kill and kill[:2] == [rank, epoch]
            if dies and kill[2] < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            if rank in (savers or {}).get(str(epoch), [rank]):
                with dying_at(kill[2]) if dies else nullcontext():
                    checkpoints.save(epoch, epoch, epoch)
        if more.get("saves_again"):
            for _ in range(3):
                checkpoints.save(epochs, epochs, epochs)
        states = {name: item.state_dict() for name, item in objects.items() if name != "generator"}
        draws = [random.random(), np.random.rand(), torch.rand(1), generator.get_state()[:64]]
        result = {"done": done, "state": plain(states), "draws": plain(draws)}
        result |= {"run": str(log.run_dir), "path": log.checkpoint_path}
        return result | {
            "best": checkpoints.best_path if "best" in more.get("saving", {}) else None
        }


def save_alone(rank):
    """Rank 0 saves a sharded model while rank 1 waits elsewhere."""
    _, objects = build("fsdp", 0)
    with manager() as log:
        if rank == 0:
            dist.group.WORLD.get_group_store().set_timeout(timedelta(seconds=1))
            try:
                Checkpointer(log, objects).save(1, 1, 1)
            except cl.LoggingError as error:
                print(error, file=sys.stderr)
        dist.all_reduce(total := torch.tensor(rank + 1))
        return total.item()


def evaluate(rank, run, epochs):
    with manager(append_to=run, resume_epoch=epochs[rank]) as log:
        model = build("fsdp", 5)[0]
        model.eval()(torch.ones(2, 3))  # which leaves the outer layers gathered
        Checkpointer(log, {"model": model}).restore()
        return plain(model.state_dict())


def fail_to_write(rank):
    _, objects = build("fsdp", 0)
    with manager() as log:
        checkpoints, save, errors = Checkpointer(log, objects), torch.save, []
        checkpoints.save(1, 1, 1)
        for epoch, kind in (2, dict), (3, torch.Tensor):  # in our own file, and then in torch's

            def save_or_fail(what, file, kind=kind):
                if rank and isinstance(what, kind):
                    raise OSError(errno.ENOSPC, "No space left on device")
                save(what, file)

            torch.save = save_or_fail
            try:
                checkpoints.save(epoch, epoch, epoch)
            except (OSError, cl.LoggingError) as error:
                errors.append(str(error))
        torch.save = save
        marked = Path(log.checkpoint_path).name
        checkpoints.save(4, 4, 4)
        return {"errors": errors, "marked": marked}


def save_as_released(rank):
    _, objects = build("fsdp", 0)
    with manager() as log:

        def write(*_):
            if rank == 0:
                torch.save({"objects": {"model": objects["model"].state_dict()}}, "old.pt")
            return os.path.abspath("old.pt")

        log.save_data(1, 1, 1, write)


class Holder:
    def __init__(self, **state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def unusual_states(rank, factor):
    """Stages of a pipeline, an open sum, tensors that are made later, and each rank's own data."""
    mesh = init_device_mesh("cpu", (2, 1), mesh_dim_names=("stage", "shard"))
    values = torch.arange(4.0) * factor
    held = Holder(
        stage=distribute_tensor(values + rank, mesh["shard"], [Shard(0)]),
        summed=DTensor.from_local(values * (rank + 1), mesh["stage"], [Partial()]),
        halves=distribute_tensor(values.bfloat16(), mesh["stage"], [Shard(0)]),
        position=factor * rank,
    )
    held.state |= {"a.b": values + 1, "a": {"b": values + 2}}
    if factor:
        held.state["later"] = [distribute_tensor(values, mesh["stage"], [Shard(0)])]
    with manager(resume=True) as log:
        checkpoints = Checkpointer(log, {"held": held})
        if not checkpoints.restore()[0]:
            checkpoints.save(1, 1, 1)
    return plain(held.state)


def other_wrappers(rank):
    model = torch.nn.Linear(2, 2)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
    optimizer.consolidate_state_dict(to=0)
    with manager() as log:
        checkpoints = Checkpointer(log, {"optimizer": optimizer})
        checkpoints.save(1, 1, 1)
        try:
            Checkpointer(
                log, {"old": FullyShardedDataParallel(model, device_id=torch.device("cpu"))}
            )
        except cl.ConfigError as error:
            return str(error)


def log_values(rank, watchers, **options):
    mesh, net = init_device_mesh("cpu", (2,)), torch.nn.Module()

    def spread(values, placement):
        return distribute_tensor(torch.tensor(values), mesh, [placement])

    net.w = torch.nn.Parameter(spread([1.0, 1.0, 5.0, 5.0], Shard(0)))
    net.w.grad = spread([3.0, 0.0, 4.0, 0.0], Shard(0))
    net.same = torch.nn.Parameter(spread([2.0, 4.0], Replicate()))
    names = "uncomputed", "computed", "local"
    metrics = {name: torchmetrics.SumMetric(sync_on_compute=name != "local") for name in names}
    metrics["sum"] = metrics["uncomputed"] + 1
    for name in names:
        metrics[name].update(rank + 1)
    metrics["computed"].compute()
    with manager(exclude_arrays=False, **options) as log:
        norm = net.w.grad.norm()
        values = {"part": norm, "whole": norm.full_tensor(), "same": net.same.sum(), "in": [norm]}
        log.log(values | {"histogram": cl.Histogram(net.w)} | metrics, 0)
        for step in (0, 1, 1, 2):
            if rank in watchers:
                watch(log, net, step, interval=1, histograms=True)
        dist.all_reduce(total := torch.tensor(rank + 1))  # no rank is a collective ahead
        return total.item()


def be_rank(launch, rank):
    os.chdir(launch["cwd"])
    name, size = f"{launch['id']}.{rank}", launch["ranks"]
    for descriptor in (1, 2):
        os.dup2(os.open(f"{name}.err", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(MASTER_ADDR="127.0.0.1", TORCHELASTIC_RUN_ID=launch["id"])
    if not launch["flock"]:

        def flock(*_):
            raise OSError(errno.ENOLCK, "No locks available")

        fcntl.flock = flock
    if launch["group"]:
        store = f"file://{Path.cwd()}/{launch['id']}.store"
        dist.init_process_group(
            "gloo", init_method=store, rank=rank, world_size=size, timeout=timedelta(seconds=300)
        )
    result = globals()[launch["job"]](rank, **launch["arguments"])
    Path(f"{name}.json").write_text(json.dumps(result))
    if launch["group"]:
        dist.barrier()


def wait_for(pids, grace_secs):
    """As a real launcher does, it kills the others some time after one has failed."""
    codes, deadline = {}, time.monotonic() + 600
    while len(codes) < len(pids):
        for pid in set(pids) - codes.keys():
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                codes[pid] = os.waitstatus_to_exitcode(ended[1])
        if any(codes.values()):
            deadline = min(deadline, time.monotonic() + grace_secs)
        time.sleep(0.02)
    return [codes[pid] for pid in pids]


def main():
    torch.optim.Adam(torch.nn.Linear(1, 1).parameters())  # which imports much more of torch
    gc.freeze()  # or each fork would copy the memory that its collector looks at
    for launch in map(json.loads, sys.stdin):
        pids = []
        for rank in range(launch["ranks"]):
            if not (pid := os.fork()):
                try:
                    be_rank(launch, rank)
                except BaseException:
                    sys.excepthook(*sys.exc_info())
                    os._exit(1)
                os._exit(0)
            pids.append(pid)
        print(json.dumps(wait_for(pids, launch["grace_secs"])), flush=True)


if __name__ == "__main__":
    main()
