import io

import matplotlib.pyplot as plt
import numpy as np
import PIL.Image
import pytest
import support
import torch

import composable_logs as cl

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), dtype=np.uint8)


def decoded(png):
    return np.asarray(PIL.Image.open(io.BytesIO(png)))


@pytest.mark.parametrize(
    ("given", "pixels"),
    [
        (RGB, RGB),
        (RGB / 255, RGB),
        (torch.tensor(RGB).permute(2, 0, 1) / 255, RGB),
        (RGB[..., 0], RGB[..., 0]),
        (RGB[None, ..., 0], RGB[..., 0]),
        (np.dstack([RGB, RGB[..., :1]]), np.dstack([RGB, RGB[..., :1]])),
        (np.array([[-1, np.nan, 7.0]]), [[0, 0, 255]]),
    ],
)
def test_an_image_is_a_png_of_its_pixels(given, pixels):
    np.testing.assert_array_equal(decoded(cl.Image(given).png), pixels)


def test_a_misshapen_image_is_left_out_by_name():
    with support.manager("jsonl") as log, pytest.warns(match=r"'im'.*\(2, 5, 7, 3\)"):
        log.log({"im": cl.Image(np.stack([RGB, RGB])), "x": 1}, 0)
    assert support.points(log.run_dir) == {"x": [(0, 1)]}


@pytest.mark.parametrize("values", [[], [np.nan], [1.0, np.inf], [1e308, -1e308], [1e17, 1e17]])
def test_a_histogram_takes_any_numbers(values):
    with support.manager("jsonl", "tensorboard") as log:
        log.log({"h": cl.Histogram(values)}, 0)
    for source in ("jsonl", "tensorboard"):
        (stored,) = cl.load_run(log.run_dir, source).media.value
        assert sum(stored.distribution.counts) == np.isfinite(values).sum()


def test_tensorboard_reads_media_and_params():
    figure = plt.figure(figsize=(2, 1), dpi=50)
    numbers = np.random.default_rng(0).normal(size=500)
    params = {"lr": 0.1, "net": {"name": "é", "deep": True, "sizes": [1, 2]}}
    with support.manager("tensorboard", params=params, exclude_arrays=False) as log:
        log.log({"im": cl.Image(RGB), "fig": cl.Image(figure), "note": cl.Text("**hi**")}, 3)
        log.log({"h": cl.Histogram(numbers, bins=10), "bare": numbers}, 4)
    events = support.accumulator(log.run_dir / "tensorboard")
    (image,), (plot,) = events.Images("im"), events.Images("fig")
    np.testing.assert_array_equal(decoded(image.encoded_image_string), RGB)
    assert (image.step, image.width, image.height, plot.width, plot.height) == (3, 7, 5, 100, 50)
    histogram = events.Histograms("h")[0].histogram_value
    counts, edges = np.histogram(numbers, 10)
    assert (histogram.bucket[1:], histogram.bucket_limit) == (counts.tolist(), edges.tolist())
    assert histogram.sum_squares == pytest.approx((numbers**2).sum())
    assert events.Histograms("bare")[0].histogram_value.num == 500
    assert events.Tensors("note")[0].tensor_proto.string_val == [b"**hi**"]

    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    (content,) = events.PluginTagToContent("hparams").values()
    found = parse_session_start_info_plugin_data(content).hparams
    assert {k: getattr(v, v.WhichOneof("kind")) for k, v in found.items()} == {
        "lr": 0.1,
        "net.name": "é",
        "net.deep": True,
        "net.sizes": "[1, 2]",
    }
