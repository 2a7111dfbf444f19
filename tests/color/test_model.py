import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt import color
from gpufgt._arrays import to_host
from tests.color import reference
from tests.color.reference import SPACES, as_dtype, assert_within_contract, cloth, log_density

RED, BLUE = np.uint8([200, 20, 20]), np.uint8([20, 20, 200])


def numbered(count):
    """Pixels whose red and green spell their row."""
    return np.column_stack([*np.divmod(np.arange(count), 256), np.zeros(count)]).astype(np.uint8)


def rows_of(model):
    return np.rint(model.samples[:, :2] @ [256 * 255, 255]).astype(int)


@pytest.mark.parametrize("space", SPACES)
def test_coordinates_follow_their_definitions(device, to_device, space):
    pixels = np.vstack([cloth(np.random.default_rng(0), 100, 90), np.zeros((1, 3), np.uint8)])
    for dtype in (np.uint8, np.uint16, np.float64):
        found = to_host(color.coordinates(to_device(as_dtype(pixels, dtype)), space))
        np.testing.assert_allclose(found, reference.coordinates(pixels, space), atol=1e-10)


def test_known_colours():
    np.testing.assert_allclose(color.coordinates([[0, 0, 0], [255, 0, 0]]), [[1 / 3, 1 / 3, 0], [1, 0, 1 / 3]])
    lab = color.coordinates([[255, 255, 255], [255, 0, 0]], "lab")
    np.testing.assert_allclose(lab, [[100, 0, 0], [53.24, 80.09, 67.20]], atol=0.01)


def test_update_adds_the_new_and_drops_the_oldest():
    rng = np.random.default_rng(1)
    pixels, weights, targets = cloth(rng, 90), rng.random(90), cloth(rng, 20)
    model = color.ColorModel(pixels[:40], weights[:40], max_samples=60)
    for stop in (55, 90):
        start = 40 if stop == 55 else 55
        model.update(pixels[start:stop], weights[start:stop])
        kept = slice(max(stop - 60, 0), stop)
        exact = log_density(pixels[kept], weights[kept], "rgs", model.bandwidth, targets)
        assert_within_contract(color.log_likelihoods([model], targets), exact)


def test_count_sets_the_pace_of_adaptation():
    model = color.ColorModel(np.tile(RED, (500, 1)), space="rgb")
    model.update(np.tile(BLUE, (500, 1)), count=50)
    model.update(np.empty((0, 3), np.uint8))
    assert np.array_equal(model.samples[:, 2] > 0.5, np.arange(200) >= 150)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(count=st.integers(1, 3000), limit=st.integers(1, 300))
def test_thinning_takes_each_pixel_at_most_once_from_all_over(count, limit):
    model = color.ColorModel(numbered(count), space="rgb", max_samples=limit)
    rows = rows_of(model)
    assert len(np.unique(rows)) == len(rows) == min(count, limit)
    assert np.diff([0, *rows, count]).max() <= 2 * count / limit + 2
    np.testing.assert_allclose(model.weights, 1 / len(rows))


def test_thinning_follows_the_weights_and_is_not_fooled_by_stripes():
    weighted = color.ColorModel(numbered(3000), np.repeat([3, 0, 1], 1000), space="rgb")
    assert np.bincount(rows_of(weighted) // 1000).tolist() == [150, 0, 50]
    stripes = color.ColorModel(np.tile([RED, BLUE], (1000, 1)), space="rgb")
    assert 90 <= np.sum(stripes.samples[:, 2] > 0.5) <= 110


def test_only_the_samples_leave_the_gpu(hostcuda):
    pixels = cloth(np.random.default_rng(2), 5000).reshape(50, 100, 3)
    model = color.ColorModel(hostcuda.cupy.asarray(pixels))
    assert hostcuda.bytes_to_host == 200 * 3
    assert np.array_equal(model.samples, color.ColorModel(pixels).samples)


def test_a_model_owns_its_data_and_pickles():
    pixels, weights, bandwidth = np.random.default_rng(3).random((30, 3)), np.ones(30), np.full(3, 0.1)
    model = color.ColorModel(pixels, weights, space="rgb", bandwidth=bandwidth)
    before = color.log_likelihoods([model], RED)
    for array in (pixels, weights, bandwidth, model.samples, model.weights, model.bandwidth):
        array[0] = 0.5
    assert np.all(color.log_likelihoods([model, pickle.loads(pickle.dumps(model))], RED) == before)


def test_bandwidths_are_estimated_from_plain_patches():
    rng, noise = np.random.default_rng(4), [0.01, 0.02, 0.04]
    patches = [rng.normal(shade, noise, (40, 40, 3)) for shade in (0.3, 0.5, 0.7)]
    np.testing.assert_allclose(color.estimate_bandwidth(patches, "rgb"), noise, rtol=0.05)
    flat = color.estimate_bandwidth([np.tile(RED, (9, 1))], "ab")
    assert color.ColorModel(RED, space="ab", bandwidth=flat).bandwidth.min() > 0.1
    with pytest.raises(ValueError, match="two or more pixels"):
        color.estimate_bandwidth([RED, BLUE])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"pixels": np.empty((0, 3))}, ValueError, "at least one pixel"),
        ({"pixels": [[0.5, 0.5, 0.5], [0.5, np.nan, 0.5]]}, ValueError, "pixels.* row 1"),
        ({"pixels": np.ones((2, 3), bool)}, TypeError, "bool"),
        ({"weights": [0, 0]}, ValueError, "at least one pixel"),
        ({"weights": [1, -1]}, ValueError, "weights.* row 1"),
        ({"weights": [np.inf, 1]}, ValueError, "weights.* row 0"),
        ({"weights": [1, 1, 1]}, ValueError, "weights must have shape"),
        ({"space": "hsv"}, ValueError, "space must be one of"),
        ({"bandwidth": 0}, ValueError, "bandwidth must be positive"),
        ({"bandwidth": [0.1, np.nan, 0.1]}, ValueError, "bandwidth must be positive"),
        ({"bandwidth": [0.1, 0.1]}, ValueError, "bandwidth must be one number, or 3"),
        ({"max_samples": 0}, ValueError, "max_samples"),
        ({"max_samples": 2.5}, TypeError, "max_samples"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        color.ColorModel(**{"pixels": [RED, BLUE]} | arguments)
