import io
import math
import shutil
import wave

import numpy as np
import pandas as pd
import PIL.Image
import PIL.ImageSequence
import pytest
import support
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.text.text_plugin import text_array_to_html
from tensorboard.util.tensor_util import make_ndarray

import composable_logs as cl

FRAMES = np.random.default_rng(0).integers(0, 4, (3, 6, 8, 3), np.uint8) * 85


def played(gif):
    frames = PIL.ImageSequence.all_frames(PIL.Image.open(io.BytesIO(gif)))
    pixels = np.stack([frame.convert("RGB") for frame in frames])
    return pixels, sum(frame.info["duration"] for frame in frames)


def heard(wav):
    with wave.open(io.BytesIO(wav)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return samples.reshape(-1, file.getnchannels()).tolist(), file.getframerate()


@pytest.mark.parametrize(
    "data", [FRAMES, [*FRAMES], FRAMES[None], torch.tensor(FRAMES).permute(0, 3, 1, 2) / 255]
)
def test_a_video_plays_its_frames_at_its_pace(data):
    pixels, milliseconds = played(cl.Video(data, fps=30).gif)
    assert np.array_equal(pixels, FRAMES) and milliseconds == 100


def test_a_batch_of_videos_is_a_grid_and_a_fast_one_keeps_its_length():
    pixels, _ = played(cl.Video(np.stack([FRAMES] * 3)).gif)
    assert pixels.shape == (3, 12, 16, 3) and np.array_equal(pixels[:, 6:, :8], FRAMES)
    pixels, milliseconds = played(cl.Video(np.tile(FRAMES, (40, 1, 1, 1)), fps=100).gif)
    assert (len(pixels), milliseconds) == (60, 1200)


@pytest.mark.parametrize(
    ("data", "samples"),
    [
        ([0.0, 1.0, -2.0, math.nan], [[0], [32767], [-32767], [0]]),
        (np.array([5, -5], ">i2"), [[5], [-5]]),
        (torch.tensor([[1, 2, 3], [4, 5, 6]]), [[1, 4], [2, 5], [3, 6]]),
    ],
)
def test_audio_is_a_wav_file(data, samples):
    assert heard(cl.Audio(data, 8000).wav) == (samples, 8000)


@pytest.mark.parametrize(
    "table",
    [
        cl.Table(pd.DataFrame({"n": [1, 2], "w": ["a", "b"]}, index=[7, 9])),
        cl.Table(pd.DataFrame({"n": [1, 2], "w": ["a", "b"]}).set_index("n")),
        cl.Table({"n": torch.tensor([1, 2]), "w": np.array(["a", "b"])}),
        cl.Table([{"n": np.int64(1), "w": "a"}, {"w": "b", "n": 2}]),
        cl.Table([(1, "a"), (2, "b")], columns=["n", "w"]),
    ],
)
def test_a_table_in_each_shape(table):
    assert table.json == b'{"columns": ["n", "w"], "data": [[1, "a"], [2, "b"]]}'


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (cl.Video(np.ones((4, 4))), "frames x height x width"),
        (cl.Video(b"\0\0\0 ftypmp42"), "a GIF's bytes"),
        (cl.Video(FRAMES, fps=0), "fps"),
        (cl.Audio(np.ones((20, 20))), "up to 8 channels"),
        (cl.Audio([0.0], 0), "sample rate"),
        (cl.Table({"a": [1], "b": [1, 2]}), "differ in length"),
        (cl.Table([[1, 2], [3]]), "has a row of 1"),
        (cl.Table(np.zeros((2000, 1000))), "at most 1,000,000 cells"),
        (cl.Table([[cl.Image(np.eye(5))]]), "under its own name"),
    ],
)
def test_a_bad_value_is_named_and_the_rest_is_written(value, cause):
    with support.manager("jsonl") as log, pytest.warns(cl.LoggingWarning, match=f"'bad'.*{cause}"):
        log.log({"bad": value, "loss": 1}, 0)
    assert support.points(log.run_dir) == {"loss": [(0, 1)]}


def test_they_read_back_and_are_rewound():
    frame = pd.DataFrame({"n": [1.5, math.nan], "<b>w</b>": ["*a* | b", "- é"]})
    values = {"clip": cl.Video(FRAMES), "sound": cl.Audio([1, 2], 8000), "rows": frame}
    log = support.manager("jsonl", "tensorboard")
    log.log(values, 1)
    log.save_data(1, 1, 0)
    log.log(values, 2)
    support.crash(log)
    with support.manager("jsonl", "tensorboard", resume=log.run_dir) as log:
        log.restore_data()
        log.log({"one": pd.DataFrame([[3]])}, 2)
    for source in (None, "jsonl", "tensorboard"):
        run = cl.load_run(log.run_dir, source)
        assert run.media.step.tolist() == [1, 1, 1] and run.metrics.value.tolist() == [3]
        found = dict(zip(run.media.name, run.media.value, strict=True))
        assert (found["clip"].gif, found["sound"].wav) == (values["clip"].gif, values["sound"].wav)
        assert found["rows"].frame["<b>w</b>"].tolist() == ["*a* | b", "- é"]
    pd.testing.assert_frame_equal(cl.load_run(log.run_dir).media.value.iloc[2].frame, frame)

    events = EventAccumulator(str(log.run_dir / "tensorboard")).Reload()
    ((clip,), (sound,), (rows,)) = (
        events.Images("clip"),
        events.Audio("sound"),
        events.Tensors("rows"),
    )
    assert np.array_equal(played(clip.encoded_image_string)[0], FRAMES)
    assert (sound.content_type, sound.sample_rate, sound.length_frames) == ("audio/wav", 8000, 2)
    page = text_array_to_html(make_ndarray(rows.tensor_proto), enable_markdown=True)
    assert page.count("<tr>") == 3 and not {"<b>", "<em>", "<li>"} & {
        *page.replace(">", "> ").replace("<", " <").split()
    }


def test_a_stored_run_with_them_and_with_system_metrics_opens_and_resumes():
    """Never write the fixture again: add another."""
    path = shutil.copytree(support.ROOT / "tests/fixtures/format-2-media", "logs/run")
    with support.manager("jsonl", "tensorboard", resume=path) as log:
        assert log.restore_data() == (1, 1, 0)
        log.log({"loss": 0.25}, 2)
    assert support.points(path) == {"loss": [(1, 0.5), (2, 0.25)]}
    for source in (None, "jsonl"):
        clip, sound, rows = (run := cl.load_run(path, source)).media.value
        assert played(clip.gif)[0][..., 0].ravel().tolist() == [*range(60)]
        assert heard(sound.wav) == ([[1], [-2], [3]], 8000)
        assert (rows.columns, rows.rows) == (["n", "word"], [[1, "é"], [None, "b"]])
    assert run.system[run.system.name == "memory_gib"].step.tolist() == [0, 1]
