"""A `KernelDensity` over some of the axes of another, fitted from that one's state and with no search."""

from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from sklearn.base import clone

from gpufgt._arrays import as_array, like, to_host
from gpufgt._devices import device_of
from gpufgt._points import write_lengths
from gpufgt.density.limits import select_option
from gpufgt.density.slices import Slice

if TYPE_CHECKING:
    from gpufgt.density.kernel_density import KernelDensity

Model = TypeVar("Model", bound="KernelDensity")


def sliced_model(whole: Model, cut: Callable[..., Slice], request: Any) -> Model:
    """`cut` is `slices.marginal` or `slices.conditional`, and `request` what the user gave for it."""
    terms, device = whole._terms(), device_of(whole._points)
    spread = None if terms.metric.basis is None else terms.metric.basis.inverse * terms.widths
    with device.scope(whole._template):
        part = cut(terms, None if spread is None else spread @ spread.T, request)
        model = clone(whole).set_params(**_parameters(whole, part))
        model._kernel, model._fitted_metric = model.kernel, (model.metric, deepcopy(model.metric_params))
        model._points, model._residues, model._long, model._axes = part.samples.to(device)
        model._weighted, model._log_weights = part.weights is not None, part.log_weights
        model._weights = part.weights if model._weighted else whole._weights
        model._domain, model._scales, model._template = terms.domain.select(part.kept), terms.scales, whole._template
        model._bandwidth, model._widths = whole._bandwidth[part.kept], terms.widths[part.kept]
        model._restore()
        model._widths = model._limited_widths(None if terms.scales is None else float(terms.scales.max()))
        if terms.scales is not None:
            model.scales_ = like(terms.scales.copy(), whole._template)
    model.bandwidth_, model.n_features_in_ = model.bandwidth, len(part.kept)
    if hasattr(whole, "feature_names_in_"):
        model.feature_names_in_ = whole.feature_names_in_[part.kept]
    return model


def _parameters(whole: "KernelDensity", part: Slice) -> dict[str, Any]:
    """Those that describe the axes that are left."""
    (metric, parameters), bandwidth, axes = whole._fitted_metric, whole._bandwidth[part.kept], part.samples.axes
    if part.covariance is not None:
        parameters = {"V": part.covariance / bandwidth[0] ** 2}
    elif parameters:
        parameters = {key: _along(value, part.kept) for key, value in parameters.items()}
    lengths, is_one = write_lengths(bandwidth, axes), len(set(bandwidth)) == 1 and len(set(axes.kinds or ())) <= 1
    return {
        "bandwidth": lengths[0] if is_one else lengths,
        "kernel": whole._kernel,
        "metric": metric,
        "metric_params": parameters,
        "bounds": select_option(whole.bounds, whole._axes, part.kept),
        "period": select_option(whole.period, whole._axes, part.kept),
    }


def _along(parameter: Any, kept: list[int]) -> Any:
    """A metric's number, or its vector or matrix along some of the axes."""
    if not np.ndim(parameter):
        return parameter
    array = to_host(as_array(parameter, "metric_params"))
    return array[np.ix_(*[kept] * array.ndim)]
