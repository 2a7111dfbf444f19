"""Colour models."""

from gpufgt._cuda.color.likelihoods import log_likelihoods, run_jobs
from gpufgt._cuda.color.palette import distinct_colours, spread

__all__ = [
    "MOST_DIRECT_PAIRS",
    "distinct_colours",
    "log_likelihoods",
    "run_jobs",
    "spread",
]

MOST_DIRECT_PAIRS = 2e10  # an estimate, not a measurement on a card
