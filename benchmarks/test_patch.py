"""Whole plotting calls on a million rows, with and without `gpufgt.patch()`. Each group is one plot."""

import time
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import seaborn as sns
from matplotlib.figure import Figure
from scipy import stats

import gpufgt

TABLE = pd.DataFrame({"x": np.random.default_rng(0).gamma(2, size=10**6)})
OUTLINES = {}  # those that SciPy drew, against which ours are checked
PLOTS = {
    "kdeplot": lambda ax: sns.kdeplot(TABLE, x="x", ax=ax),
    "cumulative": lambda ax: sns.kdeplot(TABLE, x="x", cumulative=True, ax=ax),
    "violinplot": lambda ax: sns.violinplot(TABLE, x="x", ax=ax),
    "pandas": lambda ax: TABLE["x"].plot.kde(ax=ax, ind=200),
}


def outline(plot):
    plot(ax := Figure().subplots())
    return ax.collections[0].get_paths()[0].vertices if ax.collections else ax.lines[0].get_xydata()


@pytest.mark.parametrize("name", PLOTS)
@pytest.mark.parametrize("patched", [False, True], ids=["scipy", "gpufgt"])
def test_plot(benchmark, name, patched):
    benchmark.group = f"patch: {name}"
    with gpufgt.patch() if patched else nullcontext():
        if patched and name in OUTLINES:
            np.testing.assert_allclose(outline(PLOTS[name]), OUTLINES[name], 1e-5, 1e-9)
        OUTLINES[name] = benchmark.pedantic(outline, (PLOTS[name],), rounds=3 if patched else 1)


def test_contours(benchmark):
    """SciPy would take many minutes, so it is timed at a few of the plot's points, and that time is scaled up."""
    benchmark.group = "patch: kdeplot in 2-D"
    table = TABLE.assign(y=TABLE["x"] / 2 + np.random.default_rng(1).standard_normal(len(TABLE)))
    data = table.to_numpy().T
    points, theirs = np.linspace(data.min(axis=1), data.max(axis=1), 40).T, stats.gaussian_kde(data)
    began = time.perf_counter()
    wanted = theirs(points)
    benchmark.extra_info["scipy, extrapolated (s)"] = (time.perf_counter() - began) * 200**2 / points.shape[1]
    with gpufgt.patch():
        np.testing.assert_allclose(stats.gaussian_kde(data)(points), wanted, 1e-6, 1e-300)
        benchmark.pedantic(lambda: sns.kdeplot(table, x="x", y="y", ax=Figure().subplots()), rounds=3)
