"""A picture on which someone has painted the places to ignore."""

from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpufgt.video.footage.pictures import have_one_shape, read_picture


class _Rules(NamedTuple):
    """What tells paint from noise, and a mask from a photograph."""

    bright: float = 0.25
    """The share of the greatest value above which a pixel is painted. JPEG rings below it; dark red lies above."""
    flat: float = 0.8
    """The share of the dimmer pixels that must equal their neighbours, for them to be paint too and not noise."""
    shades: int = 32
    """The number of equal steps into which values are sorted, to count the picture's colours."""
    plain: float = 0.7
    """The share of a mask that its few commonest shades must fill. The rest may be soft edges."""


_RULES = _Rules()
_ADVICE = "paint the places to ignore in white on black, or on a transparent layer"


class PaintedMask:
    """The pixels of a picture that are not black or, if it is a transparent layer, those that are not transparent."""

    def __init__(self, path: Path) -> None:
        self._path = path
        pixels, opacity = read_picture(path)
        values = np.nan_to_num(pixels.max(axis=2) if pixels.ndim == 3 else pixels).astype(np.float32).clip(0)
        shows = np.ones(values.shape, bool)
        if opacity is not None and opacity.min() < opacity.max() / 2:
            shows = opacity > _RULES.bright * opacity.max()
            values *= shows  # a transparent pixel may store any colour
        peak = float(values.max())
        dark = shows & (values <= _RULES.bright * peak)
        # On a layer black is paint too, unless it is the ground of other paint, and only a margin is transparent.
        is_layer = not shows.all() and (not peak or dark.sum() <= (~shows).sum())
        if not _is_plain(values[shows], peak, shades=4) or not (is_layer or _is_plain(values[dark], peak, shades=2)):
            raise ValueError(f"{path} looks like a photograph, not a mask; {_ADVICE}")
        self._painted = shows if is_layer else (shows & ~dark) | _dim_paint(values, dark)

    def fit(self, size: tuple[int, int], aspect: Fraction = Fraction(1)) -> np.ndarray:
        """As bool, for frames of `size`, which is `(height, width)`. `aspect` is that of their pixels."""
        (rows, columns), (height, width) = self._painted.shape, size
        # It may have been painted over a stored frame, or over what a player shows.
        if not any(have_one_shape(columns / rows, stretch * width / height) for stretch in (1, float(aspect))):
            raise ValueError(f"{self._path} is {columns}x{rows}, which is not the shape of the {width}x{height} frames")
        scaled = Image.fromarray(self._painted).convert("L").resize((width, height), Image.Resampling.BILINEAR)
        mask = np.asarray(scaled) > 127
        if mask.all():
            raise ValueError(f"{self._path} hides the whole frame; {_ADVICE}")
        return mask


def _is_plain(values: np.ndarray, peak: float, shades: int) -> bool:
    counts, _ = np.histogram(values, _RULES.shades, (0, peak))
    return np.sort(counts)[-shades:].sum() >= _RULES.plain * len(values)


def _dim_paint(values: np.ndarray, dark: np.ndarray) -> np.ndarray:
    """The `dark` pixels that were painted all the same, such as label 1 beside label 255."""
    if not dark.any():
        return dark
    dim = dark & (values > np.median(values[dark]))
    is_flat = (values == np.roll(values, 1, axis=0)) & (values == np.roll(values, 1, axis=1))
    return dim & ((dim & is_flat).sum() >= _RULES.flat * dim.sum())
