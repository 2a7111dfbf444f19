"""Drop-in density estimators, with a relative error bound at every point."""

from typing import TYPE_CHECKING

from gpufgt._lazy import import_on_use

if TYPE_CHECKING:
    from gpufgt.density.kernel_density import KernelDensity
    from gpufgt.density.scipy_kde import gaussian_kde

__all__ = ["KernelDensity", "gaussian_kde"]

# Each class loads on first use, so that users of SciPy's do not wait for scikit-learn to import.
__getattr__ = import_on_use(__name__, KernelDensity="kernel_density", gaussian_kde="scipy_kde")
