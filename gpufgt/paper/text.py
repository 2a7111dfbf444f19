"""The results as tables of plain text, numbered as in the paper."""

from collections.abc import Iterable, Sequence
from statistics import median

import numpy as np

from gpufgt._timing import format_ratio, format_seconds
from gpufgt.paper.blobs import BLOBS, BlobFrame
from gpufgt.paper.experiments import (
    CLEAR_LEAD,
    FIGURE_3,
    FIGURE_4,
    FIGURE_5,
    SPOTS,
    TABLE_2,
    Results,
    Run,
    Setting,
    break_even,
)

_NOTES = f"""\
N sources and N targets, in float64. Times are the best of several warm, whole calls.
NumPy is a direct sum in plain NumPy. Direct is gpufgt's method="direct" at the same eps, on the same device.
~ marks a time extrapolated from a smaller sum by the number of pairs, and a speed-up that rests on one.
Errors are the largest at up to {SPOTS} targets against NumPy, as a share of the peak; eps bounds them.
The break-even N is the first row from which the transform is always at least {CLEAR_LEAD} times as fast."""


def tables(results: Results) -> dict[str, str]:
    """The text under each of "notes", "table 2" to "table 5", and "figure 3" to "figure 6"."""

    def curves(settings: Sequence[Setting], label: str) -> dict[str, list[Run]]:
        return {label.format(**setting._asdict()): results.curves[setting] for setting in settings}

    texts = {
        "table 2": "Time against N. 2-D, uniform, scale 0.05 (bandwidth 0.035)\n"
        + _times(curves(TABLE_2, "eps {eps:.0e}"), each_direct=True),
        **{
            f"table {number}": f"Division of work, in percent. 2-D, {setting.layout}, eps 1e-06\n"
            + _work(results.curves[setting])
            for number, setting in enumerate(FIGURE_3, 3)
        },
        "figure 3": "Layouts in 2-D, eps 1e-06\n" + _times(curves(FIGURE_3, "{layout}")),
        "figure 4": "Layouts in 3-D, eps 1e-06\n" + _times(curves(FIGURE_4, "{layout}")),
        "figure 5": "Scales in 2-D, uniform, eps 1e-06\n" + _times(curves(FIGURE_5, "scale {scale}")),
        "figure 6": "Six colour models of 200 samples over two people crossing\n" + _blobs(results.blobs),
    }
    return {"notes": _NOTES} | {name: f"{name.capitalize()}. {text}" for name, text in texts.items()}


def _times(curves: dict[str, list[Run]], each_direct: bool = False) -> str:
    first = next(iter(curves.values()))
    columns = [["N", *(f"{run.count:,}" for run in first)], ["NumPy", *(str(run.numpy) for run in first)]]
    verdicts = []
    for label, runs in curves.items():
        if each_direct or runs is first:
            columns.append(["direct", *(str(run.direct) for run in runs)])
        columns.append([label, *(format_seconds(run.seconds) for run in runs)])
        columns.append(["error", *(f"{run.error:.0e}" for run in runs)])
        last = runs[-1]
        evens = (break_even(runs, "numpy"), break_even(runs, "direct"))
        gains = ("~" * t.extrapolated + format_ratio(t.seconds / last.seconds) for t in (last.numpy, last.direct))
        verdicts.append([label, *(f"{even:,}" if even else "not reached" for even in evens), *gains])
    heads = ["", "break-even N: NumPy", "direct", f"speed-up at {first[-1].count:,}: NumPy", "direct"]
    return _aligned(zip(*columns, strict=True)) + "\n\n" + _aligned([heads, *verdicts])


def _work(runs: list[Run]) -> str:
    routes = ("direct", "near", "taylor", "hermite", "hermite-taylor")  # in the paper's order
    rows = ([f"{run.count:,}", *(f"{100 * run.routes[route]:.1f}" for route in routes)] for run in runs)
    return _aligned([["N", *routes], *rows])


def _blobs(frames: list[BlobFrame]) -> str:
    series = {
        **{f"person {p} {part}": [f.each[index] for f in frames] for index, (p, part) in enumerate(BLOBS)},
        "all six in one call": [frame.together for frame in frames],
        "all six in NumPy": [frame.numpy for frame in frames],
    }
    rows = [[name, *(format_seconds(pick(times)) for pick in (median, min, max))] for name, times in series.items()]
    for name in ("pixels", "colours"):
        counts = [getattr(frame, name) for frame in frames]
        rows.append([f"foreground {name}", *(f"{pick(counts):,.0f}" for pick in (median, min, max))])
    error = np.max([frame.error for frame in frames])
    return (
        _aligned([[f"over {len(frames)} frames", "median", "least", "most"], *rows])
        + f"\n\nLargest error of a log-likelihood: {error:.0e}; the bound is 1e-03."
    )


def _aligned(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
