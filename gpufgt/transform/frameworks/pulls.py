"""Turn the slopes of a transform into the gradient in its points."""

import math

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import device_of

_FEW_VALUES = 1 << 11
"""Array arithmetic is as quick as a loop for this many slopes, and needs nothing compiled."""
_SECONDS_A_VALUE = 5e-9


def pulls_and_moments(
    table: Array, weights: Array | None, points: Array | None, centre: Array | None
) -> tuple[Array, Array | None]:
    """The slopes in `table` (..., n, k, 1 + d), times `weights` (..., n, k) and summed over columns: (..., n, d).

    Given a `centre` (..., 1, d) of the `points`, also the sums (..., d) of (point - centre) * pull.
    """
    device, (count, columns, variants) = device_of(table), table.shape[-3:]
    batch = table.shape[:-3] and np.broadcast_shapes(table.shape[:-3], () if weights is None else weights.shape[:-2])
    rows = math.prod(batch) * count
    if (
        points is not None
        and table.size > _FEW_VALUES
        and (centre is None or rows == count)
        and all(array is None or math.prod(array.shape[: len(batch) + 1]) == rows for array in (table, weights, points))
        and not device.machine.numpy_serves("pulls", table.size * _SECONDS_A_VALUE)
    ):
        pulls, moments = device.sums.pull_slopes(
            device.asarray(table).reshape(rows, columns, variants),
            None if weights is None else device.asarray(weights).reshape(rows, columns),
            device.asarray(points).reshape(rows, variants - 1),
            None if centre is None else centre.ravel(),
        )
        return pulls.reshape(points.shape), None if moments is None else moments.reshape(*batch, variants - 1)
    pulls = device.xp.empty((*batch, count, variants - 1), table.dtype)
    moments = None if centre is None else device.xp.empty((*batch, variants - 1))
    for axis in range(variants - 1):  # Array arithmetic is slow along a short last axis.
        terms = table[..., 1 + axis] if weights is None else table[..., 1 + axis] * weights
        pulls[..., axis] = pull = terms[..., 0] if columns == 1 else terms.sum(axis=-1)
        if moments is not None and points is not None and centre is not None:
            moments[..., axis] = ((points[..., axis] - centre[..., axis]) * pull).sum(axis=-1)
    return pulls, moments
