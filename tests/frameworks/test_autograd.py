"""PyTorch gradients, against finite differences and against PyTorch's own derivatives of a dense sum."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad, gradcheck

from gpufgt import GaussTransform, gauss_transform
from tests.frameworks.dense import dense, ours, problem, tracked

NAMES = ("sources", "targets", "weights", "bandwidth")


def gradients(function, tensors, **options):
    values = function(*tensors, **options)
    incoming = torch.tensor(np.random.default_rng(1).normal(size=values.shape), dtype=values.dtype)
    wanted = [tensor for tensor in tensors if tensor is not None and tensor.requires_grad]
    return values.detach(), *torch.autograd.grad(values, wanted, incoming)


def assert_like_dense(tensors, tolerance, scales=None, **options):
    found = gradients(ours, tensors, **(scales or {}), **options)
    for result, expected in zip(found, gradients(dense, tensors, **(scales or {})), strict=True):
        assert result.shape == expected.shape
        if expected.numel():
            assert (result - expected).abs().max() <= tolerance * (expected.abs().max() + 1e-3)
    return found


@pytest.mark.parametrize(("dims", "columns", "per_axis"), [(1, (), False), (2, (2,), True), (5, (1,), False)])
def test_gradcheck(dims, columns, per_axis):
    assert gradcheck(ours, tracked(*problem(5, dims, columns, per_axis)))


@pytest.mark.parametrize("dims", [1, 2])
def test_gradcheck_on_the_fast_path(dims):
    sources, targets, weights, bandwidth = arrays = problem(20_000, dims)
    routes = GaussTransform(sources, weights, bandwidth=bandwidth, eps=1e-11).explain(targets).routes
    assert routes["hermite-taylor"] > 0
    assert gradcheck(lambda *tensors: ours(*tensors, eps=1e-11), tracked(*arrays), fast_mode=True, atol=1e-9, eps=1e-4)


@pytest.mark.parametrize("method", ["direct", "near", "hermite", "taylor", "hermite-taylor"])
def test_every_route(method):
    assert_like_dense(tracked(*problem(300, 3)), 1e-7, method=method, eps=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_one_argument_among_numpy_arrays(name):
    arrays = dict(zip(NAMES, problem(30, 2), strict=True))
    expected = gradients(dense, tracked(*arrays.values()))[1 + NAMES.index(name)]
    (tensor,) = tracked(arrays[name])
    torch.testing.assert_close(gradients(lambda x: ours(**arrays | {name: x}), [tensor])[1], expected)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    counts=st.tuples(*[st.sampled_from([0, 1, 2, 40])] * 2),
    shape=st.sampled_from([(), (1,), (3,), (6,)]),
    columns=st.sampled_from([None, (), (0,), (1,), (3,)]),
    per_axis=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    needs=st.lists(st.booleans(), min_size=4, max_size=4).filter(lambda needs: needs[0] or needs[1] or needs[3]),
)
def test_any_shape_dtype_and_choice_of_gradients(counts, shape, columns, per_axis, dtype, needs):
    generator = torch.Generator().manual_seed(0)

    def make(shape, need):
        wide = torch.rand(*shape, 2, generator=generator, dtype=dtype) + 0.5
        return wide[..., 0].requires_grad_(need)

    tensors = [
        make((counts[0], *shape), needs[0]),
        make((counts[1], *shape), needs[1]),
        None if columns is None else make((counts[0], *columns), needs[2]),
        make((shape or (1,)) if per_axis else (), needs[3]),
    ]
    found = assert_like_dense(tensors, 1e-4 if dtype == torch.float32 else 1e-11)
    assert {tensor.dtype for tensor in found} == {dtype}


@pytest.mark.parametrize("per_axis", [False, True])
@pytest.mark.parametrize(("offset", "gap"), [(1.7e12, 0), (0, 1e3), (0, 1e6), (1e9, 1e12)])
def test_far_from_the_origin_and_from_each_other(offset, gap, per_axis):
    """Two clusters, `gap` apart. Moments about any one centre cancel to that many digits."""
    sources, targets, weights, bandwidth = problem(500, 2, per_axis=per_axis)
    for points in (sources, targets):
        points[::2] += gap
        points += offset
    assert_like_dense(tracked(sources, targets, weights, bandwidth), 1e-5, method="hermite-taylor")


@pytest.mark.parametrize(("dtype", "columns"), [(np.float64, (2,)), (np.float32, None)])
def test_large_tensors(dtype, columns):
    """Large tensors go through a loop. Few targets count here, so the dense sum stays small."""
    sources, targets, weights, bandwidth = problem(40_000, 2, columns or ())
    arrays = sources + 50, targets + 50, columns and weights, bandwidth / 9
    tensors = tracked(*(None if array is None else dtype(array) for array in arrays))
    found = gradients(lambda *given: ours(*given)[::2000], tensors)
    expected = gradients(lambda sources, targets, *rest: dense(sources, targets[::2000], *rest), tensors)
    for result, exact in zip(found, expected, strict=True):
        assert result.dtype == tensors[0].dtype
        assert (result - exact).abs().max() <= 1e-5 * exact.abs().max()


def test_float32_clusters_far_apart():
    arrays = [np.float32(array) for array in problem(300, 2)]
    for points in arrays[:2]:
        points[::2] += 3e4
    assert_like_dense(tracked(*arrays), 1e-5)


def test_one_tensor_as_both_sources_and_targets():
    assert gradcheck(lambda x: gauss_transform(x, x, bandwidth=0.7), tracked(problem(6, 2)[0]))


@pytest.mark.parametrize("count", [20, 300])
def test_constant_scales(count):
    ours, theirs = torch.tensor(np.random.default_rng(0).uniform(0.5, 2, (2, count)))
    scales = {"source_scales": ours, "target_scales": theirs[1:]}
    assert_like_dense(tracked(*problem(count, 2)), 1e-7, scales, eps=1e-9)


def test_a_kept_transform_is_differentiable_in_its_targets():
    sources, targets, weights, bandwidth = problem(7, 2)
    assert gradcheck(GaussTransform(sources, weights, bandwidth=bandwidth), tracked(targets))


def test_torch_func_grad():
    sources, *rest = tracked(*problem(9, 2))
    found, expected = (torch.func.grad(lambda x, f=f: f(x, *rest).sum())(sources) for f in (ours, dense))
    torch.testing.assert_close(found, expected)


def test_what_is_not_differentiable_raises():
    sources, targets, weights, bandwidth = tensors = tracked(*problem(5, 2, ()))
    for name in ("source_scales", "target_scales"):
        with pytest.raises(TypeError, match=f"{name} requires a gradient"):
            ours(sources, sources, None, 1.0, **{name: weights.abs()})
    with pytest.raises(TypeError, match="sources requires a gradient"):
        GaussTransform(sources, bandwidth=1.0)
    with pytest.raises(TypeError, match="bandwidth requires a gradient"):
        GaussTransform(sources.detach(), bandwidth=bandwidth)
    field = GaussTransform(sources.detach(), bandwidth=1.0)
    with pytest.raises(TypeError, match="targets requires a gradient"):
        field.gradient(targets)
    with pytest.raises(TypeError, match="max_memory and out"):
        ours(*tensors, max_memory=2**30)
    with forward_ad.dual_level(), pytest.raises(TypeError, match="source_scales requires a gradient"):
        ours(sources, targets, None, 1.0, source_scales=forward_ad.make_dual(*torch.ones(2, 5)))


def test_third_derivatives_raise_even_beside_other_terms():
    tensors = tracked(*problem(5, 2))
    (slope,) = torch.autograd.grad(ours(*tensors).sum(), tensors[1], create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), tensors[1], create_graph=True)
    with pytest.raises(RuntimeError, match="twice only"):
        (curvature.square().sum() + tensors[1].sum()).backward()


def test_edits_between_the_passes_cannot_corrupt_a_gradient():
    sources, targets, weights, bandwidth = problem(5, 2)
    (tensor,) = tracked(sources)
    expected = torch.autograd.grad(2 * ours(tensor, targets, weights, bandwidth).sum(), tensor)
    values = ours(tensor, targets, weights, bandwidth)
    targets += 1
    values *= 2
    torch.testing.assert_close(torch.autograd.grad(values.sum(), tensor), expected)
    values = ours(moved := tensor + 1, targets, weights, bandwidth)
    moved += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        values.sum().backward()


def test_an_overflowed_loss_gives_nan_gradients():
    tensors = tracked(*problem(5, 2))
    (ours(*tensors) * torch.inf).sum().backward()
    assert all(tensor.grad.isnan().all() for tensor in tensors)


@pytest.mark.parametrize("name", NAMES[:3])
def test_bad_values_raise(name):
    arrays = problem(5, 2)
    arrays[NAMES.index(name)][3] = np.nan
    with pytest.raises(ValueError, match=f"{name} must be finite, but row 3"):
        ours(*tracked(*arrays))


def test_no_graph_is_recorded_under_no_grad():
    with torch.no_grad():
        assert not ours(*tracked(*problem(5, 2))).requires_grad


def test_gradients_on_each_device(device):
    assert_like_dense(tracked(*problem(200, 2)), 1e-5, device=device, method="hermite-taylor")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
def test_gradcheck_on_cuda_tensors():
    assert gradcheck(
        ours, [torch.tensor(array, device="cuda", requires_grad=True) for array in problem(5, 2)], eps=1e-5
    )


def test_no_framework_is_imported_unasked():
    script = (
        "import sys, gpufgt; gpufgt.gauss_transform([0.0], [1.0], bandwidth=1.0);"
        "gpufgt.log_gauss_transform([0.0], [1.0], bandwidth=1.0); import gpufgt.transform.large.streaming;"
        "assert not {'torch', 'jax', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
