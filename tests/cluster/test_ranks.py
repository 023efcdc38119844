"""Who belongs to a launch. No process here opens a socket: the variables are a launcher's."""

import json
import signal
from pathlib import Path

import pytest
import support

import composable_logs as cl
from composable_logs.run import joining
from composable_logs.run.launch import Launch

pytestmark = pytest.mark.warm("basics")

RANK = """
    import json, os, sys, nodes
    import composable_logs as cl
    from composable_logs.run import joining

    joining._QUIET_SECS = joining._CHOOSY_SECS = 1
    with cl.LoggerManager([cl.CsvLogger()], **json.loads(sys.argv[1])) as log:
        epoch = log.restore_data()[0]
        print("in", json.dumps([log.run_dir.name, epoch]))
        nodes.wait_for(os.environ.get("WAIT", "."))
        log.log({"x": int(os.environ.get("VALUE", 0))}, epoch + 1)
        log.save_data(epoch + 1, 0, 0)
        print("done")
        nodes.wait_for(os.environ.get("HOLD", "."))
"""
TORCH = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}
SRUN = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_JOB_ID": 5, "SLURM_STEP_ID": 0}


@pytest.fixture
def rank(start):
    script = support.write("rank.py", RANK)

    def rank(options=None, shell=True, **env):
        return start(script, json.dumps(options or {}), shell=shell, **env)

    return rank


def place(process):
    return tuple(json.loads(process.until("in")))


@pytest.mark.parametrize("key", ["seed", "rank"])
def test_a_rank_joins_the_run_with_its_params(rank, key):
    def launch(value, number):
        return place(rank({"params": {key: value}}, RANK=number, WAIT="end", **TORCH))

    first, second = launch(8, 0), launch(16, 0)
    assert (launch(8, 1), launch(16, 1)) == (first, second) and first != second


def test_params_that_name_the_rank_or_are_ignored_may_differ(rank):
    def launch(n):
        params = {"dist": {"rank": n, "local_rank": n}, "device": f"cuda:{n}", "seed": 7 + n}
        return rank({"params": params, "resume_ignore": ["seed"]}, RANK=n, WAIT="end", **TORCH)

    assert place(launch(0)) == place(launch(1))


def test_a_rank_with_a_seed_of_its_own_joins_a_launch_that_is_surely_its_own(rank):
    env = TORCH | {"MASTER_ADDR": "node1", "WAIT": "end"}
    zero, one = (rank({"params": {"seed": n}}, RANK=n, NODE=f"node{n + 1}", **env) for n in (0, 1))
    assert "set logging.resume_ignore=[seed]" in one.until("Rank 1 joins")
    assert place(zero) == place(one)


def test_the_wait_ends_in_an_error_that_names_the_params(rank, monkeypatch):
    place(rank({"params": {"seed": 0}}, RANK=0, WAIT="end", **TORCH))
    for key, value in (TORCH | {"RANK": 1}).items():
        monkeypatch.setenv(key, str(value))
    monkeypatch.setattr(joining, "WAIT_SECS", 1)
    with pytest.raises(cl.LoggingError, match=r"(?s)has not joined .*resume_ignore=\[seed\]"):
        _ = support.manager("csv", params={"seed": 1}, stale_secs=1).run_dir


@pytest.mark.parametrize("shell", [True, False])
def test_a_second_launch_on_the_port_is_not_taken_for_the_first(rank, shell):
    """Rank 1 of the first has never looked for the run, so its seat there is free."""
    rank(RANK=0, shell=shell, **TORCH).end()
    one = rank({"resume": True}, RANK=1, shell=shell, **TORCH)
    one.until("Rank 1 is waiting")
    zero = rank({"resume": True}, RANK=0, WAIT="end", shell=shell, **TORCH)
    assert place(one) == place(zero) == (support.only_run().name, 1)


@pytest.mark.parametrize("flock", ["shared", "missing"])
def test_a_rank_passes_over_the_attempt_that_was_killed_just_before(rank, flock):
    options, env = {"resume": True, "stale_secs": 8}, TORCH | {"FLOCK": flock}
    old = rank(options, RANK=0, NODE="a", HOLD="never", shell=False, **env)
    old.until("done")
    old.kill()
    one = rank(options, RANK=1, NODE="c", **env)
    one.until("Rank 1 is waiting")
    zero = rank(options, RANK=0, NODE="b", WAIT="end", **env)
    assert place(one) == place(zero) == (support.only_run().name, 1)


def test_a_rank_of_an_earlier_launch_writes_no_more(rank):
    options = {"resume": True, "ranks": "all"}
    old = [rank(options, RANK=n, WAIT="late", VALUE=-1, shell=False, **TORCH) for n in (0, 1)]
    assert place(old[0]) == place(old[1])
    old[0].send_signal(signal.SIGKILL)
    new = [rank(options, RANK=n, WAIT="go", VALUE=1, **TORCH) for n in (0, 1)]
    assert place(new[0]) == place(new[1])
    Path("go").touch()
    for process in new:
        process.end()
    Path("late").touch()
    assert "was taken over" in old[1].end(1)
    for source in (None, "csv"):
        assert cl.load_run(support.only_run(), source).metrics.value.tolist() == [1, 1]


def _mpi(number):
    return {"OMPI_COMM_WORLD_RANK": number, "OMPI_COMM_WORLD_SIZE": 2, "PMIX_NAMESPACE": "a-1@1"}


@pytest.mark.parametrize("task", [lambda n: SRUN | {"SLURM_PROCID": n}, _mpi], ids=["srun", "mpi"])
def test_tasks_with_their_own_params_get_a_run_each_and_resume_it(rank, task):
    for launch in (0, 1):
        for n in (0, 1):  # task 0 has ended before task 1 begins
            env = task(n) | {"SLURM_STEP_ID": launch, "PMIX_NAMESPACE": launch}
            rank({"params": {"seed": n}, "resume": True}, VALUE=n, NODE=n, **env).end()
    found = {cl.load_run(run).params["seed"]: support.points(run) for run in support.runs()}
    assert found == {n: {"x": [(1, n), (2, n)]} for n in (0, 1)}


def test_a_task_that_goes_alone_saves_its_own_checkpoints(start):
    script = """
        import os, torch, composable_logs as cl
        from composable_logs.integrations.torch import Checkpointer
        with cl.LoggerManager([cl.CsvLogger()], params={"seed": os.environ["SLURM_PROCID"]}) as log:
            Checkpointer(log, {"model": torch.nn.Linear(1, 1)}).save(1, 1, 1)
    """
    script = support.write("task.py", script)
    for task in [start(script, SLURM_PROCID=n, **SRUN) for n in (0, 1)]:
        task.end()
    assert [len(list(run.glob("checkpoints/*.pt"))) for run in support.runs()] == [1, 1]


@pytest.mark.parametrize(
    "task",
    [
        lambda n: SRUN | {"SLURM_PROCID": n},
        lambda n: SRUN | {"SLURM_PROCID": n, "SLURM_LOCALID": 0, "LOCAL_RANK": 0},
        lambda n: _mpi(n) | SRUN | {"SLURM_PROCID": 0},
        lambda n: {"PMI_RANK": n, "PMI_SIZE": 2},
        lambda n: {"NODE_RANK": n, "MASTER_ADDR": "node0", "MASTER_PORT": 1},
    ],
    ids=["srun", "srun with LOCAL_RANK", "Open MPI under Slurm", "MPICH", "Lightning"],
)
def test_the_first_process_of_a_second_node_is_not_rank_0(rank, task):
    ranks = [rank(VALUE=n, NODE=f"node{n}", WAIT="end", FLOCK="local", **task(n)) for n in (0, 1)]
    assert place(ranks[0]) == place(ranks[1])
    Path("end").touch()
    for process in ranks:
        process.end()
    assert support.points(support.only_run()) == {"x": [(1, 0)]}


@pytest.mark.parametrize(
    "env",
    [
        {"RANK": 4},
        {"RANK": 4, "WORLD_SIZE": ""},
        {"NODE_RANK": 1},
        {"SLURM_PROCID": 1},
        {"PMI_RANK": 0, "PMI_SIZE": 1},
    ],
    ids=str,
)
def test_a_variable_on_its_own_makes_no_rank(monkeypatch, env):
    for key, value in env.items():
        monkeypatch.setenv(key, str(value))
    assert Launch.detect().rank == 0


@pytest.mark.parametrize(
    "names",
    [
        "WORLD_SIZE",
        "RANK WORLD_SIZE LOCAL_RANK NODE_RANK MASTER_ADDR MASTER_PORT",
        "SLURM_PROCID SLURM_STEP_NUM_TASKS SLURM_LOCALID",
        "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE",
    ],
)
def test_variables_that_a_container_has_left_empty_count_as_not_set(monkeypatch, names):
    for name in names.split():
        monkeypatch.setenv(name, "")
    with support.manager("csv", ranks="all") as log:
        log.log({"x": 1}, 0)
    assert support.points(log.run_dir, "csv") == {"x": [(0, 1)]}


def test_empty_variables_do_not_hide_a_launchers_own(monkeypatch):
    empty = dict.fromkeys(["RANK", "WORLD_SIZE", "LOCAL_RANK", "PMI_RANK", "PMI_SIZE"], "")
    for key, value in (empty | SRUN | {"SLURM_PROCID": 1}).items():
        monkeypatch.setenv(key, str(value))
    assert (Launch.detect().rank, Launch.detect().size) == (1, 2)


def test_a_rank_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "auto")
    support.manager("csv", ranks="all").close()
    monkeypatch.setenv("RANK", "$SLURM_PROCID")
    with pytest.raises(cl.LoggingError, match=r"variable RANK is '\$SLURM_PROCID'"):
        support.manager("csv").log({"x": 1}, 0)


def test_a_task_that_appends_nothing_says_so(monkeypatch):
    with support.manager("csv") as log:
        log.log({"x": 1}, 0)
    for key, value in (SRUN | {"SLURM_PROCID": 1}).items():
        monkeypatch.setenv(key, str(value))
    with pytest.warns(cl.LoggingWarning, match="task 1 appends nothing"):
        support.manager("csv", append_to=log.run_dir).close()
