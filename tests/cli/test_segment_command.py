"""`gpufgt segment`, from files to files."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("av")

from gpufgt.cli import main
from gpufgt.video import PeopleSegmenter
from gpufgt.video.files import Footage, VideoWriter
from gpufgt.video.scene import crossing_scene


@pytest.fixture(scope="module")
def scene():
    return list(crossing_scene(40, (101, 181)))[:24]


@pytest.fixture
def folder(scene, tmp_path):
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(scene, 1):
        Image.fromarray(frame.image).save(tmp_path / "frames" / f"{number}.bmp")
    return tmp_path / "frames"


def segment(video, out, *options):
    return main(["segment", str(video), "--out", str(out), "--quiet", "--device", "cpu", *map(str, options)])


def tracks(out):
    return np.loadtxt(out / "tracks.txt", delimiter=",", ndmin=2)


def test_the_files_hold_what_the_library_returns(scene, folder, tmp_path, capsys):
    out = tmp_path / "new" / "out"
    assert segment(folder, out, "--labels", "--fps", 10) == 0
    assert "24 frames, 2 people" in capsys.readouterr().out
    segmenter, rows = PeopleSegmenter(device="cpu"), []
    for number, frame in enumerate(scene, 1):
        result = segmenter.process(frame.image)
        rows += [[number, person.identity, *person.box, 1, -1, -1, -1] for person in result.people]
        for name in ("identities", "parts"):
            np.testing.assert_array_equal(Image.open(out / name / f"{number:06d}.png"), getattr(result, name))
    np.testing.assert_allclose(tracks(out), rows, atol=0.006)
    overlay = Footage(out / "overlay.mp4")
    assert (overlay.rate, np.shape(list(overlay))) == (10, (24, 102, 182, 3))


def test_a_video_file_with_detections(scene, tmp_path, capsys):
    with VideoWriter(tmp_path / "in.mp4", (101, 181), 15) as writer:
        for frame in scene[15:18]:
            writer.write(frame.image)
    rows, columns = np.nonzero(scene[16].identities == 1)
    box = f"{columns.min()};{rows.min()};{np.ptp(columns)};{np.ptp(rows)}"
    (tmp_path / "det.csv").write_text(f"1;-1;{box}\n70;-1;{box}\n")
    options = "--detections", tmp_path / "det.csv", "--first-frame", 0
    assert segment(tmp_path / "in.mp4", tmp_path / "out", *options) == 0
    assert "runs to frame 71" in capsys.readouterr().err
    assert tracks(tmp_path / "out")[0, :4] == pytest.approx([2, 1, columns.min(), rows.min()], abs=4)


def test_earlier_results_go_only_when_asked_and_only_once_the_input_is_readable(folder, tmp_path, capsys):
    out = tmp_path / "out"
    (out / "parts").mkdir(parents=True)
    for name in ("tracks.txt", "parts/000099.png", "parts/mine.png"):
        (out / name).write_text("earlier")
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "1.png").write_text("not a picture")
    assert segment(folder, out) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert segment(tmp_path / "bad", out, "--overwrite") == 1
    assert (out / "tracks.txt").read_text() == "earlier"
    assert segment(folder, out, "--overwrite") == 0
    assert [path.name for path in (out / "parts").iterdir()] == ["mine.png"]
    assert segment(out / "overlay.mp4", out, "--overwrite") == 1
    assert "is an input" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["missing.mp4", "empty.mp4", "words.txt", "noise.avi", "."])
def test_unreadable_input_gives_one_line_and_writes_nothing(tmp_path, capfd, name):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "words.txt").write_text("1,-1,10,20,30,40\n" * 500)
    (tmp_path / "noise.avi").write_bytes(np.random.default_rng(0).bytes(5000))
    assert segment(tmp_path / name, tmp_path / "out") == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert str(tmp_path / name) in line and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("trouble", "status"), [("cannot be read", 3), ("interrupted", 130)])
def test_an_early_end_leaves_whole_output_and_says_so(folder, tmp_path, capsys, monkeypatch, trouble, status):
    if trouble == "interrupted":
        written, write = [], VideoWriter.write

        def interrupting(writer, picture):
            written.append(write(writer, picture))
            if len(written) == 20:
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(VideoWriter, "write", interrupting)
    else:
        (folder / "21.bmp").write_bytes(b"")
    out = tmp_path / "out"
    assert segment(folder, out, "--labels") == status
    (line,) = capsys.readouterr().err.splitlines()
    assert trouble in line and "first 20 frames" in line
    assert len(list(Footage(out / "overlay.mp4"))) == tracks(out)[-1, 0] == len(list(out.glob("parts/*"))) == 20
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_module_runs_as_a_command():
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-m", "gpufgt", "--help"], capture_output=True, text=True, cwd=root)
    assert done.returncode == 0 and "segment" in done.stdout
