"""The threads of `gpufgt segment`: they keep close together, and an error in any ends the run."""

import errno
import os
import threading
from itertools import count
from pathlib import Path

import pytest

pytest.importorskip("av")

from gpufgt.cli.segment.threads import Worker, queue_length, read_ahead
from gpufgt.cli.stopping import StopRequests
from gpufgt.video import PeopleSegmenter
from gpufgt.video.files import Footage, VideoWriter
from gpufgt.video.footage import pictures
from tests.cli.running import find_no_one, segment
from tests.footage.recordings import encode, numbered_frames


@pytest.fixture(autouse=True)
def no_thread_outlives_the_run():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpufgt-")]


def fail_at(monkeypatch, owner, name, call):
    calls, original = count(1), getattr(owner, name)

    def failing(*arguments, **options):
        if next(calls) == call:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


def test_the_reader_is_ahead_by_no_more_than_its_length():
    made = []
    source = (made.append(number) or number for number in range(100))
    for expected, number in enumerate(read_ahead(source, 3, StopRequests())):
        assert number == expected and len(made) <= number + 1 + 3
    assert number == 99


def test_a_worker_is_behind_by_no_more_than_its_length():
    done = []
    with Worker(3, StopRequests()) as worker:
        for number in range(100):
            worker.submit(done.append, number)
            assert len(done) >= number + 1 - 3
    assert done == list(range(100))


def test_large_frames_have_short_queues():
    assert [queue_length(size) for size in ((90, 160), (1080, 1920), (2160, 3840), (4320, 7680))] == [8, 4, 1, 1]


@pytest.mark.parametrize("call", [2, 24])
@pytest.mark.parametrize(
    ("owner", "name"),
    [(pictures, "_resize"), (PeopleSegmenter, "process"), (VideoWriter, "write"), (Path, "write_bytes")],
)
def test_an_error_in_any_thread_is_the_runs_one_line(folder, tmp_path, capfd, monkeypatch, owner, name, call):
    find_no_one(monkeypatch)
    fail_at(monkeypatch, owner, name, call)
    assert segment(folder, tmp_path / "out", "--labels") == 1
    assert capfd.readouterr() == ("", f"gpufgt: error: [Errno {errno.ENOSPC}] No space left on device\n")
    if owner is not Path:  # the overlay is closed in good order, and has no hole
        assert Footage(tmp_path / "out" / "overlay.mp4").length == call - 1


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd")
@pytest.mark.parametrize(("owner", "name"), [(PeopleSegmenter, "process"), (VideoWriter, "write")])
def test_an_error_ends_the_run_while_the_pipe_has_stalled(tmp_path, capsys, monkeypatch, owner, name):
    data = encode(tmp_path / "a.mkv", "mjpeg", numbered_frames(12)[:, :32, :32]).read_bytes()
    calls = find_no_one(monkeypatch)
    fail_at(monkeypatch, owner, name, 10)
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as pipe:
        pipe.write(data[:-300])
        assert segment(f"/dev/fd/{reading}", tmp_path / "out") == 1
    assert "No space left" in capsys.readouterr().err and len(calls) < 12


@pytest.mark.parametrize("frames", [10, 250])  # the encoder meets the limit as it closes, or on its way
def test_a_disk_that_fills_under_the_overlay_gives_one_line(tmp_path, capsys, monkeypatch, frames):
    resource = pytest.importorskip("resource")
    path, limits = (
        encode(tmp_path / "a.avi", "mjpeg", numbered_frames(frames)),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    find_no_one(monkeypatch)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        status = segment(path, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 1 and "File too large" in line
