"""Builds the executor and the kernels with g++, and keeps the results on disk."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

NATIVE = Path(__file__).parent / "native"
CACHE = Path(__file__).parents[2] / "build" / "hostcuda"

_COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-fno-plt", f"-I{NATIVE}")
_KERNEL_FLAGS = (
    *("-O1", "-g1", "-w", "-fvisibility=hidden", "-fno-strict-aliasing", "-fno-math-errno"),
    # These passes add loads and stores that the source does not have, which would look like races.
    *("-fno-tree-loop-im", "-fno-tree-cselim", "-fno-hoist-adjacent-loads"),
    "-fsanitize=thread,bounds,alignment,integer-divide-by-zero",
    "-fno-sanitize-recover=bounds,alignment,integer-divide-by-zero",
    *("--param=tsan-distinguish-volatile=1", "--param=tsan-instrument-func-entry-exit=0"),
    # The executor supplies the sanitizers' hooks, and no start-up file may put anything in .bss.
    *("-nostdlib", "-fno-threadsafe-statics", "-Wl,-z,defs"),
)
_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+(?:__align__\(.*?\)\s+)?([\w: ]+?)\s+(\w+)\[\];")


class CompileError(RuntimeError):
    """g++ refused a kernel."""


def why_unavailable() -> str | None:
    """Why the host executor cannot run on this machine; None if it can."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the host executor needs x86-64 Linux"
    return None if shutil.which("g++") else "the host executor needs g++"


@cache
def build_executor() -> Path:
    """The shared library that schedules fibers and checks their memory accesses."""
    return _build('#include "scheduler.cpp"\n#include "memory_checks.cpp"\n', ("-O2", "-Wl,-Bsymbolic-functions"))


def build_kernel(source: str, expression: str, options: tuple[str, ...]) -> Path:
    """A shared library that exports the kernel `expression` of `source`."""
    source = _DYNAMIC_SHARED.sub(r"\1* const \2 = reinterpret_cast<\1*>(hostcuda::dynamic_shared);", source)
    headers = "".join(f'#include "{name}.h"\n' for name in ("cuda_language", "cuda_math", "entry"))
    macros = [option for option in options if option.startswith("-D")]
    libraries = (str(build_executor()), "-lm", "-lc", "-lgcc")
    return _build(f"{headers}{source}\nEXPORT_KERNEL({expression})\n", (*_KERNEL_FLAGS, *macros, *libraries))


def source_lines(library: Path, offset: int) -> str:
    """The lines of kernel source that the instruction at `offset` came from, innermost first."""
    found = subprocess.run(["addr2line", "-ise", library, hex(offset)], capture_output=True, text=True).stdout
    return ", called from ".join(re.findall(r"\S+\.cuh?:\d+", found))


@cache
def _native_text() -> str:
    return "".join(path.read_text() for path in sorted(NATIVE.iterdir()))


def _build(source: str, flags: tuple[str, ...]) -> Path:
    key = hashlib.sha256(repr((_native_text(), source, _COMMON_FLAGS, flags)).encode()).hexdigest()
    library = CACHE / f"{key[:24]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = library.with_suffix(f".{os.getpid()}")  # other test processes share the cache
        command = ["g++", *_COMMON_FLAGS, "-x", "c++", "-", "-x", "none", *flags, "-o", unfinished]
        result = subprocess.run(command, input=source, capture_output=True, text=True)
        if result.returncode:
            raise CompileError(result.stderr)
        unfinished.replace(library)
    return library
