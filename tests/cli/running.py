"""Running `gpufgt segment` in the tests' own process."""

import numpy as np

from gpufgt.cli import main
from gpufgt.video import PeopleSegmenter, Segmentation


def segment(video, out, *options):
    return main(["segment", str(video), "--out", str(out), "--quiet", "--device", "cpu", *map(str, options)])


def tracks(out):
    return np.loadtxt(out / "tracks.txt", delimiter=",", ndmin=2)


def find_no_one(monkeypatch, problem=lambda count: None):
    """Stand in for the segmenter's work. Returns a list that gains the options of each call."""
    calls = []

    def process(segmenter, frame, **options):
        calls.append(options)
        size = frame.shape[:2]
        return Segmentation(np.zeros(size, np.int32), np.zeros(size, np.uint8), (), problem(len(calls)))

    monkeypatch.setattr(PeopleSegmenter, "process", process)
    return calls
