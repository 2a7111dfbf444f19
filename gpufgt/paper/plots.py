"""The results as Matplotlib figures. Needs the extra `plot`."""

from collections.abc import Sequence

import numpy as np

from gpufgt.paper.blobs import BLOBS, BlobFrame
from gpufgt.paper.experiments import FIGURE_3, FIGURE_4, FIGURE_5, TABLE_2, Results, Run, Setting, break_even

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise ImportError('plots need Matplotlib: run pip install ".[plot]" in a clone of gpufgt') from error

_SIZE = (7.5, 6.5)


def figures(results: Results) -> dict[str, Figure]:
    """Open pyplot figures under "table 2", "tables 3 to 5", and "figure 3" to "figure 6"."""

    def curves(settings: Sequence[Setting], label: str, title: str) -> Figure:
        return plot_times({label.format(**each._asdict()): results.curves[each] for each in settings}, title)

    return {
        "table 2": curves(TABLE_2, "eps {eps:.0e}", "Table 2. Precisions in 2-D, uniform, scale 0.05"),
        "tables 3 to 5": _plot_work(results),
        "figure 3": curves(FIGURE_3, "{layout}", "Figure 3. Layouts in 2-D, eps 1e-06"),
        "figure 4": curves(FIGURE_4, "{layout}", "Figure 4. Layouts in 3-D, eps 1e-06"),
        "figure 5": curves(FIGURE_5, "scale {scale}", "Figure 5. Scales in 2-D, uniform, eps 1e-06"),
        "figure 6": _plot_blobs(results.blobs),
    }


def plot_times(curves: dict[str, list[Run]], title: str = "") -> Figure:
    """Time and error against N, for labelled results of `sweep`. The direct times are the first curve's."""
    figure, (times, errors) = plt.subplots(2, figsize=_SIZE, sharex=True, height_ratios=(3, 1), layout="constrained")
    first_label, first = next(iter(curves.items()))
    _plot_direct(times, first, "numpy", "direct sum in NumPy", "0.6")
    _plot_direct(times, first, "direct", f'method="direct", {first_label}', "black")
    for label, runs in curves.items():
        counts, even = [run.count for run in runs], break_even(runs)
        label += f" (break-even N = {even:,})" if even else ""
        (line,) = times.loglog(counts, [run.seconds for run in runs], ".-", label=label)
        errors.loglog(counts, [max(run.error, 1e-17) for run in runs], ".-", color=line.get_color())
    times.plot([], [], "o:", color="0.3", markerfacecolor="white", markersize=4, label="extrapolated")
    times.set(title=title, ylabel="seconds")
    times.legend()
    errors.set(xlabel="sources = targets", ylabel="error / peak")
    for panel in (times, errors):
        panel.grid(alpha=0.3)
    return figure


def _plot_direct(panel: Axes, runs: list[Run], rival: str, label: str, color: str) -> None:
    points = np.array([(run.count, getattr(run, rival).seconds) for run in runs])
    measured = sum(not getattr(run, rival).extrapolated for run in runs)
    style = {"color": color, "markersize": 4}
    panel.loglog(*points[max(measured - 1, 0) :].T, "o:", markerfacecolor="white", **style)
    panel.loglog(*points[:measured].T, "o-", label=label, **style)


def _plot_work(results: Results) -> Figure:
    figure, panels = plt.subplots(len(FIGURE_3), figsize=_SIZE, sharex=True, layout="constrained")
    for number, (panel, setting) in enumerate(zip(panels, FIGURE_3, strict=True), 3):
        runs = results.curves[setting]
        below = np.zeros(len(runs))
        for route in runs[0].routes:
            shares = [100 * run.routes[route] for run in runs]
            panel.bar([f"{run.count:,}" for run in runs], shares, bottom=below, label=route)
            below += shares
        panel.set(title=f"Table {number}. Division of work, {setting.layout}", ylabel="percent", ylim=(0, 100))
    panels[-1].set_xlabel("sources = targets")
    panels[-1].tick_params("x", rotation=45)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def _plot_blobs(frames: list[BlobFrame]) -> Figure:
    figure, (counts, times, errors) = plt.subplots(
        3, figsize=_SIZE, sharex=True, height_ratios=(1, 3, 1), layout="constrained"
    )
    counts.plot([frame.pixels for frame in frames], label="pixels")
    counts.plot([frame.colours for frame in frames], label="distinct colours")
    counts.set(title="Figure 6. Six colour models of 200 samples", ylabel="foreground", ylim=0)
    times.semilogy([1e3 * frame.numpy for frame in frames], color="0.6", label="all six in NumPy")
    times.semilogy([1e3 * frame.together for frame in frames], color="black", label="all six in one call")
    for index, (person, part) in enumerate(BLOBS):
        times.semilogy([1e3 * frame.each[index] for frame in frames], label=f"person {person} {part}")
    times.set_ylabel("milliseconds")
    errors.semilogy([frame.error for frame in frames], color="black", label="largest")
    errors.axhline(1e-3, color="0.6", linestyle="--", label="bound")
    errors.set(xlabel="frame", ylabel="error of the log")
    for panel in (counts, times, errors):
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
