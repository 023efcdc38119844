"""A backend that is away for hours."""

import pytest

import composable_logs as cl


class Away(cl.Backend):
    batch_size = 8
    is_back = False

    def __init__(self):
        super().__init__()
        self.steps, self.refusals = [], 0

    def append(self, records):
        if not self.is_back:
            self.refusals += 1
            raise OSError("no route")
        self.steps += [record.step for record in records]


def test_it_catches_up_after_any_number_of_failures():
    with pytest.warns(cl.LoggingWarning, match="no route"):
        log = cl.LoggerManager({"csv": cl.CsvLogger(), "away": (away := Away())})
        log.log({"x": 1.0}, 0)
        while away.refusals < 1100:  # a float cannot hold 2 ** 1024
            log.flush()
    away.is_back = True
    log.close()
    assert away.steps == [0]
