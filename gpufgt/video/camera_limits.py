"""Whether one background can stand for what a moving camera sees."""

from typing import NamedTuple

import numpy as np

from gpufgt._stored import stored
from gpufgt.video.camera_fit import Fit
from gpufgt.video.camera_maps import project


class _Tuning(NamedTuple):
    """Lengths are shares of the picture's longer side, and times are in frames."""

    least_agreement: float = 0.45
    """Below this `Fit.agreement` there is parallax."""
    doubtful_agreement: float = 0.7
    """Below this, and falling, there may be. A crowd or compression can do the same, so the camera must also travel:"""
    least_travel: tuple[float, float] = (0.02, 0.008)
    """the picture has kept growing, or shrinking, by the first share; or by the second, after other trouble."""
    most_slip: tuple[float, float] = (0.16, 0.12)
    slip_travel: float = 0.004
    """With more `Fit.slip`, which no crowd gives, this little travel is enough. The second is after other trouble."""
    wary_slip: float = 0.07
    wary_growth: tuple[float, float] = (0.008, 0.002)
    """Until that is known, there is no mask past this slip together with this much of such growth;"""
    wary_agreement: float = 0.85
    long_growth: float = 0.014
    """or below this agreement, after more growth than large people give to the fit of a small picture."""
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

    @property
    def allow_a_mask(self) -> bool:
        return self.are_kept and not self.is_wary

    def note_no_motion(self, *, is_resting: bool, is_troubled: bool) -> None:
        self._velocity *= 1 - 1 / _TUNING.speed_frames
        self._travel *= not is_resting
        self.is_wary = False
        self._count(int(is_troubled))

    def note_motion(self, motion: np.ndarray, outline: np.ndarray, fit: Fit, is_new_key: bool) -> bool:
        """Take in the map from the last picture to this. Returns whether parallax may have spoilt the key frame."""
        # Seen from halfway, a camera that turns shrinks one side of the picture as much as it stretches the other.
        before, after = project(np.linalg.inv(motion), outline), project(motion, outline)
        step, agreement, is_troubled = (after - before) / (2 * outline.max()), fit.agreement, self._trouble > 0
        self._velocity += (step - self._velocity) / _TUNING.speed_frames
        growth = np.log(after.std(axis=0) / before.std(axis=0)).mean() / 2
        self._travel = _travelled(self._travel, np.append(_TUNING.sideways_weight * step.mean(axis=0), growth))
        is_travelling = np.abs(self._travel).max() > _TUNING.least_travel[is_troubled]
        is_passing = np.abs(self._travel[:2]).max() > _TUNING.slip_travel and fit.slip > _TUNING.most_slip[is_troubled]
        has_grown = abs(self._travel[2]) > _TUNING.wary_growth[is_troubled]
        has_grown_apart = abs(self._travel[2]) > _TUNING.long_growth and agreement < _TUNING.wary_agreement
        self.is_wary = bool(has_grown and (self.is_wary or has_grown_apart or fit.slip > _TUNING.wary_slip))
        # Slow people are found near their place at first and later not at all, whereas parallax grows.
        is_poor = agreement < _TUNING.least_agreement
        is_doubtful = is_poor or (not is_new_key and agreement < min(self._agreement, _TUNING.doubtful_agreement))
        is_fast, self._agreement = np.abs(self._velocity).max() > _TUNING.most_speed, agreement
        self._count(2 if is_passing or (is_doubtful and is_travelling) else int(is_poor or is_fast))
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
