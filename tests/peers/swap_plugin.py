"""A pytest plugin that puts our classes in place of SciPy's and scikit-learn's before their tests load."""

import pytest
import scipy.stats
import sklearn.cluster
import sklearn.neighbors

import gpufgt

NAMES = {
    scipy.stats: ["gaussian_kde"],
    sklearn.neighbors: ["KernelDensity"],
    sklearn.cluster: ["MeanShift", "mean_shift", "estimate_bandwidth", "get_bin_seeds"],
}
# Ours are imported first, so that they subclass the originals.
SWAPS = [
    (module, name, getattr(module, name), getattr(gpufgt, name)) for module, names in NAMES.items() for name in names
]


def pytest_configure(config):
    for module, name, _, ours in SWAPS:
        setattr(module, name, ours)


def pytest_collection_finish(session):
    """Refuse a run in which a test module would exercise the original."""
    for test_module in {item.module for item in session.items}:
        held = {id(value) for value in vars(test_module).values()}
        if any(id(original) in held for _, _, original, _ in SWAPS):
            raise pytest.UsageError(f"{test_module.__name__} still holds an original")
        if not any(id(module) in held or id(ours) in held for module, _, _, ours in SWAPS):
            raise pytest.UsageError(f"{test_module.__name__} uses nothing that was swapped")
