"""Colour models over a 1080p frame. Set GPUFGT_VIDEO to a video file to use real footage."""

import numpy as np
import pytest
from scipy.special import logsumexp

from benchmarks.footage import full_hd_frames
from gpufgt import color
from gpufgt._devices import list_devices

PATCHES = [np.s_[top : top + 400, left : left + 250] for top in (200, 600) for left in (300, 900, 1500)]


@pytest.fixture(scope="module")
def frame():
    return full_hd_frames(1)[0]


def plain_numpy(models, pixels):
    """The formula as it reads, in float64, a few thousand pixels at a time to bound the memory."""
    points = color.coordinates(pixels.reshape(-1, 3))
    values = np.empty((len(models), len(points)))
    for row, model in zip(values, models, strict=True):
        samples, step = model.samples, 1 + 500_000 // len(model.samples)
        for start in range(0, len(points), step):
            steps = (points[start : start + step, None] - samples) / model.bandwidth
            row[start : start + step] = logsumexp(-0.5 * (steps**2).sum(axis=2), axis=1)
        row -= np.log(len(samples) * np.prod(model.bandwidth * np.sqrt(2 * np.pi)))
    return values


@pytest.mark.benchmark(group="six colour models, 1080p")
@pytest.mark.parametrize("device", list_devices(), ids=lambda device: device.name)
@pytest.mark.parametrize("samples", [200, 100_000])
def test_six_models(benchmark, frame, device, samples):
    models = [color.ColorModel(frame[patch], max_samples=samples) for patch in PATCHES]
    pixels = device.asarray(frame)

    def evaluate():
        values = color.log_likelihoods(models, pixels, device=device)
        float(values[0, 0, 0])  # waits for a GPU
        return values

    found = np.array(evaluate()[:, ::200, ::300].tolist()).reshape(6, -1)
    assert np.abs(found - plain_numpy(models, frame[::200, ::300])).max() <= 1e-3
    benchmark.pedantic(evaluate, rounds=15 if samples == 200 else 5)


@pytest.mark.benchmark(group="six colour models, 1080p")
def test_plain_numpy_on_a_hundredth_of_the_pixels(benchmark, frame):
    models = [color.ColorModel(frame[patch]) for patch in PATCHES]
    benchmark.pedantic(plain_numpy, (models, frame[::10, ::10]), rounds=2)


@pytest.mark.benchmark(group="colour models, 10,000 pixels")
@pytest.mark.parametrize("count", [6, 60])
def test_a_foreground_region(benchmark, frame, count):
    models = [color.ColorModel(frame[500:600, 30 * k : 30 * k + 60]) for k in range(count)]
    pixels = frame[500:600, 900:1000].copy()
    assert np.abs(color.log_likelihoods(models, pixels[0]) - plain_numpy(models, pixels[0])).max() <= 1e-3
    benchmark(color.log_likelihoods, models, pixels, device="cpu")
