"""`gpufgt.patch()`, on modules made for the purpose and on real seaborn and pandas."""

import pickle
import sys
from importlib import import_module
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import seaborn as sns
import sklearn.neighbors
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import gpufgt
from gpufgt._patching import REPLACED

SCIPYS = scipy.stats.gaussian_kde
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"x": RANDOM.gamma(2, size=600), "y": RANDOM.normal(size=600), "w": RANDOM.random(600), "kind": list("abc") * 200}
)


@pytest.fixture
def load(monkeypatch):
    def load(name, source):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        exec(source, vars(module))
        return module

    return load


def test_every_name_is_replaced_and_comes_back():
    def held():
        return [getattr(import_module(home), name) for name, home in REPLACED.items()]

    originals, ours = held(), [getattr(gpufgt, name) for name in REPLACED]
    assert not set(originals) & set(ours)
    with pytest.raises(ZeroDivisionError), gpufgt.patch():
        assert held() == ours
        raise ZeroDivisionError
    assert held() == originals
    assert [getattr(gpufgt, name) for name in REPLACED] == ours


def test_modules_from_before_and_after_get_ours_and_give_it_back(load):
    early = load("early", "from scipy.stats import gaussian_kde as smooth")
    with gpufgt.patch():
        late = load("late", "from scipy.stats import *")
        indirect = load("indirect", "from early import smooth")
        assert early.smooth is late.gaussian_kde is indirect.smooth is gpufgt.gaussian_kde
    assert early.smooth is late.gaussian_kde is indirect.smooth is SCIPYS


def test_modules_that_chose_ours_keep_it(load):
    early = load("early", "from gpufgt import gaussian_kde\nfrom scipy.stats import gaussian_kde as theirs")
    with gpufgt.patch():
        late = load("late", "from gpufgt import gaussian_kde\nimport gpufgt\nModel = gpufgt.KernelDensity")
        part = load("late.part", "from late import Model")
    assert early.gaussian_kde is late.gaussian_kde is gpufgt.gaussian_kde
    assert late.Model is part.Model is gpufgt.KernelDensity
    assert early.theirs is SCIPYS


def test_a_name_that_was_rebound_meanwhile_is_left(load):
    module = load("early", "from scipy.stats import gaussian_kde")
    with gpufgt.patch():
        module.gaussian_kde = "mine"
    assert module.gaussian_kde == "mine"


def test_the_last_patch_to_end_undoes_it():
    lasting = gpufgt.patch()
    try:
        with gpufgt.patch() as inner:
            pass
        inner.undo()
        assert scipy.stats.gaussian_kde is gpufgt.gaussian_kde
    finally:
        lasting.undo()
    assert scipy.stats.gaussian_kde is SCIPYS


def test_both_kinds_pickle_and_work_meanwhile():
    points = TABLE[["x", "y"]].to_numpy()
    theirs = sklearn.neighbors.KernelDensity().fit(points)
    with gpufgt.patch():
        ours = sklearn.neighbors.KernelDensity().fit(points)
        theirs_again, stored = pickle.loads(pickle.dumps(theirs)), pickle.dumps(ours)
        overlap = scipy.stats.gaussian_kde(points.T).integrate_kde(SCIPYS(points.T))
    assert type(theirs_again) is type(theirs) and type(pickle.loads(stored)) is gpufgt.KernelDensity
    np.testing.assert_allclose(pickle.loads(stored).score_samples(points), theirs_again.score_samples(points), 0, 1e-6)
    assert overlap == pytest.approx(SCIPYS(points.T).integrate_kde(SCIPYS(points.T)), rel=1e-6)


PLOTS = {
    "curve": lambda ax: sns.kdeplot(TABLE, x="x", hue="kind", weights="w", bw_adjust=0.5, ax=ax),
    "cumulative": lambda ax: sns.kdeplot(TABLE, x="x", cumulative=True, ax=ax),
    "log scale": lambda ax: sns.kdeplot(TABLE, x="x", log_scale=True, fill=True, ax=ax),
    "contours": lambda ax: sns.kdeplot(TABLE, x="x", y="y", gridsize=50, ax=ax),
    "histogram": lambda ax: sns.histplot(TABLE, x="x", kde=True, ax=ax),
    "violins": lambda ax: sns.violinplot(TABLE, x="kind", y="x", ax=ax),
    "pandas": lambda ax: TABLE[["x", "y"]].plot.kde(ax=ax),
}


def picture(plot):
    canvas = FigureCanvasAgg(figure := Figure(figsize=(4, 3)))
    plot(figure.subplots())
    canvas.draw()
    return np.array(canvas.buffer_rgba(), int)


@pytest.mark.parametrize("name", PLOTS)
def test_plots_give_the_same_picture(name, monkeypatch):
    expected, fits = picture(PLOTS[name]), []
    fit = gpufgt.gaussian_kde.__init__
    monkeypatch.setattr(gpufgt.gaussian_kde, "__init__", lambda *given, **named: fits.append(fit(*given, **named)))
    with gpufgt.patch():
        patched = picture(PLOTS[name])
    assert fits
    assert abs(patched - expected).max() <= 2  # of 255, from antialiasing
