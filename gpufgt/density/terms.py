"""A fitted density as plain data, in the one form that both estimators can give."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from gpufgt._arrays import Array
from gpufgt._points import Points
from gpufgt.density.domain import Domain
from gpufgt.density.metrics import Basis, Metric
from gpufgt.density.spaces import EUCLIDEAN, Dissimilarity


class Terms(NamedTuple):
    """One kernel at each sample. The arrays lie where the user's data does."""

    samples: Points
    weights: Array | None
    """Of any total. None stands for equal weights."""
    scales: Array | None
    widths: np.ndarray
    """The bandwidth along each axis of the metric's own coordinates."""
    kernel: str
    metric: Metric
    domain: Domain
    log_weights: Array | None = None
    """Beside `weights`, where some of those have underflowed, as in a conditional."""
    signed: bool = False
    """Whether some of the weights are negative."""

    @property
    def dimensions(self) -> int:
        return self.samples.values.shape[1]

    def require_volume(self, subject: str) -> None:
        """Refuse a metric under which the density has no integral over the data's axes."""
        if isinstance(self.metric.space, Dissimilarity) or not np.isfinite(self.metric.extents(self.widths)[1]).all():
            raise ValueError(
                f"{subject} needs a density that integrates to one, and so a Euclidean, Minkowski, Mahalanobis or "
                "haversine metric that ignores no direction"
            )


def correlated_terms(samples: Points, weights: Array | None, cholesky: np.ndarray) -> Terms:
    """Gaussians with the covariance `cholesky @ cholesky.T`, which is in seconds along axes of times."""
    cholesky = cholesky * np.reshape(samples.axes.per_second, (-1, 1))
    widths = cholesky.diagonal().copy()
    shear = cholesky / widths
    basis = Basis(dtrtri(shear, lower=True)[0], shear, 0.0) if len(widths) > 1 else None
    return Terms(
        samples, weights, None, widths, "gaussian", Metric(EUCLIDEAN, widths, basis), Domain(None, None, samples)
    )
