"""The stand-in CuPy refuses what the real one refuses, and counts what a card would be asked to do."""

import pickle

import cupy as real_cupy
import numpy as np
import pytest

HOST = np.arange(6.0)

REFUSED_BY_CUPY = {
    "implicit copy to the host": lambda xp, a: np.asarray(a),
    "host operand": lambda xp, a: a + HOST,
    "host operand on the left": lambda xp, a: HOST * a,
    "list operand": lambda xp, a: a + HOST.tolist(),
    "list in a ufunc": lambda xp, a: xp.add(a, HOST.tolist()),
    "host array in a function": lambda xp, a: xp.concatenate([a, HOST]),
    "assigning a host array": lambda xp, a: a.__setitem__(slice(3), HOST[:3]),
    "device index into a host array": lambda xp, a: HOST[a.astype(int)],
    "device scalar as a count": lambda xp, a: range(a.astype(int).max()),
    "where=": lambda xp, a: xp.add(a, a, where=True),
    "initial=": lambda xp, a: a.max(initial=0),
    "take(mode=)": lambda xp, a: xp.take(a, a.astype(int), mode="clip"),
    "quicksort": lambda xp, a: xp.argsort(a, kind="quicksort"),
    "maximum.accumulate": lambda xp, a: xp.maximum.accumulate(a),
    "errstate": lambda xp, a: xp.errstate,
    "read-only flag": lambda xp, a: a.flags.writeable,
}


@pytest.mark.parametrize("case", REFUSED_BY_CUPY)
def test_refused_as_by_cupy(cuda, case):
    with pytest.raises((TypeError, ValueError, AttributeError, NotImplementedError, IndexError)):
        REFUSED_BY_CUPY[case](cuda, cuda.asarray(HOST))


def test_what_needs_the_large_libraries_is_absent(hostcuda):
    array = hostcuda.cupy.asarray(HOST)
    assert not any(hasattr(hostcuda.cupy, name) for name in ("matmul", "linalg", "fft", "random", "einsum"))
    assert not hasattr(array, "dot")
    with pytest.raises(TypeError):
        array @ array


def test_scattered_extremes_are_refused_in_float64(hostcuda):
    array = hostcuda.cupy.asarray(HOST)
    for ufunc in (hostcuda.cupy.maximum, hostcuda.cupy.minimum):
        with pytest.raises(TypeError, match="rounds float64 values to float32"):
            ufunc.at(array, array.astype(int), array)


def test_the_driver_has_nothing_that_cupy_lacks(hostcuda):
    fake = hostcuda.cupy
    pairs = [(fake.cuda, real_cupy.cuda), (fake.get_default_memory_pool(), real_cupy.cuda.MemoryPool)]
    pairs += [(getattr(fake.cuda, name), getattr(real_cupy.cuda, name)) for name in vars(fake.cuda)]
    pairs += [(fake.ndarray, real_cupy.ndarray)]
    for ours, theirs in pairs:
        assert {name for name in dir(ours) if not name.startswith("_")} <= set(dir(theirs))


def test_arrays_compute(cuda):
    array = cuda.asarray(HOST)
    view = array.reshape(2, 3)
    view[0] += 1
    view[1, 0][...] = 9
    array[cuda.asarray([5])] = 0
    assert array.tolist() == [1, 2, 3, 9, 4, 0]
    assert isinstance(array.sum(), cuda.ndarray)
    assert np.sum(np.float64(2) * array).get() == 38
    assert cuda.where(array > 2, array, 0).astype(np.float32).cumsum().tolist() == [0, 0, 3, 12, 16, 16]
    assert cuda.asarray(array) is array
    assert pickle.loads(pickle.dumps(array)).tolist() == array.tolist()
    assert HOST.tolist() == list(range(6))


def test_counters(hostcuda):
    array = hostcuda.cupy.asarray(HOST)
    total = (array.reshape(2, 3) * 2).sum()
    assert (hostcuda.bytes_to_device, hostcuda.array_operations, hostcuda.waits) == (48, 2, 0)
    assert float(total) == 30
    assert len(array[array > 3]) == 2
    assert (hostcuda.bytes_to_host, hostcuda.waits) == (8, 2)


def test_memory_is_limited_and_given_back(hostcuda):
    hostcuda.memory_limit = 1000
    array = hostcuda.cupy.zeros(100)
    view = array[::2]
    del array
    with pytest.raises(real_cupy.cuda.memory.OutOfMemoryError):
        view + 1
    del view
    assert (hostcuda.used_bytes, hostcuda.peak_bytes) == (0, 800)
