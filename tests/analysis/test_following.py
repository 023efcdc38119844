"""What the viewer stands on: thinning a curve, and reading a sweep as it grows."""

import os
from pathlib import Path

import numpy as np
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st

import composable_logs as cl
from composable_logs.analysis import catalog as catalogs
from composable_logs.analysis.aliases import Aliases
from composable_logs.analysis.feeds import Feeds
from composable_logs.analysis.thinning import Line, Reach, telling_places
from composable_logs.readers import growing


@settings(deadline=None, database=None)
@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(0, 5000), st.integers(1, 5000))
def test_thinning_keeps_the_extremes_and_the_ends_of_any_window(seed, count, low, width):
    rng = np.random.default_rng(seed)
    steps = [np.unique(np.r_[0, rng.integers(0, 10_000, 3000), 10_000]) for _ in range(count)]
    lines = [Line(own, rng.standard_cauchy(len(own))) for own in steps]
    grid = telling_places(lines, Reach(0, 10_000, (low, low + width)), 16)
    assert grid[0] <= low and grid[-1] >= low + width and len(grid) <= 3 * 19 + 1
    every = np.unique(np.concatenate(steps))
    every = every[(every >= grid[0]) & (every <= grid[-1])]
    kept, whole = (sum(np.interp(at, *line) for line in lines) for at in (grid, every))
    assert (kept.min(), kept.max()) == pytest.approx((whole.min(), whole.max()))


def test_thinning_keeps_a_gap_and_the_spike_beside_it():
    values = np.zeros(100_000)
    values[[500, 501, 502]] = np.nan, 9, np.inf
    grid = telling_places([Line(np.arange(100_000), values)], Reach(0, 99_999), 16)
    assert {500, 501} <= set(grid)


@pytest.fixture
def follow(monkeypatch):
    monkeypatch.setattr(catalogs, "_REST", 0)
    catalog = catalogs.Catalog([Path("logs").absolute()], Aliases({}), (), ())
    feeds = Feeds(catalog)

    def points(metric="loss"):
        catalog.refresh()
        (entry,) = catalog.listing.entries
        series = feeds.one(entry, metric)
        return [*zip(series.steps, series.values, strict=True)] if series else []

    return points


@pytest.mark.parametrize("seed", range(4))
def test_a_followed_run_is_always_what_a_fresh_read_gives(follow, seed):
    rng, step, epoch = np.random.default_rng(seed), 0, 0
    log = support.manager("csv", resume=True)
    for turn in range(30):
        for step in range(step + 1, step + rng.integers(2, 9)):  # noqa: B020
            log.log({"loss": turn, "other": -1}, step)
        if rng.random() < 0.4:
            log.save_data(epoch := epoch + 1, step, 0)
        log.flush()
        assert follow() == support.points(log.run_dir)["loss"]
        if epoch and rng.random() < 0.3:
            if rng.random() < 0.6:
                support.crash(log)
                log = support.manager(
                    "csv", resume=True, resume_epoch=int(rng.integers(1, epoch + 1))
                )
            epoch, step, _ = log.restore_data()


def test_only_new_entries_are_read(follow, monkeypatch):
    counts, read = [], growing.series_in
    monkeypatch.setattr(
        growing, "series_in", lambda new, *a, **k: counts.append(len(new)) or read(new, *a, **k)
    )
    with support.manager("csv") as log:
        for step in range(5):
            log.log({"loss": step}, step)
            log.flush()
            assert len(follow()) == len(follow()) == step + 1
    assert sum(counts) == 5


def test_another_tools_growing_file_is_followed(follow):
    path = support.write("logs/a/progress.csv", "step,loss\n1,5\n")
    assert follow() == [(1, 5)]
    path.write_text("step,loss\n1,5\n2,4\n")
    assert follow() == [(1, 5), (2, 4)]


def test_a_folder_that_may_not_be_listed_stops_no_other_run(monkeypatch):
    def scandir(path, real=os.scandir):
        if Path(path).name == "lost+found":
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    support.manager("csv").close()
    Path("logs/lost+found").mkdir()
    with (
        monkeypatch.context() as patch,
        pytest.warns(cl.LoggingWarning, match="found may not be read"),
    ):
        patch.setattr(os, "scandir", scandir)
        assert len(cl.load_sweep("logs").runs) == 1
