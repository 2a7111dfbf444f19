"""Keep `torch.compile` from tracing into gpufgt, whose planning and loops it cannot follow."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def eager(
    function: Callable[Arguments, Result], traced: Callable[..., Any] | None = None
) -> Callable[Arguments, Result]:
    """Make a public function a graph break, so that it runs as it is, with gradients, inside compiled code."""
    untraced = None

    # Apart from `wrapper`, or PyTorch 2.6 would compile each graph that holds it again once `untraced` is set.
    def call_untraced(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        nonlocal untraced
        if untraced is None:
            untraced = sys.modules["torch"].compiler.disable(function)
        return untraced(*args, **kwargs)

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        # PyTorch loads its compiler on first use, and until then nothing can be tracing.
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        compiler = sys.modules["torch"].compiler
        if traced is not None and compiler.is_dynamo_compiling() and (node := traced(*args, **kwargs)) is not None:
            return node
        return call_untraced(*args, **kwargs)

    return wrapper


def eager_unless(traced: Callable[..., Any]) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """`eager`, except that the compiler first traces `traced`, and keeps its result in the graph if it is not None."""
    return partial(eager, traced=traced)
