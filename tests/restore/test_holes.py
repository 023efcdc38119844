"""Stores for which the journal has only a part, or that begin again, are never taken for whole."""

import shutil

import numpy as np
import pytest
import support
from restore.test_repair import everything, finished, flip, manager, replay, train
from support import STORES, crash, points

import composable_logs as cl
from composable_logs.journal import entries

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot hold")
LACKS = "what 'jsonl' took is neither in the journal nor in its own files"


def lose_the_journal(run):
    shutil.rmtree(run / "journal")


def damage_the_first_block(run):
    flip(entries.segments(run / "journal", 0)[0], 100)


def cut_in_half(directory):
    lines = (directory / "records.jsonl").read_bytes().splitlines(keepends=True)
    (directory / "records.jsonl").write_bytes(b"".join(lines[: len(lines) // 2]))


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize("harm", [lose_the_journal, damage_the_first_block])
def test_a_store_that_is_lost_with_a_part_of_the_journal_is_filled_by_a_resume(harm):
    crash(log := train(manager(), 18))
    harm(log.run_dir)
    shutil.rmtree(log.run_dir / "jsonl")
    with pytest.warns(match=LACKS):
        run = finished()
    assert everything(run)[0] == everything(finished(root_dir="unbroken"))[0]


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize(
    ("harm", "harm_store"),
    [
        (lose_the_journal, shutil.rmtree),
        (lose_the_journal, cut_in_half),
        (damage_the_first_block, shutil.rmtree),
    ],
)
def test_a_finished_run_is_not_read_from_a_store_with_a_hole(harm, harm_store):
    whole = points(run := finished(20), "jsonl")
    harm(run)
    harm_store(run / "jsonl")
    with pytest.warns(match=LACKS):
        finished(20)
    assert points(run) == whole
    assert "lacks some of what 'jsonl' took" in replay(run, "jsonl", "--source", "jsonl").stderr
    assert "Wrote" in replay(run, "jsonl").stdout
    assert points(run, "jsonl") == whole
    assert "Nothing to write" in replay(run, "jsonl", "--source", "jsonl").stdout


def test_a_store_that_took_nothing_has_no_hole(recwarn):
    with manager(cl.JsonlLogger(include="none")) as log:
        train(log, 12)
    lose_the_journal(log.run_dir)
    with manager(cl.JsonlLogger(include="none")) as log:
        train(log, 14)
    assert not [w for w in recwarn if "neither" in str(w.message)]


def test_a_copy_that_a_later_attempt_selects_gets_each_record_once():
    support.hydra_app(
        """
        with instantiate(cfg.logging) as log:
            log.restore_data()
            for step in range(1, int(os.environ["LAST"]) + 1):
                if step > int(os.environ["FIRST"]):
                    log.log({"x": step}, step)
                if step in (4, 9) and step > int(os.environ["FIRST"]):
                    log.save_data(step, step, 0)
        """
    )

    def launch(first, last, backends):
        arguments = "-m", f"logger=[{backends}]", "logging.resume=true"
        support.python("app.py", *arguments, env={"FIRST": str(first), "LAST": str(last)})

    launch(0, 6, "csv")
    replay(run := support.only_run(), "jsonl")
    launch(4, 9, "csv")  # the finished job goes over old ground, so nothing is rewound
    launch(9, 10, "csv,jsonl")
    assert points(run, "csv") == {"x": [(step, step) for step in range(1, 11)]}
    assert points(run, "jsonl") == points(run, "csv")


@pytest.mark.parametrize("kind", STORES)
def test_a_backend_alone_starts_afresh_when_its_files_were_removed(kind, tmp_path):
    for value in (1.0, 2.0):
        for path in tmp_path.glob("out/[!.]*"):
            path.unlink()
        with STORES[kind]("out") as log:
            log.write("train/env_step", 1, {"x": value})
            log.save_data(1, 1, 0)
    assert points("out") == {"train/x": [(1, 2.0)]}


def test_a_child_that_catches_up_is_not_handed_all_images_at_once():
    class Counting(cl.JsonlLogger):
        most = 0

        def append(self, records):
            self.most = max(self.most, sum("view" in record.names for record in records))
            super().append(records)

    log = cl.LoggerManager([cl.JsonlLogger()])
    for step in range(100):
        log.log({"view": cl.Image(np.eye(2))}, step)
        log.log({"x": step}, step)
        log.flush()
    log.save_data(1, 100, 0)
    crash(log)
    shutil.rmtree(log.run_dir / "jsonl")
    with cl.LoggerManager([child := Counting()], resume=True) as log:
        log.restore_data()
        log.log({"x": 100}, 100)
    assert len(cl.load_run(log.run_dir, "jsonl").media) == 100
    assert 0 < child.most <= 8
