import compileall
import gc
import os
import subprocess
from types import SimpleNamespace

import pytest
import s3
from services.servers import MlflowServer

# Set before any library is imported, and inherited by every process that a test starts.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="true",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    MPLBACKEND="Agg",
    OMP_NUM_THREADS="1",
    NUMBA_DISABLE_JIT="1",  # each process would compile tianshou's few loops for ten seconds
)
os.environ.pop("MLFLOW_TRACKING_URI", None)
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(s3.environment("http://127.0.0.1:9"))  # the port that discards
pytest.register_assert_rewrite("support")

import warm  # noqa: E402  (it notes the environment as it is now)


def pytest_configure(config):
    """Where PYTHONDONTWRITEBYTECODE is set, each process would compile the source again."""
    if not hasattr(config, "workerinput"):
        for package in ("composable_logs", "hydra_plugins"):
            compileall.compile_dir(config.rootpath / package, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The trainers' modules are a million objects that stay, so the collector may pass them by."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    """The longest first. Then those that fork the trainers, so that one worker imports them."""

    def place(item):
        kind = item.get_closest_marker("warm", pytest.mark.warm(None)).args[0]
        return not item.get_closest_marker("early"), kind != "trainers"

    items.sort(key=place)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """A test that allows no warning must not fail for a file that an earlier one left open."""
    if any("error" in mark.args for mark in item.iter_markers("filterwarnings")):
        gc.collect()
    return (yield)


@pytest.fixture(autouse=True)
def _warm_starts(request, monkeypatch):
    if (mark := request.node.get_closest_marker("warm")) and mark.args[0]:
        start = warm.starter(*mark.args, **mark.kwargs)
        monkeypatch.setattr(subprocess.Popen, "_execute_child", start)


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    """Each test runs in an empty directory, and leaves no run open."""
    from composable_logs.host import process

    monkeypatch.chdir(tmp_path)
    yield
    for run in process.open_runs():
        run.close("interrupted")


@pytest.fixture
def no_waiting_for_the_disk(monkeypatch):
    """For a test that opens hundreds of runs. A sync still fails on a file that is closed."""
    monkeypatch.setattr(os, "fsync", os.fstat)


@pytest.fixture(scope="session")
def _mlflow_server(tmp_path_factory):
    server = MlflowServer(tmp_path_factory.mktemp("mlflow"))
    yield server
    server.stop()


@pytest.fixture
def server(_mlflow_server):
    """MLflow's. It is started again if a test has stopped it."""
    _mlflow_server.start()
    return _mlflow_server


@pytest.fixture
def cli(capsys):
    """Runs the command, and checks its exit code. A traceback would fail the test."""
    from composable_logs.cli import main

    def run(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert stop.value.code == code, out + err
        return SimpleNamespace(out=out, err=err, lines=[line.split() for line in out.splitlines()])

    return run
