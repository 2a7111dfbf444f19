import numpy as np
import pytest

from gpufgt._cpu import simd
from gpufgt._cpu.jit import jit


@jit
def powers(x, fine, rough, sums):
    width = simd.lanes(x)
    for i in range(0, len(x), width):
        simd.store(fine, i, simd.exp2(simd.load(x, i)))
        simd.store(rough, i, simd.rough_exp2(simd.load(x, i)))
    a = simd.load(x, 0)
    simd.store(sums, 0, simd.totals(a, a * 2, simd.load(x, width), 1 - a))
    return simd.total(a), simd.smallest(a), simd.largest(a)


@pytest.mark.parametrize(("dtype", "fine", "rough"), [(np.float32, 3e-7, 8e-6), (np.float64, 2e-15, 6e-9)])
def test_exponentials_and_reductions(dtype, fine, rough):
    x = np.random.default_rng(0).uniform(-120, 5, 80_000).astype(dtype)
    x[-4:] = [0, -1e4, -np.inf, -1e30]
    results, sums = np.empty((2, len(x)), dtype), np.empty(4)
    reduced = powers(x, *results, sums)
    errors = abs(results[:, :-4] / np.exp2(x[:-4].astype(float)) - 1).max(1)
    assert (errors <= [fine, rough]).all(), errors
    assert (results[:, -4:] == [1, 0, 0, 0]).all()
    first, second = x.reshape(-1, 32 // x.itemsize)[:2]
    np.testing.assert_allclose(reduced, [first.sum(), first.min(), first.max()], rtol=1e-6)
    np.testing.assert_allclose(sums, [first.sum(), 2 * first.sum(), second.sum(), (1 - first).sum()], rtol=1e-6)
