"""scikit-learn's input rules, extended to arrays on a GPU."""

from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from gpufgt._arrays import Array, as_array, like, namespace
from gpufgt._checks import require_finite
from gpufgt._devices import device_of
from gpufgt._points import Axes, Points, is_dask_table, split_points


def read_samples(X: Any, estimator: Any = None, axes: Axes | None = None, *, name: str = "X") -> Points:
    """`X` as finite (n, d) points, on the device where it lies, and maybe not a copy.

    `axes` are those of the fitted samples, and the estimator's features are checked. Without them they are recorded.
    """
    X = X.compute() if is_dask_table(X) else X
    points = split_points(X, name, axes)
    if (points.long or points.axes.kinds) and np.ndim(X) != 2:
        raise ValueError(f"Expected 2D array, got 1D array instead. Reshape {name} to (n, 1) if it has one feature.")
    values = _check_values(points.values, estimator, name)
    if estimator is not None:
        _check_features(estimator, X, values, axes is None)
    return points._replace(values=values)


def _check_values(X: Any, estimator: Any, name: str) -> Array:
    array = X
    if isinstance(X, np.ma.MaskedArray) or (hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray)):
        array = as_array(X, name)
    elif hasattr(X, "iloc") and X.ndim == 2 and all(dtype == np.float64 for dtype in X.dtypes):
        array = X.to_numpy()  # scikit-learn takes a millisecond to find that out
    on_host = namespace(array) is np
    if on_host and not (type(array) is np.ndarray and array.dtype.kind == "f" and array.ndim == 2 and array.size):
        array = as_array(check_array(array, estimator=estimator, input_name=name), name)
    elif array.ndim != 2 or not array.size:
        raise ValueError(f"{name} must be a 2D array with at least one row and column, not {array.shape}")
    else:
        try:
            require_finite(array, name)
        except ValueError as error:
            raise ValueError(f"Input {name} contains NaN or infinity: {error}") from None
    return array


def _check_features(estimator: Any, X: Any, array: Array, reset: bool) -> None:
    # scikit-learn's search for feature names takes longer than a small estimate, so plain arrays and tables skip it.
    named = hasattr(X, "columns")
    plain = not named and not hasattr(estimator, "feature_names_in_")
    if plain and (reset or array.shape[1] == estimator.n_features_in_):
        estimator.n_features_in_ = array.shape[1]
    elif (names := _plain_names(X)) and reset:
        estimator.n_features_in_, estimator.feature_names_in_ = len(names), np.array(names, object)
    elif not (names and names == list(getattr(estimator, "feature_names_in_", ()))):
        validate_data(estimator, X if named else array, reset=reset, skip_check_array=True)


def _plain_names(X: Any) -> list[str] | None:
    """The columns of a pandas table, if they are distinct strings, which scikit-learn would record as they are."""
    names = X.columns.tolist() if hasattr(X, "iloc") and X.ndim == 2 else []
    return names if set(map(type, names)) == {str} and len(set(names)) == len(names) else None


def check_sample_weight(sample_weight: Any, samples: Array) -> Array:
    """Non-negative float64 weights (n,), not all zero, on the samples' device. None gives ones."""
    device = device_of(samples)
    if sample_weight is None:
        return device.xp.ones(len(samples))
    weights = as_array(sample_weight, "sample_weight")
    if weights.shape not in ((), (len(samples),)):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(len(samples),)}")
    weights = device.asarray(weights, np.float64) * device.xp.ones(len(samples))
    require_finite(weights, "sample_weight")
    if float(weights.min()) < 0:
        row = int((weights < 0).argmax())
        raise ValueError(f"Negative values in data passed to `sample_weight`, first in row {row}")
    if float(weights.max()) == 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def empty_like(user_array: Any) -> Any:
    """An empty array that stands for the kind and device of `user_array`, without keeping it alive."""
    return like(np.empty(0), user_array)
