"""Derivatives in the query points of anything fitted that knows its own slopes: a kept transform, or a density."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpufgt._arrays import Array
from gpufgt._devices import device_of
from gpufgt.transform.frameworks.calls import read_floats, require_one_each
from gpufgt.transform.frameworks.derivatives import Transform, along, nan_unless_finite
from gpufgt.transform.frameworks.operation import (
    Call,
    Job,
    Variables,
    record_values,
    refuse_scales,
    widest_of,
    with_constants,
)
from gpufgt.transform.frameworks.pulls import pulls_and_moments
from gpufgt.transform.kinds import framework_for

Table = Callable[[Array, Array | None, bool], Array]
"""From points (m, d), any scales (m,) and whether slopes are wanted, to k values or k * (1 + d) numbers for each."""


def at_queries(
    table: Table,
    queries: Any,
    name: str,
    dims: int,
    *,
    columns: int | None = None,
    dtype: DTypeLike = np.float64,
    scales: Any = None,
    eps: float | None = None,
    whole: Callable[[], tuple[Transform, Call]] | None = None,
) -> Any:
    """The values (m,) or (m, `columns`) at `queries` (m, d) or (m,), recorded by the framework that traces those.

    They are float32 if `dtype` and the queries are. If they are those of a transform, `whole` may give that, with all
    its arrays but the targets. They then have second derivatives too.
    """
    framework = framework_for(queries, scales)
    refuse_scales(False, framework.is_tracked(scales))
    points, read_scales = read_floats(framework, queries, name), read_floats(framework, scales, "target_scales")
    points = points.reshape(points.shape[0], 1 if points.shape[0] else dims) if points.ndim == 1 else points
    if points.ndim != 2 or points.shape[1] != dims:
        raise ValueError(f"{name} must have shape (n, {dims}) like the sources, not {tuple(points.shape)}")
    require_one_each(read_scales, tuple(points.shape), "target_scales")
    job = _Queries(table=table, columns=1 if columns is None else columns, dtype=np.dtype(dtype), whole=whole)
    beside = queries if framework.owns(queries) else scales
    call = with_constants(framework, Call(Variables(targets=points), target_scales=read_scales), beside)
    values = record_values(framework, job, call)
    return framework.finish(values.squeeze(-1) if columns is None else values, beside, eps)


@dataclass(frozen=True, kw_only=True)
class _Queries(Job):
    table: Table
    columns: int
    dtype: np.dtype
    whole: Callable[[], tuple[Transform, Call]] | None

    @property
    def highest_order(self) -> int:
        return 1 if self.whole is None else 2

    def values(self, call: Call) -> tuple[int, np.dtype]:
        return self.columns, np.promote_types(self.dtype, widest_of(call.variables.targets))

    def saved(self, call: Call) -> tuple[int, np.dtype] | None:
        return (1 + call.variables.targets.shape[-1], self.values(call)[1]) if any(self.tracked) else None

    def run(self, call: Call) -> list[Array]:
        if call.order == 2:
            return self._run_whole(call)
        if not call.order:
            table = self._table(call, sloped=any(self.tracked))
            return [table[..., 0].copy(), table] if any(self.tracked) else [table[..., 0]]
        if spoilt := nan_unless_finite(self, call):
            return spoilt
        slopes = self._table(call, sloped=True) if call.saved is None else call.saved
        if call.incoming is None:
            return [along(slopes, call.directions[0].targets)]
        return [pulls_and_moments(slopes, call.incoming, call.variables.targets, None)[0]]

    def _table(self, call: Call, sloped: bool) -> Array:
        """(..., m, k, 1 + d), or 1 without slopes."""
        points, scales, home = call.variables.targets, call.target_scales, device_of(call.variables.targets)
        if scales is not None:
            points, scales = home.xp.broadcast_arrays(points, scales[..., None])
            scales = scales[..., 0].ravel()
        table = home.asarray(self.table(points.reshape(-1, points.shape[-1]), scales, sloped))
        return table.reshape(*points.shape[:-1], self.columns, 1 + sloped * points.shape[-1])

    def _run_whole(self, call: Call) -> list[Array]:
        assert self.whole is not None
        (job, constants), home, leading = self.whole(), device_of(call.variables.targets), (None,) * len(call.batch)
        arrays = [
            own if constant is None else home.asarray(constant)[leading]
            for own, constant in zip(call._replace(saved=None).flat, constants.flat, strict=True)
        ]
        return replace(job, wanted=self.wanted).run(Call.of(arrays))
