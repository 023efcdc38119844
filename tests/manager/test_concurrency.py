import multiprocessing
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import support
import torch
from s3 import free_port

import composable_logs as cl


def test_threads():
    def work(name):
        for step in range(1500):
            log.log({name: step}, step)
            if step % 500 == 0:
                log.save_data(step, 0, 0)

    with support.manager() as log, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "abcd"))
    for source in support.STORES:
        every = [(step, step) for step in range(1500)]
        assert support.points(log.run_dir, source) == dict.fromkeys("abcd", every)


def test_a_dataloader_whose_workers_log_too():
    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, i):
            log.log({"item": i}, i, scope="worker")
            return i

    with support.manager() as log:
        log.log({"before": 1}, 0)  # still waiting when the workers are forked
        loader = torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork")
        for batch in loader:
            log.log_train_data({"x": batch}, batch)
        assert cl.load_run(log.run_dir).status == "running"
    every = [(i, i) for i in range(40)]
    for source in support.STORES:
        found = {name: sorted(p) for name, p in support.points(log.run_dir, source).items()}
        assert found == {"before": [(0, 1)], "train/x": every, "worker/item": every}


def test_a_worker_that_outlives_its_parent_does_not_hold_the_run():
    log = support.manager("csv")
    log.save_data(1, 1, 1)
    context = multiprocessing.get_context("fork")
    up = context.Event()
    worker = context.Process(target=lambda: (up.set(), time.sleep(600)))
    worker.start()
    up.wait()
    support.crash(log)
    try:
        assert support.manager("csv", resume=True).restore_data() == (1, 1, 1)
    finally:
        worker.terminate()
        worker.join()


def test_eight_processes_claim_one_name():
    def job(number):
        barrier.wait()
        with support.manager("csv", timestamp="none") as log:
            log.log({"job": number}, 0)

    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(8)
    jobs = [context.Process(target=job, args=(number,)) for number in range(8)]
    for process in jobs:
        process.start()
    for process in jobs:
        process.join()
    found = sorted(support.points(run)["job"] for run in support.runs())
    assert found == [[(0, number)] for number in range(8)]


RANKS_APP = """
import torch.distributed as dist
dist.init_process_group("gloo")
rank, sign = dist.get_rank(), int(os.environ["SIGN"])
with instantiate(cfg.logging) as log:
    state = log.restore_data()
    with open(f"seen{rank}", "w") as file:
        print(state, log.run_dir, log.checkpoint_path, file=file)
    for step in range(state[1] + 1, 21):
        log.log_train_data({"x": sign * (100 * rank + step)}, step)
        if step % 5 == 0 and (rank, step, sign) != (1, 15, 1):  # rank 1 dies before its third mark
            log.save_data(step // 5, step, 0, lambda epoch, *_: f"{epoch}.pt")
        if step == 17 and sign == 1:
            log.flush()
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.parametrize(("ranks", "kept", "writers"), [("zero", 15, [0]), ("all", 10, [0, 1])])
@pytest.mark.warm("trainers", nested=True)
def test_two_ranks_under_torchrun(ranks, kept, writers, tmp_path):
    port = free_port()
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    launcher += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", support.hydra_app(RANKS_APP)]
    options = [f"logging.ranks={ranks}", "logging.resume=true", "logging.train_interval=1"]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    assert support.python(
        *launcher, *options, env={"SIGN": "1", **loopback}, check=False
    ).returncode
    support.python(*launcher, *options, env={"SIGN": "-1", **loopback})
    run = support.only_run()
    for rank in (0, 1):
        seen = (tmp_path / f"seen{rank}").read_text()
        assert seen == f"{(kept // 5, kept, 0)} {run} {kept // 5}.pt\n"
    for source in ("csv", "tensorboard"):
        metrics = cl.load_run(run, source).metrics
        assert list(
            zip(metrics.get("rank", [0] * 20), metrics.step, metrics.value, strict=True)
        ) == [
            (rank, step, (100 * rank + step) * (1 if step <= kept else -1))
            for rank in writers
            for step in range(1, 21)
        ]


def test_another_rank_writes_nothing_and_waits_for_nobody(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    calls = []
    with support.manager() as log:
        assert log.restore_data() == (0, 0, 0)
        log.log({"x": 1}, 0)
        log.save_data(1, 1, 1, lambda *_: calls.append(1))
    assert (calls, os.listdir()) == ([1], [])
