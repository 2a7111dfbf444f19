"""Drop-in density estimators, with a relative error bound at every point."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpufgt.density.kernel_density import KernelDensity
    from gpufgt.density.scipy_kde import gaussian_kde

__all__ = ["KernelDensity", "gaussian_kde"]

# Each class loads on first use, so that users of SciPy's do not wait for scikit-learn to import.
_HOMES = {"KernelDensity": "kernel_density", "gaussian_kde": "scipy_kde"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
