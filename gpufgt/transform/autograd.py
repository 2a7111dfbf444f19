"""PyTorch gradients of the transform, each of which is itself a transform. Imported only for tensors in a graph.

With G the transform of the weights w, and H that of the incoming gradient g from the targets back to the sources:

    d weights = H(s)        d sources = sum over columns of w grad H(s)        d targets = the same of g grad G(t)

Stretching an axis of the points and its bandwidth together changes nothing, which gives the last one:

    d bandwidth = -(sum (s - centre) d sources + sum (t - centre) d targets) / bandwidth
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from gpufgt._arrays import as_array, like
from gpufgt._checks import check_bandwidth, check_eps, check_points, check_weights, require_finite
from gpufgt._devices import device_of
from gpufgt.transform.field import GaussTransform, SingleUse
from gpufgt.transform.kinds import Inputs, is_tracked
from gpufgt.transform.scales import check_scales

_FINEST_EPS = 1e-12
_PLAIN_LEVER = 16
"""The bandwidth's formula multiplies errors by the bandwidths from the centre to a point. Beyond this many, the
transforms are made finer to match."""
_LONGEST_LEVER = 1000
"""Up to this lever the formula beats differences, even when the transforms can be made no finer."""

# A central difference of sixth order in the log of the bandwidth. It errs by about 1e-10, and multiplies the errors
# of the transforms by 183.
_STEP, _STENCIL, _DIFFERENCE_EPS = 0.01, (3 / 4, -3 / 20, 1 / 60), 0.04


class _Tensors(NamedTuple):
    sources: Any
    targets: Any
    weights: Any
    bandwidth: Any
    source_scales: Any
    target_scales: Any


@dataclass
class _Call:
    """What a forward pass is asked for, and what it leaves for the backward pass."""

    tracked: _Tensors
    """Whether each argument needs a gradient."""
    eps: float = 0.0
    method: str = "auto"
    device: str = "auto"
    field: GaussTransform | None = None
    """A kept transform, which stands for all arguments but the targets and their scales."""
    centre: list[float] | None = None
    """Of the points, if the bandwidth's gradient is to come from the formula."""

    def transform(self, points: Any, weights: Any, bandwidth: Any, scales: Any, eps: float) -> GaussTransform:
        return SingleUse(
            points,
            weights,
            bandwidth=bandwidth,
            eps=eps,
            source_scales=scales,
            method=self.method,
            device=self.device,
        )


def transform(
    given: Inputs, bandwidth: Any, eps: float, method: str, device: str, max_memory: Any, out: Any
) -> torch.Tensor:
    """`gauss_transform`, recorded in PyTorch's graph."""
    if max_memory is not None or out is not None:
        raise TypeError("max_memory and out cannot be used with tensors that require gradients")
    tensors = _as_tensors(_Tensors(*given[:3], bandwidth, *given[3:]))
    call = _Call(_Tensors(*map(is_tracked, tensors)), eps, method, device)
    return _Transform.apply(call, *tensors)[0]


def evaluate(field: GaussTransform, targets: Any, target_scales: Any) -> torch.Tensor:
    """`field(targets)`, recorded in PyTorch's graph."""
    tensors = _as_tensors(_Tensors(None, targets, None, None, None, target_scales))
    return _Transform.apply(_Call(_Tensors(*map(is_tracked, tensors)), field=field), *tensors)[0]


def _as_tensors(arguments: _Tensors) -> _Tensors:
    """Other arrays are copied, since PyTorch would not notice an edit to them before the backward pass."""
    for name in ("source_scales", "target_scales"):
        if is_tracked(scales := getattr(arguments, name)):
            as_array(scales, name)  # raises, saying how to detach
    template = next(filter(is_tracked, arguments))
    return _Tensors(
        *(
            value if value is None or torch.is_tensor(value) else _copy(value, name, template)
            for name, value in zip(_Tensors._fields, arguments, strict=True)
        )
    )


def _copy(value: Any, name: str, template: torch.Tensor) -> torch.Tensor:
    array = as_array(value, name)
    array = array.astype(array.dtype if array.dtype.char == "f" else np.float64)
    return (
        torch.as_tensor(array) if name == "bandwidth" and type(array) is np.ndarray else like(array, template)
    )


class _Transform(torch.autograd.Function):
    """Returns the values, and the (m, k, 1 + d) values and slopes if the backward pass will need them."""

    @staticmethod
    def forward(call: _Call, *arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
        tensors = _Tensors(*arguments)
        targets, dtype = tensors.targets, None
        if call.tracked.bandwidth:
            dtype = _plan_bandwidth(call, tensors)
            targets = targets.double()  # so that the slopes are float64
        field = call.field or call.transform(
            tensors.sources, tensors.weights, tensors.bandwidth, tensors.source_scales, call.eps
        )
        sloped = call.tracked.targets or call.centre is not None
        sums = field._evaluate(targets, tensors.target_scales, sloped, with_values=True)
        values = sums[..., 0] if sloped else sums
        values = values.to(dtype or values.dtype, memory_format=torch.contiguous_format, copy=sloped)
        return values, _by_column(sums, 3) if sloped else sums.new_empty(0)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        ctx.call = inputs[0]
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[1], *inputs[1:])

    @staticmethod
    def backward(ctx: Any, incoming: torch.Tensor | None, _: None) -> tuple[Any, ...]:
        if incoming is None:
            return (None,) * (1 + len(_Tensors._fields))
        return None, *_Backward.apply(ctx.call, incoming, *ctx.saved_tensors), None, None


class _Backward(torch.autograd.Function):
    """The backward pass as a node of its own. `once_differentiable` would detach it when `incoming` is constant."""

    @staticmethod
    def forward(
        call: _Call, incoming: torch.Tensor, slopes: torch.Tensor, *arguments: Any
    ) -> tuple[Any, ...]:
        tensors = _Tensors(*arguments)
        # Loss scalers overflow on purpose, and look for it in the gradients.
        finite = math.isfinite(incoming.sum()) or bool(incoming.isfinite().all())
        found = _gradients(call, tensors, incoming, slopes) if finite else None
        return tuple(
            None
            if not tracked
            else torch.full_like(tensor, math.nan)
            if found is None
            else found[name].reshape(tensor.shape).to(tensor)
            for name, tensor, tracked in zip(_Tensors._fields[:4], tensors, call.tracked, strict=False)
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> None:
        raise RuntimeError("gauss_transform can be differentiated once only: it has no second derivatives")


def _gradients(
    call: _Call, tensors: _Tensors, incoming: torch.Tensor, slopes: torch.Tensor
) -> dict[str, Any]:
    tracked, found, by_formula = call.tracked, {}, call.centre is not None
    if tracked.targets or by_formula:
        found["targets"] = _pull(incoming, slopes)
    if (sloped := tracked.sources or by_formula) or tracked.weights:
        reverse = call.transform(
            tensors.targets, incoming, tensors.bandwidth, tensors.target_scales, call.eps
        )
        sources = tensors.sources.double() if tracked.bandwidth else tensors.sources
        sums = reverse._evaluate(sources, tensors.source_scales, sloped, with_values=True)
        found["weights"] = sums[..., 0] if sloped else sums
        if sloped:
            found["sources"] = _pull(tensors.weights, _by_column(sums, 3))
    if call.centre is not None:
        stretch = sum(
            _moment(getattr(tensors, side), call.centre, found[side]) for side in ("sources", "targets")
        )
        found["bandwidth"] = (-stretch / tensors.bandwidth.cpu()).sum_to_size(tensors.bandwidth.shape)
    elif tracked.bandwidth:
        found["bandwidth"] = _bandwidth_by_differences(call, tensors, incoming)
    return found


def _by_column(tensor: torch.Tensor, ndim: int) -> torch.Tensor:
    return tensor if tensor.ndim == ndim else tensor.unsqueeze(1)


def _pull(weights: torch.Tensor | None, sums: torch.Tensor) -> torch.Tensor:
    """(n, d): the slopes in `sums`, (n, k, 1 + d), weighted and summed over the columns."""
    if weights is None:
        return sums[:, 0, 1:]
    pulls = sums[:, :, 1:] * _by_column(weights, 2).to(sums)[:, :, None]
    return pulls[:, 0] if pulls.shape[1] == 1 else pulls.sum(dim=1)


def _moment(points: torch.Tensor, centre: list[float], pulls: torch.Tensor) -> torch.Tensor:
    """(d,): the sum of (points - centre) * pulls."""
    points = points.reshape(pulls.shape).to(pulls)
    return torch.stack([(points[:, k] - middle) @ pulls[:, k] for k, middle in enumerate(centre)]).cpu()


def _plan_bandwidth(call: _Call, tensors: _Tensors) -> torch.dtype:
    """Choose between the formula and differences, and the eps that goes with it. Returns the values' dtype."""
    device = device_of(tensors.targets)
    with device.scope(*tensors):
        sources = check_points(tensors.sources, "sources", finite=False)
        targets = check_points(tensors.targets, "targets", sources.shape[1], finite=False)
        weights = (
            sources if tensors.weights is None else check_weights(tensors.weights, len(sources), finite=False)
        )
        dtype = np.result_type(sources.dtype, targets.dtype, weights.dtype)
        eps, bandwidth = check_eps(call.eps, dtype), check_bandwidth(tensors.bandwidth, sources.shape[1])
        narrowest, ends = bandwidth, []
        for side, points, scales in (("source", sources, tensors[4]), ("target", targets, tensors[5])):
            scales = check_scales(scales, len(points), bandwidth, f"{side}_scales")
            if len(points):
                narrowest = narrowest * (1.0 if scales is None else float(scales.min()))
                ends.append(device.loops("weights").extremes(device.asarray(points)))
                if not np.isfinite(ends[-1]).all():
                    require_finite(points, f"{side}s")
    halves = np.concatenate(ends or [np.zeros((1, len(bandwidth)))]) / 2
    low, high = halves.min(axis=0), halves.max(axis=0)
    with np.errstate(over="ignore"):
        lever = float(((high - low) / narrowest).max())
    finer = eps * _PLAIN_LEVER / max(lever, _PLAIN_LEVER)
    if finer >= _FINEST_EPS or lever <= _LONGEST_LEVER:
        call.centre, call.eps = (low + high).tolist(), max(finer, _FINEST_EPS)
    return torch.float32 if dtype == np.float32 else torch.float64


def _bandwidth_by_differences(call: _Call, tensors: _Tensors, incoming: torch.Tensor) -> torch.Tensor:
    """Six transforms for each entry of the bandwidth, whose error does not depend on where the points lie."""
    bandwidth, targets, incoming = (
        tensors.bandwidth.cpu().double(),
        tensors.targets.double(),
        incoming.double(),
    )
    eps = max(_DIFFERENCE_EPS * call.eps, _FINEST_EPS)
    # The values grow like the bandwidth to the power of the axes that it stretches.
    step = _STEP * min(1, 3 * bandwidth.numel() / math.prod(targets.shape[1:]))

    def loss(entry: int, steps: int) -> float:
        moved = bandwidth.clone()
        moved.view(-1)[entry] *= math.exp(steps * step)
        field = call.transform(tensors.sources, tensors.weights, moved, tensors.source_scales, eps)
        return float((field(targets, target_scales=tensors.target_scales) * incoming).sum())

    slopes = [
        sum(factor * (loss(entry, steps) - loss(entry, -steps)) for steps, factor in enumerate(_STENCIL, 1))
        for entry in range(bandwidth.numel())
    ]
    return bandwidth.new_tensor(slopes) / (step * bandwidth.reshape(-1))
