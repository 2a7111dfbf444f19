"""scikit-learn's `KernelDensity`, and what its users keep asking for."""

from functools import cache
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammainc
from sklearn import neighbors
from sklearn.base import _fit_context
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from gpufgt._arrays import Array, like, namespace, to_host
from gpufgt._checks import check_bandwidth
from gpufgt._devices import Device, choose_device, device_of
from gpufgt._estimators import check_sample_weight, check_samples, empty_like
from gpufgt._lazy import lazy
from gpufgt.density.bandwidth import abramson_scales, equivalent_radius, select_bandwidth
from gpufgt.density.domain import Domain
from gpufgt.density.mixture import KERNELS, DeviceCache, Mixture, cpu_seconds, normalize, other_weights

_EUCLIDEAN = ("euclidean", "l2", "minkowski", "p")
_SEARCH_EVALUATIONS = 25


class KernelDensity(neighbors.KernelDensity):
    """Kernel density estimation in near-linear time, with every log-density within `rtol`.

    A drop-in for `sklearn.neighbors.KernelDensity`. The Gaussian, tophat and Epanechnikov kernels with the
    Euclidean metric run on the CPU or a GPU, and take all the additions below. Other kernels and metrics
    go to scikit-learn's tree, which alone uses `algorithm`, `atol`, `breadth_first` and `leaf_size`.

    Parameters
    ----------
    bandwidth : float, array of shape (n_features,), or {"scott", "silverman", "auto"}, default=1.0
        The Gaussian's standard deviation, or a compact kernel's radius. "scott" and "silverman" ignore
        the data's scale, as in scikit-learn. Additions: an array gives each axis its own, and "auto"
        chooses such an array by leave-one-out likelihood.
    rtol : float, default=1e-6
        The largest error of a log-density, however far in the tail. Zero gives the exact sum.
    adaptive : bool, default=False
        Addition. Widen each point's kernel where the data is sparse, by Abramson's rule.
    bounds : list of (low, high), default=None
        Addition. Reflect the density at these limits. None marks a free side or axis.
    period : float or list of float, default=None
        Addition. Wrap the density around with these periods. None marks a free axis.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Addition. Where the work runs. Results are the same kind of array as the input, on its device.

    Attributes
    ----------
    bandwidth_ : float or ndarray of shape (n_features,)
    scales_ : array of shape (n_samples,)
        With `adaptive=True`, the factor by which each point's bandwidth is multiplied.
    tree_ : scikit-learn's tree over the data, built when first asked for.
    n_features_in_, feature_names_in_ : as in scikit-learn.

    Examples
    --------
    >>> KernelDensity(bandwidth=0.5).fit([[0, 1], [1, 1], [2, 1]]).score_samples([[1, 1]])
    array([-1.31065023])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **neighbors.KernelDensity._parameter_constraints,
        "bandwidth": [
            Interval(Real, 0, None, closed="neither"),
            StrOptions({"scott", "silverman", "auto"}),
            "array-like",
        ],
        "adaptive": ["boolean"],
        "bounds": [None, "array-like"],
        "period": [None, Interval(Real, 0, None, closed="neither"), "array-like"],
        "device": [StrOptions({"auto", "cpu", "cuda"})],
    }

    def __init__(
        self,
        *,
        bandwidth: Any = 1.0,
        algorithm: str = "auto",
        kernel: str = "gaussian",
        metric: str = "euclidean",
        atol: float = 0,
        rtol: float = 1e-6,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
        adaptive: bool = False,
        bounds: Any = None,
        period: Any = None,
        device: str = "auto",
    ) -> None:
        super().__init__(
            bandwidth=bandwidth,
            algorithm=algorithm,
            kernel=kernel,
            metric=metric,
            atol=atol,
            rtol=rtol,
            breadth_first=breadth_first,
            leaf_size=leaf_size,
            metric_params=metric_params,
        )
        self.adaptive = adaptive
        self.bounds = bounds
        self.period = period
        self.device = device

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to a copy of the samples X (n_samples, n_features), with optional non-negative weights."""
        self._choose_algorithm(self.algorithm, self.metric)
        self._kernel = self.kernel
        self._native = (
            self.kernel in KERNELS and self.metric in _EUCLIDEAN and self.metric_params in (None, {}, {"p": 2})
        )
        plain_bandwidth = np.isscalar(self.bandwidth) and self.bandwidth != "auto"
        if not plain_bandwidth or self.adaptive or self.bounds is not None or self.period is not None:
            self._require_native('bandwidth="auto", an array of bandwidths, adaptive, bounds and period need')
        for stale in ("tree_", "scales_", "_widths"):
            self.__dict__.pop(stale, None)
        with device_of(X).scope(X):
            samples = check_samples(X, self)
            self._weights = normalize(check_sample_weight(sample_weight, samples))
            self._weighted, self._template = sample_weight is not None, empty_like(X)
            points = samples.astype(np.float64, order="C")
            self._domain = Domain(self.bounds, self.period, points)
            self._points = self._domain.fold(points) if self._domain.periodic.any() else points
            self.bandwidth_ = self._choose_bandwidth(X)
            self._bandwidth = check_bandwidth(self.bandwidth_, points.shape[1])
            self._mixtures, self._scales = DeviceCache(), None
            self._widths = self._domain.limit_bandwidth(self._bandwidth, self.kernel, None)
            if self.adaptive:
                self._adapt(X)
        if not self._native:
            _ = self.tree_
        return self

    @lazy
    def tree_(self) -> Any:
        """scikit-learn's tree over the points that have weight."""
        points, weights = to_host(self._points), to_host(self._weights)
        kd = self._choose_algorithm(self.algorithm, self.metric) == "kd_tree"
        return (neighbors.KDTree if kd else neighbors.BallTree)(
            points[weights > 0],
            metric=self.metric,
            leaf_size=self.leaf_size,
            sample_weight=weights[weights > 0] if self._weighted else None,
            **(self.metric_params or {}),
        )

    def score_samples(self, X: Any) -> Any:
        """The log-density at each row of X: float64 (n_samples,). It is -inf only where the density is 0."""
        check_is_fitted(self)
        with device_of(X).scope(X):
            targets = check_samples(X, self, reset=False)
            if self._native:
                return self._evaluate(targets, X, gradient=False)
            return like(super().score_samples(X if hasattr(X, "columns") else to_host(targets)), X)

    def score(self, X: Any, y: Any = None) -> float:
        """The total log-likelihood of X."""
        return np.float64(float(self.score_samples(X).sum()))

    def gradient(self, X: Any) -> Any:
        """The gradient of the log-density at each row of X: float64 (n_samples, n_features).

        Each component g is within `rtol * (1 / bandwidth + |g|)`. It is 0 where the density is.
        """
        check_is_fitted(self)
        self._require_native("gradient needs")
        with device_of(X).scope(X):
            return self._evaluate(check_samples(X, self, reset=False), X, gradient=True)

    def score_samples_loo(self) -> Any:
        """The log-density at each fitted sample, estimated from all the others: float64 (n_samples,).

        Each value is within `rtol`, however isolated the sample. Bandwidths and scales stay as fitted.
        """
        check_is_fitted(self)
        self._require_native("score_samples_loo needs")
        device = self._device_for(self._template, len(self._points))
        with device.scope(self._template):
            mixture, rest = self._mixture(device), other_weights(device.asarray(self._weights))
            if float(rest.min()) == 0:
                raise ValueError("score_samples_loo needs at least two samples with positive weight")
            own = device.xp.arange(len(rest))
            logs = self._domain.log_density(mixture, mixture.points, self.rtol, exclude=own)
            return like(logs - device.xp.log(rest), self._template)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draw (n_samples, n_features) points, for the Gaussian and tophat kernels.

        A seed gives the same draws as in scikit-learn. They are then folded into the bounds and periods.
        """
        check_is_fitted(self)
        if self._kernel not in ("gaussian", "tophat"):
            raise NotImplementedError(f"sample needs the gaussian or tophat kernel, not {self._kernel!r}")
        random = check_random_state(random_state)
        uniform = random.uniform(0, 1, size=n_samples)
        steps = random.normal(size=(n_samples, self.n_features_in_))
        if self._kernel == "tophat":
            # The chi-squared distribution function makes the radius uniform in volume.
            squares, half = (steps**2).sum(axis=1, keepdims=True), self.n_features_in_ / 2
            steps *= gammainc(half, squares / 2) ** (0.5 / half) / np.sqrt(squares)
        xp = namespace(self._points)
        with device_of(self._points).scope(self._template):
            if self._weighted:
                totals = np.cumsum(to_host(self._weights))
                rows = xp.asarray(np.searchsorted(totals, uniform * totals[-1]))
            else:
                rows = xp.asarray((uniform * len(self._points)).astype(np.int64))
            offsets = xp.asarray(steps * self._bandwidth)
            if self._scales is not None:
                offsets *= self._scales[rows][:, None]
            return like(self._domain.fold(self._points[rows] + offsets, reflect=True), self._template)

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        # Reading the signature anew for each fit takes longer than a small estimate.
        return super()._get_param_names()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_widths")

    def _require_native(self, subject: str) -> None:
        if not self._native:
            raise ValueError(f"{subject} the Euclidean metric and one of the kernels {KERNELS}")

    def _device_for(self, user_array: Any, targets: int) -> Device:
        seconds = cpu_seconds(len(self._points), targets, self.n_features_in_)
        return choose_device(self.device, user_array, self._points, cpu_seconds=seconds)

    def _mixture(self, device: Device) -> Mixture:
        if device not in self._mixtures:
            self._mixtures[device] = Mixture(
                self._points, self._weights, self._widths, device, self._kernel, self._scales
            )
        return self._mixtures[device]

    def _evaluate(self, targets: Array, X: Any, gradient: bool) -> Any:
        device = self._device_for(X, len(targets))
        with device.scope(X):
            targets = device.asarray(targets, np.float64)
            result = self._domain.log_density(self._mixture(device), targets, self.rtol, gradient=gradient)
            return like(result[:, 1:].copy() if gradient else result, X)

    def _choose_bandwidth(self, X: Any) -> Any:
        count, dimensions = self._points.shape
        if not isinstance(self.bandwidth, str):
            return self.bandwidth if np.isscalar(self.bandwidth) else check_bandwidth(self.bandwidth, dimensions)
        if self.bandwidth != "auto":
            return (count if self.bandwidth == "scott" else count * (dimensions + 2) / 4) ** (-1 / (dimensions + 4))
        device = self._device_for(X, _SEARCH_EVALUATIONS * count)
        with device.scope(X):
            deviations = select_bandwidth(self._points, self._weights, self._domain, device)
        return deviations * equivalent_radius(self.kernel, dimensions)

    def _adapt(self, X: Any) -> None:
        device = self._device_for(X, len(self._points))
        with device.scope(X):
            pilot = self._mixture(device)
            # An error in a scale is multiplied by the squared distance, so the pilot gets more digits.
            logs = self._domain.log_density(pilot, pilot.points, self.rtol / 100)
            self._scales = device_of(self._points).asarray(abramson_scales(logs, pilot.heights, device))
        self._mixtures.clear()
        self._widths = self._domain.limit_bandwidth(self._bandwidth, self.kernel, float(self._scales.max()))
        self.scales_ = like(self._scales.copy(), X)
