"""What a resume or a setting leaves out without the user having meant it is said aloud."""

import warnings

import numpy as np
import pytest
import support

import composable_logs as cl


def train(order, *, killed_at=None, epochs=4):
    log = support.manager("csv", resume=True)
    done, step, _ = log.restore_data()
    for epoch in range(done + 1, epochs + 1):
        if order == "at the start":
            log.log({"acc": epoch}, step, scope="test")
        for _ in range(10):
            log.log({"loss": 1.0}, step := step + 1)
            if step == killed_at:
                return support.crash(log)
        if order == "before":
            log.log({"acc": epoch}, step, scope="test")
        if order == "with its step":
            log.mark_checkpoint(epoch, step, step, step=step)
        elif order != "no more checkpoints" or epoch < 3:
            log.save_data(epoch, step, step)
        if order in ("after", "with its step", "no more checkpoints"):
            log.log({"acc": epoch}, step, scope="test")
    log.close()
    return log.run_dir


@pytest.mark.parametrize("order", ["after", "no more checkpoints"])
def test_a_result_that_came_after_its_checkpoint_is_named(order):
    train(order, killed_at=28)
    with pytest.warns(cl.LoggingWarning, match="'test/acc' at step 20 came after") as seen:
        run = train(order)
    assert len(seen) == 1
    assert cl.load_run(run, attempt=1).metrics.query("name == 'acc'").step.tolist() == [10, 20]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", ["before", "at the start", "with its step"])
def test_one_that_survives_or_is_logged_again_is_not(order):
    train(order, killed_at=28)
    assert len(support.points(train(order))["test/acc"]) == 4


@pytest.mark.filterwarnings("error")
def test_nor_is_the_copy_that_a_replay_has_made():
    run = train("before", epochs=2)
    support.python("-m", "composable_logs.cli", "replay", run, "--to", "jsonl")
    assert len(support.points(train("before"))["test/acc"]) == 4


def test_a_checkpoint_that_is_gone_leads_to_one_that_is_left():
    log = support.manager("csv", resume=True)
    for epoch in (1, 2, 3):
        path = support.write(log.run_dir / f"{epoch}.txt", "weights")
        log.save_data(epoch, epoch, epoch, lambda *_, path=path: path)
    log.close("interrupted")
    path.unlink()
    with pytest.warns(cl.LoggingWarning, match=r"3\.txt is gone.*logging\.resume_epoch=2"):
        assert support.manager("csv", resume=True).restore_data() == (3, 3, 3)


@pytest.mark.parametrize(("csv", "tensorboard"), [(100, 1), (1, 100), (100, 100)])
def test_a_line_says_when_readers_would_get_the_sparser_backend(csv, tensorboard, caplog):
    children = [cl.CsvLogger(interval=csv), cl.TensorboardLogger(interval=tensorboard)]
    with cl.LoggerManager(children) as log:
        for step in range(150):
            log.log({"x": 1.0}, step)
    is_sparser = len(cl.load_run(log.run_dir).metrics) < len(
        cl.load_run(log.run_dir, "journal").metrics
    )
    assert is_sparser == (csv > tensorboard) == ("'csv' has kept fewer steps" in caplog.text)


def test_an_image_of_floats_up_to_255_is_not_clipped_in_silence():
    with pytest.warns(cl.LoggingWarning, match="Divide them by 255"):
        assert cl.Image(np.arange(64.0).reshape(8, 8) * 4).png
    with warnings.catch_warnings(action="error"):
        assert cl.Image(np.linspace(-2.5, 2.5, 64).reshape(8, 8)).png


def go_on(until, *kinds, **options):
    with support.manager(*kinds, resume=True, **options) as log:
        for step in range(log.restore_data()[1] + 1, until + 1):
            log.log({"x": 1.0, "text": f"at {step}"}, step)
            if step == 3 and "tensorboard" in kinds:
                log.log({"view": cl.Image(np.zeros((2, 2)))}, step)
            if step % 10 == 0:
                log.save_data(step // 10, step, step)
    return log.run_dir


@pytest.mark.filterwarnings("ignore:.*cannot hold")
@pytest.mark.parametrize("images", ["replayed", "dropped"])
def test_text_is_read_whole_though_the_child_that_holds_images_has_stopped(images):
    run = go_on(20, "csv", *["tensorboard"] * (images == "dropped"))
    if images == "replayed":
        support.python("-m", "composable_logs.cli", "replay", run, "--to", "jsonl")
    media = cl.load_run(go_on(40, "csv")).media
    assert media.query("name == 'text'").value.tolist() == [f"at {s}" for s in range(1, 41)]
    assert media.query("name == 'view'").step.tolist() == [3] * (images == "dropped")


def test_a_window_is_not_dropped_in_silence_when_its_reducer_is_turned_off():
    go_on(20, "csv", interval=7, reduce="sum")
    with warnings.catch_warnings(record=True, action="always") as seen:
        assert cl.load_run(go_on(30, "csv", interval=7, reduce="sum")).metrics.value.sum() == 30
        assert not [one for one in seen if "had a reducer" in str(one.message)]
    with pytest.warns(cl.LoggingWarning, match="'csv' had a reducer at the checkpoint"):
        go_on(40, "csv")
