"""Mean-shift clustering: drop-ins for scikit-learn's class and functions."""

from gpufgt.cluster.bandwidth import estimate_bandwidth
from gpufgt.cluster.estimator import MeanShift, mean_shift
from gpufgt.cluster.seeds import get_bin_seeds

__all__ = ["MeanShift", "estimate_bandwidth", "get_bin_seeds", "mean_shift"]
