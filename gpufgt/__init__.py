"""The Fast Gauss Transform on GPU and CPU, with an error bound on every answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpufgt import color, image, video
    from gpufgt._patching import patch
    from gpufgt._threads import get_num_threads, set_num_threads
    from gpufgt._warm_up import warm_up
    from gpufgt.cluster import MeanShift, estimate_bandwidth, get_bin_seeds, mean_shift
    from gpufgt.density import KernelDensity, gaussian_kde
    from gpufgt.regression import KernelRegression
    from gpufgt.transform import Explanation, GaussTransform, gauss_transform
    from gpufgt.transform.log_transform import log_gauss_transform
    from gpufgt.transform.operator import GaussOperator, gauss_operator

__version__ = "0.1.0"
__all__ = [
    "Explanation",
    "GaussOperator",
    "GaussTransform",
    "KernelDensity",
    "KernelRegression",
    "MeanShift",
    "color",
    "estimate_bandwidth",
    "gauss_operator",
    "gauss_transform",
    "gaussian_kde",
    "get_bin_seeds",
    "get_num_threads",
    "image",
    "log_gauss_transform",
    "mean_shift",
    "patch",
    "set_num_threads",
    "video",
    "warm_up",
]

# Names load on first use, because Numba, SciPy and scikit-learn take seconds to import.
_HOMES = {
    "transform": ("Explanation", "GaussTransform", "gauss_transform"),
    "transform.log_transform": ("log_gauss_transform",),
    "transform.operator": ("GaussOperator", "gauss_operator"),
    "regression": ("KernelRegression",),
    "density": ("KernelDensity", "gaussian_kde"),
    "cluster": ("MeanShift", "estimate_bandwidth", "get_bin_seeds", "mean_shift"),
    "_patching": ("patch",),
    "_warm_up": ("warm_up",),
    "_threads": ("get_num_threads", "set_num_threads"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gpufgt' has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"gpufgt.{home}"), name)
            return globals()[name]
    return import_module(f"gpufgt.{name}")


def __dir__() -> list[str]:
    return __all__
