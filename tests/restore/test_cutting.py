"""A rewind cuts a backend's file where it is, and still checks all of it."""

import json
import os
import shutil

import pytest
import support

import composable_logs as cl
from composable_logs.core import codec, disk

LOG = {"csv": "metrics.csv", "jsonl": "records.jsonl", "pandas": "metrics_log.csv", "file": "x.csv"}


def train(epochs, *, beyond=0, value=1.0, more=lambda step: {}, **options):
    """A checkpoint every 100 steps, and `beyond` steps after the last."""
    log = support.manager(resume=options.pop("resume", True), **options)
    for step in range(log.restore_data()[1] + 1, 100 * epochs + beyond + 1):
        log.log({"x": value, **more(step)}, step)
        if step % 100 == 0 and step <= 100 * epochs:
            log.save_data(step // 100, step, 0)
    log.close("interrupted")
    return log.run_dir


def x(first, last, value):
    return [(step, value) for step in range(first, last + 1)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("epoch", [1, 7, 8])
def test_what_is_kept_is_not_written_again(epoch):
    run = train(8, beyond=30)
    files = [run / kind / name for kind, name in LOG.items()]
    readers = [path.open("rb") for path in files]
    train(8, beyond=5, value=2.0, resume_epoch=epoch)
    for path, reader in zip(files, readers, strict=True):
        with reader:
            assert reader.read() == path.read_bytes()
    train(9, value=3.0)  # which warns if a checksum is not right
    expected = x(1, 100 * epoch, 1.0) + x(100 * epoch + 1, 800, 2.0) + x(801, 900, 3.0)
    support.assert_everywhere(run, {"x": expected})
    aside = (run / "jsonl/rewound/0001-records.jsonl.rewound").read_text().splitlines()
    assert [json.loads(line)["step"] for line in aside] == list(range(100 * epoch + 1, 831))


@pytest.mark.parametrize("kind", LOG)
def test_a_change_far_before_the_cut_is_mended(kind):
    run = train(8, beyond=30, value=1.5)
    path = run / kind / LOG[kind]
    path.write_bytes(path.read_bytes().replace(b"1.5\n", b"7.5\n", 1).replace(b":1.5", b":7.5", 1))
    with pytest.warns(cl.LoggingWarning, match="not as they were written"):
        train(9, value=1.5)
    support.assert_everywhere(run, {"x": x(1, 900, 1.5)})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [750, 810])
def test_a_column_that_came_late(step):
    run = train(8, beyond=30, more=lambda at: {"late": 2.0} if at == step else {})
    train(9)
    support.assert_everywhere(
        run, {"x": x(1, 900, 1.0)} | ({"late": [(750, 2.0)]} if step < 800 else {})
    )
    assert ("late" in (run / "csv/metrics.csv").read_text()) == (step < 800)


@pytest.mark.filterwarnings("error")
def test_going_back_within_an_attempt_whose_file_was_written_anew():
    run = train(3)
    with support.manager(resume=True) as log:
        log.restore_data()
        log.log({"x": 2.0, "wider": 1.0}, 301)
        log.save_data(4, 301, 0)
        for step in (303, 302):
            log.restore_data()
            log.log({"x": 3.0}, step)
            log.flush()
    expected = {"x": [*x(1, 300, 1.0), (301, 2.0), (302, 3.0)], "wider": [(301, 1.0)]}
    support.assert_everywhere(run, expected)


def test_a_copy_made_of_hard_links_keeps_its_rows():
    run = train(2, beyond=30)
    shutil.copytree(run, "backup", copy_function=os.link)
    before = support.snapshot("backup")
    train(3, value=2.0)
    after = support.snapshot("backup")
    assert all(after[f"{kind}/{name}"] == before[f"{kind}/{name}"] for kind, name in LOG.items())


def test_a_reader_in_mid_file_gets_no_mixture_of_two_attempts(monkeypatch):
    run, parse, resumed = train(1, beyond=2000), codec.from_json, []

    def parse_slowly(line):
        if line["step"] == 500 and not resumed:
            resumed.append(True)
            train(1, beyond=2000, value=2.0)
        return parse(line)

    monkeypatch.setattr(codec, "from_json", parse_slowly)
    assert support.points(run, "jsonl") == {"x": x(1, 100, 1.0) + x(101, 2100, 2.0)}


def test_a_reader_that_begins_just_before_the_cut_can_tell_too(monkeypatch):
    run, shorten, seen = train(1, beyond=5), disk.shorten, {}

    def look_first(path, size):
        os.utime(aside := path.parent / "rewound", ns=(1, 1))
        seen[aside] = aside.stat().st_mtime_ns
        shorten(path, size)

    monkeypatch.setattr(disk, "shorten", look_first)
    train(2)
    assert (aside := run / "jsonl/rewound").stat().st_mtime_ns > seen[aside]


def test_run_json_keeps_every_attempt_whatever_the_params_are_called():
    params = {"attempts": [1], "note": '\n  "attempts": ['}
    for epochs in (1, 2, 3):
        run = train(epochs, params=params)
    stored = json.loads((run / "run.json").read_text())
    assert stored["params"] == params
    assert [(one["restored"] or {}).get("epoch") for one in stored["attempts"]] == [None, 1, 2]
