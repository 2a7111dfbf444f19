"""First and second derivatives of both transforms on hard inputs, against PyTorch's own of a dense sum."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt.transform.frameworks.derivatives import Transform
from gpufgt.transform.frameworks.operation import Call, Variables, moved_to
from tests.frameworks.dense import assert_close, both, dense, dense_log, derivatives, our_log, ours, problem, tracked


@pytest.mark.parametrize("function", [ours, our_log])
@pytest.mark.parametrize(("dims", "columns", "per_axis"), [(1, (), False), (2, (2,), True)])
def test_gradcheck_and_gradgradcheck(function, dims, columns, per_axis):
    tensors = tracked(*problem(3, dims, columns, per_axis))
    assert gradcheck(function, tensors, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, tensors, check_fwd_over_rev=True, fast_mode=True)


@both
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    leading=st.tuples(*[st.sampled_from([(), (1,), (3,), (2, 1), (2, 3)])] * 3),
    counts=st.tuples(st.sampled_from([1, 7]), st.sampled_from([0, 1, 5])),
    dims=st.sampled_from([1, 2, 5]),
    columns=st.sampled_from([None, 1, 2]),
    needs=st.lists(st.booleans(), min_size=4, max_size=4).filter(lambda needs: needs[0] or needs[1] or needs[3]),
)
def test_any_batch_and_choice_of_gradients(function, reference, leading, counts, dims, columns, needs):
    generator = torch.Generator().manual_seed(0)
    weights = columns and (*(1,) * (len(leading[0]) - len(leading[2])), *leading[2], counts[0], columns)
    shapes = (*leading[0], counts[0], dims), (*leading[1], counts[1], dims), weights, (dims,) if needs[0] else ()
    tensors = [
        None if shape is None else (torch.rand(shape, generator=generator).double() + 0.5).requires_grad_(need)
        for shape, need in zip(shapes, needs, strict=True)
    ]
    assert_close(derivatives(function, tensors), derivatives(reference, tensors), 1e-6)


@both
@pytest.mark.parametrize(("offset", "gap"), [(1.7e12, 0), (0, 300), (0, 1e6), (1e9, 1e12)])
def test_far_from_the_origin_and_from_each_other(function, reference, offset, gap):
    """Two clusters, `gap` apart. Moments about any one centre would cancel to that many digits, and more."""
    sources, targets, weights, bandwidth = problem(60, 2)
    for points in (sources, targets):
        points[::2] += gap
        points += offset
    tensors = tracked(sources, targets, weights, bandwidth)
    assert_close(derivatives(function, tensors), derivatives(reference, tensors), 1e-7)


@pytest.mark.parametrize("extent", [25, 50, 100, 200, 1e9])
def test_points_across_every_seam(extent):
    """At the finest tolerance even a small extent is wrapped, once it passes a period."""
    rng = np.random.default_rng(0)
    sources = np.repeat(rng.uniform(0, extent, (30, 3)), 2, axis=0) + rng.normal(size=(60, 3))
    tensors = tracked(sources, sources + rng.normal(size=(60, 3)), rng.normal(size=60), 0.9)
    assert_close(derivatives(ours, tensors, eps=1e-12), derivatives(dense, tensors), 1e-7)
    assert_close(derivatives(our_log, tensors, rtol=0), derivatives(dense_log, tensors), 1e-7)


@pytest.mark.parametrize(("log", "clouds"), [(False, ()), (True, ()), (False, (2,))])
def test_arrays_on_a_card(cuda, log, clouds):
    """Calls of every order, with wrapped coordinates, give what they give on the CPU."""
    rng, home = np.random.default_rng(0), choose_device("cuda")
    arrays, steps = (
        Variables(*(rng.random((*clouds, 6, 2)) for _ in range(3)), np.ones((*clouds, 1))) for _ in range(2)
    )
    arrays.sources[..., ::2, 0] += 1e9
    arrays.targets[..., ::2, 0] += 1e9
    job = Transform(log=log, tolerance=1e-6, tracked=(True,) * 4, wanted=(True,) * 4)
    for incoming, count in ((None, 0), (None, 1), (None, 2), (steps.weights, 0), (steps.weights, 1)):
        call = Call(arrays, incoming=incoming, directions=(steps,) * count)
        with home.scope():
            found = [to_host(array) for array in job.run(moved_to(home, call.flat))]
        assert_close(found, job.run(call), 1e-6)


@pytest.mark.parametrize("spread", [2.0, 1e9])
def test_scales(spread):
    scales = torch.tensor(spread ** np.random.default_rng(0).integers(2, size=(2, 40)))
    options = {"source_scales": scales[0], "target_scales": scales[1, 1:]}
    sources, targets, *rest = problem(40, 2)
    sources[::5] *= spread
    tensors = tracked(sources, targets, *rest)
    assert_close(derivatives(ours, tensors, **options), derivatives(dense, tensors, **options), 1e-7)


@both
def test_the_fast_routes(function, reference, device):
    """Few targets count, so that the dense sum stays small."""
    sources, targets, weights, bandwidth = problem(1800 if device == "cpu" else 1100, 2, ())
    tensors, second = tracked(sources, targets, weights, bandwidth / 3), device == "cpu"
    found = derivatives(lambda *given: function(*given, device=device)[::50], tensors, second)
    expected = derivatives(lambda sources, targets, *rest: reference(sources, targets[::50], *rest), tensors, second)
    assert_close(found, expected, 1e-5)


def test_each_gradient_of_the_log_is_right_in_the_tails():
    """Log-weights 1e4 apart and targets up to 800 bandwidths out. Tiny gradients keep their digits."""
    rng = np.random.default_rng(0)
    sources, targets = rng.random((1200, 2)), rng.uniform(-3, 4, (900, 2))
    tensors = tracked(sources, targets, 1e4 * np.sin(3 * sources).sum(axis=1), 0.005)
    found, expected = (torch.autograd.grad(f(*tensors).sum(), tensors) for f in (our_log, dense_log))
    assert ((expected[2] > 0) & (expected[2] < 1e-30)).any()
    torch.testing.assert_close(found[2], expected[2], rtol=3e-6, atol=1e-290)
    assert_close(found, expected, 3e-6)


@pytest.mark.parametrize("distance", [1e7, 1e8, 1e12])
def test_a_remote_target_gives_its_whole_share_to_its_nearest_source(distance):
    """Its exponents round by far more than `rtol`, and by thousands at the greatest distance."""
    sources, targets, log_weights, bandwidth = problem(200, 2)
    targets[:5] *= distance
    tensors = tracked(sources, targets, log_weights, bandwidth)
    assert_close(derivatives(our_log, tensors, False), derivatives(dense_log, tensors, False), 1e-6)


def test_any_number_of_very_remote_targets(monkeypatch):
    monkeypatch.setattr("gpufgt.transform.frameworks.remote._CHEAP_PAIRS", 1)
    sources, targets, log_weights, bandwidth = problem(200, 2)
    targets[:100] *= 1e12
    tensors = tracked(sources, targets, log_weights, bandwidth)
    assert_close(derivatives(our_log, tensors, False), derivatives(dense_log, tensors, False), 1e-6)


def test_second_derivatives_at_remote_targets():
    sources, targets, log_weights, bandwidth = problem(20, 2)
    targets[:5] *= 3e3
    tensors = tracked(sources[None], np.stack([targets, -targets[::-1]]), log_weights[None], bandwidth)
    assert_close(derivatives(our_log, tensors), derivatives(dense_log, tensors), 1e-6)


def test_remote_targets_on_a_card(cuda):
    sources, targets, log_weights, bandwidth = problem(6, 2)
    targets[:2] *= 1e9
    arrays, home = Variables(sources, targets, log_weights, bandwidth), choose_device("cuda")
    job = Transform(log=True, tolerance=1e-6, tracked=(True,) * 4, wanted=(True,) * 4)
    for call in (Call(arrays, incoming=log_weights[1:]), Call(arrays, directions=(Variables(sources=sources),))):
        with home.scope():
            found = [to_host(array) for array in job.run(moved_to(home, call.flat))]
        assert_close(found, job.run(call), 1e-6)


def test_zero_weights_have_zero_gradients():
    sources, targets, log_weights, bandwidth = problem(6, 2)
    log_weights[:2], log_weights[:, 1] = -np.inf, -np.inf
    tensors, kept = (
        tracked(sources, targets, log_weights, bandwidth),
        tracked(sources[2:], targets, log_weights[2:, 0], bandwidth),
    )
    logs = our_log(*tensors)
    assert (logs[:, 1] == -np.inf).all()
    found = torch.autograd.grad(logs, tensors, torch.ones_like(logs))
    assert not found[0][:2].any() and not found[2][:2].any() and not found[2][:, 1].any()
    expected = torch.autograd.grad(dense_log(*kept).sum(), kept)
    assert_close((found[0][2:], found[1], found[2][2:, 0], found[3]), expected, 1e-12)


@both
@pytest.mark.parametrize("leading", [(), (2,)])
def test_long_integers_stay_exact(function, reference, leading):
    rng = np.random.default_rng(0)
    small = rng.integers(20, size=(2, *leading, 12, 1)) + 2**45 * rng.integers(2, size=(2, *leading, 12, 1))
    tensors = tracked(rng.normal(size=12), 3.0)
    found = derivatives(lambda *given: function(*(small + 2**62), *given), tensors)
    assert_close(found, derivatives(lambda *given: reference(*torch.tensor(small), *given), tensors), 1e-7)


@pytest.mark.parametrize(("dtype", "result"), [(torch.bfloat16, torch.float32), (torch.float16, torch.float64)])
@both
def test_half_precision(function, reference, dtype, result):
    tensors = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in problem(9, 2)]
    values, *found = derivatives(function, tensors, second=False)
    assert (values.dtype, {each.dtype for each in found}) == (result, {dtype})
    expected = derivatives(reference, [each.detach().double().requires_grad_() for each in tensors], second=False)
    assert_close([each.double() for each in (values, *found)], expected, 1e-2)
