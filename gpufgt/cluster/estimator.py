"""scikit-learn's `MeanShift`, with smooth kernels, weights, adaptive bandwidths and basins."""

import math
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import cluster
from sklearn.base import _fit_context
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from gpufgt._arrays import Array, as_array, like, to_host
from gpufgt._checks import check_bandwidth
from gpufgt._devices import Device, choose_device, device_of
from gpufgt._estimators import check_sample_weight, check_samples
from gpufgt.cluster.bandwidth import estimate_bandwidth
from gpufgt.cluster.centers import nearest, strongest_modes
from gpufgt.cluster.climb import Ends, climb, thin_out
from gpufgt.cluster.landscape import Landscape
from gpufgt.cluster.peaks import settle
from gpufgt.cluster.seeds import bin_seeds, merge_duplicates
from gpufgt.density.bandwidth import abramson_scales
from gpufgt.density.mixture import DeviceCache, Mixture, cpu_seconds, normalize

_BANDWIDTH_SAMPLES = 50_000
_TYPICAL_STEPS = 20


class MeanShift(cluster.MeanShift):
    """Clustering by the modes of a kernel density estimate, on the CPU or a GPU.

    A drop-in for `sklearn.cluster.MeanShift`: with the default, flat kernel it finds the same centres
    and labels. `n_jobs` is ignored; see `set_num_threads`. These parameters are additions or extended:

    Parameters
    ----------
    bandwidth : float or array of shape (n_features,), default=None
        The kernel's radius, or the Gaussian's standard deviation. None takes `estimate_bandwidth` of at
        most 50,000 samples, converted so that every kernel smooths alike.
    kernel : {"flat", "gaussian", "epanechnikov"}, default="flat"
        The weights of the mean. They climb the Epanechnikov, Gaussian and biweight density estimates,
        in that order. The last two report true maxima only, never saddles.
    adaptive : bool, default=False
        Widen each sample's kernel where the data is sparse, by Abramson's rule.
    assign : {"nearest", "basin"}, default="nearest"
        Label a point by its nearest centre, or by the centre that it climbs to.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where the work runs. Results are the same kind of array as the input, on its device.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features), strongest first
    labels_ : array of shape (n_samples,)
    bandwidth_ : float or ndarray of shape (n_features,), as given or estimated
    n_iter_, n_features_in_, feature_names_in_ : as in scikit-learn

    Examples
    --------
    >>> MeanShift(bandwidth=1, kernel="gaussian").fit([[0], [0], [0], [0.9]]).cluster_centers_
    array([[0.18752378]])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **cluster.MeanShift._parameter_constraints,
        "bandwidth": [Interval(Real, 0, None, closed="neither"), "array-like", None],
        "kernel": [StrOptions({"flat", "gaussian", "epanechnikov"})],
        "adaptive": ["boolean"],
        "assign": [StrOptions({"nearest", "basin"})],
        "device": [StrOptions({"auto", "cpu", "cuda"})],
    }

    def __init__(
        self,
        *,
        bandwidth: Any = None,
        seeds: Any = None,
        bin_seeding: bool = False,
        min_bin_freq: int = 1,
        cluster_all: bool = True,
        n_jobs: int | None = None,
        max_iter: int = 300,
        kernel: str = "flat",
        adaptive: bool = False,
        assign: str = "nearest",
        device: str = "auto",
    ) -> None:
        super().__init__(
            bandwidth=bandwidth,
            seeds=seeds,
            bin_seeding=bin_seeding,
            min_bin_freq=min_bin_freq,
            cluster_all=cluster_all,
            n_jobs=n_jobs,
            max_iter=max_iter,
        )
        self.kernel = kernel
        self.adaptive = adaptive
        self.assign = assign
        self.device = device

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the samples X (n_samples, n_features), with optional non-negative weights."""
        with device_of(X).scope(X):
            samples = check_samples(X, self)
            weights = check_sample_weight(sample_weight, samples)
        seconds = _TYPICAL_STEPS * cpu_seconds(len(samples), *samples.shape)
        device = choose_device(self.device, X, cpu_seconds=seconds)
        with device.scope(X):
            points = device.asarray(samples, np.float64)
            sources, weights = _with_weight(points, device.asarray(weights))
            binned = self._choose_bandwidth(sources, weights, device) and self.bin_seeding
            parts = self._describe_landscape(sources, weights, device)
            landscape = Landscape(device=device, **parts)

            seeds = self._choose_seeds(landscape, sources, binned)
            labels_too = self.assign == "basin" and seeds is points
            taken = 0
            if self.kernel != "flat" and not labels_too:
                seeds, taken = thin_out(landscape, seeds, self.max_iter)
            ends = self._climb(landscape, seeds, taken)
            centers, reaches = self._find_centers(ends, parts)
            centers = device.asarray(centers, np.float32 if samples.dtype == np.float32 else np.float64)
            self.n_iter_ = taken + ends.iterations

            if self.assign == "basin" and not labels_too:
                ends = self._climb(landscape, points)
            labels, distances = nearest(ends.points if self.assign == "basin" else points, centers, self._bandwidth)
            if not self.cluster_all:
                labels = device.xp.where(distances <= device.asarray(reaches)[labels], labels, -1)
            self._parts, self._landscapes = None, DeviceCache()
            if self.assign == "basin":
                labels, self._parts = labels[ends.of_seed], _own_copies(parts, device_of(X))
            self.cluster_centers_, self.labels_ = like(centers, X), like(labels, X)
        return self

    def predict(self, X: Any) -> Any:
        """The cluster of each row of X, by `assign`. As in scikit-learn, no row is left out as an orphan."""
        check_is_fitted(self, "cluster_centers_")
        with device_of(X).scope(X):
            samples = check_samples(X, self, reset=False)
        device = choose_device(self.device, X, self.cluster_centers_)
        with device.scope(X):
            points, centers = (device.asarray(samples, np.float64), as_array(self.cluster_centers_, "cluster_centers_"))
            if self._parts is None:
                return like(nearest(points, centers, self._bandwidth)[0], X)
            if device not in self._landscapes:
                self._landscapes[device] = Landscape(device=device, **self._parts)
            ends = self._climb(self._landscapes[device], points)
            return like(nearest(ends.points, centers, self._bandwidth)[0][ends.of_seed], X)

    def _choose_bandwidth(self, points: Array, weights: Array, device: Device) -> bool:
        """Set the bandwidth, and say whether it is more than a stand-in for zero."""
        count, dimensions = points.shape
        if self.bandwidth is not None:
            self._bandwidth = check_bandwidth(self.bandwidth, dimensions)
            self.bandwidth_: Any = self.bandwidth if np.isscalar(self.bandwidth) else self._bandwidth.copy()
            return True
        subset = _BANDWIDTH_SAMPLES if count > _BANDWIDTH_SAMPLES else None
        estimate = estimate_bandwidth(points, n_samples=subset, sample_weight=weights, device=device.name)
        radius = estimate or _smallest_gap(to_host(points)) / 4
        # The densities that the three kernels climb then have the same variance.
        variances = {"flat": dimensions + 4, "epanechnikov": dimensions + 6, "gaussian": 1}
        self.bandwidth_ = radius * math.sqrt(variances[self.kernel] / variances["flat"])
        self._bandwidth = np.full(dimensions, self.bandwidth_)
        return bool(estimate > 0)

    def _describe_landscape(self, points: Array, weights: Array, device: Device) -> dict[str, Any]:
        """The arguments of `Landscape`, which unlike it can be pickled and moved to another device."""
        if self.kernel != "gaussian":
            points, weights, _ = merge_duplicates(points, weights)
        scales = None
        if self.adaptive:
            pilot_kernel = "gaussian" if self.kernel == "gaussian" else "epanechnikov"
            pilot = Mixture(points, normalize(weights), self._bandwidth, device, pilot_kernel)
            scales = abramson_scales(pilot.log(points, 1e-6), weights, device)
        return {
            "points": points,
            "weights": weights,
            "bandwidth": self._bandwidth,
            "kernel": self.kernel,
            "scales": scales,
        }

    def _choose_seeds(self, landscape: Landscape, points: Array, binned: bool) -> Array:
        device = landscape.device
        if self.seeds is not None:
            seeds = device.asarray(check_samples(self.seeds, name="seeds"), np.float64)
            if seeds.shape[1] != points.shape[1]:
                raise ValueError(f"seeds has {seeds.shape[1]} features, but X has {points.shape[1]}")
            return seeds
        if not binned:
            return points
        seeds, members = bin_seeds(points, self._bandwidth, self.min_bin_freq)
        if not len(seeds):
            raise ValueError(f"No bin holds min_bin_freq={self.min_bin_freq} points; lower it or raise the bandwidth.")
        if self.kernel == "gaussian" or seeds is points:
            return seeds
        # From five dimensions up, a bin's centre can be over a bandwidth away from all of its points.
        return device.xp.where(landscape.window_sums(seeds)[:, :1] > 0, seeds, points[members])

    def _climb(self, landscape: Landscape, seeds: Array, taken: int = 0) -> Ends:
        ends = climb(landscape, seeds, self.max_iter - taken)
        return ends if landscape.kernel == "flat" else settle(landscape, ends)

    def _find_centers(self, ends: Ends, parts: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The centres, and the radius of each one's window in bandwidths."""
        log_masses = to_host(ends.log_masses)
        if not (found := log_masses > -np.inf).any():
            raise ValueError(
                f"No point was within bandwidth={self.bandwidth_} of any seed. "
                "Try a different seeding strategy or increase the bandwidth."
            )
        scales = np.ones(len(log_masses))
        if parts["scales"] is not None:
            scales = to_host(parts["scales"][nearest(ends.points, parts["points"], self._bandwidth)[0]])
        modes, scales = to_host(ends.points)[found], scales[found]
        rows = strongest_modes(modes, log_masses[found], self._bandwidth, scales)
        return modes[rows], scales[rows]


def mean_shift(
    X: Any,
    *,
    bandwidth: Any = None,
    seeds: Any = None,
    bin_seeding: bool = False,
    min_bin_freq: int = 1,
    cluster_all: bool = True,
    max_iter: int = 300,
    n_jobs: int | None = None,
    kernel: str = "flat",
    adaptive: bool = False,
    assign: str = "nearest",
    sample_weight: Any = None,
    device: str = "auto",
) -> tuple[Any, Any]:
    """The centres and labels of `MeanShift` on X. A drop-in for `sklearn.cluster.mean_shift`."""
    model = MeanShift(
        bandwidth=bandwidth,
        seeds=seeds,
        bin_seeding=bin_seeding,
        min_bin_freq=min_bin_freq,
        cluster_all=cluster_all,
        n_jobs=n_jobs,
        max_iter=max_iter,
        kernel=kernel,
        adaptive=adaptive,
        assign=assign,
        device=device,
    ).fit(X, sample_weight=sample_weight)
    return model.cluster_centers_, model.labels_


def _with_weight(points: Array, weights: Array) -> tuple[Array, Array]:
    """The points that have weight, and their weights. Counts stay whole, which keeps flat means exact."""
    if not 1e-9 < float(weights.max()) < 1e9:
        weights = weights / weights.max()
    if float(weights.min()) > 0:
        return points, weights
    rows = device_of(points).xp.flatnonzero(weights)
    return points[rows], weights[rows]


def _smallest_gap(points: np.ndarray) -> float:
    """A distance that no two different points are within."""
    gaps = np.diff(np.sort(points, axis=0), axis=0)
    return float(gaps[gaps > 0].min()) if gaps.any() else 1.0


def _own_copies(parts: dict[str, Any], home: Device) -> dict[str, Any]:
    """The landscape's arrays, copied to where the user's data was."""
    arrays = {name: parts[name] for name in ("points", "weights", "scales") if parts[name] is not None}
    return parts | {name: home.asarray(array).copy() for name, array in arrays.items()}
