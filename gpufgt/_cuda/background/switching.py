"""The launches of kernels/background/switching.cu, which starts the background again after a switch to night mode."""

import cupy

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import kernel, launch
from gpufgt._layouts.background import PROBE_COLUMNS, PROBE_ROWS, SLOTS, History, Rules

_ROW_THREADS = 64


def follow_switch(frame: Array, history: History, rules: Rules, newest: int, protect: Array | None) -> None:
    samples, bandwidths, _, _, still, _, flicker, support, verdicts = history
    (height, width, _), stride, has_switched = frame.shape, samples.shape[3], cupy.empty(1, bool)
    probed = frame, samples, verdicts, has_switched, rules, (newest + 1) % SLOTS
    launch(
        kernel("background/switching", "notice_switch"), 1, PROBE_ROWS * PROBE_COLUMNS, *probed, height, width, stride
    )
    arrays = frame, samples, bandwidths, still, flicker, support, verdicts, protect, has_switched
    start_again = kernel("background/switching", "start_again")
    launch(start_again, height, _ROW_THREADS, *arrays, rules.shadow_frames, width, stride)
