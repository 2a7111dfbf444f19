"""Compiles kernels for real cards with NVRTC, which needs no GPU, and reads what it made of them."""

import hashlib
import os
import pickle
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_binary_utility

from gpufgt._cuda.runtime import Kernel, kernel
from gpufgt._cuda.source import declarations, read_source

CACHE = Path(__file__).parents[2] / "build" / "nvrtc"
_CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
# The first NVRTC to load serves the whole process, and a PyTorch built for CUDA 12 would load its own, older one.
_VERSION = nvrtc.nvrtcVersion()


class CompileError(RuntimeError):
    """NVRTC refused a kernel."""


@dataclass(frozen=True)
class Compiled:
    """One kernel as compiled for one architecture."""

    symbol: str
    cubin: bytes
    ptx_parameters: tuple[str, ...]
    registers: int
    shared_bytes: int
    spill_bytes: int
    stack_bytes: int
    """Local memory: spills, and arrays indexed by something that is not a constant."""

    def inner_loop(self, containing: str = "") -> Counter[str]:
        """Count by opcode the instructions of the innermost loop with most opcodes that start so.

        `loop.total() / loop["MUFU.EX2"]` is then the cost of one float exponential, however unrolled.
        """
        instructions = self._disassemble()
        spans = [
            (int(target[1], 16), address)
            for address, opcode, operands in instructions
            if opcode.startswith("BRA") and (target := re.search(r"0x(\w+)$", operands))
        ]
        loops = {
            (start, end): Counter(opcode for address, opcode, _ in instructions if start <= address <= end)
            for start, end in spans
            if start < end
        }
        matches = {
            span: sum(count for opcode, count in loop.items() if opcode.startswith(containing))
            for span, loop in loops.items()
        }
        found = [span for span in loops if matches[span]]
        innermost = [a for a in found if not any(a != b and a[0] <= b[0] and b[1] <= a[1] for b in found)]
        if not innermost:
            raise LookupError(f"no loop of {self.symbol} holds {containing!r}")
        return loops[max(innermost, key=matches.__getitem__)]

    def _disassemble(self) -> list[tuple[int, str, str]]:
        """The address, opcode and operands of each instruction."""
        tool = Path(find_nvidia_binary_utility("cuobjdump"))
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.cubin)
            file.flush()
            command = [tool, "-sass", "-fun", self.symbol, file.name]
            text = subprocess.check_output(command, env=os.environ | {"NVDISASM_PATH": str(tool.parent)}, text=True)
        lines = re.findall(r"/\*(\w{4,})\*/\s+(?:@\S+ )?([\w.]+)(.*?) ?;", text)
        return [(int(address, 16), opcode, operands) for address, opcode, operands in lines]


def compiled(stage: str, name: str, *templates: Any, **defines: Any) -> Compiled:
    """The kernel that `runtime.kernel` would give for these arguments, compiled for sm_90."""
    wanted = kernel(stage, name, *templates, **defines)
    return compile_all([wanted], 90)[wanted]


def compile_all(kernels: list[Kernel], architecture: int) -> dict[Kernel, Compiled]:
    """Compile kernels as CuPy would, but in one program wherever they share their source and macros."""
    results = {}
    for source, options in {(each.source, each.options) for each in kernels}:
        group = [each for each in kernels if (each.source, each.options) == (source, options)]
        options = (*options, *_CUPY_OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v")
        symbols, cubin, ptx, log = _run_nvrtc(source, options, tuple(each.expression for each in group))
        results |= {each: _read(symbol, cubin, ptx, log) for each, symbol in zip(group, symbols, strict=True)}
    return results


def comment_above(stage: str, name: str) -> str:
    """The comment just above a kernel, as one line for each line."""
    head = rf"(?:template[^;{{]*?)?(?:extern \"C\" )?__global__[^;{{]*?\b{name}\s*\("
    found = re.search(rf"((?:^//.*\n)*)^{head}", read_source(stage), re.MULTILINE)
    return found[1] if found else ""


def checked_instantiations(stage: str, name: str) -> list[Kernel]:
    """Those listed after "Checked as:" above the kernel; a kernel that is no template needs no list."""
    listed = comment_above(stage, name).partition("Checked as:")[2]
    variants = re.findall(r"(?:<([^<>]*)>|(?=\b\w+=))((?: ?\w+=[\w.-]+)*)", listed)
    if not variants and declarations(read_source(stage))[name].template_names:
        raise LookupError(f'{stage}.cu needs a line such as "// Checked as: <float, 3>" above {name}')
    return [
        kernel(
            stage,
            name,
            *(text.strip() for text in templates.split(",") if text),
            **dict(macro.split("=") for macro in macros.split()),
        )
        for templates, macros in dict.fromkeys(variants) or [("", "")]
    ]


def _read(symbol: str, cubin: bytes, ptx: str, log: str) -> Compiled:
    report = log.partition(f"Function properties for {symbol}\n")[2].partition("Compiling entry")[0]
    shared = re.search(r"(\d+) bytes smem", report)
    entry = re.search(rf"\.entry {symbol}\(([^)]*)\)", ptx)
    return Compiled(
        symbol,
        cubin,
        tuple(re.findall(r"\.param ([^,\n]+)", entry[1])),
        int(re.search(r"Used (\d+) registers", report)[1]),
        int(shared[1]) if shared else 0,
        int(re.search(r"(\d+) bytes spill stores", report)[1]),
        int(re.search(r"(\d+) bytes stack frame", report)[1]),
    )


@cache
def _run_nvrtc(source: str, options: tuple[str, ...], expressions: tuple[str, ...]) -> tuple:
    """The kernels' symbols, the cubin, the PTX and the log. Results are kept on disk."""
    key = hashlib.sha256(repr((_VERSION, source, options, expressions)).encode()).hexdigest()
    path = CACHE / f"{key[:24]}.pickle"
    if path.exists():
        return pickle.loads(path.read_bytes())
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        # With a driver installed, a hit in its cache would leave the log empty.
        flags = [option.encode() for option in (*options, "--no-cache")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = _fetch(program, "ProgramLog").decode()
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(log)
        symbols = [nvrtc.nvrtcGetLoweredName(program, each.encode())[1].decode() for each in expressions]
        result = symbols, _fetch(program, "CUBIN"), _fetch(program, "PTX").decode(), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    CACHE.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}")
    unfinished.write_bytes(pickle.dumps(result))
    unfinished.replace(path)
    return result


def _fetch(program: Any, what: str) -> bytes:
    buffer = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)
