"""A real TensorBoard server on loopback, with each of its two loaders, on a resumed run."""

import json
import math
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import numpy as np
import pytest
import support
from services.servers import until

import composable_logs as cl


@contextmanager
def served(load_fast):
    """Yields a function that asks one of the server's plugins."""

    def get(path, body=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}data/plugin/{path}", data, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=60
        ) as answer:
            return json.load(answer)

    command = [sys.executable, "-m", "tensorboard.main", "--logdir=logs", "--host=127.0.0.1"]
    command += ["--port=0", f"--load_fast={load_fast}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as server:
        try:
            url = next(m[0] for x in server.stderr if (m := re.search(r"http://127\S+/", x)))
            yield get
        finally:
            os.killpg(server.pid, signal.SIGKILL)  # with its data server; SIGTERM can go unheeded


@pytest.mark.parametrize("load_fast", ["true", "false"])
def test_the_server_shows_everything_once(load_fast):
    for sign, last in ((1, 4), (-1, 6)):
        log = support.manager("tensorboard", resume=True, timestamp="none", params={"lr": 0.5})
        for step in range(log.restore_data()[1] + 1, last + 1):
            media = {"im": cl.Image(np.eye(4)), "h": cl.Histogram([1, 2]), "t": f"<b{step}"}
            log.log_train_data({"r": sign * step, **media}, step)
            if step == 2:
                log.save_data(1, step, 0)
        support.crash(log)

    with served(load_fast) as get:
        series, deadline = "run=run/tensorboard&tag=train/", time.monotonic() + 120
        while not get("text/tags") or len(get(f"text/text?{series}t")) < 6:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        scalars = [point[1:] for point in get(f"scalars/scalars?{series}r")]
        assert scalars == [[step, step if step <= 2 else -step] for step in range(1, 7)]
        assert [image["step"] for image in get(f"images/images?{series}im")] == [*range(1, 7)]
        assert len(get(f"histograms/histograms?{series}h")) == 6
        assert "&lt;b6" in get(f"text/text?{series}t")[-1]["text"]
        query = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9}
        (group,) = get("hparams/session_groups", query)["sessionGroups"]
        assert (group["hparams"], group["metricValues"][0]["value"]) == ({"lr": 0.5}, -6)


def test_every_column_of_the_hparams_tab_sorts():
    sweep = {
        "clip": [1.0, None, 0.5, math.nan, math.inf],
        "devices": [2, "auto", [0, 1], 1, True],
        "seed": [1, 2**60, 3, 2, 0],
        "warmup": ["linear", 10, None, 5, "cosine"],
    }
    support.write("logs/other/tensorboard/events.out.tfevents.1", "no events at all")
    for number in range(5):
        params = {name: values[number] for name, values in sweep.items()}
        with support.manager("tensorboard", params=params) as log:
            log.log({"x": number}, 0)
    with served("false") as get:
        query = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9}
        until(lambda: len(get("hparams/session_groups", query)["sessionGroups"]) == 5)
        columns = {}
        for info in get("hparams/experiment", {"experimentName": ""})["hparamInfos"]:
            order = {"colParams": [{"hparam": (name := info["name"]), "order": "ORDER_ASC"}]}
            groups = get("hparams/session_groups", query | order)["sessionGroups"]
            columns[name] = [group["hparams"][name] for group in groups if name in group["hparams"]]
    assert columns == {
        "clip": [0.5, 1],
        "devices": [1, 2],
        "devices (text)": ["[0, 1]", "auto"],
        "devices (bool)": [True],
        "seed": [0, 1, 2, 3],
        "seed (text)": [str(2**60)],
        "warmup": ["cosine", "linear"],
        "warmup (number)": [5, 10],
    }
