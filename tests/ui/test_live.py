import base64
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import support
from playwright.sync_api import expect
from ui.pages import column, lines, make_sweep, run_named, so_many, until

import composable_logs as cl

pytestmark = pytest.mark.warm("basics")

JOB = """
with instantiate(cfg.logging) as log:
    _, step, _ = log.restore_data()
    for order in sys.stdin:  # a step to go on to, and the value to log
        if order == "save\\n":
            log.save_data(step // 10, step, 0)
            continue
        end, value = map(int, order.split())
        for step in range(step + 1, end + 1):
            log.log({"loss": value}, step)
"""


def launch():
    command = [sys.executable, "app.py", "logging.resume=true", "logging.flush_secs=0.1"]
    return subprocess.Popen([*command, "logger=[csv]"], stdin=subprocess.PIPE, text=True, bufsize=1)


def steps(first, last, value):
    return [(step, value) for step in range(first, last + 1)]


def test_a_job_is_followed_through_a_kill_and_a_resume(page, viewer):
    support.hydra_app(JOB)
    page.goto(viewer())
    expect(page.locator("h1")).to_have_text("No runs yet")

    def shows(points, status):
        until(lambda: lines(page, "loss", "run"), [points])
        expect(page.locator("main .status")).to_have_text(status)

    with launch() as job:
        job.stdin.write("300 1\nsave\n")
        shows(steps(1, 300, 1), "running")
        answers = []
        page.on("response", lambda r: answers.append(r) if r.url.endswith("/chart") else None)
        job.stdin.write("320 2\n")
        shows(steps(1, 300, 1) + steps(301, 320, 2), "running")
        sent = [base64.b64decode(t["more"]) for r in answers for t in r.json()["traces"]]
        assert len(b"".join(sent)) == 20 * 16  # only the new points came
        job.kill()
    shows(steps(1, 300, 1) + steps(301, 320, 2), "interrupted")

    with launch() as job:
        job.stdin.write("305 3\n")
        shows(steps(1, 300, 1) + steps(301, 305, 3), "running")
        until(lambda: column(page, "step"), ["305"])
        page.locator(".runs a").click()
        job.stdin.write("330 4\nsave\n")
    series = cl.load_sweep("logs").series("loss")
    assert len(series) == 330
    shows([*zip(series.step, series.value, strict=True)], "finished")
    for kind, places in {"checkpoint": [300, 330], "resume": [300]}.items():
        until(lambda kind=kind: [x for x, _ in (lines(page, "loss", kind) or [[]])[0]], places)
    expect(page.locator(".boxed").first).to_contain_text("resumed from epoch 30")


def test_a_new_seed_joins_its_group_and_the_others_stay_in_view(page, viewer, cli):
    make_sweep(rates=[0.1], seeds=range(2))
    page.goto(viewer())
    (before,) = so_many(page, "loss", "mean", 1)
    with run_named("late", lr=0.1, seed=2, depth=2) as log:
        for step in range(5):
            log.log({"loss": 9, "new": 1}, step)
        log.flush()
        assert [tail[-1][0] for tail in so_many(page, "loss", "tail", 2)] == [19, 19]
        (mean,) = lines(page, "loss", "mean")
        assert len(mean) == 5 and abs(mean[0][1] - (2 * before[0][1] + 9) / 3) < 1e-12
        expect(page.locator('[data-chart="new"]')).to_be_visible()
    cli("tag", "logs/late", "--add", "ignore")
    until(lambda: lines(page, "loss", "mean"), [before])


def test_the_page_outlives_its_server_and_a_run_that_is_replaced(page, viewer):
    def make(value):
        with run_named("only") as log:
            log.log({"loss": value}, 1)
            log.log({"loss": value}, 2)

    make(1)
    page.goto(address := viewer())
    until(lambda: lines(page, "loss", "run"), [steps(1, 2, 1)])
    Path("logs/only").rename("first")
    make(2)
    until(lambda: lines(page, "loss", "run"), [steps(1, 2, 2)])
    viewer.stop()
    expect(page.get_by_role("alert")).to_contain_text("The viewer does not answer.")
    Path("logs/only").rename("second")
    make(3)
    viewer(port=urlsplit(address).port)
    until(lambda: lines(page, "loss", "run"), [steps(1, 2, 3)])
    expect(page.get_by_role("alert")).to_have_count(0)
