"""What `gaussian_kde` holds: its data, its weights and its kernel, under SciPy's names."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, stats
from scipy.linalg.lapack import dpotrf

from gpufgt._arrays import Array, as_array, namespace, to_host
from gpufgt._checks import require_finite
from gpufgt._devices import device_of
from gpufgt._eager import eager
from gpufgt._points import PLAIN_AXES, Axes, Points, read_lengths
from gpufgt._times import TIME_TYPES
from gpufgt.density.columns import as_dataset, is_plain, read_columns
from gpufgt.density.covariances import covariance, require_full_rank
from gpufgt.density.weights import normalize, shares_for_spread, signed_shares, sum_of_squares

_FAINT_SHARE = 1e-20
_SUM_ROUNDING = 1e-13
_LARGEST_LOG_RATIO = 600.0
_identity: Callable[[Any], Any] = operator.pos  # it pickles, as a lambda would not


class ScipyFit(stats.gaussian_kde):
    """Class-level defaults serve the subclasses that never call `__init__`, as SciPy allows."""

    covariance_factor: Callable[[], Any]
    _template: Any = None
    _axes: Axes = PLAIN_AXES
    # Each of these is a public array and what it stands for, which holds until a caller replaces that array.
    _exact_samples: tuple[Array, Points] | None = None
    _exact_weights: tuple[Array, Array] | None = None
    _log_weights: Array | None = None
    _signed: bool = False
    # The weights as they were last seen, with a copy if a caller holds them, and their sum, which an edit may change.
    _seen: tuple[Array, Array] = (None, None)
    _total: float = 1.0
    dataset: Array
    d: int
    n: int
    _weights: Array  # absent where the weights are equal

    @eager
    def set_bandwidth(self, bw_method: Any = None) -> None:
        """Choose `factor` anew, from the name of a rule, a number, a duration, or a function of this estimate."""
        # A rule takes its shape from the data, unless the caller has filled SciPy's own cache of it.
        if isinstance(bw_method, str) and hasattr(self, "_data_covariance") and not hasattr(self, "_data_cho_cov"):
            self._data_covariance = self._spread()
        if isinstance(bw_method, str) and bw_method in ("auto", "isj"):
            bw_method = self._search_factor(bw_method)
        if isinstance(bw_method, TIME_TYPES):
            bw_method = self._factor_for(bw_method)
        if getattr(bw_method, "shape", None) == () and not np.isscalar(bw_method):
            bw_method = to_host(as_array(bw_method, "bw_method")).item()
        # SciPy stores lambdas here, which do not pickle.
        if np.isscalar(bw_method) and not isinstance(bw_method, str):
            self._bw_method, self.covariance_factor = "use constant", partial(_identity, bw_method)
        elif callable(bw_method):
            self._bw_method, self.covariance_factor = bw_method, partial(bw_method, self)
        else:
            return super().set_bandwidth(bw_method)
        return self._compute_covariance()

    @property
    def weights(self) -> Array:
        """The weights (n,), which sum to one. As in SciPy, editing them on the host changes the estimate."""
        self._follow_weights()
        if not hasattr(self, "_weights") and len(self.__dict__.get("_equal_weights", ())) != self.n:
            with device_of(self.dataset).scope(self._template):
                self._equal_weights = namespace(self.dataset).full(self.n, 1 / self.n)
            self._seen = self._equal_weights, None
        shares, copy = self._seen
        if copy is None and isinstance(shares, np.ndarray):
            self._seen = shares, shares.copy()
        return shares

    @property
    def neff(self) -> np.float64:
        """The effective number of points, 1 / sum(weights ** 2)."""
        if not hasattr(self, "_neff"):
            if self._given_weights is None:
                return np.float64(self.n)
            with device_of(self.dataset).scope(self._template):
                self._neff = np.float64(1 / sum_of_squares(self._shares))
        return self._neff

    @property
    def inv_cov(self) -> np.ndarray:
        """The inverse of `covariance`."""
        return linalg.inv(self.covariance.astype(np.float64))

    @property
    def _samples(self) -> Points:
        """The dataset as rows (n, d), with nothing rounded."""
        if self._exact_samples is not None and self._exact_samples[0] is self.dataset:
            return self._exact_samples[1]
        with device_of(self.dataset).scope(self._template):
            return read_columns(self.dataset, "dataset")._replace(axes=self._axes)

    @property
    def _given_weights(self) -> Array | None:
        """Weights in proportion to `weights`, none of which has underflowed. None if they are equal."""
        self._follow_weights()
        shares, exact = self._shares, self._exact_weights
        return exact[1] if exact is not None and exact[0] is shares else shares

    @property
    def _shares(self) -> Array | None:
        """`weights` for our own use, which need not be watched for edits. None if they are equal."""
        return self.__dict__.get("_weights") if type(self).weights is ScipyFit.weights else self.weights

    def _follow_weights(self) -> None:
        """Take note of weights that a caller has edited or replaced."""
        shares, (seen, copy) = self.__dict__.get("_weights", self.__dict__.get("_equal_weights")), self._seen
        if shares is None or (shares is seen and (copy is None or np.array_equal(shares, copy))):
            return
        with device_of(shares).scope(self._template):
            require_finite(shares, "weights")
            total, self._signed = float(shares.sum()), bool(shares.min() < 0)
        self._total = 1.0 if math.isclose(total, 1, rel_tol=_SUM_ROUNDING) else total
        self._seen = shares, shares.copy() if shares is seen else None
        if shares is seen:
            self._weights, self._exact_weights, self._log_weights = shares, self._seen, None

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._follow_weights()
        return super().__reduce_ex__(protocol)

    def _hold(self, given: Any, samples: Points, weights: Any) -> None:
        self.dataset, self._axes = _read_only(as_dataset(given, samples)), samples.axes
        if not is_plain(samples):
            self._exact_samples = self.dataset, samples
        self.d, self.n = self.dataset.shape
        if weights is not None:
            self._set_weights(weights)
            self._seen = self._weights, None

    def _set_weights(self, weights: Any) -> None:
        weights = as_array(weights, "weights")
        if weights.ndim > 1:
            raise ValueError("`weights` input should be one-dimensional.")
        if weights.size != self.n:
            raise ValueError("`weights` input should be of length n")
        weights = device_of(self.dataset).asarray(weights, np.float64).reshape(self.n)
        least, most = float(weights.min()), float(weights.max())
        if not -math.inf < least <= most < math.inf:
            require_finite(weights, "weights")
        if least == most == 0:
            raise ValueError("weights cannot all be zero")
        if least < 0:
            self._weights, self._signed = signed_shares(weights), True
            return
        self._weights = normalize(weights)
        # The bandwidth rules take whole numbers for repeated rows, so those are kept too.
        may_be_faint = least / most < _FAINT_SHARE * self.n
        if (most > 1 and most.is_integer()) or (
            may_be_faint and ((weights > 0) & (self._weights < _FAINT_SHARE)).any()
        ):
            self._exact_weights = self._weights, weights.copy()

    def _use_covariance(self, matrix: np.ndarray, factor: float) -> None:
        """Make `matrix` the kernel's, in such a way that another factor scales it."""
        self._data_covariance = matrix / factor**2
        self._bw_method, self.covariance_factor = "use constant", partial(_identity, factor)
        self._set_kernel(matrix, factor)

    def _equivalent_factor(self, matrix: np.ndarray) -> float:
        """The factor that would give a kernel of the same volume, or 1 for data that has no volume."""
        try:
            log_ratio = np.linalg.slogdet(matrix)[1] - np.linalg.slogdet(self._spread().astype(np.float64))[1]
        except linalg.LinAlgError:
            return 1.0
        return math.exp(log_ratio / (2 * self.d)) if abs(log_ratio) < _LARGEST_LOG_RATIO else 1.0

    def _compute_covariance(self) -> None:
        factor = self.covariance_factor()
        if not (0 < factor < math.inf):
            raise ValueError(f"`bw_method` must give a positive, finite factor, not {factor!r}")
        self._measure_spread()
        self._set_kernel(self._data_covariance * factor**2, factor)

    def _set_kernel(self, matrix: np.ndarray, factor: float) -> None:
        self.factor, self.covariance = factor, matrix
        self.cho_cov, failed = dpotrf(matrix.astype(np.float64), lower=True, clean=True)
        if failed:
            raise linalg.LinAlgError("the kernel's covariance is not positive definite")
        self.log_det = np.float64(2 * sum(map(math.log, self.cho_cov.diagonal())) + len(matrix) * math.log(2 * math.pi))

    def _measure_spread(self) -> None:
        if not hasattr(self, "_data_covariance"):
            self._data_covariance = self._spread()

    def _spread(self) -> np.ndarray:
        """The data's covariance, under the sizes of the weights."""
        with (device := device_of(self.dataset)).scope(self._template):
            samples, dataset, weights = self._samples, self.dataset, self._given_weights
            if not is_plain(samples):
                dataset = (samples.around(samples.middle()) / device.xp.asarray(samples.axes.per_second)).T
            if weights is not None and (self._signed or weights is not self._shares):
                weights = shares_for_spread(abs(weights) if self._signed else weights)
            matrix = covariance(dataset, weights)
            require_full_rank(matrix, dataset)
        return matrix.astype(np.promote_types(dataset.dtype, np.float64))

    def _factor_for(self, duration: Any) -> float:
        if self.d != 1:
            raise ValueError("a duration as `bw_method` needs one dimension; KernelDensity takes one for each axis")
        seconds = read_lengths(duration, self._axes, 1, "bw_method") / self._axes.per_second
        self._measure_spread()
        return seconds[0] / math.sqrt(self._data_covariance[0, 0])

    def _search_factor(self, rule: str) -> float:
        """The factor by "auto" or "isj"."""
        raise NotImplementedError


def _read_only(array: Array) -> Array:
    """An edit would not reach the work that has been prepared."""
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array
