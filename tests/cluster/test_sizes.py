"""Under `ranks=all`, a run that is resumed on another number of ranks; and a writer on each."""

import shutil

import pytest
import support

import composable_logs as cl

pytestmark = pytest.mark.warm("basics")

TRAINING = """
    import os, sys, nodes
    import composable_logs as cl

    attempt, until, epoch = map(int, sys.argv[1:])
    options = {"resume": True, "ranks": "all", "resume_epoch": epoch or None}
    with cl.LoggerManager([cl.CsvLogger()], **options) as log:
        for epoch in range(log.restore_data()[0] + 1, until + 1):
            log.log({"x": attempt}, epoch)
            log.mark_checkpoint(epoch, 0, 0, step=epoch)
            log.log({"late": attempt}, epoch)
        log.log({"x": -attempt}, until + 1)
        log.flush()
        open(f"{attempt}.{os.environ['RANK']}", "w").close()
        nodes.wait_for(*(f"{attempt}.{n}" for n in range(int(os.environ["WORLD_SIZE"]))))
        os._exit(0)
"""
TORCH = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}


@pytest.fixture
def train(start):
    script = support.write("train.py", TRAINING)

    def train(attempt, ranks, until, epoch=0, code=0):
        env = TORCH | {"WORLD_SIZE": ranks}
        started = [start(script, attempt, until, epoch, RANK=n, **env) for n in range(ranks)]
        return "".join(process.end(code) for process in started)

    return train


def points(rank, name="x", **options):
    metrics = cl.load_run(support.only_run(), **options).metrics
    rows = metrics[(metrics["rank"] == rank) & (metrics.name == name)]
    return dict(zip(rows.step, rows.value, strict=True)), len(rows)


def each_once(steps):
    return steps, len(steps)


def test_a_rank_that_was_away_holds_nothing_back_and_keeps_nothing_abandoned(train):
    train(1, ranks=2, until=2)
    train(2, ranks=1, until=5)
    assert points(1) == points(1, "late") == each_once({1: 1, 2: 1})
    assert points(1, attempt=1) == each_once({1: 1, 2: 1, 3: -1})
    assert "Warning" not in train(3, ranks=2, until=6)
    for source in (None, "csv"):
        assert points(0, source=source) == each_once({1: 1, 2: 1, 3: 2, 4: 2, 5: 2, 6: 3, 7: -3})
        assert points(1, source=source) == each_once({1: 1, 2: 1, 6: 3, 7: -3})
        assert points(1, "late", source=source) == each_once({1: 1, 2: 1, 6: 3})


def test_a_rank_gives_up_its_own_mark_of_a_checkpoint_that_was_saved_again_without_it(train):
    train(1, ranks=2, until=3)
    train(2, ranks=1, until=3, epoch=1)
    train(3, ranks=2, until=4)
    assert points(1) == points(1, source="csv") == each_once({1: 1, 4: 3, 5: -3})


def test_a_rank_that_was_there_and_lacks_checkpoints_holds_the_run_back(train):
    train(1, ranks=2, until=1)
    journal = support.only_run() / "journal"
    before = set(journal.iterdir())
    train(2, ranks=2, until=4)
    for segment in set(journal.glob("rank1-*")) - before:
        segment.unlink()
    shutil.rmtree(support.only_run() / "rank1/csv")
    assert "at that epoch on every rank. It has: 1\n" in train(3, 1, until=4, epoch=4, code=1)
    assert "back to epoch 1, though rank 0 has saved up to epoch 4" in train(4, ranks=2, until=2)


def test_a_summary_writer_on_each_rank_loses_nothing(start):
    script = """
        import os, nodes
        from composable_logs.integrations.tensorboard import SummaryWriter

        with SummaryWriter(f"runs/exp_rank{os.environ['RANK']}") as writer:
            writer.add_scalar("x", int(os.environ["RANK"]), 1)
            open(os.environ["RANK"], "w").close()
            nodes.wait_for("0", "1")
    """
    script = support.write("writer.py", script)
    said = [one.end() for one in [start(script, RANK=n, WORLD_SIZE=2, **TORCH) for n in (0, 1)]]
    assert "exp_rank0/rank1, and not into exp_rank1" in said[1]
    metrics = cl.load_run(support.only_run("runs")).metrics
    assert (metrics["rank"].tolist(), metrics.value.tolist()) == ([0, 1], [0, 1])
