"""JAX's transformations, against PyTorch's derivatives of a dense sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gpufgt
from tests.frameworks.dense import assert_close, both, dense_log, our_log, ours, problem

EVERY = (0, 1, 2, 3)
pytestmark = pytest.mark.filterwarnings("error")


def loss_of(function, sin):
    return lambda *arguments: sin(function(*arguments)).sum()


def in_torch(function, arrays):
    return jax.tree.leaves(function(*(torch.tensor(np.asarray(array, float)) for array in arrays)))


@both
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("compile_", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_values_and_gradients(function, reference, wide, compile_):
    with jax.enable_x64(wide):
        arrays = [jnp.asarray(array) for array in problem(30, 2)]
        found = compile_(function)(*arrays), *compile_(jax.grad(loss_of(function, jnp.sin), EVERY))(*arrays)
    assert {each.dtype.itemsize for each in found} == {8 if wide else 4}
    expected = in_torch(reference, arrays) + in_torch(torch.func.grad(loss_of(reference, torch.sin), EVERY), arrays)
    assert_close(found, expected, 1e-11 if wide else 1e-5)


@both
@pytest.mark.parametrize(("outer", "inner"), [("fwd", "rev"), ("rev", "rev"), ("fwd", "fwd"), ("rev", "fwd")])
def test_second_derivatives(function, reference, outer, inner):
    arrays, (outer, inner) = problem(3, 2), (getattr(jax, f"jac{mode}") for mode in (outer, inner))
    found = jax.jit(outer(inner(jax.jit(loss_of(function, jnp.sin)), (0, 1, 2)), EVERY))(*arrays)
    exact = torch.func.jacrev(torch.func.grad(loss_of(reference, torch.sin), (0, 1, 2)), EVERY)
    assert_close(jax.tree.leaves(found), in_torch(exact, arrays), 1e-4)


@both
@pytest.mark.parametrize("mapped", [(1,), (3,), (0, 1, 2)])
def test_vmap(function, reference, mapped):
    arrays = [np.stack([x, 1.1 * x, x + 0.2], axis=1) if i in mapped else x for i, x in enumerate(problem(5, 2))]
    axes = tuple(1 if i in mapped else None for i in EVERY)

    def results(f, vmap, grad, sin):
        both_ways = vmap(f, axes), vmap(grad(loss_of(f, sin), EVERY), axes), grad(loss_of(vmap(f, axes), sin), EVERY)
        return lambda *given: [each(*given) for each in both_ways]

    found = jax.jit(results(function, jax.vmap, jax.grad, jnp.sin))(*arrays)
    assert_close(
        jax.tree.leaves(found), in_torch(results(reference, torch.vmap, torch.func.grad, torch.sin), arrays), 1e-4
    )


def test_float32_loses_nothing_in_the_tails_nor_of_float64_constants():
    """The logs are near -1e6, where float32 steps by 0.06, and the points lie where it steps by 64."""
    sources, targets, log_weights, _ = problem(20, 2, ())
    points, log_weights = (sources + 1e9, targets + 1e9 + 1000), np.float32(log_weights)
    found = jax.jit(jax.grad(lambda weights: our_log(*points, weights, 1.0).sum()))(log_weights)
    exact = torch.func.grad(lambda *given: dense_log(*given, 1.0).sum(), 2)
    assert_close([found], in_torch(exact, [*points, log_weights]), 1e-6)


def test_large_arrays_in_a_compiled_loop():
    """Callbacks that hand large operands back to JAX can deadlock."""
    points = jnp.asarray(np.random.default_rng(0).random((100_000, 2)))

    def step(shift, _):
        slope = jax.grad(lambda shift: ours(points, points + shift, None, 0.3).mean())(shift)
        return shift + 4e-6 * slope, None

    assert abs(jax.lax.scan(step, jnp.array([0.3, -0.2]), length=10)[0]).max() < 0.03


def test_subnormals_survive_a_compiled_call():
    """XLA's threads flush them to zero."""
    field = gpufgt.GaussTransform([0.0], [5e-324], bandwidth=1.0)
    np.testing.assert_allclose(jax.jit(field.log)(jnp.zeros(1)), np.log(5e-324), rtol=1e-6)


def test_errors():
    sources, targets, weights, bandwidth = problem(5, 2)
    with pytest.raises(ValueError, match=r"targets must have shape \(..., m, 2\)"):
        jax.jit(ours)(sources, targets[:, :1], weights, bandwidth)
    with pytest.raises(ValueError, match="bandwidth must be positive"):
        jax.grad(lambda width: ours(sources, targets, None, width).sum())(-1.0)
    with pytest.raises(Exception, match="bandwidth must be positive"):
        jax.jit(ours)(sources, targets, weights, -1.0).block_until_ready()
    with pytest.raises(TypeError, match="source_scales requires a gradient"):
        jax.grad(lambda scales: ours(sources, targets, None, 1.0, source_scales=scales).sum())(np.ones(5))
    with pytest.raises(RuntimeError, match="twice only"):
        jax.grad(jax.grad(jax.grad(lambda width: ours(sources, targets, None, width).sum())))(1.0)
