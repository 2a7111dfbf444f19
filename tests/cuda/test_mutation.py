"""A small sample of the mutation run. The whole of it is `python -m tests.hostcuda.mutate`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.hostcuda.build import why_unavailable

pytestmark = pytest.mark.skipif(why_unavailable() is not None, reason=str(why_unavailable()))


def mutate(*arguments):
    command = [sys.executable, "-m", "tests.hostcuda.mutate", "-p", "no:cacheprovider", *arguments]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    counts = re.search(r"(\d+) of (\d+) mutants caught", result.stdout)
    assert counts, result.stdout + result.stderr
    return result, int(counts[1]), int(counts[2])


def test_every_mutant_of_the_shared_functions_is_caught():
    result, caught, tried = mutate("--file", "common.cuh", "tests/cuda/test_common.py")
    assert result.returncode == 0, result.stdout
    assert caught == tried >= 10


def test_a_gap_in_the_tests_is_reported():
    # With one warp to a block, nothing is ever added across warps.
    result, caught, tried = mutate("--file", "common.cuh", "tests/cuda/test_common.py", "-k", "int64-32")
    assert result.returncode == 1
    assert 0 < caught < tried
    assert "sign survives: if (warp == warp_index()) below -= total;" in result.stdout
