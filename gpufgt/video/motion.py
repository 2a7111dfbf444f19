"""What is known about where people will be: their motion, the scene's pace, and its perspective."""

import math
from collections import deque
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpufgt._checks import require_between
from gpufgt._stored import stored

WALKING_SPEED = 0.8
"""Body heights a second: 1.4 m/s for someone 1.75 m tall."""

_SHORTEST_TICK, _LONGEST_TICK = 1e-3, 60.0  # seconds: frames stay apart, and variances stay finite
_LATEST_TIME = 1e11  # seconds; later than any date, and earlier than a date given in milliseconds


class Pace(NamedTuple):
    """How the frame rate is guessed when no one gives it."""

    first_rate: float = 15.0
    """Frames a second, until someone has walked."""
    rates: tuple[float, float] = 4.0, 40.0
    """The guess stays between these."""
    walked: tuple[float, float] = 0.3, 30.0
    """The body heights of walking that the first guess is worth, and that are remembered."""
    least_speed: float = 0.25
    """Anyone slower than this share of a walker's speed is left out."""


class Fitting(NamedTuple):
    """How the line of heights is fitted. Errors are shares of the height."""

    kept: int = 300
    """The sightings remembered."""
    fewest: int = 5
    """The new sightings between two fits, or a quarter of those remembered if that is more."""
    least_scatter: float = 0.05
    """People differ in height by at least this much,"""
    least_doubt: float = 0.07
    """and one person's measured height is never expected more closely than this."""
    prior_rows: float = 0.5
    """Until the feet's rows spread over this many scatters, all heads are taken to lie on one row, as at eye level."""
    drift: float = 0.5
    """The error of the line, in scatters, for each standard deviation that a row lies from those seen."""


PACE, FITTING = Pace(), Fitting()


def move_point(motion: np.ndarray, x: float, y: float) -> tuple[float, float]:
    """Where a point of the last frame lies in this one, given the camera's (2, 3) affine `motion`."""
    (xx, xy, right), (yx, yy, down) = motion.tolist()
    return xx * x + xy * y + right, yx * x + yy * y + down


def zoom_of(motion: np.ndarray) -> float:
    """By what factor that motion stretches upright things."""
    return math.hypot(*motion[:, 1].tolist())


def _bounded(tick: float) -> float:
    return min(max(tick, _SHORTEST_TICK), _LONGEST_TICK)


@stored("estimate", "value variance rate rate_variance covariance")
class Estimate:
    """A Kalman filter for one coordinate and its rate of change a frame."""

    def __init__(self, value: float, spread: float, rate: float, rate_spread: float) -> None:
        self.value, self.variance = value, spread**2
        self.rate, self.rate_variance = rate, rate_spread**2
        self.covariance = 0.0

    def predict(self, jitter: float, acceleration: float, friction: float) -> None:
        """Advance a frame, with these spreads of noise in the value and the rate. `friction` slows it."""
        keep = math.exp(-friction)
        self.value += self.rate
        self.variance += 2 * self.covariance + self.rate_variance + jitter**2 + acceleration**2 / 3
        self.covariance = keep * (self.covariance + self.rate_variance + acceleration**2 / 2)
        self.rate_variance = keep**2 * (self.rate_variance + acceleration**2)
        self.rate *= keep

    def stretch(self, factor: float) -> None:
        """Let a frame last `factor` times as long as it did."""
        self.rate *= factor
        self.covariance *= factor
        self.rate_variance *= factor**2

    def settle(self, value: float, variance: float) -> None:
        """Adopt a posterior for the value, and correct the rate to match."""
        variance = min(variance, self.variance)
        gain = self.covariance / self.variance
        self.rate += gain * (value - self.value)
        self.rate_variance -= gain**2 * (self.variance - variance)
        self.value, self.variance, self.covariance = value, variance, gain * variance

    def observe(self, value: float, noise: float) -> None:
        """Take in a measurement whose variance is `noise`. Outliers count for less, as under Student's t."""
        noise *= 1 + (value - self.value) ** 2 / (3 * (noise + self.variance))
        gain = self.variance / (self.variance + noise)
        self.settle(self.value + gain * (value - self.value), gain * noise)


@stored("clock", "frames now tick _walked _is_guessed _latest_time", derived="stretch")
class Clock:
    """Time in seconds: by the frames' own times, or else by their rate, or else judged from how fast people walk."""

    stretch = 1.0
    """How many times as long as the last frame this one is known to be."""

    def __init__(self, fps: float | None = None) -> None:
        self.frames = 0
        self.now = 0.0
        self.tick = _bounded(1 / (fps or PACE.first_rate))
        """The seconds since the last frame."""
        self._walked = PACE.walked[0]
        self._is_guessed = fps is None
        self._latest_time: float | None = None

    def check_time(self, time: Any) -> float | None:
        """The next frame's `time` in seconds, if it has one."""
        if time is None:
            return None
        require_between(time, "time", Real, -_LATEST_TIME, _LATEST_TIME)
        if self._latest_time is not None and time < self._latest_time:
            raise ValueError(f"time is {time}, but the last frame's was {self._latest_time}; it may not run back")
        return float(time)

    def next_tick(self, time: float | None) -> float:
        """The seconds from the last frame to one that has this `time`, or none."""
        return self._told_tick(time) or self.tick

    def advance(self, time: float | None) -> None:
        """Start the next frame."""
        tick = self.next_tick(time)
        self.frames += 1
        self.now += tick
        self.stretch, self.tick = tick / self.tick, tick
        self._is_guessed = self._is_guessed and not self._told_tick(time)
        self._latest_time = time

    def _told_tick(self, time: float | None) -> float | None:
        """A time that stands still tells nothing: many webcams stamp every frame with 0."""
        if time is None or self._latest_time is None or time == self._latest_time:
            return None
        return _bounded(time - self._latest_time)

    def note_step(self, step: float) -> None:
        """Learn from someone who moved `step` body heights in a frame.

        The mean is over the last heights walked and not over time, so those who stand do not slow it.
        """
        if self._is_guessed and step > PACE.least_speed * WALKING_SPEED * self.tick:
            self._walked = min(self._walked + step, PACE.walked[1])
            tick = self.tick + (step / WALKING_SPEED - self.tick) * step / self._walked
            self.tick = min(max(tick, 1 / PACE.rates[1]), 1 / PACE.rates[0])


@stored("perspective", "_seen _unfitted _fit")
class Perspective:
    """How tall people look across the frame. On level ground that is linear in the row of the feet."""

    def __init__(self) -> None:
        self._seen: deque[tuple[float, float]] = deque(maxlen=FITTING.kept)
        self._unfitted = 0
        self._fit: tuple[float, float, float, float, float] | None = None

    def note_person(self, feet: float, height: float) -> None:
        """Learn from someone who is in full view."""
        self._seen.append((feet, height))
        self._unfitted += 1
        if self._unfitted >= max(FITTING.fewest, len(self._seen) // 4):
            self._refit()

    def follow_camera(self, motion: np.ndarray, column: float) -> None:
        """Carry the rows and heights to this frame's pixels, as they move at `column`."""
        zoom, (_, shift) = zoom_of(motion), move_point(motion, column, 0)
        self._seen = deque(((zoom * feet + shift, zoom * height) for feet, height in self._seen), self._seen.maxlen)
        if self._fit is not None:
            feet, height, slope, scatter, row_spread = self._fit
            self._fit = zoom * feet + shift, zoom * height, slope, scatter, zoom * row_spread

    @property
    def usual_height(self) -> float | None:
        """Of the people seen lately, if any."""
        return self._fit and self._fit[1]

    def expect(self, feet: float) -> tuple[float, float] | None:
        """The height of someone whose feet are at this row, and its relative spread; None if unknown."""
        if self._fit is None:
            return None
        usual_feet, usual_height, slope, scatter, row_spread = self._fit
        if (height := usual_height + slope * (feet - usual_feet)) <= 4:
            return None
        drift = FITTING.drift * scatter * (feet - usual_feet) / row_spread * usual_height / height
        return height, math.hypot(max(scatter, FITTING.least_doubt + 0.5 / len(self._seen)), drift)

    def deviations(self, feet: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """How many spreads each height is above what is expected: 0 while unknown, and -inf beyond the horizon."""
        if self._fit is None:
            return np.zeros(len(feet))
        pairs = zip(map(self.expect, feet.tolist()), heights.tolist(), strict=True)
        return np.array([math.log(height / usual[0]) / usual[1] if usual else -math.inf for usual, height in pairs])

    def misfit(self, feet: float, height: float) -> float:
        """How far, as a log, `height` is from that of someone whose feet are at this row; 0 while that is unknown."""
        if self._fit is None:
            return 0.0
        usual_feet, usual_height, slope, *_ = self._fit
        return abs(math.log(height / max(usual_height + slope * (feet - usual_feet), 1)))

    def _refit(self) -> None:
        feet, heights = map(np.array, zip(*self._seen, strict=True))
        # Tall shapes count for more, since a scrap of someone is always smaller than they are.
        weights, scatter = heights**2, 2 * FITTING.least_scatter
        for _ in range(4):  # reweighted least squares, which sets aside children and mistakes
            weights /= weights.sum()
            usual_feet, usual_height = float(weights @ feet), float(weights @ heights)
            rows, prior = feet - usual_feet, (FITTING.prior_rows * scatter * usual_height) ** 2
            variance = weights @ rows**2 + prior
            slope = max(float((weights @ (rows * heights) + prior) / variance), 0.0)
            errors = heights / np.maximum(usual_height + slope * rows, 1) - 1
            # The mean error, as a standard deviation.
            scatter = max(1.25 * float(weights @ np.minimum(np.abs(errors), 0.5)), FITTING.least_scatter)
            weights = (heights / (1 + (errors / (2 * scatter)) ** 2)) ** 2
        self._fit, self._unfitted = (usual_feet, usual_height, slope, scatter, math.sqrt(variance)), 0
