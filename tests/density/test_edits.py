"""Scripts and subclasses that change the attributes of SciPy's `gaussian_kde` get SciPy's answers."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gpufgt import gaussian_kde

VALUES, WEIGHTS = np.random.default_rng(0).normal(size=5000), np.random.default_rng(1).random(5000)
PLACES = [-1, 0.5]


def zero_some(kde):
    kde.weights[:1000] = 0


def overwrite(kde):
    kde.weights[:] = WEIGHTS / WEIGHTS.sum()


def subtract_some(kde):
    kde.weights[:1000] *= -1


def replace_weights(kde):
    kde._weights = WEIGHTS


def replace_dataset(kde):
    kde.dataset = VALUES[None] + 1


def replace_covariance(kde):
    kde.covariance = kde.covariance * 4


def replace_spread(kde):
    kde._data_covariance, kde._data_cho_cov = np.array([[4.0]]), np.array([[2.0]])
    kde.set_bandwidth("silverman")


@pytest.mark.parametrize("weights", [None, WEIGHTS, np.arange(5000)], ids=["equal", "real", "whole"])
@pytest.mark.parametrize(
    "edit", [zero_some, overwrite, subtract_some, replace_weights, replace_dataset, replace_covariance, replace_spread]
)
def test_an_edit_reaches_work_that_was_kept(edit, weights):
    ours, theirs = (kind(VALUES, weights=weights) for kind in (gaussian_kde, stats.gaussian_kde))
    for kde in (ours, theirs):
        kde(PLACES), kde.integrate_box_1d(*PLACES)
        edit(kde)
    for kde in (pickle.loads(pickle.dumps(ours)), ours):
        assert_allclose(kde(PLACES), theirs(PLACES), rtol=2e-6)
        assert_allclose(kde.integrate_box_1d(*PLACES), theirs.integrate_box_1d(*PLACES), rtol=2e-6)


def test_weights_that_are_held_and_edited_twice():
    kde = gaussian_kde(VALUES)
    held, before = kde.weights, kde.logpdf(PLACES)
    for times in (1, 2):
        held *= 2
        assert_allclose(kde.logpdf(PLACES), before + times * np.log(2))
    held[0] = -1
    with pytest.raises(ValueError, match="negative weights"):
        kde.logpdf(PLACES)


def test_a_subclass_with_weights_of_its_own():
    ours, theirs = (
        type("Weighted", (kind,), {"weights": property(lambda _: WEIGHTS / WEIGHTS.sum())})(VALUES)
        for kind in (gaussian_kde, stats.gaussian_kde)
    )
    assert_allclose([ours.neff, *ours(PLACES)], [theirs.neff, *theirs(PLACES)])
