"""Load the compiled loops ahead of time, by making a small call of every kind."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from gpufgt._devices import choose_device, list_devices
from gpufgt._progress import with_progress

_Calls = Iterator[Callable[[], Any]]
_FLOATS = (np.float64, np.float32)


def warm_up(*features: str, device: str = "auto") -> None:
    """Compile the loops now, or load them from the cache, so that no later call has to wait.

    Use it as a server starts, or while building an image. From then on no call takes a slower route to put off
    loading, so no result on the CPU depends on the calls before it.

    Parameters
    ----------
    *features : {"transform", "density", "cluster", "regression", "color", "image", "video"}
        What the program will use. The default is everything.
    device : {"auto", "cpu", "cuda"}, default="auto"
        "auto" warms the CPU and, if there is one, the current GPU.

    Examples
    --------
    >>> warm_up("image", device="cpu")
    """
    for feature in features:
        if not isinstance(feature, str) or feature not in _FEATURES:
            raise ValueError(f"features must be among {', '.join(map(repr, _FEATURES))}, not {feature!r}")
    devices = [choose_device(device)]
    if device == "auto" and len(list_devices()) > 1:
        devices.append(choose_device("cuda"))
    for each in devices:
        each.machine.always_compile()
    calls = [call for each in devices for feature in features or _FEATURES for call in _FEATURES[feature](each.name)]
    for call in with_progress(calls, "warming up", len(calls)):
        call()


def _cloud(count: int, dims: int, dtype: type = np.float64, outliers: float = 0) -> np.ndarray:
    """Normal points, a few of which may lie so many times farther out."""
    spreads = np.where(np.arange(count) % 100, 1.0, 1 + outliers)
    return (np.random.default_rng(0).normal(size=(count, dims)) * spreads[:, None]).astype(dtype)


def _transform(device: str) -> _Calls:
    from gpufgt.transform import GaussTransform, gauss_transform
    from gpufgt.transform.frameworks.pulls import pulls_and_moments
    from gpufgt.transform.log_transform import log_gauss_transform
    from gpufgt.transform.operator import gauss_operator

    for kind, weight_kind, eps in product(_FLOATS, _FLOATS, (1e-6, 1e-3)):
        points, weights = _cloud(70_000, 2, kind, outliers=1e4), np.ones(70_000, weight_kind)
        transform = partial(gauss_transform, bandwidth=0.3, eps=eps, device=device)
        yield partial(transform, points, points, weights)
        for method in ("direct", "near", "hermite", "taylor", "hermite-taylor"):
            yield partial(transform, points[:300], points[:300], weights[:300], method=method)
        few, batch = _cloud(1000, 2, kind), points[:1000].reshape(20, 50, 2)
        filled = np.where(np.arange(1000)[:, None] % 4, few, -9999)
        yield partial(transform, few, few, weights[:1000], bandwidth=0.01)
        yield partial(transform, filled, filled, weights[:1000], method="near")
        yield partial(transform, batch, batch, weights[:50])
        yield partial(log_gauss_transform, batch, batch, weights[:50], bandwidth=0.3, device=device)
    for dims, eps, count in product((1, 2, 3), (1e-3, 1e-6, 1e-9), (5000, 20_000)):  # each width of stencil
        points = np.random.default_rng(0).random((count, dims))
        yield partial(gauss_transform, points, points, bandwidth=(2e-3, 0.05, 0.2)[dims - 1], eps=eps, device=device)
    for dims, scales in product((2, 4), (None, np.linspace(0.8, 1.2, 1200))):
        field = GaussTransform(points := _cloud(1200, dims), bandwidth=0.3, source_scales=scales, device=device)
        yield from (partial(call, points) for call in (field, field.gradient, field.log))

    points = np.random.default_rng(0).random((3000, 2))
    yield partial(log_gauss_transform, points, points, 1e3 * points[:, 0], bandwidth=0.01, device=device)  # steep

    def multiply(count: int, eps: float) -> None:
        gauss_operator(_cloud(count, 2), bandwidth=0.3, eps=eps, device=device) @ np.ones(count)

    yield from (partial(multiply, count, eps) for count, eps in product((100, 20_000), (1e-6, 1e-3)))
    for kinds in product(_FLOATS, repeat=3):  # the last step of a backward pass, without importing PyTorch
        arrays = map(np.ones, ((20_000, 1, 3), (20_000, 1), (20_000, 2)), kinds)
        table, weights, points = map(choose_device(device).asarray, arrays)
        yield partial(pulls_and_moments, table, weights, points, None)


def _density(device: str) -> _Calls:
    from gpufgt.density import KernelDensity, gaussian_kde

    def score(points: np.ndarray, targets: np.ndarray, **options: Any) -> None:
        KernelDensity(bandwidth=0.3, device=device, **options).fit(points).score_samples(targets)

    for dims in (1, 2, 3, 4, 16):
        points = _cloud(20_000 if dims < 4 else 2000, dims)
        yield from (partial(score, points, targets) for targets in (points, points + 9, points[:9] + 9))
    points = _cloud(2000, 2, outliers=1e4)
    for kernel in ("gaussian", "tophat", "linear"):
        yield from (partial(score, points, points, kernel=kernel, adaptive=adaptive) for adaptive in (False, True))
    for kind in _FLOATS:
        many, mesh = _cloud(40_000, 2, kind).T, np.mgrid[-30:30:32j, -30:30:32j].reshape(2, -1)
        yield partial(gaussian_kde(many, device=device).logpdf, mesh)
    yield partial(gaussian_kde(_cloud(2000, 3).T, device=device).grid, 32)


def _cluster(device: str) -> _Calls:
    from gpufgt.cluster import MeanShift

    for kernel in ("flat", "gaussian", "epanechnikov"):
        yield partial(MeanShift(kernel=kernel, device=device).fit, _cloud(2000, 2))


def _regression(device: str) -> _Calls:
    from gpufgt.regression import KernelRegression

    points = _cloud(2000, 2)
    for degree in (0, 1):
        yield partial(KernelRegression(0.1, degree, device=device).fit(points, points[:, 0]).predict, 3 * points)


def _photos(height: int, width: int) -> list[np.ndarray]:
    """One picture in each type of pixel."""
    photo = np.random.default_rng(0).integers(256, size=(height, width, 3))
    return [photo.astype(np.uint8), (257 * photo).astype(np.uint16), *((photo / 255).astype(kind) for kind in _FLOATS)]


def _color(device: str) -> _Calls:
    from gpufgt.color import ColorModel, log_likelihoods

    for photo in (*_photos(100, 100), _photos(400, 400)[0]):
        yield partial(log_likelihoods, [ColorModel(photo[0])], photo, device=device)


def _image(device: str) -> _Calls:
    from gpufgt.image import mean_shift_filter, mean_shift_segment

    for call, photo in product((mean_shift_filter, mean_shift_segment), _photos(40, 40)):
        yield partial(call, photo, device=device)


def _video(device: str) -> _Calls:
    from gpufgt.video import BackgroundModel, MeanShiftTracker, PeopleSegmenter, segment_person
    from gpufgt.video.scene import crossing_scene

    frames, identities, _ = zip(*crossing_scene(48, (90, 160)), strict=True)
    segmenter = PeopleSegmenter(device=device)
    yield from (partial(segmenter.process, frame) for frame in frames[:30])
    rows, columns = np.nonzero(identities[30] == 1)
    box = columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1
    yield partial(segmenter.process, frames[30], detections=[box])
    yield partial(segment_person, frames[30], identities[30] == 1, device=device)

    shaken = BackgroundModel(device=device)
    yield from (partial(shaken.apply, np.roll(frames[0], shift, axis=1)) for shift in (0, 2))

    def track() -> None:
        tracker = MeanShiftTracker(frames[30], box, device=device)
        for frame in (frames[31], frames[0], frames[32]):  # It loses its object, and searches.
            tracker.update(frame)

    yield track


_FEATURES: dict[str, Callable[[str], _Calls]] = {
    "transform": _transform,
    "density": _density,
    "cluster": _cluster,
    "regression": _regression,
    "color": _color,
    "image": _image,
    "video": _video,
}
