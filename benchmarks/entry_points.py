"""The calls that no other benchmark covers, each beside what a user would write or import in its place.

python -m benchmarks.entry_points [TABLE ...]

Each answer is checked against the peer's before it is timed. A slow peer does a share of the job, and its time is
scaled up.
"""

import argparse
import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats
from sklearn import cluster, neighbors

import gpufgt
from benchmarks.timing import best_time
from benchmarks.transform import Rows, print_table
from gpufgt import color, video
from gpufgt._layouts.color import RGB_TO_XYZ
from gpufgt._timing import format_ratio, format_seconds
from gpufgt.color.thinning import thin_evenly
from gpufgt.video.scene import crossing_scene

_BUDGET = 0.05
_BLOCK_PAIRS = 1 << 17


class Job(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peer_name: str
    peer: Callable[[], Any]
    tolerance: float = 1e-5
    """Of the largest value."""
    share: float = 1.0
    """How much of the job the peer does. Its answer is the first rows of ours."""


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=shape)


def dense_blocks(sources: np.ndarray, targets: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Rows of the targets, rows of the sources, and their exponents at bandwidth 1, by one product a block."""
    left = np.column_stack([targets, -0.5 * (targets**2).sum(axis=1), np.ones(len(targets), targets.dtype)])
    right = np.column_stack([sources, np.ones(len(sources), sources.dtype), -0.5 * (sources**2).sum(axis=1)])
    width = min(len(sources), 1024)
    for first in range(0, len(targets), height := _BLOCK_PAIRS // width):
        for start in range(0, len(sources), width):
            rows, columns = slice(first, first + height), slice(start, start + width)
            yield rows, columns, left[rows] @ right[columns].T


def dense_sums(sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, bandwidth: float) -> np.ndarray:
    sums = np.zeros((len(targets), *weights.shape[1:]), weights.dtype)
    for rows, columns, block in dense_blocks(sources / bandwidth, targets / bandwidth):
        sums[rows] += np.exp(block, out=block) @ weights[columns]
    return sums


def dense_slopes(sources: np.ndarray, targets: np.ndarray, bandwidth: float, of_log: bool) -> np.ndarray:
    sums = dense_sums(sources, targets, np.column_stack([np.ones(len(sources)), sources]), bandwidth)
    return (sums[:, 1:] - sums[:, :1] * targets) / bandwidth**2 / (sums[:, :1] if of_log else 1)


def dense_logs(sources: np.ndarray, targets: np.ndarray, bandwidth: float, count: int, own: float = 0.0) -> np.ndarray:
    sums = dense_sums(sources, targets, np.ones(len(sources)), bandwidth) - own
    return np.log(sums / count / (2 * np.pi * bandwidth**2) ** (sources.shape[1] / 2))


def scipy_methods() -> Iterator[Job]:
    for count in (300, 100_000):
        data = np.array([[1, 0, 0], [0.6, 1, 0], [0.3, -0.4, 1]]) @ normal(3, count)

        def both(name: str, call: Callable[[Any], Any], dims: int = 2, data: np.ndarray = data) -> Job:
            ours, theirs = gpufgt.gaussian_kde(data[:dims]), stats.gaussian_kde(data[:dims])
            return Job(f"{name}, {ours.n:,} in {dims}-D", partial(call, ours), "SciPy", partial(call, theirs))

        yield both("resample", lambda kde: kde.resample(kde.n, seed=0))
        yield both("set_bandwidth", lambda kde: kde.set_bandwidth(0.3) or kde.covariance)
        yield both("integrate_gaussian", lambda kde: kde.integrate_gaussian([0.5, 0.5], np.eye(2)))
        yield both("integrate_kde", lambda kde: kde.integrate_kde(kde), data=data[:, :3000])
        box = partial(both, "integrate_box", lambda kde: kde.integrate_box([-4] * kde.d, [0.5] * kde.d, rng=0))
        yield box(data=data[:2, : count // 30])._replace(tolerance=1e-4)
        yield box(3, data[:, : 10 + count // 1000])._replace(tolerance=1e-4)


def kernel_density() -> Iterator[Job]:
    for count, width in ((300, 0.4), (100_000, 0.15)):
        points, few = normal(count, 2), min(count, 128)
        size, share, some = f"{count:,} in 2-D", few / count, points[:few]
        model = partial(gpufgt.KernelDensity, bandwidth=width)
        fitted = model().fit(points), neighbors.KernelDensity(bandwidth=width).fit(points)
        ours, theirs = (partial(each.sample, count, 0) for each in fitted)
        yield Job(f"sample, {size}", ours, "scikit-learn", theirs)
        peer = partial(dense_slopes, points, some, width, of_log=True)
        yield Job(f"gradient, {size}", partial(fitted[0].gradient, points), "matmul", peer, share=share)
        peer = partial(dense_logs, points, some, width, count - 1, own=1.0)
        yield Job(f"score_samples_loo, {size}", fitted[0].score_samples_loo, "matmul", peer, share=share)
        field, peer = gpufgt.GaussTransform(points, bandwidth=width), partial(dense_slopes, points, some, width, False)
        yield Job(f"field.gradient, {size}", partial(field.gradient, points), "matmul", peer, share=share)

        line = np.random.default_rng(0).random((count, 1))
        for option, images in (({"bounds": [(0, 1)]}, [-line, 2 - line]), ({"period": 1.0}, [line - 1, line + 1])):
            ours = partial(lambda kde, x: kde.fit(x).score_samples(x), model(bandwidth=0.05, **option), line)
            peer = partial(dense_logs, np.vstack([line, *images]), line[:few], 0.05, count)
            yield Job(f"{next(iter(option))}, {count:,} in 1-D", ours, "matmul on images", peer, 1e-3, share)


def distributions() -> Iterator[Job]:
    def laplace(z: np.ndarray) -> np.ndarray:
        return 0.5 + np.copysign(0.5 - 0.5 * np.exp(-abs(z)), z)

    for count in (300, 200_000):
        points, x, few = normal(count, 1), np.linspace(4, -4, 1024), 1024 if count < 1000 else 4
        for name, options, tail in (
            ("adaptive", {"adaptive": True}, special.ndtr),
            ("exponential", {"kernel": "exponential"}, laplace),
        ):
            kde = gpufgt.KernelDensity(bandwidth=count**-0.2, **options).fit(points)
            widths = kde.bandwidth_ * getattr(kde, "scales_", 1.0)

            def peer(tail: Any = tail, x: Any = x[:few], places: Any = points[:, 0], widths: Any = widths) -> Any:
                return np.concatenate([tail((part[:, None] - places) / widths).mean(1) for part in np.split(x, 4)])

            ours = partial(lambda kde, x: copy.copy(kde).cdf(x), kde, x)  # A copy keeps no work from the last call.
            yield Job(f"{name} cdf, {count:,} at 1,024", ours, "NumPy", peer, share=few / 1024)


def mean_shift() -> Iterator[Job]:
    for count in (300, 100_000):
        points, size = normal(count, 2) + 6 * (np.arange(count) % 5)[:, None], f"{count:,} in 2-D"
        ours, theirs = gpufgt.MeanShift(bandwidth=2.0, bin_seeding=True).fit(points), cluster.MeanShift()
        theirs.cluster_centers_ = ours.cluster_centers_
        yield Job(f"predict, {size}", partial(ours.predict, points), "scikit-learn", partial(theirs.predict, points))
        for name, arguments in (("get_bin_seeds", (points, 1.0)), ("estimate_bandwidth", (points[:2000],))):
            calls = [partial(getattr(module, name), *arguments) for module in (gpufgt, cluster)]
            yield Job(f"{name}, {len(arguments[0]):,} in 2-D", calls[0], "scikit-learn", calls[1])


def colours() -> Iterator[Job]:
    def rgs(pixels: np.ndarray) -> np.ndarray:
        result = pixels.astype(np.float64)
        total = result[..., 0] + result[..., 1] + result[..., 2]
        result[..., 0] /= total
        result[..., 1] /= total
        result[..., 2] = total / 765
        return result

    def lab(pixels: np.ndarray) -> np.ndarray:
        levels = np.arange(256) / 255
        linear = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)[pixels]
        xyz = linear @ np.transpose(RGB_TO_XYZ)
        roots = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
        return roots @ np.array([[0, 500, 0], [116, -500, 200], [0, 0, -200.0]]) - [16, 0, 0]

    def updated(model: color.ColorModel, pixels: np.ndarray) -> np.ndarray:
        model.update(pixels)
        return model.samples

    for shape in ((20, 20), (720, 1280)):
        pixels, size = np.random.default_rng(0).integers(1, 256, (*shape, 3), np.uint8), "{} x {}".format(*shape)
        for space, peer in (("rgs", rgs), ("lab", lab)):
            ours = partial(color.coordinates, pixels, space)
            yield Job(f"coordinates, {space}, {size}", ours, "NumPy", partial(peer, pixels))
        flat = pixels.reshape(-1, 3)
        peer = partial(lambda flat: np.ascontiguousarray(rgs(flat).T).std(axis=1, ddof=1), flat)
        yield Job(f"estimate_bandwidth, {size}", partial(color.estimate_bandwidth, [pixels]), "NumPy", peer)
        # The peer draws the same pixels, and builds no table for `log_likelihoods`.
        peer = partial(lambda flat: rgs(flat[thin_evenly(len(flat), 200)]), flat)
        yield Job(f"ColorModel, {size}", partial(lambda x: color.ColorModel(x).samples, pixels), "NumPy", peer)
        yield Job(f"ColorModel.update, {size}", partial(updated, color.ColorModel(pixels), pixels), "NumPy", peer)


def dense_clouds(sources: np.ndarray, targets: np.ndarray, bandwidth: float, log: bool) -> np.ndarray:
    results = np.empty(targets.shape[:2], targets.dtype)
    for first in range(0, len(sources), step := max(1, _BLOCK_PAIRS // (sources.shape[1] * targets.shape[1]))):
        ours, theirs = (points[first : first + step] / bandwidth for points in (sources, targets))
        block = ours @ theirs.mT
        block -= 0.5 * np.einsum("bij,bij->bi", ours, ours)[:, :, None]
        halves = 0.5 * np.einsum("bij,bij->bi", theirs, theirs)
        block -= (tops := block.max(axis=1) if log else halves)[:, None]
        sums = np.exp(block, out=block).sum(axis=1)
        results[first : first + step] = np.log(sums) + tops - halves if log else sums
    return results


def transforms() -> Iterator[Job]:
    for dtype in (np.float64, np.float32):
        for log, shape in ((True, (256, 64, 3)), (True, (256, 64, 32)), (False, (256, 64, 32)), (False, (16, 512, 32))):
            sources, targets = (normal(*shape, seed=seed).astype(dtype) for seed in (0, 1))
            call, width = gpufgt.log_gauss_transform if log else gpufgt.gauss_transform, 0.5 * shape[2] ** 0.5
            name = "{}, {} clouds of {} in {}-D, {}".format(call.__name__, *shape, dtype.__name__)
            peer = partial(dense_clouds, sources, targets, width, log)
            yield Job(name, partial(call, sources, targets, bandwidth=width), "matmul", peer, 1e-4)
        for count, dims in ((300, 32), (300, 128), (4000, 32), (4000, 128)):
            sources, targets = (normal(count, dims, seed=seed).astype(dtype) for seed in (0, 1))
            arrays, width = (sources, targets, np.ones(count, dtype)), 0.5 * dims**0.5
            ours = partial(gpufgt.gauss_transform, *arrays, bandwidth=width)
            name = f"gauss_transform, {count:,} in {dims}-D, {dtype.__name__}"
            yield Job(name, ours, "matmul", partial(dense_sums, *arrays, width), 1e-4)


def compare(jobs: Iterator[Job]) -> Rows:
    yield ["Job", "gpufgt", "Peer", "Its time", "Lead"]
    for job in jobs:
        found, wanted = np.atleast_1d(job.ours()), np.atleast_1d(job.peer())
        found = found[: len(wanted)] if job.share < 1 else found
        if found.shape != wanted.shape or not abs(found - wanted).max() <= job.tolerance * abs(wanted).max():
            raise AssertionError(f"a wrong answer in {job.name}")
        ours, theirs = best_time(job.ours, _BUDGET), best_time(job.peer, _BUDGET) / job.share
        yield [job.name, format_seconds(ours), job.peer_name, format_seconds(theirs), format_ratio(theirs / ours)]


def body_parts() -> Rows:
    """No library does this job, so there is only a time."""
    yield ["Job", "gpufgt"]
    frame = list(crossing_scene(frames=20))[8]
    for zoom in (1, 6):
        photo, mask, parts = (
            x.repeat(zoom, 0).repeat(zoom, 1) for x in (frame.image, frame.identities == 1, frame.parts)
        )
        if not (video.segment_person(photo, mask) == parts)[mask].mean() > 0.9:
            raise AssertionError("wrong labels from segment_person")
        seconds = best_time(partial(video.segment_person, photo, mask), _BUDGET)
        yield ["segment_person, {} x {}".format(*mask.shape), format_seconds(seconds)]


JOBS = scipy_methods, kernel_density, distributions, mean_shift, colours, transforms
TABLES = {jobs.__name__: compare(jobs()) for jobs in JOBS} | {"body_parts": body_parts()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}; all by default")
    for name in parser.parse_args().tables or TABLES:
        print_table(name, TABLES[name])


if __name__ == "__main__":
    main()
