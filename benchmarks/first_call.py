"""Whole scripts in a new process, with an empty compile cache and with a full one.

python -m benchmarks.first_call small       # beside the same script on SciPy or scikit-learn
python -m benchmarks.first_call large       # scripts that have to compile
python -m benchmarks.first_call segment VIDEO [DETECTIONS]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_SETUP = """
import sys
import numpy as np
random = np.random.default_rng(0)
X = random.normal(size=({count}, {dims})) + 6 * random.integers(3, size=({count}, 1))
"""
_ORIGINALS = {"gaussian_kde": "scipy.stats", "KernelDensity": "sklearn.neighbors", "MeanShift": "sklearn.cluster"}
_SMALL = [
    ("gaussian_kde(X.T)(X.T)", [(300, 1), (3000, 2), (5000, 8)]),
    ("KernelDensity(bandwidth=0.5).fit(X).score_samples(X)", [(300, 1), (3000, 3)]),
    ("KernelDensity(bandwidth=0.5, kernel='epanechnikov').fit(X).score_samples(X)", [(5000, 2), (5000, 8)]),
    ("MeanShift().fit(X).cluster_centers_", [(300, 2)]),
    ("MeanShift(bandwidth=2, bin_seeding=True).fit(X).cluster_centers_", [(3000, 2)]),
    ("MeanShift(bin_seeding=True).fit(X).cluster_centers_", [(3000, 4)]),
]
_LARGE = {
    "a transform of 1e6 points at eps 1e-6, then 1e-3, then in float32": """
from gpufgt import gauss_transform
for points, eps in (X, 1e-6), (X, 1e-3), (X.astype(np.float32), 1e-3):
    gauss_transform(points, points, bandwidth=0.1, eps=eps)
""",
    "gaussian_kde on 1e6 points, then 1,000 far targets": """
from gpufgt import gaussian_kde
kde = gaussian_kde(X.T)
kde(X.T)
kde.logpdf(X[:1000].T + 30)
""",
}
_SEGMENT = """
import os
from gpufgt.cli import main
from gpufgt.video.files import VideoWriter
VideoWriter.write = lambda *_: os._exit(0)  # The first frame has been drawn.
main({arguments!r})
"""


def run(script: str, cache: str, *arguments: str, cpu_time: bool) -> float:
    """The seconds that a new process takes over `script`."""

    def clock() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) if cpu_time else time.perf_counter()

    start = clock()
    subprocess.run([sys.executable, "-c", script, *arguments], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
    return clock() - start


def small_rows(cpu_time: bool) -> Iterator[str]:
    """Ours is first run with an empty cache. The original gets the better of two runs."""
    for call, sizes in _SMALL:
        name = call.partition("(")[0]
        for count, dims in sizes:
            with tempfile.TemporaryDirectory() as folder:
                times, saved = {}, {}
                for module in ("gpufgt", _ORIGINALS[name]):
                    setup, saved[module] = _SETUP.format(count=count, dims=dims), str(Path(folder, f"{module}.npy"))
                    script = f"{setup}from {module} import {name}\nnp.save(sys.argv[1], {call})"
                    times[module] = [run(script, folder, saved[module], cpu_time=cpu_time) for _ in range(2)]
                np.testing.assert_allclose(*map(np.load, saved.values()), rtol=1e-6, atol=1e-6)
            (cold, warm), original = times["gpufgt"], min(times[_ORIGINALS[name]])
            ratios = f"cold {cold / original:.2f}x  warm {warm / original:.2f}x"
            yield f"{original:5.2f} s  {ratios}  {count} x {dims}: {call}"


def cold_and_warm(label: str, script: str, cpu_time: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (run(script, folder, cpu_time=cpu_time) for _ in range(2))
    return f"cold {cold:5.2f} s  warm {warm:5.2f} s  {label}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scripts", choices=["small", "large", "segment"])
    parser.add_argument("video", nargs="?")
    parser.add_argument("detections", nargs="?")
    parser.add_argument("--dims", type=int, default=2, help="of the large scripts' points")
    parser.add_argument("--cpu-time", action="store_true", help="add up the cores' time, for a busy machine")
    args = parser.parse_args()
    if args.scripts == "small":
        print("The original's time, and ours as a multiple of it")
        for row in small_rows(args.cpu_time):
            print(row, flush=True)
    elif args.scripts == "large":
        for label, script in _LARGE.items():
            print(cold_and_warm(label, _SETUP.format(count=10**6, dims=args.dims) + script, args.cpu_time), flush=True)
    elif not args.video:
        parser.error("segment needs a video")
    else:
        with tempfile.TemporaryDirectory() as out:
            arguments = ["segment", args.video, "--out", out, "--overwrite", "--quiet"]
            arguments += ["--detections", args.detections] if args.detections else []
            print(cold_and_warm("segment, to its first frame", _SEGMENT.format(arguments=arguments), args.cpu_time))


if __name__ == "__main__":
    main()
