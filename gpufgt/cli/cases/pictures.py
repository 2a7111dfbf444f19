"""Checks on colours, images and video."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

import gpufgt
from gpufgt._reference import direct_log_density, squared_distances
from gpufgt.cli.cases.case import Case, largest_gap


def color(space: str) -> Case:
    pixels = np.random.default_rng(0).integers(0, 256, (1001, 3), np.uint8)
    models = [gpufgt.color.ColorModel(pixels[:n] // 4 + n, space=space) for n in (1, 37, 190)]
    points = gpufgt.color.coordinates(pixels, space)
    logs = np.array([direct_log_density(model.samples, points, model.bandwidth) for model in models])
    return Case(
        lambda device: gpufgt.color.log_likelihoods(models, pixels, device=device),
        largest_gap(logs, 1 + 1e3 * np.finfo(np.float32).eps * abs(logs)),  # allows for the rounding
        1e-3,
    )


def _quarters() -> tuple[np.ndarray, np.ndarray]:
    """A noisy picture of four colours, and the number of each pixel's colour."""
    rows, columns = np.indices((37, 45))
    regions = 2 * (rows > 17) + (columns > 20)
    colours = np.array([(200, 60, 50), (60, 160, 80), (50, 70, 190), (220, 210, 90)])[regions]
    return (colours + np.random.default_rng(0).integers(-8, 9, colours.shape)).astype(np.uint8), regions


def image_filter() -> Case:
    """One step, where each pixel becomes the mean of its window. No pixel lies on a window's edge."""
    photo = _quarters()[0].astype(np.float32)
    colours, places = photo.reshape(-1, 3), np.indices(photo.shape[:2]).reshape(2, -1).T
    blocks = zip(squared_distances(places, places, 4.5), squared_distances(colours, colours, 12.5), strict=True)
    windows = np.concatenate([(apart < 1) & (unlike < 1) for apart, unlike in blocks])
    means = windows @ colours.astype(float) / windows.sum(axis=1, keepdims=True)
    return Case(
        lambda device: gpufgt.image.mean_shift_filter(photo, 4.5, 12.5, max_iter=1, device=device),
        largest_gap(means, 255),
        1e-5,
    )


def image_segments() -> Case:
    photo, regions = _quarters()
    segment = partial(gpufgt.image.mean_shift_segment, photo, 4)
    return Case(lambda device: segment(device=device), lambda found: np.mean(found != regions), 0, "truth")


@cache
def _scene() -> tuple[np.ndarray, ...]:
    """The frames, identities and parts of two people crossing."""
    from gpufgt.video.scene import crossing_scene  # only the checks of video pay for its imports

    return tuple(map(np.array, zip(*crossing_scene(48, (90, 160)), strict=True)))


def mislabelled(truth: np.ndarray) -> Callable[[np.ndarray], float]:
    """The share of wrong labels among the pixels that either side does not call background."""
    return lambda labels: float((labels != truth).sum() / ((labels != 0) | (truth != 0)).sum())


def background() -> Case:
    frames, identities, _ = _scene()

    def compute(device: str) -> np.ndarray:
        model = gpufgt.video.BackgroundModel(device=device)
        return np.array([model.apply(frame) for frame in frames[:20]])

    return Case(compute, mislabelled(identities[:20] > 0), 0.2, "truth", cpu_limit=1e-3)


def people(detector: bool) -> Case:
    """Each pixel's person and part, from before the two meet until they have parted."""
    frames, identities, parts = _scene()
    judged = slice(20, 38)

    def detections(index: int) -> list[tuple] | None:
        bodies = (np.nonzero(identities[index] == walker) for walker in (1, 2))
        return [(x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1) for y, x in bodies if len(x)] if detector else None

    def compute(device: str) -> np.ndarray:
        segmenter = gpufgt.video.PeopleSegmenter(device=device)
        results = [segmenter.process(frames[i], detections=detections(i)) for i in range(judged.stop)][judged]
        leftmost = min(results[0].people, key=lambda person: person.box[0]).identity
        return np.array([result.parts + 3 * (result.identities == leftmost) for result in results])

    truth = (parts + 3 * (identities == 1))[judged]
    return Case(compute, mislabelled(truth), 0.25, "truth", cpu_limit=1e-2)


def tracker() -> Case:
    """A patch glides over the street and then leaps, which sets off the particle search."""
    corners = np.array([(10, 20), (12, 21), (15, 22), (18, 24), (100, 40), (102, 41), (104, 42)])
    patch = _quarters()[0]
    frames = np.repeat(_scene()[0][:1], len(corners), axis=0)
    height, width, _ = patch.shape
    for frame, (left, top) in zip(frames, corners, strict=True):
        frame[top : top + height, left : left + width] = patch

    def compute(device: str) -> np.ndarray:
        tracker = gpufgt.video.MeanShiftTracker(frames[0], (*corners[0], width, height), device=device)
        boxes = np.array([tracker.update(frame) for frame in frames[1:]])
        return boxes[:, :2] + boxes[:, 2:] / 2

    size = np.array([width, height])
    return Case(compute, largest_gap(corners[1:] + size / 2, size), 0.1, "truth")
