"""Kernel regression as a scikit-learn estimator."""

import datetime
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, _fit_context
from sklearn.metrics import r2_score
from sklearn.utils._param_validation import Interval, Options, StrOptions
from sklearn.utils.validation import check_is_fitted

from gpufgt._arrays import Array, as_array, like, off_card, to_host
from gpufgt._checks import check_bandwidth, require_finite
from gpufgt._devices import CPU, Device, device_of
from gpufgt._eager import eager
from gpufgt._estimators import check_sample_weight, read_samples
from gpufgt._points import Points, is_dask_table, read_lengths, write_lengths
from gpufgt._stored import public
from gpufgt._workloads import log_workload
from gpufgt.density.mixture import choose_device_for
from gpufgt.regression.bandwidth import select_bandwidth
from gpufgt.regression.fitted import FittedRegression
from gpufgt.transform.tails.small_card import run_within_memory

_SEARCH_PASSES = 50


@public("gpufgt", "_samples _outputs _weights _flat _bandwidth _degree", derived="_fitted")
class KernelRegression(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Nadaraya-Watson and local linear regression with a Gaussian kernel, in near-linear time up to three features.

    Every prediction p is within `rtol * (s + |p - m|)` of the exact one, however far from the data. Here m is the
    output's median, and s the median distance of its other values from m.

    Parameters
    ----------
    bandwidth : float, array of shape (n_features,), dict or "auto", default="auto"
        The kernel's standard deviation. "auto" chooses one for each feature, by the least leave-one-out squared
        error. An axis of times takes a duration.
    degree : {0, 1}, default=0
        0 predicts the kernel-weighted mean (Nadaraya-Watson). 1 fits a plane around each point (local linear),
        whose slope fades to zero along directions in which the nearby samples hardly spread.
    rtol : float, default=1e-6
        Zero gives the exact sums.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where the work runs. Results are the same kind of array as the input, on its device.

    Attributes
    ----------
    bandwidth_ : float or ndarray of shape (n_features,)
    n_features_in_, feature_names_in_ : as in scikit-learn.

    Examples
    --------
    >>> KernelRegression(bandwidth=0.5).fit([[0], [1], [2]], [1, 2, 4]).predict([[0.5], [1000]])
    array([1.52268679, 4.        ])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "bandwidth": [
            StrOptions({"auto"}),
            np.timedelta64,
            datetime.timedelta,
            Mapping,
            Interval(Real, 0, None, closed="neither"),
            "array-like",
        ],
        "degree": [Options(Integral, {0, 1})],
        "rtol": [Interval(Real, 0, None, closed="left")],
        "device": [StrOptions({"auto", "cpu", "cuda"})],
    }

    def __init__(self, bandwidth: Any = "auto", degree: int = 0, *, rtol: float = 1e-6, device: str = "auto") -> None:
        self.bandwidth = bandwidth
        self.degree = degree
        self.rtol = rtol
        self.device = device

    @eager
    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to copies of X (n_samples, n_features) and y (n_samples,) or (n_samples, n_outputs).

        Weights are not negative, and whole ones act as repeated rows.
        """
        self.__dict__.pop("_bandwidth", None)
        with (home := device_of(X)).scope(X, y, sample_weight):
            samples = read_samples(X, self)
            samples = samples._replace(values=samples.values.astype(np.float64, order="C"))
            outputs = _read_outputs(y, len(samples.values), home)
            self._flat, outputs = outputs.ndim == 1, outputs.reshape(len(outputs), -1)
            weights = None if sample_weight is None else check_sample_weight(sample_weight, samples.values)
            if weights is not None and float(weights.min()) == 0:
                rows = home.xp.flatnonzero(weights)
                samples, outputs, weights = samples.take(rows), outputs[rows], weights[rows]
            self._samples, self._outputs, self._weights, self._degree = samples, outputs, weights, int(self.degree)
            self._restore()
            self._bandwidth, self.bandwidth_ = self._choose_bandwidth(X)
        return self

    @eager
    def predict(self, X: Any) -> Any:
        """The regression at each row of X: float64 (n_samples,), or (n_samples, n_outputs) if y had columns."""
        check_is_fitted(self)
        with device_of(X).scope(X):
            targets = read_samples(X, self, self._samples.axes)

            def work(device: Device) -> Any:
                if (fitted := self._fitted.get(device)) is None:
                    data = self._samples, self._outputs, self._weights
                    fitted = self._fitted[device] = FittedRegression(*data, self._bandwidth, self._degree, device)
                predictions = fitted.predict(targets, self.rtol)
                return like(predictions.reshape(-1) if self._flat else predictions, X)

            return self._run(work, X, len(targets.values))

    @eager
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination R^2 of the predictions at X."""
        given = off_card(y, "y"), off_card(self.predict(X), "the predictions")
        return float(r2_score(*given, sample_weight=off_card(sample_weight, "sample_weight")))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_bandwidth")

    def _restore(self) -> None:
        self._fitted: dict[Device, FittedRegression] = {}

    def _run(self, work: Callable[[Device], Any], user_array: Any, targets: int, repeats: int = 1) -> Any:
        """`work` on the best device for so many targets."""
        (count, dimensions), outputs = self._samples.values.shape, self._outputs.shape[1]
        columns = (1 + outputs + self._degree * dimensions) * (1 + self._degree * dimensions)
        device = choose_device_for(
            self.device,
            user_array,
            self._samples.values,
            count * targets,
            lambda: log_workload(count, targets, dimensions, columns, repeats),
        )
        return run_within_memory(work, device, user_array, prepared=self._fitted)

    def _choose_bandwidth(self, X: Any) -> tuple[np.ndarray, Any]:
        """The bandwidth (d,) in the units of the samples, and as the user is shown it."""
        samples: Points = self._samples
        (count, dimensions), axes, given = samples.values.shape, samples.axes, self.bandwidth
        if not isinstance(given, str):
            bandwidth = read_lengths(given, axes, dimensions)
            single = np.isscalar(given) or isinstance(given, datetime.timedelta)
            return bandwidth, given if single else write_lengths(bandwidth, axes)
        points, outputs = samples.to(CPU).around(samples.middle()), to_host(self._outputs)
        weights = np.ones(count) if self._weights is None else to_host(self._weights)

        def work(device: Device) -> np.ndarray:
            return select_bandwidth(points, outputs, weights, self._degree, device, axes.per_second)

        bandwidth = check_bandwidth(self._run(work, X, count, _SEARCH_PASSES), dimensions)
        return bandwidth, write_lengths(bandwidth, axes)


def _read_outputs(y: Any, count: int, home: Device) -> Array:
    """A finite float64 copy of y, (count,) or (count, k), on `home`."""
    if y is None:
        raise ValueError("KernelRegression requires y to be passed, but the target y is None")
    outputs = as_array(y.compute() if is_dask_table(y) else y, "y")
    if outputs.ndim not in (1, 2) or len(outputs) != count or not outputs.size:
        raise ValueError(f"y must have shape ({count},) or ({count}, n_outputs), to match X, not {outputs.shape}")
    outputs = home.asarray(outputs).astype(np.float64)
    try:
        require_finite(outputs, "y")
    except ValueError as error:
        raise ValueError(f"Input y contains NaN or infinity: {error}") from None
    return outputs
