"""The transforms as `torch.compile` traces them: each is one node, which it does not look into.

PyTorch 2.6 cannot trace a union of types, such as `list | tuple`.
"""

from typing import Any

import numpy as np
import torch

from gpufgt._checks import check_eps
from gpufgt._eager import eager
from gpufgt.transform.frameworks import in_torch
from gpufgt.transform.frameworks.calls import record
from gpufgt.transform.frameworks.derivatives import Transform
from gpufgt.transform.kinds import Inputs
from gpufgt.transform.tails.logarithm import check_rtol

# After a graph break in `_trace`, the compiler would follow `_node` as a function of its own.
_record = eager(record)


def gauss_transform(sources: Any, targets: Any, weights: Any = None, **options: Any) -> torch.Tensor | None:
    """None for a call that must leave the graph."""
    others = [options.pop(name, None) for name in ("source_scales", "target_scales", "bandwidth")]
    return _trace([sources, targets, weights, *others], False, options, ("eps", "method", "device"))


def log_gauss_transform(sources: Any, targets: Any, log_weights: Any = None, **options: Any) -> torch.Tensor | None:
    """None for a call that must leave the graph."""
    values = [sources, targets, log_weights, None, None, options.pop("bandwidth", None)]
    return _trace(values, True, options, ("rtol", "device"))


def _trace(values: list[Any], log: bool, options: dict[str, Any], known: tuple[str, ...]) -> torch.Tensor | None:
    options = {name: value for name, value in options.items() if value is not None or name not in ("max_memory", "out")}
    if any(name not in known for name in options) or not isinstance(values[1], torch.Tensor):
        return None
    values = [torch.as_tensor(value) if isinstance(value, np.ndarray) else value for value in values]
    bandwidth = values[-1]
    if type(bandwidth) in (int, float):
        values[-1] = torch.ones((), dtype=torch.float64, device="cpu") * bandwidth  # a new value compiles nothing new
    elif type(bandwidth) in (list, tuple) and all(type(width) in (int, float) for width in bandwidth):
        values[-1] = torch.tensor(bandwidth, dtype=torch.float64, device="cpu")
    if not all(value is None or isinstance(value, torch.Tensor) for value in values):
        return None
    if values[0] is None or bandwidth is None:  # The call itself will say what is wrong.
        return None
    if any(points.dtype in (torch.int64, torch.uint64) for points in values[:2]):  # They may need origins.
        return None
    return _node(*values, log=log, tolerance=options.pop(known[0], 1e-6), **options)


@torch.compiler.allow_in_graph
def _node(*tensors: Any, log: bool, tolerance: float, **options: str) -> torch.Tensor:
    tolerance = float(tolerance) if isinstance(tolerance, torch.SymFloat) else tolerance
    job = Transform(log=log, tolerance=(check_rtol if log else check_eps)(tolerance), **options)  # type: ignore[arg-type]
    return _record(in_torch, job, Inputs(*tensors[:-1]), tensors[-1])
