"""`gpufgt segment`, from files to files."""

import os
import signal
import subprocess
import sys
import time
from fractions import Fraction
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("av")

import av

from gpufgt.cli import main
from gpufgt.video import PeopleSegmenter
from gpufgt.video.files import Footage, VideoWriter
from tests.cli.running import find_no_one, segment, tracks
from tests.footage.recordings import encode

ROOT = Path(__file__).parents[2]


def test_the_files_hold_what_the_library_returns(scene, folder, tmp_path, capsys):
    out = tmp_path / "new" / "out"
    assert segment(folder, out, "--labels", "--fps", 10) == 0
    assert "24 frames, 2 people" in capsys.readouterr().out
    segmenter, rows = PeopleSegmenter(fps=10, device="cpu"), []
    for number, frame in enumerate(scene, 1):
        result = segmenter.process(frame.image, time=(number - 1) / 10)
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


def test_lost_frames_are_named_and_the_others_keep_their_numbers(folder, tmp_path, capsys):
    for number in (1, 19, 20):
        (folder / f"{number}.bmp").write_bytes(b"")
    (tmp_path / "det.txt").write_text("".join(f"{n},-1,{5 * n},20,25,60\n" for n in range(17, 25)))
    out = tmp_path / "out"
    assert segment(folder, out, "--labels", "--detections", tmp_path / "det.txt") == 3
    (line,) = capsys.readouterr().err.splitlines()
    assert "lost frames 1, 19-20 " in line
    assert sorted(int(path.stem) for path in out.glob("parts/*")) == [*range(2, 19), *range(21, 25)]
    assert {18, 21, 24} <= set(tracks(out)[:, 0]) and not {19, 20} & set(tracks(out)[:, 0])
    assert [round(25 * frame.time, 3) for frame in Footage(out / "overlay.mp4").numbered()] == list(range(24))


def test_detections_are_matched_by_the_inputs_numbers(folder, tmp_path, monkeypatch):
    (folder / "2.bmp").write_bytes(b"")
    (tmp_path / "det.txt").write_text("".join(f"{n},-1,{n},20,25,60\n" for n in range(1, 25)))
    calls = find_no_one(monkeypatch)
    assert segment(folder, tmp_path / "out", "--detections", tmp_path / "det.txt") == 3
    assert [call["detections"][0, 0] for call in calls] == [1, *range(3, 25)]


def test_the_overlay_keeps_times_and_aspect_and_no_bar_goes_to_a_file(scene, tmp_path, capsys):
    times = [0, 0.04, 0.5, 0.54, 2]
    path = encode(
        tmp_path / "a.mp4", frames=[each.image[:100, :180] for each in scene[:5]], times=times, aspect=Fraction(2)
    )
    assert main(["segment", str(path), "--out", str(tmp_path / "out")]) == 0
    assert not capsys.readouterr().err
    with av.open(str(tmp_path / "out" / "overlay.mp4")) as overlay:
        assert overlay.streams.video[0].sample_aspect_ratio == 2
        assert [frame.time for frame in overlay.decode()] == pytest.approx(times, abs=1e-4)


@pytest.mark.parametrize(("black", "white"), [(0, 4095), (29_500, 30_100)])
def test_people_are_found_in_deep_frames(scene, tmp_path, capsys, black, white):
    for number, frame in enumerate(scene):
        deep = black + frame.image.mean(axis=2) / 255 * (white - black)
        Image.fromarray(deep.astype(np.uint16)).save(tmp_path / f"{number}.png")
    assert segment(tmp_path, tmp_path / "out") == 0
    assert "24 frames, 2 people" in capsys.readouterr().out


@pytest.mark.parametrize("name", [name for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)])
@pytest.mark.parametrize(
    ("owner", "method", "call", "ends"),
    [(VideoWriter, "write", 12, range(12, 22)), (PeopleSegmenter, "process", 21, [20])],  # the writer lags behind
)
def test_a_signal_leaves_whole_output_and_says_so(
    folder, tmp_path, capsys, monkeypatch, name, owner, method, call, ends
):
    (folder / "23.bmp").write_bytes(b"")  # the reader may have met this, but the results end before it
    (tmp_path / "det.txt").write_text("".join(f"{n},-1,70,20,25,60\n" for n in range(1, 25)))  # rows for every frame
    calls, original, number = count(1), getattr(owner, method), getattr(signal, name)

    def interrupting(*arguments, **options):
        if next(calls) == call:
            signal.raise_signal(number)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, interrupting)
    out, before = tmp_path / "out", signal.signal(number, signal.default_int_handler)
    try:
        assert segment(folder, out, "--labels", "--detections", tmp_path / "det.txt") == 130
    finally:
        assert signal.signal(number, before) is signal.default_int_handler
    (line,) = capsys.readouterr().err.splitlines()
    last = len(list(Footage(out / "overlay.mp4")))
    assert "interrupted" in line and line.endswith(f"first {last} frames") and last in ends
    assert last == tracks(out)[-1, 0] == len(list(out.glob("parts/*"))) == len(list(out.glob("identities/*")))


@pytest.mark.skipif(os.name != "posix", reason="needs a terminal and /dev/stdin")
def test_a_closed_terminal_ends_a_stalled_pipe_with_whole_output(tmp_path):
    data = encode(tmp_path / "a.mkv", "mjpeg").read_bytes()
    terminal, its_end = os.openpty()
    command = [sys.executable, "-m", "gpufgt", "segment", "/dev/stdin", "--out", tmp_path, "--labels"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=its_end, stderr=its_end, cwd=ROOT) as child:
        os.close(its_end)
        child.stdin.write(data[:-500])
        child.stdin.flush()
        while child.poll() is None and not (tmp_path / "parts" / "000040.png").exists():
            time.sleep(0.05)
        os.close(terminal)
        child.send_signal(signal.SIGHUP)
        assert child.wait() == 130
    assert len(list(Footage(tmp_path / "overlay.mp4"))) == len(list(tmp_path.glob("parts/*"))) >= 40


def test_the_module_runs_as_a_command():
    done = subprocess.run([sys.executable, "-m", "gpufgt", "--help"], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0 and "segment" in done.stdout
