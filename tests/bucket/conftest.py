import pytest
import s3
from bucket.cloud import Cloud


@pytest.fixture(scope="session")
def _s3_server():
    with s3.Server() as server:
        yield server


@pytest.fixture
def cloud(_s3_server, _own_directory, tmp_path, monkeypatch):
    from composable_logs.host import process

    with s3.Gateway(_s3_server) as gateway:
        for name, value in gateway.environment.items():
            monkeypatch.setenv(name, value)
        yield Cloud(gateway, tmp_path, monkeypatch)
        for run in process.open_runs():
            run.abandon()
