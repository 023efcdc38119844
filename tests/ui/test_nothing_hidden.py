"""What a chart leaves out or averages, it says; and no colour changes its meaning."""

import math
from pathlib import Path

import pytest
from playwright.sync_api import expect
from ui.pages import column, command_of, lines, run_named, so_many, until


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
