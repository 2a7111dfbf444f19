"""Turn the places where a smooth climb stopped into true maxima.

A climb also stops on saddles and on near-level ridges. Near a stationary point the step's Jacobian is the
density's Hessian times a positive number, so it tells them apart, and gives Newton's method for the maxima.
The ends are few, so this runs on the host, in units of the bandwidth.
"""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpufgt._arrays import to_host
from gpufgt.cluster.climb import Ends
from gpufgt.cluster.landscape import FINE, Landscape
from gpufgt.cluster.seeds import group

_DIFFERENCE = 1e-3
_LEVEL = 1e-5  # curvatures below this are lost in the step's error
_NOISE = 3 * FINE
_PUSH = 0.05
_STRIDE = 0.25
_SETTLED = 1e-6
_ROUNDS, _STEPS_A_ROUND = 200, 6
_MANY_VALUES, _BATCH_VALUES = 1000, 2**21


def settle(landscape: Landscape, ends: Ends) -> Ends:
    """Move every end with a non-empty window onto a maximum."""
    device = landscape.device
    # Each axis is another chance for a cell's wall to part two ends, so more axes get wider cells.
    firsts, groups = group(ends.points, min(_DIFFERENCE * len(landscape.unit), _PUSH) * landscape.unit)
    points, log_masses = to_host(ends.points[firsts]), to_host(ends.log_masses[firsts])
    rows = np.flatnonzero(log_masses > -np.inf)
    if len(rows) * points.shape[1] > _MANY_VALUES:
        rows = _drop_sharp_peaks(landscape, points, log_masses, rows)
    batch = max(1, _BATCH_VALUES // (3 * points.shape[1] ** 2))
    for start in range(0, len(rows), batch):
        _settle_rows(landscape, points, log_masses, rows[start : start + batch])
    return Ends(device.asarray(points), device.asarray(log_masses), groups[ends.of_seed], ends.iterations)


def _drop_sharp_peaks(landscape: Landscape, points: np.ndarray, log_masses: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Settle the ends that come straight back from a push, with no Jacobian. Returns the other rows."""
    dimensions = points.shape[1]
    push = np.random.default_rng(0).standard_normal(dimensions)
    probes = points[rows] + push * (_PUSH / np.linalg.norm(push)) * landscape.unit
    trying, settled = rows, np.zeros(len(points), bool)
    lengths = np.full(len(rows), np.inf)
    for left in reversed(range(min(2 * dimensions + 2, 30))):
        table = _steps(landscape, probes[:, None])[:, 0]
        probes += table[:, 1:] * landscape.unit
        before, lengths = lengths, np.linalg.norm(table[:, 1:], axis=1)
        still = lengths < _NOISE
        back = still & (np.linalg.norm((probes - points[trying]) / landscape.unit, axis=1) < _PUSH / 10)
        points[trying[back]], log_masses[trying[back]], settled[trying[back]] = (probes[back], table[back, 0], True)
        # Steps shrink by a steady factor, which tells whether those that are left can do.
        going = ~still & (lengths * np.minimum(lengths / before, 1) ** left < 10 * _NOISE)
        trying, probes, lengths = trying[going], probes[going], lengths[going]
        if not len(trying):
            break
    return rows[~settled[rows]]


def _settle_rows(landscape: Landscape, points: np.ndarray, log_masses: np.ndarray, rows: np.ndarray) -> None:
    strides, last_moves = np.full(len(rows), _STRIDE), np.zeros((len(rows), points.shape[1]))
    for _ in range(_ROUNDS):
        here = points[rows]
        # Far from zero, a position cannot be finer than its last bit.
        grain = 2 * (np.spacing(abs(here)) / landscape.unit).max(axis=1)
        log_masses[rows], steps, jacobians = _differentiate(landscape, here)
        curvatures, axes = np.linalg.eigh(jacobians)
        slopes = np.einsum("kij,ki->kj", axes, steps)
        slopes[(abs(slopes) < _NOISE) & (abs(curvatures) < 100 * _LEVEL)] = 0
        moves = np.einsum("kij,kj->ki", axes, slopes / np.maximum(abs(curvatures), _LEVEL))
        # Newton's method can swing to and fro where the curvature jumps or nearly vanishes.
        strides[(moves * last_moves).sum(axis=1) < -0.5 * (last_moves**2).sum(axis=1)] /= 2
        lengths = np.linalg.norm(moves, axis=1)
        moves *= (strides / np.maximum(lengths, strides))[:, None]

        sides = _way_out(landscape, here, curvatures[:, -1], axes[:, :, -1], slopes[:, -1])
        pushed = sides != 0
        strides[pushed & (curvatures[:, -1] <= _LEVEL)] /= 2  # twin maxima must not trade a path for ever
        moves += (np.maximum(np.minimum(_PUSH, strides), grain) * sides)[:, None] * axes[:, :, -1]
        points[rows] = here + moves * landscape.unit
        # After a long move, plain steps lead back to the crest of the ridge, or on from the saddle.
        far = rows[pushed | (lengths > _PUSH)]
        for _ in range(_STEPS_A_ROUND if len(far) else 0):
            points[far] += _steps(landscape, points[far, None])[:, 0, 1:] * landscape.unit
        left = np.where(pushed, strides, np.minimum(lengths, strides)) > np.maximum(_SETTLED, grain)
        rows, strides, last_moves = rows[left], strides[left], moves[left]
        if not len(rows):
            return
    message = f"{len(rows)} mean-shift paths did not settle on a maximum; the density is nearly level there"
    warnings.warn(message, ConvergenceWarning, stacklevel=5)


def _differentiate(landscape: Landscape, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log-mass (k,), the step (k, d), and its symmetrised Jacobian (k, d, d) by central differences."""
    dimensions = points.shape[1]
    widths = np.maximum(_DIFFERENCE * landscape.unit, np.spacing(abs(points)))
    ahead, behind = (points[:, None] + side * widths[:, None] * np.eye(dimensions) for side in (1, -1))
    table = _steps(landscape, np.concatenate([points[:, None], ahead, behind], axis=1))
    spans = (ahead - behind).diagonal(axis1=1, axis2=2) / landscape.unit
    jacobians = (table[:, 1 : 1 + dimensions, 1:] - table[:, 1 + dimensions :, 1:]) / spans[:, :, None]
    return table[:, 0, 0], table[:, 0, 1:], (jacobians + jacobians.transpose(0, 2, 1)) / 2


def _way_out(
    landscape: Landscape, points: np.ndarray, curvatures: np.ndarray, axes: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """Which way to leave a saddle along its most convex axis: 1 or -1, and 0 at a maximum."""
    sides = np.where(curvatures > _LEVEL, np.where(slopes < 0, -1, 1), 0)
    if len(level := np.flatnonzero((slopes == 0) & (abs(curvatures) < 100 * _LEVEL) & (sides == 0))):
        # Without curvature to go by, perturb the point both ways and see whether it comes back.
        outwards = np.array([1, -1])[:, None] * axes[level, None]
        steps = _steps(landscape, points[level, None] + _PUSH * outwards * landscape.unit)[:, :, 1:]
        escapes = (steps * outwards).sum(axis=2)
        sides[level] = np.where(escapes.max(axis=1) > _NOISE, 1 - 2 * escapes.argmax(axis=1), 0)
    return sides


def _steps(landscape: Landscape, points: np.ndarray) -> np.ndarray:
    """`landscape.steps` for host points (k, probes, d)."""
    table = landscape.steps(landscape.device.asarray(points.reshape(-1, points.shape[2])), FINE)
    return to_host(table).reshape(*points.shape[:2], -1)
