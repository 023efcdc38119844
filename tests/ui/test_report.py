import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from ui.pages import column, command_of, lines, make_sweep, run_named, so_many, until

import composable_logs as cl

ENDING = "</script><script>throw 1</script><!--"


def test_a_report_needs_no_server_and_no_runs(page, cli):
    make_sweep()
    with run_named("media", lr=9, seed=0, depth=2) as log:
        for step in range(30):
            log.log({"picture": cl.Image(np.ones((5, step + 5))), "words": ENDING}, step)
    series = cl.load_sweep("logs").series("loss")
    assert "Wrote out/r.html" in cli("report", "--output", "out/r.html").err
    shutil.rmtree("logs")
    page.context.set_offline(True)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address := Path("out/r.html").absolute().as_uri())

    for mean, (_, own) in zip(so_many(page, "loss", "mean", 2), series.groupby("lr"), strict=True):
        np.testing.assert_allclose([y for _, y in mean], own.groupby("step").value.mean())
    expect(page.get_by_label("smooth")).to_be_disabled()
    page.get_by_label("Filter runs").fill("lr=0.5")
    so_many(page, "loss", "mean", 1)
    page.get_by_label("Draw lr0.5-s0").uncheck()  # the mean of three would now be wrong
    so_many(page, "loss", "run", 2)
    assert lines(page, "loss", "mean") == []
    assert "--only=lr0.5-s1 --only=lr0.5-s2 --metric=loss --each" in command_of(page, "loss")
    page.get_by_label("Add a column").select_option("max:test/score")
    until(lambda: column(page, "max:test/score"), ["0.5", "0.51", "0.52"])

    page.goto(address + "#run=media")
    expect(page.locator('[data-medium="words"] pre')).to_have_text(ENDING)
    expect(page.get_by_role("img", name="picture")).to_have_js_property("naturalWidth", 34)
    page.get_by_label("Step of picture").press("Home")
    expect(page.get_by_role("img", name="picture")).to_have_js_property("naturalWidth", 5)
    page.goto(address + "#run=lr0.1-s0&versus=lr0.5-s0")
    so_many(page, "loss", "run", 2)
    assert {url for url in asked if not url.startswith("data:")} == {address}


def test_a_report_is_computed_as_its_options_say(page, cli):
    make_sweep()
    options = "-m", "loss", "--by", "seed", "--smooth", 3, "--where", "seed=0,1", "--band", "none"
    cli("report", *options)
    page.goto(Path("report.html").absolute().as_uri())
    series = cl.load_sweep("logs").series("loss")
    wanted = series[series.seed == 1].groupby("step").value.mean().rolling(3, min_periods=1).mean()
    np.testing.assert_allclose([y for _, y in so_many(page, "loss", "mean", 2)[1]], wanted)
    expect(page.locator("figure h3")).to_have_text(["loss"])
    assert "--by=seed --band=none --smooth=3" in command_of(page, "loss")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["-m", "los"], 1, "no run has the metric los. Did you mean loss?"),
        (["--by", "rate"], 1, "rate"),
        (["--where", "rate=1"], 1, "rate"),
        (["nowhere"], 1, "nowhere does not exist"),
        (["logs", "nowhere"], 1, "nowhere does not exist"),
        (["-o", "r.pdf"], 2, "it must end in .html"),
    ],
)
def test_bad_input_leaves_an_earlier_report(cli, arguments, code, message):
    make_sweep(seeds=[0])
    Path("report.html").write_text("earlier")
    assert message in cli("report", *arguments, code=code).err
    assert Path("report.html").read_text() == "earlier"
