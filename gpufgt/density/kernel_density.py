"""scikit-learn's `KernelDensity`, and what its users keep asking for."""

import datetime
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neighbors
from sklearn.base import _fit_context
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from gpufgt._arrays import Array, like, namespace, to_host
from gpufgt._checks import check_bandwidth
from gpufgt._devices import CPU, Device, device_of
from gpufgt._eager import eager
from gpufgt._estimators import check_sample_weight, empty_like, read_samples
from gpufgt._lazy import lazy
from gpufgt._plan.costs import Workload
from gpufgt._points import PLAIN_AXES, Axes, Points, read_lengths, write_lengths
from gpufgt._stored import public
from gpufgt._times import NUMBER
from gpufgt._workloads import log_workload
from gpufgt.density.bandwidth import RULES, abramson_scales, select_bandwidth
from gpufgt.density.columns import copy_of
from gpufgt.density.domain import Domain
from gpufgt.density.fitted import FittedDensity
from gpufgt.density.metric_names import is_norm, parse_metric
from gpufgt.density.mixture import choose_device_for, mixture_workload
from gpufgt.density.profiles import PROFILES
from gpufgt.density.spaces import Dissimilarity, Norm
from gpufgt.density.terms import Terms
from gpufgt.density.toolkit import Toolkit
from gpufgt.density.weights import log_other_shares, normalize
from gpufgt.transform.kinds import is_traced
from gpufgt.transform.tails.small_card import run_within_memory

_SEARCH_EVALUATIONS = 25
_LENGTH = [np.timedelta64, datetime.timedelta, Mapping, Interval(Real, 0, None, closed="neither"), "array-like"]


@public(
    "gpufgt",
    "_points _residues _long _axes _weights _log_weights _weighted _scales _template "
    "_kernel _fitted_metric _domain _bandwidth _widths",
    derived="_metric _mixtures tree_",
)
class KernelDensity(Toolkit, neighbors.KernelDensity):
    """Kernel density estimation in near-linear time, with every log-density within `rtol`.

    A drop-in for `sklearn.neighbors.KernelDensity`, with all its kernels and metrics, on the CPU or a GPU.
    It adds the kernel "biweight". The Euclidean and haversine metrics have the fastest sums.
    `algorithm`, `atol`, `breadth_first` and `leaf_size` are checked, and affect no score.

    Parameters
    ----------
    bandwidth : float, array of shape (n_features,), or {"scott", "silverman", "auto", "isj"}, default=1.0
        The Gaussian's standard deviation, or a compact kernel's radius. "scott" and "silverman" ignore
        the data's scale, as in scikit-learn. Additions: an array gives each axis its own, "auto"
        chooses such an array by leave-one-out likelihood, and "isj" by the improved Sheather-Jones rule.
        An axis of times takes a duration, and its density is per second.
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
        "bandwidth": [StrOptions({"scott", "silverman", *RULES}), *_LENGTH],
        "kernel": [StrOptions(set(PROFILES))],
        "adaptive": ["boolean"],
        "bounds": [None, Mapping, "array-like"],
        "period": [None, *_LENGTH],
        "device": [StrOptions({"auto", "cpu", "cuda"})],
    }
    # With `_points`, these make up `_samples`. Only long integers, times and named columns need them.
    _residues: Array = None
    _long: tuple[bool, ...] | None = None
    _axes: Axes = PLAIN_AXES
    _log_weights: Array = None  # beside `_weights`, in a conditional where some of those underflow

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

    @eager
    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to a copy of the samples X (n_samples, n_features), with optional non-negative weights."""
        self._choose_algorithm(self.algorithm, self.metric)
        for stale in ("tree_", "scales_", "_widths", "_log_weights"):
            self.__dict__.pop(stale, None)
        with device_of(X).scope(X):
            self._kernel, self._fitted_metric = self.kernel, (self.metric, deepcopy(self.metric_params))
            samples = self._read(X, None)
            samples = samples._replace(values=copy_of(samples.values, np.float64))
            self._metric = parse_metric(*self._fitted_metric, samples.values.shape[1])
            self._check_options(samples.axes)
            if sample_weight is None:
                self._weights = (xp := namespace(samples.values)).broadcast_to(xp.ones(1), len(samples.values))
            else:
                self._weights = check_sample_weight(sample_weight, samples.values)
            self._weighted, self._template = sample_weight is not None, empty_like(X)
            self._domain = Domain(self.bounds, self.period, samples)
            self._points, self._residues, self._long, self._axes = self._domain.wrap(samples)
            self._mixtures: dict[Any, Any] = {}
            self._scales: Array = None
            self._bandwidth, self.bandwidth_ = self._choose_bandwidth(X)
            self._widths = self._limited_widths(None)
            if self.adaptive:
                self._adapt(X)
        return self

    @lazy
    def tree_(self) -> Any:
        """scikit-learn's tree over the points that have weight. No score comes from it."""
        points, weights = to_host(self._points), normalize(to_host(self._weights))
        kd = self._choose_algorithm(self.algorithm, self.metric) == "kd_tree"
        return (neighbors.KDTree if kd else neighbors.BallTree)(
            points[weights > 0],
            metric=self.metric,
            leaf_size=self.leaf_size,
            sample_weight=weights[weights > 0] if self._weighted else None,
            **(self.metric_params or {}),
        )

    @eager
    def score_samples(self, X: Any) -> Any:
        """The log-density at each row of X: float64 (n_samples,). It is -inf only where the density is 0.

        PyTorch and JAX can differentiate it in X.
        """
        if not is_traced(X):
            return self._evaluate(X, lambda logs: like(logs, X))
        from gpufgt.transform.frameworks.queries import at_queries

        def table(rows: Array, _: None, sloped: bool) -> Array:
            if sloped:
                self._require_volume("a gradient")
            return self._evaluate(rows, lambda logs: logs, gradient=sloped)

        check_is_fitted(self)
        if X.ndim != 2:
            raise ValueError(f"Expected 2D array, got {X.ndim}D array instead")
        return at_queries(table, X, "X", self.n_features_in_)

    @eager
    def score(self, X: Any, y: Any = None) -> float:
        """The total log-likelihood of X."""
        if is_traced(X):
            return self.score_samples(X).sum()
        with device_of(X).scope(X):
            return np.float64(float(self.score_samples(X).sum()))

    @eager
    def gradient(self, X: Any) -> Any:
        """The gradient of the log-density at each row of X: float64 (n_samples, n_features).

        Each component g is within `rtol * (1 / bandwidth + |g|)`. It is 0 where the density is.
        """
        check_is_fitted(self)
        self._require_volume("gradient")
        return self._evaluate(X, lambda table: like(table[:, 1:].copy(), X), gradient=True)

    @eager
    def score_samples_loo(self) -> Any:
        """The log-density at each fitted sample, estimated from all the others: float64 (n_samples,).

        Each value is within `rtol`, however isolated the sample. Bandwidths and scales stay as fitted.
        """
        check_is_fitted(self)

        def work(device: Device) -> Any:
            estimate = self._estimate(device)
            log_rest = log_other_shares(estimate.weights, estimate.log_weights)
            if float(log_rest.min()) == -np.inf:
                raise ValueError("score_samples_loo needs at least two samples with positive weight")
            return like(estimate.log_at_samples(self.rtol, excluding=True) - log_rest, self._template)

        return self._run(work, self._template, len(self._points))

    @eager
    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draw (n_samples, n_features) points, for the Gaussian, tophat and biweight kernels.

        With the Euclidean metric, a seed gives the same draws as in scikit-learn. They are then folded into the
        bounds and periods. Times come back as times, and integers that pass 2**53 as integers.
        """
        from gpufgt.density.draws import draw_steps, write_draws

        check_is_fitted(self)
        if self._kernel not in ("gaussian", "tophat", "biweight"):
            raise NotImplementedError(f"sample needs the gaussian, tophat or biweight kernel, not {self._kernel!r}")
        random = check_random_state(random_state)
        uniform = random.uniform(0, 1, size=n_samples)
        home = device_of(self._points)
        with home.scope(self._template):
            if self._weighted:
                totals = np.cumsum(normalize(to_host(self._weights)))
                rows = home.asarray(np.searchsorted(totals, uniform * totals[-1]))
            else:
                rows = home.asarray((uniform * len(self._points)).astype(np.int64))
            scales = np.ones(n_samples) if self._scales is None else to_host(self._scales[rows])
            widths = self._metric.widths(self._bandwidth) * scales[:, None]
            centres = self._samples.take(rows).to(CPU)
            steps = draw_steps(random, PROFILES[self._kernel], self._metric, centres.values, widths, self._points)
            return write_draws(centres, steps, self._template, self._domain)

    @eager
    def marginal(self, axes: Any) -> Self:
        """The fitted density of the given axes alone, by position or name, with their bounds and periods."""
        from gpufgt.density.sliced_model import sliced_model
        from gpufgt.density.slices import marginal

        return sliced_model(self, marginal, axes)

    @eager
    def conditional(self, values: Any) -> Self:
        """The fitted density of the other axes, where those in the dict `values` have the values given."""
        from gpufgt.density.sliced_model import sliced_model
        from gpufgt.density.slices import conditional

        return sliced_model(self, conditional, values)

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        # Reading the signature anew for each fit takes longer than a small estimate.
        return super()._get_param_names()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_widths")

    def _restore(self) -> None:
        if self.__sklearn_is_fitted__():
            self._metric, self._mixtures = parse_metric(*self._fitted_metric, self._points.shape[1]), {}

    @property
    def _samples(self) -> Points:
        return Points(self._points, self._residues, self._long, self._axes)

    def _terms(self) -> Terms:
        check_is_fitted(self)
        return self._fitted_terms()

    def _fitted_terms(self) -> Terms:
        kernels = self._scales, self._widths, self._kernel, self._metric, self._domain
        return Terms(self._samples, self._weights if self._weighted else None, *kernels, self._log_weights)

    def _kept(self) -> dict[Any, Any]:
        check_is_fitted(self)
        return self._mixtures

    def _density(self, points: Points) -> Array:
        def work(device: Device) -> Array:
            return device.xp.exp(self._estimate(device).log(points, self.rtol))

        return self._run(work, self._template, len(points.values))

    def _read(self, X: Any, axes: Axes | None) -> Points:
        points = read_samples(X, self, axes)
        # The other metrics depend on the sizes of the coordinates, which rounding to float64 hardly changes.
        name = self._fitted_metric[0]
        return points if is_norm(name) or name == "hamming" else points._replace(residues=None, long=None)

    def _check_options(self, axes: Axes) -> None:
        one_bandwidth = self.bandwidth not in RULES if isinstance(self.bandwidth, str) else np.isscalar(self.bandwidth)
        if not self._metric.keeps_axes and not (one_bandwidth and self.bounds is None and self.period is None):
            raise ValueError(
                f'"auto", "isj", an array of bandwidths, bounds and period treat each axis by itself, which this '
                f"{self.metric} metric does not; use a Euclidean or other Minkowski metric, with no zero in w"
            )
        if axes.kinds and not (self._metric.keeps_axes and (self._metric.units == 1).all()):
            raise TypeError(
                f"X holds times, which this {self.metric} metric cannot measure; use a Euclidean or other Minkowski "
                "metric without w, and give each axis its own bandwidth"
            )
        if self.adaptive:
            self._require_volume("adaptive")

    def _require_volume(self, subject: str) -> None:
        if isinstance(self._metric.space, Dissimilarity):
            raise ValueError(f"{subject} needs a Euclidean, Minkowski, Mahalanobis or haversine metric")

    def _run(self, work: Callable[[Device], Any], user_array: Any, targets: int, repeats: int = 1) -> Any:
        """`work` on the best device for so many targets."""
        count, dimensions = self._points.shape

        def price() -> Workload:
            if repeats > 1:
                return log_workload(count, targets, dimensions, repeats=repeats)
            return mixture_workload(self._kernel, self._metric.space, count, targets, dimensions)

        device = choose_device_for(self.device, user_array, self._points, count * targets, price)
        if isinstance(self._metric.space, Dissimilarity):
            device = CPU
        return run_within_memory(work, device, user_array, prepared=self._mixtures)

    def _estimate(self, device: Device) -> FittedDensity:
        if (estimate := self._mixtures.get(device)) is None:
            estimate = self._mixtures[device] = FittedDensity(self._fitted_terms(), device)
        return estimate

    def _evaluate(self, X: Any, finish: Callable[[Array], Any], gradient: bool = False) -> Any:
        check_is_fitted(self)
        with device_of(X).scope(X):
            targets = self._read(X, self._axes)

            def work(device: Device) -> Any:
                return finish(self._estimate(device).log(targets, self.rtol, gradient=gradient))

            return self._run(work, X, len(targets.values))

    def _choose_bandwidth(self, X: Any) -> tuple[np.ndarray, Any]:
        """The bandwidth (d,) in the units of `_points`, and as the user is shown it."""
        (count, dimensions), axes, given = self._points.shape, self._axes, self.bandwidth
        if not isinstance(given, str):
            bandwidth = read_lengths(given, axes, dimensions)
            if np.isscalar(given) or isinstance(given, datetime.timedelta):
                return bandwidth, given
        elif given in RULES:
            bandwidth = self._search_bandwidth(X)
        else:
            factor = (count if given == "scott" else count * (dimensions + 2) / 4) ** (-1 / (dimensions + 4))
            if not axes.kinds:
                return np.full(dimensions, factor), factor
            # Times have no unit of their own, so the rule takes their standard deviation for one.
            deviations = to_host(self._samples.around(self._samples.middle()).std(axis=0))
            bandwidth = factor * np.where(np.equal(axes.kinds, NUMBER) | (deviations == 0), axes.per_second, deviations)
        return check_bandwidth(bandwidth, dimensions), write_lengths(bandwidth, axes)

    def _search_bandwidth(self, X: Any) -> np.ndarray:
        """The bandwidth at which this kernel spreads along each axis as far as the best Gaussian."""
        origin, space = self._samples.middle(), self._metric.space
        assert isinstance(space, Norm)
        points = self._samples.to(CPU).around(origin) if self._long else to_host(self._points)
        weights, domain = to_host(self._weights) if self._weighted else None, self._domain.around(origin)

        def work(device: Device) -> np.ndarray:
            return select_bandwidth(points, weights, domain, device, self._axes.per_second, rule=self.bandwidth)

        deviations = work(CPU) if self.bandwidth == "isj" else self._run(work, X, len(points), _SEARCH_EVALUATIONS)
        return deviations / (space.deviation(PROFILES[self._kernel], len(origin)) * self._metric.units)

    def _limited_widths(self, widest_scale: float | None) -> np.ndarray:
        widths = self._metric.widths(self._bandwidth)
        if (self._metric.units != 1).any():
            check_bandwidth(widths, len(widths), "the bandwidth, as scaled by metric_params,")
        return self._domain.limit_bandwidth(widths, self._kernel, widest_scale, self._metric.space)

    def _adapt(self, X: Any) -> None:
        def work(device: Device) -> Array:
            pilot = self._estimate(device)
            # An error in a scale is multiplied by the squared distance, so the pilot gets more digits, but no more
            # than those down to which logs take near-linear time.
            rtol = max(self.rtol / 100, min(self.rtol, 1e-11))
            return abramson_scales(pilot.log_at_samples(rtol, excluding=False), pilot.weights, device)

        self._scales = device_of(self._points).asarray(self._run(work, X, len(self._points)))
        self._mixtures.clear()
        self._widths = self._limited_widths(float(self._scales.max()))
        self.scales_ = like(self._scales.copy(), X)
