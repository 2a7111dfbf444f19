"""The `gpufgt` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from gpufgt import __version__

COMMANDS = {
    "demo": "run the transform, colour models and people segmentation, and write a picture",
    "check": "list the devices, and check and time every feature on each",
    "paper": "time the transform against direct sums, as in the paper's tables and figures",
    "segment": "find each person's head, torso and bottom in a video",
}
INTERRUPTED = 130
"""The exit status after Ctrl-C, as shells report it."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, or the process's own, and return the exit status."""
    words = sys.argv[1:] if argv is None else list(argv)
    if argv is None:
        atexit.register(gc.freeze)  # a last search for garbage among the libraries' objects takes a tenth of a second
    parser = argparse.ArgumentParser(prog="gpufgt", description="The Fast Gauss Transform on GPU and CPU.")
    parser.add_argument("--version", action="version", version=f"gpufgt {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    try:
        for name, summary in COMMANDS.items():
            subparser = subparsers.add_parser(name, help=summary, description=summary)
            if words[:1] == [name]:  # only the chosen command pays for its imports
                import_module(f"gpufgt.cli.{name}").add_arguments(subparser)
        args = parser.parse_args(words)
        return import_module(f"gpufgt.cli.{args.command}").run(args)
    except (OSError, ValueError, RuntimeError, ImportError, MemoryError) as error:
        report(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        report("interrupted")
        return INTERRUPTED


def report(message: str) -> None:
    """Write one line to standard error, unless that has gone with its terminal."""
    try:
        print(f"gpufgt: {message}", file=sys.stderr, flush=True)
    except OSError:
        # Python would try the line again as it exits, fail, and change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
