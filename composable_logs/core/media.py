"""Images, histograms and text, as values in an ordinary record. Making one costs nothing."""

import io
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from composable_logs.core import png
from composable_logs.core.arrays import as_numbers, is_masked, usual
from composable_logs.core.encoded import Encoded
from composable_logs.core.errors import warn
from composable_logs.core.tensors import as_array

#: Beyond what a normalised image reaches.
_FAR_TOO_BRIGHT = 8


class Text:
    """A text, given as a string or as an array of strings or numbers. It is stored as a `str`."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def __str__(self) -> str:
        if isinstance(self.data, str):
            return self.data
        return str((self.data if is_masked(self.data) else as_array(self.data)).tolist())


class Image(Encoded):
    """A picture: an array, a tensor, a matplotlib figure or the bytes of a PNG.

    Arrays are height x width, with 1, 3 or 4 channels last or first; where both fit, last.
    Integers run from 0 to 255 and floats from 0 to 1; anything outside is clipped.
    """

    kind, suffix, media_type = "image", "png", "image/png"

    @cached_property
    def png(self) -> bytes:
        """The picture as the bytes of a PNG file."""
        if isinstance(self.data, bytes) and self.data.startswith(png.SIGNATURE):
            return self.data
        if hasattr(self.data, "savefig"):
            self.data.savefig(buffer := io.BytesIO(), format="png")
            return buffer.getvalue()
        data = self.data.filled(0) if is_masked(self.data) else self.data
        return png.encode(pixels_of(usual(as_array(data))))


def pixels_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Height x width x channels."""
    shape = array.shape
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise ValueError(f"an image is height x width with 1, 3 or 4 channels, not {shape}")
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "f" and ((array > _FAR_TOO_BRIGHT) & (array <= 255)).mean() > 0.25:
        warn("an image's floats run from 0 to 1, and these are clipped. Divide them by 255")
    if array.dtype.kind in "fb":
        array = np.rint(np.nan_to_num(array.astype(np.float32)).clip(0, 1) * 255)
    return array.astype(np.float32).clip(0, 255).astype(np.uint8)


class Distribution(NamedTuple):
    """Bins of the finite values, with one more edge than counts, and statistics of all values."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]
    min: float
    max: float
    mean: float
    std: float


class Histogram:
    """The distribution of the numbers in an array, a tensor or a list, in `bins` equal bins."""

    def __init__(self, data: Any, bins: int = 64) -> None:
        self.data = data
        self.bins = bins

    @cached_property
    def distribution(self) -> Distribution:
        """A named tuple of the bins' `edges` and `counts`, then `min`, `max`, `mean` and `std`."""
        if isinstance(self.data, Distribution):
            return self.data
        try:
            array = as_numbers(self.data)
        except TypeError as error:
            raise ValueError(str(error)) from error
        if not array.size:
            return Distribution((0.0, 0.0), (0,), math.nan, math.nan, math.nan, math.nan)
        with np.errstate(all="ignore"):
            stats = [float(stat) for stat in (array.min(), array.max(), array.mean(), array.std())]
        finite = array[np.isfinite(array)].astype(np.float64)
        try:
            with np.errstate(all="ignore"):
                counts, edges = np.histogram(finite, self.bins)
        except ValueError:  # the range is too narrow, or too wide, to divide
            counts, edges = np.array([finite.size]), np.array([finite.min(), finite.max()])
        return Distribution(tuple(edges.tolist()), tuple(counts.tolist()), *stats)

    def __eq__(self, other: object) -> bool:
        # By text, so that a NaN statistic equals itself.
        return isinstance(other, Histogram) and repr(self.distribution) == repr(other.distribution)

    def __hash__(self) -> int:
        return hash(self.distribution.counts)


class Array(Histogram):
    """A bare array in a record. `exclude_arrays` applies to it, and not to a `Histogram`."""
