import json
import os
import shutil
from pathlib import Path

import pytest
import support
from support import STORES, crash, manager, points

import composable_logs as cl


def train(log, first, last, sign=1):
    for step in range(first, last + 1):
        log.log_train_data({"r": sign * (step + 0.5)}, step)
        if step % 5 == 0:
            log.save_data(step // 5, step, 0, lambda epoch, *_: log.run_dir / f"{epoch}.pt")


def curve(kept, last=20):
    return [(step, (step + 0.5) * (1 if step <= kept else -1)) for step in range(1, last + 1)]


def killed(*kinds, at=14, **options):
    log = manager(*kinds, **options)
    train(log, 1, at)
    crash(log)
    return log.run_dir


def finish(*kinds, **options):
    with manager(*kinds, **{"resume": True, **options}) as log:
        train(log, log.restore_data()[1] + 1, 20, -1)
    return log.run_dir


def manifest(run):
    return json.loads((run / "run.json").read_text())


def test_the_same_params_continue_the_run_and_set_the_rest_aside():
    run = killed(params={"lr": 1})
    assert cl.load_run(run).status == "interrupted"
    assert finish(params={"lr": 1.0}) == run == support.only_run()
    for source in STORES:
        assert points(run, source) == {"train/r": curve(10)}
        assert list((run / source / "rewound").iterdir())
    assert [p[0] for p in support.tensorboard_points(run / "tensorboard")["train/r"]] == [
        *range(1, 21)
    ]
    (aside,) = (run / "csv/rewound").iterdir()
    assert [row.split(",")[0] for row in aside.read_text().split()] == ["11", "12", "13", "14"]
    assert [a["status"] for a in manifest(run)["attempts"]] == ["interrupted", "finished"]


def test_a_changed_param_starts_a_new_run_and_says_why():
    run = killed("csv", params={"opt": {"lr": 1}, "seed": 0})
    before = support.snapshot(run)
    with pytest.warns(cl.LoggingWarning, match=r"new run.*opt\.lr \(1 then, 2 now\)"):
        assert finish("csv", params={"opt": {"lr": 2}, "seed": 0}) != run
    assert support.snapshot(run) == before


def test_the_newest_match_of_the_same_experiment_wins():
    older, newer = killed("csv"), killed("csv")
    other = killed("csv", experiment_name="other")
    assert finish("csv") == newer not in (older, other)


def test_resume_ignore_continues_and_records_both_values():
    run = killed("csv", params={"epochs": 10, "api_key": "a"})
    assert finish("csv", params={"epochs": 20, "api_key": "b"}, resume_ignore=["epochs"]) == run
    assert cl.load_run(run).params["epochs"] == 20
    assert manifest(run)["attempts"][1]["changed_params"] == {"epochs": {"from": 10, "to": 20}}


def test_restoring_twice_and_logging_nothing_changes_no_byte():
    run = killed()
    before = support.snapshot(run)
    with manager(resume=run) as log:
        assert log.restore_data() == log.restore_data() == (2, 10, 0)
        assert log.checkpoint_path == str(run / "2.pt")
        log.log_train_data({"r": 0}, 10)
    assert support.snapshot(run) == before


def test_a_resumed_run_is_rewound_even_if_restore_data_is_never_called():
    run = killed("csv")
    with pytest.warns(match="restore_data.. was not called"), manager("csv", resume=True) as log:
        train(log, 11, 20, -1)
    assert points(run) == {"train/r": curve(10)}


def test_restore_data_after_a_save_rolls_the_live_run_back():
    with manager() as log:
        train(log, 1, 14)
        assert log.restore_data() == (2, 10, 0)
        train(log, 11, 20, -1)
    for source in STORES:
        assert points(log.run_dir, source) == {"train/r": curve(10)}


def test_records_of_the_checkpoint_that_come_after_it_are_on_disk_at_once_and_survive():
    log = manager(flush_secs=1000)
    log.log({"a": 1}, 10)
    log.save_data(1, 10, 0)
    log.log({"b": 1}, 10)
    log.log_test_data({"score": 1}, 10)
    log.write("extra/epoch", 1, {"x": 1})
    crash(log, flush=False)
    assert points(log.run_dir, "tensorboard")["test/score"] == [(10, 1)]
    with manager(resume=True) as log:
        log.log_test_data({"score": 2}, 10)
        log.write("extra/epoch", 1, {"x": 2})
        log.log({"a": 2, "b": 2}, 10)
    for source in STORES:
        assert points(log.run_dir, source) == {
            "a": [(10, 1)],
            "b": [(10, 2)],
            "test/score": [(10, 1)],
            "extra/x": [(1, 1)],
        }


def test_a_column_of_the_abandoned_stretch_goes_with_it():
    log = manager("csv")
    train(log, 1, 12)
    log.log_train_data({"r": 0, "abandoned": 1}, 13)
    crash(log)
    assert (finish("csv") / "csv/train.csv").read_text().startswith("env_step,wall_time,r\n1,")


def test_resume_epoch_abandons_the_later_marks_for_good():
    run = killed("csv", "jsonl", at=17)
    log = manager("csv", "jsonl", resume=True, resume_epoch=1)
    train(log, 6, 7, -1)
    crash(log)
    assert points(finish("csv", "jsonl")) == {"train/r": curve(5)}
    before = (run / "run.json").read_bytes()
    with pytest.raises(cl.ConfigError, match=r"resume_epoch is 9.*It has: 1, 2, 3, 4"):
        finish("csv", resume_epoch=9)
    assert (run / "run.json").read_bytes() == before


@pytest.mark.parametrize(
    ("policy", "kept"), [("consistent", 5), ("latest", 10), ("first", 10), ("last", 5), ("csv", 10)]
)
def test_a_kill_between_two_childrens_marks(policy, kept):
    run = killed("csv", "jsonl", at=10)
    marks = run / "jsonl/.jsonl-marks"
    marks.write_bytes(marks.read_bytes()[:-20])
    finish("csv", "jsonl", restore_from=policy)
    assert points(run, "csv") == points(run, "jsonl") == {"train/r": curve(kept)}


def test_a_damaged_list_of_marks_holds_no_checkpoint_back():
    run = killed("csv", "jsonl", at=17)
    marks = run / "jsonl/.jsonl-marks"
    first, _, third = marks.read_bytes().splitlines(keepends=True)
    marks.write_bytes(first + b"\0\0\n" + third)
    finish("csv", "jsonl")
    assert points(run, "csv") == points(run, "jsonl") == {"train/r": curve(15)}


def test_a_child_that_takes_the_run_back_by_several_checkpoints_is_named():
    run = killed("csv", "jsonl", at=17)
    marks = run / "jsonl/.jsonl-marks"
    marks.write_bytes(marks.read_bytes().splitlines(keepends=True)[0])
    with pytest.warns(cl.LoggingWarning, match="epoch 1.*'jsonl'.*epoch 3.*restore_from=latest"):
        finish("csv", "jsonl")
    assert points(run, "csv") == points(run, "jsonl") == {"train/r": curve(5)}


@pytest.mark.parametrize("source", STORES)
def test_an_added_backend_is_filled_at_its_own_interval(source):
    first = "csv" if source == "jsonl" else "jsonl"
    run = killed(first)
    children = {first: STORES[first](), source: STORES[source](train_interval=4)}
    with cl.LoggerManager(children, train_interval=1, resume=True) as log:
        train(log, 11, 20, -1)
    assert points(run, source) == {"train/r": curve(10)[2::4]}


@pytest.mark.parametrize("source", STORES)
def test_a_dropped_backend_is_put_right_when_it_returns(source):
    stays = "csv" if source == "jsonl" else "jsonl"
    run = killed(stays, source)
    log = manager(stays, resume=True)
    train(log, 11, 17, -1)
    crash(log)
    assert cl.load_run(run).source == stays
    with manager(stays, source, resume=True) as log:
        assert log.restore_data() == (3, 15, 0)
        train(log, 16, 20, -1)
    assert points(run, source) == points(run, stays) == {"train/r": curve(10)}


def test_backends_may_be_swapped_outright():
    run = killed("csv")
    assert points(finish("jsonl"), "jsonl") == {"train/r": curve(10)}
    assert cl.load_run(run).source == "jsonl"


@pytest.mark.parametrize("source", STORES)
@pytest.mark.filterwarnings("ignore::composable_logs.LoggingWarning")
@pytest.mark.usefixtures("no_waiting_for_the_disk")
def test_a_file_cut_at_any_byte(source, tmp_path):
    sibling = "csv" if source == "jsonl" else "jsonl"
    log = manager(source, sibling, root_dir="original")
    train(log, 3, 7)
    crash(log)
    (data,) = (
        p for p in (log.run_dir / source).iterdir() if p.name[0] != "." and p.suffix != ".json"
    )
    whole, lengths = data.read_bytes(), set()
    for size in range(len(whole) + 1):
        run = Path(shutil.copytree(log.run_dir, tmp_path / f"cut{size}"))
        (run / source / data.name).write_bytes(whole[:size])
        read = points(run, source).get("train/r", [])
        assert read == curve(7)[2 : 2 + len(read)]
        if len(read) not in lengths or size % 23 == 0:  # resuming is slow, and alike within a row
            kinds = (source, sibling) if size % 2 else (source,)
            with manager(*kinds, resume=run) as resumed:
                train(resumed, resumed.restore_data()[1] + 1, 8, -1)
            assert points(run, source) == {"train/r": curve(5, 8)[2:]}
        lengths.add(len(read))
    assert lengths == set(range(6))


def test_a_cut_file_with_no_sibling_is_made_whole_from_the_journal():
    run = killed("csv")
    path = run / "csv/train.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:4]))
    with pytest.warns(cl.LoggingWarning, match="'csv'.*made whole from the journal"):
        finish("csv")
    assert points(run, "csv") == {"train/r": curve(10)}


@pytest.mark.parametrize("name", [".csv-marks", ".csv-names", ".csv-sums"])
def test_a_cut_bookkeeping_file(name, tmp_path):
    original = killed("csv", root_dir="original")
    whole = (original / "csv" / name).read_bytes()
    for size in range(0, len(whole), 37):
        run = Path(shutil.copytree(original, tmp_path / f"cut{size}"))
        (run / "csv" / name).write_bytes(whole[:size])
        # With no mark left in the child, the journal's count.
        kept = 5 if name == ".csv-marks" and whole[:size].count(b"\n") == 1 else 10
        assert points(finish("csv", resume=run), "csv") == {"train/r": curve(kept)}


@pytest.mark.usefixtures("no_waiting_for_the_disk")
def test_a_kill_at_any_file_operation_of_a_rewind_or_a_save(tmp_path):
    """A real `os._exit` before each sync, rename and unlink in turn, while a store is filled."""
    original = killed("csv", "tensorboard", root_dir="original")
    kinds = ("csv", "tensorboard", "file")
    for countdown in range(1000):
        run = Path(shutil.copytree(original, tmp_path / f"copy{countdown}"))
        if not (pid := os.fork()):
            calls = iter(range(countdown, -1, -1))
            for name in ("fsync", "replace", "unlink"):
                real = getattr(os, name)
                setattr(os, name, lambda *a, f=real, c=calls: f(*a) if next(c) else os._exit(9))
            try:
                train(manager(*kinds, resume=run), 11, 15, -1)
            finally:
                os._exit(0)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        finish(*kinds, resume=run)
        for source in kinds:
            assert points(run, source) == {"train/r": curve(10)}, (countdown, source)
        if not exit_code:
            break
    assert 30 < countdown < 999


def test_a_copy_resumes_without_touching_the_original(tmp_path):
    def build(**options):
        children = {"csv": cl.CsvLogger(root_dir="elsewhere"), "jsonl": cl.JsonlLogger()}
        return cl.LoggerManager(children, train_interval=1, **options)

    log = build()
    train(log, 1, 14)
    crash(log)
    copy = Path(shutil.copytree(log.run_dir, tmp_path / "copies" / log.run_dir.name))
    with build(resume=copy) as resumed:
        assert resumed.checkpoint_path == str(copy / "2.pt")
        train(resumed, 11, 20, -1)
    assert points(copy, "csv") == {"train/r": curve(10)}
    assert points(log.run_dir, "csv") == {"train/r": curve(14, 14)}
    assert manifest(copy)["id"] != manifest(log.run_dir)["id"]


def test_resume_at_a_checkpoint_that_was_never_marked():
    log = manager()
    for step in range(1, 10):
        log.log({"x": step}, step)
        if step == 3:
            log.mark_checkpoint(0, 0, 3, step=3)
    crash(log)
    with manager(resume=True) as log:
        log.resume_at(0, 0, 6, step=6)
        log.log({"x": -7}, 7)
    for source in STORES:
        assert points(log.run_dir, source) == {"x": [*((s, s) for s in range(1, 7)), (7, -7)]}


def test_save_data_syncs_records_before_the_function_and_marks_after_it(monkeypatch):
    synced, real = [], os.fsync

    def fsync(descriptor):
        synced.append(os.fstat(descriptor).st_ino)
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    log = manager()
    log.log_train_data({"r": 1}, 1)
    log.save_data(1, 1, 0, lambda *_: synced.append("function"))
    before, after = synced[: synced.index("function")], synced[synced.index("function") :]
    files = [path for source in STORES for path in (log.run_dir / source).iterdir()]
    assert len(files) > 10
    (segment,) = (log.run_dir / "journal").iterdir()
    assert segment.stat().st_ino in set(before) & set(after)
    for path in (path for path in files if not path.name.endswith("sums")):
        assert path.stat().st_ino in (after if path.name.endswith("marks") else before), path


def test_a_checkpoint_function_that_raises_leaves_no_mark():
    log = manager("csv")
    train(log, 1, 9)
    with pytest.raises(ZeroDivisionError), log:
        log.save_data(2, 9, 0, lambda *_: 1 / 0)
    assert manager("csv", resume=True).restore_data() == (1, 5, 0)


def test_a_retry_loop_goes_back_to_one_checkpoint_again_and_again():
    with manager("csv") as log:
        train(log, 1, 12)
        for last in (13, 14, 20):
            train(log, log.restore_data()[1] + 1, last, -1)
    assert points(log.run_dir) == {"train/r": curve(10)}


def test_looking_at_a_killed_run_leaves_it_interrupted_and_keeps_its_marks():
    options = {"train_interval": 100, "reduce": "sum"}
    run = killed("csv", "jsonl", at=20, **options)
    with manager("csv", "jsonl", resume=True, resume_epoch=2, **options) as log:
        assert log.restore_data() == (2, 10, 0)
    assert cl.load_run(run).status == "interrupted"
    assert manager("csv", "jsonl", resume=True, **options).restore_data() == (4, 20, 0)


def test_a_named_child_with_no_marks_leaves_the_choice_to_the_others():
    run = killed("csv")
    with pytest.warns(match="'jsonl', which has no checkpoint"):
        finish("csv", "jsonl", restore_from="jsonl")
    assert points(run, "jsonl") == {"train/r": curve(10)}


def test_the_checkpoints_step_may_come_round_again():
    for epoch in (1, 2):
        with manager("csv", resume=True) as log:
            log.restore_data()
            for batch in range(3):
                log.log({"a": epoch}, batch)
                log.log({"b": epoch}, batch)
            log.save_data(epoch, 0, 0)
    each = [(batch, epoch) for epoch in (1, 2) for batch in range(3)]
    assert points(log.run_dir) == {"a": each, "b": each}


def test_each_metric_is_filled_from_a_sibling_that_has_it():
    def build(**more):
        children = {"csv": cl.CsvLogger(exclude="b"), "tb": cl.TensorboardLogger(exclude="a")}
        return cl.LoggerManager(children | more, resume=True)

    with pytest.warns(match="'h' is left out"), build() as log:
        for step in range(3):
            log.log({"a": step, "b": step, "h": cl.Histogram([step])}, step)
        log.save_data(1, 0, 0)
    with build(jsonl=cl.JsonlLogger(interval=2)) as log:
        log.restore_data()
        log.log({"a": 4, "b": 4}, 4)
    evens = [(0, 0), (2, 2), (4, 4)]
    assert points(log.run_dir, "jsonl") == {"a": evens, "b": evens}
    assert cl.load_run(log.run_dir, "jsonl").media.step.tolist() == [0, 2]


def test_a_project_that_moves_takes_a_childs_own_root_along(tmp_path):
    child = cl.JsonlLogger(root_dir="old/j")
    with cl.LoggerManager([child, cl.CsvLogger()], root_dir="old/logs", train_interval=1) as log:
        train(log, 1, 20)
    (tmp_path / "old").rename("new")
    run = support.only_run("new")
    assert points(run, "jsonl") == {"train/r": curve(20)}
    shutil.rmtree("new/j")
    assert cl.load_run(run).source == "csv"
    with pytest.raises(cl.LoggingError, match="is gone"):
        cl.load_run(run, "jsonl")


def test_a_finished_run_that_starts_again_says_so():
    with manager("csv", resume=True) as log:
        log.log({"x": 1}, 0)
    with pytest.warns(match="had finished.*rewound/"), manager("csv", resume=True) as log:
        log.log({"x": 2}, 0)
