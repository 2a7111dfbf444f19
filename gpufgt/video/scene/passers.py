"""People who pass the camera: who they are, where they walk, and how they look from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpufgt.video.scene.camera import DOWN, Route, level
from gpufgt.video.scene.figures import STRIDE, Limb, Outfit, pose
from gpufgt.video.scene.streets import Street
from gpufgt.video.scene.surfaces import Palette, Yard, shade_of

OUT_OF_SIGHT = 45.0  # metres
_TRIES = 60  # to find a free path for one person, who otherwise stays at home
_SKINS = np.array([(226, 174, 138), (196, 140, 104), (150, 96, 64), (104, 68, 50)])
_HAIRS = np.array([(62, 42, 32), (26, 22, 24), (150, 116, 70), (150, 148, 146)])


class Body(NamedTuple):
    """A passer in one frame."""

    place: np.ndarray
    height: float
    limbs: list[Limb]
    """The farthest from the camera first."""
    ends: np.ndarray
    """Both ends of each limb in the street, `(limbs, 2, 3)`."""


@dataclass(frozen=True)
class Passer:
    """A person who walks a straight line through the view."""

    outfit: Outfit
    height: float
    heading: float
    first: int
    """The frame in which they appear, out of view."""
    places: np.ndarray
    """Of the feet, in each frame from the first."""

    def is_present(self, frame: int) -> bool:
        return 0 <= frame - self.first < len(self.places)

    def body(self, frame: int, eye: np.ndarray) -> Body:
        place, forward, aside = self.places[frame - self.first], level(self.heading), level(self.heading + np.pi / 2)
        sight = (place - eye) / np.linalg.norm(place - eye)
        phase = 2 * np.pi * (place @ forward) / (STRIDE * self.height)
        if aside @ sight > 0:  # the other shoulder is the near one
            aside, phase = -aside, phase + np.pi
        limbs = pose(self.outfit, phase, turned=min(max(2 * float(forward @ sight) - 0.6, 0), 1))
        joints = np.array([[(x, y - 1, limb.aside) for x, y in (limb.start, limb.end)] for limb in limbs])
        return Body(place, self.height, limbs, place + self.height * joints @ np.array([forward, DOWN, aside]))


def spot_in_view(
    route: Route, yard: Yard, frame: int, distances: tuple[float, float], random: np.random.Generator
) -> np.ndarray:
    """A place on the ground that the camera sees in `frame`, between these `distances` and clear of the walls."""
    bearing = route.headings[frame] + 0.85 * route.half_view * random.uniform(-1, 1)
    place = route.eyes[frame] * (1, 0, 1) + random.uniform(*distances) * level(bearing)
    place[0] = np.clip(place[0], 1 - yard.half_width, yard.half_width - 1)
    return place


def cast(
    street: Street,
    route: Route,
    yard: Yard,
    palette: Palette,
    obstacles: Sequence[np.ndarray],
    seed: np.random.Generator,
) -> list[Passer]:
    """Everyone who passes during the film, at an even rate. They walk through nothing and no one."""
    passers: list[Passer] = []
    seconds = len(route.times) / street.fps - street.empty_for
    count = int(np.ceil(street.people * seconds / 10))
    for number in range(count):
        (random,) = seed.spawn(1)
        dyes = (palette.shirts, palette.trousers, _SKINS, _HAIRS)
        outfit = Outfit(*(tuple(shade_of(choice, random).round().astype(int).tolist()) for choice in dyes))
        for _ in range(_TRIES):
            frame = int((street.empty_for + seconds * (number + random.random()) / count) * street.fps)
            passer = _draw_walk(street, route, yard, outfit, frame, random)
            if _is_free(passer, street, route, yard, obstacles) and not any(_meet(passer, other) for other in passers):
                passers.append(passer)
                break
    return passers


def _draw_walk(
    street: Street, route: Route, yard: Yard, outfit: Outfit, frame: int, random: np.random.Generator
) -> Passer:
    """Someone who is in view in `frame`, from when they come near the view until they have left it well behind."""
    if street.walk:  # along the street, most of them towards the camera
        heading = np.pi * (random.random() < 0.6) + random.normal(0, 0.08)
        distances = 1.8, 4.5
    else:
        heading = route.headings[frame] + random.choice([-1, 1]) * np.pi / 2 + random.normal(0, 0.3)
        distances = max(1.9 * street.eye_height, 2.5), 12.5  # from above, anyone nearer is below the frame
    velocity = random.uniform(1.0, 1.6) * level(heading)
    places = spot_in_view(route, yard, frame, distances, random) + np.outer(route.times - route.times[frame], velocity)
    # Their shadow must be out of view too, or it would appear from nowhere.
    gone = np.flatnonzero(~_is_near_view(places, route, slice(None), margin=5.0 if street.sun else 1.5))
    first, last = gone[gone < frame].max(initial=-1) + 1, gone[gone > frame].min(initial=len(places))
    return Passer(outfit, random.uniform(1.58, 1.9), heading, int(first), places[first:last].copy())


def _is_near_view(places: np.ndarray, route: Route, frames: slice, margin: float) -> np.ndarray:
    """For one place in each of `frames`, whether it lies within `margin` metres of the wedge that the camera sees."""
    x, _, z = (places - route.eyes[frames]).T
    distance, bearing = np.hypot(x, z), np.arctan2(x, z) - route.headings[frames]
    beyond = np.arccos(np.cos(bearing)) - route.half_view - 0.12  # a carrier looks about by up to this angle
    return (distance * np.sin(beyond.clip(0, np.pi / 2)) < margin) & (distance < OUT_OF_SIGHT)


def _is_free(passer: Passer, street: Street, route: Route, yard: Yard, obstacles: Sequence[np.ndarray]) -> bool:
    frames, places = slice(passer.first, passer.first + len(passer.places)), passer.places
    is_early = _is_near_view(places, route, frames, margin=0.5) & (route.times[frames] < street.empty_for)
    return (
        bool(yard.holds(places).all())
        and not is_early.any()
        and _gap(places, route.eyes[frames]) > 0.6
        and all(_gap(places, obstacle) > 0.4 for obstacle in obstacles)
    )


def _meet(one: Passer, other: Passer) -> bool:
    first = max(one.first, other.first)
    mine, theirs = one.places[first - one.first :], other.places[first - other.first :]
    shared = min(len(mine), len(theirs))
    return shared > 0 and _gap(mine[:shared], theirs[:shared]) < 0.45


def _gap(places: np.ndarray, others: np.ndarray) -> float:
    """The least distance over the ground between places of the same frame."""
    return float(np.hypot(*(places - others).T[::2]).min())
