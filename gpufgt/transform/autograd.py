"""The transform as a node of PyTorch's graph. Imported only when a tensor requires a gradient."""

from typing import Any

import numpy as np
import torch

from gpufgt._arrays import as_array, like
from gpufgt.transform.adjoint import Passes, Tensors
from gpufgt.transform.field import GaussTransform
from gpufgt.transform.kinds import Inputs, is_tracked


def transform(
    given: Inputs, bandwidth: Any, eps: float, method: str, device: str, max_memory: Any, out: Any
) -> torch.Tensor:
    """`gauss_transform`, recorded in the graph."""
    if max_memory is not None or out is not None:
        raise TypeError("max_memory and out cannot be used with tensors that require gradients")
    return _record(Tensors(bandwidth=bandwidth, **given._asdict()), eps=eps, method=method, device=device)


def evaluate(field: GaussTransform, targets: Any, target_scales: Any) -> torch.Tensor:
    """`field(targets)`, recorded in the graph."""
    return _record(Tensors(targets=targets, target_scales=target_scales), field=field)


def _record(arguments: Tensors, **settings: Any) -> torch.Tensor:
    for name in ("source_scales", "target_scales"):
        if is_tracked(scales := getattr(arguments, name)):
            as_array(scales, name)  # raises, saying how to detach
    template = next(filter(is_tracked, arguments))
    tensors = [_as_tensor(value, name, template) for name, value in arguments._asdict().items()]
    return _Forward.apply(Passes(Tensors(*map(is_tracked, tensors)), **settings), *tensors)[0]


def _as_tensor(value: Any, name: str, template: torch.Tensor) -> torch.Tensor | None:
    """Other arrays are copied, since PyTorch would not notice an edit to them before the backward pass."""
    if torch.is_tensor(value) or value is None:
        return value
    array = as_array(value, name)
    array = array.astype(np.float32 if array.dtype == np.float32 else np.float64)
    return like(array, torch.empty(0) if name == "bandwidth" else template)


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(passes: Passes, *tensors: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return passes.forward(Tensors(*tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        ctx.passes, slopes = inputs[0], output[1]
        ctx.mark_non_differentiable(slopes)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(slopes, *inputs[1:])

    @staticmethod
    def backward(ctx: Any, incoming: torch.Tensor | None, _: None) -> tuple[Any, ...]:
        return None, *(Tensors() if incoming is None else _Backward.apply(ctx.passes, incoming, *ctx.saved_tensors))


class _Backward(torch.autograd.Function):
    """A node of its own, because `once_differentiable` detaches silently when `incoming` is a constant."""

    @staticmethod
    def forward(passes: Passes, incoming: torch.Tensor, slopes: torch.Tensor, *tensors: Any) -> tuple[Any, ...]:
        return tuple(passes.backward(Tensors(*tensors), incoming, slopes))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        """Nothing needs saving, but torch.func asks for this method."""

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> None:
        raise RuntimeError("gauss_transform can be differentiated once only: it has no second derivatives")
