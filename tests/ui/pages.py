"""Making runs for the viewer, and reading what its page has drawn."""

import time

import numpy as np
import pytest
import support

_DRAWN = """([selector, kind]) => {
    const card = [...document.querySelectorAll("figure")].find((one) => one.matches(selector));
    if (!card || card.ariaBusy === "true") return null;
    const data = card.querySelector(".plot").data;
    const spelled = (values) => [...values].map((value) => (value === null ? null : `${value}`));
    return data?.filter((one) => one.name === kind).map(({ x, y }) => [spelled(x), spelled(y)]);
}"""


def make_sweep(rates=(0.1, 0.5), seeds=range(3), steps=20):
    """`loss` falls with the rate, and is noisy."""
    for lr in rates:
        for seed in seeds:
            noise = np.random.default_rng([seed, int(lr * 1000)]).random(steps)
            with run_named(f"lr{lr}-s{seed}", lr=lr, seed=seed, depth=2) as log:
                for step in range(steps):
                    log.log({"loss": 1 / (1 + lr * step) + noise[step] / 10}, step)
                log.log({"score": lr + seed / 100}, steps, scope="test")


def run_named(name, kind="jsonl", options=None, **params):
    return support.manager(kind, run_name=name, timestamp="none", params=params, **options or {})


def lines(page, metric, kind):
    """Each line of a kind that Plotly holds, as (x, y) pairs; None while the chart waits."""
    if (found := page.evaluate(_DRAWN, [f'[data-chart="{metric}"]', kind])) is None:
        return None
    every = []
    for x, y in found:
        every.append([])
        for pair in zip(x, y, strict=True):
            every.append([]) if pair[0] is None else every[-1].append(tuple(map(float, pair)))
    return [line for line in every if line]


def until(look, wanted=bool, seconds=60):
    """What `look` gives, once that passes the test `wanted` or equals it."""
    deadline = time.monotonic() + seconds
    while not (
        wanted(found) if (found := look()) is not None and callable(wanted) else found == wanted
    ):
        if time.monotonic() > deadline:
            pytest.fail(f"wanted {wanted!r:.2000}, and last saw {found!r:.2000}")
        time.sleep(0.05)
    return found


def so_many(page, metric, kind, count):
    return until(lambda: lines(page, metric, kind), lambda found: len(found) == count)


def column(page, name):
    return page.locator(f'.runs td[data-column="{name}"]').all_inner_texts()


def command_of(page, metric):
    page.locator(f'[data-chart="{metric}"]').get_by_role("button", name="command").click()
    command = page.locator("dialog pre").text_content()
    page.keyboard.press("Escape")
    return command
