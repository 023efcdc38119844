import json
import os
import shutil
import socket
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import support
from ui.pages import make_sweep, run_named

import composable_logs as cl

pytestmark = pytest.mark.warm("basics")


def fetch(address, path, question=None, method=None, **headers):
    connection = HTTPConnection(urlsplit(address).netloc, timeout=60)
    body = question if question is None or isinstance(question, bytes) else json.dumps(question)
    connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


@pytest.mark.warm(None)
def test_it_answers_only_on_loopback_and_to_its_own_page(viewer):
    make_sweep(seeds=[0])
    address = viewer()
    (process,) = (one for one in psutil.Process().children() if "ui" in one.cmdline())
    assert [one.laddr.ip for one in process.net_connections()] == ["127.0.0.1"]
    for host in ("localhost:9999", "127.0.0.1", "[::1]:6060"):  # as through a tunnel
        assert fetch(address, "/ask/runs", {}, Host=host, Origin=f"http://{host}")[0] == 200
    for host in ("lab.example", "localhost.lab.example", "127.0.0.1.lab.example:6060"):
        assert {fetch(address, path, Host=host)[0] for path in ("/", "/static/main.js")} == {403}
        assert fetch(address, "/ask/runs", {}, Host=host)[0] == 403
    for origin in ("http://lab.example", "null", "http://127.0.0.1:1"):
        assert fetch(address, "/ask/runs", {}, Origin=origin)[0] == 403
    assert {fetch(address, "/", method=method)[0] for method in ("PUT", "DELETE")} == {405}


def test_nothing_outside_the_roots_is_served_and_nothing_is_written(viewer):
    for name in ("inside", "linked", "segments"):
        with run_named(name, marker="PRIVATE" if name == "linked" else "") as log:
            log.log({"loss": 1, "picture": cl.Image(np.eye(5))}, 1)
            log.log({"words": "PRIVATE" if name == "segments" else ""}, 1)
    private = support.write("private/notes.csv", "step,PRIVATE\n1,2\n")
    for moved in ("linked", "segments/journal"):
        os.symlink(shutil.move(f"logs/{moved}", private.parent), f"logs/{moved}")
    Path("logs/other").mkdir()
    os.symlink(private, Path("logs/other/progress.csv"))
    for file in Path("logs/inside").glob("provenance/*"):
        file.unlink()
        file.symlink_to(private)
    before = {path: path.lstat().st_mtime_ns for path in Path().rglob("*")}

    address = viewer()
    answers = [fetch(address, "/ask/runs", {}), fetch(address, "/ask/metrics", {})]
    assert dict(json.loads(answers[0][1])["damaged"]).keys() == {"linked", "other"}
    for run in ("inside", "linked", "segments", "../private/linked", str(private)):
        answers += [
            fetch(address, "/ask/run", {"run": run}),
            fetch(address, "/ask/code", {"run": run, "attempt": 1}),
            fetch(address, "/ask/medium", {"run": run, "name": "words"}),
        ]
    for path in ("/static/../server.py", "/static/..%2Fserver.py", f"/static/{private}", "/logs"):
        assert fetch(address, path)[0] == 404
    assert fetch(address, "/ask/medium", {"run": "inside", "name": "picture"})[0] == 200
    assert {status for status, _ in answers} == {200, 400}
    assert not [text for _, text in answers if "PRIVATE" in text]
    assert {path: path.lstat().st_mtime_ns for path in Path().rglob("*")} == before
    assert "PRIVATE" in fetch(viewer("logs", "private"), "/ask/runs", {})[1]


def test_a_bad_question_is_told_why(viewer):
    make_sweep(seeds=[0])
    address = viewer()
    for topic, question, words in [
        ("chart", {}, "has no metric"),
        ("chart", {"metric": "loss", "band": "wide"}, "band must be"),
        ("chart", {"metric": "loss", "smooth": 2.5}, "not 2.5"),
        ("chart", {"metric": "loss", "window": [2, 1]}, "the lower first"),
        ("groups", {"by": ["rate"]}, "rate"),
        ("run", {"run": "other"}, "no run other"),
        ("runs", b"[", "Expecting value"),
        ("delete", {}, "no topic delete"),
    ]:
        status, text = fetch(address, f"/ask/{topic}", question)
        assert status == 400 and words in json.loads(text)["error"]


def test_a_port_that_is_taken(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in cli("ui", "--port", port, code=1).err
