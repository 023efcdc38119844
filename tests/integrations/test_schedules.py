"""A fork whose scheduler is built with other settings, against one that had them from the start."""

import pytest
import support
import torch
from torch.optim import lr_scheduler as schedules

import composable_logs as cl
from composable_logs.integrations.torch import Checkpointer

pytestmark = [
    pytest.mark.filterwarnings("error::composable_logs.LoggingWarning"),
    pytest.mark.filterwarnings("ignore:The epoch parameter"),
]


def warmed_up(optimizer, lr, length):
    parts = [
        schedules.LinearLR(optimizer, 0.1, total_iters=3),
        schedules.CosineAnnealingLR(optimizer, length, eta_min=0.01),
    ]
    return schedules.SequentialLR(optimizer, parts, [3])


SCHEDULES = {
    "cosine": lambda optimizer, lr, length: schedules.CosineAnnealingLR(optimizer, length, 0.01),
    "cyclic": lambda optimizer, lr, length: schedules.CyclicLR(optimizer, lr, 4 * lr, length // 4),
    "one cycle": lambda optimizer, lr, length: schedules.OneCycleLR(optimizer, lr, length),
    "steps": lambda optimizer, lr, length: schedules.MultiStepLR(optimizer, [2, length // 2]),
    "warmed up": warmed_up,
}


def build(kind, lr, length):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr, momentum=0.9)
    return {"optimizer": optimizer, "schedule": SCHEDULES[kind](optimizer, lr, length)}


def rates(objects, steps):
    found = []
    for _ in range(steps):
        found.append(objects["optimizer"].param_groups[0]["lr"])
        assert objects["schedule"].get_last_lr() == found[-1:]
        objects["optimizer"].step()
        objects["schedule"].step()
    return found


def parent(objects, steps):
    with support.manager("csv") as log:
        checkpoints = Checkpointer(log, objects)
        rates(objects, steps)
        checkpoints.save(1, 0, 0)
    return log.run_dir


def fork(run, objects, **options):
    with support.manager("csv", fork_from=run) as log:
        Checkpointer(log, objects).restore(**options)
    return rates(objects, 10)


@pytest.mark.parametrize("kind", SCHEDULES)
@pytest.mark.parametrize("saved_at", [1, 6])
@pytest.mark.parametrize(("lr", "length"), [(0.2, 20), (1.0, 28), (0.2, 28)])
def test_kept_settings_give_the_rates_of_a_training_that_began_with_them(
    kind, saved_at, lr, length
):
    run = parent(build(kind, 1.0, 20), saved_at)
    expected = rates(build(kind, lr, length), saved_at + 10)[saved_at:]
    assert fork(run, build(kind, lr, length), keep_settings=True) == pytest.approx(expected)


def test_a_schedulers_setting_that_the_checkpoint_replaces_is_named():
    run, old = parent(build("cosine", 1.0, 20), 6), rates(build("cosine", 1.0, 20), 16)[6:]
    with pytest.warns(cl.LoggingWarning, match="CosineAnnealingLR was built with T_max=28, .* 20"):
        assert fork(run, build("cosine", 1.0, 28)) == old
    assert fork(run, build("cosine", 1.0, 20)) == old


def test_a_rate_that_the_loop_has_moved_keeps_its_proportion():
    with support.manager("csv") as log:
        checkpoints = Checkpointer(log, objects := build("steps", 1.0, 100))
        rates(objects, 4)
        objects["optimizer"].param_groups[0]["lr"] /= 2
        checkpoints.save(1, 0, 0)
    assert fork(log.run_dir, build("steps", 0.2, 100), keep_settings=True)[0] == pytest.approx(0.01)
