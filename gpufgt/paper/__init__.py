"""The experiments of Elgammal, Duraiswami and Davis (CVPR 2001), run on this machine.

`measure` gives the numbers, `tables` turns them into text, and `gpufgt.paper.plots` draws them.
"""

from gpufgt.paper.blobs import BlobFrame
from gpufgt.paper.experiments import Results, Run, Setting, break_even, measure, sweep
from gpufgt.paper.text import tables

__all__ = ["BlobFrame", "Results", "Run", "Setting", "break_even", "measure", "sweep", "tables"]
