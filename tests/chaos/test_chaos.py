import os
from unittest import mock

import pytest
from chaos import harness, in_a_bucket

pytestmark = pytest.mark.warm("basics")


@pytest.mark.early
def test_a_short_seeded_round_of_faults():
    _, _, wrong = harness.run_until(faults=60, seed=0)
    assert wrong == []


def test_a_short_seeded_round_in_a_bucket():
    with mock.patch.dict(os.environ):
        _, _, wrong = in_a_bucket.run_until(kills=3, seed=0)
    assert wrong == []


@pytest.mark.parametrize("pattern", ["file/lr.csv", "own/records.txt"])
def test_the_harness_notices_a_doubled_row_and_a_lost_checkpoint(pattern, tmp_path):
    job = harness.Launch(tmp_path, seed=0)
    assert job.end() == 0
    before = harness.contents(tmp_path)
    (path,) = tmp_path.glob(f"logs/*/{pattern}")
    path.write_text(path.read_text() + path.read_text().splitlines(keepends=True)[-1])
    assert harness.contents(tmp_path) != before
    assert harness.lost_checkpoints(job.reports) == 0
    assert harness.lost_checkpoints([*job.reports, ["restored", "300"]]) == 1
