import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import support
from playwright.sync_api import expect
from scipy import stats
from ui.pages import column, command_of, lines, make_sweep, run_named, so_many, until

import composable_logs as cl

pytestmark = pytest.mark.warm("basics")


def by_run(metric):
    series = cl.load_sweep("logs").series(metric)
    return [[*zip(own.step, own.value, strict=True)] for _, own in series.groupby("run")]


def test_means_and_bands_are_those_of_load_sweep(page, viewer):
    make_sweep()
    page.goto(viewer())
    means, bands = (so_many(page, "loss", kind, 2) for kind in ("mean", "band"))
    series = cl.load_sweep("logs").series("loss")
    for mean, band, (_, own) in zip(means, bands, series.groupby("lr"), strict=True):
        table = own.groupby("step").value.agg(["mean", "sem"])
        half = stats.t.ppf(0.975, 2) * table["sem"]
        np.testing.assert_allclose(mean, np.c_[table.index, table["mean"]], rtol=1e-12)
        outline = np.r_[table["mean"] + half, (table["mean"] - half)[::-1]]
        np.testing.assert_allclose([y for _, y in band], outline, rtol=1e-9)
    expect(page.locator(".legend button")).to_have_text(["lr=0.1n=3", "lr=0.5n=3"])
    assert page.locator('[data-chart="loss"] path.js-line').count() == 2
    assert len(so_many(page, "test/score", "dot", 2)[0]) == 1  # one point makes no line

    page.get_by_role("button", name="single runs").click()
    assert sorted(so_many(page, "loss", "run", 6)) == sorted(by_run("loss"))
    page.get_by_role("group", name="Grouping").get_by_role(
        "button", name="seed", exact=True
    ).click()
    for mean, (_, own) in zip(
        so_many(page, "loss", "mean", 3), series.groupby("seed"), strict=True
    ):
        np.testing.assert_allclose([y for _, y in mean], own.groupby("step").value.mean())


def test_the_table_filters_sorts_and_selects(page, viewer, cli):
    make_sweep()
    cli("tag", "logs/lr0.5-s1", "--add", "paper")
    page.goto(viewer())
    expect(page.locator(".runs th")).to_have_text(
        ["", "run", "status", "step", "lr", "seed", "tags"]
    )
    box = page.get_by_label("Filter runs")
    for text, kept in {
        "lr=1e-1 seed!=0": ["lr0.1-s1", "lr0.1-s2"],
        "lr > 0.2  seed = 0, 2": ["lr0.5-s0", "lr0.5-s2"],
        "tag=paper depth=2": ["lr0.5-s1"],
        "S2 -lr0.1": ["lr0.5-s2"],
        "lr==0.5 name='lr0.5-s0'": ["lr0.5-s0"],
        "status=running": [],
    }.items():
        box.fill(text)
        assert column(page, "name") == kept
    expect(page.get_by_role("alert")).to_have_text(
        "No run has status=running. They have: finished."
    )
    box.fill("rate=1")
    expect(page.get_by_role("alert")).to_contain_text("There is no param rate. Choose from: lr")
    box.fill("")

    page.get_by_label("Add a column").select_option("last:test/score")
    until(lambda: column(page, "last:test/score"), ["0.1", "0.11", "0.12", "0.5", "0.51", "0.52"])
    for _ in range(2):
        page.get_by_role("button", name="test/score (last)", exact=True).click()
    assert column(page, "name")[:2] == ["lr0.5-s2", "lr0.5-s1"]

    box.fill("test/score>0.505")
    assert column(page, "name") == ["lr0.5-s2", "lr0.5-s1"]
    box.fill("")

    page.get_by_label("Draw all runs").uncheck()
    expect(page.get_by_text("No run is selected.")).to_be_visible()
    page.get_by_label("Draw lr0.1-s0").check()
    assert so_many(page, "loss", "run", 1) == by_run("loss")[:1]
    page.get_by_label("Search metrics").fill("SCORE")
    expect(page.locator("figure h3")).to_have_text(["test/score"])


def test_the_address_holds_the_view(page, viewer):
    make_sweep()
    page.goto(viewer())
    page.get_by_label("Filter runs").fill("lr=0.5")
    page.get_by_label("Draw lr0.5-s0").uncheck()
    page.get_by_label("smooth").fill("0.6")
    page.get_by_label("Band").select_option("minmax")
    page.get_by_label("log", exact=True).check()
    (whole,) = so_many(page, "loss", "mean", 1)
    page.get_by_role("img", name="Chart of loss").press("+")
    seen = until(lambda: lines(page, "loss", "mean"), lambda found: len(found[0]) < len(whole))
    assert set(seen[0]) < set(whole)

    other = page.context.new_page()
    other.goto(page.url)
    assert so_many(other, "loss", "mean", 1) == seen
    assert lines(other, "loss", "band") == lines(page, "loss", "band")
    assert other.evaluate("document.querySelector('.plot').layout.yaxis.type") == "log"
    expect(other.get_by_label("Draw lr0.5-s0")).not_to_be_checked()

    other.get_by_role("link", name="lr0.5-s1").click()
    expect(other.locator("h1")).to_contain_text("lr0.5-s1")
    other.go_back()
    assert so_many(other, "loss", "mean", 1) == seen
    other.goto(page.url[:-9])  # cut short in a mail
    assert so_many(other, "loss", "mean", 1) == [whole]


def test_a_spike_in_a_million_points_shows_at_any_zoom(page, viewer):
    values = np.random.default_rng(0).random(1_000_000)
    values[[654_321, 123_457]] = 50, -50
    with run_named("long", "csv") as log:
        for step, value in enumerate(values.tolist()):
            log.log({"loss": value}, step)
    page.goto(address := viewer())
    (line,) = so_many(page, "loss", "run", 1)
    assert {(654_321, 50), (123_457, -50)} < set(line) and len(line) < 2000
    assert all(values[int(step)] == value for step, value in line)

    box = page.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 0.6 * box["width"], middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], middle, steps=5)
    page.mouse.up()
    (line,) = until(lambda: lines(page, "loss", "run"), lambda found: found[0][0][0] > 0)
    assert (654_321, 50) in line and 500 < len(line) < 2000
    assert line[0][0] == pytest.approx(600_000, rel=0.02)
    page.mouse.dblclick(box["x"] + 20, middle)
    until(lambda: lines(page, "loss", "run"), lambda found: found[0][0][0] == 0)

    page.goto(address + '#zoom={"loss":{"x":[654300,654340]}}')
    until(lambda: lines(page, "loss", "run"), [[(s, values[s]) for s in range(654_299, 654_342)]])


def drawn_by(command):
    """The lines of the figure that a real shell draws with that command."""
    spy = """
    #!{python}
    import json
    from composable_logs.cli import main
    from composable_logs.figures import page
    save = page.save
    def spy(figure, path):
        print(json.dumps([line.get_xydata().tolist() for line in figure.axes[0].lines]))
        save(figure, path)
    page.save = spy
    main()
    """
    support.write("bin/composable-logs", spy.format(python=sys.executable)).chmod(0o755)
    environment = {**os.environ, "PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", command], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert Path("plot.pdf").read_bytes().startswith(b"%PDF")
    return [[*map(tuple, line)] for line in json.loads(done.stdout)]


@pytest.mark.parametrize(
    ("view", "kind", "count", "word"),
    [
        ("", "mean", 2, "--keep-spikes"),
        ('filter=lr=0.5&smooth=0.8&zoom={"loss":{"x":[100,2500]}}', "mean", 1, "--where=lr=0.5"),
        ("by=seed&statistic=iqm&band=iqr&log=1", "mean", 3, "--by=seed"),
        ("each=1&on=lr0.1-s0&on=lr0.5-s2", "run", 2, "--only=lr0.5-s2"),
    ],
)
def test_a_charts_command_draws_the_same_curves(page, viewer, view, kind, count, word):
    make_sweep(steps=4000)
    page.goto(f"{viewer()}#{view}")
    seen = so_many(page, "loss", kind, count)
    assert word in (command := command_of(page, "loss")).split()
    assert drawn_by(command) == seen


def test_users_text_stays_text(page, viewer, cli):
    markup = "<img src=x onerror=alert(1)><a href='http://127.0.0.1:9/'>$(touch gone)</a>"
    metric = f"-{markup}\x1b`touch gone`"
    for number, value in enumerate([markup, "<b>b</b>"]):
        with run_named(f"run{number}", **{"<i>key</i>": value}) as log:
            log.log({metric: number, markup: markup, "t": cl.Table([[markup]], [markup])}, 1)
            log.log({metric: 2}, 2)
    cli("note", "logs/run0", markup)
    cli("tag", "logs/run0", "--add", markup)
    page.goto(address := viewer())
    expect(page.locator(".legend")).to_contain_text("<i>key</i>=<b>b</b>")
    page.get_by_role("button", name="command").click()
    command = page.locator("dialog pre").text_content()
    assert "\x1b" not in command and len(drawn_by(command)) == 2 and not Path("gone").exists()
    page.keyboard.press("Escape")
    for view, text in [
        ("tab=params", "<b>b</b>"),
        ("run=run0", markup),
        ("run=run0&versus=run1", markup),
    ]:
        page.goto(f"{address}#{view}")
        place = ".xtick" if "tab" in view else "dd, td"
        expect(page.locator(place).filter(has_text=text).first).to_be_visible()
        assert page.locator("img, b, i, a[href*=':9/'], svg a").count() == 0


def test_a_result_against_each_param(page, viewer):
    rates = [1e-4, 1e-2, 1e-3, 3e-4, 3e-2, 3e-3, 0.1]
    for number, (lr, net) in enumerate(zip([*rates, 1.0], ["cnn", "mlp"] * 4, strict=True)):
        with run_named(f"r{number}", lr=lr, net=net, seed=number % 3) as log:
            log.log({"a": 0, "val/score": math.nan if lr == 1 else number / 4}, 1)
    page.goto(viewer())
    page.get_by_role("button", name="Result by param").click()
    expect(page.get_by_text("for lack of a finite value: 1 run.")).to_be_visible()
    expect(page.get_by_label("Result", exact=True)).to_have_value("last:val/score")
    expect(page.locator('[data-param="lr"] .point')).to_have_count(7)
    plot = "document.querySelector('[data-param=lr] .plot')"
    x, y, scale = page.evaluate(f"[{plot}.data[0].x, {plot}.data[0].y, {plot}.layout.xaxis.type]")
    assert (x, y, scale) == (rates, [number / 4 for number in range(7)], "log")
    expect(page.locator('[data-param="net"] .xtick')).to_have_text(["cnn", "mlp"])
    page.locator('[data-param="lr"] .point').nth(2).hover(force=True)
    expect(page.locator('[data-param="lr"] .tooltip div')).to_have_text(["r2", "lr=0.001", "0.5"])
    page.locator('[data-param="lr"] .point').nth(2).click(force=True)
    expect(page.locator("h1")).to_contain_text("r2")


def test_a_folder_of_stock_tensorboard_runs(page, viewer):
    from torch.utils.tensorboard import SummaryWriter

    for algo in ("ppo", "sac"):
        for seed in range(2):
            with SummaryWriter(f"tb/{algo}/{seed}") as writer:
                for step in range(10):
                    writer.add_scalar(
                        "charts/return", len(algo) * step + seed + (algo == "sac"), step
                    )
                writer.add_image("frame", np.ones((3, 4, 6)), 3)
    before = support.snapshot("tb")
    page.goto(viewer("tb", "--pattern", "{algo}/{seed}"))
    means = so_many(page, "charts/return", "mean", 2)
    assert means == [[(step, 3 * step + rise) for step in range(10)] for rise in (0.5, 1.5)]
    assert drawn_by(command_of(page, "charts/return")) == means
    page.get_by_role("link", name="sac/1").click()
    wanted = support.tensorboard_points("tb/sac/1")["charts/return"]
    until(lambda: lines(page, "charts/return", "run"), [wanted])
    expect(page.get_by_role("img", name="frame")).to_have_js_property("naturalWidth", 6)
    assert support.snapshot("tb") == before


def test_a_damaged_run_is_named_and_stops_nothing(page, viewer):
    make_sweep()
    Path("logs/lr0.1-s0/run.json").write_text("{")
    (segment,) = support.segments(Path("logs/lr0.5-s0"))
    segment.write_bytes(segment.read_bytes()[:90])
    Path("logs/lr0.5-s0/jsonl/records.jsonl").unlink()
    page.goto(viewer())
    expect(page.locator(".banner")).to_contain_text("1 run cannot be read: lr0.1-s0")
    so_many(page, "loss", "mean", 2)
    expect(page.locator(".side")).to_contain_text("lr0.5-s0")


def test_a_narrow_dark_window_and_the_keyboard(page, viewer):
    make_sweep()
    page.set_viewport_size({"width": 380, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(address := viewer())
    page.locator("figure").first.scroll_into_view_if_needed()
    so_many(page, "loss", "mean", 2)
    inks = """() => [getComputedStyle(document.body).backgroundColor,
        document.querySelector(".plot").layout.font.color]"""
    dark = page.evaluate(inks)
    page.get_by_label("Switch light and dark").press("Enter")
    until(lambda: page.evaluate(inks), lambda light: not {*light} & {*dark})
    for _ in range(9):
        page.keyboard.press("Tab")
    expect(page.get_by_label("Draw lr0.1-s0")).to_be_focused()
    page.keyboard.press("Space")
    expect(page.locator(".summary")).to_have_text("6 runs, 5 selected")
    expect(page.get_by_label("Draw lr0.1-s0")).to_be_focused()
    for view in ("", "run=lr0.1-s0", "run=lr0.1-s0&versus=lr0.5-s1"):
        page.goto(f"{address}#{view}")
        expect(page.locator("figure").first).to_be_attached()
        assert page.evaluate("document.querySelector('main').scrollWidth") <= 380
