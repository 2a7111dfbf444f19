"""The transforms as `torch.compile` traces them: each is one node, which it does not look into."""

from typing import Any

import numpy as np
import torch

from gpufgt._checks import check_eps
from gpufgt.transform.frameworks import in_torch
from gpufgt.transform.frameworks.calls import record
from gpufgt.transform.frameworks.derivatives import Transform
from gpufgt.transform.kinds import Inputs
from gpufgt.transform.tails.logarithm import check_rtol


def gauss_transform(
    sources: Any,
    targets: Any,
    weights: Any = None,
    *,
    bandwidth: Any,
    eps: float = 1e-6,
    source_scales: Any = None,
    target_scales: Any = None,
    method: str = "auto",
    device: str = "auto",
    max_memory: Any = None,
    out: Any = None,
) -> torch.Tensor | None:
    """None for a call that must leave the graph."""
    if max_memory is not None or out is not None:
        return None
    return _trace([sources, targets, weights, source_scales, target_scales, bandwidth], False, eps, method, device)


def log_gauss_transform(
    sources: Any, targets: Any, log_weights: Any = None, *, bandwidth: Any, rtol: float = 1e-6, device: str = "auto"
) -> torch.Tensor | None:
    """None for a call that must leave the graph."""
    return _trace([sources, targets, log_weights, None, None, bandwidth], True, rtol, "auto", device)


def _trace(values: list[Any], log: bool, tolerance: float, method: str, device: str) -> torch.Tensor | None:
    if not isinstance(values[1], torch.Tensor):
        return None
    values = [torch.as_tensor(value) if isinstance(value, np.ndarray) else value for value in values]
    bandwidth = values[-1]
    if type(bandwidth) in (int, float):
        values[-1] = torch.ones((), dtype=torch.float64, device="cpu") * bandwidth  # a new value compiles nothing new
    elif isinstance(bandwidth, list | tuple) and all(type(width) in (int, float) for width in bandwidth):
        values[-1] = torch.tensor(bandwidth, dtype=torch.float64, device="cpu")
    if not all(value is None or isinstance(value, torch.Tensor) for value in values) or values[0] is None:
        return None
    if any(points.dtype in (torch.int64, torch.uint64) for points in values[:2]):  # They may need origins.
        return None
    return _node(*values, log=log, tolerance=tolerance, method=method, device=device)


@torch.compiler.allow_in_graph
def _node(*tensors: Any, log: bool, tolerance: float, method: str, device: str) -> torch.Tensor:
    tolerance = float(tolerance) if isinstance(tolerance, torch.SymFloat) else tolerance
    job = Transform(log=log, tolerance=(check_rtol if log else check_eps)(tolerance), method=method, device=device)
    return record(in_torch, job, Inputs(*tensors[:-1]), tensors[-1])
