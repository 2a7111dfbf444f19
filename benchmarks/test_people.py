"""The whole of `PeopleSegmenter.process`, beside OpenCV's KNN subtractor, which only finds the foreground.

The crowds are rendered. Set GPUFGT_VIDEO, and if you like GPUFGT_DETECTIONS, to add real 1080p footage.
Forty-eight people should cost at most twice what four do, and a thousand detections under a second a frame.
"""

import os
from itertools import islice

import cv2
import numpy as np
import pytest

from benchmarks.targets import CROWD_FRAMES, CROWD_WARM_UP, FRAMES_A_ROUND, crowd
from gpufgt._devices import list_devices
from gpufgt.video import PeopleSegmenter
from gpufgt.video.detections import Detections
from gpufgt.video.files import Footage

ROUNDS = (CROWD_FRAMES - CROWD_WARM_UP) // FRAMES_A_ROUND
SCENES = [(1080, 4), (1080, 16), (1080, 48), (540, 16), "real"]  # rows and people


@pytest.fixture(scope="module", params=SCENES, ids=lambda s: s if s == "real" else "{}p-{}-people".format(*s))
def scene(request):
    """Frames, their detections, and the least number of people to be found."""
    if request.param != "real":
        return crowd(*request.param), None, 0.9 * request.param[1]
    if "GPUFGT_VIDEO" not in os.environ:
        pytest.skip("GPUFGT_VIDEO is not set")
    path = os.environ.get("GPUFGT_DETECTIONS")
    return list(islice(Footage(os.environ["GPUFGT_VIDEO"]), CROWD_FRAMES)), Detections(path) if path else None, 1


def time_frames(benchmark, step, least):
    """Time `step(index)`, which returns how many people or pixels it found."""
    benchmark.group = f"people, {FRAMES_A_ROUND} frames, {benchmark.param.partition('-c')[0]}"
    assert [step(index) for index in range(CROWD_WARM_UP)][-1] >= least
    rest = iter(range(CROWD_WARM_UP, CROWD_FRAMES))
    benchmark.pedantic(lambda: [step(next(rest)) for _ in range(FRAMES_A_ROUND)], rounds=ROUNDS)


@pytest.mark.parametrize("device", list_devices(), ids=lambda device: device.name)
def test_people_segmenter(benchmark, scene, device):
    """Frames start on the host and labels end there, so a GPU's copies are timed too."""
    frames, detections, least = scene
    process = PeopleSegmenter(device=device).process
    time_frames(
        benchmark, lambda i: len(process(frames[i], detections=detections[i + 1] if detections else None).people), least
    )


def test_opencv_knn(benchmark, scene):
    knn = cv2.createBackgroundSubtractorKNN()
    time_frames(benchmark, lambda i: cv2.countNonZero(knn.apply(scene[0][i])), 1)


def thousand_boxes(layout, rng):
    """For a 1080p frame. Those that are spread out or piled up stay within a few pixels from frame to frame."""
    if layout == "random":
        heights = rng.uniform(60, 300, 1000)
        return np.column_stack([rng.uniform(0, 1800, 1000), rng.uniform(0, 1080 - heights), 0.36 * heights, heights])
    if layout == "piled":
        return rng.normal((800, 300, 180, 500), 8, (1000, 4))
    return rng.normal([(38 * (k % 50) + 5, 53 * (k // 50) + 4, 18, 48) for k in range(1000)], 0.5)


@pytest.mark.parametrize("device", list_devices(), ids=lambda device: device.name)
@pytest.mark.parametrize("layout", ["spread", "piled", "random"])
def test_a_thousand_detections(benchmark, layout, device):
    """Each round is one frame, from the first on, so read the maximum. At 2 frames a second, people also leave."""
    rng, frames = np.random.default_rng(0), crowd(1080, 48)
    warm = PeopleSegmenter(device=device)
    for frame in frames[:3]:
        warm.process(frame, detections=thousand_boxes("random", rng)[:400])
    process, rest, counts = PeopleSegmenter(fps=2, device=device).process, iter(frames[CROWD_WARM_UP:]), []
    benchmark.group = "people, one frame, 1,000 detections"
    benchmark.pedantic(
        lambda frame, boxes: counts.append(len(process(frame, detections=boxes).people)),
        setup=lambda: ((next(rest), thousand_boxes(layout, rng)), {}),
        rounds=10,
    )
    assert counts[0] == 1000 and min(counts) > 0
