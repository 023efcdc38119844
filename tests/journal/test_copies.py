"""Copies of a run, and other runs, whose files end up in one directory."""

import itertools
import json
import shutil
import uuid
from pathlib import Path

import pytest
import support
from support import crash, manager, points

import composable_logs as cl
from composable_logs.services.tail import journal_feed

STRAYS = "segments of another run, or of another copy.*left out"


def train(log, last, value):
    for step in range(log.restore_data()[1] + 1, last + 1):
        log.log({"x": value}, step)
        log.flush()
        if step % 5 == 0:
            log.save_data(step // 5, step, 0)
    return log


def killed(last, value, **options):
    crash(log := train(manager("csv", **options), last, value))
    return log.run_dir


def curve(*stretches):
    return {"x": list(enumerate((v for count, v in stretches for _ in range(count)), 1))}


def merge(source, target):
    shutil.copytree(source, target, dirs_exist_ok=True)


@pytest.fixture(params=[1, -1], ids=["rising", "falling"])
def tokens_in_order(request, monkeypatch):
    """The result must not depend on how the random names happen to sort."""
    numbers = itertools.count(2**31, request.param)
    monkeypatch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=next(numbers) << 96))


@pytest.mark.parametrize("part", [".", "journal"])
def test_two_copies_that_went_on_apart_are_not_spliced(part, tokens_in_order):
    run = killed(7, 0)
    copy = Path(shutil.copytree(run, "copy")).absolute()
    killed(12, 1, resume=run)
    killed(17, 2, resume=copy)
    killed(22, 2, resume=copy)
    merge(copy / part, run / part)
    value, last = (2, 22) if part == "." else (1, 12)  # as run.json has it
    with pytest.warns(cl.LoggingWarning, match=STRAYS):
        assert points(run) == curve((5, 0), (last - 5, value))
    with pytest.raises(cl.LoggingError, match="two copies"):
        next(journal_feed(run / "journal", 0, "csv", None))
    with pytest.warns(cl.LoggingWarning, match=STRAYS) as caught:
        train(manager("csv", resume=run), 25, 3).close()
    for name in str(caught[0].message).rpartition(": ")[2].split(", "):
        (run / "journal" / name).unlink()
    expected = curve((5, 0), (last - 7, value), (27 - last, 3))
    assert points(run) == points(run, "csv") == expected


@pytest.mark.filterwarnings(f"ignore:.*{STRAYS}")
@pytest.mark.parametrize("run_json", ["original", "copy"])
def test_a_copy_that_was_taken_while_the_run_went_on(run_json):
    with train(manager("csv"), 7, 0) as log:
        copy = Path(shutil.copytree(log.run_dir, "copy")).absolute()
        for step in range(8, 21):
            log.log({"x": 0}, step)
            log.flush()
    killed(24, 1, resume=copy)
    shutil.copy(support.segments(copy)[-1], log.run_dir / "journal")
    if run_json == "copy":
        shutil.copy(copy / "run.json", log.run_dir)
    assert points(log.run_dir) == (curve((5, 0), (19, 1)) if run_json == "copy" else curve((20, 0)))


@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("length", [7, 22])
def test_another_runs_segments_are_left_out(replaced, length, tokens_in_order):
    run, other = killed(12, 0), killed(length, 9)
    if replaced:
        shutil.rmtree(run / "journal")
    merge(other / "journal", run / "journal")
    with pytest.warns(cl.LoggingWarning, match=STRAYS):
        assert points(run) == curve((12, 0))
    train(manager("csv", resume=run), 15, 1).close()
    assert points(run) == points(run, "csv") == curve((10, 0), (5, 1))


def test_another_runs_backend_is_not_taken_for_a_lost_end_of_the_journal():
    run, other = killed(12, 0), killed(22, 9)
    shutil.rmtree(run / "csv")
    merge(other / "csv", run / "csv")
    train(manager("csv", resume=run), 15, 1).close()
    assert points(run) == points(run, "csv") == curve((10, 0), (5, 1))


def test_a_copy_takes_none_of_the_originals_later_records_from_a_childs_own_root():
    def launch(**options):
        return cl.LoggerManager([cl.CsvLogger(root_dir="elsewhere")], **options)

    crash(log := train(launch(), 7, 0))
    copy = Path(shutil.copytree(log.run_dir, Path("copies") / log.run_dir.name)).absolute()
    train(launch(resume=log.run_dir), 20, 1).close()
    train(launch(resume=copy), 10, 2).close()
    assert points(copy) == points(copy, "csv") == curve((5, 0), (5, 2))
    assert points(log.run_dir, "csv") == curve((5, 0), (15, 1))


def test_segments_that_run_json_has_not_heard_of_yet_count():
    run = killed(7, 0)
    early = (run / "run.json").read_text()
    killed(12, 1, resume=run)
    killed(17, 2, resume=run)
    assert len(json.loads((run / "run.json").read_text())["journal_segments"]) == 3
    (run / "run.json").write_text(early)
    assert points(run) == curve((5, 0), (5, 1), (7, 2))


def test_a_journal_that_is_deleted_under_a_live_run_is_reported():
    log = train(manager("csv"), 7, 0)
    shutil.rmtree(log.run_dir / "journal")
    log.log({"x": 0}, 8)
    with pytest.warns(cl.LoggingWarning, match="segment was deleted or changed"):
        log.save_data(2, 8, 0)
    log.close()
    with pytest.warns(cl.LoggingWarning, match="read from the files of 'csv'"):
        assert points(log.run_dir) == curve((8, 0))
