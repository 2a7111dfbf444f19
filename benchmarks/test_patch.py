"""Whole plotting calls on a million rows, with and without `gpufgt.patch()`. Each group is one plot."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import seaborn as sns
from matplotlib.figure import Figure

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
