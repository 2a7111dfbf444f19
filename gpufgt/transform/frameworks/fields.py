"""The values and logs of a kept transform, as functions of their targets that a framework can record."""

from functools import partial
from typing import Any

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import device_of
from gpufgt.transform.field import GaussTransform
from gpufgt.transform.frameworks.derivatives import Transform
from gpufgt.transform.frameworks.operation import Call, Variables, widest_of
from gpufgt.transform.frameworks.queries import at_queries


def record_field(field: GaussTransform, targets: Any, scales: Any, rtol: float | None) -> Any:
    """`field(targets)`, or given `rtol` `field.log(targets)`. The work on the sources is reused."""

    def table(points: Array, point_scales: Array | None, sloped: bool) -> Array:
        if rtol is None:
            return field._evaluate(points, point_scales, sloped, with_values=True)
        return field._log(points, point_scales, rtol, sloped)

    is_whole = field._long is None and (rtol is None or (field._scales is None and scales is None))
    return at_queries(
        table,
        targets,
        "targets",
        len(field._bandwidth),
        columns=field._weights.shape[1] if field._has_columns else None,
        dtype=widest_of(field._points, field._weights) if rtol is None else np.float64,
        scales=scales,
        eps=field._eps if rtol is None else None,
        whole=partial(_as_transform, field, rtol) if is_whole else None,
    )


def _as_transform(field: GaussTransform, rtol: float | None) -> tuple[Transform, Call]:
    tolerance = field._eps if rtol is None else rtol
    job = Transform(log=rtol is not None, tolerance=tolerance, method=field._method, device=field._device)
    with (home := device_of(field._weights)).scope(), np.errstate(divide="ignore"):
        weights = home.xp.broadcast_to(field._weights, (len(field._points), field._weights.shape[1]))
        weights = home.xp.log(home.asarray(weights, np.float64)) if job.log else weights
    return job, Call(Variables(field._points, None, weights, field._bandwidth), field._scales)
