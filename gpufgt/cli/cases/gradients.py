"""A check on the backward pass that PyTorch and JAX share, which needs neither of them."""

import numpy as np

from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt.cli.cases.case import Case, largest_gap
from gpufgt.transform.frameworks.derivatives import Transform
from gpufgt.transform.frameworks.operation import Call, Variables

_BANDWIDTH = 0.5


def backward(dtype: str) -> Case:
    """The gradients in the targets and in the bandwidth."""
    random = np.random.default_rng(0)
    sources, targets, incoming = (random.random((count, 2)).astype(dtype) for count in (37, 601, 601))
    weights = random.random((len(sources), 2)).astype(dtype)
    offsets = (sources.astype(float) - targets[:, None]) / _BANDWIDTH
    pulls = (incoming.astype(float) @ weights.T * np.exp(-0.5 * (offsets**2).sum(axis=2)))[..., None] * offsets
    by_targets, by_bandwidth = pulls.sum(axis=1) / _BANDWIDTH, (pulls * offsets).sum(axis=(0, 1)) / _BANDWIDTH

    def compute(name: str) -> np.ndarray:
        job = Transform(log=False, tolerance=1e-6, device=name, wanted=(False, True, False, True))
        with (device := choose_device(name)).scope():
            variables = Variables._make([*map(device.asarray, (sources, targets, weights)), np.full(2, _BANDWIDTH)])
            found = job.run(Call(variables, incoming=device.asarray(incoming)))
            return np.vstack([to_host(found[0]), to_host(found[1]) / len(targets)])

    expected = np.vstack([by_targets, by_bandwidth / len(targets)])
    return Case(compute, largest_gap(expected, weights.sum() / _BANDWIDTH), 1e-6)
