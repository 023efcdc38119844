"""Real agents of torchrun, on loopback."""

import json
import sys
from pathlib import Path

import pytest
import support
from s3 import free_port

import composable_logs as cl

pytestmark = pytest.mark.warm("trainers")

TORCHRUN = "-m", "torch.distributed.run", "--local-addr=127.0.0.1"


TWO_JOBS = """
    import os, sys, nodes
    from pathlib import Path
    import composable_logs as cl

    job, seed, rank = sys.argv[1], int(sys.argv[2]), int(os.environ["RANK"])
    # Each rank 1 comes when both runs are open, and the other job's may be the newer.
    nodes.wait_for(*{"a0": [], "b0": ["a0"], "a1": ["b0"], "b1": ["a1"]}[f"{job}{rank}"])
    with cl.LoggerManager([cl.CsvLogger()], params={"seed": seed}, ranks="all") as log:
        log.log({job: rank}, 0)
        Path(f"{job}{rank}").touch()
        nodes.wait_for("b1")
"""


@pytest.mark.parametrize(("flock", "seeds"), [("shared", (1, 2)), ("missing", (1, 1))])
def test_two_jobs_that_share_a_root_and_a_port_number(start, flock, seeds):
    """One machine cannot bind a port twice, so only the workers are told the shared number."""
    script = support.write("job.py", TWO_JOBS)
    worker = "--no-python", "env", "MASTER_PORT=29500", sys.executable, script
    options = "--nproc-per-node=2", "--master-addr=127.0.0.1"
    agents = [
        start(*TORCHRUN, *options, f"--master-port={free_port()}", *worker, job, seed, FLOCK=flock)
        for job, seed in zip("ab", seeds, strict=True)
    ]
    for agent in agents:
        agent.end()
    found = [cl.load_run(run).metrics[["name", "value"]].values.tolist() for run in support.runs()]
    assert sorted(found) == [[[job, 0], [job, 1]] for job in "ab"]


ELASTIC = """
    import json, os, signal, nodes
    from pathlib import Path
    import composable_logs as cl

    rank, is_first = int(os.environ["RANK"]), not os.path.exists("died")
    with cl.LoggerManager([cl.CsvLogger()], resume=True, ranks="all", stale_secs=5) as log:
        start = log.restore_data()[1]
        seen = [start, int(os.environ["TORCHELASTIC_RESTART_COUNT"])]
        Path(f"seen{rank}-{is_first}").write_text(json.dumps(seen))
        nodes.wait_for(f"seen0-{is_first}", f"seen1-{is_first}")
        for step in range(start + 1, 21):
            log.log({"x": 100 * rank + step}, step)
            if step % 10 == 0:
                log.save_data(step // 10, step, 0)
            if step == 15 and is_first:
                log.flush()
                Path(f"at{rank}").touch()
                nodes.wait_for("at0", "at1", "never" if rank else ".")
                Path("died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("flock", ["shared", "local"])
def test_an_elastic_restart_with_two_agents(start, flock):
    script = support.write("job.py", ELASTIC)
    options = ["--nnodes=2", "--max-restarts=2", "--rdzv-backend=c10d", "--rdzv-id=job"]
    options += [f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--monitor-interval=0.2"]
    agents = [
        start(*TORCHRUN, *options, f"--rdzv-conf=is_host={host}", script, NODE=host, FLOCK=flock)
        for host in (1, 0)
    ]
    for agent in agents:
        agent.end()
    (start0, count0), (start1, count1) = (
        json.loads(Path(f"seen{rank}-False").read_text()) for rank in (0, 1)
    )
    assert start0 == start1 == 10 and count0 != count1
    for source in (None, "csv"):
        values = cl.load_run(support.only_run(), source).metrics.value.tolist()
        assert values == [*range(1, 21), *range(101, 121)]
