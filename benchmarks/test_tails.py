"""`GaussTransform.log` where the tails are hard, variable scales, and the tree."""

import numpy as np
import pytest

from gpufgt import GaussTransform, gauss_transform
from gpufgt._devices import CPU
from gpufgt.transform.tails.tree import Tree

CHECKED = slice(None, None, 49_999)


@pytest.mark.benchmark(group="log: 1e6 sources in 2-D, on a grid three times as wide")
@pytest.mark.parametrize("cloud", ["normal", "square"])
def test_far_grid(benchmark, cloud):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((10**6, 2)) if cloud == "normal" else rng.uniform(-1, 1, (10**6, 2))
    side, bandwidth = np.linspace(3 * points.min(), 3 * points.max(), 1000), 0.1 * points.std()
    grid = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    logs = benchmark.pedantic(lambda: GaussTransform(points, bandwidth=bandwidth).log(grid), rounds=3, warmup_rounds=1)
    exact = GaussTransform(points, bandwidth=bandwidth).log(grid[CHECKED], rtol=0)
    np.testing.assert_allclose(logs[CHECKED], exact, rtol=0, atol=1e-6)


@pytest.mark.benchmark(group="scales: spread over a factor of 1000, in 2-D")
@pytest.mark.parametrize("side", ["source_scales", "target_scales"])
@pytest.mark.parametrize("count", [10**5, 10**6])
def test_scales(benchmark, side, count):
    rng = np.random.default_rng(0)
    points, scales = rng.random((count, 2)), 1000 ** rng.random(count)
    values = benchmark.pedantic(lambda: gauss_transform(points, points, bandwidth=1e-3, **{side: scales}), rounds=2)
    checked = {side: scales[CHECKED] if side == "target_scales" else scales}
    exact = gauss_transform(points, points[CHECKED], bandwidth=1e-3, method="direct", **checked)
    np.testing.assert_allclose(values[CHECKED], exact, rtol=1e-6)


@pytest.mark.benchmark(group="tree")
def test_building_a_tree(benchmark):
    points = np.random.default_rng(0).standard_normal((10**6, 2))
    tree = benchmark.pedantic(Tree, (points, np.ones(10**6), np.ones(2), CPU), rounds=5, warmup_rounds=1)
    np.testing.assert_array_equal(np.sort(tree.order), np.arange(len(points)))
