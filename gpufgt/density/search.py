"""Local searches for the bandwidths that make a loss least. They move the bandwidths' logs."""

import itertools
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from gpufgt._progress import with_progress

_FIRST_STEP = 0.5


def search_by_values(loss: Callable[[np.ndarray], float], start: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The best bandwidths near `start` (d,) within `limits` (d, 2), to about 2%."""
    options = {"initial_tr_radius": _FIRST_STEP, "final_tr_radius": 0.02, "maxfev": 30 + 15 * len(start)}
    return _minimize(loss, start, limits, method="COBYQA", options=options)


def search_by_slopes(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    limits: np.ndarray,
    enough: float,
    curvature: float | None = None,
) -> np.ndarray:
    """The same for a loss that also gives its slopes along the logs. It ends once steps gain less than `enough`.

    Given the loss's usual `curvature`, it takes Newton's step first, and ends where the slopes promise no more.
    """
    scale, reached = 0.0, []

    def scaled(bandwidth: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal scale
        value, slopes = loss(bandwidth)
        if not scale:  # The first step is as long as the slope.
            scale = 1 / max(float(abs(slopes).max()) / _FIRST_STEP, curvature or enough)
            reached.append(value)
        if curvature and slopes @ slopes < 2 * curvature * enough and value <= reached[-1]:
            slopes = np.zeros(len(slopes))  # which the search takes for the end
        return scale * value, scale * slopes

    def stop_if_flat(intermediate_result: Any) -> None:
        reached.append(intermediate_result.fun / scale)
        if len(reached) > 2 and reached[-3] - reached[-1] < 5 * enough and reached[-2] - reached[-1] < enough:
            raise StopIteration

    options = {"maxfun": min(20 + 3 * len(start), 80), "maxls": 5, "ftol": 0.0, "gtol": 1e-3}
    return _minimize(scaled, start, limits, method="L-BFGS-B", jac=True, callback=stop_if_flat, options=options)


def _minimize(loss: Callable[[np.ndarray], Any], start: np.ndarray, limits: np.ndarray, **settings: Any) -> np.ndarray:
    from scipy.optimize import minimize

    passes: Any = with_progress(itertools.count(), "bandwidth search")

    def at(logs: np.ndarray) -> Any:
        next(passes)
        return loss(start * np.exp(logs))

    with closing(passes):
        best = minimize(at, np.zeros(len(start)), bounds=np.log(limits / start[:, None]), **settings)
    return start * np.exp(best.x)
