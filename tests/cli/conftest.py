from types import SimpleNamespace

import pytest
import support

from composable_logs.cli import main


@pytest.fixture
def cli(capsys):
    """Runs the command, and checks its exit code. A traceback would fail the test."""

    def run(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert stop.value.code == code, out + err
        return SimpleNamespace(out=out, err=err, lines=[line.split() for line in out.splitlines()])

    return run


@pytest.fixture
def make_run():
    def make(score, status="finished", metric="score", **params):
        log = support.manager("csv", params=params)
        log.log_test_data({metric: 0}, 10)
        log.log_test_data({metric: score}, 20)
        log.close(status)
        return log.run_dir

    return make
