"""The device functions of common.cuh."""

import numpy as np
import pytest

from gpufgt._cuda.runtime import blocks_for, kernel, launch

KERNELS = """
template <typename Real>
__global__ void powers(const Real* exponents, i64 count, Real* out) {
    for (i64 row = thread_index(); row < count; row += thread_count()) out[row] = fast_exp2(exponents[row]);
}

// Every helper is called twice in a row, so that a missing barrier between calls shows.
template <typename T>
__global__ void __launch_bounds__(1024) collectives(const T* values, T* out) {
    const T value = values[thread_index()];
    T* results = out + thread_index() * 8;
    results[0] = warp_sum(value);
    results[1] = block_sum(value);
    results[2] = block_sum(2 * value);
    results[3] = block_reduce(value, Min());
    results[4] = block_reduce(value, Max());
    T total;
    results[5] = block_exclusive_sum(value, total);
    results[6] = block_exclusive_sum(2 * value, total);
    results[7] = total;
}
"""


@pytest.mark.parametrize(("dtype", "lowest", "rtol"), [(np.float32, -126, 3e-7), (np.float64, -1021, 1e-15)])
def test_fast_exp2_keeps_its_bound(cuda, write_stage, dtype, lowest, rtol):
    inside = np.concatenate([np.linspace(lowest, -lowest, 20_001), np.linspace(-1, 1, 2001)]).astype(dtype)
    exponents = np.concatenate([inside, [lowest - 30, -1e10, -1e30, -np.inf]], dtype=dtype)
    out = cuda.empty(len(exponents), dtype)
    powers = kernel(write_stage(KERNELS), "powers", dtype)
    launch(powers, blocks_for(len(out), 1024), 128, cuda.asarray(exponents), len(out), out)
    np.testing.assert_allclose(out.get()[:-4], np.exp2(inside.astype(np.longdouble)), rtol=rtol, atol=0)
    assert (out.get()[-4:] == 0).all()


def test_the_float64_exp2_of_nan_is_zero(cuda, write_stage):
    """The tree's walks rely on it where an offset overflows."""
    exponents, out = cuda.asarray(np.array([np.nan, -np.nan])), cuda.empty(2)
    launch(kernel(write_stage(KERNELS), "powers", np.float64), 1, 32, exponents, 2, out)
    assert out.get().tolist() == [0, 0]


@pytest.mark.parametrize("threads", [32, 96, 1024])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_reductions_and_scans(cuda, write_stage, dtype, threads):
    values = np.random.default_rng(0).integers(-99, 100, (3, threads)).astype(dtype)
    out = cuda.empty((3, threads, 8), dtype)
    launch(kernel(write_stage(KERNELS), "collectives", dtype), 3, threads, cuda.asarray(values), out)
    total, below = values.sum(1, keepdims=True), values.cumsum(1) - values
    warps = values.reshape(3, -1, 32).sum(2).repeat(32, axis=1)
    low, high = values.min(1, keepdims=True), values.max(1, keepdims=True)
    expected = np.broadcast_arrays(warps, total, 2 * total, low, high, below, 2 * below, 2 * total)
    np.testing.assert_array_equal(out.get(), np.stack(expected, axis=2))
