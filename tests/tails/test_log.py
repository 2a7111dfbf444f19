"""`GaussTransform.log` and the variants that the estimators use."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt import GaussTransform
from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt.transform.tails.logarithm import LogSum
from tests.reference import assert_logs, direct_logs
from tests.tails.clouds import KINDS, cloud


@pytest.fixture
def walked(monkeypatch):
    """How many targets each call left to the tree."""
    counts, walk = [], LogSum.in_log_domain
    monkeypatch.setattr(
        LogSum, "in_log_domain", lambda self, rest, *more: counts.append(len(rest)) or walk(self, rest, *more)
    )
    return counts


def scene(kind, dims, count):
    """Targets on the sources, but for the first 120, which go further and further out."""
    rng = np.random.default_rng(dims)
    points = cloud(kind, rng, count, dims)
    targets = points.copy()
    targets[:120] += rng.standard_normal((120, dims)) * np.geomspace(0.1, 100, 120)[:, None]
    return points, targets, rng.uniform(0.5, 2, count), rng.uniform(0.2, 0.4, dims)


@pytest.mark.parametrize(
    ("kind", "dims", "rtol"),
    [("outliers", 1, 1e-8), ("square", 2, 1e-6), ("offset", 2, 1e-2), ("duplicates", 2, 1e-6), ("square", 3, 1e-2)],
)
def test_the_fast_pass_takes_the_core_and_the_tree_the_tails(device, walked, kind, dims, rtol):
    points, targets, weights, bandwidth = scene(kind, dims, 1600)
    got = GaussTransform(points, weights, bandwidth=bandwidth, device=device).log(targets, rtol)
    assert_logs(got[:300], direct_logs(points, targets[:300], weights, bandwidth), rtol)
    assert 20 < sum(walked) <= 120


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_large_inputs(kind, dims):
    points, targets, weights, bandwidth = scene(kind, dims, 30_000)
    targets[15_000:] += np.random.default_rng(0).uniform(0, 6, (15_000, dims))
    rows = np.r_[:120:4, 120:30_000:600]
    got = GaussTransform(points, 1e-290 * weights, bandwidth=bandwidth).log(targets)
    assert_logs(got[rows], direct_logs(points, targets[rows], 1e-290 * weights, bandwidth), 1e-6)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("scaled", [False, True])
def test_gradient_and_leave_one_out(walked, dims, scaled):
    points, targets, weights, bandwidth = scene("normal", dims, 4000)
    points[0], weights[1] = 50, 1e4
    scales, rows = np.linspace(1, 3, 4000) if scaled else None, np.arange(200)
    sums = LogSum(points, weights, bandwidth, choose_device("cpu"), scales)
    wanted = direct_logs(points, targets[rows], weights, bandwidth, scales)
    assert_logs(sums.evaluate(targets, 1e-4, gradient=True)[rows], wanted, 1e-4, bandwidth)
    wanted = direct_logs(points, points[rows], weights, bandwidth, scales, exclude=rows)
    assert_logs(sums.evaluate(points, 1e-4, exclude=np.arange(4000))[rows], wanted, 1e-4)
    wanted = direct_logs(points, targets[rows], weights, bandwidth, scales, exclude=rows)
    assert_logs(sums.evaluate(targets, 1e-4, gradient=True, exclude=np.arange(4000))[rows], wanted, 1e-4, bandwidth)
    assert max(walked) < 2000


@pytest.mark.parametrize("scaled", [False, True])
def test_a_floor_spares_the_tree_and_bounds_the_error(walked, scaled):
    points, _, weights, bandwidth = scene("square", 2, 4000)
    scales, rows = np.linspace(1, 1.5, 4000) if scaled else None, slice(None, None, 20)
    sums, targets = LogSum(points, weights, bandwidth, choose_device("cpu"), scales), points.copy()
    targets[:, 0] += np.linspace(0, 2 * np.ptp(points[:, 0]) + 5, 4000)
    # Half of the floors are of no help, and those targets keep their relative accuracy.
    floor = np.where(np.arange(4000) % 40 < 20, np.log(10.0), -np.inf)
    got = sums.evaluate(targets, 1e-4, gradient=True, floor=floor)[rows]
    wanted = direct_logs(points, targets[rows], weights, bandwidth, scales)

    def with_floor(logs, slopes):
        totals = np.logaddexp(logs, floor[rows])
        return totals, slopes * np.exp(logs - totals)[:, None]

    assert_logs(np.column_stack(with_floor(got[:, 0], got[:, 1:])), with_floor(*wanted), 1e-4, bandwidth)
    sums.evaluate(targets, 1e-4, gradient=True)
    assert 0 < walked[0] < 0.55 * walked[1]


def test_leave_one_out_with_a_gradient_on_each_device(device, to_device):
    points, _, weights, bandwidth = scene("outliers", 2, 1100)
    sums, rows = (LogSum(to_device(points), to_device(weights), bandwidth, choose_device(device)), np.arange(1100))
    got = to_host(sums.evaluate(points, gradient=True, exclude=to_device(rows)))
    assert_logs(got, direct_logs(points, points, weights, bandwidth, exclude=rows), 1e-6, bandwidth)


@pytest.mark.parametrize("padding", [0, 100_000])
def test_known_values(padding):
    def log(points, weights, at, **options):
        """With `padding` more sources and targets, a million bandwidths away."""
        far = 1e6 + np.random.default_rng(0).standard_normal(padding)
        if "source_scales" in options:
            options["source_scales"] = np.r_[options["source_scales"], np.ones(padding)]
        field = GaussTransform(np.r_[points, far], np.r_[weights, np.ones(padding)], bandwidth=1.0, **options)
        return field.log(np.r_[at, far])[0] - 0.5 * np.log(2 * np.pi)

    scales, allowed = np.array([0.1, 0.1, 2]), 1e-6 if padding else 1e-10
    assert log([0, 1], [0.5, 0.5], 70) == pytest.approx(-2382.1120857138, abs=allowed)
    assert log([0, 1, 2], [1, 1e-20, 1e-20], 0) == pytest.approx(-0.9189385332, abs=allowed)
    assert log([0, 0.1, 5], 1 / (3 * scales), 3, source_scales=scales) == pytest.approx(-3.2106980024, abs=allowed)


@pytest.mark.parametrize("options", [{"rtol": 0}, {"method": "direct"}])
def test_the_exact_sum(options):
    points, targets, weights, bandwidth = scene("normal", 2, 3000)
    field = GaussTransform(points, weights, bandwidth=bandwidth, method=options.get("method", "auto"))
    got = field.log(targets, options.get("rtol", 0.1))
    assert_logs(got[:200], direct_logs(points, targets[:200], weights, bandwidth), 0)


@pytest.mark.parametrize("count", [3, 1100])
def test_columns_and_empty_sums(device, count):
    points = np.linspace(0, 1, count, dtype=np.float32)
    weights = np.outer(np.ones(count), [1, 0]).astype(np.float32)
    got = GaussTransform(points, weights, bandwidth=1.0, device=device).log(points)
    assert got.dtype == np.float64
    assert_logs(got[:, 0], direct_logs(points[:, None], points[:, None], np.ones(count), 1.0), 1e-6)
    assert (got[:, 1] == -np.inf).all()
    assert GaussTransform([], bandwidth=1.0, device=device).log([1.0]).tolist() == [-np.inf]
    assert GaussTransform(points, bandwidth=1.0, device=device).log([]).shape == (0,)


def test_device_arrays_stay_on_their_device(cuda):
    points, targets, weights, bandwidth = scene("normal", 2, 150)
    got = GaussTransform(cuda.asarray(points), cuda.asarray(weights), bandwidth=bandwidth).log(cuda.asarray(targets))
    assert isinstance(got, cuda.ndarray)
    assert_logs(got, direct_logs(points, targets, weights, bandwidth), 0)


def test_a_field_that_has_been_used_pickles():
    points, targets, weights, bandwidth = scene("normal", 2, 2000)
    field = GaussTransform(points, weights, bandwidth=bandwidth)
    np.testing.assert_array_equal(field.log(targets), pickle.loads(pickle.dumps(field)).log(targets))


@pytest.mark.parametrize(
    ("weights", "targets", "rtol", "error", "message"),
    [
        ([1, -2], [0], 1e-6, ValueError, "weights must not be negative for log, but row 1"),
        ([1, 2], [0, np.nan], 1e-6, ValueError, "targets must be finite, but row 1"),
        ([1, 2], [0], -1e-6, ValueError, "rtol"),
        ([1, 2], [0], np.nan, ValueError, "rtol"),
        ([1, 2], [0], "fine", TypeError, "rtol"),
    ],
)
def test_bad_input(device, weights, targets, rtol, error, message):
    with pytest.raises(error, match=message):
        GaussTransform([0, 1], weights, bandwidth=1.0, device=device).log(targets, rtol)


def test_tiny_calls_compile_nothing():
    code = (
        "import sys, gpufgt;"
        "field = gpufgt.GaussTransform(range(100), bandwidth=1.0, source_scales=[2] * 100);"
        "field.log(range(100)); field(range(100)); assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.sampled_from(KINDS),
    st.integers(1, 6),
    st.sampled_from([1, 2, 33, 200, 1500]),
    st.sampled_from([1, 40, 1500]),
    st.sampled_from([0, 1e-12, 1e-9, 1e-6, 1e-3, 0.5]),
    st.sampled_from([1e-4, 0.1, 1, 1e3]),
    st.sampled_from([np.float32, np.float64, np.int64]),
)
def test_any_input(kind, dims, count, target_count, rtol, bandwidth, dtype):
    rng = np.random.default_rng(count)
    points = np.asfortranarray(cloud(kind, rng, count, dims).astype(dtype))
    targets = (cloud(kind, rng, target_count, dims) + rng.standard_t(2, (target_count, dims))).astype(dtype)[::-1]
    points.flags.writeable = False
    got = GaussTransform(points, bandwidth=bandwidth).log(targets, rtol)
    assert_logs(got[-100:], direct_logs(points, targets[-100:], np.ones(count), bandwidth), rtol)


def test_scoring_data_at_itself_builds_no_tree_and_seldom_waits(hostcuda):
    hostcuda.become("H100")
    points = hostcuda.cupy.asarray(cloud("normal", np.random.default_rng(0), 1100, 2))
    field = GaussTransform(points, bandwidth=0.3)
    hostcuda.reset_counters()
    field.log(points)
    assert not [name for name in hostcuda.launched if "tree" in name]
    assert hostcuda.waits <= 7


ON_A_CARD = """
import sys
import numpy as np
import gpufgt

points = np.random.default_rng(0).standard_normal((1100, 2))
gpufgt.GaussTransform(points, bandwidth=0.3, device="cuda").log(30 * points)
gpufgt.gauss_transform(points, points[:20], bandwidth=0.3, source_scales=2 + np.cos(points[:, 0]), device="cuda")
gpufgt.gaussian_kde(points.T, device="cuda")(points[:20].T)
for kernel in ("flat", "gaussian"):
    gpufgt.MeanShift(kernel=kernel, adaptive=True, device="cuda").fit(points[:30]).predict(points)
assert "numba" not in sys.modules
"""


@pytest.mark.usefixtures("hostcuda")
def test_calls_on_a_card_never_import_numba(tmp_path, pytestconfig):
    (script := tmp_path / "calls.py").write_text(ON_A_CARD)
    subprocess.run([sys.executable, "-m", "tests.hostcuda", script], check=True, cwd=pytestconfig.rootpath)


def test_sums_with_other_weights_share_a_tree():
    points, targets, weights, bandwidth = scene("normal", 4, 1500)
    first = LogSum(points, weights, bandwidth, choose_device("cpu"))
    second = first.with_weights(-20 * weights, logs=True)
    for sums, own in ((first, weights), (second, np.exp(-20 * weights))):
        assert_logs(sums.evaluate(targets)[:200], direct_logs(points, targets[:200], own, bandwidth), 1e-6)
    assert second._domain.tree.geometry is first._domain.tree.geometry
