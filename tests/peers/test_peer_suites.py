"""SciPy's and scikit-learn's own tests pass, unmodified, on our classes."""

import os
import re
import subprocess
import sys
from pathlib import Path

from sklearn.utils.estimator_checks import parametrize_with_checks

import gpufgt

SUITES = ["scipy.stats.tests.test_kdeoth", "sklearn.neighbors.tests.test_kde", "sklearn.cluster.tests.test_mean_shift"]


def test_the_originals_test_files_pass(tmp_path):
    root = str(Path(__file__).parents[2])
    environment = os.environ | {"PYTHONPATH": root, "SKLEARN_RUN_FLOAT32_TESTS": "1", "PYTEST_ADDOPTS": ""}
    options = ["-v", "-p", "tests.peers.swap_plugin", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'files'}"]
    command = [sys.executable, "-m", "pytest", *options, "--pyargs", *SUITES]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr
    for name in ("test_kde_1d", "test_kde_sample_weights", "test_bin_seeds"):
        assert re.search(rf"::{name}\b.* PASSED", run.stdout)


@parametrize_with_checks([gpufgt.KernelDensity(), gpufgt.MeanShift(), gpufgt.MeanShift(kernel="gaussian")])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)
