"""The standard workloads under pytest-benchmark, each in a group with its peers."""

from functools import partial

import pytest

from benchmarks import peers
from benchmarks.transform import TOLERANCES, error_of, ours
from benchmarks.workloads import STANDARD


@pytest.mark.parametrize("who", ["gpufgt", "ducc_pair", "finufft_pair", "kd_tree", "numpy_direct"])
@pytest.mark.parametrize("eps", TOLERANCES)
@pytest.mark.parametrize("name", STANDARD)
def test_transform(benchmark, name, eps, who):
    arrays = STANDARD[name].arrays()
    benchmark.group = f"{name}, eps {eps:.0e}"
    if who == "gpufgt":
        benchmark(ours(arrays, eps))
        return
    peer = getattr(peers, who)
    if peer not in peers.contenders(arrays[0], arrays[1], arrays[3], eps):
        pytest.skip("far slower than the other peers here")
    call = partial(peer, *arrays, eps)
    assert error_of(call(), arrays) <= 30 * eps
    benchmark(call)
