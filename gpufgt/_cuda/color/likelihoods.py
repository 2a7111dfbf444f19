"""Colour models on the GPU: kernels/color/likelihoods.cu, in one launch unless that could take too long."""

from collections.abc import Callable

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.runs import most_in_a_launch, short_runs
from gpufgt._cuda.runtime import blocks_for, current_card, kernel, launch
from gpufgt._layouts.color import START, STOP, THREADS

_BLOCKS_TO_FILL_A_MULTIPROCESSOR = 8
_CONVERSION_PAIRS = 16  # converting a pixel costs up to as much as this many pairs


def log_likelihoods(pixels: Array, headers: np.ndarray, samples: np.ndarray) -> tuple[Array, bool]:
    values = cupy.empty((len(headers), len(pixels)), np.float32)
    out_of_range = cupy.zeros(1, np.int32) if pixels.dtype.kind == "f" else None  # reading it makes the host wait
    _evaluate(pixels, headers, samples, values, out_of_range)
    return values, out_of_range is None or not out_of_range.get()[0]


def run_jobs(job: Callable[[int], None], count: int) -> None:
    for index in range(count):  # another thread would not have the caller's card and stream
        job(index)


def _evaluate(
    pixels: Array, headers: np.ndarray, samples: np.ndarray, values: Array, out_of_range: Array | None
) -> None:
    card, count, models = current_card(), len(pixels), len(headers)
    # Four pixels a thread take the fewest instructions; a small region needs the extra blocks more.
    fills_card = blocks_for(count, 4 * THREADS) * models >= _BLOCKS_TO_FILL_A_MULTIPROCESSOR * card.multiprocessors
    each = 4 if fills_card else 1
    # Nothing is known of the colours, so all of them may lie below a floor and be redone in float64.
    pair_seconds = card.seconds(float32=12, special=1.2) + card.seconds(float32=12, float64=14)
    sample_seconds = each * THREADS * pair_seconds  # of one block, with the card full of blocks

    # A block has one multiprocessor at most, so a very large model is summed a part at a time.
    longest = int((headers[:, STOP] - headers[:, START]).max())
    part = min(most_in_a_launch(sample_seconds * card.multiprocessors), longest)
    block_seconds = sample_seconds * (part + _CONVERSION_PAIRS)

    tables = cupy.asarray(np.concatenate([headers.ravel(), samples.ravel()]))
    model_arguments = tables[: headers.size], models, tables[headers.size :]
    evaluate = kernel("color/likelihoods", "color_log_likelihoods", pixels.dtype, each)
    blocks = blocks_for(count, each * THREADS) * models
    for first_sample, _ in short_runs(longest, sample_seconds * card.multiprocessors):
        for first_block, length in short_runs(blocks, block_seconds, card.multiprocessors):
            share = first_block, first_sample, part
            launch(evaluate, length, THREADS, pixels, count, *model_arguments, *share, values, out_of_range)
