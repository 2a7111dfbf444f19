"""Marginals and conditionals: which axes stay, and what holding the others fixed does to each sample's kernel."""

from collections.abc import KeysView, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from gpufgt._arrays import Array, to_host
from gpufgt._devices import CPU, device_of
from gpufgt._layouts.tails import LOWEST, UNNOTICED
from gpufgt._points import Axes, Points
from gpufgt.density.columns import moved_by, offsets_to, read_corner, select_axes
from gpufgt.density.profiles import PROFILES
from gpufgt.density.spaces import EUCLIDEAN, Norm
from gpufgt.density.terms import Terms

_PRODUCTS = {"gaussian": EUCLIDEAN, "exponential": Norm(1.0), "tophat": Norm(np.inf)}
"""The norm under which each kernel is a product over the axes, and so keeps its shape when some are taken away."""
_UNDERFLOW_LOG = -700.0


class Slice(NamedTuple):
    """A density over some of the axes of another. The arrays lie where its samples do."""

    kept: list[int]
    samples: Points
    weights: Array | None
    log_weights: Array | None
    """Beside `weights`, where some of those have underflowed."""
    covariance: np.ndarray | None
    """The kernel's own, if the other's mixes its axes. It is in seconds along axes of times."""


def marginal(terms: Terms, covariance: np.ndarray | None, axes: Any) -> Slice:
    """Integrate all axes away but these."""
    kept = read_axes(axes, terms.samples.axes, terms.dimensions)
    _require_product(terms, "marginal", len(kept) == terms.dimensions)
    part = None if covariance is None else covariance[np.ix_(kept, kept)]
    return Slice(kept, select_axes(terms.samples, kept), terms.weights, terms.log_weights, part)


def conditional(terms: Terms, covariance: np.ndarray | None, values: Any) -> Slice:
    """Hold some axes at given values. Each weight is multiplied by its kernel's marginal there."""
    if hasattr(values, "iloc") and values.ndim == 1:  # a row of a table
        values = dict(values.items())
    if not (isinstance(values, Mapping) and values):
        raise TypeError(f"conditional takes a dict from axes to their values, such as {{0: 1.5}}, not {values!r}")
    fixed = read_axes(list(values), terms.samples.axes, terms.dimensions)
    if not (kept := [axis for axis in range(terms.dimensions) if axis not in fixed]):
        raise ValueError("conditional must leave at least one axis free")
    _require_product(terms, "conditional", False)
    device, samples = device_of(terms.samples.values), terms.samples.to(CPU)
    held, centres = select_axes(samples, fixed), select_axes(samples, kept)
    place = _read_place(values, held.axes)
    scales = np.ones(1) if terms.scales is None else to_host(terms.scales)
    with np.errstate(divide="ignore"):
        weights = np.ones(1) if terms.weights is None else to_host(terms.weights)
        logs = np.log(abs(weights)) if terms.log_weights is None else to_host(terms.log_weights)
    logs = logs - len(fixed) * np.log(scales) + np.zeros(len(held.values))

    with np.errstate(over="ignore", invalid="ignore"):
        if covariance is None:
            logs += _product_logs(terms, fixed, held, place, scales)
        else:
            cholesky = np.linalg.cholesky(covariance[np.ix_(fixed + kept, fixed + kept)])
            given, pull, rest = cholesky[: len(fixed), : len(fixed)], *np.hsplit(cholesky[len(fixed) :], [len(fixed)])
            gaps = solve_triangular(given, offsets_to(place, held).T, lower=True, check_finite=False)
            logs += _gaussian_logs(gaps, held, given, scales)
            centres, covariance = moved_by(centres, (pull @ gaps).T * centres.axes.per_second), rest @ rest.T
    if not np.isfinite(top := logs.max()):
        raise ValueError(f"the density is zero at {values!r}, or too faint for float64 to hold its log")
    logs -= top
    underflows = not terms.signed and ((logs < _UNDERFLOW_LOG) & (logs > -np.inf)).any()
    if terms.signed:  # A negative weight must not underflow, or the result would pass for a true density.
        logs = np.where(weights < 0, np.maximum(logs, _UNDERFLOW_LOG), logs)
    weights = np.copysign(np.exp(logs), weights)
    if terms.signed and not weights.sum() > 0:
        raise ValueError(f"there is no conditional at {values!r}, where negative weights outweigh the rest")
    logs = device.asarray(logs) if underflows else None
    return Slice(kept, centres.to(device), device.asarray(weights), logs, covariance)


def read_axes(chosen: Any, axes: Axes, dimensions: int) -> list[int]:
    """Positions, from positions or column names. The messages are SciPy's, because callers match on them."""
    items = list(chosen) if isinstance(chosen, list | tuple | KeysView) else np.atleast_1d(chosen).tolist()
    names = axes.names or ()
    items = [names.index(item) if not isinstance(item, Integral) and item in names else item for item in items]
    if not items or not all(isinstance(item, Integral) and not isinstance(item, bool) for item in items):
        raise ValueError(
            "Elements of `dimensions` must be integers - the indices of the marginal variables being retained."
            + (f" Or they may be names among {list(names)}." if names else "")
        )
    given = np.array(items)
    kept = np.where(given < 0, given + dimensions, given)
    if len(np.unique(kept)) != len(kept):
        raise ValueError("All elements of `dimensions` must be unique.")
    if (invalid := (kept < 0) | (kept >= dimensions)).any():
        raise ValueError(f"Dimensions {given[invalid]} are invalid for a distribution in {dimensions} dimensions.")
    return kept.tolist()


def _read_place(values: Mapping[Any, Any], axes: Axes) -> Points:
    """The values at which `axes` are held, as one point."""
    items = [next(iter(item)) if np.shape(item) == (1,) else item for item in values.values()]
    if not any(np.ndim(item) for item in items):
        place = read_corner(items, "the values", axes._replace(names=None), len(items))
        if np.isfinite(place.values).all():
            return place
    raise ValueError(f"conditional needs one finite value for each axis, not {values!r}")


def _require_product(terms: Terms, subject: str, keeps_all: bool) -> None:
    terms.require_volume(subject)
    if not (_PRODUCTS.get(terms.kernel) == terms.metric.space or (keeps_all and terms.metric.keeps_axes)):
        raise ValueError(
            f"the {subject} of this {terms.kernel} kernel is another kernel; use the Gaussian under a Euclidean or "
            "Mahalanobis metric, the exponential under manhattan, or the tophat under chebyshev"
        )


def _gaussian_logs(gaps: np.ndarray, held: Points, cholesky: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Minus half the squared `gaps` (k, n) from the samples to the place, up to a constant."""
    logs = -0.5 * ((gaps / scales) ** 2).sum(axis=0)
    if len(scales) > 1:
        return logs
    # Far from the data the squares are huge and alike, so their differences come from the samples themselves.
    best = int(logs.argmax())
    steps = solve_triangular(cholesky, offsets_to(held.take([best]), held).T, lower=True, check_finite=False)
    return -0.5 * (steps * (gaps + gaps[:, best, None])).sum(axis=0) / scales**2


def _product_logs(terms: Terms, fixed: list[int], held: Points, place: Points, scales: np.ndarray) -> np.ndarray:
    """The log of each sample's kernel along the fixed axes, with its images, up to a constant."""
    profile, whole = PROFILES[terms.kernel], terms.domain.select(fixed)
    place, logs = whole.wrap(place), np.zeros(len(held.values))
    origin = np.where(whole.periodic, 0.0, place.values[0])
    domain, places, target = whole.around(origin), held.around(origin), place.around(origin)[0]
    if ((target < domain.low) | (target > domain.high)).any():
        return logs - np.inf
    for axis, width in enumerate(terms.widths[fixed].tolist()):
        if terms.kernel == "gaussian" and axis not in domain.axes:
            line = select_axes(held, [axis])
            gaps, cholesky = (target[axis] - places[None, :, axis]) / width, np.eye(1) * width / line.axes.per_second
            logs += _gaussian_logs(gaps, line, cholesky, scales)
            continue
        reach = width * scales.max() * profile.reach(np.log(UNNOTICED))
        total = np.full(len(logs), -np.inf)
        for image in domain.images(axis, target[axis : axis + 1], reach)[:, 0]:
            total = np.logaddexp(total, profile.log(abs(image - places[:, axis]) / (width * scales)))
        logs += total - max(total.max(), LOWEST)
    return logs
