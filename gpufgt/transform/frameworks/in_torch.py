"""The operation in PyTorch: `torch.ops.gpufgt.transform`. This module is a `Framework`.

An operator's own gradient serves `backward`, `torch.compile` and `torch.export`, but not `torch.func`. So each call
also goes through an `autograd.Function` with the same rules. It is registered without `torch.library.custom_op`, whose
first call takes seconds to import the compiler.
"""

import inspect
import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch

from gpufgt._arrays import Array, as_array, is_mps, like
from gpufgt._checks import check_eps
from gpufgt._devices import device_of
from gpufgt._eager import eager
from gpufgt.transform.frameworks import operation
from gpufgt.transform.frameworks.derivatives import Transform
from gpufgt.transform.frameworks.operation import Call, Framework, Job, Variables
from gpufgt.transform.kinds import is_traced

xp = torch
owns = torch.is_tensor

_FRAMEWORK = cast(Framework, sys.modules[__name__])
_ARRAYS = len(Call().flat)
_DTYPES = {np.dtype(np.float32): torch.float32, np.dtype(np.float64): torch.float64}


def is_tracked(value: Any) -> bool:
    return torch.is_tensor(value) and value.requires_grad and torch.is_grad_enabled()


def may_be_long(tensor: torch.Tensor) -> bool:
    # Inside `torch.func`, the numbers cannot be looked at.
    return tensor.dtype in (torch.int64, torch.uint64) and not torch._C._are_functorch_transforms_active()


def floats(tensor: torch.Tensor, name: str) -> torch.Tensor:
    if tensor.is_complex() or tensor.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor of real numbers, not {tensor.layout} {tensor.dtype}")
    tensor = tensor.cpu() if is_mps(tensor) else tensor  # The sums work in float64, which Apple's GPU lacks.
    if tensor.dtype in (torch.float32, torch.float64):
        return tensor
    return tensor.float() if tensor.is_floating_point() and tensor.dtype != torch.float16 else tensor.double()


def constant(array: Array, beside: torch.Tensor | None) -> torch.Tensor:
    """It is copied, since PyTorch would not notice an edit before the backward pass."""
    with device_of(array).scope(beside):
        return like(array.copy(), torch.empty(0, device="cpu") if beside is None or is_mps(beside) else beside)


def finish(values: torch.Tensor, beside: torch.Tensor, eps: float | None) -> torch.Tensor:
    if not is_mps(beside):
        return values
    if eps is not None:
        check_eps(eps, np.float32)
    return values.float().to(beside.device)


def apply(job: Job, call: Call) -> Sequence[torch.Tensor]:
    if call.order and not any(is_traced(tensor) for tensor in call.flat if tensor is not None):
        return _Node.forward(job, *call.flat)  # an ordinary backward pass, which needs no node
    if call.order == job.highest_order:
        variables = (_Limit.apply(job, each) if is_tracked(each) else each for each in call.variables)
        call = call._replace(variables=Variables(*variables))
    return _Node.apply(job, *call.flat)


def _run(job: Job, tensors: Sequence[Any]) -> list[torch.Tensor]:
    call = Call.of(tensors)
    with (home := job.home(call)).scope(*tensors):
        arrays = [None if tensor is None else as_array(tensor, "tensor") for tensor in tensors]
        found = zip(job.run(operation.moved_to(home, arrays)), job.results(call), strict=True)
        return [like(home.asarray(array, dtype), beside) for array, (_, dtype, beside) in found]


def _prepare(ctx: Any, job: Job, tensors: Sequence[Any], results: Sequence[torch.Tensor]) -> None:
    call = Call.of(tensors)
    if not call.order and len(results) > 1:
        ctx.mark_non_differentiable(results[1])
        call = call._replace(saved=results[1])
    ctx.job, ctx.count = job, len(results)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*(tensors := call.flat))
    ctx.save_for_forward(*tensors)


def _pull(ctx: Any, needed: Sequence[bool], cotangents: Sequence[Any]) -> list[Any]:
    call = Call.of(tensors := ctx.saved_tensors)
    shapes = [tensor.shape if flag else None for tensor, flag in zip(tensors, needed, strict=False)]
    if call.order == ctx.job.highest_order:  # `_Limit` raises if these are really asked for.
        shapes[: len(Variables._fields)] = Variables()
    return operation.pulled(_FRAMEWORK, ctx.job, call, shapes, cotangents[: ctx.count])


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(job: Job, *tensors: Any) -> tuple[torch.Tensor, ...]:
        if not isinstance(job, Transform):  # An operator cannot hold a fitted object.
            return tuple(_run(job, tensors))
        results = OPERATOR(*tensors, job.log, job.tolerance, job.method, job.device, job.tracked, job.wanted)
        return results[: job.count_results(Call.of(tensors))]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        _prepare(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    @eager
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        return None, *_pull(ctx, ctx.needs_input_grad[1:], cotangents)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        found = operation.pushed(_FRAMEWORK, ctx.job, Call.of(ctx.saved_tensors), tangents)
        return (*found, *[None] * ctx.count)[: ctx.count]

    @staticmethod
    def vmap(_: Any, axes: tuple[int | None, ...], job: Job, *tensors: Any) -> tuple[Any, int]:
        return tuple(operation.mapped(_FRAMEWORK, job, tensors, axes[1:])), 0


# `apply` asks for it in every call, and working it out takes as long as a small sum.
_Node.forward.__signature__ = inspect.signature(_Node.forward)  # type: ignore[attr-defined]


class _Limit(torch.autograd.Function):
    """Passes a variable to a derivative of the highest order, and raises if a gradient must come back through it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(job: Job, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.job = inputs[0]

    @staticmethod
    def backward(ctx: Any, *_: Any) -> None:
        raise ctx.job.too_high()

    jvp = backward


def _job_of(arguments: Sequence[Any]) -> Transform:
    log, tolerance, method, device, tracked, wanted = arguments[_ARRAYS:]
    flags = {"tracked": tuple(tracked), "wanted": tuple(wanted)}
    return Transform(log=log, tolerance=tolerance, method=method, device=device, **flags)


def _padded(results: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """PyTorch can only loop over an operator, for `is_grads_batched`, if that has a fixed number of results."""
    return (*results, *(results[0].new_empty(0) for _ in Variables._fields[len(results) :]))


def _kernel(*arguments: Any) -> tuple[torch.Tensor, ...]:
    return _padded(_run(_job_of(arguments), arguments[:_ARRAYS]))


def _empty_results(*arguments: Any) -> tuple[torch.Tensor, ...]:
    results = _job_of(arguments).results(Call.of(arguments[:_ARRAYS]))
    return _padded([beside.new_empty(shape, dtype=_DTYPES[dtype]) for shape, dtype, beside in results])


def _prepare_operator(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    job, tensors = _job_of(inputs), inputs[:_ARRAYS]
    _prepare(ctx, job, tensors, output[: job.count_results(Call.of(tensors))])


def _operator_gradients(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
    needed = ctx.needs_input_grad[:_ARRAYS]
    if Call.of(ctx.saved_tensors).order == ctx.job.highest_order and any(needed[: len(Variables._fields)]):
        raise ctx.job.too_high()
    return (*_pull(ctx, needed, cotangents), *[None] * (len(ctx.needs_input_grad) - _ARRAYS))


_NAMES = [*Variables._fields, *Call._fields[1:5], *(f"{name}_step_{i}" for i in (1, 2) for name in Variables._fields)]
torch.library.define(
    "gpufgt::transform",
    f"({', '.join(f'Tensor? {name}' for name in _NAMES)}, "
    "bool log, float tolerance, str method, str device, bool[] tracked, bool[] wanted) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    # A call reads its arrays on the host to plan, so a CUDA graph cannot hold it. PyTorch 2.8 added the tag for that.
    tags=[tag for name, tag in torch.Tag.__members__.items() if name in ("pt2_compliant_tag", "cudagraph_unsafe")],
)
torch.library.impl("gpufgt::transform", "default", eager(_kernel))
torch.library.register_fake("gpufgt::transform", _empty_results)
torch.library.register_autograd("gpufgt::transform", _operator_gradients, setup_context=_prepare_operator)
OPERATOR = torch.ops.gpufgt.transform.default
