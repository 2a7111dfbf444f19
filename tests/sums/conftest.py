"""Fixtures for the tests of sums."""

from dataclasses import replace

import pytest

from gpufgt._cpu.machine import COSTS


@pytest.fixture
def cpu_prices(monkeypatch):
    """At a GPU's prices, anything small enough for the simulated card is summed directly."""
    prices = replace(COSTS, short_points=0, stencils=None, tile_call=250e3)
    monkeypatch.setattr("gpufgt._cuda.machine.prices", lambda: prices)
