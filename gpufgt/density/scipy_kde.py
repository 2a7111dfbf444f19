"""SciPy's `gaussian_kde`. The wording of its error messages is kept, because callers match on it."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, stats

from gpufgt._arrays import Array, as_array, like, to_host
from gpufgt._checks import require_finite
from gpufgt._devices import CPU, Device, choose_device, device_of
from gpufgt._eager import eager
from gpufgt._points import Points
from gpufgt._stored import public
from gpufgt._workloads import log_workload
from gpufgt.density.columns import is_plain, match_axes, offsets_to, read_columns, read_corner, select_axes
from gpufgt.density.covariances import read_covariance
from gpufgt.density.mixture import choose_device_for
from gpufgt.density.scipy_fit import ScipyFit
from gpufgt.density.toolkit import Toolkit
from gpufgt.density.weights import refuse_signed, signed_parts
from gpufgt.density.whitening import WhitenedMixture
from gpufgt.transform.kinds import is_traced
from gpufgt.transform.tails.logarithm import check_rtol
from gpufgt.transform.tails.small_card import run_within_memory

# What only some methods need is imported in them, since a short script spends most of its time on imports.
if TYPE_CHECKING:
    from gpufgt.density.slices import Slice
    from gpufgt.density.terms import Terms

_FEWEST_FOR_KEPT_MASSES = 4096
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


@public(
    "gpufgt",
    "_template _axes _exact_samples _exact_weights _weights _log_weights _signed _neff _bw_method _data_covariance",
    derived="_mixtures _equal_weights _seen _total",
)
class gaussian_kde(Toolkit, ScipyFit):
    """Gaussian kernel density estimation in near-linear time, with every density within `rtol` of itself.

    A drop-in for `scipy.stats.gaussian_kde`, with all its methods and attributes. The kernel's covariance
    is the data's times `factor ** 2`. It adds `grid`, `levels`, `cdf`, `ppf` and `conditional`.

    Parameters
    ----------
    dataset : array of shape (n,) or (d, n)
        The points, one in each column. They are copied, and stay on their device. Along an axis of times,
        densities are per second and `covariance` is in seconds.
    bw_method : "scott", "silverman", "auto", "isj", float, callable or duration, optional
        How `factor` is found. Additions: "auto" is by leave-one-out likelihood, and "isj" by the improved
        Sheather-Jones rule. For times in one dimension, a duration is the kernel's standard deviation.
    weights : array of shape (n,), optional
        Addition: some may be negative, if the sum is positive. The estimate is then within `rtol` of the one that
        their sizes give, and has no `logpdf`, `resample`, `ppf` or `levels`.
    covariance : array of shape (d, d), optional
        Addition. The kernel's own covariance, in the data's units, in place of `bw_method`.
    rtol : float, default=1e-6
        Addition. The largest error of a log-density, however far in the tail. Zero gives the exact sum.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Addition. Where the work runs. Results are the same kind of array as the input, on its device.

    Examples
    --------
    >>> gaussian_kde([0, 1, 2.0]).logpdf(100)
    array([-7453.76027431])
    """

    rtol: float = 1e-6
    device: str = "auto"

    @eager
    def __init__(
        self,
        dataset: Any,
        bw_method: Any = None,
        weights: Any = None,
        *,
        covariance: Any = None,
        rtol: float = 1e-6,
        device: str = "auto",
    ) -> None:
        choose_device(device, dataset)
        self.rtol, self.device = check_rtol(rtol), device
        if covariance is not None and bw_method is not None:
            raise ValueError("give either `bw_method` or `covariance`, not both")
        with device_of(dataset).scope(dataset):
            self._template = like(np.empty(0), dataset)
            samples = read_columns(dataset, "dataset")
            if samples.values.size <= (covariance is None):
                raise ValueError("`dataset` input should have multiple elements.")
            self._hold(dataset, samples, weights)
            if covariance is not None:
                matrix = read_covariance(covariance, self._axes, self.d)
                return self._use_covariance(matrix, self._equivalent_factor(matrix))
            if self.d > self.n:
                raise ValueError(_TOO_FEW_POINTS)
            try:
                self.set_bandwidth(bw_method)
            except linalg.LinAlgError as error:
                raise linalg.LinAlgError(_SINGULAR) from error

    @eager
    def evaluate(self, points: Any) -> Any:
        """The density at points (d, m), or at one point (d,): (m,)."""
        return self._at(points, log=False)

    __call__ = evaluate

    @eager
    def logpdf(self, x: Any) -> Any:
        """The log-density at points (d, m), or at one point (d,): (m,). It stays finite in the tails."""
        self._follow_weights()
        refuse_signed(self._signed, "logpdf")
        return self._at(x, log=True)

    @eager
    def integrate_gaussian(self, mean: Any, cov: Any) -> np.float64:
        """The integral of the density times a Gaussian with this mean and covariance."""
        centre = read_corner(mean, "mean", self._axes, self.d)
        cov = np.atleast_2d(to_host(as_array(cov, "cov")))
        if centre.values.shape != (1, self.d):
            raise ValueError(f"mean does not have dimension {self.d}")
        if cov.shape != (self.d, self.d):
            raise ValueError(f"covariance does not have dimension {self.d}")
        return self._integrate_mixture(centre, np.ones(1), cov)

    @eager
    def integrate_kde(self, other: stats.gaussian_kde) -> np.float64:
        """The integral of the product of two estimates, within `rtol`, in near-linear time."""
        if other.d != self.d:
            raise ValueError("KDEs are not the same dimensionality")
        with device_of(other.dataset).scope():
            centres = other._samples if isinstance(other, gaussian_kde) else read_columns(other.dataset, "other")
            order = match_axes(centres.axes, self._axes, self.d, "other")
            if order != sorted(order):
                centres = select_axes(centres, order)
            return self._integrate_mixture(centres, other.weights, other.covariance[np.ix_(order, order)])

    def integrate_box_1d(self, low: Any, high: Any) -> np.float64:
        """The probability between two limits, accurate in the tails too."""
        if self.d != 1:
            raise ValueError("integrate_box_1d() only handles 1D pdfs")
        return self.integrate_box(low, high)

    @eager
    def integrate_box(
        self, low_bounds: Any, high_bounds: Any, maxpts: int | None = None, *, rng: Any = None
    ) -> np.float64:
        """The probability of a box. `maxpts` and `rng` apply from 4-D up, and to far tails in 3-D. Runs on the host."""
        from gpufgt.density.boxes import box_mass

        corners = [read_corner(bounds, "the limits", self._axes, self.d) for bounds in (low_bounds, high_bounds)]
        if self.d == 1 and (mass := self._kept_mass(*corners)) is not None:
            return mass
        low, high = (offsets_to(corner, self._samples.to(CPU)) for corner in corners)
        parts = signed_parts(to_host(self.weights)) if self._signed else [(1.0, to_host(self.weights))]
        matrix = self.covariance.astype(np.float64)
        return np.float64(
            sum(np.sign(total) * box_mass(low, high, sizes, matrix, maxpts, rng) for total, sizes in parts)
        )

    @eager
    def resample(self, size: int | None = None, seed: Any = None) -> Any:
        """Draw (d, size) points, by default `neff` of them. A seed gives the same draws as in SciPy."""
        from gpufgt.density.draws import write_draws

        refuse_signed(self._signed, "resample")
        if size is None and math.isclose(self.neff, self.n):  # SciPy's rounding makes it one less for some n.
            size = int(1 / np.vecdot(shares := to_host(self.weights), shares))
        size = int(self.neff) if size is None else size
        random = stats.multivariate_normal(seed=seed).random_state
        noise = random.multivariate_normal(np.zeros(self.d), self.covariance, size=size).T
        device = device_of(self.dataset)
        with device.scope(self._template):
            columns = device.asarray(random.choice(self.n, size=size, p=to_host(self.weights)))
            if is_plain(samples := self._samples):
                return like(self.dataset[:, columns] + device.asarray(noise), self._template)
            return write_draws(samples.take(columns).to(CPU), noise.T * samples.axes.per_second, self._template).T

    @eager
    def marginal(self, dimensions: Any) -> "gaussian_kde":
        """The estimate of the given axes alone, by position or name, with the same `factor`, `rtol` and `device`."""
        from gpufgt.density.slices import marginal

        return self._slice(marginal, dimensions)

    @eager
    def conditional(self, values: Any) -> "gaussian_kde":
        """The estimate of the other axes, where those in the dict `values` have the values given."""
        from gpufgt.density.slices import conditional

        return self._slice(conditional, values)

    def _slice(self, cut: Callable[..., "Slice"], request: Any) -> "gaussian_kde":
        kde = gaussian_kde.__new__(gaussian_kde)
        kde.rtol, kde.device, kde._template = self.rtol, self.device, self._template
        with device_of(self.dataset).scope(self._template):
            part = cut(self._terms(), self.covariance.astype(np.float64), request)
            kde._hold(part.samples, part.samples, part.weights)
        assert part.covariance is not None
        kde._log_weights = part.log_weights
        kde._use_covariance(part.covariance.astype(self.covariance.dtype), self.factor)
        return kde

    def _search_factor(self, rule: str) -> float:
        from gpufgt.density.bandwidth import select_factor

        refuse_signed(self._signed, f'the "{rule}" bandwidth')
        self._measure_spread()
        samples, weights = self._samples.to(CPU), self._given_weights
        points = samples.around(samples.middle()) if samples.long else CPU.asarray(samples.values, np.float64)
        per_second = np.reshape(self._axes.per_second, (-1, 1))
        cholesky = np.linalg.cholesky(self._data_covariance.astype(np.float64)) * per_second
        work = partial(select_factor, points, None if weights is None else to_host(weights), cholesky, rule=rule)
        return work(CPU) if rule == "isj" else self._run(work, self._template, self.n)

    def _terms(self, cholesky: np.ndarray | None = None) -> "Terms":
        from gpufgt.density.terms import correlated_terms

        terms = correlated_terms(self._samples, self._given_weights, self.cho_cov if cholesky is None else cholesky)
        return terms._replace(log_weights=self._log_weights, signed=self._signed)

    def _kept(self) -> dict[Any, Any]:
        """It starts afresh if a caller has replaced what SciPy reads."""
        state, kept = (self.dataset, self._given_weights, self.cho_cov.tobytes()), self.__dict__.get("_mixtures", {})
        made_from = kept.get("made from")
        if not (made_from and made_from[0] is state[0] and made_from[1] is state[1] and made_from[2] == state[2]):
            kept = self._mixtures = {"made from": state}
        return kept

    def _kept_mass(self, low: Points, high: Points) -> np.float64 | None:
        """The mass of an interval, from work that later calls share. None for limits that need more care."""
        limits = np.append(low.values, high.values)
        if self.n <= _FEWEST_FOR_KEPT_MASSES or not self.rtol:
            return None
        # SciPy's masses follow `covariance`, and its densities `cho_cov`. A caller may have replaced either.
        if not math.isclose(self.covariance[0, 0], self.cho_cov[0, 0] ** 2, rel_tol=1e-14):
            return None
        if len(limits) != 2 or np.isnan(limits).any() or low.long or high.long or self._exact_samples:
            return None
        with device_of(self.dataset).scope(self._template):
            masses = self._distribution("a box").between(
                limits.min(), limits.max(keepdims=True), self.rtol, np.zeros(1)
            )
        return masses[0] * (1.0 if self._signed else self._total) * (1 if limits[0] <= limits[1] else -1)

    def _run(self, work: Callable[[Device], Any], user_array: Any, count: int, kept: Any = None) -> Any:
        """`work` on the best device for so many points."""
        price = partial(log_workload, self.n, count, self.d)
        device = choose_device_for(self.device, user_array, self.dataset, self.n * count, price)
        return run_within_memory(work, device, user_array, self._template, prepared=kept)

    def _at(self, user_points: Any, log: bool) -> Any:
        if is_traced(user_points):
            return self._record(user_points, log)
        with device_of(user_points).scope(user_points):
            points, kept = read_columns(user_points, "points", self._axes, self.d), self._kept()

            def work(device: Device) -> Any:
                values = self._values(points, self.cho_cov, device, kept, log)
                if (dtype := np.promote_types(self.covariance.dtype, points.values.dtype)).itemsize > 8:
                    values = to_host(values).astype(dtype)
                return like(values, user_points)

            return self._run(work, user_points, len(points.values), kept)

    def _record(self, queries: Any, log: bool) -> Any:
        """`_at` for points that PyTorch or JAX is tracing."""
        from gpufgt.transform.frameworks.queries import at_queries

        def table(rows: Array, _: None, sloped: bool) -> Array:
            work = partial(self._values, Points(rows), self.cho_cov, kept=self._kept(), log=log, gradient=sloped)
            return self._run(work, rows, len(rows), self._kept())

        shape = read_columns(np.zeros(queries.shape), "points", self._axes, self.d).values.shape
        return at_queries(table, (queries.T if queries.ndim == 2 else queries).reshape(shape), "points", self.d)

    def _density(self, points: Points) -> Array:
        work = partial(self._values, points, self.cho_cov, kept=self._kept(), log=False)
        return self._run(work, self._template, len(points.values), self._kept())

    def _values(
        self,
        points: Points,
        cholesky: np.ndarray,
        device: Device,
        kept: dict[Any, Any],
        log: bool,
        gradient: bool = False,
    ) -> Array:
        """The density with this kernel, or its log: (m,), or (m, 1 + d) with its gradient.

        With negative weights it is the difference of two.
        """
        parts = kept.get(device)
        if parts is None or (points.long and isinstance(parts[0][1], WhitenedMixture)):
            parts = kept[device] = self._prepare(cholesky, device, bool(points.long))
        if not isinstance(parts[0][1], WhitenedMixture):
            with device_of(points.values).scope():
                require_finite(points.values, "points")

        def values_of(density: Any) -> Array:
            table = density.log(points, self.rtol, gradient=gradient)
            if self._total != 1 and not self._signed:
                table[(..., 0) if gradient else ...] += math.log(self._total)
            if not log:
                device.xp.exp(values := table[:, :1] if gradient else table, out=values)
                if gradient:
                    table[:, 1:] *= values
            return table

        return sum(total * values_of(density) for total, density in parts) if self._signed else values_of(parts[0][1])

    def _prepare(self, cholesky: np.ndarray, device: Device, long: bool) -> list[tuple[float, Any]]:
        """The density of the positive weights, and that of any negative ones, each after its total."""
        with device_of(self.dataset).scope(self._template):
            parts = signed_parts(self._shares) if self._signed else [(1.0, self._given_weights)]
        if is_plain(self._samples) and not long and self._log_weights is None:
            return [(total, WhitenedMixture(self.dataset, sizes, cholesky, device)) for total, sizes in parts]
        from gpufgt.density.fitted import FittedDensity

        terms = self._terms(cholesky)
        return [(total, FittedDensity(terms._replace(weights=sizes), device)) for total, sizes in parts]

    def _integrate_mixture(self, centres: Points, weights: Array, matrix: np.ndarray) -> np.float64:
        """The integral against other Gaussians: this density, widened by them, at their centres."""
        cholesky = linalg.cholesky((self.covariance + matrix).astype(np.float64), lower=True)

        def work(device: Device) -> np.float64:
            values = self._values(centres, cholesky, device, {}, log=False)
            return np.float64(float((values * device.asarray(weights)).sum()))

        return self._run(work, centres.values, len(centres.values))


_identity: Callable[[Any], Any] = operator.pos  # pickles of format 1 name it
