"""Healthy video files, as cameras and tools write them."""

import os
import select
import socket
import struct
import threading
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

av = pytest.importorskip("av")

from gpufgt.video.files import Footage, VideoWriter  # noqa: E402
from tests.footage.recordings import RATE, add_video, assert_whole, encode, numbered_frames, read  # noqa: E402

FRAMES = np.random.default_rng(0).integers(0, 256, (7, 4, 6, 3), np.uint8).repeat(8, 1).repeat(8, 2)
UNEVEN = np.cumsum([0] + [0.04, 0.04, 0.12, 0.04, 0.5] * 12)[:60]
needs_fifos = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no FIFOs here")


def assert_alike(frames, expected):
    assert np.shape(frames) == np.shape(expected)
    assert np.abs(np.subtract(frames, expected, dtype=int)).mean() < 15


def through_fifo(path):
    def feed():
        with suppress(BrokenPipeError):
            fifo.write_bytes(path.read_bytes())

    os.mkfifo(fifo := path.with_name("fifo"))
    threading.Thread(target=feed, daemon=True).start()
    return fifo


@pytest.mark.parametrize("name", ["12:30.mp4", "file:x.mp4", "100%d.mp4"])
def test_what_is_written_is_read_back_whatever_its_name_and_odd_sizes_are_padded(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with VideoWriter(name, (31, 47), 12.5) as writer:
        for frame in FRAMES:
            writer.write(frame[:31, :47])
    footage = Footage(name)
    assert (footage.length, footage.rate, os.listdir()) == (7, 12.5, [name])
    assert_alike(list(footage), FRAMES)
    assert_alike(list(footage), FRAMES)


def test_a_percent_sign_names_no_sequence(tmp_path):
    for name, frame in zip(("%d.png", "1.png", "2.png"), FRAMES, strict=False):
        Image.fromarray(frame).save(tmp_path / name)
    np.testing.assert_array_equal(list(Footage(tmp_path / "%d.png")), FRAMES[:1])


@pytest.mark.parametrize(
    ("a", "b", "c", "d"),
    [(x, 0, 0, y) for x in (1, -1) for y in (1, -1)] + [(0, x, y, 0) for x in (1, -1) for y in (1, -1)],
)
def test_all_eight_display_matrices_are_honoured(tmp_path, a, b, c, d):
    data = bytearray(encode(tmp_path / "phone.mp4", frames=FRAMES, aspect=Fraction(2)).read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    (tmp_path / "phone.mp4").write_bytes(data)
    y, x = np.indices(FRAMES.shape[1:3])
    rows, columns = b * x + d * y, a * x + c * y  # as the MP4 standard defines the matrix
    expected = np.zeros((7, np.ptp(rows) + 1, np.ptp(columns) + 1, 3), np.uint8)
    expected[:, rows - rows.min(), columns - columns.min()] = FRAMES
    frames, _ = read(tmp_path / "phone.mp4")
    assert_alike([frame.pixels for frame in frames], expected)
    assert frames[0].aspect == (2 if a else Fraction(1, 2))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_thumbnail_is_not_the_video_even_if_it_is_first_and_larger(tmp_path, name):
    with av.open(str(tmp_path / name), "w") as container:
        streams = (
            add_video(container, np.zeros((1, 200, 300, 3), np.uint8), "mjpeg"),
            add_video(container, numbered_frames()),
        )
        for packets in streams:
            container.mux(list(packets))
    assert_whole(tmp_path / name)


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = encode(tmp_path / "a.avi", "mjpeg")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe9\xfff"))
    assert_whole(path)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a.mkv", "h264"), ("a.ts", "h264"), ("a.webm", "libvpx")]
)
def test_a_variable_rate_is_no_loss_and_its_times_are_kept(tmp_path, name, codec):
    frames = assert_whole(encode(tmp_path / name, codec, times=UNEVEN))
    with VideoWriter(tmp_path / "copy.mp4", (64, 128), 1000) as writer:
        for frame in frames:
            writer.write(frame.pixels, frame.time, frame.duration)
    with av.open(str(tmp_path / "copy.mp4")) as copy:
        np.testing.assert_allclose([frame.time for frame in copy.decode(video=0)], UNEVEN, atol=1e-4)
        assert copy.duration / av.time_base == pytest.approx(UNEVEN[-1] + frames[-1].duration, abs=2e-3)


@pytest.mark.parametrize("name", ["a.h264", "a.avi"])
def test_formats_without_times_of_display_keep_their_rate(tmp_path, name):
    frames = assert_whole(encode(tmp_path / name, rate=12))
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(60) / 12, atol=1e-6)
    assert Footage(tmp_path / name).rate == 12


def test_frames_that_an_edit_list_hides_are_no_loss(tmp_path):
    assert_whole(encode(tmp_path / "a.mp4", times=np.arange(-5, 55) * 0.04), range(6, 61))


@pytest.mark.parametrize("name", ["a.ts", "a.h264"])
def test_a_stream_that_starts_between_key_frames_counts_from_the_first_that_shows(tmp_path, name):
    path = encode(tmp_path / name)
    with av.open(str(path)) as container:
        start = [packet.pos for packet in container.demux()][5]
    path.write_bytes(path.read_bytes()[start:])
    assert_whole(path, range(13, 61))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.ts", "h264", {}),
        ("a.ts", "h264", {"output_ts_offset": "100"}),
        ("a.ts", "h264", {"mpegts_start_pid": "512"}),
        ("a.ts", "h264", {"mpegts_start_pid": "512", "mpegts_service_id": "5", "mpegts_pmt_start_pid": "768"}),
        ("a.mkv", "mjpeg", {}),
        ("a.avi", "mjpeg", {}),
        ("a.mp4", "h264", {}),
        ("a.mp4", "h264", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_joined_files_run_on_at_the_first_size(tmp_path, name, codec, options):
    larger = numbered_frames(34, first=27).repeat(2, 1).repeat(2, 2)
    first = encode(
        tmp_path / name, codec, numbered_frames(26), options=options if "movflags" in options else {}
    ).read_bytes()
    second = encode(tmp_path / name, codec, larger, options=options).read_bytes()
    (tmp_path / name).write_bytes(first + second)
    frames = assert_whole(tmp_path / name)
    assert {frame.pixels.shape for frame in frames} == {(64, 128, 3)}
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(60) / RATE, atol=1.01 / RATE)


@needs_fifos
@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4", "a.avi", "a.tif"])
def test_a_pipe_gives_every_frame_even_if_its_index_comes_last(tmp_path, name):
    if name == "a.tif":
        first, *others = map(Image.fromarray, numbered_frames())
        first.save(tmp_path / name, save_all=True, append_images=others)
    else:
        encode(tmp_path / name)
    assert_whole(through_fifo(tmp_path / name))


@needs_fifos
def test_a_stalled_pipe_can_be_stopped(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    stop = threading.Event()
    threading.Timer(0.05, stop.set).start()
    with pytest.raises(KeyboardInterrupt):
        Footage(tmp_path / "fifo", stop=stop)


@pytest.mark.parametrize("piped", [False, pytest.param(True, marks=needs_fifos)])
@pytest.mark.parametrize(("black", "white"), [(0, 4095), (29_500, 30_100), (0, 65_535)])
def test_deep_video_uses_its_range_by_one_mapping(tmp_path, black, white, piped):
    grey = FRAMES[[0] * 12, ..., 0]
    grey[0], grey[6:, :8, :8], grey[6:, 8:16, :8] = 128, 0, 255
    deep = np.round(black + grey / 255 * (white - black)).astype(np.uint16)
    path = encode(tmp_path / "a.mkv", "ffv1", deep, given="gray16le", stored="gray16le")
    frames = np.array(list(Footage(through_fifo(path) if piped else path)))
    assert_alike(frames[..., 1], grey)
    assert (frames[1:, 16:] == frames[1, 16:]).all()


def test_a_playlist_may_name_files_but_no_address(tmp_path):
    encode(tmp_path / "a.ts")
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{}a.ts\n#EXT-X-ENDLIST\n"
    (tmp_path / "near.m3u8").write_text(playlist.format(""))
    assert_whole(tmp_path / "near.m3u8")
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / "far.m3u8").write_text(playlist.format(f"http://127.0.0.1:{server.getsockname()[1]}/"))
        with pytest.raises(ValueError, match=r"far\.m3u8"):
            Footage(tmp_path / "far.m3u8")
        assert not select.select([server], [], [], 0)[0]


def test_a_webm_that_states_no_rate_keeps_its_times(tmp_path):
    times = np.arange(60) * 0.1 + np.random.default_rng(0).integers(0, 20, 60) / 1000
    data = encode(tmp_path / "a.webm", "libvpx", times=times).read_bytes()
    start = data.index(b"\x23\xe3\x83\x84")  # DefaultDuration, which gives way to a Void element of its size
    (tmp_path / "a.webm").write_bytes(data[:start] + b"\xec\x86" + bytes(6) + data[start + 8 :])
    frames = assert_whole(tmp_path / "a.webm")
    np.testing.assert_allclose([frame.time for frame in frames], times - times[0], atol=1e-6)
    assert Footage(tmp_path / "a.webm").rate < 100 and 0.03 < frames[-1].duration < 0.13


@pytest.mark.parametrize(
    ("name", "codec", "is_timed"),
    [("a.mp4", "h264", True), ("a.avi", "mjpeg", True), ("a.h264", "h264", True), ("a.mjpeg", "mjpeg", False)],
)
def test_a_video_says_whether_its_times_are_true(tmp_path, name, codec, is_timed):
    assert Footage(encode(tmp_path / name, codec, FRAMES)).is_timed == is_timed


def test_pictures_have_true_times_only_in_an_animation(tmp_path):
    first, *others = map(Image.fromarray, FRAMES)
    for name, options in {"a.gif": {"duration": 100}, "a.tif": {}, "a.png": {}}.items():
        first.save(tmp_path / name, save_all=name != "a.png", append_images=others * (name != "a.png"), **options)
    (tmp_path / "joined").write_bytes((tmp_path / "a.png").read_bytes() * 3)
    assert [Footage(tmp_path / name).is_timed for name in ("a.gif", "a.tif", "joined", ".")] == [True] + [False] * 3


@pytest.mark.parametrize("size", [(64, 64), (1080, 1920)])
def test_colours_survive_writing_and_thin_lines_keep_theirs_on_any_column(tmp_path, size):
    picture = np.full((64, 64, 3), 128, np.uint8)
    picture[:32] = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (200, 150, 30)]).repeat(16, 0)
    picture[32:, [16, 49]] = 255, 0, 0
    with VideoWriter(tmp_path / "a.mp4", size, 25) as writer:
        writer.write(np.pad(picture, [(0, size[0] - 64), (0, size[1] - 64), (0, 0)]))
    (written,) = (frame[:64, :64].astype(int) for frame in Footage(tmp_path / "a.mp4"))
    np.testing.assert_allclose(written[16, 8::16], picture[16, 8::16], atol=6)
    assert (written[48, [16, 49], 0] - written[48, [16, 49], 1] > 60).all()
