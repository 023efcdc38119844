"""The journal's reader, given files that have been damaged at random."""

import random
import re
import shutil
import struct
import tracemalloc
import warnings

import numpy as np
import pytest
import support
from google_crc32c import value as crc32c

import composable_logs as cl
from composable_logs.core.worker import Worker
from composable_logs.journal import entries


def points(run, source):
    loaded = cl.load_run(run, source)
    frames = loaded.metrics, loaded.media
    return {(r.scope, r.name, r.step): r.value for frame in frames for r in frame.itertuples()}


@pytest.fixture
def run():
    """Killed and resumed, with no backend left to fall back on. Abandoned values are negative."""
    for steps in (range(1, 19), range(11, 31)):
        log = support.manager("jsonl", resume=True)
        log.restore_data()
        for step in steps:
            sign = -1 if step > 10 and steps[0] == 1 else 1
            log.log_train_data({"x": sign * (step + 0.5), "n": sign * step}, step)
            if step % 4 == 0:
                log.log({"text": f"{sign * step}", "view": cl.Image(np.eye(step) * sign)}, step)
                log.flush()
            if step in (5, 10, 20):
                log.save_data(step // 5, step, 0)
        log.close("interrupted")
    shutil.rmtree(log.run_dir / "jsonl")
    return log.run_dir


def damaged(data, rng):
    data, at = bytearray(data), rng.randrange(len(data))
    size = rng.choice([1, 8, 60, 500])
    match rng.randrange(7):
        case 0:
            data[at] ^= 1 << rng.randrange(8)
        case 1:
            del data[at:]
        case 2:
            data[at : at + size] = bytes(len(data[at : at + size]))
        case 3:
            data[at : at + size] = rng.randbytes(size)
        case 4:
            del data[at : at + size]
        case 5:
            data[at:at] = data[rng.randrange(len(data)) :][: 4 * size]
        case 6:
            data[at : at + 8] = b"\xff" * 7 + b"\x7f"
    return bytes(data)


def test_damage_gives_true_points_and_a_word_or_an_error_that_names_the_file(run):
    whole, rng, outcomes = points(run, "journal"), random.Random(0), set()
    files = sorted(path for path in (run / "journal").rglob("*") if path.is_file())
    segments = [path for path in files if path.suffix == ".segment"]
    for _ in range(600):
        path = rng.choice(segments if rng.random() < 0.9 else files)
        before = path.read_bytes()
        path.write_bytes(damaged(before, rng))
        try:
            assert points(run, "journal") == whole
            outcomes.add("harmless")
        except cl.LoggingError as error:
            assert str(run / "journal") in str(error)
            outcomes.add("refused")
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            found = points(run, None)
        assert found == whole or str(run / "journal") in str(said[0].message)
        # Only with all that came after it can the rewind be lost, and that is said aloud.
        if any(step > 18 for _, _, step in found):
            assert found.items() <= whole.items()
        path.write_bytes(before)
    assert outcomes == {"harmless", "refused"}


def test_a_killed_runs_journal_cut_at_any_byte_gives_its_beginning():
    log = support.manager("jsonl")
    for step in range(6):
        log.log({"x": step + 0.5}, step)
        log.flush()
    support.crash(log)
    (path,), counts = (log.run_dir / "journal").iterdir(), set()
    whole = path.read_bytes()
    first_end = entries.scan(path)[0].end
    for size in range(1, len(whole) + 1):
        for end in (b"", bytes(len(whole) - size)):
            path.write_bytes(whole[:size] + end)
            if not (whole[:size] + end).startswith(whole[:first_end]):
                with pytest.raises(cl.LoggingError, match=f"{path.parent}.*was lost"):
                    support.points(log.run_dir, "journal")
                continue
            found = support.points(log.run_dir, "journal").get("x", [])
            assert found == [(step, step + 0.5) for step in range(len(found))]
            counts.add(len(found))
    assert counts == set(range(1, 7))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (rb'"rows":\d+', b'"rows":99999999999'),
        (rb'"rows":\d+', b'"rows":-1'),
        (rb'"rows":\d+', b'"rows":"4"'),
        (b'"types":"dq"', b'"types":"99999999999d"'),
        (rb'"\*":null', b'"*":[7]'),
        (b'"scope":"train"', b'"scope":["train"]'),
        (rb'"n"\]', b"{}]"),
        (rb"^\[", b"[["),
    ],
)
def test_nonsense_with_a_good_checksum_is_refused_in_little_memory(run, old, new):
    segment = support.segments(run)[0]
    first, data = entries.scan(segment)[0], segment.read_bytes()
    meta, body = map(bytes, first.read())
    meta, changed = re.subn(old, new, meta)
    assert changed
    head = first.head._replace(meta_size=len(meta), crc=crc32c(meta + body))
    segment.write_bytes(entries.pack_head(head, segment) + meta + body + data[first.end :])
    tracemalloc.start()
    try:
        with pytest.raises(cl.LoggingError, match=segment.name):
            cl.load_run(run, "journal")
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_the_manuals_layout_is_enough_to_read_a_block(monkeypatch):
    # The first record wakes the journal's thread, which may write it as a block of its own.
    monkeypatch.setattr(Worker, "wake", lambda self: None)
    with support.manager("csv", flush_secs=600) as log:
        for step in range(3):
            log.log({"a": step / 2, "b": 2**60 + step}, step)
    (segment,) = (log.run_dir / "journal").iterdir()
    data = segment.read_bytes()
    magic, kind, attempt, number, _, _, rows, meta, body, crc = struct.unpack_from(
        "<4sBIQQQIIQI", data
    )
    assert (magic, kind, attempt, number, rows) == (b"\xc1LOG", 1, 1, 1, 3)
    assert crc32c(data[57 : 57 + meta + body]) == crc
    cells = struct.unpack_from("<3q3d3d3q", data, 57 + meta)
    assert cells[:3] + cells[6:] == (0, 1, 2, 0, 0.5, 1, 2**60, 2**60 + 1, 2**60 + 2)
