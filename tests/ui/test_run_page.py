import subprocess
from pathlib import Path

import numpy as np
import pytest
import support
from playwright.sync_api import expect
from ui.pages import lines, run_named, so_many, until

import composable_logs as cl

pytestmark = pytest.mark.warm("basics")


def part(page, title):
    return page.locator("section.part").filter(
        has=page.get_by_role("heading", name=title, exact=True)
    )


def test_a_failed_run_with_its_code_and_its_fork(page, viewer):
    body = """
    with instantiate(cfg.logging) as log:
        done, _, _ = log.restore_data()
        for epoch in range(done + 1, 5):
            log.log({"loss": cfg.lr / epoch}, 10 * epoch)
            log.save_data(epoch, 10 * epoch, 0)
        assert cfg.lr < 1, "it <diverged>"
    """
    app = support.hydra_app(body, "lr: 1\nwidth: 8\nlogging: {timestamp: none}")
    git = "git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm t"
    subprocess.run(git, shell=True, check=True)
    app.write_text(app.read_text() + "# not committed\n")
    support.python(app, "logging.run_name=first", check=False)
    fork = "logging.fork_from=logs/first", "logging.resume_epoch=2", "logging.run_name=second"
    support.python(app, "lr=0.5", *fork)

    page.goto(viewer() + "#run=first")
    expect(page.locator(".failure summary")).to_contain_text("AssertionError: it <diverged>")
    expect(page.locator(".failure pre")).to_be_visible()
    expect(page.locator(".failure pre")).to_contain_text("assert cfg.lr < 1")
    page.get_by_text("Uncommitted changes", exact=True).click()
    expect(page.locator(".added").last).to_have_text("+# not committed")
    assert [x for x, _ in so_many(page, "loss", "checkpoint", 1)[0]] == [10, 20, 30, 40]
    part(page, "Run").get_by_role("link", name="second").click()
    assert [x for x, _ in so_many(page, "loss", "fork", 1)[0]] == [20]
    expect(part(page, "Run").get_by_role("link", name="first")).to_be_visible()

    page.get_by_label("Compare with").select_option("first")
    differing = ["lr", "0.5", "1", "forked_at_epoch", "2", "(not set)"]
    expect(part(page, "Params").locator("td")).to_have_text(differing)
    ends = sorted(line[-1] for line in so_many(page, "loss", "run", 2))
    assert ends == [(40, 0.125), (40, 0.25)]


def test_media_have_a_slider_and_follow_the_newest(page, viewer):
    def media(size):
        return {
            "picture": cl.Image(np.ones((5, size))),
            "clip": cl.Video(np.random.rand(3, 5, size, 3)),
            "sound": cl.Audio(np.zeros(800 * size), 8000),
            "rows": cl.Table({"size": [size], "word": ["<b>"]}),
            "spread": cl.Histogram([0] * size + [1], 2),
            "words": f"*{size}*",
        }

    def shows(size):
        for name in ("picture", "clip"):
            expect(page.get_by_role("img", name=name)).to_have_js_property("naturalWidth", size)
        expect(page.locator("audio")).to_have_js_property("duration", size / 10)
        expect(page.locator('[data-medium="rows"] td')).to_have_text([str(size), "<b>"])
        expect(page.locator('[data-medium="words"] pre')).to_have_text(f"*{size}*")
        counts = "document.querySelector('[data-medium=spread] .plot')?.data?.[0].y"
        until(lambda: page.evaluate(counts), [size, 1])

    with run_named("r") as log:
        for size in (5, 10):
            log.log(media(size), 100 * size)
        log.flush()
        page.goto(viewer() + "#run=r")
        shows(10)
        log.log(media(20), 2000)
        log.flush()
        shows(20)
    for slider in page.locator("[data-medium] input").all():
        slider.press("Home")
    page.reload()
    shows(5)
    expect(page.locator('[data-medium="clip"] header')).to_contain_text("step 500")


def test_system_metrics_are_drawn_with_their_limit(page, viewer):
    with run_named("r", options={"system_secs": 0.1}) as log:
        until(lambda: list(Path(log.run_dir, "journal").glob("system/*")))
    samples = cl.load_run(log.run_dir).system.groupby(["name", "step"]).value.mean()
    page.goto(viewer() + "#run=r")
    (line,) = until(lambda: lines(page, "system memory_gib", "rank"))
    assert dict(line) == pytest.approx(samples["memory_gib"].to_dict())
    caption = page.locator("[data-chart$=memory_gib] figcaption").inner_text()
    limit = float(caption.partition("the limit is ")[2])
    assert limit == pytest.approx(samples["memory_limit_gib"].iloc[-1], rel=1e-4)


def test_an_address_of_a_run_that_is_gone(page, viewer):
    run_named("r").close()
    page.goto(viewer() + "#run=other")
    expect(page.locator("h1")).to_have_text("No such run")
    page.get_by_role("link", name="See all runs").click()
    expect(page.get_by_text("These runs have logged no numbers yet.")).to_be_visible()
