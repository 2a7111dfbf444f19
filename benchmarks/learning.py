"""Kernel sums with gradients, beside GeomLoss, KeOps and dense PyTorch.

    python -m benchmarks.learning [sinkhorn] [mmd] [clouds]

The first two time the recipes of docs/learning.md. Their peers would take minutes, so they are checked and timed on
fewer points, and a time marked * is extrapolated. KeOps compiles with g++ on its first run, which takes a minute more.
"""

import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gpufgt import gauss_transform, get_num_threads, log_gauss_transform

POINTS = 100_000
Loss = Callable[..., torch.Tensor]


def recipe(name: str) -> Loss:
    """A function that the manual defines."""
    page, names = (Path(__file__).parents[1] / "docs/learning.md").read_text(encoding="utf-8"), dict[str, Any]()
    for block in re.findall(r"^```python\n((?:import|def) .*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(block, names)
    return names[name]


def with_gradients(loss: Loss, tensors: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
    value = loss(*tensors)
    return [value.detach(), *torch.autograd.grad(value, [each for each in tensors if each.requires_grad])]


def seconds(loss: Loss, tensors: tuple[torch.Tensor, ...], repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        with_gradients(loss, tensors)
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def require_same(ours: Loss, peer: Loss, tensors: tuple[torch.Tensor, ...], tolerance: float) -> None:
    for found, expected in zip(with_gradients(ours, tensors), with_gradients(peer, tensors), strict=True):
        assert (found - expected).norm() <= tolerance * expected.norm()


def report(name: str, ours: float, peer: float, target: float | None, extrapolated: bool = False) -> None:
    times = f"{1e3 * ours:10,.1f} ms {1e3 * peer:12,.1f} ms{'*' if extrapolated else ' '}"
    print(f"{name:54}{times}{peer / ours:9,.1f}x", f"(target {target:,}x)" if target else "", flush=True)


def two_clouds(layout: str, count: int, dims: int) -> tuple[torch.Tensor, torch.Tensor]:
    """About one unit across together. The first needs a gradient."""
    torch.manual_seed(0)
    if layout == "ring":
        directions = torch.nn.functional.normalize(torch.randn(count, dims))
        x, y = 0.4 + 0.08 * torch.randn(count, dims), 0.55 + (0.35 + 0.02 * torch.randn(count, 1)) * directions
    else:
        x, y = 0.7 * torch.rand(count, dims), 0.7 * torch.rand(count, dims) + 0.3
    return x.requires_grad_(), y


def sinkhorn() -> None:
    from geomloss import SamplesLoss

    # GeomLoss works on its clusters in linear time. Below their size, it also sums over the close pairs.
    for blur, target, counts, powers in ((0.05, 5, [POINTS], [1]), (0.01, 30, [8000, 20_000], [1, 2])):
        ours, peer = partial(recipe("sinkhorn"), blur=blur), SamplesLoss("sinkhorn", blur=blur, backend="multiscale")
        for layout in ("squares", "ring"):
            # The check is against its sum of every pair, from which `multiscale` can be several percent off.
            require_same(
                ours, SamplesLoss("sinkhorn", blur=blur, backend="tensorized"), two_clouds(layout, 1500, 2), 5e-3
            )
            with_gradients(peer, two_clouds(layout, 500, 2))  # compiles
            times = [seconds(peer, two_clouds(layout, count, 2), 1) for count in counts]
            whole = np.linalg.solve((np.array(counts)[:, None] / POINTS) ** powers, times).sum()
            found = seconds(ours, two_clouds(layout, POINTS, 2), 3)
            report(f"Sinkhorn, {layout}, blur {blur}: GeomLoss multiscale", found, whole, target, counts != [POINTS])


def mmd() -> None:
    from geomloss import SamplesLoss

    count = 8000
    for blur in (0.1, 0.05):
        ours, peer = partial(recipe("mmd"), bandwidth=blur), SamplesLoss("gaussian", blur=blur, backend="online")
        require_same(ours, peer, two_clouds("squares", 2000, 3), 1e-3)
        whole = seconds(peer, two_clouds("squares", count, 3), 2) * (POINTS / count) ** 2
        report(
            f"MMD in 3-D, bandwidth {blur}: KeOps",
            seconds(ours, two_clouds("squares", POINTS, 3), 5),
            whole,
            1000,
            True,
        )


def clouds() -> None:
    def exponents(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        x, y = x / 0.2, y / 0.2
        return torch.baddbmm(-0.5 * (y * y).sum(2)[:, :, None] - 0.5 * (x * x).sum(2)[:, None], y, x.mT)

    def squared(function: Loss) -> Loss:
        return lambda *tensors: function(*tensors).square().sum()

    for name, function, dense, target in (
        ("sums", gauss_transform, lambda x, y, w: exponents(x, y).exp() @ w[..., None], 1),
        ("logs", log_gauss_transform, lambda x, y, w: (exponents(x, y) + w[:, None]).logsumexp(2), None),
    ):
        ours, peer = squared(partial(function, bandwidth=0.2)), squared(dense)
        for dtype in (torch.float32, torch.float64):
            tensors = tuple(torch.rand(256, 64, *last, dtype=dtype, requires_grad=True) for last in ((3,), (3,), ()))
            require_same(ours, peer, tensors, 1e-4)
            times = seconds(ours, tensors, 50), seconds(peer, tensors, 50)
            report(f"256 clouds of 64, {name}, {str(dtype)[6:]}: dense PyTorch", *times, target)


if __name__ == "__main__":
    torch.set_num_threads(get_num_threads())
    print(f"{'Forward and backward':54}{'gpufgt':>13}{'peer':>16}")
    for benchmark in (clouds, mmd, sinkhorn):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
