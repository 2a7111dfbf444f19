"""The fastest other ways to compute the transform on a CPU, as `peer(sources, targets, weights, bandwidth, eps)`."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

import gpufgt

Peer = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float], np.ndarray]


def _reach(eps: float) -> float:
    return math.sqrt(2 * math.log(1 / eps))


def periodic_box(
    sources: np.ndarray, targets: np.ndarray, bandwidth: np.ndarray, eps: float
) -> tuple[np.ndarray, np.ndarray]:
    """The centre and periods of a box whose wrapped images are out of reach."""
    axes = range(sources.shape[1])
    low = np.array([min(sources[:, k].min(), targets[:, k].min()) for k in axes])
    high = np.array([max(sources[:, k].max(), targets[:, k].max()) for k in axes])
    return (low + high) / 2, high - low + _reach(eps) * bandwidth


def _spectrum(periods: np.ndarray, bandwidth: np.ndarray, eps: float) -> np.ndarray:
    """The Gaussian's Fourier coefficients, in the precision that `eps` needs."""
    factors = []
    for period, width in zip(periods, bandwidth, strict=True):
        half = math.ceil(_reach(eps) * period / (2 * np.pi * width)) + 1
        frequency = 2 * np.pi / period * np.arange(-half, half)
        factor = width * math.sqrt(2 * np.pi) / period * np.exp(-0.5 * (width * frequency) ** 2)
        factors.append(factor.astype(np.float32 if eps >= 1e-4 else np.float64))
    return reduce(np.multiply.outer, factors)


def ducc_pair(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, bandwidth: np.ndarray, eps: float
) -> np.ndarray:
    """A non-uniform FFT, the Gaussian as a multiplier, and a non-uniform FFT back."""
    from ducc0 import nufft

    _, periods = periodic_box(sources, targets, bandwidth, eps)
    spectrum = _spectrum(periods, bandwidth, eps)
    kind = np.result_type(spectrum, np.complex64)
    options = {"epsilon": eps, "nthreads": gpufgt.get_num_threads(), "periodicity": list(periods)}
    modes = np.empty(spectrum.shape, kind)
    nufft.nu2u(points=weights.astype(kind), coord=sources, forward=True, out=modes, **options)
    modes *= spectrum
    return nufft.u2nu(grid=modes, coord=targets, forward=False, **options).real.astype(float)


def finufft_pair(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, bandwidth: np.ndarray, eps: float
) -> np.ndarray:
    """The same through FINUFFT."""
    import finufft

    centre, periods = periodic_box(sources, targets, bandwidth, eps)
    spectrum = _spectrum(periods, bandwidth, eps)
    kind = np.result_type(spectrum, np.complex64)

    def angles(points: np.ndarray) -> np.ndarray:
        rows = np.array(points.T, spectrum.dtype, order="C")
        rows -= centre.astype(rows.dtype)[:, None]
        rows *= (2 * np.pi / periods).astype(rows.dtype)[:, None]
        return rows

    options = {"upsampfac": 2.0} if spectrum.size < len(sources) / 2 else {}
    if spectrum.size < 2e4:
        options["spread_sort"] = 0
    threads = gpufgt.get_num_threads()
    plan = finufft.Plan(1, spectrum.shape, isign=-1, eps=eps, dtype=kind, nthreads=threads, showwarn=0, **options)
    plan.setpts(*angles(sources))
    modes = plan.execute(weights.astype(kind)) * spectrum
    plan.setpts(*angles(targets))
    return plan.execute_adjoint(modes).real.astype(float)


def kd_tree(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, bandwidth: np.ndarray, eps: float
) -> np.ndarray:
    """A direct sum over the pairs within the cut-off."""
    from scipy.spatial import cKDTree

    near, far = (cKDTree(points / bandwidth, balanced_tree=False, compact_nodes=False) for points in (targets, sources))
    pairs = near.sparse_distance_matrix(far, _reach(eps), output_type="ndarray")
    return np.bincount(pairs["i"], weights[pairs["j"]] * np.exp(-0.5 * pairs["v"] ** 2), len(targets))


def numpy_direct(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, bandwidth: np.ndarray, eps: float
) -> np.ndarray:
    """Every pair, through a matrix product, in blocks that fit the cache."""
    s, t = sources / bandwidth, targets / bandwidth
    s_half, t_half = 0.5 * (s * s).sum(1), 0.5 * (t * t).sum(1)
    rows = max(1, 2**16 // len(s))
    blocks = (slice(i, i + rows) for i in range(0, len(t), rows))
    return np.concatenate([np.exp(t[i] @ s.T - s_half - t_half[i, None]) @ weights for i in blocks])


def contenders(sources: np.ndarray, targets: np.ndarray, bandwidth: np.ndarray, eps: float) -> list[Peer]:
    """The peers that could be the fastest on these points. The rest would take minutes, or all the memory."""
    pairs, dims = len(sources) * len(targets), sources.shape[1]
    cells = periodic_box(sources, targets, bandwidth, eps)[1] / bandwidth
    transforms: list[Peer] = [ducc_pair, finufft_pair] if dims <= 3 and np.prod(2 * cells) < 3e7 else []
    probes = [points[:: 1 + len(points) // 500] / bandwidth for points in (sources, targets)]
    close = np.mean(np.linalg.norm(probes[0][:, None] - probes[1], axis=2) < _reach(eps))
    tree: list[Peer] = [kd_tree] if dims <= 3 and pairs * max(close, 1e-5) < 2e7 else []
    return transforms + tree + ([numpy_direct] if pairs < 1e7 or dims > 3 else [])
