"""`gpufgt paper`, and the measuring tools behind it."""

import csv
import math
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from gpufgt import _timing, paper
from gpufgt._reference import SpotCheck, direct_log_density, direct_sum
from gpufgt._timing import DirectClock, DirectTime, Timed, format_ratio, format_seconds
from gpufgt.cli import main
from gpufgt.paper import experiments

SMALL = ["paper", "--largest", "150", "--frames", "1"]


@pytest.fixture(autouse=True)
def hasty(monkeypatch, tmp_path):
    monkeypatch.setattr(_timing, "_REPEAT_SECONDS", 0)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)


def test_the_command_writes_every_table_and_figure(tmp_path, capsys):
    assert main([*SMALL, "--device", "cpu"]) == 0
    captured, folder = capsys.readouterr(), tmp_path / "gpufgt-paper"
    for title in ("Table 2", "Table 3", "Table 4", "Table 5", "Figure 3", "Figure 4", "Figure 5", "Figure 6"):
        assert f"{title}. " in captured.out and f"{title}. " in (folder / "tables.txt").read_text()
    assert "%|" in captured.err
    assert [np.asarray(Image.open(path)).std() > 10 for path in folder.glob("*.png")] == [True] * 6
    rows = list(csv.DictReader((folder / "runs.csv").read_text().splitlines()))
    assert [row["count"] for row in rows] == ["50", "100", "150"] * 10
    assert all(float(row["error"]) <= float(row["eps"]) for row in rows)

    assert main([*SMALL, "--out", str(folder)]) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_tables_need_no_matplotlib(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delitem(sys.modules, "gpufgt.paper.plots", raising=False)
    assert main(SMALL) == 1
    assert ".[plot]" in capsys.readouterr().err and not list(tmp_path.iterdir())
    assert main([*SMALL, "--no-plots", "--quiet", "--out", str(tmp_path)]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["runs.csv", "tables.txt"]


def test_a_wrong_answer_gives_a_failing_status(monkeypatch, capsys):
    sound = experiments.gauss_transform
    monkeypatch.setattr(experiments, "gauss_transform", lambda *args, **options: sound(*args, **options) * 1.001)
    assert main([*SMALL, "--no-plots"]) == 1
    assert "past its bound" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--largest", "--frames"])
def test_bad_counts_are_refused_before_any_work(option, tmp_path, capsys):
    assert main(["paper", option, "0"]) == 1
    assert f"{option} must be from 1" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_it_measures_on_each_device(device, monkeypatch):
    scene = paper.blobs.crossing_scene
    monkeypatch.setattr(paper.blobs, "crossing_scene", lambda frames: scene(frames, (90, 160)))
    results = paper.measure([120], frames=1, device=device, progress=False)
    for setting, (run,) in results.curves.items():
        assert run.error <= setting.eps and sum(run.routes.values()) == pytest.approx(1)
    (frame,) = results.blobs
    assert frame.error <= 1e-3 and 0 < frame.colours <= frame.pixels


def test_the_settings_are_the_papers():
    assert math.exp(-0.5 * (0.05 / paper.Setting().bandwidth) ** 2) == pytest.approx(math.exp(-1))
    sources, targets, _ = experiments._points(paper.Setting("clustered sources", dims=3), 4000)
    radii = np.linalg.norm(sources - 0.5, axis=1)
    assert radii.max() <= 0.1 and np.mean(radii < 0.05) == pytest.approx(1 / 8, abs=0.02)
    assert targets.std() == pytest.approx(12**-0.5, abs=0.01)


def test_break_even_ignores_ties_and_leads_that_do_not_last():
    def runs(*leads, direct=0.0):
        times = (DirectTime(lead, False) for lead in leads)
        return [paper.Run(n, 1.0, 0.0, {"direct": direct}, time, time) for n, time in enumerate(times, 1)]

    assert paper.break_even(runs(2, 0.5, 1.1, 3, 9)) == 4
    assert paper.break_even(runs(2, 0.5)) is None
    assert paper.break_even(runs(2, 2, direct=1.0)) is None
    assert paper.break_even(runs(2, 2, direct=1.0), "numpy") == 1


def test_long_direct_sums_are_extrapolated_and_marked(monkeypatch):
    def microsecond_a_pair(call, _):
        seconds = 1e-6 * len(call.args[0]) * len(call.args[1])
        assert seconds < 1
        return Timed(None, seconds, seconds)

    monkeypatch.setattr(_timing, "time_call", microsecond_a_pair)
    clock = DirectClock(*np.zeros((3, 20_000, 1)), 1.0)
    assert [str(clock.time(count)) for count in (100, 500, 20_000, 200)] == ["10 ms", "250 ms", "~6.67 min", "40 ms"]


def test_numbers_read_well():
    assert [format_seconds(t) for t in (1.234e-5, 0.9999, 99, 7200)] == ["0.0123 ms", "1 s", "99 s", "2 h"]
    assert [format_ratio(ratio) for ratio in (0.512, 7.84, 1_234_567)] == ["0.51x", "7.8x", "1,200,000x"]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 4), st.sampled_from([0.01, 1.0]))
def test_the_references_agree_with_scipy(n, m, dims, width):
    random = np.random.default_rng(n)
    sources, targets, weights = random.random((n, dims)), random.random((m, dims)), random.normal(size=n)
    bandwidth = width * np.arange(1, dims + 1)
    exponents = -0.5 * cdist(targets / bandwidth, sources / bandwidth, "sqeuclidean")
    values = np.exp(exponents) @ weights
    np.testing.assert_allclose(direct_sum(sources, targets, weights, bandwidth), values, atol=1e-11)
    logs = logsumexp(exponents, axis=1) - np.log(n * np.prod(np.sqrt(2 * np.pi) * bandwidth))
    np.testing.assert_allclose(direct_log_density(sources, targets, bandwidth), logs, atol=1e-9)

    spots = SpotCheck(sources, targets, weights, bandwidth, 5)
    assert spots.error(values) < 1e-11 and spots.error(values + spots.peak) == pytest.approx(1)
    values[m // 3] = np.nan
    assert math.isnan(spots.error(values))
