import os
from types import SimpleNamespace

import pytest
import s3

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
)
os.environ.pop("MLFLOW_TRACKING_URI", None)
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(s3.environment("http://127.0.0.1:9"))  # the port that discards
pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    """Each test runs in an empty directory, and leaves no run open."""
    from composable_logs.host import process

    monkeypatch.chdir(tmp_path)
    yield
    for run in process.open_runs():
        run.close("interrupted")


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
