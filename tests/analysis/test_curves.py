import numpy as np
import pytest
import support
from scipy import stats

import composable_logs as cl
from composable_logs.analysis.comparison import Comparison
from composable_logs.analysis.curves import MOST_POINTS, Shaping, curves_of
from composable_logs.figures import page
from composable_logs.figures.curves import Panel, draw


def run(points, **params):
    with support.manager("csv", params=params) as log:
        for step, value in points:
            log.log({"loss": value}, step)


def curves(statistic="mean", **shaping):
    comparison = Comparison(cl.load_sweep("logs")._reader)
    return curves_of(comparison, "loss", Shaping(statistic, **shaping))


def test_grids_are_aligned_and_never_extrapolated():
    run([(0, 0), (10, 10), (20, 40), (30, 0)], seed=0)
    run([(5, 1), (5, 3), (25, 22)], seed=1)
    (curve,) = curves()
    assert list(curve.steps) == [5, 10, 20, 25]
    table = np.array([[5, 10, 40, 20], [2, 7, 17, 22]])
    low, high = stats.ttest_1samp(table, 0).confidence_interval()
    np.testing.assert_allclose(curve.estimate, [table.mean(0), table.std(0, ddof=1), low, high])


def test_a_nan_leaves_a_gap_and_spares_its_neighbours():
    for seed in range(2):
        run([(0, 1), (1, np.nan if seed else 1), (2, 3)], seed=seed)
    for statistic in ("mean", "iqm"):
        np.testing.assert_equal(curves(statistic)[0].estimate.centre, [1, np.nan, 3])


def test_runs_with_no_steps_in_common_have_no_curve():
    for seed in range(2):
        run([(seed * 10, 1), (seed * 10 + 5, 1)], seed=seed, lr=1)
        run([(step, step) for step in range(3000)], seed=seed, lr=2)
    with pytest.warns(cl.LoggingWarning, match="no range of steps in common"):
        (curve,) = curves()
    assert curve.params == {"lr": 2}
    assert (len(curve.steps), curve.steps[0], curve.steps[-1]) == (MOST_POINTS, 0, 2999)


def test_two_axes_are_not_mixed():
    run([(0, 1)], seed=0)
    with support.manager("csv", params={"seed": 1}) as log:
        log.write("metrics/epoch", 0, {"loss": 1})
    with pytest.raises(cl.LoggingError, match="different axes: epoch, step"):
        curves()


def test_the_figure_shows_each_curve_and_its_band():
    for lr in (1, 2):
        for seed in range(3):
            run([(0, lr + seed), (1, lr * seed)], lr=lr, seed=seed)
    found = curves()
    figure = draw([Panel("", "x", "y", dict(enumerate(found)))], ["_a", "b"], "t")
    (axes,) = figure.axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[2, 1], [3, 2]]
    for band, curve in zip(axes.collections, found, strict=True):
        assert set(band.get_paths()[0].vertices[:, 1]) == {*np.ravel(curve.estimate[2:])}
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_a", "b"]
    assert len(set(page.STYLES)) == len(page.STYLES)


@pytest.mark.parametrize(
    ("shaping", "steps", "values"),
    [
        ({"smooth": 2}, [0, 1, 2, 8], [0, 3, 4.5, 6]),
        ({"smooth": 0.75}, [0, 1, 2, 8], [0, 24 / 7, 120 / 37, 936 / 175]),
        ({"bins": 2}, [2, 6], [3, 9]),
        ({"bins": 4}, [1, 3, 5, 7], [3, 4, 6, 9]),
    ],
)
def test_smoothing_and_bins(shaping, steps, values):
    run([(0, 0), (1, 6), (2, 3), (8, 9)])
    (curve,) = curves(**shaping)
    np.testing.assert_allclose([curve.steps, curve.estimate.centre], [steps, values])


@pytest.mark.parametrize(
    ("band", "expected"),
    [
        ("std", [1, 5]),
        ("sem", [3 - 2 / 3**0.5, 3 + 2 / 3**0.5]),
        ("minmax", [1, 5]),
        ("iqr", [2, 4]),
        ("none", [np.nan, np.nan]),
    ],
)
def test_bands(band, expected):
    for seed in (1, 3, 5):
        run([(0, seed)], seed=seed)
    np.testing.assert_allclose(np.ravel(curves(band=band)[0].estimate[2:]), expected)
