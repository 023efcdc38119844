"""What trainers hand to TensorBoard's `SummaryWriter`, as values of a record."""

from collections.abc import Callable
from typing import Any

import numpy as np

from composable_logs.core.media import Histogram, Image, Text
from composable_logs.core.tensors import as_array, is_tensor


def image(data: Any, dataformats: str) -> Image:
    """`dataformats` orders the axes H, W and maybe C and N. A batch is laid side by side."""
    axes, shape = dataformats.upper(), tuple(np.shape(data))
    order = [axes.index(axis) for axis in "HNWC" if axis in axes]
    if not len(order) == len(axes) == len(shape) or not {"H", "W"} <= set(axes):
        raise ValueError(f"an image of shape {shape} does not fit dataformats={dataformats!r}")
    data = data.permute(order) if is_tensor(data) else as_array(data).transpose(order)
    if "N" in axes:
        data = data.reshape(data.shape[0], -1, *data.shape[3:])
    return Image(data)


def close_figure(figure: Any) -> None:
    from matplotlib import pyplot

    pyplot.close(figure)


class Summaries:
    """The calls of a `SummaryWriter` that have a counterpart here, with its argument names."""

    def __init__(self, log: Callable[[dict[str, Any], int | None], None]) -> None:
        self._log = log

    def add_scalar(self, tag: str, scalar_value: Any, global_step: int | None = None) -> None:
        self._log({tag: scalar_value}, global_step)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: dict[str, Any], global_step: int | None = None
    ) -> None:
        self._log({main_tag: tag_scalar_dict}, global_step)

    def add_text(self, tag: str, text_string: str, global_step: int | None = None) -> None:
        self._log({tag: Text(text_string)}, global_step)

    def add_histogram(
        self, tag: str, values: Any, global_step: int | None = None, bins: object = None
    ) -> None:
        """`bins` counts only if it is a number."""
        histogram = Histogram(values, bins) if isinstance(bins, int) else Histogram(values)
        self._log({tag: histogram}, global_step)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: int | None = None, *, dataformats: str = "CHW"
    ) -> None:
        self._log({tag: image(img_tensor, dataformats)}, global_step)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        *,
        dataformats: str = "NCHW",
    ) -> None:
        self.add_image(tag, img_tensor, global_step, dataformats=dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: int | None = None, close: bool = True
    ) -> None:
        self._log({tag: Image(figure)}, global_step)
        if close:
            close_figure(figure)
