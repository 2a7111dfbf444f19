"""What `gpufgt segment` tells the segmenter, and what it makes of a frame in which no one could be looked for."""

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("av")

from gpufgt import video
from gpufgt.cli import main
from gpufgt.video.files import Footage
from tests.cli.running import find_no_one, segment, tracks
from tests.footage.recordings import encode, numbered_frames


@pytest.fixture
def out(tmp_path):
    """A folder with the results of an earlier run."""
    (tmp_path / "out").mkdir()
    for name in ("overlay.mp4", "tracks.txt"):
        (tmp_path / "out" / name).write_text("earlier")
    return tmp_path / "out"


def test_no_overlay_gives_the_same_tracks_and_leaves_no_stale_video(folder, out, tmp_path):
    assert segment(folder, out, "--no-overlay", "--overwrite") == segment(folder, tmp_path / "full") == 0
    assert [path.name for path in out.iterdir()] == ["tracks.txt"]
    np.testing.assert_array_equal(tracks(out), tracks(tmp_path / "full"))


def test_no_one_is_found_under_the_mask(folder, tmp_path, capsys):
    Image.fromarray(np.indices((50, 90))[1] < 44).save(tmp_path / "mask.png")
    assert segment(folder, tmp_path / "out", "--ignore", tmp_path / "mask.png", "--labels") == 0
    seen = np.any([Image.open(path) for path in tmp_path.glob("out/parts/*")], axis=0)
    assert seen[:, 90:].any() and not seen[:, :88].any() and not capsys.readouterr().err


@pytest.mark.parametrize(("columns", "warning"), [(0, "hides nothing"), (72, "hides 80% of the frame")])
def test_a_mask_that_may_be_a_mistake_gets_a_warning(folder, tmp_path, capsys, monkeypatch, columns, warning):
    find_no_one(monkeypatch)
    Image.fromarray(np.indices((50, 90))[1] < columns).save(tmp_path / "mask.png")
    assert segment(folder, tmp_path / "out", "--ignore", tmp_path / "mask.png", "--no-overlay") == 0
    assert warning in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [("out/parts/000001.png", "is an input"), ("frames/mask.png", "among the frames"), ("a.png", "the whole frame")],
)
def test_a_bad_mask_costs_no_earlier_results(folder, out, tmp_path, capsys, name, message):
    (out / "parts").mkdir()
    Image.new("L", (181, 101), 255).save(tmp_path / name)
    assert segment(folder, out, "--overwrite", "--ignore", tmp_path / name) == 1
    assert message in capsys.readouterr().err
    assert (tmp_path / name).exists() and (out / "tracks.txt").read_text() == "earlier"


@pytest.mark.parametrize(
    ("options", "model", "runs"),
    [(["--detect"], (), 12), (["--detect", "my/model", "--detect-rate", 3], ("my/model",), 6)],
)
def test_the_detector_runs_at_its_rate(folder, tmp_path, monkeypatch, options, model, runs):
    made, frames = [], []

    def detector(*arguments, device):
        made.append((arguments, device))
        return lambda frame: frames.append(frame) or [(70, 20, 25, 60, 0.9)]

    monkeypatch.setattr(video, "Detector", detector)
    assert segment(folder, tmp_path / "out", "--fps", 12, "--no-overlay", *options) == 0
    assert (made, len(frames)) == ([(model, "cpu")], runs)
    assert tracks(tmp_path / "out")[0, 2:4] == pytest.approx([70, 20], abs=4)


def test_a_detector_that_cannot_be_loaded_costs_no_earlier_results(folder, out, capsys, monkeypatch):
    def detector(device):
        raise ImportError("it needs an extra")

    monkeypatch.setattr(video, "Detector", detector)
    assert segment(folder, out, "--overwrite", "--detect") == 1
    assert capsys.readouterr().err == "gpufgt: error: it needs an extra\n"
    assert (out / "tracks.txt").read_text() == "earlier"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--detect", "street.mp4"], "--detect took street.mp4 for its MODEL"),
        (["--detect"], "required: VIDEO"),
        (["a.mp4", "--detect", __file__], "boxes go to --detections"),
        (["a.mp4", "--detect", ""], "is empty"),
        (["a.mp4", "--detect", "--detections", "det.txt"], "not allowed with"),
        (["a.mp4", "--detect-rate", "3"], "needs --detect"),
        (["a.mp4", "--detect", "--detect-rate", "0"], "0 is not a number between"),
        (["a.mp4", "--fps", "fast"], "fast is not a number between"),
    ],
)
def test_wrong_options_are_named(capsys, words, message):
    with pytest.raises(SystemExit, match="2"):
        main(["segment", *words, "--out", "results"])
    assert message in capsys.readouterr().err


def test_times_are_the_inputs_own_or_those_of_fps_or_none(folder, tmp_path, monkeypatch):
    def times_given(path, *options):
        calls = find_no_one(monkeypatch)
        segment(path, tmp_path / "out", "--overwrite", *options)
        return [call["time"] for call in calls]

    uneven = encode(tmp_path / "a.mp4", frames=numbered_frames(4), times=[0, 0.04, 0.5, 0.54])
    (folder / "3.bmp").write_bytes(b"")
    assert times_given(uneven) == pytest.approx([0, 0.04, 0.5, 0.54])
    assert times_given(uneven, "--fps", 2) == [0, 0.5, 1, 1.5]
    assert times_given(folder, "--fps", 2)[:4] == [0, 0.5, 1.5, 2]
    assert times_given(folder) == [None] * 23

    numbered, wrong = Footage.numbered, [0, 500, 0.5, 0.5]
    monkeypatch.setattr(
        Footage, "numbered", lambda self: (f._replace(time=wrong[f.number - 1]) for f in numbered(self))
    )
    assert (np.diff(times_given(uneven)) > 0).all()


def test_a_sparse_detections_file_says_nothing_between_its_frames(folder, tmp_path, monkeypatch):
    (tmp_path / "det.txt").write_text("".join(f"{n},-1,5,20,25,60\n" for n in range(1, 25, 3)))
    calls = find_no_one(monkeypatch)
    assert segment(folder, tmp_path / "out", "--detections", tmp_path / "det.txt", "--no-overlay") == 0
    assert [call["detections"] is not None for call in calls] == [True, False, False] * 8


@pytest.mark.parametrize(
    ("frames", "fps", "status", "named"),
    [
        (range(3, 61), 15, 4, "frames 3-60"),
        ([7, 8], 15, 0, "frames 7-8"),
        ([7, 8], 2, 4, "frames 7-8"),  # a whole second
        ([7, 20, 30, 40], 15, 4, "frames 7, 20, 30, 40"),  # moments that add up
    ],
)
def test_frames_where_no_one_could_be_looked_for_are_named(tmp_path, capsys, monkeypatch, frames, fps, status, named):
    find_no_one(monkeypatch, lambda count: "it shakes" if count in frames else None)
    assert segment(encode(tmp_path / "a.avi", "mjpeg"), tmp_path / "out", "--fps", fps) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(f"{named}: it shakes; pass --detect, or --detections FILE")
    assert ("warning" in line) == (status == 0) and Footage(tmp_path / "out" / "overlay.mp4").length == 60


@pytest.mark.parametrize(("frames", "status"), [(range(5, 20), 4), ([5], 3)])
def test_with_damage_too_both_are_named(folder, tmp_path, capsys, monkeypatch, frames, status):
    (folder / "22.bmp").write_bytes(b"")
    find_no_one(monkeypatch, lambda count: "it shakes" if count in frames else None)
    assert segment(folder, tmp_path / "out", "--no-overlay") == status
    unsearched, damaged = capsys.readouterr().err.splitlines()
    assert "it shakes" in unsearched and "lost frame 22" in damaged
