"""The kinds of scene that `film` renders."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Street:
    """What happens in a street, and how it is filmed. The fields combine freely."""

    people: float = 5
    """How many pass in ten seconds."""
    empty_for: float = 0.0
    """The seconds at the start in which no one is seen."""
    eye_height: float = 4.0
    """The camera's height in metres, up to 6. The lower it is, the nearer people come."""
    wobble: float = 0.0
    """The most that a hand shifts the picture, as a share of the frame's height. It rolls the picture a little too."""
    pan: float = 0.0
    """How fast the camera turns to the right, in frame widths a second."""
    walk: float = 0.0
    """How fast the camera is carried down the street, in metres a second."""
    plants: int = 0
    """The number of bushes and trees. They sway in gusts."""
    sun: bool = False
    """Whether people, plants and posts cast long, hard shadows."""
    night_from: int | None = None
    """The first frame in night mode, counted from 0."""
    fps: float = 15.0
    """Frames a second."""

    def __post_init__(self) -> None:
        for name in ("people", "empty_for", "wobble", "walk", "plants"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {getattr(self, name)}")
        if not math.isfinite(self.pan):
            raise ValueError(f"pan must be finite, not {self.pan}")
        if not 0 < self.fps < math.inf:
            raise ValueError(f"fps must be finite and above 0, not {self.fps}")
        if not 0 < self.eye_height <= 6:
            raise ValueError(f"eye_height must be above 0 and at most 6 metres, not {self.eye_height}")


STREETS = {
    "steady": Street(),
    "wobble": Street(wobble=1 / 30),
    "pan": Street(pan=0.2),
    "walking": Street(people=7, eye_height=1.4, wobble=0.01, walk=1.2),
    "leaves": Street(plants=8, sun=True),
    "night": Street(night_from=60),
    "crowd": Street(people=16, eye_height=1.6),
}
"""One street of each kind, by name."""
