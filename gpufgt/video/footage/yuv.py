"""Pictures as H.264 holds them: luma for each pixel, and chroma for each 2 x 2, in the limited range of video."""

from typing import NamedTuple

import cv2
import numpy as np

from gpufgt.video.overlay import Layer, Matrix

BT_601, BT_709 = "smpte170m", "bt709"  # as FFmpeg names them


def _matrix(red: float, blue: float) -> Matrix:
    """From (R, G, B, 1) to (Y, Cb, Cr), where luma has these shares of red and blue."""
    luma = np.array([red, 1 - red - blue, blue])
    rows = 219 * luma, 112 * ((0, 0, 1) - luma) / (1 - blue), 112 * ((1, 0, 0) - luma) / (1 - red)
    return tuple((*(row / 255), offset) for row, offset in zip(rows, (16, 128, 128), strict=True))


_MATRICES = {BT_601: _matrix(0.299, 0.114), BT_709: _matrix(0.2126, 0.0722)}


class Planes(NamedTuple):
    """A picture of even height and width."""

    y: np.ndarray
    cb: np.ndarray
    cr: np.ndarray
    standard: str
    """`BT_601` or `BT_709`."""


def to_nv12(picture: np.ndarray, standard: str, planes: Planes | None = None) -> np.ndarray:
    """A new array: the luma of an RGB picture, and below it pairs of Cb and Cr. An odd side gains a pixel.

    If the decoder's `planes` of that picture are in the same standard, they are only copied.
    """
    if planes is None or planes.standard != standard:
        planes = _convert(picture, standard)
    height, width = planes.y.shape
    nv12 = np.empty((height * 3 // 2, width), np.uint8)
    nv12[:height] = planes.y
    cv2.merge([planes.cb, planes.cr], nv12[height:].reshape(height // 2, width // 2, 2))
    return nv12


def layers_of(nv12: np.ndarray, standard: str) -> list[Layer]:
    """Views of its luma and its chroma, to draw on."""
    height, matrix = len(nv12) * 2 // 3, _MATRICES[standard]
    return [Layer(nv12[:height].view("V1"), 1, matrix[:1]), Layer(nv12[height:].view("V2"), 2, matrix[1:])]


def _convert(picture: np.ndarray, standard: str) -> Planes:
    """In half the time that FFmpeg takes."""
    if picture.shape[0] % 2 or picture.shape[1] % 2:
        picture = np.pad(picture, ((0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)), mode="edge")
    (height, width, _), matrix = picture.shape, np.array(_MATRICES[standard])
    if standard == BT_601:  # three times as fast, but its chroma would turn every other thin line grey
        luma = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)[:height]
    else:
        luma = cv2.transform(picture, matrix[:1])
    means = cv2.resize(picture, (width // 2, height // 2), interpolation=cv2.INTER_LINEAR_EXACT)
    _, cb, cr = cv2.split(cv2.transform(means, matrix))
    return Planes(luma, cb, cr, standard)
