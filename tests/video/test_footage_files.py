"""Video files and folders of frames: whole, turned and cut short."""

import numpy as np
import pytest
from PIL import Image

av = pytest.importorskip("av")

from gpufgt.video.files import DamagedFootageError, Footage, VideoWriter  # noqa: E402

FRAMES = np.random.default_rng(0).integers(0, 256, (60, 4, 6, 3), np.uint8).repeat(8, 1).repeat(8, 2)


def encode(path, codec="h264", frames=FRAMES, turn=0, options=None):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=10)
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if turn:
            stream.set_display_rotation(turn)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return path


def assert_alike(frames, expected):
    assert np.shape(frames) == np.shape(expected)
    assert np.abs(np.subtract(frames, expected, dtype=int)).mean() < 15


def test_what_is_written_is_read_back_and_odd_sizes_are_padded(tmp_path):
    with VideoWriter(tmp_path / "12:30.mp4", (31, 47), 12.5) as writer:
        for frame in FRAMES[:7]:
            writer.write(frame[:31, :47])
    footage = Footage(tmp_path / "12:30.mp4")
    assert (footage.length, footage.rate) == (7, 12.5)
    assert_alike(list(footage), FRAMES[:7])


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_turned_video_comes_out_upright(tmp_path, quarters):
    path = encode(tmp_path / "phone.mp4", frames=FRAMES[:3], turn=90 * quarters)
    assert_alike(list(Footage(path)), np.rot90(FRAMES[:3], quarters, (1, 2)))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "h264"), ("a.mkv", "h264"), ("a.avi", "mjpeg")])
@pytest.mark.parametrize("between_packets", [False, True])
def test_a_cut_file_gives_its_first_frames_and_then_says_so(tmp_path, name, codec, between_packets):
    path = encode(tmp_path / name, codec, options={"movflags": "faststart"} if name == "a.mp4" else None)
    assert len(list(Footage(path))) == len(FRAMES)
    with av.open(str(path)) as container:
        packet = list(container.demux())[30]
    path.write_bytes(path.read_bytes()[: packet.pos + packet.size - (0 if between_packets else 20)])
    frames = []
    with pytest.raises(DamagedFootageError, match="truncated"):
        frames.extend(Footage(path))
    assert 20 < len(frames) < 35
    assert_alike(frames[:20], FRAMES[:20])


def test_a_folder_is_read_in_natural_order_whatever_its_pictures_hold(tmp_path):
    grey = FRAMES[0, ..., :1].repeat(3, axis=2)
    Image.fromarray(FRAMES[2]).save(tmp_path / "f10.PNG")
    Image.fromarray(FRAMES[1]).convert("RGBA").save(tmp_path / "f9.png")
    Image.fromarray(257 * grey[..., 0].astype(np.uint16)).save(tmp_path / "f1.png")
    for name in ("notes.txt", "._f1.png"):
        (tmp_path / name).write_text("not a frame")
    np.testing.assert_array_equal(list(Footage(tmp_path)), [grey, FRAMES[1], FRAMES[2]])
    Image.fromarray(FRAMES[3, :8]).save(tmp_path / "f11.png")
    with pytest.raises(DamagedFootageError, match=r"f11\.png is 48x8"):
        list(Footage(tmp_path))
