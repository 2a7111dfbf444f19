"""Pictures of a segmentation."""

from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpufgt._arrays import as_array, to_host
from gpufgt.video.results import Person, Segmentation

_HUES = np.array(
    [
        (255, 128, 0), (0, 170, 255), (70, 220, 60), (255, 60, 160), (255, 220, 0), (160, 100, 255),
        (0, 225, 200), (255, 50, 50), (60, 90, 255), (180, 230, 80), (230, 120, 230),
    ]
)  # fmt: skip
# A hue for each person: pale for the head, full for the torso, dark for the bottom. It is 3/4 of a tinted pixel.
_PAINTS = (np.stack([_HUES, (_HUES + 2 * 255) // 3, _HUES, _HUES // 2], axis=1) * 3 / 4).round().astype(np.uint8)
_PIXEL = np.dtype("V3")  # NumPy moves a whole run of these in one copy, but rows of three bytes one at a time
_TAG_MARGIN = 3  # pixels around a number


def draw_overlay(frame: np.ndarray, result: Segmentation) -> np.ndarray:
    """A copy of the uint8 RGB `frame` with each person tinted by part, boxed and numbered."""
    picture = np.array(to_host(as_array(frame, "frame")), order="C")
    identities, parts = (to_host(as_array(labels, "result")) for labels in (result.identities, result.parts))
    if picture.dtype != np.uint8 or picture.shape != (*parts.shape, 3):
        raise ValueError(f"frame must be uint8 {(*parts.shape, 3)}, not {picture.dtype} {picture.shape}")
    _tint(picture.ravel().view(_PIXEL), identities.ravel(), parts.ravel())
    for person in sorted(result.people, key=lambda person: -person.depth):
        _mark(picture, person)
    return picture


def _tint(pixels: np.ndarray, identities: np.ndarray, parts: np.ndarray) -> None:
    seen = parts != 0
    identities, parts = identities[seen], parts[seen]
    # Labels come in long runs, so a paint is looked up once for each run.
    changes = np.ones(len(parts), bool)
    changes[1:] = (identities[1:] != identities[:-1]) | (parts[1:] != parts[:-1])
    starts = np.flatnonzero(changes)
    paints = _PAINTS[(identities[starts] - 1) % len(_HUES), parts[starts]].ravel().view(_PIXEL)
    tinted = pixels[seen].view(np.uint8) // 4
    tinted += paints.repeat(np.diff(starts, append=len(parts))).view(np.uint8)
    pixels[seen] = tinted.view(_PIXEL)


def _mark(picture: np.ndarray, person: Person) -> None:
    """The person's box, a tick on each side at the neck and at the hem, and their number."""
    hue, side = _hue_of(person.identity), min(picture.shape[:2])
    line = max(1, round(side / 400))
    left, top, width, height = map(round, person.box)
    right, bottom, tick = left + width, top + height, width // 6

    def fill(row: int, column: int, rows: int, columns: int) -> None:
        picture[max(row, 0) : max(row + rows, 0), max(column, 0) : max(column + columns, 0)] = hue

    for row in (top, bottom - line):
        fill(row, left, line, width)
    for column in (left, right - line):
        fill(top, column, height, line)
    for row in map(round, person.separators):
        for column in (left, right - tick):
            fill(row - line // 2, column, line, tick)

    tag = _tag(person.identity, max(12, side // 40))
    row, column = max(top - tag.shape[0], 0), max(min(left, picture.shape[1] - tag.shape[1]), 0)
    place = picture[row : row + tag.shape[0], column : column + tag.shape[1]]
    place[:] = tag[: place.shape[0], : place.shape[1]]


def _hue_of(identity: int) -> np.ndarray:
    return _HUES[(identity - 1) % len(_HUES)].astype(np.uint8)


@lru_cache(maxsize=1024)
def _tag(identity: int, size: int) -> np.ndarray:
    """A small picture of the number, in black on the person's hue."""
    font, number = _font(size), str(identity)
    left, top, right, bottom = map(int, font.getbbox(number))
    extent = right - left + 2 * _TAG_MARGIN, bottom - top + 2 * _TAG_MARGIN
    tag = Image.new("RGB", extent, tuple(_hue_of(identity).tolist()))
    ImageDraw.Draw(tag).text((_TAG_MARGIN - left, _TAG_MARGIN - top), number, "black", font)
    return np.asarray(tag)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
