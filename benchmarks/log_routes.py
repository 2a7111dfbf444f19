"""What each route of `log` buys: the time of a call with that route switched off, over its time as shipped.

    python -m benchmarks.log_routes [route ...]

Each time is the least process time of five fresh transforms on one thread, after a check against SciPy's direct sum.
"""

import math
import sys
import time
import timeit
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.datasets import load_digits, load_sample_image

from gpufgt import GaussTransform, set_num_threads
from gpufgt._cpu.tails import packs
from gpufgt.transform.tails import log_domain, logarithm, tilted
from gpufgt.transform.tails.passes import FastPasses

RTOL = 1e-6


class Input(NamedTuple):
    cloud: str
    count: int
    dimensions: int
    targets: int | str = "own"
    """The sources themselves, so many fresh points, or a "grid" three times as wide as the sources."""
    width: float = 1
    """The bandwidth, over Scott's."""
    scaled: bool = False


SWITCHES = {
    "tiny": patch.object(logarithm, "TINY_PAIRS", 0),
    "plain": patch.object(FastPasses, "_fast_pass", lambda *_: None),
    "scaled": patch.object(FastPasses, "_scaled_pass", lambda *_: None),
    "slabs": patch.object(FastPasses, "_pass_in_many_dimensions", lambda *_: None),
    "packs": patch.object(packs, "_suits_packs", lambda *_: False),
    "scan": patch.object(log_domain, "scan_pays", lambda *_: False),
    "tilted": patch.object(tilted, "FINEST_RTOL", math.inf),
    "tree": patch.object(log_domain, "scan_pays", lambda *_: True),
}
INPUTS = {
    "tiny": [Input("normal", 50, 1), Input("normal", 120, 3), Input("normal", 2000, 2, 1)],
    "plain": [Input("normal", 50_000, 1), Input("student", 50_000, 2), Input("photo", 30_000, 3)],
    "scaled": [Input("normal", 50_000, 1, scaled=True), Input("normal", 50_000, 2, scaled=True)],
    "slabs": [Input("normal", 50_000, 4, width=4)],
    "packs": [Input("clusters", 10_000, 8), Input("normal", 10_000, 8), Input("digits", 1797, 64, width=2)],
    "scan": [Input("normal", 1_000_000, 2, 1_000_000), Input("normal", 500_000, 8, 10)],
    "tilted": [
        Input("cube", 50_000, 3, "grid"),
        Input("normal", 100_000, 2, "grid"),
        Input("cube", 100_000, 2, "grid"),
    ],
    "tree": [Input("normal", 20_000, 4, width=0.5), Input("clusters", 20_000, 5, width=0.3)],
}


def draw(cloud: str, count: int, dimensions: int, seed: int) -> np.ndarray:
    rng, shape = np.random.default_rng(seed), (count, dimensions)
    return {
        "normal": lambda: rng.standard_normal(shape),
        "student": lambda: rng.standard_t(3, shape),
        "cube": lambda: rng.random(shape),
        "clusters": lambda: rng.choice(rng.standard_normal((20, dimensions)), count) + rng.normal(0, 0.2, shape),
        "photo": lambda: rng.choice(load_sample_image("china.jpg").reshape(-1, 3), count) + rng.random(shape),
        "digits": lambda: load_digits().data,
    }[cloud]()


def seconds(given: Input) -> float:
    cloud, count, dimensions = given[:3]
    sources = targets = draw(cloud, count, dimensions, 0)
    if isinstance(given.targets, int):
        targets = draw(cloud, given.targets, dimensions, 1)
    elif given.targets == "grid":
        side = sources.min() + np.ptp(sources) * np.linspace(-1, 2, round(count ** (1 / dimensions)))
        targets = np.stack(np.meshgrid(*[side] * dimensions), axis=-1).reshape(-1, dimensions)
    bandwidth = given.width * sources.std() * count ** (-1 / (dimensions + 4))
    scales = np.exp(np.square(sources).sum(axis=1) / 8).clip(max=8) if given.scaled else None

    def call() -> np.ndarray:
        return GaussTransform(sources, bandwidth=bandwidth, source_scales=scales, device="cpu").log(targets, RTOL)

    rows = slice(None, None, max(1, len(targets) // 16))
    squares = cdist(targets[rows], sources, "sqeuclidean") / (bandwidth * (1 if scales is None else scales)) ** 2
    np.testing.assert_allclose(call()[rows], logsumexp(-0.5 * squares, axis=1), rtol=1e-13, atol=RTOL)
    repeats = 100 if count * len(targets) < 100_000 else 1
    return min(timeit.repeat(call, timer=time.process_time, repeat=5, number=repeats)) / repeats


if __name__ == "__main__":
    set_num_threads(1)
    for route in sys.argv[1:] or INPUTS:
        for given in INPUTS[route]:
            shipped = seconds(given)
            with SWITCHES[route]:
                without = seconds(given)
            print(f"{route:7} {1e3 * shipped:7.2f} ms {without / shipped:6.2f}x  {given}", flush=True)
