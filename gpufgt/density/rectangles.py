"""The mass of a standard bivariate normal in many rectangles: a quick rule, and one that keeps the digits of tails."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, roots_legendre

TOLERANCE = 1e-10
MOST_CORRELATION = 1 - 1e-15
_RULE_ERROR = 1e-20
_ROUNDING = 2e-15
_FARTHEST = 54.0  # in deviations; a corner further out adds nothing in float64
_LEAST_EXPONENT = -700.0  # exponentials that underflow are slow


def interval_mass(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The standard normal mass from `start` to `end`, mirrored into the lower tail, where it is accurate."""
    return ndtr(np.minimum(end, -start)) - ndtr(np.minimum(start, -end))


def by_corners(starts: np.ndarray, ends: np.ndarray, correlation: float) -> np.ndarray:
    """(2, n): the masses between limits (2, n), and the most by which they can err.

    A mass is that of independent axes, plus the integral over the correlation of the densities at the corners
    (Plackett, 1954). These can cancel, so in a tail the error may pass the mass.
    """
    upper, lower = ndtr(np.minimum(ends, -starts)), ndtr(np.minimum(starts, -ends))
    sides = upper - lower
    masses, errors = found = np.stack([sides[0] * sides[1], _ROUNDING * (upper[0] * sides[1] + upper[1] * sides[0])])
    limits = np.stack([starts, ends]).clip(-_FARTHEST, _FARTHEST)
    x, y = limits[:, None, 0], limits[None, :, 1]
    squares = np.square([x + y, x - y]).reshape(2, -1)
    # No density at a corner passes exp(-peak), whatever the correlation. The faint ones count as errors.
    peaks = np.maximum(x * x, y * y).ravel() / 2
    faint = min(-math.log(_ROUNDING * max(masses.mean(), 1e-280)), -_LEAST_EXPONENT)
    near, terms, slips = np.flatnonzero(peaks < faint), np.zeros(len(peaks)), np.full(len(peaks), math.exp(-faint) / 4)
    rates, weights = _corner_rule(correlation)
    squares = squares.take(near, axis=1)
    exponents = rates @ squares
    terms[near] = integrals = weights @ np.exp(np.maximum(exponents, _LEAST_EXPONENT, out=exponents), out=exponents)
    sizes = abs(integrals) + 1e-300  # An exponential's rounding grows with its exponent.
    slips[near] = _RULE_ERROR * np.exp((squares[0] + squares[1]) / -8) - _ROUNDING * sizes * np.log(sizes)
    corners = terms.reshape(4, -1)
    masses += (corners[0] - corners[1]) + (corners[3] - corners[2])
    errors += slips.reshape(4, -1).sum(axis=0)
    return found


@lru_cache(16)
def gauss_rule(correlation: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes u from 0 to atanh(correlation), and their weights.

    Within pi / 4 of the real line, the density at (x, y) with correlation tanh(u) stays below exp(-(x^2 + y^2) / 4).
    So each node cuts the error by the squared size of the ellipse that fits there.
    """
    half = math.atanh(correlation) / 2
    gain = 2 * math.asinh(math.pi / 4 / max(abs(half), 1e-9))
    nodes, weights = roots_legendre(1 + math.ceil(-math.log(_RULE_ERROR) / gain))
    return half * (1 + nodes), half * weights


@lru_cache(16)
def _corner_rule(correlation: float) -> tuple[np.ndarray, np.ndarray]:
    """At each node, what (x + y) ** 2 and (x - y) ** 2 add to the exponent, and the node's weight."""
    u, weights = gauss_rule(correlation)
    return (1 + np.exp(np.outer(u, [-2, 2]))) / -8, weights / np.cosh(u) / (2 * math.pi)


def mass_ceilings(starts: np.ndarray, ends: np.ndarray, correlation: float) -> np.ndarray:
    """At least the masses between limits (2, n): those of the half-planes that touch each at its densest point."""
    limits = np.stack([starts, ends]).clip(-_FARTHEST, _FARTHEST)
    means = correlation * limits  # along each edge, of the other axis
    squares = limits**2 + (means.clip(limits[0, ::-1], limits[1, ::-1]) - means) ** 2 / (1 - correlation**2)
    holds_centre = ((starts < 0) & (ends > 0)).all(axis=0)
    return np.where(holds_centre, 1.0, ndtr(-np.sqrt(squares.min(axis=(0, 1)))))


def by_strips(starts: np.ndarray, ends: np.ndarray, correlation: float) -> np.ndarray:
    """The masses between limits (2, n), each within `TOLERANCE` of itself, by Genz's separation of variables."""
    from scipy.integrate import tanhsinh

    def conditional(share: Any, below: Any, mass: Any, slope: Any, start: Any, end: Any) -> np.ndarray:
        mean = slope * np.clip(ndtri(np.minimum(below + share * mass, 1)), -40, 40)
        return interval_mass((start - mean) / spread, (end - mean) / spread)

    spread, sides = np.sqrt(1 - correlation**2), interval_mass(starts, ends)
    # The outer integral runs along the axis that cuts the most.
    starts, ends = (np.where(sides[1] < sides[0], limits[::-1], limits) for limits in (starts, ends))
    slopes = np.where(starts[0] > -ends[0], -correlation, correlation)
    below, mass = ndtr(np.minimum(starts[0], -ends[0])), sides.min(axis=0)
    arguments = (below, mass, slopes, starts[1], ends[1])
    return mass * tanhsinh(conditional, 0, 1, args=arguments, rtol=TOLERANCE, atol=1e-300, minlevel=3).integral
