"""Both transforms as dense float64 sums, which PyTorch differentiates by itself."""

import numpy as np
import pytest
import torch

from gpufgt import gauss_transform, log_gauss_transform


def ours(sources, targets, weights, bandwidth, **options):
    return gauss_transform(sources, targets, weights, bandwidth=bandwidth, **options)


def our_log(sources, targets, log_weights, bandwidth, **options):
    return log_gauss_transform(sources, targets, log_weights, bandwidth=bandwidth, **options)


def dense(sources, targets, weights, bandwidth, source_scales=None, target_scales=None):
    exponents = _exponents(sources, targets, bandwidth)
    if source_scales is not None:
        exponents = exponents / source_scales[..., None, :] ** 2
    if target_scales is not None:
        exponents = exponents / target_scales[..., None] ** 2
    if weights is None:
        return exponents.exp().sum(dim=-1)
    if weights.ndim >= max(sources.ndim, 2):
        return exponents.exp() @ weights.double()
    return (exponents.exp() * weights[..., None, :]).sum(dim=-1)


def dense_log(sources, targets, log_weights, bandwidth):
    exponents = _exponents(sources, targets, bandwidth)
    if log_weights is None:
        return exponents.logsumexp(dim=-1)
    if log_weights.ndim >= max(sources.ndim, 2):
        return (exponents[..., None] + log_weights[..., None, :, :]).logsumexp(dim=-2)
    return (exponents + log_weights[..., None, :]).logsumexp(dim=-1)


def _exponents(sources, targets, bandwidth):
    sources, targets = (points[:, None] if points.ndim == 1 else points for points in (sources, targets))
    return -0.5 * (((targets[..., :, None, :].double() - sources[..., None, :, :].double()) / bandwidth) ** 2).sum(
        dim=-1
    )


both = pytest.mark.parametrize(("function", "reference"), [(ours, dense), (our_log, dense_log)], ids=["plain", "log"])


def tracked(*arrays):
    return [None if array is None else torch.tensor(np.asarray(array), requires_grad=True) for array in arrays]


def problem(count, dims, columns=(2,), per_axis=True):
    rng = np.random.default_rng(count + dims)
    sources, targets = rng.normal(size=(count, dims)), rng.normal(size=(count - 1, dims))
    return (sources, targets, rng.normal(size=(count, *columns)), rng.uniform(0.6, 1.1, dims if per_axis else ()))


def derivatives(function, tensors, second=True, **options):
    """The values and the gradients of a random loss, and then the gradients of a random sum of those."""
    generator = torch.Generator().manual_seed(0)

    def noise(like):
        return torch.randn(like.shape, generator=generator).to(like)

    values = function(*tensors, **options)
    wanted, incoming = [each for each in tensors if each is not None and each.requires_grad], noise(values)
    slopes = torch.autograd.grad(values, wanted, incoming.requires_grad_(), create_graph=second)
    if not second:
        return values, *slopes
    total = sum((slope * noise(slope)).sum() for slope in slopes)
    return values, *slopes, *torch.autograd.grad(total, [*wanted, incoming], materialize_grads=True)


def assert_close(found, expected, tolerance):
    """Each array is within `tolerance` of the largest value in its counterpart."""
    for index, (result, exact) in enumerate(zip(found, expected, strict=True)):
        result, exact = (np.asarray(each.detach() if torch.is_tensor(each) else each) for each in (result, exact))
        assert result.shape == exact.shape, index
        assert abs(result - exact).max(initial=0) <= tolerance * (abs(exact).max(initial=0) + 1e-3), index
