"""The public operator: input rules, SciPy's interface, and the adjoint."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from gpufgt._arrays import card_of, is_torch, like, off_card
from gpufgt._checks import check_eps, check_memory, check_weights, require_finite
from gpufgt._devices import Device, choose_device, device_of
from gpufgt._lazy import lazy
from gpufgt._plan.costs import Workload
from gpufgt._points import Axes, Points, read_lengths, read_points
from gpufgt._stored import public
from gpufgt._workloads import transform_workload
from gpufgt.transform.operator.choice import EXPECTED_PRODUCTS, Product, best_product
from gpufgt.transform.operator.dense import DenseMatrix

_DEFAULT_MEMORY = 1 << 31


def gauss_operator(
    sources: Any,
    targets: Any = None,
    *,
    bandwidth: Any,
    eps: float = 1e-12,
    max_memory: float | None = None,
    device: str = "auto",
) -> "GaussOperator":
    """The matrix of Gaussians between `targets` and `sources`, as a `scipy.sparse.linalg.LinearOperator`.

    `operator @ weights` is `gauss_transform(sources, targets, weights)`, within the same `eps * P`. All that depends
    on the points alone is worked out once and kept, for the many products of an iterative solver.

    Parameters
    ----------
    sources, targets : (n, d) and (m, d), or (n,) and (m,)
        As for `gauss_transform`. They are copied. Without `targets` the matrix is symmetric.
    bandwidth : scalar or (d,)
    eps : float
        From 1e-12 to 0.1. A solver magnifies the error by about one over its ridge, hence the fine default.
    max_memory : bytes, optional
        The most that is kept beside the points, for the operator and its adjoint together. The default is 2 GiB.
    device : "auto", "cpu" or "cuda"

    Returns
    -------
    A float64 operator of shape (m, n).

    Examples
    --------
    >>> (gauss_operator([0.0, 1.0], bandwidth=1.0) @ [1.0, -1.0]).round(4)
    array([ 0.3935, -0.3935])
    """
    return GaussOperator(sources, targets, bandwidth, eps, max_memory, device)


@public(
    "gpufgt",
    "_sources _targets _bandwidth _eps _memory _requested",
    derived="_device _forward _backward shape dtype _xp",
)
class GaussOperator(LinearOperator):
    """What `gauss_operator` returns. `@` also takes CuPy arrays and PyTorch tensors, and gives the same kind."""

    def __init__(self, sources: Any, targets: Any, bandwidth: Any, eps: float, max_memory: Any, device: str) -> None:
        with choose_device(device, sources, targets).scope(sources, targets):
            self._sources = _read(sources, "sources", device)
            axes, dims = self._sources.axes, self._sources.values.shape[1]
            is_symmetric = targets is None or targets is sources
            self._targets = None if is_symmetric else _read(targets, "targets", device, axes, dims)
        self._bandwidth, self._eps = read_lengths(bandwidth, axes, dims), check_eps(eps)
        self._memory, self._requested = check_memory(max_memory, _DEFAULT_MEMORY), device
        self._restore()
        self._forward  # noqa: B018  The wait belongs here, and not in a solver's first step.

    def _restore(self) -> None:
        super().__init__(np.float64, (len((self._targets or self._sources).values), len(self._sources.values)))

    def __matmul__(self, other: Any) -> Any:
        # SciPy's way through `dot` takes longer than a small product, and would refuse a card's arrays.
        is_plain = type(other) in (np.ndarray, np.ma.MaskedArray) and other.ndim in (1, 2)
        if is_plain or is_torch(other) or card_of(other) is not None:
            return self._matmat(other)
        return super().__matmul__(other)

    def _matmat(self, vectors: Any) -> Any:
        return self._apply(self._forward.multiply, vectors, self.shape[1])

    def _rmatmat(self, vectors: Any) -> Any:
        return self._apply(self._backward, vectors, self.shape[0])

    _matvec, _rmatvec = _matmat, _rmatmat

    def _adjoint(self) -> LinearOperator:
        return self if self._targets is None else super()._adjoint()

    _transpose = _adjoint

    def _apply(self, multiply: Callable[[Any], Any], given: Any, count: int) -> Any:
        device = self._device
        if isinstance(given, np.ndarray) and given.dtype.kind == "c":
            return self._apply(multiply, given.real, count) + 1j * self._apply(multiply, given.imag, count)
        with device.scope(given):
            vectors = device.asarray(check_weights(given, count, "the vector"), np.float64)
            products = multiply(vectors if vectors.ndim == 2 else vectors[:, None])
            return like(products if vectors.ndim == 2 else products[:, 0], given)

    @lazy
    def _device(self) -> Device:
        sources, targets = self._sources.values, (self._targets or self._sources).values
        one = transform_workload(len(sources), len(targets), sources.shape[1], 1, self._eps, "auto")
        copied = EXPECTED_PRODUCTS * 8 * (len(sources) + len(targets))
        workload = (
            Workload(lambda costs: EXPECTED_PRODUCTS * one.seconds(costs), copied) if 0 not in self.shape else None
        )
        return choose_device(self._requested, sources, targets, workload=workload)

    @lazy
    def _forward(self) -> Product:
        return self._product(self._sources, self._targets or self._sources, self._memory)

    @lazy
    def _backward(self) -> Callable[[Any], Any]:
        if self._targets is None:
            return self._forward.multiply
        if isinstance(self._forward, DenseMatrix):
            return partial(self._forward.multiply, transposed=True)
        return self._product(self._targets, self._sources, self._memory - self._forward.nbytes).multiply

    def _product(self, sources: Points, targets: Points, memory: int) -> Product:
        with self._device.scope():
            return best_product(sources, targets, self._bandwidth, self._eps, memory, self._device)


def _read(value: Any, name: str, device: str, axes: Axes | None = None, dims: int | None = None) -> Points:
    """A checked float64 copy."""
    points = read_points(off_card(value, name) if device == "cpu" else value, name, axes, dims)
    require_finite(points.values, name)
    with (home := device_of(points.values)).scope():
        return points._replace(values=home.asarray(points.values, np.float64).copy())
