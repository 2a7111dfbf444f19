"""Objects of every public class, and a question to ask each. Run as a script, it writes them with their answers:

    python tests/stored/examples.py tests/stored/format_<number>.xz

It uses public names alone. Once written, a file never changes. A new format adds a file, and may add examples.
"""

import lzma
import pickle
import sys
from dataclasses import asdict
from functools import cache
from operator import attrgetter
from unittest import mock

import numpy as np
import pandas as pd

import gpufgt
from gpufgt import color, paper, video

EXAMPLES = {}
"""By name: a function that makes the object, and one that asks it for arrays and numbers."""

# Neither depends on a random generator, whose streams may change between NumPy's releases.
_STEPS = np.arange(1.0, 121.0)[:, None]
POINTS = np.sin(_STEPS * [1.0, 2.3]) + 3 * (_STEPS % 2)
WEIGHTS = 1.5 + np.cos(_STEPS[:, 0])
PROBES = POINTS[::9] * 0.9 + 0.1
PIXELS = (np.arange(900).reshape(-1, 3) * [7, 3, 11] % 90 + [150, 40, 30]).astype(np.uint8)
OUTFITS = [[(226, 174, 138), (204, 52, 48), (44, 62, 118)], [(150, 96, 64), (36, 146, 98), (84, 52, 96)]]


def boxes(frame):
    """Two people walk in from opposite sides, and meet near frame 42."""
    return [[2 * frame - 26, 14, 14, 50, 0.9], [140 - 2 * frame, 10, 14, 46, 0.9]]


def draw(frame):
    rows, columns = np.mgrid[:72, :128]
    picture = np.dstack([150 + rows // 2, 160 + columns // 8, 170 + 6 * ((rows // 9 + columns // 16) % 2)])
    for (left, top, width, height, _), outfit in zip(boxes(frame)[::-1], OUTFITS[::-1], strict=True):
        across, down = abs((columns + 0.5 - left) / width - 0.5), (rows - top) / height
        for paint, start, stop, half in zip(outfit, (0, 0.17, 0.5), (0.17, 0.5, 1), (0.25, 0.5, 0.4), strict=True):
            picture[(across < half) & (start <= down) & (down < stop)] = paint
    return picture.astype(np.uint8)


@cache
def frames():
    return [draw(frame) for frame in range(45)]


def example(name, make, ask):
    EXAMPLES[name] = make, ask


def used(thing, use):
    use(thing)
    return thing


def ask_field(field):
    return field(PROBES), field.gradient(PROBES), field.log(PROBES * 30)


example("field", lambda: gpufgt.GaussTransform(POINTS, bandwidth=0.4), ask_field)
example(
    "field with columns and scales",
    lambda: used(
        gpufgt.GaussTransform(POINTS, np.c_[WEIGHTS, WEIGHTS**2], bandwidth=[0.3, 0.5], source_scales=WEIGHTS),
        ask_field,
    ),
    ask_field,
)
example(
    "field of integers",
    lambda: gpufgt.GaussTransform(np.arange(50) ** 2, bandwidth=30, eps=1e-9, method="direct", device="cpu"),
    lambda field: field(np.arange(0, 2000, 150)),
)
example("explanation", lambda: gpufgt.GaussTransform(POINTS, bandwidth=0.4).explain(PROBES), asdict)


def ask_kde(kde):
    points = PROBES.T[: kde.d]
    answers = [kde.logpdf(points), kde.factor, kde.covariance, kde.weights, kde.neff, kde.dataset, kde.rtol]
    answers += [kde.resample(3, seed=1), kde.integrate_kde(kde), kde.marginal(0)(points[0])]
    kde.set_bandwidth()
    return answers, kde.factor


example("kde", lambda: used(gpufgt.gaussian_kde(POINTS.T), lambda kde: kde(PROBES.T)), ask_kde)
example("kde with a factor", lambda: gpufgt.gaussian_kde(POINTS.T, 0.3, WEIGHTS, rtol=1e-9), ask_kde)
example("kde with a rule", lambda: gpufgt.gaussian_kde(POINTS[:, 0], "silverman"), ask_kde)
example("kde with a function", lambda: gpufgt.gaussian_kde(POINTS.T, attrgetter("d")), ask_kde)
example("kde of integers", lambda: gpufgt.gaussian_kde(np.arange(40) ** 2 % 7), ask_kde)


def ask_density(model):
    answers = [model.score_samples(PROBES), model.bandwidth_, model.n_features_in_, getattr(model, "scales_", None)]
    if model.kernel in ("gaussian", "tophat"):
        answers += [model.score_samples_loo(), model.gradient(PROBES), model.sample(3, random_state=1)]
    return answers


def density(weights=None, **parameters):
    return lambda: gpufgt.KernelDensity(**parameters).fit(POINTS, sample_weight=weights)


example("density", lambda: used(density(bandwidth=0.4)(), ask_density), ask_density)
example("density with weights", density(WEIGHTS, bandwidth=[0.9, 1.2], kernel="tophat"), ask_density)
example("adaptive density", density(bandwidth="auto", adaptive=True), ask_density)
example("density with limits", density(bandwidth=0.5, bounds=[(-1, None), None], period=[None, 6]), ask_density)
example("exponential density", density(WEIGHTS, bandwidth=0.7, kernel="exponential", rtol=0), ask_density)
example("unfitted density", lambda: gpufgt.KernelDensity(bandwidth=0.3), lambda model: ask_density(model.fit(POINTS)))
example(
    "density of a table",
    lambda: gpufgt.KernelDensity(bandwidth="scott").fit(pd.DataFrame(POINTS, columns=["x", "y"])),
    lambda model: (model.score_samples(pd.DataFrame(PROBES, columns=["x", "y"])), model.feature_names_in_.tolist()),
)


def ask_clusters(model):
    return model.predict(PROBES), model.labels_, model.cluster_centers_, model.bandwidth_, model.n_iter_


example("mean shift", lambda: gpufgt.MeanShift(bandwidth=1.5).fit(POINTS), ask_clusters)
example(
    "mean shift by basins",
    lambda: used(
        gpufgt.MeanShift(bandwidth=0.9, kernel="gaussian", adaptive=True, assign="basin").fit(POINTS), ask_clusters
    ),
    ask_clusters,
)
example("unfitted mean shift", lambda: gpufgt.MeanShift(bandwidth=1.5), lambda model: ask_clusters(model.fit(POINTS)))


def time_examples():
    start, second = np.datetime64("2026-01-01", "ns"), np.timedelta64(10**9, "ns")
    times = start + np.array([0, 1, 3, 4, 10**7, 10**7 + 2])[:, None] * second + np.arange(6)[:, None]
    example("field of times", lambda: gpufgt.GaussTransform(times, bandwidth=second), lambda field: field(times + 5))
    example("kde of times", lambda: gpufgt.gaussian_kde(times.T, second), lambda kde: kde.logpdf(times.T + 5))
    example(
        "density of times",
        lambda: gpufgt.KernelDensity(bandwidth=second, bounds=[(start, None)]).fit(times),
        lambda model: model.score_samples(times + 5),
    )
    example(
        "mean shift of times",
        lambda: gpufgt.MeanShift(bandwidth=np.timedelta64(3, "ns"), assign="basin").fit(times),
        lambda model: (model.predict(times + 1), model.cluster_centers_),
    )


time_examples()
example(
    "density with a metric",
    density(bandwidth=0.5, metric="minkowski", metric_params={"p": 3}),
    lambda model: model.score_samples(PROBES),
)
example(
    "density of places",
    density(WEIGHTS, bandwidth=0.9, kernel="biweight", metric="haversine"),
    lambda model: model.score_samples(PROBES),
)


def ask_slice(kde):
    (axis,), values = kde.grid(20)
    return axis, values, kde.cdf(PROBES[:, 1]), kde.ppf([0.01, 0.6])


example("slice of a kde", lambda: gpufgt.gaussian_kde(POINTS.T, 0.05).conditional({0: 30.0}), ask_slice)
example("slice of a density", lambda: density(bandwidth=0.05)().conditional({0: 30.0}), ask_slice)
example("kde with a covariance", lambda: gpufgt.gaussian_kde(POINTS.T, covariance=[[0.2, 0.1], [0.1, 0.3]]), ask_kde)
example("kde with a searched bandwidth", lambda: gpufgt.gaussian_kde(POINTS[:, 0], "auto"), ask_kde)
example("signed kde", lambda: gpufgt.gaussian_kde(POINTS.T, 0.3, WEIGHTS - 0.75), lambda kde: kde(PROBES.T))
example(
    "regression",
    lambda: gpufgt.KernelRegression(degree=1).fit(POINTS, np.sin(POINTS) + WEIGHTS[:, None], WEIGHTS),
    lambda model: (model.predict(PROBES), model.bandwidth_),
)
example("operator", lambda: gpufgt.gauss_operator(POINTS, bandwidth=0.4), lambda matrix: matrix @ WEIGHTS)
example(
    "operator with targets",
    lambda: gpufgt.gauss_operator(POINTS, PROBES, bandwidth=[0.3, 0.5], eps=1e-9, max_memory=1e7),
    lambda matrix: (matrix @ WEIGHTS, matrix.H @ PROBES),
)


def ask_colors(model):
    before = color.log_likelihoods([model], PIXELS[::20]), model.samples, model.weights, model.bandwidth, model.space
    model.update(PIXELS[::-1], count=30)
    return before, model.samples, model.max_samples


example("colours", lambda: color.ColorModel(PIXELS, np.arange(300.0), space="lab", max_samples=50), ask_colors)
example(
    "many colours",
    lambda: color.ColorModel(np.tile(PIXELS, (7, 1)), max_samples=None, bandwidth=0.05),
    ask_colors,
)


def watch(model, start, stop):
    return [model.apply(frame) for frame in frames()[start:stop]]


example(
    "background",
    lambda: used(video.BackgroundModel(sensitivity=1.3, shadow=0.7, interval=2, patience=9), lambda m: watch(m, 0, 25)),
    lambda model: watch(model, 25, 40),
)
example("new background", video.BackgroundModel, lambda model: watch(model, 5, 20))


def follow(segmenter, start, stop, detect=False):
    return [
        segmenter.process(frames()[n], detections=boxes(n) if detect and n > 10 else None) for n in range(start, stop)
    ]


def describe(result):
    return result.identities, result.parts, [asdict(person) for person in result.people]


def segmenter_at(frame, detect=False):
    example(
        f"segmenter at frame {frame}" + " with detections" * detect,
        lambda: used(video.PeopleSegmenter(), lambda segmenter: follow(segmenter, 0, frame, detect)),
        lambda segmenter: [describe(result) for result in follow(segmenter, frame, frame + 12, detect)],
    )


segmenter_at(0)
segmenter_at(15)  # as people come in
segmenter_at(28)
segmenter_at(28, detect=True)


def shaken(n):
    return np.roll(frames()[n], (n % 3, -(n % 4)), axis=(0, 1))


def follow_shaken(segmenter, start, stop):
    return [describe(segmenter.process(shaken(n), time=n / 10 + n % 2 / 50)) for n in range(start, stop)]


def unloaded_detector():
    """Its pickle holds no weights, so none are fetched."""
    with mock.patch.object(video.Detector, "_load"):
        return video.Detector(threshold=0.8, size=224, device="cpu")


example(
    "segmenter with times, a shaking camera and an ignored area",
    lambda: used(video.PeopleSegmenter(ignore=np.tri(72, 128, -60)), lambda s: follow_shaken(s, 0, 28)),
    lambda segmenter: follow_shaken(segmenter, 28, 36),
)
example("detector", unloaded_detector, repr)
example(
    "segmenter with a detector",
    lambda: video.PeopleSegmenter(detector=unloaded_detector(), detector_rate=0.1, fps=10),
    # The detector rests for ten seconds after these boxes, so it needs no weights.
    lambda segmenter: [
        describe(segmenter.process(frames()[n], detections=None if n > 20 else boxes(n))) for n in range(20, 26)
    ],
)
example("segmentation", lambda: follow(video.PeopleSegmenter(), 0, 28)[-1], describe)


def track(tracker, pictures):
    return [(tracker.update(picture), tracker.confidence, tracker.lost) for picture in pictures]


example(
    "tracker",
    # The empty frames lose the target, which sets the particles searching.
    lambda: used(
        video.MeanShiftTracker(frames()[22], boxes(22)[0][:4]), lambda t: track(t, frames()[23:26] + frames()[:2])
    ),
    lambda tracker: (tracker.box, track(tracker, frames()[2:4] + frames()[27:30])),
)
example(
    "results of the paper",
    lambda: paper.measure([30], frames=1, device="cpu", progress=False),
    lambda results: paper.tables(results),
)

if __name__ == "__main__":
    written = {}
    for name, (make, ask) in EXAMPLES.items():
        thing = make()
        written[name] = pickle.dumps(thing), ask(thing)
    with lzma.open(sys.argv[1], "wb") as file:
        pickle.dump(written, file)
