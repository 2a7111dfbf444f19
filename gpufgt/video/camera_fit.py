"""The one motion of the camera that most patches agree on, whatever walks through the others."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpufgt._layouts.camera import Match
from gpufgt.video.camera_maps import project


class _Tuning(NamedTuple):
    """Lengths are in pixels of the pyramid's finest level."""

    least_correlation: float = 0.8
    """From this on a patch counts as found,"""
    least_variance: float = 4.0
    """if its grey levels vary this much. Flatter ones show little but the blocks of compressed video."""
    plain_variance: float = 36.0
    plain_roughness: float = 0.5
    """A patch is plain to see with that variance, if its squared gradient is under this share of it. Noise has 1."""
    plain_share: float = 0.25
    """With this share of plain patches, a frame that matches nothing is a cut or a blur, and not merely flat."""
    tolerance: float = 0.2
    level_error: float = 1.2
    """A patch agrees with a motion that puts it within its tolerance of where it was found. That is the first
    number for a sharp patch. A faint one adds the shift that would change its grey levels by the second."""
    reach: float = 2.5
    """Patches pull on the fit from up to this many tolerances away."""
    near: float = 2.0
    """A patch that is farther from the fit is on something that moves, and says nothing about parallax."""
    rigid_correlation: float = 0.98
    """From this on a patch has kept its look, as things do and people who walk do not."""
    rigid_spread: float = 0.6
    """Such patches are scenery, and not one vehicle, if they have this share of the deviation of all, across."""
    trials: int = 64
    """Pairs of patches, each of which proposes a shift, a turn and a zoom."""
    rounds: int = 4
    """Of reweighted least squares."""
    stiffness: float = 1.0
    """The pull, where a sharp patch has 25, that keeps at zero any motion that the picture does not show."""


_TUNING = _Tuning()


class Fit(NamedTuple):
    pose: np.ndarray
    """The homography from the key frame to the new one."""
    pulls: np.ndarray
    """bool, for each patch that was found: whether it lies within reach of the pose."""
    agreement: float
    """The share of the patches near the pose that agree with it. It falls as near things slide past far ones."""
    shift: float
    """How far the pose moves those that pull from where they were guessed, as a root mean square."""
    strain: float
    """How much of that comes from stretching or shearing the picture, which a camera hardly does."""
    growth: float
    """How much of it comes from enlarging or shrinking the picture."""
    slip: float
    """The share of the found patches that are scenery, and yet do not agree with the pose."""


class Patches:
    """The patches that were found in a frame, and how far each lies from where the map `guess` put it.

    A patch on a straight edge could lie anywhere along it, so distances count only across a patch's gradients.
    """

    def __init__(self, matches: np.ndarray, guess: np.ndarray) -> None:
        self._matches, self._every = matches, (every := Match(*matches.T))
        is_found = (every.correlation > _TUNING.least_correlation) & (every.variance > _TUNING.least_variance)
        self._found, found = is_found, matches[is_found].astype(float)
        self._guess, self._guessed, self.places = guess, project(guess, found[:, :2]), found[:, 2:4]
        match = Match(*found.T)
        gradient = match.xx + match.yy + 1e-6
        scale = 1 / (_TUNING.tolerance**2 * gradient + _TUNING.level_error**2)
        self._xx, self._xy, self._yy = scale * match.xx, scale * match.xy, scale * match.yy
        self._sharpness = scale * gradient  # one over the square of the tolerance
        self.sharp_corners = self._sharpness * (match.xx * match.yy - match.xy**2) / gradient**2
        """Weights, which are 0 on a straight edge and greatest where a patch has steep gradients in all directions."""
        self.is_rigid = match.correlation > _TUNING.rigid_correlation
        self.has_stayed = self._squared(*(self.places - self._guessed).T) < 1

    @property
    def plain_share(self) -> float:
        """How much of the key frame would have been found again, had the camera kept to it."""
        every = self._every
        is_smooth = every.xx + every.yy < _TUNING.plain_roughness * every.variance
        return self.share(is_smooth & (every.variance > _TUNING.plain_variance))

    @property
    def is_plain(self) -> bool:
        """Whether that is enough to be missed."""
        return self.plain_share > _TUNING.plain_share

    def share(self, chosen: np.ndarray) -> float:
        """Of all patches, found or not."""
        return int(np.count_nonzero(chosen)) / len(self._every.x)

    def spread(self, chosen: np.ndarray) -> np.ndarray:
        """The deviations of some found patches, across and down, over those of all."""
        return self.places[chosen].std(axis=0) / np.std(self._every[:2], axis=1)

    def agree_with(self, pose: np.ndarray) -> np.ndarray:
        """Which found patches lie where a homography from the key frame puts them."""
        return self._squared(*(self.places - project(pose @ np.linalg.inv(self._guess), self._guessed)).T) < 1

    def only(self, chosen: np.ndarray) -> "Patches":
        """As if no others had been found."""
        matches = self._matches.copy()
        Match(*matches.T).correlation[np.flatnonzero(self._found)[~chosen]] = -1
        return Patches(matches, self._guess)

    def fit(self) -> Fit:
        """The best of the trials (Fischler and Bolles, 1981), refined into a homography with Tukey's weights."""
        # In units of the patches' spread, and about their centre, all eight parameters are of one size.
        centre, unit = self._guessed.mean(axis=0), self._guessed.std(axis=0).max() + 1
        (x, y), (u, v) = ((self._guessed - centre) / unit).T, ((self.places - centre) / unit).T
        right, down = (self.places - self._guessed).T
        ones, zeros = np.ones_like(x), np.zeros_like(x)
        across = np.array([x, y, ones, zeros, zeros, zeros, -u * x, -u * y])
        along = np.array([zeros, zeros, zeros, x, y, ones, -v * x, -v * y])

        def squared_misfits(parameters: np.ndarray) -> np.ndarray:
            return self._squared(right - parameters @ across, down - parameters @ along)

        def closeness(parameters: np.ndarray) -> np.ndarray:
            return np.maximum(1 - squared_misfits(parameters) / _TUNING.reach**2, 0) ** 2

        trials = self._trials(x + 1j * y, right + 1j * down)
        parameters = trials[np.argmax(closeness(trials).sum(axis=1))]
        pull_x, pull_y = across * self._xx + along * self._xy, across * self._xy + along * self._yy
        for _ in range(_TUNING.rounds):
            weights = closeness(parameters)
            weighted_x, weighted_y = pull_x * weights, pull_y * weights
            normal = weighted_x @ across.T + weighted_y @ along.T + _TUNING.stiffness * np.eye(8)
            parameters = np.linalg.solve(normal, weighted_x @ right + weighted_y @ down)

        squares = squared_misfits(parameters)
        agrees, pulls = squares < 1, squares < _TUNING.reach**2
        is_near = agrees | (squares < self._sharpness * _TUNING.near**2)
        shifts = ((parameters @ across) ** 2 + (parameters @ along) ** 2)[pulls]
        from_units = np.array([[unit, 0, centre[0]], [0, unit, centre[1]], [0, 0, 1]])
        change = from_units @ (np.eye(3) + np.append(parameters, 0).reshape(3, 3) / unit) @ np.linalg.inv(from_units)
        agreement, shift = agrees.sum() / max(is_near.sum(), 1), np.sqrt(shifts.sum() / max(len(shifts), 1))
        strain = np.hypot(parameters[0] - parameters[4], parameters[1] + parameters[3]) / 2
        growth, slipped = abs(parameters[0] + parameters[4]) / 2, self.is_rigid & ~agrees
        slip = slipped.mean() if slipped.any() and self.spread(slipped)[0] > _TUNING.rigid_spread else 0
        return Fit(change @ self._guess, pulls, *map(float, (agreement, shift, strain, growth, slip)))

    def _trials(self, places: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Rows of parameters, from pairs of the better half of the patches. The first is that of no motion."""
        best = np.argsort(-self.sharp_corners, kind="stable")
        first, second = best[(_lots() * (len(best) // 2 + 1)).astype(int)]
        apart = places[first] - places[second]
        turn = (shifts[first] - shifts[second]) / np.where(apart == 0, 1, apart)
        shift = shifts[first] - turn * places[first]
        trials = np.zeros((1 + len(turn), 8))
        trials[1:, :6] = np.transpose([turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag])
        return trials

    def _squared(self, right: np.ndarray, down: np.ndarray) -> np.ndarray:
        """The squared length of each patch's shift, in its tolerances."""
        return right * (self._xx * right + 2 * self._xy * down) + self._yy * down * down


@cache
def _lots() -> np.ndarray:
    """The same in every frame, so that the same video gives the same masks."""
    return np.random.default_rng(0).random((2, _TUNING.trials))
