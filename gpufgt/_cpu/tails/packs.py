"""Log sums for which nearby targets walk the tree together, as a pack of teams.

One target of a run walks alone first, as a scout. It shows how many sources matter there, and how far they reach.
Teams that are smaller than that reach form the pack, and the others walk alone. So do any members whose errors
end up past the budget.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpufgt._cpu import ledger
from gpufgt._cpu.tails import teams
from gpufgt._cpu.tails.batch import BATCH, LISTED_LANES, TEAM, new_batch, rounding_share
from gpufgt._cpu.tails.pack_walk import walk_together
from gpufgt._cpu.tails.teams import CORNERS, LEAST_FAINT, WIDEST
from gpufgt._cpu.tails.tree import NO_ROWS, kd_order
from gpufgt._cpu.tails.tree_log import LoneWalks
from gpufgt._layouts.tails import FANOUT, LEAF, LOWEST, STACK, LogMasses, TreeGeometry
from gpufgt._threads import run_jobs

_MOST_TEAMS = 16
_FINEST_BUDGET = 1e-11  # below this the matrix product rounds too much
_FEWEST_LEAVES = 12
_FEWEST_TARGETS, _FEWEST_TARGETS_IN_FEW_DIMENSIONS = 12, 20_000  # the second lot must pay for compiling
_LONE_PAIR_COST = 6  # in pairs of a team
_LONE_SECONDS = 3e-10  # for each axis of a pair. It is set high, since packs save most of it on every later call.
_TERMS_A_JOB = 20_000_000_000  # multiply-adds in about a second, if every pair matters
_WIDEST_SHARPNESS = 1e6  # float32 holds its products with any offset that counts
_FEWEST_PARTS = 4 * BATCH  # so that what a team skips and rounds in one batch seldom uses up its room
_REACH = 1.5  # the square of a team's radius, over the mean square at which the scout met leaves


def log_sums(
    tree: TreeGeometry,
    masses: LogMasses,
    unit: np.ndarray,
    targets: np.ndarray,
    sharpness: np.ndarray | None,
    excluded: np.ndarray | None,
    budget: float,
    gradient: bool,
) -> np.ndarray:
    lone = LoneWalks(tree, masses, unit, targets, sharpness, excluded, budget, gradient)
    if not _suits_packs(lone) or _can_wait(lone):
        return lone.sum_all()
    packs, order, length = _Packs(lone), kd_order(targets, unit, None, TEAM), _MOST_TEAMS * TEAM
    while length > TEAM and (length >= len(targets) or length * tree.points.size > _TERMS_A_JOB):
        length //= 2

    def job(number: int, scratch: _Scratch) -> None:
        packs.sum_run(order[number * length : (number + 1) * length], scratch)

    run_jobs(job, -(-len(targets) // length), lambda: _new_scratch(tree))
    return lone.out


def _suits_packs(lone: LoneWalks) -> bool:
    (count, dimensions), tree = lone.targets.shape, lone.tree
    return bool(
        count >= (_FEWEST_TARGETS if dimensions > 3 else _FEWEST_TARGETS_IN_FEW_DIMENSIONS)
        and len(tree.points) >= _FEWEST_LEAVES
        and lone.budget >= _FINEST_BUDGET
        and lone.masses.slopes is None
        and (lone.sharpness is None or (lone.sharpness == lone.sharpness[0]).all())
        and tree.low[-1, tree.starts[-1]] > 1 / _WIDEST_SHARPNESS
        and tree.high[-1, tree.starts[-1]] < _WIDEST_SHARPNESS
    )


def _can_wait(lone: LoneWalks) -> bool:
    """Whether lone walks would finish before these loops had loaded."""
    if ledger.has_loaded("packs"):
        return False
    count, dimensions = lone.targets.shape
    leaves = sum(lone.sum_rows(np.array([row]))[0] for row in (count // 3, 2 * count // 3)) / 2
    return ledger.numpy_serves("packs", count * leaves * LEAF * (dimensions + 6) * _LONE_SECONDS)


class _Scratch(NamedTuple):
    rough_batch: np.ndarray
    rough_terms: np.ndarray
    fine_batch: np.ndarray
    fine_terms: np.ndarray
    chosen: np.ndarray
    faint: np.ndarray
    stack: np.ndarray
    bounds: np.ndarray


def _new_scratch(tree: TreeGeometry) -> _Scratch:
    dimensions, root = len(tree.low) - 1, tree.starts[-1]
    scaled = not tree.low[-1, root] == 1 == tree.high[-1, root]
    batches = *new_batch(dimensions, scaled, np.float32), *new_batch(dimensions, scaled, np.float64)
    chosen, faint = np.empty((2, BATCH + 8), np.int32)
    return _Scratch(*batches, chosen, faint, np.empty(2 * STACK, np.int64), np.empty(FANOUT))


def _widest_squares(offsets: np.ndarray) -> np.ndarray:
    return np.einsum("ijk,ijk->ij", offsets, offsets).max(axis=1)


class _Packs:
    """Fills in the rows of `lone.out`, by packs where they serve and by `lone` elsewhere."""

    def __init__(self, lone: LoneWalks) -> None:
        self._lone, self._dimensions = lone, len(lone.unit)
        self._narrowing = 1.0 if lone.sharpness is None else math.sqrt(lone.sharpness[0])
        self._unit = lone.unit * self._narrowing
        self._heaviest = max(float(lone.masses.points.max()), LOWEST)
        self._rounding = rounding_share(self._dimensions, np.float64)
        self._widest = lone.budget / 30 / self._rounding  # past this square, the float64 product rounds too much

    def sum_run(self, rows: np.ndarray, scratch: _Scratch) -> None:
        lone = self._lone
        waiting = np.concatenate([rows, rows[-1:].repeat(-len(rows) % TEAM)]).reshape(-1, TEAM)
        while len(waiting):
            scout = waiting[len(waiting) // 2, :1]
            leaves, reach = lone.sum_rows(scout)
            if leaves < _FEWEST_LEAVES or not self._heaviest - lone.out[scout[0], 0] < self._widest:
                break
            with np.errstate(over="ignore", invalid="ignore"):
                offsets = (lone.targets.take(waiting, axis=0) - lone.targets[scout]) * self._unit
                joins = _widest_squares(offsets) < self._widest
                middles = offsets.sum(axis=1) / TEAM
                if _LONE_PAIR_COST * leaves < len(lone.tree.points):
                    offsets -= middles[:, None]
                    joins &= _widest_squares(offsets) < _REACH * reach * self._narrowing**2
            if not joins.any():
                break
            centre = lone.targets[scout[0]] + middles[joins].mean(axis=0) / self._unit
            self._sum_pack(waiting[joins], centre, _FEWEST_PARTS + leaves, scratch)
            waiting = waiting[~joins]
        if len(waiting):
            lone.sum_rows(waiting.reshape(-1))

    def _sum_pack(self, rows: np.ndarray, centre: np.ndarray, parts: float, scratch: _Scratch) -> None:
        """`rows` is (teams, TEAM)."""
        lone, dimensions, pulls = self._lone, self._dimensions, self._lone.out.shape[1] - 1
        features = np.empty((len(rows), dimensions + 1, TEAM))
        offsets = features[:, :-1]
        offsets[...] = ((lone.targets.take(rows, axis=0) - centre) * self._unit).transpose(0, 2, 1)
        own = np.einsum("ijk,ijk->ik", offsets, offsets)
        boxes = np.zeros((len(rows), CORNERS + 2 * dimensions))
        boxes[:, LEAST_FAINT], boxes[:, WIDEST] = LOWEST, own.max(axis=1)
        boxes[:, CORNERS:] = np.concatenate([offsets.min(axis=2), offsets.max(axis=2)], axis=1)
        offsets *= 2
        features[:, -1] = -own
        sums = np.zeros((len(rows), teams.PULLS // TEAM + pulls + 1, TEAM))
        top, total, room, cost, faint, gap = (sums[:, row] for row in range(teams.OWN // TEAM))
        top[...], faint[...], gap[...], sums[:, teams.OWN // TEAM] = LOWEST, LOWEST, 0.5, own

        # What rounding adds to the terms that lie this many bits below a limit is under 1% of the budget.
        depth = max(math.log2(lone.masses.points.size / _FEWEST_PARTS) + 4, 4.0)
        left_out = NO_ROWS if lone.excluded is None else lone.excluded.take(rows.reshape(-1))
        settings = centre, self._unit, self._heaviest, lone.budget, parts, depth, rounding_share(dimensions, np.float32)
        members = features.astype(np.float32), features, boxes[:, CORNERS:].astype(np.float32), boxes, left_out, sums
        arguments: tuple[Any, ...] = *lone.tree, *lone.masses[:2], *settings, *members, LISTED_LANES, *scratch
        sharpest = walk_together(*arguments)

        with np.errstate(all="ignore"):
            lone.out[rows, 0] = self._heaviest + top + np.log2(total)
            if pulls:
                first = teams.PULLS // TEAM
                means = (sums[:, first:-1] - offsets / 2 * sums[:, -1:]) / total[:, None]
                lone.out[rows, 1:] = means.transpose(0, 2, 1) * self._narrowing
            margin = self._rounding * (4 * abs(top) + 6 * sharpest * own + 200) + 2.0**-53 * len(lone.tree.points)
            # The budget leaves a ninth of itself for rounding, and the exponentials take less than two thirds of that.
            failed = rows[~(room + (lone.budget / 30 - margin * cost) * total > 0)]
        if len(failed):
            lone.sum_rows(failed)
