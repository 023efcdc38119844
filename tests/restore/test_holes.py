"""Stores for which the journal has only a part, or that begin again, are never taken for whole."""

import shutil

import numpy as np
import pytest
import support
from chaos.own_store import OwnStore
from restore.test_repair import everything, finished, flip, manager, replay, train
from support import STORES, crash, points

import composable_logs as cl
from composable_logs.analysis.replay import replay as replay_into

pytestmark = [pytest.mark.warm("basics"), pytest.mark.filterwarnings("ignore:.*cannot hold")]
LACKS = "what 'jsonl' took is neither in the journal nor in its own files"


def lose_the_journal(run):
    shutil.rmtree(run / "journal")


def damage_the_first_block(run):
    flip(support.segments(run)[0], 100)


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


def count(log, last):
    with log:
        for step in range(log.restore_data()[1] + 1, last + 1):
            log.log({"x": step}, step)
            log.log({"y": step}, step, scope="other")
            if step % 4 == 0:
                log.save_data(step, step, 0)
    return log.run_dir


def counted(last):
    return {name: [(step, step) for step in range(1, last + 1)] for name in ("x", "other/y")}


@pytest.mark.parametrize("beside", [[], [4]], ids=["alone", "with a thinner csv"])
def test_a_users_store_that_an_import_could_not_read_is_taken_in_when_it_is_back(beside):
    thin = [cl.CsvLogger(interval=n) for n in beside]
    lose_the_journal(run := count(cl.LoggerManager([OwnStore(), *thin]), 8))
    with pytest.warns(match="'own' is not selected"):
        count(support.manager("csv", resume=True), 12)
    count(cl.LoggerManager([own := OwnStore(), cl.CsvLogger()], resume=True), 16)
    steps = [record.step for record in own.read() if record.scope == "other"]
    assert steps == list(range(1, 17))
    assert points(run, "own") == counted(16)
    assert points(run, "journal") == (points(run, "csv") if beside else counted(16))


def test_with_no_journal_a_backend_that_has_lost_a_file_yields_to_a_whole_one():
    lose_the_journal(run := count(support.manager("csv", "tensorboard"), 8))
    (run / "csv/other.csv").unlink()
    assert points(run) == counted(8)
    with pytest.warns(match="csv has lost some records"):
        assert list(points(run, "csv")) == ["x"]


def test_a_child_that_was_thinned_in_an_earlier_attempt_yields_to_a_fuller_one():
    count(cl.LoggerManager([cl.JsonlLogger(interval=3), cl.CsvLogger()]), 8)
    assert points(count(support.manager("jsonl", "csv", resume=True), 12)) == counted(12)


def test_a_backend_that_is_added_to_a_finished_run_or_comes_back_to_it_is_filled():
    count(support.manager("csv", "file"), 4)
    run = count(support.manager("csv", resume=True), 8)
    before = (run / "csv/metrics.csv").read_bytes()
    count(support.manager("csv", "file", "jsonl", resume=True), 8)
    assert points(run, "jsonl") == points(run, "file") == points(run) == counted(8)
    assert (run / "csv/metrics.csv").read_bytes() == before
    assert not (run / "csv/rewound").exists()


@pytest.mark.parametrize(("last", "kinds"), [(9, ["csv", "jsonl"]), (8, ["jsonl"])])
def test_if_that_would_change_the_run_a_warning_has_the_command_that_fills_it(last, kinds):
    run = count(support.manager("csv"), last)
    with pytest.warns(match="'jsonl' was not filled.* replay .* --to jsonl$"):
        count(support.manager(*kinds, resume=True), 0)
    assert (cl.load_run(run).source, points(run)) == ("csv", counted(last))
    replay(run, "jsonl")
    assert points(run, "jsonl") == counted(last)


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
def test_a_replay_into_a_users_store_that_the_import_could_not_read_doubles_nothing():
    lose_the_journal(run := count(cl.LoggerManager([OwnStore(), cl.CsvLogger()]), 8))
    child = cl.LoggerManager([own := OwnStore()])._children()[0]
    replay_into(run, lambda: child)
    assert [record.step for record in own.read() if record.scope == "other"] == [*range(1, 9)]
    count(cl.LoggerManager([own := OwnStore(), cl.CsvLogger()], resume=True), 12)
    assert [record.step for record in own.read() if record.scope == "other"] == [*range(1, 13)]
    assert points(run, "own") == points(run, "journal") == counted(12)
