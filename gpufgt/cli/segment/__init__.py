"""`gpufgt segment`: from a video to each person's head, torso and bottom."""

import argparse
from importlib import import_module

from gpufgt.cli.segment.options import add_arguments, check_options
from gpufgt.cli.stopping import StopRequests

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    """Segment the footage and return the exit status."""
    check_options(args)
    with StopRequests() as stop:
        # Imported here so that --help works without the `video` extra. Of these, the first names it if it is missing.
        import_module("gpufgt.video.files")
        from gpufgt.cli.segment.pipeline import segment

        return segment(args, stop)
