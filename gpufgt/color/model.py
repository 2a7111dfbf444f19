"""The colour distribution of a region, as a kernel density over samples of its pixels."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from gpufgt._arrays import to_host
from gpufgt._devices import device_of
from gpufgt._eager import eager
from gpufgt._stored import public
from gpufgt.color.spaces import SPACES, check_pixels, check_space, convert, read_on_host, require_unit_range
from gpufgt.color.table import Table
from gpufgt.color.thinning import thin, thin_evenly

_NARROWEST, _WIDEST = 1e-6, 1e6


@public("gpufgt.color", "_points _weights _space _bandwidth _max_samples", derived="_table")
class ColorModel:
    """A Gaussian kernel density over colours (Elgammal, Duraiswami and Davis, 2001):

        p(c) = sum_i w_i prod_k N(c_k; x_ik, bandwidth_k) / sum_i w_i

    where x_i are the coordinates of the samples in `space`. `log_likelihoods` evaluates it.

    Parameters
    ----------
    pixels : (..., 3) RGB, as uint8, uint16 or floats from 0 to 1, on any device.
    weights : (...), not negative. Each pixel weighs 1 by default, and those that weigh 0 are left out.
    space : "rgs" (chromaticity and lightness), "rg", "rgb", "lab" or "ab". See `coordinates`.
    bandwidth : the kernel's standard deviation in the units of the space, one number or one a channel,
        from 1e-6 to 1e6. The default suits clothing in video; `estimate_bandwidth` measures one.
    max_samples : how many samples the model holds. More pixels than that are thinned evenly, in
        proportion to their weights and the same way on every run. None keeps them all.
    """

    @eager
    def __init__(
        self,
        pixels: Any,
        weights: Any = None,
        *,
        space: str = "rgs",
        bandwidth: Any = None,
        max_samples: int | None = 200,
    ) -> None:
        default = check_space(space).bandwidth
        self._space = space
        self._bandwidth = _check_bandwidth(default if bandwidth is None else bandwidth, len(default))
        self._max_samples = _check_count(max_samples, "max_samples")
        points, weights = self._draw(pixels, weights, self._max_samples)
        if len(points) == 0:
            raise ValueError("pixels must hold at least one pixel whose weight is positive")
        self._keep(points, weights)

    @property
    def space(self) -> str:
        """The name of the colour space."""
        return self._space

    @property
    def bandwidth(self) -> np.ndarray:
        """The kernel's standard deviation for each channel."""
        return self._bandwidth.copy()

    @property
    def max_samples(self) -> int | None:
        """How many samples the model holds at most."""
        return self._max_samples

    @property
    def samples(self) -> np.ndarray:
        """The (n, channels) coordinates of the samples, oldest first."""
        return self._points.copy()

    @property
    def weights(self) -> np.ndarray:
        """The (n,) weights of the samples, which sum to one."""
        relative = self._weights / self._weights.max()
        return relative / relative.sum()

    @eager
    def update(self, pixels: Any, weights: Any = None, *, count: int | None = None) -> None:
        """Add samples, and drop the oldest beyond `max_samples`.

        `weights` are on the scale of the earlier ones. `count` thins the new pixels to that many, so a
        model adapts over about `max_samples / count` updates. No pixels leave the model as it is.
        """
        limits = [limit for limit in (_check_count(count, "count"), self._max_samples) if limit]
        points, weights = self._draw(pixels, weights, min(limits, default=None))
        if len(points):
            newest = slice(-self._max_samples if self._max_samples else None, None)
            self._keep(np.concatenate([self._points, points])[newest], np.concatenate([self._weights, weights])[newest])

    def __repr__(self) -> str:
        return (
            f"<ColorModel of {len(self._points)} samples, "
            f"space={self._space!r}, bandwidth={tuple(self._bandwidth.tolist())}>"
        )

    def _restore(self) -> None:
        self._keep(self._points, self._weights)

    def _keep(self, points: np.ndarray, weights: np.ndarray) -> None:
        self._points, self._weights = points, weights
        self._table = Table(points, weights, self._bandwidth, SPACES[self._space])

    def _draw(self, pixels: Any, weights: Any, limit: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates and weights of at most `limit` pixels. Only those pixels leave a GPU."""
        device = device_of(pixels)
        with device.scope(pixels):
            array = check_pixels(pixels)
            require_unit_range(array)
            if weights is None:
                rows = thin_evenly(array.size // 3, limit or array.size)
                weights = np.ones(len(rows))
            else:
                rows, weights = thin(_check_weights(weights, array.shape[:-1]), limit)
            chosen = to_host(array.reshape(-1, 3).take(device.asarray(rows), axis=0))
        return convert(chosen, SPACES[self._space]), weights


@eager
def estimate_bandwidth(patches: Iterable[Any], space: str = "rgs") -> np.ndarray:
    """A bandwidth for each channel of `space`, from (..., 3) patches that each show a single colour.

    It is the standard deviation of the pixels about their own patch's mean, pooled over the patches, and
    at least the rounding noise of an 8-bit image.
    """
    description = check_space(space)
    squares, freedom = np.zeros(len(description.bandwidth)), 0
    for index, patch in enumerate(patches):
        name = f"patches[{index}]"
        with device_of(patch).scope(patch):
            pixels = to_host(check_pixels(patch, name))
        require_unit_range(pixels, name)
        points = convert(pixels.reshape(-1, 3), description)
        if len(points) > 1:
            squares += len(points) * np.array([channel.var() for channel in points.T])
            freedom += len(points) - 1
    if freedom == 0:
        raise ValueError("patches must be a sequence of patches, at least one with two or more pixels")
    return np.maximum(np.sqrt(squares / freedom), description.step / math.sqrt(12))


def _check_weights(weights: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = read_on_host(weights, "weights")
    if array.shape not in (shape, (math.prod(shape),)):
        raise ValueError(f"weights must have shape {shape}, one for each pixel, not {array.shape}")
    array = array.astype(np.float64).ravel()
    good = (array >= 0) & (array < np.inf)
    if not good.all():
        row = int(good.argmin())
        raise ValueError(f"weights must be finite and not negative, but row {row} is {array[row]}")
    return array


def _check_bandwidth(bandwidth: Any, channels: int) -> np.ndarray:
    array = read_on_host(bandwidth, "bandwidth").astype(np.float64)
    if array.shape not in ((), (channels,)):
        raise ValueError(f"bandwidth must be one number, or {channels} for this space, not shape {array.shape}")
    if not _NARROWEST <= array.min() <= array.max() <= _WIDEST:
        raise ValueError(f"bandwidth must be positive, from {_NARROWEST:g} to {_WIDEST:g}, not {array}")
    return np.full(channels, array)


def _check_count(count: int | None, name: str) -> int | None:
    if count is None:
        return None
    if isinstance(count, bool) or not isinstance(count, Integral):
        raise TypeError(f"{name} must be an integer or None, not {count!r}")
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}")
    return int(count)
