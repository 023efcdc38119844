import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import support
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import ProjectConfiguration
from s3 import free_port

import composable_logs as cl
from composable_logs.integrations.accelerate import AccelerateTracker
from composable_logs.integrations.torch import Checkpointer

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")


@pytest.fixture(autouse=True)
def _leave_accelerate_as_it_was():
    AcceleratorState._reset_state(True)
    yield
    AcceleratorState._reset_state(True)


class Loop:
    """Twelve steps with a checkpoint at every fourth. Each record's value is the attempt."""

    def __init__(self, log, attempt=1, *, lr=0.1, also=(), **project):
        self.log, self.attempt, self.step, self.while_saving = log, attempt, 0, None
        self.tracker = AccelerateTracker(log)
        project = ProjectConfiguration(log.run_dir, "stock", **project)
        self.accelerator = Accelerator(
            cpu=True, log_with=[self.tracker, *also], project_config=project
        )
        self.tracker.attach(self.accelerator)
        self.accelerator.init_trackers("project", config={"width": 1, "hub_token": "dummy-token"})
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr)
        self.model, self.optimizer = self.accelerator.prepare(model, optimizer)
        self.accelerator.register_for_checkpointing(self)

    def state_dict(self):
        if self.while_saving:  # accelerate saves registered objects last
            self.while_saving(self.step)
        return {"step": self.step}

    def load_state_dict(self, state):
        self.step = state["step"]

    def folder(self, step):
        return self.log.run_dir / f"step_{step}"

    def load(self, folder=None):
        self.accelerator.load_state(folder)
        return self

    def train(self, until=12, order="backward log save", *, stepless=False):
        accelerator = self.accelerator
        while self.step < until:
            self.step += 1
            for action in order.split():
                if action == "backward":
                    accelerator.backward(self.model(torch.ones(1)).sum())
                elif action == "bare":
                    self.model(torch.ones(1)).sum().backward()
                elif action == "log":
                    accelerator.log({"a": self.attempt}, None if stepless else self.step)
                elif action == "epoch" and self.step % 2 == 0:
                    accelerator.log({"by_epoch": self.attempt}, self.step // 2)
                elif action == "save" and self.step % 4 == 0:
                    accelerator.save_state(self.folder(self.step))
        return self


def manager(**options):
    return support.manager("csv", "tensorboard", **options)


def killed_at(step, *arguments, project=None, **options):
    loop = Loop(manager(), **project or {}).train(step, *arguments, **options)
    support.crash(loop.log)
    return loop


def finished(until=12):
    with manager() as log:
        Loop(log).train(until).accelerator.end_training()
    return log


def attempts(*counts, first=1):
    """The points of a series that has so many steps from each attempt."""
    values = [attempt for attempt, count in enumerate(counts, 1) for _ in range(count)]
    return list(enumerate(values, first))


def assert_holds(log, **series):
    support.assert_everywhere(log.run_dir, series, ["csv", "tensorboard"])


def test_it_gives_the_series_of_accelerates_own_tracker():
    with support.manager("tensorboard") as log:
        accelerator = Loop(log, also=["tensorboard"]).train().accelerator
        accelerator.log({"test/loss": torch.tensor(0.25), "note": "hello"}, step=12)
        for tracker in accelerator.trackers:
            tracker.log_images({"samples": torch.rand(2, 3, 4, 4)}, step=12)
            tracker.tracker.add_scalar("direct", 7, 12)
        accelerator.end_training()
        assert cl.load_run(log.run_dir).status == "running"
    ours, theirs = log.run_dir / "tensorboard", Path("stock/project")
    assert support.stock_points(theirs).keys() == {"a", "test/loss", "direct"}
    assert support.tensorboard_points(ours) == support.stock_points(theirs)
    for events in map(support.accumulator, (ours, theirs)):
        assert [(i.step, i.width, i.height) for i in events.Images("samples")] == [(12, 8, 4)]
        assert any(tag.startswith("note") for tag in events.Tags()["tensors"])
    assert cl.load_run(log.run_dir).params["width"] == 1
    assert "dummy-token" not in (log.run_dir / "run.json").read_text()


@pytest.mark.parametrize("stepless", [False, True])
@pytest.mark.parametrize(
    ("order", "kept"),
    [
        ("backward log save", 8),
        ("backward save log", 8),
        ("log backward save", 9),  # the first record after the save is not written twice
        ("bare log save", 9),
    ],
)
def test_a_resumed_loop_has_each_step_once(order, kept, stepless):
    killed_at(10, order, stepless=stepless)
    with manager(resume=True) as log:
        assert log.restore_data() == (2, 0, 0)
        Loop(log, 2).load(log.checkpoint_path).train(12, order, stepless=stepless)
    assert_holds(log, a=attempts(kept, 12 - kept, first=0 if stepless else 1))


@pytest.mark.parametrize("order", ["backward log epoch save", "backward log save epoch"])
def test_a_metric_by_epoch_is_rewound_though_its_steps_are_low(order):
    killed_at(11, order)
    with manager(resume=True) as log:
        Loop(log, 2).load().train(12, order)
    assert_holds(log, a=attempts(8, 4), by_epoch=attempts(4, 2))


def test_an_older_checkpoint_takes_the_logs_further_back():
    killed_at(10)
    with manager(resume=True) as log:
        loop = Loop(log, 2)
        loop.load(loop.folder(4)).accelerator.log({"on_loading": 2}, 4)
        loop.train()
        assert log.restore_data() == (3, 0, 0)
    assert_holds(log, a=attempts(4, 8), on_loading=[(4, 2)])


@pytest.mark.parametrize("order", ["backward log save", "bare log save"])
def test_a_resumed_run_that_loads_nothing_starts_from_zero(order):
    killed_at(10)
    with manager(resume=True) as log:
        loop, values = Loop(log, 2), {"baseline": torch.tensor(2.0)}
        assert log.checkpoint_path
        loop.accelerator.log(values, 0)
        values["baseline"] += 1
        loop.train(12, order)
    assert_holds(log, a=attempts(0, 12), baseline=[(0, 2)])


def test_a_record_before_load_state_costs_no_history():
    for attempt, until in ((1, 10), (2, 12)):
        loop = Loop(log := manager(resume=True), attempt)
        loop.accelerator.log({"size": attempt}, 0)
        if log.checkpoint_path:
            loop.load()
        loop.train(until)
        support.crash(log)
    assert_holds(log, a=attempts(8, 4), size=[(0, 1)])


def test_going_back_in_a_live_run_rewinds_only_if_training_goes_on():
    with manager() as log:
        loop = Loop(log).train(7)
        loop.attempt = 2
        loop.load().train()
        loop.load(loop.folder(4)).accelerator.log({"test": 2}, 12)
        loop.accelerator.save_state("final")
        loop.accelerator.end_training()
    assert_holds(log, a=attempts(4, 8), test=[(12, 2)])


def test_a_resume_that_only_evaluates_keeps_the_training_after_the_last_checkpoint():
    finished(10)
    with manager(resume=True) as log:
        Loop(log).load().accelerator.log({"test": 2}, 8)
    assert_holds(log, a=attempts(10), test=[(8, 2)])
    with manager(resume=True) as log, pytest.warns(cl.LoggingWarning, match="had finished"):
        Loop(log, 2).load().train()
    assert_holds(log, a=attempts(8, 4))


@pytest.mark.parametrize("limit", [None, 1, 2])
def test_automatic_naming_outlives_kills_in_the_middle_of_a_save(kill, limit):
    project = {"automatic_checkpoint_naming": True, "total_limit": limit}
    for attempt in (1, 2):
        loop = Loop(log := manager(resume=True), attempt, **project)
        loop.while_saving = lambda step, log=log: kill(log) if step == 8 else None
        with kill.expected():
            (loop.load() if log.checkpoint_path else loop).train()
    with manager(resume=True) as log:
        loop = Loop(log, 3, **project)
        with pytest.raises(cl.LoggingError, match="checkpoint_2 is not whole"):
            loop.load(log.run_dir / "checkpoints/checkpoint_2")
        loop.load().train(8)
    assert_holds(log, a=attempts(4, 0, 4))
    kept = {None: [0, 1, 2, 3], 1: [3], 2: [0, 3]}[limit]
    assert sorted(os.listdir(log.run_dir / "checkpoints")) == [f"checkpoint_{n}" for n in kept]
    assert loop.accelerator.project_configuration.total_limit == limit


def test_a_folder_that_was_being_written_over_is_refused(kill):
    loop = Loop(manager())
    loop.folder = lambda _: "last"
    loop.while_saving = lambda step: kill(loop.log) if step == 8 else None
    with kill.expected():
        loop.train()
    with manager(resume=True) as log, pytest.raises(cl.LoggingError, match="last is not whole"):
        Loop(log).load()


def test_a_kill_between_the_checkpoint_and_its_mark_loses_no_step(kill):
    loop = Loop(log := manager(flush_secs=600)).train(7)
    log.mark_checkpoint = lambda *_, **__: kill(log, flush=False)
    with kill.expected():
        loop.train()
    with manager(resume=True) as log:
        assert log.checkpoint_path == str(loop.folder(4))
        Loop(log, 2).load(loop.folder(8)).train()
    assert_holds(log, a=attempts(8, 4))


def test_a_checkpoint_from_elsewhere_is_only_a_beginning():
    loop = killed_at(10)
    (loop.folder(4) / "composable_logs.json").unlink()
    with manager(resume=True) as log:
        Loop(log, 2).load(loop.folder(4)).train()
    assert_holds(log, a=attempts(0, 8, first=5))


def test_a_damaged_note_is_named():
    loop = killed_at(4)
    (loop.folder(4) / "composable_logs.json").write_text('{"number": 1}')
    with manager(resume=True) as log, pytest.raises(cl.LoggingError, match=r"json is damaged"):
        Loop(log).load()


def test_results_are_appended_at_the_loaded_checkpoint():
    run_dir = finished().run_dir
    with manager(append_to=run_dir) as log:
        loop = Loop(log)
        loop.accelerator.log({"newest": 1})
        loop.load(loop.folder(4)).accelerator.log({"older": 1})
        with pytest.raises(cl.LoggingError, match="append_to"):
            loop.accelerator.save_state("refused")
        loop.accelerator.end_training()
    assert_holds(log, a=attempts(12), newest=[(12, 1)], older=[(4, 1)])
    assert not Path("refused").exists()


def test_a_fork_goes_on_from_its_own_copy_and_warns_of_the_old_rate():
    project = {"automatic_checkpoint_naming": True, "total_limit": 2}
    with manager(params={"lr": 0.1}) as parent:
        Loop(parent, **project).train()
    before = support.snapshot(parent.run_dir)
    with manager(params={"lr": 0.5}, fork_from=parent.run_dir, resume_epoch=2) as log:
        loop = Loop(log, 2, lr=0.5, **project).load()
        with pytest.warns(cl.LoggingWarning, match="lr is 0.5 in the params"):
            loop.train()
    assert_holds(log, a=attempts(8, 4))
    assert log.checkpoint_path == str(log.run_dir / "checkpoints/checkpoint_2")
    assert support.snapshot(parent.run_dir) == before


def test_the_checkpoints_may_be_a_checkpointers():
    for attempt, until in ((1, 6), (2, 8)):
        loop = Loop(log := manager(resume=True), attempt)
        checkpoints = Checkpointer(log, {"loop": loop})
        if not checkpoints.restore()[0]:
            loop.train(4, "backward log", stepless=True)
            checkpoints.save(1, 0, 4)
        loop.train(until, "backward log", stepless=True)
        support.crash(log)
    assert_holds(log, a=attempts(4, 4, first=0))


def test_a_forgotten_step_of_the_setup_is_named():
    with manager() as log:
        tracker = AccelerateTracker(log)
        with pytest.raises(cl.ConfigError, match="log_with=tracker"):
            tracker.attach(Accelerator(cpu=True))
        accelerator = Accelerator(cpu=True, log_with=tracker)
        with pytest.warns(cl.LoggingWarning, match=r"tracker\.attach"):
            tracker.log({"a": 1}, 1)
        tracker.attach(accelerator)
        with pytest.raises(cl.ConfigError, match="attached already"):
            tracker.attach(accelerator)
        with pytest.warns(cl.LoggingWarning, match="init_trackers"):
            accelerator.save_state("saved")


RANKS = """
    import os, signal, sys, time
    import torch
    from accelerate import Accelerator
    import composable_logs as cl
    from composable_logs.integrations.accelerate import AccelerateTracker

    attempt, who_saves = int(sys.argv[1]), sys.argv[2]

    class Progress:
        step = 0
        def state_dict(self): return {"step": self.step}
        def load_state_dict(self, state): self.step = state["step"]

    with cl.LoggerManager({"csv": cl.CsvLogger()}, resume=True, flush_secs=0) as log:
        tracker, progress = AccelerateTracker(log), Progress()
        accelerator = Accelerator(cpu=True, log_with=tracker)
        tracker.attach(accelerator)
        accelerator.init_trackers("project")
        assert accelerator.num_processes == 2
        model = accelerator.prepare(torch.nn.Linear(1, 1))
        accelerator.register_for_checkpointing(progress)
        if log.checkpoint_path:
            accelerator.load_state()
            assert progress.step == 4

        def die_with_rank_0_done(models, weights, folder):
            if attempt == 1 and progress.step == 8 and not accelerator.is_main_process:
                while not (folder / "custom_checkpoint_0.pkl").exists():
                    time.sleep(0.05)
                time.sleep(1)
                os.killpg(0, signal.SIGKILL)

        accelerator.register_save_state_pre_hook(die_with_rank_0_done)
        while progress.step < 12:
            progress.step += 1
            accelerator.backward(model(torch.ones(1)).sum())
            accelerator.log({"a": attempt}, progress.step)
            if progress.step % 4 == 0 and (who_saves == "all" or accelerator.is_main_process):
                accelerator.save_state(log.run_dir / f"step_{progress.step}")
        accelerator.wait_for_everyone()
        accelerator.end_training()
"""


def two_ranks(*arguments):
    """In a process group of their own, so that one can kill both."""
    port = str(free_port())
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": loopback}
    env |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    command, ranks = [sys.executable, support.write("ranks.py", RANKS), *arguments], []
    try:
        for rank in "01":
            own = os.environ | env | {"RANK": rank, "LOCAL_RANK": rank}
            group = ranks[0].pid if ranks else 0
            ranks.append(subprocess.Popen(command, env=own, process_group=group))
        return [process.wait(600) for process in ranks]
    finally:
        for process in ranks:
            process.kill()


@pytest.mark.warm("trainers")
def test_a_checkpoint_has_no_mark_until_every_rank_has_saved(capfd):
    assert two_ranks("1", "all") == [-signal.SIGKILL] * 2
    # A loop that saves on the main process alone must not wait for ever.
    assert two_ranks("2", "main") == [0, 0]
    assert capfd.readouterr().err.count("without waiting for its random state") == 1
    assert support.points(support.only_run(), "csv") == {"a": attempts(4, 8)}


def test_evaluating_each_checkpoint_in_turn_keeps_every_result():
    finished()
    with manager(resume=True) as log:
        loop = Loop(log, 2)
        for step in (4, 8, 12):
            loop.load(loop.folder(step)).accelerator.log({"score": step}, step)
    assert_holds(log, a=attempts(12), score=[(4, 4), (8, 8), (12, 12)])


def test_a_record_that_the_first_restore_sets_aside_is_warned_of():
    with manager(resume=True) as log:
        assert log.checkpoint_path is None
        Loop(log).accelerator.log({"size": 1}, 0)
        with pytest.warns(cl.LoggingWarning, match="logged before this call goes to rewound/"):
            log.restore_data()
