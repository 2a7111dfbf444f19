"""Other ways to sum Gaussians on a GPU. Each takes float32 CuPy arrays, the bandwidth and eps."""

import math
from functools import reduce

import cupy
import numpy as np

_BLOCK_PAIRS = 1 << 27


def _by_blocks(sum_block, sources, targets):
    step = max(1, _BLOCK_PAIRS // len(sources))
    return [sum_block(targets[start : start + step]) for start in range(0, len(targets), step)]


def cupy_direct(sources, targets, weights, bandwidth, eps):
    """Array arithmetic over blocks of pairs, in the precision of the inputs."""
    axes = cupy.ascontiguousarray(sources.T)

    def sum_block(block):
        squares = sum((block[:, k, None] - axis) ** 2 for k, axis in enumerate(axes))
        return (cupy.exp(squares * (-0.5 / bandwidth**2)) * weights).sum(axis=1)

    return cupy.concatenate(_by_blocks(sum_block, sources, targets))


def torch_direct(sources, targets, weights, bandwidth, eps):
    """The fastest plain PyTorch form: distances by matrix product, which loses digits."""
    import torch

    sources, targets, weights = map(torch.from_dlpack, (sources, targets, weights))

    def sum_block(block):
        return torch.cdist(block, sources).square_().mul_(-0.5 / bandwidth**2).exp_() @ weights

    return cupy.from_dlpack(torch.cat(_by_blocks(sum_block, sources, targets)))


def keops_direct(sources, targets, weights, bandwidth, eps):
    import torch
    from pykeops.torch import LazyTensor

    scale = math.sqrt(0.5) / bandwidth
    sources, targets, weights = map(torch.from_dlpack, (sources * scale, targets * scale, weights))
    squares = LazyTensor(targets[:, None]).sqdist(LazyTensor(sources[None]))
    return cupy.from_dlpack((-squares).exp() @ weights[:, None])[:, 0]


def cufinufft_pair(sources, targets, weights, bandwidth, eps):
    """A non-uniform FFT, a Gaussian multiplier, and one back. The points lie in the unit cube."""
    from cufinufft import Plan

    reach = math.sqrt(2 * math.log(1 / eps))
    period = 1 + reach * bandwidth
    half = math.ceil(reach * period / (2 * math.pi * bandwidth)) + 1
    frequencies = 2 * math.pi / period * np.arange(-half, half)
    factor = bandwidth * math.sqrt(2 * math.pi) / period * np.exp(-0.5 * (bandwidth * frequencies) ** 2)
    spectrum = cupy.asarray(reduce(np.multiply.outer, [factor] * sources.shape[1]), np.float32)

    def transform(kind, sign, points, values):
        plan = Plan(kind, spectrum.shape, eps=eps, isign=sign, dtype="complex64")
        plan.setpts(*cupy.ascontiguousarray((points.T - 0.5) * (2 * math.pi / period)))
        return plan.execute(values)

    modes = transform(1, -1, sources, weights.astype(np.complex64))
    return cupy.real(transform(2, 1, targets, modes * spectrum))
