"""Whether one background can stand for what a moving camera sees."""

from typing import NamedTuple

import numpy as np

from gpufgt._stored import stored


class _Tuning(NamedTuple):
    """Lengths are shares of the picture's longer side, and times are in frames."""

    least_agreement: float = 0.45
    """Below this `Fit.agreement` there is parallax."""
    doubtful_agreement: float = 0.7
    """Below this, and falling, there may be. A crowd or compression can do the same, so the camera must also travel:"""
    least_travel: tuple[float, float] = (0.02, 0.008)
    """the picture has kept growing, or shrinking, by the first share; or by the second, after other trouble."""
    wary_agreement: float = 0.85
    wary_growth: tuple[float, float] = (0.008, 0.002)
    """Until that is known, masks are held back below this agreement, and past this much of such growth."""
    sideways_weight: float = 0.25
    """A shift one way counts as travel too, with this weight."""
    most_travel_step: float = 0.003
    return_weight: float = 4.0
    """One frame counts for no more than the first, and a step back for the second times as much: a shake returns."""
    most_speed: float = 0.05
    speed_frames: float = 8.0
    """How far a corner may move in every frame, on average over about this many, so that a shake cancels."""
    bad_frames: int = 3
    """This many with trouble end the background. Parallax with travel counts double, and a cut not at all."""
    good_frames: int = 14
    """Trouble is forgotten after this many without any, and a background that had ended starts again."""


_TUNING = _Tuning()


@stored("camera limits", "is_wary _trouble _good _agreement _velocity _travel")
class Limits:
    """Counts the frames with trouble: parallax, too much speed, or a picture that is not found again."""

    def __init__(self) -> None:
        self.is_wary = False
        """Whether the camera may have begun to advance, so that what differs from the background may be no one."""
        self._trouble, self._good = 1, 0  # At the start less is enough, as there is no background to lose.
        self._agreement, self._velocity, self._travel = 0.0, np.zeros((4, 2)), np.zeros(3)

    @property
    def are_kept(self) -> bool:
        return self._trouble < _TUNING.bad_frames

    def note_no_motion(self, *, is_resting: bool, is_blurred: bool) -> None:
        self._velocity *= 1 - 1 / _TUNING.speed_frames
        self._travel *= not is_resting
        self.is_wary = False
        self._count(int(is_blurred))

    def note_motion(self, before: np.ndarray, after: np.ndarray, agreement: float, is_new_key: bool) -> bool:
        """Take in where the picture's corners were and are. Returns whether parallax may have spoilt the key frame."""
        step = (after - before) / np.ptp(before, axis=0).max()
        self._velocity += (step - self._velocity) / _TUNING.speed_frames
        growth = np.log(after.std(axis=0) / before.std(axis=0)).mean()
        self._travel = _travelled(self._travel, np.append(_TUNING.sideways_weight * step.mean(axis=0), growth))
        is_travelling = np.abs(self._travel).max() > _TUNING.least_travel[self._trouble > 0]
        has_grown = abs(self._travel[2]) > _TUNING.wary_growth[self._trouble > 0]
        self.is_wary = bool(has_grown and (self.is_wary or agreement < _TUNING.wary_agreement))
        # Slow people are found near their place at first and later not at all, whereas parallax grows.
        is_poor = agreement < _TUNING.least_agreement
        is_doubtful = is_poor or (not is_new_key and agreement < min(self._agreement, _TUNING.doubtful_agreement))
        is_fast, self._agreement = np.abs(self._velocity).max() > _TUNING.most_speed, agreement
        self._count(2 if is_doubtful and is_travelling else int(is_poor or is_fast))
        return is_doubtful

    def _count(self, trouble: int) -> None:
        self._good = 0 if trouble else self._good + 1
        self._trouble = self._trouble + trouble if self._good < _TUNING.good_frames else 0


def _travelled(travel: np.ndarray, step: np.ndarray) -> np.ndarray:
    """How far the picture has gone one way, in each of three directions, after another `step`."""
    step = step.clip(-_TUNING.most_travel_step, _TUNING.most_travel_step)
    moved = travel + np.where(step * travel < 0, _TUNING.return_weight, 1) * step
    most = 2 * max(_TUNING.least_travel)  # so that a long walk is soon forgotten
    return np.where(moved * travel < 0, step, moved).clip(-most, most)
