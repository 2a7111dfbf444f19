"""Background subtraction at 1080p, beside OpenCV's KNN. Set GPUFGT_VIDEO to use real footage."""

import cv2
import numpy as np
import pytest

from benchmarks.footage import full_hd_frames
from gpufgt._devices import list_devices
from gpufgt.video import BackgroundModel

WARM_UP, ROUNDS = 20, 8
FRAMES_A_ROUND = 4  # one of which is learned

pytestmark = pytest.mark.benchmark(group=f"background, {FRAMES_A_ROUND} frames of 1080p")


@pytest.fixture(scope="module")
def frames():
    return full_hd_frames(WARM_UP + ROUNDS * FRAMES_A_ROUND)


def time_subtractor(benchmark, apply, frames):
    for frame in frames[:WARM_UP]:
        mask = apply(frame)
    assert 0 < np.count_nonzero(mask) < mask.size / 2
    rest = iter(frames[WARM_UP:])
    # Reading a pixel waits for a GPU.
    benchmark.pedantic(lambda: bool([apply(next(rest)) for _ in range(FRAMES_A_ROUND)][-1][0, 0]), rounds=ROUNDS)


@pytest.mark.parametrize("device", list_devices(), ids=lambda device: device.name)
def test_background_model(benchmark, frames, device):
    time_subtractor(benchmark, BackgroundModel(device=device).apply, [device.asarray(frame) for frame in frames])


def test_opencv_knn(benchmark, frames):
    time_subtractor(benchmark, cv2.createBackgroundSubtractorKNN().apply, frames)
