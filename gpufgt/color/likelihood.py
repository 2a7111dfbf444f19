"""Many colour models over many pixels at once."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpufgt import _color_tables as layout
from gpufgt._arrays import Array, like
from gpufgt._devices import CPU, Device, choose_device, device_of
from gpufgt.color.model import ColorModel
from gpufgt.color.spaces import SPACES, check_pixels, convert, require_unit_range
from gpufgt.color.table import join_tables

_TINY_PAIRS = 10_000
# A rough cost on the CPU, for choosing a device. About a tenth of a frame's pixels are distinct.
_CPU_SECONDS_A_PAIR = 2e-11


def log_likelihoods(models: Iterable[ColorModel], pixels: Any, *, device: str | Device = "auto") -> Any:
    """The natural log of each model's density at each pixel: float32, (len(models), *pixels.shape[:-1]).

    `pixels` are (..., 3) RGB, as uint8, uint16 or floats from 0 to 1. The result is the same kind of array,
    on the same device. The models may differ in space, bandwidth and size. Every value is finite, and within
    1e-3 of the exact one before its rounding to float32, however far the colour lies from the samples.

    A GPU does it all in one kernel launch, from the raw pixels. The CPU evaluates each distinct colour once.
    """
    models = _check_models(models)
    with device_of(pixels).scope(pixels):
        array = check_pixels(pixels)
    shape = (len(models), *array.shape[:-1])
    pairs = array.size // 3 * sum(len(model._points) for model in models)
    chosen = choose_device(device, pixels, cpu_seconds=pairs * _CPU_SECONDS_A_PAIR)
    with chosen.scope(pixels):
        array = chosen.asarray(array)
        if pairs == 0:
            values = chosen.xp.empty(shape, np.float32)
        elif chosen == CPU and pairs <= _TINY_PAIRS:
            require_unit_range(array)
            values = np.array([_sum_exactly(model, array.reshape(-1, 3)) for model in models], np.float32)
        else:
            values = _sum_directly(models, array, chosen)
        return like(values.reshape(shape), pixels)


def _check_models(models: Iterable[ColorModel]) -> list[ColorModel]:
    if not isinstance(models, Iterable):
        raise TypeError(
            f"models must be a sequence of ColorModel, as in [model], not {type(models).__name__}"
        )
    models = list(models)
    for index, model in enumerate(models):
        if not isinstance(model, ColorModel):
            raise TypeError(f"models[{index}] must be a ColorModel, not {type(model).__name__}")
    return models


def _sum_directly(models: list[ColorModel], pixels: Array, device: Device) -> Array:
    headers, samples = join_tables([model._table for model in models])
    values, in_range = device.loops("color").log_likelihoods(pixels.reshape(-1, 3), headers, samples)
    if not in_range:
        require_unit_range(pixels)
    return values


def _sum_exactly(model: ColorModel, pixels: np.ndarray) -> np.ndarray:
    """Plain NumPy, so that a tiny call compiles nothing."""
    steps = (convert(pixels, SPACES[model.space])[:, None] - model._points) / model._bandwidth
    exponents = math.log(2) * model._table.samples[:, 3] - 0.5 * np.square(steps).sum(axis=2)
    peak = exponents.max(axis=1)
    return model._table.header[layout.OFFSET] + peak + np.log(np.exp(exponents - peak[:, None]).sum(axis=1))
