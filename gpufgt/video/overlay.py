"""Pictures of a segmentation."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpufgt._arrays import as_array, to_host
from gpufgt.video.results import Segmentation

_HUES = np.array(
    [
        (255, 128, 0), (0, 170, 255), (70, 220, 60), (255, 60, 160), (255, 220, 0), (160, 100, 255),
        (0, 225, 200), (255, 50, 50), (60, 90, 255), (180, 230, 80), (230, 120, 230),
    ]
)  # fmt: skip
# A hue for each person: pale for the head, full for the torso, dark for the bottom.
_PAINTS = np.stack([_HUES, (_HUES + 2 * 255) // 3, _HUES, _HUES // 2], axis=1).astype(np.uint16)


def draw_overlay(frame: np.ndarray, result: Segmentation) -> np.ndarray:
    """A copy of the uint8 RGB `frame` with each person tinted by part, boxed and numbered."""
    picture = np.array(to_host(as_array(frame, "frame")), order="C")
    identities, parts = (to_host(as_array(labels, "result")) for labels in (result.identities, result.parts))
    if picture.dtype != np.uint8 or picture.shape != (*parts.shape, 3):
        raise ValueError(f"frame must be uint8 {(*parts.shape, 3)}, not {picture.dtype} {picture.shape}")
    seen, pixels = np.flatnonzero(parts != 0), picture.reshape(-1, 3)
    paint = _PAINTS[(identities.ravel()[seen] - 1) % len(_HUES), parts.ravel()[seen]]
    pixels[seen] = (3 * paint + pixels[seen]) // 4

    canvas = Image.fromarray(picture)
    pen = ImageDraw.Draw(canvas)
    line = max(1, round(min(parts.shape) / 400))
    font = _font(max(12, min(parts.shape) // 40))
    for person in sorted(result.people, key=lambda person: -person.depth):
        hue = tuple(_HUES[(person.identity - 1) % len(_HUES)].tolist())
        left, top, width, height = person.box
        pen.rectangle((left, top, left + width, top + height), outline=hue, width=line)
        for row in person.separators:
            for edge, inwards in ((left, width / 6), (left + width, -width / 6)):
                pen.line((edge, row, edge + inwards, row), fill=hue, width=line)
        corner, number = (max(left, 0) + 3, max(top - 3, 18 * line)), str(person.identity)
        x0, y0, x1, y1 = pen.textbbox(corner, number, font, anchor="ls")
        pen.rectangle((x0 - 3, y0 - 3, x1 + 2, y1 + 2), fill=hue)
        pen.text(corner, number, "black", font, anchor="ls")
    return np.array(canvas)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
