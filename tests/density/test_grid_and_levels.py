import numpy as np
import pandas as pd
import pytest
from numpy.random import RandomState
from numpy.testing import assert_allclose

from gpufgt import KernelDensity, gaussian_kde
from gpufgt._arrays import to_host
from tests.density.reference import full_log_density


def mesh(axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def cell_sizes(axes):
    halves = [np.convolve(np.diff(axis), [0.5, 0.5]) for axis in axes]
    return mesh(halves).prod(axis=1).reshape([len(axis) for axis in axes])


@pytest.mark.parametrize("size", [(50,), (30, 20), (12, 13, 14)], ids=len)
def test_a_grid_holds_the_density_and_its_mass(size, device, to_device):
    random = RandomState(0)
    data, weights = np.tri(len(size)) @ random.rand(len(size), 12), random.rand(12)
    kde = gaussian_kde(to_device(data), 1.0, weights)
    axes, density = kde.grid(size)
    assert type(density) is type(axes[0]) is type(kde.dataset) and density.shape == size
    axes, density = [to_host(axis) for axis in axes], to_host(density)
    assert_allclose(density.ravel(), np.exp(full_log_density(data, mesh(axes).T, kde.covariance, weights)), rtol=1e-6)
    assert (density * cell_sizes(axes)).sum() == pytest.approx(1, abs=2e-3 if len(size) < 3 else 0.05)


def default_extent(data, sample_weight=None, **options):
    model = KernelDensity(**{"bandwidth": 0.1} | options).fit(data[:, None], sample_weight=sample_weight)
    return model.grid(2)[0][0].tolist()


def test_the_default_extent():
    random = RandomState(0)
    bulk, heavy = random.randn(5000), random.standard_cauchy(5000)
    usual = pytest.approx([bulk.min() - 0.4, bulk.max() + 0.4])
    assert default_extent(bulk) == usual
    assert default_extent(np.r_[bulk, 1e9, -1e5]) == usual
    assert default_extent(np.r_[bulk, bulk + 9], np.repeat([1, 1e-30], 5000)) == usual
    assert default_extent(np.r_[bulk, bulk[:100] + 1000])[1] > 1000
    low, high = default_extent(heavy)
    assert high - low < 200 and max((heavy < low).mean(), (heavy > high).mean()) <= 0.005
    assert default_extent(abs(bulk), bounds=[(0, 100)]) == pytest.approx([0, abs(bulk).max() + 0.4])
    assert default_extent(abs(bulk), period=360) == [0, 360]
    assert default_extent(np.ones(3), kernel="tophat") == pytest.approx([0.9, 1.1])


def test_an_extent_by_name_with_times():
    times = np.datetime64("2024-03-01", "ns") + RandomState(0).randint(0, 10**4, 30)
    table = pd.DataFrame({"when": times, "depth": RandomState(1).rand(30)})
    model = KernelDensity(bandwidth={"when": np.timedelta64(500, "ns"), "depth": 0.2}).fit(table)
    (when, depth), density = model.grid({"depth": 3, "when": 5}, {"when": (times[0] + 1, times[0] + 401)})
    assert (when == times[0] + [1, 101, 201, 301, 401]).all()
    points = pd.DataFrame({"when": when.repeat(3), "depth": np.tile(depth, 5)})
    assert_allclose(density.ravel(), np.exp(model.score_samples(points)), rtol=1e-12)
    assert model.grid(2)[0][0].tolist() == [(times.min() - 2000).item(), (times.max() + 2000).item()]
    assert gaussian_kde([0, 1.0]).grid(3, (-1, 5))[0][0].tolist() == [-1, 2, 5]
    plain = KernelDensity(bandwidth=[500, 0.2]).fit(np.c_[(times - times[0]).astype(float), table.depth])
    assert model.levels(0.5, tolerance=0.05) == pytest.approx(1e9 * plain.levels(0.5, tolerance=0.05), rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"adaptive": True},
        {"kernel": "epanechnikov", "bounds": [(0, 1), None], "period": [None, 1]},
        {"kernel": "exponential", "metric": "manhattan"},
        {"metric": "mahalanobis", "metric_params": {"V": [[1, 0.8], [0.8, 1]]}},
        {"kernel": "linear", "metric": "haversine", "bandwidth": 1.0},
    ],
    ids=lambda options: next(iter(options.values())),
)
def test_levels_hold_their_mass(options):
    random, masses = RandomState(0), [0.1, 0.5, 0.9]
    model = KernelDensity(**{"bandwidth": 0.2} | options).fit(random.rand(6, 2), sample_weight=random.rand(6))
    axes, density = model.grid(300)
    cells = density * cell_sizes(axes) * (np.cos(axes[0])[:, None] if model.metric == "haversine" else 1)
    assert cells.sum() == pytest.approx(1, abs=1e-3)
    assert_allclose(
        [cells[density >= level].sum() for level in model.levels(masses, tolerance=0.01)], masses, atol=0.01
    )


def test_levels_of_kernels_that_no_grid_resolves(device, to_device):
    kde = gaussian_kde(to_device(1e6 * RandomState(0).rand(2, 5)), covariance=np.eye(2))
    masses = np.array([[0.2, 0.5], [0.9, 1]])
    # Above the level c, a round Gaussian holds the mass 1 - c / peak.
    found = kde.levels(masses, tolerance=0.05)
    assert_allclose(1 - found * 2 * np.pi * 5, masses, atol=0.005)
    assert kde.levels(0.5, tolerance=0.05) == found[0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda kde: kde.grid(1), "at least 2"),
        (lambda kde: kde.grid([4, 4, 4]), "all 2 axes"),
        (lambda kde: kde.grid(2.5), "whole number"),
        (lambda kde: kde.grid(10**6), "up to"),
        (lambda kde: kde.grid(4, [(0, 1)]), "extent must hold"),
        (lambda kde: kde.grid(4, [(1, 0), None]), "low < high"),
        (lambda kde: kde.grid(4, [(np.nan, 0), None]), "low < high"),
        (lambda kde: kde.grid(4, [(1e3, None), None]), "empty"),
        (lambda kde: kde.levels(90), "between 0 and 1"),
        (lambda kde: kde.levels(0.5, tolerance=0), "tolerance"),
        (lambda kde: KernelDensity().fit(np.eye(4)).grid(), "up to 3"),
        (lambda kde: KernelDensity().fit(np.eye(4)).levels(0.5), "up to 3"),
        (lambda kde: KernelDensity(metric="canberra").fit(np.eye(2)).grid(), "integrates to one"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(gaussian_kde(RandomState(0).randn(2, 9)))
