"""The GPU benchmark's checks and table, at tiny sizes. The host executor has no clock, so one is faked."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import gpu
from tests.transform.direct_sum import assert_within, direct_sum


@pytest.fixture
def run(hostcuda, monkeypatch, tmp_path):
    from benchmarks import gpu_peers

    monkeypatch.setattr(gpu_peers, "cupy", hostcuda.cupy)
    monkeypatch.setattr(gpu, "find_spec", lambda name: None)
    monkeypatch.setattr(hostcuda.cupy.cuda, "get_elapsed_time", lambda start, end: 2.0, raising=False)

    def run(only, scale):
        status = gpu.main(["--only", only, "--scale", scale, "--repeats", "1", "--out", f"{tmp_path}/gpu.md"])
        lines = (tmp_path / "gpu.md").read_text().splitlines()[4:]
        return status, [[cell.strip() for cell in line.split("|")[3:-1]] for line in lines]

    return run


def test_transform_rows(run):
    status, rows = run("N = M", "1e-4")
    assert status == 0
    assert [row[0] for row in rows if row[1]] == ["gpufgt", "CuPy direct"] * 4
    assert all(float(row[3]) <= 1 for row in rows if row[1])
    assert rows[1][-1] == "not installed for this GPU"


@pytest.mark.parametrize(
    ("only", "scale"),
    [("colour", "4e-3"), ("Density", "5e-5"), ("mean shift", "6e-4"), ("filter", "5e-4"), ("People", "3e-3")],
)
def test_other_rows(run, only, scale):
    status, ((who, _, _, error, _),) = run(only, scale)
    assert (status, who) == (0, "gpufgt")
    assert float(error) <= 1


def test_a_wrong_answer_is_not_timed(run, monkeypatch):
    monkeypatch.setattr(gpu.gpufgt, "gauss_transform", lambda sources, targets, weights, **_: np.nan * weights)
    status, rows = run("direct", "1e-4")
    assert (status, rows[0][1], rows[0][-1]) == (1, "", "WRONG")


def test_peers_are_right_on_their_cpu_twins(hostcuda, monkeypatch):
    from benchmarks import gpu_peers

    finufft, _ = pytest.importorskip("finufft"), pytest.importorskip("torch")
    monkeypatch.setitem(sys.modules, "cufinufft", SimpleNamespace(Plan=finufft.Plan))
    monkeypatch.setattr(gpu_peers, "cupy", np)
    rng = np.random.default_rng(0)
    given = [rng.random(shape, np.float32) for shape in ((2000, 2), (50, 2), 2000)]
    want = direct_sum(*given, 0.035)[0]
    for peer in (gpu_peers.cufinufft_pair, gpu_peers.torch_direct):
        assert_within(peer(*given, 0.035, 1e-4), want, 1e-3 * want.max())
