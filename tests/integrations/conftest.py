import contextlib

import pytest
import support


class Killed(BaseException):
    pass


class Killer:
    """Ends a training in this process as `kill -9` would: nothing is written afterwards."""

    def __call__(self, log, *, flush=True):
        support.crash(log, flush=flush)
        raise Killed

    @contextlib.contextmanager
    def expected(self):
        with pytest.raises(Killed):
            yield


@pytest.fixture
def kill():
    return Killer()


@pytest.fixture
def steps():
    """`{series: [step, ...]}` of the points of a run."""
    return lambda points: {name: [step for step, _ in held] for name, held in points.items()}
