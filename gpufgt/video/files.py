"""Reading and writing footage. Needs the `video` extra."""

import math
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from fractions import Fraction
from functools import cache
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np

try:
    import av

    from gpufgt.video.footage.decoding import open_video
    from gpufgt.video.footage.pictures import is_stack, open_folder, open_stack
    from gpufgt.video.footage.yuv import BT_601, to_nv12
except ModuleNotFoundError as error:
    raise ImportError('video files need an extra: run pip install ".[video]" in a clone of gpufgt') from error

from gpufgt.video.footage.frames import Damage, Frame, Reader
from gpufgt.video.footage.levels import to_bytes
from gpufgt.video.footage.pipes import Pipe

_HEAD_BYTES = 4096
_TICKS_A_SECOND = 90_000
_LONGEST_PAUSE_SECONDS = 3600  # an MP4 file counts the ticks between two frames in 31 bits
_ENCODER = {
    "preset": "superfast",
    "bf": "0",  # with B-frames, a file of uneven times would state a wrong length
}
_LARGE_PIXELS = 1280 * 720  # beyond this, those settings would keep two cores from real time
_LARGE_ENCODER = _ENCODER | {
    "preset": "ultrafast",
    "qp": "26",  # a fixed quantiser needs no look at the frame beforehand, which would cost a quarter of the time
    "deblock": "0,0",  # the preset turns this filter off, which saves next to no time
}


class DamagedFootageError(ValueError):
    """The footage is truncated or corrupt. The frames that came before this error are good."""


class Footage:
    """The frames of a video, a pipe, a file of several pictures, or a folder of pictures in the order of their names.

    Iterating decodes one frame at a time, as upright uint8 RGB `(height, width, 3)`, and raises
    `DamagedFootageError` at the first frame that is lost. `numbered` carries on instead. Setting `stop`, as a signal
    handler or another thread may, ends the reading with `KeyboardInterrupt`.
    """

    rate: Fraction
    """Frames a second, as the file states it, or else 25."""
    is_timed: bool
    """Whether the input states a rate or times. A folder does not, and then `rate` and the times are made up."""
    length: int | None
    """The number of frames, if the file states it."""
    damage: Damage
    """What the latest reading has missed so far."""

    def __init__(self, path: str | PathLike[str], *, stop: threading.Event | None = None) -> None:
        self.path, self.damage = Path(path), Damage()
        self._stop = stop or threading.Event()
        if not self.path.exists():
            raise FileNotFoundError(f"{self.path} does not exist")
        reader, resources = self._open()
        self.rate, self.is_timed, self.length = reader.rate, reader.is_timed, reader.length
        self._unread = [(reader, resources)]
        weakref.finalize(self, resources.close)

    def __iter__(self) -> Iterator[np.ndarray]:
        for frame in self.numbered():
            if self.damage:
                break
            yield frame.pixels
        if self.damage:
            raise DamagedFootageError(f"{self.path} is damaged: {self.damage}")

    def numbered(self) -> Iterator[Frame]:
        """Every frame that can be read, with the input's own number and time. `damage` names the others."""
        if not (self._unread or self.path.is_file() or self.path.is_dir()):
            raise ValueError(f"{self.path} is a pipe, and can be read only once")
        reader, resources = self._unread.pop() if self._unread else self._open()
        self.damage = damage = Damage()
        levels, frame = cache(reader.levels), None
        with resources:
            for frame in reader.read(damage):
                pixels = frame.pixels if frame.pixels.dtype == np.uint8 else to_bytes(frame.pixels, *levels())
                pixels = np.dstack([pixels] * 3) if pixels.ndim == 2 else np.ascontiguousarray(pixels)
                self._check_stop()
                yield frame._replace(pixels=pixels)
        self._check_stop()
        if frame is None:
            raise DamagedFootageError(f"{self.path} has no frame that can be read" + f": {damage}" * bool(damage))

    def _open(self) -> tuple[Reader, ExitStack]:
        path, stop = self.path, self._stop
        with ExitStack() as resources:
            if path.is_dir():
                return open_folder(path, stop), resources
            file: IO[bytes] | Pipe = open(path, "rb") if path.is_file() else Pipe(path, stop)  # noqa: SIM115
            resources.callback(file.close)
            try:
                head = b""
                while len(head) < _HEAD_BYTES and (more := file.read(_HEAD_BYTES)):
                    head += more
                if is_stack(head):
                    reader = open_stack(file.whole() if isinstance(file, Pipe) else file, stop)
                else:
                    reader = open_video(file, path, stop, resources)
            finally:
                self._check_stop()  # an input that was cut short on request is not a bad one
            return reader, resources.pop_all()

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise KeyboardInterrupt


class VideoWriter:
    """A context that writes RGB frames of `size`, which is `(height, width)`, to an H.264 file.

    `aspect` is a pixel's width over its height. Players need even sizes, so an odd height or width gains a copy of
    its last row or column. `standard` is the matrix from RGB to the file's colours.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        size: tuple[int, int],
        rate: Fraction | float,
        aspect: Fraction = Fraction(1),
        standard: str = BT_601,
    ) -> None:
        self.standard = standard
        rate = Fraction(rate).limit_denominator(1001)
        self._step = float(1 / rate)
        self._ticks = rate.numerator * math.ceil(_TICKS_A_SECOND / rate.numerator)  # a whole number to a frame
        self._last_time, self._last_tick, self._end, self._skipped = 0.0, -1, 0.0, 0.0
        self._durations: dict[int | None, int] = {}
        # An absolute path keeps FFmpeg from taking "12:30.mp4" for a network address.
        self._container = av.open(str(Path(path).absolute()), "w")
        options = _LARGE_ENCODER if math.prod(size) > _LARGE_PIXELS else _ENCODER
        # Unless they are told the standard, players guess it from the size.
        self._stream = self._container.add_stream("h264", rate=rate, options=options | {"colorspace": standard})
        codec = self._stream.codec_context
        codec.height, codec.width = (length + length % 2 for length in size)
        codec.pix_fmt = "nv12"  # as x264 keeps yuv420p
        codec.time_base = self._stream.time_base = Fraction(1, self._ticks)
        if aspect != 1:
            codec.sample_aspect_ratio = aspect

    def write(self, picture: np.ndarray, time: float | None = None, duration: float | None = None) -> None:
        """Append one uint8 frame, RGB or from `to_nv12`: at `time` for `duration` seconds, or at the steady rate."""
        nv12 = picture if picture.ndim == 2 else to_nv12(picture, self.standard)
        time, duration = self._end if time is None else time, min(duration or self._step, _LONGEST_PAUSE_SECONDS)
        self._skipped += max(time - self._last_time - _LONGEST_PAUSE_SECONDS, 0)
        self._last_time, self._end = max(time, self._last_time), time + duration
        frame = av.VideoFrame.from_numpy_buffer(nv12, format="nv12")
        frame.time_base = Fraction(1, self._ticks)
        frame.pts = self._last_tick = max(round((time - self._skipped) * self._ticks), self._last_tick + 1)
        self._durations[frame.pts] = round(duration * self._ticks)
        self._mux(self._stream.encode(frame))

    def _mux(self, packets: Iterable[av.Packet]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        with self._container:
            self._mux(self._stream.encode())
