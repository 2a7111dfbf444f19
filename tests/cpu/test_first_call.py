"""What a new process imports and compiles, and that `warm_up` leaves nothing for later."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

import gpufgt
from gpufgt._cpu import ledger
from gpufgt._cpu.cache import LoopCache

SMALL_SCRIPT = """
import hashlib, sys
import numpy as np
import gpufgt

X = np.random.default_rng(0).normal(size=(1500, 2))
results = [gpufgt.gauss_transform(X, X, bandwidth=0.3)]
assert "scipy" not in sys.modules
results += [gpufgt.gaussian_kde(X.T)(X.T), gpufgt.gaussian_kde(X[:, 0]).logpdf(X[:, 1] + 50)]
assert "sklearn" not in sys.modules
for kernel in "gaussian", "tophat", "epanechnikov", "linear":
    results.append(gpufgt.KernelDensity(kernel=kernel).fit(X).score_samples(X))
for options in {}, {"bin_seeding": True}, {"kernel": "gaussian"}:
    results.append(gpufgt.MeanShift(**options).fit(X[:500]).cluster_centers_)
assert not {"numba", "cupy"} & set(sys.modules)
print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
"""


def test_a_small_script_imports_no_compiler_and_gives_the_same_bits_on_any_threads():
    def run(threads):
        settings = os.environ | {"GPUFGT_NUM_THREADS": threads}
        return subprocess.run([sys.executable, "-c", SMALL_SCRIPT], env=settings, stdout=subprocess.PIPE, check=True)

    assert run("1").stdout == run("3").stdout


def compiled_functions():
    root = Path(gpufgt.__file__).parents[1]
    for path in root.glob("gpufgt/_cpu/**/*.py"):
        module = import_module(".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"))
        yield from (value for value in vars(module).values() if isinstance(value, Dispatcher))


def name_of(loop):
    return f"{loop.__module__}.{loop.__name__}"


def loaded_variants():
    """How many sets of argument types each of the CPU's loops has been loaded for."""
    return {name_of(loop): len(loop.signatures) for loop in compiled_functions() if isinstance(loop._cache, LoopCache)}


def called_by_loops():
    """These come from the cache inside their callers."""
    used = []
    for loop in compiled_functions():
        names = loop.__code__.co_names
        found = [loop.py_func.__globals__.get(name) for name in names]
        used += found + [vars(each).get(name) for each in found if isinstance(each, ModuleType) for name in names]
    return {name_of(value) for value in used if isinstance(value, Dispatcher)}


def ordinary_calls():
    random = np.random.default_rng(1)
    for dims, count, dtype, eps in (1, 300, float, 1e-9), (2, 70_000, np.float32, 1e-4), (3, 9000, np.float32, 1e-6):
        points = random.standard_t(3, (count, dims)).astype(dtype)
        points.flags.writeable = False
        gpufgt.gauss_transform(points, points[::2], random.random((count, 2), dtype), bandwidth=0.1, eps=eps)
        gpufgt.GaussTransform(points, bandwidth=0.5, eps=eps).gradient(points)
        gpufgt.gaussian_kde(points.T).logpdf(5 * points.T)
        gpufgt.KernelDensity(kernel="epanechnikov").fit(points[:3000]).score_samples_loo()
        gpufgt.MeanShift(bin_seeding=True).fit(points[:2000]).predict(points)
    photo = random.integers(256, size=(50, 70, 3), dtype=np.uint8)
    gpufgt.image.mean_shift_segment(photo)
    gpufgt.video.PeopleSegmenter().process(photo, detections=[(5, 5, 15, 40)])


def test_after_warming_up_nothing_is_left_to_compile(uncompiled):
    gpufgt.warm_up(device="cpu")
    assert not ledger.numpy_serves("sums", 0)
    loaded = loaded_variants()
    assert not {name for name, count in loaded.items() if not count} - called_by_loops()
    assert loaded["gpufgt._cpu.sums.stencils.spread"] == loaded["gpufgt._cpu.sums.stencils.read"] == 9
    ordinary_calls()
    assert loaded_variants() == loaded


def test_warming_up_a_card(cuda):
    gpufgt.warm_up("image", device="cuda")


def test_an_unknown_feature_is_named():
    with pytest.raises(ValueError, match=r"among 'transform', .*, not 'kde'"):
        gpufgt.warm_up("density", "kde")
