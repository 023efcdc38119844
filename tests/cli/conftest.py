import pytest
import support


@pytest.fixture
def make_run():
    def make(score, status="finished", metric="score", **params):
        log = support.manager("csv", params=params)
        log.log_test_data({metric: 0}, 10)
        log.log_test_data({metric: score}, 20)
        log.close(status)
        return log.run_dir

    return make
