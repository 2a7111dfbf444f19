"""The packets of a file's main video stream, and every sign that the container gives of missing ones."""

import math
import mmap
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import av
from av.stream import Disposition

from gpufgt.video.footage.frames import DEFAULT_RATE
from gpufgt.video.footage.pipes import Pipe
from gpufgt.video.footage.timeline import Timeline

_OPTIONS = {
    "protocol_whitelist": "file,crypto,data",  # a playlist may name other files, but nothing on a network
    "pattern_type": "none",  # %d in a name is text
    "fflags": "+sortdts",  # follow an AVI's index, without which the frames after damage are miscounted
}
# Joined transport streams may number their tracks differently. A file is opened again there; a pipe cannot be.
_PIPE_OPTIONS = {**_OPTIONS, "merge_pmt_versions": "1"}
# Before version 19, PyAV refuses a file whose tags are not UTF-8.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
_MP4, _MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"
_INDEXED = (_MP4, "avi")  # their index lists every packet, so none goes missing unseen
_SILENT = ("asf", "mpeg", "nut", "yuv4mpegpipe")  # they pass over damage and a cut end without a word
# Of several such files joined by `cat`, FFmpeg reads only the first. The next starts with the same bytes here.
_MARKS = {_MP4: range(4, 12), "avi": range(8, 16), "flv": range(13), "asf": range(16)}
_STILL = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image

_FRAMING_BYTES = 50  # about what a container puts between two packets
_LEAST_FRAME_BYTES = 32  # a smaller packet may only say that nothing has changed
_TRAILER_BYTES = 4096  # at most what a healthy file holds after its last packet, an index apart
_FIRST_PACKETS = 3  # skips between these are the writer's padding, not damage
_END_SLACK_SECONDS = 0.5  # containers round their duration, and some count the start-up delay in it
_MOST_FAILURES = 1000  # in a row, after which the rest of the file is given up


class Container:
    """One pass through `file`, which was opened from `path`, from byte `start` on."""

    def __init__(self, file: IO[bytes] | Pipe, start: int, path: Path, stop: threading.Event) -> None:
        self._file, self._start, self._stop = file, start, stop
        if isinstance(file, Pipe):
            file.rewind()
        opened, options = (file, _PIPE_OPTIONS) if isinstance(file, Pipe) else (_Tail(file, start, path), _OPTIONS)
        try:
            with _complaints() as logs, warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".* did not use these options")  # the format is not yet known
                self._input = av.open(opened, "r", container_options=options, **_ANY_TAGS)
        except (av.FFmpegError, OSError) as error:
            raise ValueError(f"{path} cannot be read as video: {error.strerror}") from error
        self.kind = self._input.format.name
        streams = [each for each in self._input.streams.video if each.codec_context and not each.disposition & _STILL]
        if not streams or self.kind == "tty":  # which would render a text file as a video of a terminal
            self.close()
            raise ValueError(f"{path} holds no video that FFmpeg can decode")
        # A transport stream has no thumbnails, and a second stream in it may be that of a file joined to its end.
        self.stream = stream = _main_stream(streams, largest=self.kind != "mpegts")

        flags = self._input.format.flags
        self._bare = bool(flags & av.format.Flags.no_timestamps.value)
        self.streamed = self._bare or bool(flags & av.format.Flags.ts_discont.value)
        """Whether the format is made to be cut and joined anywhere, and so states no length."""
        stated = stream.codec_context.framerate if self._bare else stream.average_rate or stream.guessed_rate
        self.rate = as_fraction(stated or stream.average_rate) or DEFAULT_RATE
        if self.rate >= 1000 and not stream.average_rate:  # FFmpeg found no rate, and gives that of the file's clock
            self.rate = DEFAULT_RATE
        is_pictures = self.kind.startswith("image2") or self.kind.endswith("_pipe")  # FFmpeg makes up their times
        self.is_timed = bool(stated) if self._bare else not is_pictures
        """Whether the file states its rate or its frames' times."""
        unknown = stream.frames >= 1 << 30  # a writer that could not go back left a placeholder
        self.length = None if unknown else stream.frames or None
        self._duration = 0.0 if unknown else (self._input.duration or 0) / av.time_base
        self.sequel = 0
        """Once the packets are read: the byte at which another file follows, as `cat` joins them, or 0."""

        # FFmpeg reads ahead as it opens a file, so a complaint may come long before the packet that it is about.
        self._broken_stamps: set[str] = set()
        self._complained = self._read_log(logs)
        places = re.findall(r"at (?:pos \d+ \()?(0x[0-9a-f]+)", str(logs)) if self.kind == _MATROSKA else []
        self._first_bad_byte = min((int(place, 16) for place in places), default=math.inf)
        self._end, self._position = 0.0, 0  # the seconds and bytes read, in any stream
        self._count, self._last_dts, self._last_bytes = 0, 0.0, range(0)  # of the video's packets
        self._hidden = self._frames_before = 0
        self._widest_skip = _FRAMING_BYTES
        self._first_skip: int | None = None  # the frame after which bytes were first skipped
        self._ends_badly = False

    def close(self) -> None:
        """Free FFmpeg's memory. The file stays open."""
        self._input.close()

    def packets(self, timeline: Timeline) -> Iterator[av.Packet]:
        """The video's packets, with their serials in `timeline` for timestamps."""
        first_dts, self._frames_before = None, timeline.number
        for packet, damaged in self._demux():
            is_video = packet.stream_index == self.stream.index
            if is_video and self.kind == _MP4 and not self.length:
                if packet.dts == first_dts:  # FFmpeg has run on into a second file, whose offsets it gets wrong
                    break
                first_dts = packet.dts if first_dts is None else first_dts
            skipped = self._look_for_break(packet, damaged, timeline)
            pts, dts, duration = (
                None if ticks is None else ticks * float(packet.time_base)
                for ticks in (packet.pts, packet.dts, packet.duration)
            )
            self._end = max(self._end, max(pts or 0, dts or 0) + (duration or 0))
            if not is_video:
                continue
            position = packet.pos or self._last_bytes.start
            if not self._count and self._first_bad_byte < position:
                timeline.start_at(0.0)
                timeline.note_break(1, certain=True)
            self._count, self._last_dts, self._ends_badly = self._count + 1, dts or 0, False
            self._last_bytes = range(position, position + packet.size)
            guessed = self._bare or self.kind in ("avi", "asf")  # they store no time of display
            optional = packet.size < _LEAST_FRAME_BYTES or self.stream.codec_context.name == "vp8"  # may not show
            key, hidden = packet.is_keyframe, packet.is_discard
            recording = timeline.recording
            packet.pts = timeline.add(None if guessed else pts, dts, duration or 0, key, hidden, optional)
            self._hidden += hidden
            if timeline.recording > recording and skipped > max((self._input.size or 0) / 20, 2 * _TRAILER_BYTES):
                timeline.damage.doubt(timeline.number)  # between two recordings lies one that FFmpeg passed over
            yield packet
        self._ends_badly |= self._is_torn()
        # Edit lists leave fewer frames than stated, but they do fill the time.
        suspect = self._count < self.length if self.length else self._complained
        if suspect and not self.streamed and self.kind != "avi":
            self._ends_badly |= self._duration - self._end > 0.75 * timeline.step
        if self._ends_badly and self._count != self.length:
            timeline.note_break(timeline.serial, certain=True)
        self.sequel = self._find_sequel()

    def note_harm(self, serial: int, timeline: Timeline) -> None:
        """The decoder found a packet damaged. What harmed it may have swallowed the next ones."""
        if self.kind not in _INDEXED:
            timeline.note_break(serial, certain=False)
        self._ends_badly |= serial == timeline.serial and (self.streamed or self.kind in _SILENT)
        if self._bare:
            timeline.damage.doubt(timeline.number)

    def check_end(self, timeline: Timeline) -> None:
        """A cut between two packets reads as a clean end. Only the header tells that more was due."""
        last_read, damage = timeline.number, timeline.damage
        step, short, total, end = timeline.step, self._duration - self._end, 0, None
        if self.streamed:  # the duration is FFmpeg's own guess
            cut = self._ends_badly
        elif self.kind == _MP4 and self._count > (self.length or 0):
            # In fragments, with no total. FFmpeg stops at the first damaged one, and only an index should be left.
            unread = (self._input.size or 0) - self._position
            cut = self._ends_badly or (unread > _TRAILER_BYTES + 100 * self._count and not self.sequel)
        elif self.kind == "avi":
            # Its length counts dropped frames too. With no index, FFmpeg counts on past damage as if there were none.
            missing = (self.length or 0) - round(self._last_dts * self.rate) - 1
            cut, total = missing > 0 and self._count < (self.length or 0), self._count + missing
            if self._first_skip is not None and (cut or not self.length):
                damage.doubt(self._first_skip)
                cut = False
        elif self.length:
            cut, total = self._count < self.length and self._ends_badly, self.length - self._hidden
        else:
            troubled = self._complained or self._ends_badly
            cut = short > (0.75 * step if troubled else max(_END_SLACK_SECONDS, 2 * step))
            cut |= self._ends_badly if self.kind in _SILENT else troubled and not self._duration
            if cut and self._duration and len(self._input.streams) == 1:  # sound may outlast the pictures
                end = self._duration
            if self._complained and not (cut or damage or timeline.is_steady) and self.kind != _MATROSKA:
                damage.doubt(0)  # FFmpeg did not say where the damage is, and any gap in time may be it
        timeline.finish(end)
        if cut:
            damage.lose(timeline.number + 1, self._frames_before + total - timeline.number)
            damage.truncated_after = last_read

    def _demux(self) -> Iterator[tuple[av.Packet, bool]]:
        """The packets of every stream, and whether the container was damaged before each."""
        packets, failures, damaged = self._input.demux(), 0, False
        while failures < _MOST_FAILURES and not self._stop.is_set():
            with _complaints() as logs:
                try:
                    packet = next(packets)
                except (StopIteration, IndexError):  # older PyAV ends with the second, if a stream appeared midway
                    packet = None
                except av.FFmpegError:
                    packets, failures, damaged = self._input.demux(), failures + 1, True
                    continue
            damaged |= self._read_log(logs)
            if packet is None:
                break
            if packet.size:
                yield packet, damaged
                failures, damaged = 0, False
        self._ends_badly |= damaged

    def _read_log(self, logs: list[tuple[int, str, str]]) -> bool:
        """Whether the container reports an error. Corrupt packets are noted too: a parser may drop their flag."""
        self._broken_stamps.update(re.findall(r"Packet corrupt \((stream = \d+, dts = -?\d+)", str(logs)))
        return any(name == self.kind and level <= av.logging.ERROR for level, name, _ in logs)

    def _look_for_break(self, packet: av.Packet, damaged: bool, timeline: Timeline) -> int:
        """Tell `timeline` if packets may be missing before this one. Returns the bytes skipped, if unusually many."""
        skipped = 0
        if packet.pos is not None:
            skipped = packet.pos - self._position if self._position else 0
            self._position = max(self._position, packet.pos + packet.size)
        jumped = skipped > 2 * self._widest_skip
        if jumped and self._count > _FIRST_PACKETS and self._first_skip is None:
            self._first_skip = timeline.number
        damaged |= jumped and self._complained
        if not damaged:
            self._widest_skip = max(self._widest_skip, skipped)
        broken = packet.is_corrupt or f"stream = {packet.stream_index}, dts = {packet.dts}" in self._broken_stamps
        if self.kind not in _INDEXED and (damaged or broken or (jumped and self.kind in _SILENT)):
            timeline.note_break(timeline.serial + 1, certain=damaged)
        return skipped if jumped else 0

    def _is_torn(self) -> bool:
        """Whether the file ends inside one of its blocks, in formats whose blocks have one size."""
        if (size := self._input.size or 0) <= 0:
            return False
        if self.kind == "mpegts":
            return all(size % block and (size - self._last_bytes.start) % block for block in (188, 192, 204))
        return self.kind == "yuv4mpegpipe" and size > self._position

    def _find_sequel(self) -> int:
        if isinstance(self._file, Pipe) or not self._count:
            return 0
        if self.kind == "mpegts":  # which runs on by itself, unless the next file has another programme
            size, last = self._input.size or 0, self._last_bytes
            unread = size - last.stop - len(last)
            return self._start + last.start + 188 if unread > max(size / 50, _TRAILER_BYTES) else 0
        if (mark := _MARKS.get(self.kind)) is None:
            return 0
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            found = data.find(data[self._start + mark.start : self._start + mark.stop], self._start + self._position)
        return max(found - mark.start, 0)


def as_fraction(ratio: Any) -> Fraction:
    """One of PyAV's ratios, or 0 if it is unknown."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


class _Tail:
    """A file from byte `start` on."""

    def __init__(self, file: IO[bytes], start: int, path: Path) -> None:
        self._file, self._start, self.read = file, start, file.read
        self.name = str(path.absolute())  # a hint of the format. A relative "http:x" would pass for an address
        file.seek(start)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._file.seek(offset + self._start * (whence == os.SEEK_SET), whence) - self._start
        except (OSError, OverflowError):  # to where a damaged index points
            return -1

    def tell(self) -> int:
        return self._file.tell() - self._start


@contextmanager
def _complaints() -> Iterator[list[tuple[int, str, str]]]:
    """FFmpeg's log. A container that skips damage says so only there, and PyAV keeps it off by default."""
    level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
    with av.logging.Capture() as logs:
        av.logging.set_level(av.logging.WARNING)
        av.logging.set_skip_repeated(False)
        try:
            yield logs
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skips)


def _main_stream(streams: list[av.VideoStream], largest: bool) -> av.VideoStream:
    """The largest, or else the first, of the streams that last: not a thumbnail, a poster or a preview."""

    def seconds(stream: av.VideoStream) -> float:
        if stream.frames == 1:
            return 0
        if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):  # Matroska's
            return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
        return float((stream.duration or 0) * as_fraction(stream.time_base))

    def rank(stream: av.VideoStream) -> tuple[bool, int]:
        codec = stream.codec_context
        if not largest:
            return codec.width > 0, 0
        lasts = seconds(stream) >= longest / 2 if longest else codec.name not in ("mjpeg", "png")
        return lasts, codec.width * codec.height

    longest = max(map(seconds, streams))
    return max(streams, key=rank)
