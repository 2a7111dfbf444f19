"""Colour models."""

from gpufgt._cpu.color.likelihoods import log_likelihoods
from gpufgt._cpu.color.palette import distinct_colours, spread
from gpufgt._threads import run_jobs

__all__ = [
    "MOST_DIRECT_PAIRS",
    "distinct_colours",
    "log_likelihoods",
    "run_jobs",
    "spread",
]

MOST_DIRECT_PAIRS = 3e8
