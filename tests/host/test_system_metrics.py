import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
import support

import composable_logs as cl
from composable_logs.host.gpus import Gpus
from composable_logs.host.usage import GIB, Usage, cpu_quotas, memory_limits

WORKER = """
import sys, time
held = b"x" * (300 << 20)
while time.process_time() < 1.5:
    pass
print(flush=True)
sys.stdin.read()
"""


def wait_for_samples(log, count=2):
    def taken():
        return sum(len(p.read_bytes().splitlines()) for p in log.run_dir.glob("journal/system/*"))

    wanted, deadline = taken() + count, time.monotonic() + 60
    while taken() < wanted:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_jobs_workers_count():
    code = f"""
import subprocess, sys, time
from composable_logs.host.usage import Usage
usage = Usage()
before, start = usage.sample(), time.monotonic()
with subprocess.Popen([sys.executable, "-c", {WORKER!r}], stdin=-1, stdout=-1) as worker:
    worker.stdout.readline()
    after = usage.sample()
print(after["memory_gib"] - before["memory_gib"], after["cpu_cores"] * (time.monotonic() - start))
"""
    memory, cpu_seconds = map(float, support.python("-c", code).stdout.split())
    assert memory == pytest.approx(0.3, abs=0.04) and 1.4 < cpu_seconds < 2.2


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/job/task",
            {
                "job/memory.max": 4096,
                "job/task/memory.max": "max",
                "job/cpu.max": "150000 100000",
                "job/task/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job\n1:name=systemd:/",
            {
                "memory/job/memory.limit_in_bytes": 4096,
                "cpu,cpuacct/job/cpu.cfs_quota_us": 150000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
                "cpu,cpuacct/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
        ),
    ],
)
def test_the_limits_are_those_of_the_jobs_cgroup(groups, files):
    support.write("proc/self/cgroup", groups)
    for name, text in files.items():
        support.write(f"sys/fs/cgroup/{name}", f"{text}\n")
    assert ([*memory_limits(Path())], [*cpu_quotas(Path())]) == ([4096], [1.5])


@pytest.mark.parametrize(
    ("visible", "pid", "wanted"),
    [
        (None, 102, {"gpu2": (20, 1)}),
        ("2,GPU-1", 102, {"gpu0": (20, 1)}),
        ("2,1", 7, {"gpu0": (20, 5), "gpu1": (10, 5)}),  # as in a container
        ("", 102, {}),
    ],
)
def test_the_gpus_are_the_jobs_own_with_a_stand_in_for_the_driver(
    monkeypatch, visible, pid, wanted
):
    def unsupported(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    driver = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetHandleByUUID": lambda uuid: int(uuid[4:]) if uuid else unsupported(uuid),
        "DeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=10 * gpu),
        "DeviceGetMemoryInfo": lambda _: SimpleNamespace(used=5 * GIB, total=8 * GIB),
        "DeviceGetPowerUsage": unsupported,
        "DeviceGetComputeRunningProcesses": lambda gpu: [
            SimpleNamespace(pid=100 + gpu, usedGpuMemory=GIB)
        ],
    }
    for name, call in driver.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", call)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    names = "utilization_percent", "memory_gib", "memory_limit_gib"
    assert Gpus().sample({pid}) == {
        f"{gpu}/{name}": value
        for gpu, values in wanted.items()
        for name, value in zip(names, (*values, 8), strict=True)
    }


def manager(**options):
    children = {"csv": cl.CsvLogger(), "tensorboard": cl.TensorboardLogger(system=True)}
    return cl.LoggerManager(children, **{"system_secs": 0.1, "resume": True, **options})


def test_samples_are_apart_from_the_metrics_and_outlive_a_rewind():
    log = manager()
    log.log({"loss": 1}, 1)
    log.save_data(1, 1, 0)
    log.log({"loss": 2}, 2)
    wait_for_samples(log)
    time.sleep(1.2)  # the children are given them once a second
    support.crash(log)
    first = cl.load_run(log.run_dir).system
    sent = support.tensorboard_points(log.run_dir / "tensorboard")["system/memory_gib"]

    with manager() as log:  # it only looks
        log.restore_data()
        before = support.snapshot(log.run_dir / "journal")
        time.sleep(1.3)
    assert support.snapshot(log.run_dir / "journal") == before
    assert support.points(log.run_dir) == {"loss": [(1, 1), (2, 2)]}

    with manager() as log:
        log.restore_data()
        log.log({"loss": 3}, 2)
        wait_for_samples(log)
    run = cl.load_run(log.run_dir)
    assert run.system[run.system.attempt == 1].value.tolist() == first.value.tolist()
    assert run.system.attempt.nunique() == 2 and set(run.system.scope) == {"system"}
    for source in (None, "csv", "journal"):
        assert support.points(log.run_dir, source) == {"loss": [(1, 1), (2, 3)]}
    now = support.tensorboard_points(log.run_dir / "tensorboard")["system/memory_gib"]
    assert now[: len(sent)] == sent and len(now) > len(sent)


def test_a_run_read_from_a_child_with_samples_has_none_among_its_metrics():
    with cl.compose_logger(
        "logger=[jsonl]", "logger.jsonl.system=true", "logging.system_secs=0.1"
    ) as log:
        log.log({"loss": 1}, 1)
        wait_for_samples(log)
    assert "memory_gib" in (log.run_dir / "jsonl/records.jsonl").read_text()
    assert support.points(log.run_dir) == {"loss": [(1, 1)]}


def test_a_sampler_that_fails_costs_no_record(monkeypatch):
    tried = threading.Semaphore(0)

    def fail(_):
        tried.release()
        raise OSError("no /proc")

    monkeypatch.setattr(Usage, "sample", fail)
    with pytest.warns(cl.LoggingWarning, match="system metrics are missing"), manager() as log:
        assert tried.acquire(timeout=60) and tried.acquire(timeout=60)
        log.log({"loss": 1}, 1)
    assert support.points(log.run_dir) == {"loss": [(1, 1)]}
    assert cl.load_run(log.run_dir).system.empty


def test_it_can_be_switched_off_and_cannot_be_made_to_spin():
    with manager(system_secs=0) as log:
        log.log({"loss": 1}, 1)
        time.sleep(0.3)
    assert cl.load_run(log.run_dir).system.empty
    with pytest.raises(cl.ConfigError, match=r"logging\.system_secs is 0\.001"):
        manager(system_secs=0.001)
