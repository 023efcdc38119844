"""A name that ends in a number is a name of its own, unless the number came from a clash."""

from pathlib import Path

from support import manager, points

from composable_logs.integrations.tensorboard import SummaryWriter


def launch(name, *, resume):
    with manager("csv", run_name=name, resume=resume) as log:
        log.save_data(log.restore_data()[0] + 1, 0, 0)
    return log.run_dir.name


def test_a_run_is_resumed_and_not_a_newer_one_whose_name_adds_a_number():
    launch("fold", resume=False)
    launch("fold_2", resume=False)
    assert launch("fold", resume=True) == "fold"


def test_a_run_that_got_its_number_from_a_clash_has_the_name_that_it_asked_for():
    assert [launch("fold", resume=False) for _ in range(2)] == ["fold", "fold_2"]
    assert launch("fold", resume=True) == "fold_2"


def test_a_writer_stays_out_of_a_directory_whose_name_adds_a_number():
    for name, value in (("fold_2", 2), ("fold", 1)):
        with SummaryWriter(f"runs/{name}", resume=True) as writer:
            writer.add_scalar("x", value, 0)
        assert Path(writer.log_dir).name == name
    assert points("runs/fold_2") == {"x": [(0, 2)]}
