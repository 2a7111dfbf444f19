"""What `PeopleSegmenter` returns for a frame."""

from dataclasses import dataclass

from gpufgt._arrays import Array
from gpufgt._stored import public


@public("gpufgt.video")
@dataclass(frozen=True)
class Person:
    """One person in one frame. Positions are in pixels from the frame's top left corner."""

    identity: int
    """A positive number that stays with the person."""
    box: tuple[float, float, float, float]
    """`(left, top, width, height)` of the whole body, hidden parts included, cut to the frame."""
    separators: tuple[float, float]
    """The rows at which the head meets the torso, and the torso meets the bottom."""
    depth: int
    """The person's place from front to back; 0 is nearest the camera."""
    visibility: float
    """From 0 to 1, the share of the body that nobody in front hides."""


@public("gpufgt.video")
@dataclass(frozen=True, eq=False)
class Segmentation:
    """The people in one frame. The label images are the same kind of array as the frame."""

    identities: Array
    """int32 `(height, width)`: 0, or the identity of the person seen at the pixel."""
    parts: Array
    """uint8 `(height, width)`: 0 background, 1 head, 2 torso, 3 bottom."""
    people: tuple[Person, ...]
    """In order of identity."""
    problem: str | None = None
    """Why no one could be looked for in this frame, or None if they could."""
