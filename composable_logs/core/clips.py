"""Videos and sounds, as values in an ordinary record."""

import io
import math
import wave
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from composable_logs.core.arrays import usual
from composable_logs.core.encoded import Encoded
from composable_logs.core.errors import require_extra
from composable_logs.core.media import pixels_of
from composable_logs.core.tensors import as_array

GIF_SIGNATURES = (b"GIF87a", b"GIF89a")
#: Browsers play a GIF with shorter frames at 10 a second.
_MOST_FPS = 50
_MOST_PIXELS_A_SIDE = 65_535
_MOST_CHANNELS = 8


class Video(Encoded):
    """Frames, each as for `Image`, in an array, a tensor or a list; or the bytes of a GIF.

    With five axes, the first is a batch, whose videos are laid out in a grid. It is stored as a
    GIF, the one format that TensorBoard plays, which needs the extra `media`.
    """

    kind, suffix, media_type = "video", "gif", "image/gif"

    def __init__(self, data: Any, fps: float = 30) -> None:
        super().__init__(data)
        self.fps = fps

    def options(self) -> dict[str, Any]:
        return {"fps": self.fps}

    @cached_property
    def gif(self) -> bytes:
        """The video as the bytes of a GIF file."""
        if isinstance(self.data, bytes) and self.data.startswith(GIF_SIGNATURES):
            return self.data
        if not 0.01 <= self.fps < math.inf:
            raise ValueError(f"a video's fps is 0.01 or more, not {self.fps!r}")
        require_extra("PIL", "media", "a Video", package="pillow")
        frames = usual(as_array(self.data))
        if frames.ndim not in (3, 4, 5) or not frames.size:
            raise ValueError(
                "a video is a GIF's bytes, or frames x height x width with 1, 3 or 4 channels, "
                f"not {frames.shape or type(self.data).__name__}"
            )
        stride = math.ceil(self.fps / _MOST_FPS)
        videos = frames if frames.ndim == 5 else frames[None]
        grids = [_grid(videos[:, i]) for i in range(0, videos.shape[1], stride)]
        return _gif(grids, stride / self.fps)


def _grid(frames: NDArray[Any]) -> NDArray[np.uint8]:
    """The frames of one moment, in rows of about as many as there are rows."""
    cells = [pixels_of(frame) for frame in frames]
    columns = math.ceil(math.sqrt(len(cells)))
    cells += [np.zeros_like(cells[0])] * (-len(cells) % columns)
    return np.vstack([np.hstack(cells[i : i + columns]) for i in range(0, len(cells), columns)])


def _gif(frames: list[NDArray[np.uint8]], seconds_a_frame: float) -> bytes:
    from PIL import Image

    if max(frames[0].shape) > _MOST_PIXELS_A_SIDE:
        raise ValueError(f"a video has at most {_MOST_PIXELS_A_SIDE:,} pixels a side")

    def with_a_palette(pixels: NDArray[np.uint8]) -> Image.Image:
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3])
        if picture.mode == "L":
            return picture
        # The median cut is exact for a frame with few colours, and slow for one with many.
        has_few = picture.getcolors(256) is not None
        return picture.quantize(256, Image.Quantize["MEDIANCUT" if has_few else "FASTOCTREE"])

    # A frame lasts whole hundredths of a second, so the rounding is spread to keep the pace.
    ends = np.rint(100 * seconds_a_frame * np.arange(len(frames) + 1))
    lengths = [10 * int(length) for length in np.diff(ends)]
    first, *rest = map(with_a_palette, frames)
    duration = lengths if rest else lengths[0]
    first.save(
        buffer := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=duration, loop=0
    )
    return buffer.getvalue()


class Audio(Encoded):
    """Samples in an array, a tensor or a list; or the bytes of a WAV file.

    With two axes, the shorter is the channels. Floats run from -1 to 1, and anything outside is
    clipped; integers are taken for 16-bit samples.
    """

    kind, suffix, media_type = "audio", "wav", "audio/wav"

    def __init__(self, data: Any, sample_rate: int = 44_100) -> None:
        super().__init__(data)
        self.sample_rate = sample_rate

    def options(self) -> dict[str, Any]:
        return {"sample_rate": self.sample_rate}

    @cached_property
    def wav(self) -> bytes:
        """The sound as the bytes of a WAV file."""
        if isinstance(self.data, bytes) and self.data[:4] + self.data[8:12] == b"RIFFWAVE":
            return self.data
        if not 1 <= self.sample_rate <= 1_000_000:
            raise ValueError(f"a sample rate is from 1 to 1,000,000, not {self.sample_rate!r}")
        samples = _samples(self.data)
        with wave.open(buffer := io.BytesIO(), "wb") as file:
            file.setparams((samples.shape[1], 2, self.sample_rate, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
        return buffer.getvalue()


def _samples(data: Any) -> NDArray[np.int16]:
    """With a row for each moment."""
    given = usual(as_array(data))
    array = np.atleast_1d(given.squeeze())
    array = array[:, None] if array.ndim == 1 else array
    is_sound = array.dtype.kind in "fiu" and array.ndim == 2 and array.size
    if not is_sound or min(array.shape) > _MOST_CHANNELS:
        raise ValueError(
            f"a sound is a WAV file's bytes, or samples in up to {_MOST_CHANNELS} channels, not "
            f"{given.shape or type(data).__name__}"
        )
    array = array if array.shape[0] >= array.shape[1] else array.T
    if array.dtype.kind == "f":
        array = np.rint(np.nan_to_num(array).clip(-1, 1) * 32767)
    return array.astype(np.float64).clip(-32768, 32767).astype(np.int16)
