"""Stands in for CuPy's RawModule and RawKernel: passes arguments to the executor as CuPy would."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpufgt._cuda.source import declarations, definitions, resolve
from tests.hostcuda import card
from tests.hostcuda.arrays import ndarray, unwrap
from tests.hostcuda.build import build_executor, build_kernel, source_lines

_DEFAULT_SHARED_BYTES = 48 * 1024
_MAX_THREADS = 1024
_THREADS_AT_MOST_REGISTERS = 256  # 65,536 registers a block, and up to 255 a thread


class KernelError(RuntimeError):
    """A kernel did something that is undefined on a card."""


# These mirror the structs of the same names in native/.
class _CompiledKernel(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("describe", ctypes.PYFUNCTYPE(None, ctypes.c_char_p)),
        *((name, ctypes.c_size_t) for name in ("image", "static_shared", "image_end")),
    )


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("start", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("writable", ctypes.c_bool),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.POINTER(_CompiledKernel)),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_size_t),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("buffers", ctypes.POINTER(_Buffer)),
        ("buffer_count", ctypes.c_int),
        ("seed", ctypes.c_uint),
    )


class _Failure(ctypes.Structure):
    _fields_ = (("message", ctypes.c_char * 512), ("code_offset", ctypes.c_size_t))


class RawModule:
    def __init__(self, *, code: str, options: tuple[str, ...], name_expressions: list[str]) -> None:
        self._code, self._options, self._expressions = code, options, name_expressions

    def get_function(self, expression: str) -> "RawKernel":
        if expression not in self._expressions:
            raise KernelError(f"{expression} is not among the module's name expressions")
        return RawKernel(self._code, expression, self._options)


class RawKernel:
    def __init__(self, source: str, expression: str, options: tuple[str, ...]) -> None:
        self._name = expression.partition("<")[0]
        self._expression = expression
        self._library, self._compiled, self._codes = load_kernel(source, expression, options)
        declaration = declarations(source)[self._name]
        self._parameter_names = [text.replace("*", " ").split()[-1] for text in declaration.parameter_texts]
        self.max_threads_per_block = _THREADS_AT_MOST_REGISTERS
        if declaration.launch_bounds:
            bound = resolve(declaration.launch_bounds.split(",")[0], definitions(source))
            self.max_threads_per_block = int(bound) if bound.isdigit() else _MAX_THREADS
        self.shared_size_bytes = self._compiled.image_end - self._compiled.static_shared
        if self.shared_size_bytes > _DEFAULT_SHARED_BYTES + 64:  # the linker pads
            raise KernelError(f"{expression} has {self.shared_size_bytes} bytes of static shared memory")
        # Rounding the padding away matters only to a kernel that asks for all there is.
        self.shared_size_bytes = min(self.shared_size_bytes // 32 * 32, _DEFAULT_SHARED_BYTES)
        self.max_dynamic_shared_size_bytes = _DEFAULT_SHARED_BYTES - self.shared_size_bytes

    def __call__(self, grid: tuple, block: tuple, arguments: tuple, *, shared_mem: int = 0) -> None:
        if shared_mem > self.max_dynamic_shared_size_bytes:
            raise KernelError(f"{self._expression} has not opted in to {shared_mem} shared bytes")
        values, buffers = [], []
        for name, code, argument in zip(self._parameter_names, self._codes, arguments, strict=True):
            passing, dtype = code[0], np.dtype(code[1:])
            self._check_type(name, passing != "v", dtype, argument)
            if passing == "v":
                values.append(np.array(argument))
                continue
            address = 0 if argument is None else argument.data.ptr
            values.append(np.array(address, np.uintp))
            if address:
                buffers.append(_Buffer(address, unwrap(argument).nbytes, name.encode(), passing == "p"))
        state = card.current()
        state.launched.append(self._name)
        state.stream_log.append(("launch", state.current_stream.ptr))
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        request = _Launch(
            ctypes.pointer(self._compiled),
            *(grid, block, shared_mem, addresses),
            *((_Buffer * len(buffers))(*buffers), len(buffers), state.launches),
        )
        failure = _Failure()
        _executor().hostcuda_launch(ctypes.byref(request), ctypes.byref(failure))
        if failure.message:
            where = f" at {source_lines(self._library, failure.code_offset)}" if failure.code_offset else ""
            raise KernelError(f"{self._expression}{where}: {failure.message.decode()}")

    def _check_type(self, name: str, is_pointer: bool, dtype: np.dtype, argument: Any) -> None:
        """Compare an argument with the type that the compiler saw, which `launch` only reads from text."""
        if is_pointer:
            matches = argument is None or (isinstance(argument, ndarray) and argument.dtype == dtype)
        elif dtype.kind == "V":
            matches = isinstance(argument, np.ndarray) and (argument.size, argument.nbytes) == (1, dtype.itemsize)
        else:
            matches = isinstance(argument, np.generic) and argument.dtype == dtype
        if not matches:
            raise KernelError(f"{self._expression} was compiled for {name} of {dtype}, but got {argument!r}")


@cache
def _executor() -> ctypes.PyDLL:
    # PyDLL keeps the GIL, so that launches from several threads take turns.
    return ctypes.PyDLL(build_executor())


@cache
def load_kernel(source: str, expression: str, options: tuple[str, ...]) -> tuple[Path, _CompiledKernel, list[str]]:
    library = build_kernel(source, expression, options)
    compiled = _CompiledKernel.in_dll(ctypes.PyDLL(library), "compiled_kernel")
    description = ctypes.create_string_buffer(1024)
    compiled.describe(description)
    return library, compiled, description.value.decode().split()
