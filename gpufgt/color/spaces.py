"""Pixels, and their coordinates in each colour space."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpufgt._arrays import Array, as_array, like, namespace, to_host
from gpufgt._devices import device_of
from gpufgt._eager import eager
from gpufgt._layouts.color import FLOAT_SLACK, LAB, RGB, RGB_TO_XYZ, RGS
from gpufgt._threads import run_chunks

_PIXELS_A_PIECE = 2**14  # On the host, pieces that stay in the cache convert faster.


@dataclass(frozen=True)
class Space:
    """A colour space: some channels of one of the three conversions that the loops know."""

    conversion: int
    channels: slice
    bandwidth: tuple[float, ...]
    """The default, one number a channel."""
    step: float
    """Roughly how far one level of an 8-bit image moves a coordinate."""


SPACES = {
    "rgs": Space(RGS, slice(0, 3), (0.02, 0.02, 0.05), 1 / 255),
    "rg": Space(RGS, slice(0, 2), (0.02, 0.02), 1 / 255),
    "rgb": Space(RGB, slice(0, 3), (0.04, 0.04, 0.04), 1 / 255),
    "lab": Space(LAB, slice(0, 3), (5.0, 3.0, 3.0), 100 / 255),
    "ab": Space(LAB, slice(1, 3), (3.0, 3.0), 100 / 255),
}


def check_space(space: str) -> Space:
    """The description of the space with this name."""
    if not isinstance(space, str) or space not in SPACES:
        raise ValueError(f"space must be one of {', '.join(map(repr, SPACES))}, not {space!r}")
    return SPACES[space]


def read_on_host(value: Any, name: str) -> np.ndarray:
    """An argument as a NumPy array, read on its own card and stream whichever are current."""
    with device_of(value).scope(value):
        return to_host(as_array(value, name))


def check_pixels(pixels: Any, name: str = "pixels") -> Array:
    """`pixels` as a (..., 3) array of uint8, uint16, float32 or float64, on its own device.

    Floats are left for `require_unit_range`, so that a GPU can check them as it reads them.
    """
    array = as_array(pixels, name)
    if array.ndim == 0 or array.shape[-1] != 3:
        raise ValueError(f"{name} must have a last axis of 3 (red, green, blue), not shape {array.shape}")
    if array.dtype in (np.uint8, np.uint16, np.float32, np.float64):
        return array
    if array.dtype.kind == "f":
        return array.astype(np.float64)
    if array.dtype.kind == "b":
        raise TypeError(f"{name} must be uint8, uint16 or float, not bool")
    _require_range(array, 0, 255, f"{name} of type {array.dtype} count as 8-bit and must lie in 0..255")
    return array.astype(np.uint8)


def require_unit_range(pixels: Array, name: str = "pixels") -> None:
    """Refuse float pixels that are not finite or lie outside 0..1 by more than rounding."""
    if pixels.dtype.kind == "f":
        rule = f"float {name} must be finite and lie in 0..1 (divide 8-bit values by 255, or clip)"
        _require_range(pixels, -FLOAT_SLACK, 1 + FLOAT_SLACK, rule)


def _require_range(pixels: Array, low: float, high: float, rule: str) -> None:
    if pixels.size == 0:
        return
    least, most = to_host(namespace(pixels).stack([pixels.min(), pixels.max()])).tolist()  # one wait for both
    if low <= least <= most <= high:
        return
    values = to_host(pixels).astype(np.float64)
    place = tuple(np.argwhere(~((values >= low) & (values <= high)))[0].tolist())
    where = "" if len(place) == 1 else f" in row {place[0]}" + (f", at {place[:-1]}" if len(place) > 2 else "")
    raise ValueError(f"{rule}, but there is a {values[place]}{where}")


@eager
def coordinates(pixels: Any, space: str = "rgs") -> Any:
    """The float64 coordinates of (..., 3) RGB pixels in a colour space: (..., 3), or (..., 2).

    With R, G and B from 0 to 1, `rgs` is R / (R + G + B), G / (R + G + B) and (R + G + B) / 3; black
    has the chromaticity of grey. `lab` is CIELAB of sRGB under D65, with L from 0 to 100.
    """
    description = check_space(space)
    with device_of(pixels).scope(pixels):
        array = check_pixels(pixels)
        require_unit_range(array)
        return like(convert(array, description), pixels)


def convert(pixels: Array, space: Space) -> Array:
    """`coordinates` for pixels that have been checked."""
    xp, rows = namespace(pixels), pixels.reshape(-1, 3)
    result = xp.empty((len(rows), len(space.bandwidth)))

    def convert_piece(start: int, stop: int) -> None:
        for place, channel in enumerate(_CONVERSIONS[space.conversion](rows[start:stop].T)[space.channels]):
            result[start:stop, place] = channel

    run_chunks(convert_piece, len(rows), _PIXELS_A_PIECE if xp is np else len(rows))
    return result.reshape(*pixels.shape[:-1], result.shape[1])


def _rgb(planes: Array) -> Array:
    """(3, n) from 0 to 1."""
    rgb = planes.astype(np.float64, order="C")
    if planes.dtype.kind == "f":
        return namespace(rgb).maximum(rgb, 0.0, out=rgb)
    rgb /= 256**planes.itemsize - 1
    return rgb


def _rgs(planes: Array) -> tuple[Array, ...]:
    red, green, blue = _rgb(planes)
    total = red + green + blue
    black = total == 0
    divisor = namespace(total).where(black, 3.0, total)
    return (red + black) / divisor, (green + black) / divisor, total / 3


def _lab(planes: Array) -> tuple[Array, ...]:
    xp = namespace(planes)
    is_tabled = planes.dtype == np.uint8 and planes.size > 256
    red, green, blue = _linear(xp.arange(256) / 255).take(planes) if is_tabled else _linear(_rgb(planes))
    xyz = (r * red + g * green + b * blue for r, g, b in RGB_TO_XYZ)
    x, y, z = (xp.where(t > 0.008856, xp.cbrt(t), 7.787 * t + 16 / 116) for t in xyz)
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


def _linear(rgb: Array) -> Array:
    return namespace(rgb).where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)


_CONVERSIONS = {RGB: _rgb, RGS: _rgs, LAB: _lab}
