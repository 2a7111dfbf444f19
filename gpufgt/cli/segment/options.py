"""The options of `gpufgt segment`, and the ways in which they can be wrong."""

import argparse
from contextlib import suppress
from pathlib import Path

from gpufgt.cli.options import add_device_option

_DEFAULT_DETECTOR_RATE = 6.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add, add_boxes = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    video = add("video", type=Path, metavar="VIDEO", help="a video file, a pipe or a folder of frames")
    video.required = False  # `check_options` requires it, and can tell where it went
    add("--out", type=Path, required=True, metavar="DIR", help="where overlay.mp4 and tracks.txt go")
    add_boxes(
        "--detect",
        nargs="?",
        const=True,
        metavar="MODEL",
        help="run a person detector: the default one, or this folder or name on the Hugging Face hub; may download it",
    )
    add_boxes("--detections", type=Path, metavar="FILE", help="rows of frame,id,left,top,width,height[,score]")
    add(
        "--detect-rate",
        type=_rate,
        metavar="N",
        help=f"runs of the detector to a second of footage (default {_DEFAULT_DETECTOR_RATE:g})",
    )
    add("--first-frame", type=int, default=1, metavar="N", help="FILE's number for the first frame (default 1)")
    add("--ignore", type=Path, metavar="MASK", help="a picture that is white where no one is to be found")
    add("--labels", action="store_true", help="also write label PNGs, in DIR/identities and DIR/parts")
    add("--no-overlay", dest="overlay", action="store_false", help="write no overlay.mp4, which is faster")
    add("--overwrite", action="store_true", help="replace earlier results in DIR")
    add("--fps", type=_rate, metavar="RATE", help="the true frames a second, in place of the input's own times")
    add_device_option(parser, "whichever is faster")
    add("--quiet", action="store_true", help="show no progress bar")
    parser.set_defaults(refuse=parser.error)


def check_options(args: argparse.Namespace) -> None:
    """Exit as argparse does, for the mistakes that it cannot see. Also fills in the detector's rate."""
    names_model = isinstance(args.detect, str)
    if args.video is None and names_model:
        args.refuse(f"--detect took {args.detect} for its MODEL, so there is no VIDEO; put VIDEO before --detect")
    if args.video is None:
        args.refuse("the following arguments are required: VIDEO")
    if args.detect == "":
        args.refuse("the MODEL of --detect is empty; leave it out for the default one")
    if names_model and Path(args.detect).is_file():
        args.refuse(f"--detect takes a model's folder or name, not the file {args.detect}; boxes go to --detections")
    if args.detect_rate and not args.detect:
        args.refuse("--detect-rate needs --detect")
    args.detect_rate = args.detect_rate or _DEFAULT_DETECTOR_RATE


def _rate(text: str) -> float:
    with suppress(ValueError):
        if 0.01 <= float(text) <= 1000:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text} is not a number between 0.01 and 1000")
