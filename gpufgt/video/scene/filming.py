"""A street in three dimensions, filmed by a camera that may move."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpufgt.video.scene.camera import Route, Shot, wave
from gpufgt.video.scene.figures import cast_soft_shadow, paint
from gpufgt.video.scene.frame import Box, SceneFrame, blank_canvas, develop
from gpufgt.video.scene.light import Shadows, Sun, infrared, night_exposure
from gpufgt.video.scene.passers import OUT_OF_SIGHT, Body, cast, spot_in_view
from gpufgt.video.scene.props import Prop, plant, post
from gpufgt.video.scene.streets import STREETS, Street
from gpufgt.video.scene.surfaces import Palette, Yard

_DAY_NOISE, _NIGHT_NOISE = 1.5, 5.0  # standard deviations, in levels of 255


def film(
    street: Street | str, frames: int = 150, size: tuple[int, int] = (270, 480), *, seed: int = 0
) -> Iterator[SceneFrame]:
    """Film a `Street`, or the one that `STREETS` has by that name, at a `size` of `(height, width)`.

    `seed` chooses the houses, the people and their paths, the wobble, the wind and the noise. The same arguments
    give the same frames, and another size of the same shape shows the same scene.
    """
    if isinstance(street, str):
        if street not in STREETS:
            raise ValueError(f"there is no street named {street!r}; choose from {', '.join(STREETS)}")
        street = STREETS[street]
    if frames < 1:
        raise ValueError(f"frames must be at least 1, not {frames}")
    if len(size) != 2 or min(size) < 2:
        raise ValueError(f"size must be (height, width), each at least 2, not {size}")
    return map(_Stage(street, frames, (size[0], size[1]), seed).shoot, range(frames))


class _Stage:
    """Everything in one film. Its frames must be shot in order."""

    def __init__(self, street: Street, frames: int, size: tuple[int, int], seed: int) -> None:
        # Each has its own stream of chance, so that a wobble or a sun, say, leaves the houses as they were.
        houses, hand, things, people, weather, self._noise = np.random.default_rng(seed).spawn(6)
        self._street, self._route = street, Route(street, frames, size, hand)
        palette = Palette.draw(houses)
        self._yard = Yard.build(float(self._route.eyes[-1, 2]) if street.walk else None, palette, houses)
        self._props = self._furnish(things)
        self._passers = cast(street, self._route, self._yard, palette, [prop.place for prop in self._props], people)
        self._sun = Sun(weather) if street.sun else None
        self._gusts = (0.3 + 2.5 * wave(self._route.times, (0.16, 0.3), weather)).clip(0, 1)
        self._is_night = False
        self._view: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def _furnish(self, random: np.random.Generator) -> list[Prop]:
        """Posts, about two to a view, and plants, of which every third is a tree."""
        street, route = self._street, self._route

        def spot(nearest: float) -> np.ndarray:
            place = spot_in_view(route, self._yard, int(random.integers(len(route.times))), (nearest, 13), random)
            if street.walk:  # out of the carrier's way
                place[0] = np.copysign(max(abs(place[0]), 1.3), place[0])
            return place

        views = 1 + min(abs(route.headings[-1]) / 2, np.pi) / route.half_view + route.eyes[-1, 2] / 8
        posts = [post(spot(5), random) for _ in range(round(2 * views))]
        return posts + [plant(spot(9), number % 3 == 2, random) for number in range(street.plants)]

    def _switch_to_night(self) -> None:
        self._yard = replace(self._yard, walls=infrared(self._yard.walls), ground=infrared(self._yard.ground))
        self._props = [replace(prop, colors=infrared(prop.colors)) for prop in self._props]
        self._is_night, self._sun, self._view = True, None, None

    def shoot(self, frame: int) -> SceneFrame:
        street, shot = self._street, self._route[frame]
        time, gust = frame / street.fps, float(self._gusts[frame])
        if street.night_from is not None and frame >= street.night_from and not self._is_night:
            self._switch_to_night()
        if self._view is None or street.wobble or street.pan or street.walk:
            self._view = self._yard.view(shot)
        backdrop, points, depth = self._view
        canvas = blank_canvas(backdrop)

        def distance(place: np.ndarray) -> float:
            return float(np.hypot(*(place - shot.eye)[::2]))

        props = [prop for prop in self._props if distance(prop.place) < OUT_OF_SIGHT]
        people = {
            identity: passer.body(frame, shot.eye)
            for identity, passer in enumerate(self._passers, 1)
            if passer.is_present(frame)
        }
        if self._sun:
            shadows = Shadows(self._sun, points, depth / shot.focal_length)
            for prop in props:
                shadows.add_prop(prop, time, gust)
            for body in people.values():
                shadows.add_person(body.limbs, body.ends, body.height)
            shadows.fall_on(canvas.image)
        else:
            for body in people.values():
                if feet := shot.project(body.place):
                    cast_soft_shadow(canvas.image, tuple(feet[0]), body.height * feet[1])

        boxes = {}
        things: list[tuple[int, Prop | Body]] = [*((0, prop) for prop in props), *people.items()]
        for identity, thing in sorted(things, key=lambda entry: -distance(entry[1].place)):
            if isinstance(thing, Prop):
                thing.paint(canvas, shot, time, gust)
            elif box := self._paint_person(canvas, shot, thing, identity):
                boxes[identity] = box
        return canvas._replace(image=self._record(canvas.image), boxes=boxes, rays=shot.rays)

    def _paint_person(self, canvas: SceneFrame, shot: Shot, body: Body, identity: int) -> Box | None:
        if (seen := shot.project(body.ends)) is None:
            return None
        limbs, (ends, scale) = body.limbs, seen
        if self._is_night:
            limbs = [limb._replace(color=infrared(np.array(limb.color)).tolist()) for limb in limbs]
        return paint(canvas, limbs, ends, body.height * scale, identity)

    def _record(self, image: np.ndarray) -> np.ndarray:
        if not self._is_night:
            return develop(image + _DAY_NOISE * self._noise.standard_normal(image.shape, np.float32))
        grey = night_exposure(image)
        return develop(grey + _NIGHT_NOISE * self._noise.standard_normal(grey.shape, np.float32)).repeat(3, axis=2)
