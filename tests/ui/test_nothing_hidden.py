"""What a chart leaves out or averages, it says; and no colour changes its meaning."""

import itertools
import math
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import support
from playwright.sync_api import expect
from ui.pages import column, command_of, lines, run_named, so_many, until

pytestmark = pytest.mark.warm("basics")


def make(name, values, metric="y", axis="step", **params):
    with run_named(name, **params) as log:
        for step, value in values if isinstance(values, zip) else enumerate(values):
            log.write(f"metrics/{axis}", step, {metric: value})


def test_a_log_axis_hides_no_curve_and_outliers_only_on_request(page, viewer):
    with run_named("r") as log:
        for step in range(100):
            log.log({"loss": 1e17 if step == 50 else step, "reward": -1 - step}, step)
    page.goto(viewer() + "#log=1")
    caption = '[data-chart="{}"] figcaption'.format
    expect(page.locator(caption("reward"))).to_contain_text("not on a log axis")
    expect(page.locator(caption("loss"))).to_contain_text("values of 0 or less are not shown")
    assert "--log-y" in command_of(page, "loss") and "--log-y" not in command_of(page, "reward")
    page.get_by_label("log", exact=True).uncheck()
    page.get_by_label("hide outliers").check()
    expect(page.locator(caption("loss"))).to_have_text("step · outliers are out of view")
    assert page.evaluate("document.querySelector('.plot').layout.yaxis.range") == [-17.5, 117.5]
    assert "--ylim -17.5 117.5" in command_of(page, "loss")


def test_a_seed_that_diverges_is_marked_and_hides_no_other(page, viewer):
    make("bad", [1, 1, math.nan, math.nan], seed=0)
    make("good", [3, 3, 3, 3], seed=1)
    page.goto(viewer())
    assert so_many(page, "y", "break", 2) == [[(1, 2)], [(1, 1)]]
    assert lines(page, "y", "tail")[1][-1] == (3, 3)
    expect(page.locator("figure .notes")).to_contain_text("NaN or infinite in bad")


def test_steps_that_start_again_get_a_warning(page, viewer, cli):
    make("again", zip([0, 1, 0, 1], [8, 6, 4, 2], strict=True))
    make("added", zip([0, 2, 2, 1], [8, 6, 6, 7], strict=True), seed=1)
    words = "the steps of y go back in again (from 1 to 0)."
    assert words in cli("compare", "-m", "y").err
    page.goto(viewer() + "#run=again")
    expect(page.locator("figure .notes")).to_contain_text(words)


@pytest.mark.parametrize("is_report", [False, True])
def test_a_run_on_another_axis_is_named_and_has_its_own_page(page, viewer, cli, is_report):
    for lr in (1, 2):
        make(f"lr{lr}", [lr, lr], lr=lr)
    make("odd", [3, 3], axis="epoch", lr=3)
    words = "odd is left out, with its group, which logs this by epoch and not step"
    assert words in cli("report").err
    page.goto(address := Path("report.html").absolute().as_uri() if is_report else viewer())
    so_many(page, "y", "run", 2)
    expect(page.locator("figure .notes")).to_contain_text(words)
    for run, value, axis in [("odd", 3, "epoch"), ("lr1", 1, "step")]:
        page.goto(f"{address}#run={run}")
        until(lambda: lines(page, "y", "run"), [[(0, value), (1, value)]])
        expect(page.locator("figcaption")).to_have_text(axis)
        expect(page.locator("figure .notes")).to_be_empty()


def test_a_group_keeps_its_colour_its_name_and_its_later_seeds(page, viewer):
    def colours():
        script = """() => [...document.querySelectorAll(".legend button")].map(
            (entry) => [entry.childNodes[1].data, entry.firstChild.style.color])"""
        return dict(page.evaluate(script))

    for name, layers in {"b": [8, 8], "c": ["wide one"], "d": None}.items():
        make(f"{name}0", [1, 2], layers=layers, seed=0)
    page.goto(viewer())
    before = until(colours, lambda found: len(found) == 3)
    make("a0", [1, 2], layers=[1], seed=0)
    after = until(colours, lambda found: len(found) == 4)
    assert before.items() < after.items() and len({*after.values()}) == 4

    for text, run in [("wide one", "c0"), ("null", "d0"), ("8, 8", "b0")]:
        page.locator(".legend button").filter(has_text=text).click()
        until(lambda: column(page, "name"), [run])
        if run != "b0":
            page.go_back()
    make("b1", [3, 4], layers=[8, 8], seed=1)
    until(lambda: lines(page, "y", "mean"), [[(0, 2), (1, 3)]])
    assert colours() == {"layers=[8, 8]": before["layers=[8, 8]"]}


def test_what_a_mean_does_not_cover_is_drawn_thin(page, viewer):
    for seed, (first, pause) in enumerate([(0, 0), (6, 0.1)]):
        with run_named(f"s{seed}", seed=seed) as log:
            for step in range(first, 10):
                log.log({"y": 100 * seed + step}, step)
                time.sleep(pause)
    page.goto(viewer())
    assert so_many(page, "y", "head", 1)[0][:2] == [(0, 0), (1, 1)]
    expect(page.locator("figcaption")).to_have_text("step · a band is cut off")
    page.get_by_label("Horizontal axis").select_option("time")
    until(
        lambda: [line[-1][1] for line in lines(page, "y", "tail") or ()], lambda ends: 109 in ends
    )


def test_torchs_histograms_keep_their_shape_and_guesses_are_told(page, viewer):
    from torch.utils.tensorboard import SummaryWriter

    for launch in (1, 2):
        with SummaryWriter(f"logs/PPO_{launch}") as writer:
            writer.add_scalar("y", launch, 1)
            writer.add_histogram("flat", np.linspace(-1, 1, 64_000), 1)
    page.goto(viewer())
    expect(page.locator(".side")).to_contain_text("PPO_1, PPO_2 have no seed, and count as repeats")
    page.get_by_role("link", name="PPO_1").click()
    bars = "document.querySelector('[data-medium=flat] .plot')?.data?.[0].y"
    assert until(lambda: page.evaluate(bars)) == pytest.approx([1000] * 64, rel=0.01)


def test_csv_files_that_are_passed_over_and_further_ranks_are_named(page, viewer):
    support.write("logs/base/seed_0.csv", "step,y\n1,2\n")
    support.write("logs/base/odd.csv", "update,y\n1,2\n")
    page.goto(viewer())
    expect(page.locator(".banner")).to_contain_text("not read as runs: base/odd.csv. A CSV file")
    shutil.copytree(support.ROOT / "tests/fixtures/format-1-ranks", "ranks")
    Path("ranks").rename("logs/ranks")
    expect(page.locator(".banner")).to_contain_text("runs: base/odd.csv, base/seed_0.csv. A CSV")
    expect(page.locator(".side")).to_contain_text("only the lowest is shown")


def test_a_metric_that_is_left_over_from_an_earlier_training(cli):
    from torch.utils.tensorboard import SummaryWriter

    for folder, start in (("again", 0), ("continued", 3)):
        for tags, first in ((("reward", "eval"), 0), (("reward",), start)):
            with SummaryWriter(folder) as writer:
                for step, tag in itertools.product(range(first, first + 3), tags):
                    writer.add_scalar(tag, step, step)
    assert "has no eval. If it is a second training" in cli("compare", "again", "-m", "eval").err
    assert "second training" not in cli("compare", "continued", "-m", "eval").err
