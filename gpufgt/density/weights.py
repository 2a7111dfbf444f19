"""Shares of weights that are not all zero, anywhere in the range of float64. Only `signed_` takes negative ones."""

import math

import numpy as np

from gpufgt._arrays import Array, namespace

_DOMINANT_SHARE = 0.75
_FAINTEST_REST = 1e-20
_SMALLEST_NORMAL = np.finfo(np.float64).tiny
_LEAST_NET_SHARE = 1e-12  # of the sizes' total; a smaller sum may be nothing but rounding


def normalize(weights: Array) -> Array:
    """The weights scaled to sum to one, even if their sum overflows. The faintest may underflow."""
    if total := _ordinary_total(weights):
        return weights / total
    shares = weights / weights.max()
    shares /= shares.sum()
    return shares


def sum_of_squares(shares: Array) -> float:
    """One over the effective number of samples."""
    return float(np.einsum("i,i", shares, shares) if type(shares) is np.ndarray else (shares * shares).sum())


def signed_shares(weights: Array) -> Array:
    """Weights of both signs, scaled to sum to one."""
    shares = weights / abs(weights).max()
    if not (total := float(shares.sum())) > _LEAST_NET_SHARE * float(abs(shares).sum()):
        raise ValueError("weights must have a positive sum, but the negative ones cancel or outweigh the rest")
    return shares / total


def signed_parts(shares: Array) -> list[tuple[float, Array]]:
    """The positive shares and the sizes of the negative ones, each after its signed total."""
    parts = ((sign, namespace(shares).maximum(sign * shares, 0.0)) for sign in (1, -1))
    return [(sign * total, sizes) for sign, sizes in parts if (total := float(sizes.sum()))]


def refuse_signed(signed: bool, subject: str) -> None:
    """For what only a density that is nowhere negative can give."""
    if signed:
        raise ValueError(f"{subject} is not defined with negative weights, since the estimate can be negative")


def log_sum(weights: Array) -> float:
    """The log of the sum, which is -inf for weights that are all zero."""
    if total := _ordinary_total(weights):
        return math.log(total)
    heaviest = float(weights.max())
    return math.log(heaviest) + math.log(float((weights / heaviest).sum())) if heaviest else -math.inf


def log_other_shares(weights: Array, log_weights: Array | None = None) -> Array:
    """For each weight, the log of the share that all the others hold, accurate even beside a dominant one.

    Give `log_weights` too where weights have underflowed.
    """
    xp, shares = namespace(weights), normalize(weights)
    dominant = shares > _DOMINANT_SHARE
    logs = xp.log1p(-xp.where(dominant, 0.0, shares))
    if dominant.any():
        rest, top = xp.where(dominant, 0.0, weights), 0.0
        if log_weights is not None:
            top = float((rest := xp.where(dominant, -np.inf, log_weights)).max())
            rest = xp.exp(rest - top)
        logs = xp.where(dominant, top + log_sum(rest) - log_sum(weights), logs)
    return logs


def _ordinary_total(weights: Array) -> float:
    """The sum, or zero where the weights must be scaled first."""
    with np.errstate(over="ignore"):
        total = float(weights.sum())
    return total if _SMALLEST_NORMAL < total < math.inf else 0.0


def shares_for_spread(weights: Array) -> Array:
    """`normalize`, but beside a dominant weight the others keep 1e-20 between them.

    The unbiased covariance has reached its limit by then, and depends only on how they divide that.
    """
    xp, shares = namespace(weights), normalize(weights)
    if float(shares.max()) < 1:
        return shares
    rest = xp.where(shares == 1, 0.0, weights)
    if not -np.inf < log_sum(rest) - log_sum(weights) < math.log(_FAINTEST_REST):
        return shares
    return xp.where(shares == 1, 1.0, _FAINTEST_REST * normalize(rest))
