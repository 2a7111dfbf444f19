"""Check and time every GPU workload beside its peers, and write a Markdown table. It needs no network.

    python -m benchmarks.gpu [--out FILE] [--scale SHARE] [--only TEXT]

Data are on the card before the clock starts. A time is the median over whole calls, between two CUDA events
on an idle stream, so it includes the host's checks and planning. The table says which peers are missing.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp
from tqdm import tqdm

import gpufgt
from gpufgt import color, image, video
from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt.video.scene import crossing_scene

BANDWIDTH, EPS = 0.035, 1e-4
CHECKED_POINTS = 32
MOST_PEER_PAIRS = 2e10
"""Direct peers get only as many targets as make this many pairs, and their times are scaled up."""


class Line(NamedTuple):
    """One way to do a workload. `error` is a share of what is allowed, so 1 is the limit."""

    who: str
    milliseconds: float | None = None
    error: float | None = None
    note: str = ""


class Bench:
    def __init__(self, scale: float, repeats: int) -> None:
        self.device = choose_device("cuda")
        self.scale, self.repeats = scale, repeats

    def count(self, full: float, power: float = 1.0) -> int:
        return max(1, round(full * self.scale**power))

    def time(self, call: Callable[[], object], repeats: int | None = None) -> float:
        cuda, times = self.device.xp.cuda, []
        for _ in range(repeats or self.repeats):
            start, end = cuda.Event(), cuda.Event()
            cuda.Device().synchronize()
            start.record()
            call()
            end.record()
            end.synchronize()
            times.append(cuda.get_elapsed_time(start, end))
        return statistics.median(times)

    def ours(self, call: Callable[[], object], error_of: Callable[[object], float]) -> Line:
        """The first call compiles, and gives the answer. A wrong answer is not timed."""
        error = error_of(call())
        return Line("gpufgt", self.time(call), error) if error <= 1 else Line("gpufgt", None, error, "WRONG")

    def frames(self, count: int) -> list:
        return list(crossing_scene(count, (self.count(1080, 0.5), self.count(1920, 0.5))))


def exponents(sources: np.ndarray, target: np.ndarray, bandwidth: object) -> np.ndarray:
    gaps = (sources - target.astype(float)) / bandwidth
    return -0.5 * np.einsum("ij,ij->i", gaps, gaps)


def transform(bench: Bench, dims: int, count: int, method: str = "auto") -> Iterator[Line]:
    from benchmarks import gpu_peers

    rng = np.random.default_rng(dims)
    on_host = [rng.random(shape, np.float32) for shape in ((count, dims), (count, dims), count)]
    sources, targets, weights = map(bench.device.asarray, on_host)
    exact = np.array(
        [np.exp(exponents(on_host[0], target, BANDWIDTH)) @ on_host[2] for target in on_host[1][:CHECKED_POINTS]]
    )

    def error_of(values: object) -> float:
        # The contract's P is at least the largest of these values, and at least any weight.
        return abs(to_host(values[:CHECKED_POINTS]) - exact).max() / (EPS * max(exact.max(), on_host[2].max()))

    call = partial(gpufgt.gauss_transform, sources, targets, weights, bandwidth=BANDWIDTH, eps=EPS, method=method)
    line = bench.ours(call, error_of)
    if method == "direct" and line.milliseconds:
        line = line._replace(note=f"{count**2 / line.milliseconds * 1e3:.2e} pairs a second")
    yield line

    has_torch = bool(find_spec("torch")) and import_module("torch").cuda.is_available()
    few = min(count, max(CHECKED_POINTS, int(MOST_PEER_PAIRS / count)))
    for who, peer, installed, rows in (
        ("cuFINUFFT pair", gpu_peers.cufinufft_pair, find_spec("cufinufft"), count),
        # KeOps gives each target one thread, so it needs many to fill the card.
        ("KeOps direct", gpu_peers.keops_direct, has_torch and find_spec("pykeops"), min(count, 1 << 18)),
        ("PyTorch direct", gpu_peers.torch_direct, has_torch, few),
        ("CuPy direct", gpu_peers.cupy_direct, True, few),
    ):
        if not installed:
            yield Line(who, note="not installed for this GPU")
            continue
        call = partial(peer, sources, targets[:rows], weights, BANDWIDTH, EPS)
        error = error_of(call())
        note = f"extrapolated from {rows:,} targets" if rows < count else ""
        yield Line(who, bench.time(call, min(3, bench.repeats)) * count / rows, error, note)


def colour_models(bench: Bench) -> Iterator[Line]:
    scene = bench.frames(3)[1]
    blobs = [(scene.identities == person) & (scene.parts == part) for person in (1, 2) for part in (1, 2, 3)]
    models = [color.ColorModel(scene.image[blob]) for blob in blobs]
    step = scene.parts.size // 500 + 1
    points = color.coordinates(scene.image.reshape(-1, 3)[::step])
    exact = [
        [logsumexp(exponents(model.samples, point, model.bandwidth), b=model.weights) for point in points]
        - np.log(model.weights.sum() * np.prod(model.bandwidth * np.sqrt(2 * np.pi)))
        for model in models
    ]
    allowed = 1e-3 + np.finfo(np.float32).eps * np.abs(exact)
    call = partial(color.log_likelihoods, models, bench.device.asarray(scene.image))
    yield bench.ours(call, lambda found: (abs(to_host(found.reshape(6, -1)[:, ::step]) - exact) / allowed).max())


def density(bench: Bench) -> Iterator[Line]:
    points = np.random.default_rng(0).standard_normal((bench.count(1e7), 2))
    on_card, bandwidth = bench.device.asarray(points), len(points) ** (-1 / 6)
    rows = np.argsort(points[:, 0])[np.linspace(0, len(points) - 1, CHECKED_POINTS).astype(int)]
    exact = np.array([logsumexp(exponents(points, points[row], bandwidth)) for row in rows])
    exact -= np.log(2 * np.pi * bandwidth**2 * len(points))
    yield bench.ours(
        lambda: gpufgt.KernelDensity(bandwidth=bandwidth).fit(on_card).score_samples(on_card),
        lambda found: abs(to_host(found)[rows] - exact).max() / 1e-6,
    )


def mean_shift(bench: Bench) -> Iterator[Line]:
    """Every centre must be a mode: a step from it is under 1% of the bandwidth. Each blob must have one."""
    rng, count = np.random.default_rng(0), bench.count(1e6)
    blobs = 8.0 * np.indices((3, 2)).reshape(2, -1).T
    points = blobs[rng.integers(0, len(blobs), count)] + rng.standard_normal((count, 2))
    on_card = bench.device.asarray(points)

    def error_of(fitted: object) -> float:
        centres = to_host(fitted.cluster_centers_)
        steps = [np.average(points - at, 0, np.exp(exponents(points, at, 1.0))) for at in centres]
        missed = np.linalg.norm(blobs[:, None] - centres, axis=2).min(axis=1).max()
        return max(np.linalg.norm(steps, axis=1).max() / 0.01, missed)

    yield bench.ours(lambda: gpufgt.MeanShift(bandwidth=1.0, kernel="gaussian").fit(on_card), error_of)


def filtering(bench: Bench) -> Iterator[Line]:
    """At most 1% of the values may be more than one level from the CPU's."""
    photo = bench.frames(3)[1].image
    on_cpu = image.mean_shift_filter(photo, 8, 16, device="cpu").astype(int)
    call = partial(image.mean_shift_filter, bench.device.asarray(photo), 8, 16)
    yield bench.ours(call, lambda found: (abs(to_host(found) - on_cpu) > 1).mean() / 0.01)


def people(bench: Bench) -> Iterator[Line]:
    """Frames start on the host. At most 1% of the pixels may have another part than on the CPU."""
    frames = [scene.image for scene in bench.frames(max(8, bench.count(80, 0.25)))]

    def run(device: str) -> list[np.ndarray]:
        segmenter = video.PeopleSegmenter(device=device)
        return [segmenter.process(frame).parts for frame in frames]

    on_cpu = run("cpu")
    line = bench.ours(
        partial(run, "cuda"), lambda found: max((a != b).mean() for a, b in zip(found, on_cpu, strict=True)) / 0.01
    )
    yield line._replace(milliseconds=line.milliseconds and line.milliseconds / len(frames))


def workloads(bench: Bench) -> list[tuple[str, str, Callable[[], Iterator[Line]]]]:
    """Each one's name, its target on an H100, and its lines."""
    many, fewer, pairwise = bench.count(1e7), bench.count(1e6), bench.count(3e5)
    return [
        (f"2-D, N = M = {many:,}", "2 ms, 2x cuFINUFFT", partial(transform, bench, 2, many)),
        (f"3-D, N = M = {many:,}", "6 ms, 2x cuFINUFFT", partial(transform, bench, 3, many)),
        (f"2-D, N = M = {fewer:,}", "0.5 ms", partial(transform, bench, 2, fewer)),
        (f"3-D direct, N = M = {pairwise:,}", "2e12 pairs/s", partial(transform, bench, 3, pairwise, "direct")),
        ("Six colour models, one frame", "1.5 ms", partial(colour_models, bench)),
        (f"Density of {many:,} 2-D points, fit and score", "30 ms", partial(density, bench)),
        (f"Gaussian mean shift of {fewer:,} 2-D seeds", "50 ms", partial(mean_shift, bench)),
        ("Mean-shift filter, one frame", "10 ms", partial(filtering, bench)),
        ("PeopleSegmenter, per frame", "3.3 ms", partial(people, bench)),
    ]


def table_rows(work: str, target: str, lines: list[Line]) -> Iterator[str]:
    ours = lines[0].milliseconds
    for number, (who, milliseconds, error, note) in enumerate(lines):
        cells = [
            *((work, target) if number == 0 else ("", "")),
            who,
            "" if milliseconds is None else f"{milliseconds:,.3f}",
            f"{milliseconds / ours:,.1f}x" if number and milliseconds and ours else "",
            "" if error is None else f"{error:.2g}",
            note,
        ]
        yield f"| {' | '.join(cells)} |"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="also write the table to this file")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the points and pixels to this share")
    parser.add_argument("--repeats", type=int, default=11, help="timed calls for each of our rows")
    parser.add_argument("--only", default="", help="run the workloads whose names contain this")
    options = parser.parse_args(arguments)
    bench = Bench(options.scale, options.repeats)
    report = [
        f"{bench.device.describe()}; CuPy {bench.device.xp.__version__}. "
        f"Transforms are float32 in the unit cube, with bandwidth {BANDWIDTH} and eps {EPS}. "
        f"Frames are {bench.count(1920, 0.5)} x {bench.count(1080, 0.5)}.",
        "",
        "| Work | H100 target | By | ms | Time / ours | Error / allowed | Note |",
        "|---|---|---|--:|--:|--:|---|",
    ]
    wrong = False
    for work, target, run in tqdm([each for each in workloads(bench) if options.only in each[0]]):
        lines = list(run())
        wrong |= lines[0].milliseconds is None
        report += table_rows(work, target if options.scale == 1 else "", lines)
        if options.out:
            options.out.write_text("\n".join(report) + "\n")
    print("\n".join(report))
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
