"""What gradients and chunks add to a plain call in 2-D. The first entry of each group is the plain call."""

import numpy as np
import pytest

from gpufgt import gauss_transform

BANDWIDTH = 0.035


@pytest.mark.parametrize("tracked", [0, 3, 4], ids=["forward", "points and weights", "and bandwidth"])
@pytest.mark.parametrize(("count", "eps", "dtype"), [(10**4, 1e-6, "f8"), (10**6, 1e-6, "f8"), (10**6, 1e-3, "f4")])
def test_gradients(benchmark, count, eps, dtype, tracked):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    arrays = (rng.random((count, 2)), rng.random((count, 2)), rng.random(count), BANDWIDTH, rng.normal(size=count))
    *tensors, incoming = (
        torch.tensor(np.asarray(array, dtype), requires_grad=i < tracked) for i, array in enumerate(arrays)
    )

    def run():
        values = gauss_transform(*tensors[:3], bandwidth=tensors[3], eps=eps, device="cpu")
        return torch.autograd.grad(values, tensors[:tracked], incoming) if tracked else [values]

    benchmark.group = f"gradients: {count} points, eps {eps}, {dtype}"
    assert all(each.isfinite().all() for each in benchmark.pedantic(run, rounds=9, warmup_rounds=1))


@pytest.mark.parametrize("way", ["in memory", "mapped file", "dask threads"])
def test_chunks(benchmark, way, tmp_path):
    points = given = np.random.default_rng(0).random((10**7, 2))
    if way == "mapped file":
        np.save(tmp_path / "points.npy", points)
        given = np.load(tmp_path / "points.npy", mmap_mode="r")
    elif way == "dask threads":
        given = pytest.importorskip("dask.array").from_array(points, (10**6, 2)).persist()

    def run():
        return np.asarray(gauss_transform(given, given, bandwidth=BANDWIDTH, device="cpu"))

    expected = gauss_transform(points, points[:5], bandwidth=BANDWIDTH, method="direct")
    assert abs(run()[:5] - expected).max() <= 1e-6 * expected.max()
    benchmark.group = "chunks: 1e7 points"
    benchmark.pedantic(run, rounds=3)
