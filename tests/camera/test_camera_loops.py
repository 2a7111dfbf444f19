"""Each loop of the camera family against NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from gpufgt._arrays import to_host
from gpufgt._devices import CPU, choose_device
from gpufgt._layouts.camera import ALIKE, PATCH, STALE, Match
from gpufgt.video.background import _start_history
from gpufgt.video.camera_maps import enlargement

TILTED = np.array([[1.02, 0.03, -2.3], [-0.04, 0.99, 1.6], [1e-4, -2e-4, 1]])


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def means(image, factor):
    rows, columns = len(image) // factor, image.shape[1] // factor
    return image[: rows * factor, : columns * factor].reshape(rows, factor, columns, factor, -1).mean(axis=(1, 3))


def places(matrix, size):
    """The (y, x) to which each pixel goes."""
    y, x = np.indices(size)
    u, v, depth = np.tensordot(matrix, [x, y, np.ones(size)], 1)
    return np.array([v / depth, u / depth])


def is_inside(at, size):
    return ((at > -0.5) & (at < np.reshape(size, (2, 1, 1)) - 0.5)).all(axis=0)


@pytest.mark.parametrize("factor", [2, 3, 16])
def test_a_frame_shrinks_to_its_means(device, to_device, factor):
    frame = noise(37, 101, 3)
    frame[:16, :16] = 255
    small = to_host(choose_device(device).camera.shrink(to_device(frame), factor))
    assert np.abs(small - means(frame, factor)).max() <= 0.5


@settings(derandomize=True, deadline=None, max_examples=30)
@given(factor=st.integers(2, 7), height=st.integers(7, 30), width=st.integers(7, 90))
def test_any_size_shrinks(factor, height, width):
    frame = noise(height, width, 3)
    assert np.abs(CPU.camera.shrink(frame, factor) - means(frame, factor)).max() <= 0.5


@pytest.mark.parametrize("factor", [1, 2])
def test_each_level_of_a_pyramid_halves_the_last(device, to_device, factor):
    picture = noise(71, 93, 3)
    pyramid, top = to_host(choose_device(device).camera.build_pyramid(to_device(picture), factor, 5)), 0
    expected = means(picture, factor).mean(axis=2)
    for _ in range(5):
        level = pyramid[top : top + len(expected), : expected.shape[1]]
        assert np.abs(level - expected).max() <= 0.5
        assert not pyramid[top : top + len(level), level.shape[1] :].any()
        top, expected = top + len(level), means(level, 2)[..., 0]
    assert top == len(pyramid)


@pytest.mark.parametrize(("shift", "guess"), [((0.3, -0.6), (0, 0)), ((4.6, 3.3), (0, 0)), ((-12.4, 2.2), (-12, 2))])
def test_patches_are_found_whatever_the_light(device, to_device, shift, guess):
    loops, size = choose_device(device).camera, (100, 130)
    wall = 128 + sum(1.2 * scale * ndimage.gaussian_filter(noise(*size, seed=scale) - 127.5, scale) for scale in (2, 5))
    pictures = [wall.clip(0, 255), (0.6 * ndimage.shift(wall, shift[::-1], mode="nearest") + 30).clip(0, 255)]
    key, pyramid = (loops.build_pyramid(to_device(np.dstack([each.round()] * 3), np.uint8), 1, 3) for each in pictures)
    matrix = np.vstack([np.column_stack([np.eye(2), guess]), (0, 0, 1)])
    rows = to_host(loops.match_patches(key, pyramid, size[0], 3, (5, 6), matrix))
    match, wanted = Match(*rows.T), rows[:, :2] + shift
    inside = ((wanted > PATCH / 2) & (wanted < np.subtract(size[::-1], PATCH / 2 + 1))).all(axis=1)
    assert inside.sum() >= 20
    assert np.abs(rows[:, 2:4] - wanted)[inside].max() < 0.15
    assert match.correlation[inside].min() > 0.99

    levels = to_host(key)[: size[0]].astype(float)
    for x, y, *_, variance, xx, xy, yy in rows:
        window = tuple(slice(int(middle) - PATCH // 2 + 1, int(middle) + PATCH // 2 + 1) for middle in (y, x))
        spread = np.cov([each[window].ravel() for each in (levels, *np.gradient(levels))], bias=True)
        np.testing.assert_allclose([variance, xx, xy, yy], spread[(0, 2, 1, 1), (0, 2, 2, 1)], rtol=1e-4, atol=1e-3)


def test_a_picture_is_laid_on_the_canvas_and_seeds_what_is_new(device, to_device):
    picture, size, where = noise(30, 41, 3), (34, 45), choose_device(device)
    samples, unseen = noise(34, 16, 3, 64, seed=1), np.random.default_rng(2).choice([0, 7, STALE], size)
    light = np.random.default_rng(3).uniform(0.8, 1.2, (16, 2, 3)).astype(np.float32)
    history = _start_history(to_device(noise(*size, 3)), where)
    history = history._replace(samples=to_device(samples.copy()), light=to_device(light), support=history.support + 9)
    counts = to_device(unseen, np.uint8)
    steadied = to_host(where.camera.steady(to_device(picture), TILTED, history, 5, counts))

    at, pixels = places(TILTED, size), samples[..., :45].transpose(0, 3, 1, 2)
    seen = is_inside(at, picture.shape[:2])
    colours = [ndimage.map_coordinates(plane, at, float, 1, "nearest") for plane in picture.transpose(2, 0, 1)]
    expected = np.where(seen[..., None], np.dstack(colours), np.minimum(pixels[:, :, 5] * light[5, 0], 255))
    assert np.abs(steadied - expected).max() < 0.51
    assert np.array_equal(to_host(counts), np.where(seen, 0, np.minimum(unseen + 1, STALE)))
    new = seen & (unseen == STALE)
    assert np.array_equal(to_host(history.support)[:, :45], np.where(new, 0, 9))
    expected = np.where(new[..., None, None], np.minimum(steadied[:, :, None] / light[:, 0], 255), pixels)
    assert np.abs(to_host(history.samples)[..., :45].transpose(0, 3, 1, 2) - expected).max() < 0.51


@pytest.mark.parametrize("scale", [1, 1 / 2, 1 / 3])
def test_a_mask_comes_back_along_the_frames_edges(device, to_device, scale):
    frame, matrix = noise(77, 139, 3), np.diag([scale, scale, 1]) @ TILTED
    size = int(77 * scale), int(139 * scale)
    steadied, mask = noise(*size, 3, seed=1), ndimage.gaussian_filter(noise(*size) - 128.0, 6 * scale) > 0
    mask[:, size[1] // 2 :] &= np.arange(size[0])[:, None] > 0.7 * size[0]
    restored = to_host(choose_device(device).camera.restore_mask(*map(to_device, (mask, steadied, frame)), matrix))

    last = np.reshape(size, (2, 1, 1)) - 1
    at, balance = places(matrix, frame.shape[:2]).clip(0, last), 0
    for offset in np.ndindex(2, 2):
        near = np.minimum(at.astype(int), last - 1) + np.reshape(offset, (2, 1, 1))
        distance = ((steadied[tuple(near)] - frame.astype(float)) ** 2).sum(axis=2)
        balance += (mask[tuple(near)] - 0.5) * (1 - np.abs(at - near)).prod(axis=0) / (ALIKE + distance)
    assert 0.1 < restored.mean() < 0.9
    assert np.mean(restored != (balance > 0)) < 0.004  # The CPU bends the map in blocks.


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_planes_are_resampled_from_their_nearest_pixels(device, to_device, dtype):
    source = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (20, 3, 32), dtype)
    out = to_device(np.full((24, 3, 40), 7, dtype))
    choose_device(device).camera.resample(to_device(source), out, TILTED, 29)
    at = places(TILTED, (24, 40))
    expected = [
        np.where(is_inside(at, (20, 29)), ndimage.map_coordinates(source[:, plane], at, order=0, mode="nearest"), 7)
        for plane in range(3)
    ]
    assert np.array_equal(to_host(out), np.stack(expected, axis=1))


def test_a_place_between_two_pixels_takes_the_later(device, to_device):
    source, out = noise(8, 1, 12), to_device(np.zeros((4, 1, 6), np.uint8))
    choose_device(device).camera.resample(to_device(source), out, enlargement(2), 12)
    assert np.array_equal(to_host(out), source[1::2, :, 1::2])
