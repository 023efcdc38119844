import pytest
import support


@pytest.fixture
def train():
    """Each epoch of 20 steps logs `test/score` twice, and saves. `test/tail` comes after all."""

    def train(log, until, value=1.0, tail=False):
        def checkpoint(epoch, *_):
            return support.write(log.run_dir / f"weights/{epoch}.txt", f"{epoch} {value}")

        for epoch in range(log.restore_data()[0] + 1, until + 1):
            for step in (20 * epoch - 10, 20 * epoch):
                log.log_test_data({"score": value}, step)
            log.save_data(epoch, 20 * epoch, 0, checkpoint)
        if tail:
            log.log_test_data({"tail": value}, 20 * until + 5)
        return log.run_dir

    return train
