"""`moments` for many points in one or two dimensions, in one pass where NumPy makes several."""

import numpy as np

from gpufgt._cpu import simd
from gpufgt._cpu.jit import bare, frozen
from gpufgt._threads import run_chunks

_NO_WEIGHTS = np.empty(0)
_POINTS_AT_ONCE = 1 << 18
_BLOCK = 1024  # subtotals keep the rounding of long sums down


def plane_moments(data: np.ndarray, weights: np.ndarray | None, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dimensions, count = data.shape
    given = frozen(data[0]), frozen(data[-1]), frozen(_NO_WEIGHTS if weights is None else np.ascontiguousarray(weights))
    parts = run_chunks(lambda *rows: _sums(*given, float(centre[0]), float(centre[-1]), *rows), count, _POINTS_AT_ONCE)
    x, y, xx, xy, yy = map(sum, zip(*parts, strict=True))
    return np.array([x, y][:dimensions]), np.array([[xx, xy], [xy, yy]])[:dimensions, :dimensions]


@bare
def _sums(
    xs: np.ndarray, ys: np.ndarray, weights: np.ndarray, x_centre: float, y_centre: float, start: int, stop: int
) -> tuple[float, float, float, float, float]:
    sum_x = sum_y = sum_xx = sum_xy = sum_yy = 0.0
    whole = stop - (stop - start) % 4
    for first in range(start, whole, _BLOCK):
        a = b = aa = ab = bb = simd.splat(xs, 0.0)
        for row in range(first, min(first + _BLOCK, whole), 4):
            x, y = simd.load(xs, row) - x_centre, simd.load(ys, row) - y_centre
            weight = simd.load(weights, row) if len(weights) else simd.splat(xs, 1.0)
            wx, wy = weight * x, weight * y
            a, b, aa, ab, bb = a + wx, b + wy, simd.fma(wx, x, aa), simd.fma(wx, y, ab), simd.fma(wy, y, bb)
        sum_x, sum_y = sum_x + simd.total(a), sum_y + simd.total(b)
        sum_xx, sum_xy, sum_yy = sum_xx + simd.total(aa), sum_xy + simd.total(ab), sum_yy + simd.total(bb)
    for row in range(whole, stop):
        u, v = simd.item(xs, row) - x_centre, simd.item(ys, row) - y_centre
        share = simd.item(weights, row) if len(weights) else 1.0
        sum_x, sum_y = sum_x + share * u, sum_y + share * v
        sum_xx, sum_xy, sum_yy = sum_xx + share * u * u, sum_xy + share * u * v, sum_yy + share * v * v
    return sum_x, sum_y, sum_xx, sum_xy, sum_yy
