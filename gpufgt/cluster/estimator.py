"""scikit-learn's `MeanShift`, with smooth kernels, weights, adaptive bandwidths and basins."""

import datetime
import math
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import cluster
from sklearn.base import _fit_context
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from gpufgt._arrays import Array, as_array, card_of, like, to_host
from gpufgt._devices import CPU, Device, choose_device, device_of
from gpufgt._eager import eager
from gpufgt._estimators import check_sample_weight, read_samples
from gpufgt._origins import GAUSSIAN_REACH
from gpufgt._points import PLAIN_AXES, Axes, Points, read_lengths, write_lengths
from gpufgt._stored import public
from gpufgt._workloads import log_workload
from gpufgt.cluster.bandwidth import as_duration, estimate_radius
from gpufgt.cluster.centers import nearest, strongest_modes
from gpufgt.cluster.climb import Ends, climb
from gpufgt.cluster.landscape import Landscape
from gpufgt.cluster.long_integers import Packing, nearest_exactly, packing_for
from gpufgt.cluster.peaks import settle
from gpufgt.cluster.seeds import bin_seeds, for_user, merge_duplicates
from gpufgt.cluster.thinning import thin_out
from gpufgt.transform.tails.small_card import run_within_memory

_BANDWIDTH_SAMPLES = 50_000
_TYPICAL_STEPS = 20
_HEAVIEST_WEIGHT = 1e298  # so that sums of weights do not overflow


@public("gpufgt", "_axes _bandwidth _packing _centers _parts", derived="_landscapes")
class MeanShift(cluster.MeanShift):
    """Clustering by the modes of a kernel density estimate, on the CPU or a GPU.

    A drop-in for `sklearn.cluster.MeanShift`: with the default, flat kernel it finds the same centres
    and labels. `n_jobs` is ignored; see `set_num_threads`. These parameters are additions or extended:

    Parameters
    ----------
    bandwidth : float or array of shape (n_features,), default=None
        The kernel's radius, or the Gaussian's standard deviation. None takes `estimate_bandwidth` of at
        most 50,000 samples, converted so that every kernel smooths alike. Times take durations.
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
        Times for times, and integers for integers beyond 2**53.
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
        "bandwidth": [
            np.timedelta64,
            datetime.timedelta,
            Interval(Real, 0, None, closed="neither"),
            "array-like",
            None,
        ],
        "kernel": [StrOptions({"flat", "gaussian", "epanechnikov"})],
        "adaptive": ["boolean"],
        "assign": [StrOptions({"nearest", "basin"})],
        "device": [StrOptions({"auto", "cpu", "cuda"})],
    }

    _axes: Axes = PLAIN_AXES
    _packing: Packing | None = None
    _centers: Points | None = None
    """Where `cluster_centers_` are not floats, and so have been rounded."""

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

    @eager
    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the samples X (n_samples, n_features), with optional non-negative weights."""
        with device_of(X).scope(X):
            samples = read_samples(X, self)
            weights = check_sample_weight(sample_weight, samples.values)
            count, dimensions = samples.values.shape
            workload = log_workload(count, count, dimensions, repeats=_TYPICAL_STEPS)
            device = choose_device(self.device, X, workload=workload)
            self._axes = samples.axes
            binned = self._choose_bandwidth(samples, weights, device) and self.bin_seeding
            self._packing = packing_for(samples, self._bandwidth) if samples.long else None
            run_within_memory(partial(self._fit, X, samples, weights, binned), device, X)
        return self

    @eager
    def predict(self, X: Any) -> Any:
        """The cluster of each row of X, by `assign`. As in scikit-learn, no row is left out as an orphan."""
        check_is_fitted(self, "cluster_centers_")
        with device_of(X).scope(X):
            samples = read_samples(X, self, self._axes)
            # The model follows X to its card: after unpickling it lies on whichever was current.
            device = choose_device(self.device, self.cluster_centers_ if card_of(X) is None else X)
            return run_within_memory(partial(self._predict, X, samples), device, X, prepared=self._landscapes)

    def _fit(self, X: Any, samples: Points, weights: Array, binned: bool, device: Device) -> None:
        points = device.asarray(self._packing.pack(samples) if self._packing else samples.values, np.float64)
        sources, weights = _with_weight(points, device.asarray(weights))
        parts = self._describe_landscape(sources, weights, device)
        landscape = Landscape(device=device, **parts)

        seeds = self._choose_seeds(landscape, sources, binned)
        labels_too = self.assign == "basin" and seeds is points
        taken = 0
        if self.kernel != "flat" and not labels_too:
            seeds, taken = thin_out(landscape, seeds, self.max_iter)
        ends = self._climb(landscape, seeds, taken)
        modes, reaches = self._find_centers(ends, parts)
        centers = self._unpack(modes.astype(np.float32 if samples.values.dtype == np.float32 else np.float64))
        self.n_iter_ = taken + ends.iterations

        if self.assign == "basin" and not labels_too:
            ends = self._climb(landscape, points)
        placed = samples if samples.long else Points(points)
        labels, distances = nearest_exactly(
            self._unpack(ends.points) if self.assign == "basin" else placed, centers, self._bandwidth, device
        )
        if not self.cluster_all:
            labels = device.xp.where(distances <= device.asarray(reaches)[labels], labels, -1)
        self._parts = None
        self._restore()
        if self.assign == "basin":
            labels, self._parts = labels[ends.of_seed], _own_copies(parts, device_of(X))
        self._centers = centers if samples.long or self._axes.kinds else None
        self.cluster_centers_ = like(for_user(centers) if self._centers else centers.values, X)
        self.labels_ = like(labels, X)

    def _restore(self) -> None:
        if "_parts" in vars(self):
            self._landscapes: dict[Device, Landscape] = {}

    def _predict(self, X: Any, samples: Points, device: Device) -> Any:
        centers = self._centers or Points(as_array(self.cluster_centers_, "cluster_centers_"))
        if self._parts is None:
            return like(nearest_exactly(samples, centers, self._bandwidth, device)[0], X)
        if device not in self._landscapes:
            self._landscapes[device] = Landscape(device=device, **self._parts)
        ends = self._climb(self._landscapes[device], self._pack(samples, self._parts["points"], device))
        labels = nearest_exactly(self._unpack(ends.points), centers, self._bandwidth, device)[0][ends.of_seed]
        if self._packing:  # Points with an empty window stay where they are, which packing may have changed.
            stayed = ends.log_masses[ends.of_seed] == -np.inf
            labels = device.xp.where(stayed, nearest_exactly(samples, centers, self._bandwidth, device)[0], labels)
        return like(labels, X)

    def _pack(self, starts: Points, sources: Array, device: Device) -> Array:
        """Where paths from `starts` begin, in the coordinates of `sources`."""
        if self._packing is None:
            return device.asarray(starts.values, np.float64)
        packed = device.asarray(self._packing.pack(starts))
        if self.kernel != "gaussian" or self._packing.gap == math.inf:
            return packed
        # From across a gap, the first step leads to the nearest sample, which closing the gap could change.
        rows, distances = nearest_exactly(starts, self._unpack(sources), self._bandwidth, device)
        return device.xp.where(distances[:, None] > self._packing.gap / 4, device.asarray(sources)[rows], packed)

    def _unpack(self, packed: Array) -> Points:
        return (self._packing.unpack(to_host(packed)) if self._packing else Points(packed))._replace(axes=self._axes)

    def _choose_bandwidth(self, samples: Points, weights: Array, device: Device) -> bool:
        """Set the bandwidth, and say whether it is more than a stand-in for zero."""
        dimensions, timed = samples.values.shape[1], self._axes.kinds is not None
        if self.bandwidth is not None:
            self._bandwidth = read_lengths(self.bandwidth, self._axes, dimensions)
            is_scalar = np.isscalar(self.bandwidth) or isinstance(self.bandwidth, datetime.timedelta)
            self.bandwidth_: Any = self.bandwidth if is_scalar else write_lengths(self._bandwidth, self._axes)
            return True
        if not float(weights.min()) > 0:
            rows = device_of(weights).xp.flatnonzero(weights)
            samples, weights = samples.take(rows), weights[rows]
        subset = _BANDWIDTH_SAMPLES if len(weights) > _BANDWIDTH_SAMPLES else None
        estimate = estimate_radius(samples, weights, device.name, n_samples=subset)
        radius = estimate or _smallest_gap(samples.to(CPU)) / 4
        # The densities that the three kernels climb then have the same variance.
        variances = {"flat": dimensions + 4, "epanechnikov": dimensions + 6, "gaussian": 1}
        width = radius * math.sqrt(variances[self.kernel] / variances["flat"])
        self._bandwidth, self.bandwidth_ = (
            np.full(dimensions, width),
            as_duration(width, self._axes) if timed else width,
        )
        return bool(estimate > 0)

    def _describe_landscape(self, points: Array, weights: Array, device: Device) -> dict[str, Any]:
        """The arguments of `Landscape`, which unlike it can be pickled and moved to another device."""
        if self.kernel != "gaussian":
            points, weights, _ = merge_duplicates(points, weights)
        scales = None
        if self.adaptive:
            from gpufgt.density.bandwidth import abramson_scales
            from gpufgt.density.mixture import Mixture

            pilot_kernel = "gaussian" if self.kernel == "gaussian" else "epanechnikov"
            pilot = Mixture(points, weights, self._bandwidth, device, pilot_kernel)
            scales = abramson_scales(pilot.log(points, 1e-6), weights, device)
            reach = float(scales.max()) * (GAUSSIAN_REACH if self.kernel == "gaussian" else 2)
            if self._packing and reach > self._packing.gap:
                raise ValueError(
                    "X spans too many bandwidths for adaptive kernels this wide; "
                    "fit its far-flung parts one by one, or raise the bandwidth"
                )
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
            with device_of(self.seeds).scope(self.seeds):
                given = read_samples(self.seeds, None, self._axes, name="seeds")
            if given.values.shape[1] != points.shape[1]:
                raise ValueError(f"seeds has {given.values.shape[1]} features, but X has {points.shape[1]}")
            return self._pack(given, points, device)
        if not binned:
            return points
        seeds, members = bin_seeds(points, self._bandwidth, self.min_bin_freq)
        if not len(seeds):
            raise ValueError(f"No bin holds min_bin_freq={self.min_bin_freq} points; lower it or raise the bandwidth.")
        if self.kernel == "gaussian" or seeds is points:
            return seeds
        # From five dimensions up, a bin's centre can be over a bandwidth away from all of its points.
        return device.xp.where(landscape.windows(seeds).table[:, :1] > 0, seeds, points[members])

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


@eager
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
    if float(weights.max()) > _HEAVIEST_WEIGHT:
        weights = weights * 2.0**-32
    if float(weights.min()) > 0:
        return points, weights
    rows = device_of(points).xp.flatnonzero(weights)
    return points[rows], weights[rows]


def _smallest_gap(points: Points) -> float:
    """A distance that no two different points are within."""
    gaps = np.diff(np.sort(points.around(points.middle()), axis=0), axis=0)
    gap = float(gaps[gaps > 0].min()) if gaps.any() else 1.0
    return min(gap, 1.0) if points.long else gap  # far from the middle, rounding could have hidden a gap


def _own_copies(parts: dict[str, Any], home: Device) -> dict[str, Any]:
    """The landscape's arrays, copied to where the user's data was."""
    arrays = {name: parts[name] for name in ("points", "weights", "scales") if parts[name] is not None}
    with home.scope():
        return parts | {name: home.asarray(array).copy() for name, array in arrays.items()}
