"""Numba's compiler without the work that plain loops do not need, which is about half of it.

The loops come out the same. Nothing here touches the functions that a program compiles for itself.
"""

import operator
from functools import cache
from types import CodeType
from typing import Any

from numba import types
from numba.core import typed_passes as typed
from numba.core import untyped_passes as untyped
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.lowering import Lower

_ARITHMETIC = {operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.lshift, operator.rshift}
_ARITHMETIC |= {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}


class LoopCompiler(CompilerBase):
    """What `numba.njit` takes as `pipeline_class`."""

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        has_closures = any(isinstance(constant, CodeType) for constant in state.func_id.code.co_consts)
        makes_arrays = state.flags.nrt
        steps = {
            untyped.TranslateByteCode: True,
            untyped.FixupArgs: True,
            untyped.IRProcessing: True,
            untyped.InlineClosureLikes: has_closures,
            untyped.DeadBranchPrune: any(kind == types.none for kind in state.args),
            untyped.GenericRewrites: True,
            untyped.ReconstructSSA: True,
            typed.NopythonTypeInference: True,
            typed.PreLowerStripPhis: True,
            typed.NopythonRewrites: makes_arrays,  # It fuses array expressions.
            typed.IRLegalization: makes_arrays,  # It marks where references are dropped.
            _Lowering: True,
            typed.NoPythonBackend: True,
        }
        passes = _Passes("loop")
        for step in filter(steps.get, steps):
            passes.add_pass(step)
        passes.finalize()
        state.typingctx = _Typing(state.typingctx, makes_arrays)
        kind = _Helper if state.flags.no_cpython_wrapper else _Loop if makes_arrays else _BareLoop
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return [passes]


class _Passes(PassManager):
    _ENFORCING = False  # or the variables' lifetimes are worked out anew after most passes


class _Typing:
    """A typing context that remembers its answers. Numba tries a dozen rules for each `+`, on each of its rounds."""

    def __init__(self, context: Any, makes_arrays: bool) -> None:
        self._context, self._makes_arrays = context, makes_arrays

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, args: Any, named: Any) -> Any:
        if isinstance(function, types.Dispatcher):  # or a helper is compiled anew for each constant that it is given
            args = tuple(map(types.unliteral, args))
        if named:
            return self._context.resolve_function_type(function, args, named)
        return _signature(self._context, self._makes_arrays, function, *args)


@cache
def _signature(context: Any, makes_arrays: bool, function: Any, *args: Any) -> Any:
    return context.resolve_function_type(function, args, {})


class _Lower(Lower):
    def lower_binop(self, result_kind: Any, expression: Any, symbol: Any) -> Any:
        """Numba would work out the types once more."""
        context, called = self.context, self.fndesc.calltypes[expression]
        if symbol not in _ARITHMETIC or not all(isinstance(kind, types.Integer | types.Float) for kind in called.args):
            return super().lower_binop(result_kind, expression, symbol)
        operands = zip((expression.lhs.name, expression.rhs.name), called.args, strict=True)
        values = [context.cast(self.builder, self.loadvar(name), self.typeof(name), kind) for name, kind in operands]
        result = context.get_function(symbol, called)(self.builder, values)
        return context.cast(self.builder, result, called.return_type, result_kind)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed.NativeLowering):
    _name = "gpufgt_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> bool:
        state.flags.no_compile = is_helper = isinstance(state.library, _Helper)
        super().run_pass(state)
        if is_helper:  # Callers find it by its entry point. It has none, so its description stands in.
            state.cr = state.cr._replace(cfunc=state.cr.fndesc)
            state.targetctx.insert_user_function(state.cr.cfunc, state.cr.fndesc, [state.library])
        return True


class _Loop(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":  # It only unpacks arguments, yet would take as long to optimise as a loop.
            for function in module.functions:
                if not function.is_declaration:
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(module)


class _BareLoop(_Loop):
    def _optimize_functions(self, module: Any) -> None:
        """Only reference counts need a round before the module's, which does all this again."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        built = self._codegen._module_pass_manager()
        passes, *builder = built if isinstance(built, tuple) else (built,)  # a pair from Numba 0.62 on
        passes.run(self._final_module, *builder)


class _Helper(_BareLoop):
    """It is optimised and turned into machine code within each caller, and never by itself."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
