"""The shapes of kernels: K(r) at r bandwidths from the centre, with K(0) = 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpufgt._arrays import Array, namespace
from gpufgt._layouts.tails import EXPONENTIAL, GAUSSIAN, LINEAR, POLYNOMIAL
from gpufgt._lazy import lazy

_COSINE_TERMS = 8  # enough for rounding to be the only error


@dataclass(frozen=True)
class Profile:
    """A kernel that is either exp(-r ** power / power), or compact: `inside(r)` for r < 1, and zero beyond."""

    log_mass: Callable[[int], float]
    """The log of the kernel's integral in so many dimensions, over the volume of the unit ball of any norm."""
    slope: Callable[[Array], Array]
    """The derivative of log K, where K is positive."""
    shape: int
    """How the compiled loops work it out."""
    power: int | None = None
    inside: Callable[[Array], Array] = lambda r: 1.0
    rim_power: int | None = None
    """m, for the kernels (1 - r^2)^m."""

    @property
    def compact(self) -> bool:
        return self.power is None

    @lazy
    def series(self) -> np.ndarray:
        """(2, k), highest power first: P and (g P)', where a POLYNOMIAL kernel is g P(g) for g = 1 - r^2."""
        if self.shape == POLYNOMIAL and self.rim_power is None:
            factor = interpolant(lambda g: self.inside(np.sqrt(1 - g)) / g, _COSINE_TERMS, 1.0)
        else:
            factor = np.eye(self.rim_power or 1)[0]
        return np.stack([factor, np.polyder(np.r_[factor, 0.0])])

    def log(self, radii: Array) -> Array:
        """log K, as a new array."""
        if self.power is not None:
            return radii**self.power * (-1 / self.power)
        xp, within = namespace(radii), radii < 1
        logs = xp.full(radii.shape, -np.inf)
        logs[within] = xp.log(self.inside(radii[within]))
        return logs

    def reach(self, log_height: Array) -> Array:
        """A radius beyond which log K is below `log_height`, which is negative."""
        return 1.0 if self.power is None else (-self.power * log_height) ** (1 / self.power)


def interpolant(function: Callable[[np.ndarray], np.ndarray], terms: int, end: float) -> np.ndarray:
    """The polynomial through `function` at Chebyshev nodes on (0, end), highest power first."""
    series = np.polynomial.Chebyshev.interpolate(function, terms - 1, [0, end])
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1]


def _rim_profile(power: int) -> Profile:
    """(1 - r^2)^power."""
    return Profile(
        lambda d: sum(math.log(2 * k / (d + 2 * k)) for k in range(1, power + 1)),
        lambda r: -2 * power * r / ((1 - r) * (1 + r)),
        POLYNOMIAL,
        inside=lambda r: ((1 - r) * (1 + r)) ** power,
        rim_power=power,
    )


def _cosine_log_mass(dimensions: int) -> float:
    """By parts, (pi / 2) times the integral of cos(pi u / 2) (1 - u) ** d over [0, 1], from the cosine's series."""
    term, total = 1 / (dimensions + 1), 0.0
    for order in range(dimensions + 2, dimensions + 26, 2):
        total += term
        term *= -((math.pi / 2) ** 2) / (order * (order + 1))
    return math.log(math.pi / 2 * total)


PROFILES = {
    "gaussian": Profile(lambda d: d / 2 * math.log(2) + math.lgamma(d / 2 + 1), lambda r: -r, GAUSSIAN, power=2),
    "exponential": Profile(lambda d: math.lgamma(d + 1), lambda r: -1.0, EXPONENTIAL, power=1),
    "tophat": Profile(lambda d: 0.0, lambda r: 0.0, POLYNOMIAL, rim_power=0),
    "epanechnikov": _rim_profile(1),
    "biweight": _rim_profile(2),
    "linear": Profile(lambda d: -math.log(d + 1), lambda r: -1 / (1 - r), LINEAR, inside=lambda r: 1 - r),
    "cosine": Profile(
        _cosine_log_mass,
        lambda r: -math.pi / 2 / namespace(r).tan(math.pi / 2 * (1 - r)),
        POLYNOMIAL,
        inside=lambda r: namespace(r).sin(math.pi / 2 * (1 - r)),
    ),
}
