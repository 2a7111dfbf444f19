"""Footage that FFmpeg decodes."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from fractions import Fraction
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import IO

import av
import numpy as np

from gpufgt.video.footage.container import Container, as_fraction
from gpufgt.video.footage.frames import Damage, Frame, Reader, upright
from gpufgt.video.footage.levels import find_levels
from gpufgt.video.footage.pipes import Pipe
from gpufgt.video.footage.timeline import Timeline
from gpufgt.video.footage.yuv import BT_601, BT_709, Planes

_FIRST_PASS_BYTES = 1 << 30  # how much of a pipe, which may have no end, is read to find its levels
_ALL_LEVELS = (0.0, 65535.0)
_STANDARDS = {1: BT_709, 2: BT_601, 5: BT_601, 6: BT_601}  # by FFmpeg's numbers; 2 is that of an unstated one
_FULL_RANGE = 2


def open_video(file: IO[bytes] | Pipe, path: Path, stop: threading.Event, resources: ExitStack) -> Reader:
    """The main video stream of `file`, which was opened from `path`."""

    def open_at(start: int) -> Container:
        return resources.enter_context(closing(Container(file, start, path, stop)))

    def read(container: Container, pixel_format: str, damage: Damage) -> Iterator[Frame]:
        timeline, size = Timeline(1 / float(container.rate), damage), None
        while True:
            for frame in _upright_frames(container, timeline, pixel_format, size):
                size = frame.pixels.shape[1::-1]
                yield frame
            if stop.is_set():
                return
            container.check_end(timeline)
            if not container.sequel:
                return
            container.close()
            try:
                container = open_at(container.sequel)
            except ValueError:
                if container.kind != "mpegts":  # whose sequel was a guess, and may be padding
                    damage.truncated_after = timeline.number
                return
            timeline.note_join()

    first = open_at(0)
    if isinstance(file, Pipe) and first.length:  # a finished file, which needs its index
        file = file.whole()
        first = open_at(0)
    levels = _ALL_LEVELS
    if deep_format := _deep_format(first.stream.codec_context.format):
        frames = read(first, deep_format, Damage())
        frames = takewhile(lambda _: not isinstance(file, Pipe) or file.kept < _FIRST_PASS_BYTES, frames)
        levels = find_levels(frame.pixels for frame in frames)
        first = open_at(0)
    if isinstance(file, Pipe):
        file.forget()
    pixel_format = "rgb24" if levels == _ALL_LEVELS and "f32" not in deep_format else deep_format
    return Reader(partial(read, first, pixel_format), lambda: levels, first.rate, first.length, first.is_timed)


def _upright_frames(
    container: Container, timeline: Timeline, pixel_format: str, size: tuple[int, ...] | None
) -> Iterator[Frame]:
    """The frames at `size`, which is `(width, height)`, or else at that of the first: a stream may change size."""
    codec = container.stream.codec_context
    aspect, matrix = as_fraction(container.stream.sample_aspect_ratio) or Fraction(1), np.eye(3)
    for frame in _decode(container, timeline):
        place = timeline.place(frame.pts, frame.key_frame, frame.is_corrupt, codec.has_b_frames)
        if place is None:
            continue
        if (stated := frame.side_data.get("DISPLAYMATRIX")) is not None:  # some codecs state it only once
            matrix = np.frombuffer(bytes(stated), np.int32).reshape(3, 3).astype(float)
        # The matrix takes a stored (x, y) to (a x + c y, b x + d y) on the screen.
        (a, b), (c, d) = matrix[:2, :2]
        order, across, down = (-1, c, b) if abs(b) > abs(a) else (1, a, d)
        size = size or (frame.width, frame.height)[::order]
        width, height = size[::order]
        turn = order < 0, down < 0, across < 0
        is_as_decoded = pixel_format == "rgb24" and (width, height) == (frame.width, frame.height)
        planes = _planes(frame, turn) if is_as_decoded else None
        # Older PyAV reads BT.709 as BT.601 unless the target's standard differs. RGB has none, so nothing else changes.
        target = "ITU601" if planes and planes.standard == BT_709 else None
        pixels = frame.to_ndarray(width=width, height=height, format=pixel_format, dst_colorspace=target)
        yield Frame(upright(pixels, *turn), *place, aspect**order, planes)


def _planes(frame: av.VideoFrame, turn: tuple[bool, bool, bool]) -> Planes | None:
    """Upright views of the frame's own memory, if it is of the usual kind."""
    is_usual = frame.format.name == "yuv420p" and frame.color_range != _FULL_RANGE and frame.colorspace in _STANDARDS
    if not is_usual or frame.width % 2 or frame.height % 2 or any(plane.line_size < 0 for plane in frame.planes):
        return None
    y, cb, cr = (
        upright(np.asarray(memoryview(plane)).reshape(plane.height, -1)[:, : plane.width], *turn)
        for plane in frame.planes
    )
    return Planes(y, cb, cr, _STANDARDS[frame.colorspace])


def _decode(container: Container, timeline: Timeline) -> Iterator[av.VideoFrame]:
    codec = container.stream.codec_context
    if codec.name in ("h264", "libdav1d"):
        codec.thread_count = 1  # with threads, h264 patches no damage and dav1d reports it late
    # Given a header, these decoders pass quietly over a start between key frames, so any error of theirs is damage.
    tolerant = codec.name in ("h264", "hevc") and bool(codec.extradata) and not container.streamed
    for packet in chain(container.packets(timeline), [None]):  # None drains the decoder
        # A decoder may pass over a wiped packet in silence. Only a raw frame can start with so many zeros.
        failed = wiped = packet is not None and codec.name != "rawvideo" and memoryview(packet)[:16] == bytes(16)
        try:
            frames = codec.decode(packet)
            failed &= not any(frame.pts == timeline.serial for frame in frames)
        except av.FFmpegError:
            frames, failed = [], True
        if failed and timeline.note_failure(certain=wiped or tolerant):
            container.note_harm(timeline.serial, timeline)
        for frame in frames:
            if frame.is_corrupt:
                container.note_harm(frame.pts or timeline.serial, timeline)
            yield frame


def _deep_format(stored: av.VideoFormat | None) -> str:
    """The pixel format that keeps all of a stream's depth, or "" if 8 bits do."""
    if stored is None or not stored.components:
        return ""
    bits = stored.bits_per_pixel if "bayer" in stored.name else max(each.bits for each in stored.components)
    if bits <= 8:
        return ""
    grey = stored.name.startswith(("gray", "ya"))
    if "f32" in stored.name or "f16" in stored.name:
        return "grayf32le" if grey else "gbrpf32le"
    return "gray16le" if grey else "rgb48le"
