"""SciPy's `gaussian_kde`. The wording of its error messages is kept, because callers match on it."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, stats

from gpufgt._arrays import Array, as_array, like, namespace, to_host
from gpufgt._checks import require_finite
from gpufgt._devices import Device, choose_device, device_of
from gpufgt.density.boxes import box_mass
from gpufgt.density.mixture import DeviceCache, cpu_seconds, normalize
from gpufgt.density.whitening import WhitenedMixture, covariance, require_full_rank
from gpufgt.transform.logarithm import check_rtol

_TOO_FEW_POINTS = (
    "Number of dimensions is greater than number of samples. This results in a singular data covariance "
    "matrix, which cannot be treated using the algorithms implemented in `gaussian_kde`. Note that "
    "`gaussian_kde` interprets each *column* of `dataset` to be a point; consider transposing the input to "
    "`dataset`."
)
_SINGULAR = (
    "The data appears to lie in a lower-dimensional subspace of the space in which it is expressed. This has "
    "resulted in a singular data covariance matrix, which cannot be treated using the algorithms implemented "
    "in `gaussian_kde`. Consider performing principal component analysis / dimensionality reduction and "
    "using `gaussian_kde` with the transformed data. Or use `gpufgt.KernelDensity`, which takes such data."
)


class gaussian_kde(stats.gaussian_kde):
    """Gaussian kernel density estimation in near-linear time, with every density within `rtol` of itself.

    A drop-in for `scipy.stats.gaussian_kde`, with all its methods and attributes. The kernel's covariance
    is the data's times `factor ** 2`.

    Parameters
    ----------
    dataset : array of shape (n,) or (d, n)
        The points, one in each column. They are copied, and stay on their device.
    bw_method : "scott", "silverman", float or callable, optional
        How `factor` is found.
    weights : array of shape (n,), optional
        Non-negative weights.
    rtol : float, default=1e-6
        Addition. The largest error of a log-density, however far in the tail. Zero gives the exact sum.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Addition. Where the work runs. Results are the same kind of array as the input, on its device.

    Examples
    --------
    >>> gaussian_kde([0, 1, 2.0]).logpdf(100)
    array([-7453.76027431])
    """

    # Class-level defaults serve the subclasses that never call `__init__`, as SciPy allows.
    rtol: float = 1e-6
    device: str = "auto"
    _template: Any = None
    dataset: Array
    d: int
    n: int
    _weights: Array

    def __init__(
        self, dataset: Any, bw_method: Any = None, weights: Any = None, *, rtol: float = 1e-6, device: str = "auto"
    ) -> None:
        choose_device(device, dataset)
        self.rtol, self.device = check_rtol(rtol), device
        with device_of(dataset).scope(dataset):
            self._template = like(np.empty(0), dataset)
            self.dataset = _columns(dataset, "dataset").copy()
            if not self.dataset.size > 1:
                raise ValueError("`dataset` input should have multiple elements.")
            if isinstance(self.dataset, np.ndarray):
                self.dataset.flags.writeable = False  # an edit would not reach the prepared expansions
            self.d, self.n = self.dataset.shape
            if weights is not None:
                self._weights = self._check_weights(weights)
            if self.d > self.n:
                raise ValueError(_TOO_FEW_POINTS)
            try:
                self.set_bandwidth(bw_method)
            except linalg.LinAlgError as error:
                raise linalg.LinAlgError(_SINGULAR) from error

    def evaluate(self, points: Any) -> Any:
        """The density at points (d, m), or at one point (d,): (m,)."""
        return self._at(points, log=False)

    __call__ = evaluate

    def logpdf(self, x: Any) -> Any:
        """The log-density at points (d, m), or at one point (d,): (m,). It stays finite in the tails."""
        return self._at(x, log=True)

    def set_bandwidth(self, bw_method: Any = None) -> None:
        """Choose `factor` anew, from "scott", "silverman", a number, or a function of this estimate."""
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

    def integrate_gaussian(self, mean: Any, cov: Any) -> np.float64:
        """The integral of the density times a Gaussian with this mean and covariance."""
        mean = np.atleast_1d(np.squeeze(to_host(as_array(mean, "mean"))))
        cov = np.atleast_2d(to_host(as_array(cov, "cov")))
        if mean.shape != (self.d,):
            raise ValueError(f"mean does not have dimension {self.d}")
        if cov.shape != (self.d, self.d):
            raise ValueError(f"covariance does not have dimension {self.d}")
        return self._integrate_mixture(mean[:, None], np.ones(1), cov)

    def integrate_kde(self, other: stats.gaussian_kde) -> np.float64:
        """The integral of the product of two estimates, within `rtol`, in near-linear time."""
        if other.d != self.d:
            raise ValueError("KDEs are not the same dimensionality")
        return self._integrate_mixture(other.dataset, other.weights, other.covariance)

    def integrate_box_1d(self, low: Any, high: Any) -> np.float64:
        """The probability between two limits, accurate in the tails too."""
        if self.d != 1:
            raise ValueError("integrate_box_1d() only handles 1D pdfs")
        return self.integrate_box(low, high)

    def integrate_box(
        self, low_bounds: Any, high_bounds: Any, maxpts: int | None = None, *, rng: Any = None
    ) -> np.float64:
        """The probability of a box. `maxpts` and `rng` apply from three dimensions up. Runs on the host."""
        low, high = (
            np.broadcast_to(to_host(as_array(bounds, "the limits")).astype(np.float64).ravel(), self.d)
            for bounds in (low_bounds, high_bounds)
        )
        centres = to_host(self.dataset).T.astype(np.float64)
        return box_mass(centres, to_host(self.weights), self.covariance.astype(np.float64), low, high, maxpts, rng)

    def resample(self, size: int | None = None, seed: Any = None) -> Any:
        """Draw (d, size) points, by default `neff` of them. A seed gives the same draws as in SciPy."""
        size = int(self.neff) if size is None else size
        random = stats.multivariate_normal(seed=seed).random_state
        noise = random.multivariate_normal(np.zeros(self.d), self.covariance, size=size).T
        device = device_of(self.dataset)
        with device.scope(self._template):
            columns = device.asarray(random.choice(self.n, size=size, p=to_host(self.weights)))
            return like(self.dataset[:, columns] + device.asarray(noise), self._template)

    def marginal(self, dimensions: Any) -> "gaussian_kde":
        """The estimate of the given axes alone, with the same `factor`, weights, `rtol` and `device`."""
        axes = np.atleast_1d(dimensions)
        if not np.issubdtype(axes.dtype, np.integer):
            raise ValueError(
                "Elements of `dimensions` must be integers - the indices of the marginal variables being retained."
            )
        kept = np.where(axes < 0, axes + self.d, axes)
        if len(np.unique(kept)) != len(kept):
            raise ValueError("All elements of `dimensions` must be unique.")
        if (invalid := (kept < 0) | (kept >= self.d)).any():
            raise ValueError(f"Dimensions {axes[invalid]} are invalid for a distribution in {self.d} dimensions.")
        device = device_of(self.dataset)
        with device.scope(self._template):
            dataset = self.dataset[device.asarray(kept)]
            marginal = gaussian_kde(dataset, self.covariance_factor(), self.weights, rtol=self.rtol, device=self.device)
        marginal._template = self._template
        return marginal

    @property
    def weights(self) -> Array:
        """The weights (n,), which sum to one."""
        if not hasattr(self, "_weights"):
            self._weights, self._neff = namespace(self.dataset).full(self.n, 1 / self.n), np.float64(self.n)
        return self._weights

    @property
    def neff(self) -> np.float64:
        """The effective number of points, 1 / sum(weights ** 2)."""
        weights = self.weights
        if not hasattr(self, "_neff"):
            self._neff = np.float64(1 / float((weights * weights).sum()))
        return self._neff

    @property
    def inv_cov(self) -> np.ndarray:
        """The inverse of `covariance`."""
        return linalg.inv(self.covariance.astype(np.float64))

    def _compute_covariance(self) -> None:
        factor = self.covariance_factor()
        if not (0 < factor < math.inf):
            raise ValueError(f"`bw_method` must give a positive, finite factor, not {factor!r}")
        if not hasattr(self, "_data_covariance"):
            matrix = covariance(self.dataset, self.weights, float(self.neff))
            require_full_rank(matrix, self.dataset)
            self._data_covariance = matrix.astype(np.promote_types(self.dataset.dtype, np.float64))
        self.factor = factor
        self.covariance = self._data_covariance * factor**2
        self.cho_cov = np.linalg.cholesky(self.covariance.astype(np.float64))
        self.log_det = 2 * np.log(self.cho_cov.diagonal() * math.sqrt(2 * math.pi)).sum()

    def _check_weights(self, weights: Any) -> Array:
        weights = as_array(weights, "weights")
        if weights.ndim > 1:
            raise ValueError("`weights` input should be one-dimensional.")
        if weights.size != self.n:
            raise ValueError("`weights` input should be of length n")
        weights = device_of(self.dataset).asarray(weights, np.float64).reshape(self.n)
        require_finite(weights, "weights")
        if float(weights.min()) < 0:
            raise ValueError(f"weights cannot be negative, but row {int((weights < 0).argmax())} is")
        if float(weights.max()) == 0:
            raise ValueError("weights cannot all be zero")
        return normalize(weights)

    def _device_for(self, user_array: Any, count: int) -> Device:
        return choose_device(self.device, user_array, self.dataset, cpu_seconds=cpu_seconds(self.n, count, self.d))

    def _at(self, user_points: Any, log: bool) -> Any:
        with device_of(user_points).scope(user_points):
            points = _columns(user_points, "points")
            if len(points) != self.d:
                if points.shape != (1, self.d):
                    raise ValueError(f"points have dimension {len(points)}, dataset has dimension {self.d}")
                points = points.T
            device = self._device_for(user_points, points.shape[1])
            with device.scope(user_points):
                values = self._mixture(device).log(points, self.rtol)
                if not log:
                    device.xp.exp(values, out=values)
                if (dtype := np.promote_types(self.covariance.dtype, points.dtype)).itemsize > 8:
                    values = to_host(values).astype(dtype)
                return like(values, user_points)

    def _mixture(self, device: Device) -> WhitenedMixture:
        """The prepared mixture, made anew if a subclass or a caller has replaced what SciPy reads."""
        cache = self.__dict__.setdefault("_mixtures", DeviceCache())
        mixture = cache.get(device)
        if not (
            mixture is not None
            and mixture.dataset is self.dataset
            and mixture.weights is self.weights
            and np.array_equal(mixture.cholesky, self.cho_cov)
        ):
            mixture = cache[device] = WhitenedMixture(self.dataset, self.weights, self.cho_cov, device)
        return mixture

    def _integrate_mixture(self, centres: Array, weights: Array, matrix: np.ndarray) -> np.float64:
        """The integral against other Gaussians: this density, widened by them, at their centres."""
        cholesky = linalg.cholesky((self.covariance + matrix).astype(np.float64), lower=True)
        device = self._device_for(centres, centres.shape[1])
        with device.scope(self._template):
            logs = WhitenedMixture(self.dataset, self.weights, cholesky, device).log(centres, self.rtol)
            return np.float64(float((device.xp.exp(logs) * device.asarray(weights)).sum()))


def _columns(value: Any, name: str) -> Array:
    """`value` as a 2-D array of points, one in each column."""
    array = as_array(value, name)
    if array.ndim > 2:
        raise ValueError(f"{name} must have at most two dimensions, not the shape {array.shape}")
    return array if array.ndim == 2 else array.reshape(1, array.size)


def _identity(value: Any) -> Any:
    return value
