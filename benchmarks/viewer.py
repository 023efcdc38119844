"""The viewer on a large sweep, in a real browser, and TensorBoard on the same runs."""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.common import NAMES, spread, table, verdict
from composable_logs import LoggerManager, TensorboardLogger

SEEDS = 10
TAG = NAMES[0]
PATIENCE = 1200
#: The lines that the first chart has, once it is up to date.
LINES = """kind => {
    const card = document.querySelector("figure:not([aria-busy=true])");
    const own = card?.querySelector(".plot").data?.filter((one) => one.name === kind) ?? [];
    return own.flatMap((one) => one.x).filter((x) => x === null).length;
}"""
#: Clicks a button, and gives the seconds until the frame after the first chart has those lines.
CLICK = f"""async ([name, kind, count]) => {{
    const start = performance.now();
    document.querySelector(`button[name=${{name}}]`).click();
    do await new Promise(requestAnimationFrame); while (({LINES})(kind) !== count);
    await new Promise(requestAnimationFrame);
    return (performance.now() - start) / 1000;
}}"""
LAST_STEP = """step => document.querySelector(".plot").data.some((one) => one.x.includes(step))"""

ask = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def open_run(root, number):
    params = {"lr": (1 + number // SEEDS) / 1000, "seed": number % SEEDS}
    options = {"root_dir": root, "timestamp_format": str(number), "record_code": False}
    return LoggerManager({"tensorboard": TensorboardLogger()}, params=params, **options)


def write_runs(root, runs, records):
    for number in range(runs):
        trend = 1 / (1 + np.arange(records)[:, None] * (1 + number // SEEDS) / records)
        rows = trend + np.random.default_rng(number).random((records, len(NAMES))) / 10
        with open_run(root, number) as log:
            for step, row in enumerate(rows.tolist()):
                log.log(dict(zip(NAMES, row, strict=True)), step)


@contextmanager
def server(*arguments):
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    process = psutil.Popen([sys.executable, "-m", *map(str, arguments)], **quiet)
    try:
        yield process
    finally:
        for one in (*process.children(recursive=True), process):
            one.kill()
        process.wait()


def peak_megabytes(process):
    """With its children. It is the peak on Linux, and elsewhere what they have now."""
    total = 0
    for one in (process, *process.children(recursive=True)):
        status = Path(f"/proc/{one.pid}/status")
        peak = status.exists() and int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
        total += peak or one.memory_info().rss
    return total / 1e6


def ours(browser, root, runs, records):
    found, groups, launched = {}, runs // SEEDS, time.perf_counter()
    with server("composable_logs.cli", "ui", root, "--port", 0) as process:
        address = process.stdout.readline().strip()
        start_up = time.perf_counter() - launched
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(1000 * PATIENCE)

        def wait(script, argument=None):
            page.wait_for_function(script, arg=argument, polling=20)

        def drawn():
            wait(f"count => ({LINES})('mean') === count", groups)

        start = time.perf_counter()
        page.goto(f"{address}#search={TAG}", wait_until="commit")
        wait("() => document.querySelector('.runs td')")
        found["table"] = time.perf_counter() - start
        drawn()
        found["chart"] = time.perf_counter() - start
        found["whole"] = found["chart"] + start_up
        found["singly"] = page.evaluate(CLICK, ["each", "run", runs])
        found["again"] = page.evaluate(CLICK, ["means", "mean", groups])
        start = time.perf_counter()
        page.get_by_label("Search metrics").fill(NAMES[1])
        drawn()
        found["another"] = time.perf_counter() - start
        for name in NAMES[2:]:
            page.get_by_label("Search metrics").fill(name)
            drawn()
        with open_run(root, runs) as log:
            delays = []
            for step in range(records, records + 6):
                log.log(dict.fromkeys(NAMES, 1.0), step)
                log.flush()
                start = time.perf_counter()
                wait(LAST_STEP, step)
                delays.append(time.perf_counter() - start)
                time.sleep(step % 3 / 5)
        found["new run"], found["new point"] = delays[0], max(delays[1:])
        found["memory"] = peak_megabytes(process)
        page.close()
    shutil.rmtree(log.run_dir)
    return found


def served(root, runs):
    """With no browser, as TensorBoard is timed: from the start until the answer has been read."""
    start = time.perf_counter()
    with server("composable_logs.cli", "ui", root, "--port", 0) as process:
        question = json.dumps({"metric": TAG, "each": True}).encode()
        answer = json.load(ask(process.stdout.readline().strip() + "ask/chart", question))
        assert len(answer["traces"]) == runs
        return time.perf_counter() - start


def tensorboard(root, runs, records):
    """From its start until one request gives the tag of every run, up to the last step."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    base = f"http://127.0.0.1:{port}/data/plugin"
    start = time.perf_counter()
    options = "--logdir", root, "--host", "127.0.0.1", "--port", port
    with server("tensorboard.main", *options) as process:
        while time.perf_counter() - start < PATIENCE:
            with suppress(OSError):
                names = list(json.load(ask(f"{base}/scalars/tags", timeout=PATIENCE)))
                if len(names) == runs:
                    form = urlencode({"tag": TAG, "runs": names}, doseq=True).encode()
                    found = json.load(ask(f"{base}/scalars/scalars_multirun", form, PATIENCE))
                    if sum(points[-1][1] == records - 1 for points in found.values()) == runs:
                        return time.perf_counter() - start, peak_megabytes(process)
            time.sleep(0.5)
    raise SystemExit(f"TensorBoard has not served all runs after {PATIENCE} s")


def main(runs=1000, records=10_000, keep=None):
    os.environ["NO_GCE_CHECK"] = "true"
    flags = ["--disable-background-networking", "--no-proxy-server"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        if not (root := Path(keep or scratch, "runs")).exists():
            write_runs(root, runs, records)
        program = shutil.which("chromium") or shutil.which("google-chrome")
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        rounds = [ours(browser, root, runs, records) for _ in range(3)]
        browser.close()

        def row(title, key, aim=None):
            values = [found[key] for found in rounds]
            met = aim and f"{aim:,}: {verdict(np.median(values), aim, at_most=True)}"
            return title, spread(values), met or ""

        rows = [
            row("the table, after the first request", "table", 2),
            row(f"a chart of all runs, in {runs // SEEDS} means, after that request", "chart", 5),
            row("the same chart again, after another view", "again", 0.3),
            row("that metric's single runs", "singly"),
            row("a chart of another metric", "another"),
            row("a new run's first point, after it is flushed", "new run", 2),
            row("a new point, the slowest of five", "new point", 2),
            row("the server's peak MB, after all ten metrics", "memory", 1000),
        ]
        table([f"{runs:,} runs of {records:,} records", "Seconds", "Aim, at most"], rows)
        as_json = [served(root, runs) for _ in range(3)]
        seconds, megabytes = tensorboard(root, runs, records)

    def against(title, values):
        times = seconds / np.median(values)
        return title, spread(values), f"{times:.1f}", f"10: {verdict(times, 10)}"

    rows = [
        against("ours, served as JSON", as_json),
        against("ours, drawn in the browser", [found["whole"] for found in rounds]),
        (f"TensorBoard, served as JSON, in {megabytes:,.0f} MB", f"{seconds:.0f}", 1, ""),
    ]
    table(
        ["From the server's start to one metric of all runs", "Seconds", "Times as fast", "Aim"],
        rows,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="each takes 3.5 MB of disk")
    parser.add_argument("--records", type=int, default=10_000)
    parser.add_argument("--keep", help="a folder in which the runs stay for the next time")
    main(**vars(parser.parse_args()))
