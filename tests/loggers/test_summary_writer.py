from pathlib import Path

import numpy as np
import pytest
import support
import tensorboardX
import torch

import composable_logs as cl
from composable_logs.integrations.tensorboard import SummaryWriter

LABELS, SCORES = np.array([0, 1, 1]), np.array([0.1, 0.6, 0.9])


def test_what_we_do_not_model_reaches_tensorboard_across_a_resume():
    for step in (1, 2):
        with support.manager("tensorboard", resume=True) as log:
            log.restore_data()
            writer = log.summary_writer()
            assert type(writer) is tensorboardX.SummaryWriter and writer is log.summary_writer()
            writer.add_pr_curve("pr", LABELS, SCORES, step)
            log.log({"loss": step}, step)
            log.save_data(step, step, 0)
    extras = support.accumulator(support.only_run() / "tensorboard/extras")
    assert sorted(event.step for event in extras.Tensors("pr")) == [1, 2]
    assert support.tensorboard_points(log.run_dir / "tensorboard") == {"loss": [(1, 1), (2, 2)]}


def test_our_summary_writer_has_torchs_other_calls():
    with SummaryWriter("runs/a") as writer:
        writer.add_graph(torch.nn.Linear(2, 1), torch.ones(1, 2))
        writer.add_embedding(torch.eye(3), metadata=["a", "b", "c"], global_step=1)
        writer.add_video("clip", torch.rand(1, 2, 3, 5, 4), 1)
        writer.add_audio("sound", torch.zeros(1, 80), 1, sample_rate=8000)
    assert support.accumulator("runs/a/tensorboard/extras").Graph().node
    assert "tensors.tsv" in Path("runs/a/tensorboard/extras/projector_config.pbtxt").read_text()
    assert [type(value) for value in cl.load_run("runs/a").media.value] == [cl.Video, cl.Audio]


def test_with_no_tensorboard_it_writes_nothing():
    with support.manager("csv") as log, pytest.warns(cl.LoggingWarning, match="writes nothing"):
        log.summary_writer().add_embedding(np.eye(3))
    assert not [*Path().rglob("*tfevents*"), *Path().rglob("*.tsv")]


def test_tensorboardx_is_imported_only_when_asked_for():
    code = """
import sys, composable_logs as cl
with cl.compose_logger() as log:
    log.log({"loss": 1, "rows": cl.Table([[1, 2]])}, 0)
assert "tensorboardX" not in sys.modules
log = cl.TensorboardLogger("alone")
log.summary_writer().add_scalar("late", 1, 0)
log.close()
"""
    support.python("-c", code)
    assert support.tensorboard_points("alone/extras") == {"late": [(0, 1)]}
