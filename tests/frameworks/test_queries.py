"""Kept transforms and densities, differentiated in their query points."""

import jax
import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from gpufgt import GaussTransform, KernelDensity, gaussian_kde
from tests.frameworks.dense import assert_close, dense_log, derivatives, problem, tracked

SOURCES, TARGETS, WEIGHTS, BANDWIDTH = problem(12, 3)
FIELD = GaussTransform(SOURCES, abs(WEIGHTS), bandwidth=BANDWIDTH)
SCALED = GaussTransform(SOURCES, bandwidth=BANDWIDTH, source_scales=np.linspace(1, 2, 12))
CALLS = {
    "field": FIELD,
    "log": FIELD.log,
    "mesh": lambda x: FIELD.log(x.reshape(2, -1, 3)),
    "scales": lambda x: SCALED(x, target_scales=np.linspace(1, 3, len(x))),
    "log with scales": SCALED.log,
    "logpdf": lambda x: gaussian_kde(SOURCES.T).logpdf(x.T),
    "one point": lambda x: gaussian_kde(SOURCES.T).logpdf(x[0]),
    "signed pdf": lambda x: gaussian_kde(SOURCES.T, weights=np.r_[-0.2, np.ones(11)])(x.T),
    "score_samples": KernelDensity().fit(SOURCES).score_samples,
    "score": KernelDensity(period=[9, None, None], adaptive=True).fit(SOURCES).score,
}


@pytest.mark.parametrize("name", CALLS)
def test_both_frameworks(name):
    call, (queries,) = CALLS[name], tracked(points := TARGETS[:4])
    assert gradcheck(call, [queries], check_forward_ad=True, fast_mode=True)
    expected = call(points), *torch.autograd.grad(call(queries).sum(), queries)
    assert_close([call(queries)], expected[:1], 1e-12)
    assert_close(jax.jit(lambda x: (call(x), jax.grad(lambda x: call(x).sum())(x)))(points), expected, 1e-5)
    slopes = torch.vmap(torch.func.grad(lambda x: call(x).sum()))(torch.stack([queries, 2 * queries]))
    assert_close(slopes[:1], expected[1:], 1e-12)


@pytest.mark.parametrize("name", ["field", "log", "scales"])
def test_second_derivatives(name):
    assert gradgradcheck(CALLS[name], tracked(TARGETS[:2]), fast_mode=True)


@pytest.mark.parametrize("name", ["logpdf", "log with scales"])
def test_no_second_derivative_is_silently_zero(name):
    for outer in (torch.func.jacrev, torch.func.jacfwd):
        for inner in (torch.func.jacrev, torch.func.jacfwd):
            with pytest.raises(RuntimeError, match="once only"):
                outer(inner(CALLS[name]))(torch.tensor(TARGETS[:2]))


@pytest.mark.parametrize("origin", [0, 2**60])
def test_a_likelihood_in_the_tails(device, origin):
    sources = np.random.default_rng(0).integers(-5000, 5000, (300, 2))
    tensors = tracked(origin + 256.0 * np.random.default_rng(1).integers(-400, 400, (100, 2)))
    field = GaussTransform(origin + sources, bandwidth=100.0, device=device)
    expected = derivatives(lambda x: dense_log(torch.tensor(sources), x - origin, None, 100.0), tensors, second=False)
    assert_close(derivatives(field.log, tensors, second=False), expected, 1e-9)
