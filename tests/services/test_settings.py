"""Settings, names and credentials."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import support
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

import composable_logs as cl
from composable_logs.cli.sync import sync
from composable_logs.services import tracking_uri
from composable_logs.services.client import legal


def test_building_a_logger_writes_nothing_and_imports_no_client():
    script = """
import sys
import composable_logs as cl
cl.MlflowLogger("out"), cl.WandbLogger("out")
print(sorted({"mlflow", "wandb"} & sys.modules.keys()))
"""
    assert support.python("-c", script).stdout.strip() == "[]"
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("logger.mlflow.close_timeout=-1", "logger.mlflow.close_timeout must be a number"),
        ("+logger.mlflow.tracking_url=x", "Did you mean logger.mlflow.tracking_uri"),
        ("logger.wandb.mode=ofline", "logger.wandb.mode must be one of online, offline"),
        ("logger.wandb.tags=one", "logger.wandb.tags must be a list"),
        (f"logger.wandb.tags=[{'t' * 65}]", "logger.wandb.tags has 'ttt"),
        ("logger.wandb.project=a/b", "logger.wandb.project is 'a/b'"),
    ],
)
def test_a_wrong_setting_is_named(override, message):
    with pytest.raises(cl.ConfigError, match=message):
        cl.compose_logger("logger=[mlflow,wandb]", override)
    assert not Path("logs").exists()


def test_a_wrong_keyword_is_named():
    with pytest.raises(cl.ConfigError, match=r"logger\.mlflow\.tags must be a mapping"):
        cl.MlflowLogger(tags=["a"])


def test_sync_refuses_what_is_not_a_directory():
    with pytest.raises(cl.LoggingError, match="nowhere is not a directory"):
        sync(Path("nowhere"))


def test_mlflow_takes_every_mapped_name_and_no_two_are_alike():
    from mlflow.utils.validation import _validate_metric

    names = st.text("a_./@ \n損", max_size=5) | st.text(min_size=245, max_size=260)

    @settings(deadline=None, database=None, derandomize=True)
    @given(st.sets(names, max_size=20))
    def check(given_names):
        mapped = set(map(legal, given_names))
        assert len(mapped) == len(given_names)
        for name in mapped:
            _validate_metric(name, 0.0, 0, 0)

    check()


@pytest.mark.parametrize(
    ("uri", "written"),
    [
        ("https://me:dummy@host:5000/x", "https://host:5000/x"),
        ("https://dummy@host", "https://host"),
        ("postgresql+psycopg://me:dummy@a/b@db/ml", "postgresql+psycopg://me@db/ml"),
        ("mysql://me@db/ml?password=dummy&charset=utf8", "mysql://me@db/ml?charset=utf8"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Ddummy", "mssql+pyodbc:///"),
        ("sqlite:////data/me@lab/ml.db", "sqlite:////data/me@lab/ml.db"),
        ("databricks://profile", "databricks://profile"),
    ],
)
def test_a_uri_is_written_without_credentials_and_the_environment_restores_them(
    uri, written, monkeypatch
):
    assert tracking_uri.split(uri)[0] == written
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert tracking_uri.restored(written) == uri
    assert tracking_uri.restored("http://other") == "http://other"


@pytest.mark.warm("services")
def test_credentials_reach_the_server_and_nothing_of_ours(monkeypatch, capsys):
    logins = []

    class Refuser(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(base64.b64decode(self.headers.get("Authorization", "")[6:]).decode())
            self.send_response(401)
            self.end_headers()
            self.wfile.write(f"we do not know {logins[-1]}".encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uri = f"logger.mlflow.tracking_uri='http://me:dummy-one@127.0.0.1:{server.server_port}'"
        with (
            pytest.warns(cl.LoggingWarning, match=r"still lacks 1 record .* know me:\*\*\*"),
            cl.compose_logger("logger=[mlflow]", uri, "logger.mlflow.close_timeout=800") as log,
        ):
            log.log({"x": 1}, 0)
        assert logins[-1] == "me:dummy-one"
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "me")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "dummy-two")
        with pytest.raises(typer.Exit):
            sync(log.run_dir)
        server.shutdown()
    assert logins[-1] == "me:dummy-two"
    assert "know me:***" in capsys.readouterr().err
    for path in Path("logs").rglob("*"):
        assert "dummy" not in str(path)
        assert path.is_dir() or b"dummy" not in path.read_bytes(), path
