"""Mean-shift filtering beside OpenCV's, segmentation, and tracking. Each group is one workload."""

from itertools import cycle

import cv2
import numpy as np
import pytest
from sklearn.datasets import load_sample_image

from gpufgt.image import mean_shift_filter, mean_shift_segment
from gpufgt.video import MeanShiftTracker

STEPS = 5  # OpenCV's default, and ours
SIZES = {"china.jpg": (640, 427), "china.jpg at 1080p": (1920, 1080), "flower.jpg": (640, 427)}


@pytest.fixture(params=SIZES)
def photo(request):
    """The workload's name, and its pixels."""
    return request.param, cv2.resize(load_sample_image(request.param.split()[0]), SIZES[request.param])


def filter_with_opencv(pixels):
    criteria = cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, STEPS, 1
    return cv2.pyrMeanShiftFiltering(pixels, 8, 16, maxLevel=0, termcrit=criteria)


def test_filter(benchmark, photo):
    benchmark.group, pixels = f"mean-shift filter: {photo[0]}", photo[1]
    # OpenCV's window is a square on whole pixels and ours a disc, so the results are close but not equal.
    corner = pixels[:400, :600]
    theirs = filter_with_opencv(corner)
    assert cv2.PSNR(mean_shift_filter(corner, 8, 16, max_iter=STEPS), theirs) > cv2.PSNR(corner, theirs) + 2
    benchmark.pedantic(mean_shift_filter, (pixels, 8, 16), {"max_iter": STEPS}, rounds=3)


def test_filter_opencv(benchmark, photo):
    benchmark.group, pixels = f"mean-shift filter: {photo[0]}", photo[1]
    benchmark.pedantic(filter_with_opencv, (pixels,), rounds=2)


@pytest.mark.benchmark(group="mean-shift segmentation: china.jpg")
def test_segment(benchmark):
    pixels = load_sample_image("china.jpg")
    labels = mean_shift_segment(pixels)
    assert len({labels[20, 400], labels[250, 200], labels[410, 550]}) == 3  # sky, tower and trees
    benchmark.pedantic(mean_shift_segment, (pixels,), rounds=3)


@pytest.mark.benchmark(group="mean-shift tracker: one frame")
@pytest.mark.parametrize("zoom", [1, 3], ids=["360p", "1080p"])
@pytest.mark.parametrize("hidden", [False, True], ids=["in view", "lost"])
def test_tracker(benchmark, zoom, hidden):
    def film(name):
        scene = cv2.resize(load_sample_image(name), (640 * zoom, 360 * zoom))
        return [np.roll(scene, zoom * shift, axis=1) for shift in (0, 4, 8, 4)]

    frames, box = film("china.jpg"), zoom * np.array([140, 40, 70, 90])
    tracker = MeanShiftTracker(frames[0], box)
    np.testing.assert_allclose(tracker.update(frames[1]), box + np.array([4 * zoom, 0, 0, 0]), atol=2 * zoom)
    upcoming = cycle(film("flower.jpg") if hidden else frames)
    benchmark.pedantic(lambda: tracker.update(next(upcoming)), rounds=100, warmup_rounds=2)
    assert (tracker.confidence < 0.5) == hidden
