"""Leading axes: batches of clouds, and meshes of targets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from gpufgt import GaussTransform, gauss_transform
from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt.transform import batches
from gpufgt.transform.core.plain import PlainSum
from tests.reference import assert_logs, assert_within, direct_logs, direct_sum, direct_values, peak

RANDOM = np.random.default_rng(0)
CLOUDS, MESH = RANDOM.random((20, 13, 2)), RANDOM.random((3, 4, 5, 2))


def clouds_of(*arrays):
    """Each index of the batch, with its own part of every array (..., rows, columns)."""
    batch = np.broadcast_shapes(*(array.shape[:-2] for array in arrays))
    for index in np.ndindex(batch):
        yield index, *(np.broadcast_to(array, batch + array.shape[-2:])[index] for array in arrays)


def assert_each_cloud(got, sources, targets, weights, bandwidth, eps):
    for index, ours, theirs, own in clouds_of(sources, targets, weights):
        assert_within(got[index], direct_values(ours, theirs, own, bandwidth), eps * peak(ours, own, bandwidth))


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    leading=mutually_broadcastable_shapes(num_shapes=3, max_dims=3, max_side=3),
    counts=st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 5), st.integers(1, 3)),
    method=st.sampled_from(["auto", "direct", "near"]),
    eps=st.sampled_from([1e-3, 1e-9]),
)
def test_leading_axes_broadcast(leading, counts, method, eps):
    (count, target_count, dims, columns), (ours, theirs, own) = counts, leading.input_shapes
    method, rng = method if dims <= 3 else "auto", np.random.default_rng(counts)
    sources, targets = rng.random((*ours, count, dims)), rng.random((*theirs, target_count, dims))
    weights = rng.standard_normal((*(1,) * (len(ours) - len(own)), *own, count, columns))
    got = gauss_transform(sources, targets, weights, bandwidth=0.3, eps=eps, method=method, device="cpu")
    assert got.shape == (*leading.result_shape, target_count, columns)
    assert got.flags.c_contiguous
    assert_each_cloud(got, sources, targets, weights, 0.3, eps)


@pytest.mark.parametrize(
    ("sources", "weights", "result"),
    [
        ((4, 2), (4, 4), (3, 4)),
        ((4, 2), (5, 4, 6), (5, 3, 6)),
        ((1, 4, 2), (5, 4), (5, 3)),
        ((5, 4, 2), (4,), (5, 3)),
        ((4, 4, 2), (4, 4), (4, 3)),
        ((5, 4, 2), (1, 4, 6), (5, 3, 6)),
        ((0, 4, 2), (4,), (0, 3)),
        ((5, 0, 2), (0,), (5, 3)),
        ((5, 4, 2), (5, 4, 0), (5, 3, 0)),
    ],
)
def test_weights_have_columns_when_they_have_as_many_axes_as_the_sources(sources, weights, result):
    got = gauss_transform(np.zeros(sources), np.zeros((3, 2)), np.ones(weights), bandwidth=1.0)
    np.testing.assert_allclose(got, np.full(result, float(sources[-2])), rtol=1e-6, strict=True)


@pytest.mark.parametrize(("dims", "eps"), [(2, 1e-3), (2, 1e-6), (10, 1e-6)])
def test_each_cloud_has_its_own_peak(device, dims, eps):
    rng = np.random.default_rng(1)
    sources, targets = rng.random((2, 5, 37, dims)) + 1e4 * np.arange(5)[:, None, None]
    weights = rng.standard_normal((5, 37, 1)) * np.array([1e-300, 1e-45, 1, 1e45, 1e300])[:, None, None]
    with (chosen := choose_device(device)).scope():
        arguments = (np.full(dims, 0.5), eps, "auto", chosen, np.float64, True)
        got = to_host(batches.batch_sums(sources, targets[:, :11], weights, *arguments))
    for index, ours, theirs, own in clouds_of(sources, targets[:, :11], weights):
        values, gradients = direct_sum(ours, theirs, own, 0.5)
        assert_within(got[index][..., 0], values, eps * peak(ours, own, 0.5))
        assert_within(got[index][..., 1:], gradients, eps * peak(ours, own, 0.5) / 0.5)


@pytest.mark.parametrize(("dims", "count", "gradient"), [(2, 7, False), (10, 41, True)])
def test_logs_of_small_clouds_are_exact(device, dims, count, gradient):
    rng = np.random.default_rng(2)
    sources, targets = rng.random((3, count, dims)), 30 * rng.standard_normal((3, 5, dims))
    log_weights, shifts = 50 * rng.standard_normal((3, count, 2)), np.array([-1e4, 0, 1e4])[:, None, None]
    log_weights[:, 1], log_weights[2, :, 1] = -np.inf, -np.inf
    with (chosen := choose_device(device)).scope():
        arguments = (np.full(dims, 0.5), 1e-6, chosen, gradient, None)
        got = to_host(batches.batch_logs(sources, targets, log_weights + shifts, *arguments)).reshape(3, 5, 2, -1)
    assert (got[2, :, 1, 0] == -np.inf).all()
    assert not got[2, :, 1, 1:].any()
    for cloud, column in list(np.ndindex(3, 2))[:-1]:
        logs, gradients = direct_logs(sources[cloud], targets[cloud], np.exp(log_weights[cloud, :, column]), 0.5)
        found = got[cloud, :, column] if gradient else got[cloud, :, column, 0]
        assert_logs(found, (logs + shifts[cloud, 0], gradients), 1e-11, 0.5)


def test_small_clouds_share_their_launches(hostcuda):
    clouds = hostcuda.cupy.asarray(CLOUDS)
    hostcuda.reset_counters()
    got = gauss_transform(clouds, clouds, bandwidth=0.2)
    assert hostcuda.launched == ["survey", "pack", "ranged_sum"]
    assert_each_cloud(got.get(), CLOUDS, CLOUDS, np.ones((13, 1)), 0.2, 1e-6)


@pytest.mark.parametrize(
    ("sources", "targets", "weights", "transforms"),
    [
        ((9, 2), (3, 4, 2), (9, 1), [(12, 1)]),
        ((9, 2), (4, 2), (3, 9, 2), [(4, 6)]),
        ((9, 2), (5, 1, 4, 2), (3, 9, 2), [(20, 6)]),
        ((40, 9, 2), (4, 2), (1, 9, 1), []),
        ((2, 1, 3000, 2), (3, 1000, 2), (1, 1, 3000, 1), [(3000, 1)] * 2),
    ],
)
def test_shared_sources_make_one_transform(monkeypatch, sources, targets, weights, transforms):
    seen, evaluate = [], PlainSum.evaluate

    def spy(self, *arguments):
        seen.append((values := evaluate(self, *arguments)).shape)
        return values

    monkeypatch.setattr(PlainSum, "evaluate", spy)
    gauss_transform(*map(RANDOM.random, (sources, targets, weights)), bandwidth=0.1, device="cpu")
    assert seen == transforms


def test_a_long_batch_goes_in_passes(device, monkeypatch):
    monkeypatch.setattr(batches, "_PASS_VALUES", 600)
    got = gauss_transform(CLOUDS, CLOUDS[0], bandwidth=0.2, device=device)
    assert_each_cloud(got, CLOUDS, CLOUDS[0], np.ones((13, 1)), 0.2, 1e-6)


def test_scales_go_with_their_points():
    scales = RANDOM.uniform(0.5, 2, (2, 20, 13))
    got = gauss_transform(CLOUDS, CLOUDS, bandwidth=0.2, source_scales=scales[0], target_scales=scales[1])
    for cloud, values, ours, theirs in zip(CLOUDS, got, *scales, strict=True):
        assert_within(values, direct_values(cloud, cloud, None, 0.2, ours, theirs), 1e-6)


def test_float32_lists_tables_and_times():
    want = gauss_transform(CLOUDS, CLOUDS[0], bandwidth=0.2)
    single = CLOUDS.astype(np.float32)
    assert gauss_transform(single, single, bandwidth=0.2).dtype == np.float32
    assert np.array_equal(gauss_transform(CLOUDS.tolist(), pd.DataFrame(CLOUDS[0]), bandwidth=0.2), want)
    ticks = (1000 * CLOUDS).astype(int)
    want = gauss_transform(ticks, ticks[0], bandwidth=200)
    for shift, bandwidth in ((2**62, 200), (np.datetime64("2024-01-01", "ns"), np.timedelta64(200, "ns"))):
        assert_within(gauss_transform(shift + ticks, shift + ticks[0], bandwidth=bandwidth), want, 1e-5)


def test_a_kept_field_takes_a_mesh():
    field, rows = GaussTransform(CLOUDS[0], CLOUDS[1], bandwidth=0.2), MESH.reshape(-1, 2)
    scales = RANDOM.uniform(0.5, 2, MESH.shape[:-1])
    for method in (field, field.gradient, field.log):
        want = method(rows, target_scales=scales.ravel())
        assert np.array_equal(method(MESH.tolist(), target_scales=scales), want.reshape(3, 4, 5, *want.shape[1:]))
    assert field.explain(MESH) == field.explain(rows)


def test_a_mesh_goes_into_out():
    out = np.empty(MESH.shape[:-1])
    assert gauss_transform(CLOUDS[0], MESH, bandwidth=0.2, out=out) is out
    assert_each_cloud(out, CLOUDS[0], MESH, np.ones((13, 1)), 0.2, 1e-6)


def spoiled(array, *index):
    array = array.copy()
    array[index] = np.nan
    return array


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"sources": spoiled(CLOUDS, 7, 3, 1)}, ValueError, r"sources must be finite, but row \(7, 3\)"),
        ({"targets": spoiled(CLOUDS, 7, 3, 1)}, ValueError, r"targets must be finite, but row \(7, 3\)"),
        ({"weights": spoiled(CLOUDS[..., 0], 7, 3)}, ValueError, r"weights must be finite, but row \(7, 3\)"),
        ({"sources": CLOUDS[0], "targets": spoiled(CLOUDS, 1, 2)}, ValueError, r"row 15 .* of shape \(20, 13, 2\)"),
        ({"targets": CLOUDS[:3]}, ValueError, r"do not broadcast: they are \(20,\) for sources, \(3,\) for targets"),
        ({"targets": CLOUDS[..., :1]}, ValueError, r"targets must have shape \(..., m, 2\)"),
        ({"weights": CLOUDS[0]}, ValueError, r"weights must have shape \(..., 13\)"),
        ({"source_scales": np.ones(13)}, ValueError, r"source_scales must have shape \(20, 13\)"),
        ({"max_memory": 1e9}, TypeError, "one cloud at a time"),
        ({"sources": CLOUDS[0], "out": np.empty((13, 20))}, ValueError, "out must be"),
    ],
)
def test_bad_batches(change, error, message):
    with pytest.raises(error, match=message):
        gauss_transform(**{"sources": CLOUDS, "targets": CLOUDS, "bandwidth": 1.0} | change)


@pytest.mark.parametrize("sources", [CLOUDS[0], CLOUDS[:2]])
def test_host_arrays_get_through_when_the_driver_has_no_room(hostcuda, monkeypatch, sources):
    loops = choose_device("cuda").sums
    survey, errors = loops.survey_inputs, [hostcuda.cupy.cuda.driver.CUDADriverError(2)]

    def survey_after_one_error(*arguments):
        if errors:
            raise errors.pop()
        return survey(*arguments)

    monkeypatch.setattr(loops, "survey_inputs", survey_after_one_error)
    got = gauss_transform(sources, CLOUDS[1], bandwidth=0.2, device="cuda")
    assert not errors
    assert_each_cloud(got, sources, CLOUDS[1], np.ones((13, 1)), 0.2, 1e-6)
