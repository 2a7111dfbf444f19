"""Where the camera is, and what it sees. Lengths are in metres: x right, y down from the ground, z ahead."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from gpufgt.video.scene.streets import Street

DOWN = np.array([0.0, 1.0, 0.0])
_FOCAL_LENGTH = 1.7  # frame heights, which gives 55 degrees across a 16:9 frame
_STEPS_A_METRE = 1.5


class Shot(NamedTuple):
    """The camera in one frame."""

    eye: np.ndarray
    rays: np.ndarray
    """Turns `(x, y, 1)` in pixels into the step that goes one metre deeper along that line of sight."""
    size: tuple[int, int]

    @property
    def focal_length(self) -> float:
        """In pixels."""
        return _FOCAL_LENGTH * self.size[0]

    def project(self, points: np.ndarray) -> tuple[np.ndarray, float] | None:
        """The pixels of `points`, and the pixels to a metre there; None if they reach behind the lens."""
        seen = (points - self.eye) @ np.linalg.inv(self.rays).T
        depth = seen[..., 2:]
        return (seen[..., :2] / depth, self.focal_length / float(depth.mean())) if depth.min() > 0.1 else None

    def sight_lines(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The steps through the pixels at a row of `x` and a column of `y`, as float32 `(3, rows, columns)`."""
        across, down, ahead = self.rays.T.astype(np.float32)[..., None, None]
        return across * x + (down * y + ahead)


class Route:
    """The camera in every frame of a film."""

    def __init__(self, street: Street, frames: int, size: tuple[int, int], random: np.random.Generator) -> None:
        self.size, self.times = size, np.arange(frames) / street.fps
        focal_length = _FOCAL_LENGTH * size[0]
        self.half_view = np.arctan(size[1] / 2 / focal_length)
        """The angle from the middle of the frame to its side."""
        self.headings = 2 * self.half_view * street.pan * self.times
        self.eyes = np.outer(self.times, (0, 0, street.walk)) - street.eye_height * DOWN

        shake = street.wobble * np.array([wave(self.times, (0.3, 0.9, 2.2), random) for _ in range(3)])
        yaw = self.headings + shake[0] / _FOCAL_LENGTH
        pitch = shake[1] / _FOCAL_LENGTH - np.arctan((street.eye_height - 0.9) / 10)  # at a waist 10 m away
        roll = shake[2] / 2
        if street.walk:
            # The carrier bobs at each step, sways from foot to foot, and looks about.
            steps = np.pi * _STEPS_A_METRE * self.eyes[:, 2]
            self.eyes[:, 0] += 0.025 * np.sin(steps)
            self.eyes[:, 1] += 0.02 * np.cos(2 * steps)
            roll += 0.008 * np.sin(steps)
            yaw += 0.12 * wave(self.times, (0.06, 0.15), random)
            pitch += 0.12 * wave(self.times, (0.08, 0.2), random) - 0.04
        lens = np.array([[1, 0, -size[1] / 2], [0, 1, -size[0] / 2], [0, 0, focal_length]]) / focal_length
        self._rays = Rotation.from_euler("YXZ", np.column_stack([yaw, pitch, roll])).as_matrix() @ lens

    def __getitem__(self, frame: int) -> Shot:
        return Shot(self.eyes[frame], self._rays[frame], self.size)


def wave(times: np.ndarray, rates: tuple[float, ...], random: np.random.Generator) -> np.ndarray:
    """A smooth wander between -1 and 1: sines of about these `rates` in hertz, the slower the larger."""
    hertz = np.multiply(rates, random.uniform(0.8, 1.25, len(rates)))
    sines = np.sin(2 * np.pi * (np.outer(times, hertz) + random.random(len(rates))))
    return np.average(sines, axis=1, weights=hertz**-0.5)


def level(angle: float) -> np.ndarray:
    """The level direction that lies `angle` to the right of straight ahead."""
    return np.array([np.sin(angle), 0.0, np.cos(angle)])
