"""The checks of `gpufgt check`. To add one, write a function that returns a `Case` and list it here."""

from collections.abc import Callable
from functools import partial

from gpufgt.cli.cases import batches, camera, gradients, kernels, matrices, pictures, points, regression
from gpufgt.cli.cases.case import Case
from gpufgt.transform.explanation import METHODS

__all__ = ["CHECKS", "Case"]

CHECKS: dict[str, Callable[[], Case]] = {
    **{
        f"transform {dims}-D {dtype} {method}": partial(points.transform, dims, method, dtype)
        for dims in (1, 2, 3)
        for dtype in points.EPS
        for method in METHODS
        if method != "auto"
    },
    **{
        f"transform {dims}-D default {method}": partial(points.transform, dims, method, eps=1e-6)
        for dims, method in ((3, "direct"), (12, "direct"), (3, "near"), (2, "hermite-taylor"), (3, "hermite-taylor"))
    },
    "transform 1-D crowded": points.crowded_cells,
    "transform 2-D large": partial(points.transform, 2, dtype="float32", count=60_000),
    "transform 2-D heavy-tailed": partial(points.transform, 2, dtype="float32", count=60_000, layout="heavy-tailed"),
    "transform 2-D islands": partial(points.transform, 2, "hermite-taylor", layout="islands"),
    "transform 2-D gradient": points.gradient,
    "transform 5-D near": partial(points.transform, 5, "near"),
    "transform 70-D direct": partial(points.transform, 70, "direct", count=300),
    "transform batch": batches.values,
    "transform fill values": batches.fill_values,
    "log batch": batches.logs,
    **{f"gradients {dtype}": partial(gradients.backward, dtype) for dtype in points.EPS},
    "operator dense": partial(matrices.operator, 5, 0.4),
    "operator sparse": partial(matrices.operator, 2, 0.003),
    "operator expansions": partial(matrices.operator, 1, 0.01, 40_001),
    "scales near": partial(points.scales, "near"),
    "scales hermite-taylor": partial(points.scales, "hermite-taylor"),
    "log 3-D": partial(points.log, 3, offset=0),
    "log 2-D tail": partial(points.log, 2, offset=2),
    "log 2-D crowds": points.log_of_crowds,
    "log 1-D faint": points.log_of_faint_weights,
    "density full-covariance": points.full_covariance,
    "density tophat": partial(points.ball, "tophat"),
    "density epanechnikov": partial(points.ball, "epanechnikov"),
    "regression 2-D means": partial(regression.predictions, 0, 2),
    "regression 2-D planes": partial(regression.predictions, 1, 2),
    "regression 4-D planes": partial(regression.predictions, 1, 4, 200),
    "density epanechnikov crowded": partial(kernels.flat, "epanechnikov", targets=600),
    "density cosine": partial(kernels.flat, "cosine"),
    "density exponential": partial(kernels.flat, "exponential"),
    "map gaussian": partial(kernels.on_a_map, "gaussian"),
    "map linear": partial(kernels.on_a_map, "linear"),
    "mean-shift bandwidth": points.neighbor_distance,
    "mean-shift flat": partial(points.mean_shift, "flat"),
    "mean-shift gaussian": partial(points.mean_shift, "gaussian"),
    "color rgs": partial(pictures.color, "rgs"),
    "color lab": partial(pictures.color, "lab"),
    "image filter": pictures.image_filter,
    "image segments": pictures.image_segments,
    "video tracker": pictures.tracker,
    "video background": pictures.background,
    "video background shaken": camera.shaken,
    "video background large": camera.large,
    "video people": partial(pictures.people, detector=False),
    "video people detections": partial(pictures.people, detector=True),
}
