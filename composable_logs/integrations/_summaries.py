"""What trainers hand to TensorBoard's `SummaryWriter`, as values of a record."""

from collections.abc import Callable
from typing import Any

import numpy as np

from composable_logs.core.clips import Audio, Video
from composable_logs.core.media import Histogram, Image, Text
from composable_logs.core.tensors import as_array, is_tensor

_TENSORBOARD_ONLY = (
    *("add_graph", "add_onnx_graph", "add_embedding", "add_pr_curve", "add_pr_curve_raw"),
    *("add_mesh", "add_image_with_boxes", "add_histogram_raw", "add_custom_scalars"),
)


def image(data: Any, dataformats: str) -> Image:
    """`dataformats` orders the axes H, W and maybe C and N. A batch is laid side by side."""
    axes, shape = dataformats.upper(), tuple(np.shape(data))
    order = [axes.index(axis) for axis in "HNWC" if axis in axes]
    if not len(order) == len(axes) == len(shape) or not {"H", "W"} <= set(axes):
        raise ValueError(f"an image of shape {shape} does not fit dataformats={dataformats!r}")
    data = _transposed(data, order)
    if "N" in axes:
        data = data.reshape(data.shape[0], -1, *data.shape[3:])
    return Image(data)


def video(frames: Any, fps: float) -> Video:
    """Five axes are batch, frames, channels, height and width, even if the width is 1, 3 or 4."""
    return Video(_transposed(frames, [0, 1, 3, 4, 2]) if np.ndim(frames) == 5 else frames, fps)


def _transposed(data: Any, order: list[int]) -> Any:
    return data.permute(order) if is_tensor(data) else as_array(data).transpose(order)


def close_figure(figure: Any) -> None:
    from matplotlib import pyplot

    pyplot.close(figure)


class Summaries:
    """The calls of a `SummaryWriter`, with its argument names.

    Each logs one value under its `tag` at `global_step`. The calls for which we have no type of
    value, such as `add_graph`, go to the tensorboardX writer that `other` gives.
    """

    def __init__(
        self, log: Callable[[dict[str, Any], int | None], None], other: Callable[[], Any]
    ) -> None:
        self._log, self._other = log, other

    def __getattr__(self, name: str) -> Any:
        if name not in _TENSORBOARD_ONLY:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return lambda *arguments, **options: getattr(self._other(), name)(*arguments, **options)

    def add_scalar(self, tag: str, scalar_value: Any, global_step: int | None = None) -> None:
        """Log a number."""
        self._log({tag: scalar_value}, global_step)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: dict[str, Any], global_step: int | None = None
    ) -> None:
        """Log several numbers, each as `<main_tag>/<tag>`."""
        self._log({main_tag: tag_scalar_dict}, global_step)

    def add_text(self, tag: str, text_string: str, global_step: int | None = None) -> None:
        """Log a text."""
        self._log({tag: Text(text_string)}, global_step)

    def add_histogram(
        self, tag: str, values: Any, global_step: int | None = None, bins: object = None
    ) -> None:
        """Log a histogram of `values`. `bins` counts only if it is a number."""
        histogram = Histogram(values, bins) if isinstance(bins, int) else Histogram(values)
        self._log({tag: histogram}, global_step)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: int | None = None, *, dataformats: str = "CHW"
    ) -> None:
        """Log an image, whose axes are in the order of `dataformats`."""
        self._log({tag: image(img_tensor, dataformats)}, global_step)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        *,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as one, side by side."""
        self.add_image(tag, img_tensor, global_step, dataformats=dataformats)

    def add_video(
        self, tag: str, vid_tensor: Any, global_step: int | None = None, fps: float = 4
    ) -> None:
        """Log a clip of batch x frames x channels x height x width."""
        self._log({tag: video(vid_tensor, fps)}, global_step)

    def add_audio(
        self, tag: str, snd_tensor: Any, global_step: int | None = None, sample_rate: int = 44_100
    ) -> None:
        """Log a sound, given as samples."""
        self._log({tag: Audio(snd_tensor, sample_rate)}, global_step)

    def add_figure(
        self, tag: str, figure: Any, global_step: int | None = None, close: bool = True
    ) -> None:
        """Log a matplotlib figure as an image, and with `close`, close it."""
        self._log({tag: Image(figure)}, global_step)
        if close:
            close_figure(figure)
