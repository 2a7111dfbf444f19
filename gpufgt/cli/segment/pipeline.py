"""One run of `gpufgt segment`: decoding, segmenting and writing, all at once."""

import argparse
from contextlib import ExitStack, closing, suppress

from tqdm import tqdm

from gpufgt.cli.segment.outcome import Outcome
from gpufgt.cli.segment.outputs import Outputs, earlier_results
from gpufgt.cli.segment.segmenting import Segmenter
from gpufgt.cli.segment.threads import queue_length, read_ahead
from gpufgt.cli.stopping import StopRequests
from gpufgt.video.files import Footage
from gpufgt.video.footage.frames import Frame


def segment(args: argparse.Namespace, stop: StopRequests) -> int:
    """Write the results and return the exit status."""
    earlier = earlier_results(args)
    with stop.at_once():
        segmenter = Segmenter(args)
    footage = Footage(args.video, stop=stop.event)
    frames = (_at_rate(frame, args.fps) if args.fps else frame for frame in footage.numbered())
    frame = next(frames)
    with stop.at_once():
        result = segmenter.start(frame, args.fps or (float(footage.rate) if footage.is_timed else None))
    for path in earlier:  # only now that this run is known to work
        path.unlink()

    outcome, finished = Outcome(args), False
    with ExitStack() as resources:
        outputs = Outputs(args, frame, footage.rate, stop, resources)
        bar = resources.enter_context(tqdm(total=footage.length, unit="frame", disable=args.quiet or None, leave=False))
        rest = resources.enter_context(closing(read_ahead(frames, queue_length(frame.pixels.shape), stop)))
        with suppress(KeyboardInterrupt):  # which comes only between two frames, so every output ends on the same
            while True:
                outputs.write(frame, result)
                bar.update(frame.number - outcome.last_number)
                outcome.add(frame, result)
                if (following := next(rest, None)) is None:
                    break
                with stop.at_once():  # any frame may be the first to need some loop, and wait for it to compile
                    frame, result = following, segmenter.process(following)
            finished = True
    return outcome.announce(footage.damage, segmenter.detections, finished)


def _at_rate(frame: Frame, rate: float) -> Frame:
    return frame._replace(time=(frame.number - 1) / rate, duration=1 / rate)
