"""Imports run down the layers of docs/architecture.md, and shared code does not ask which device it is on."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "gpufgt"
LAYERS = [
    "_arrays _checks _eager _lazy _probe _progress _stored _threads _times",
    "_plan _layouts",
    "_cpu _cuda",
    "_devices _contract",
    "_points _origins _workloads _estimators _reference",
    "transform",
    "density color _timing",
    "cluster image regression",
    "video",
    "paper _format_1 _format_3 _warm_up",
    "cli _patching __init__ __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
LIBRARIES = {"numba": "_cpu", "llvmlite": "_cpu", "cupy": "_cuda", "cupyx": "_cuda"}
"""The one package that may import each."""
MODULES = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))


def home_of(module):
    return module.removesuffix(".py").split("/")[0]


def imports_of(module):
    """Dotted names, from anywhere in the file."""
    for node in ast.walk(ast.parse((PACKAGE / module).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_allowed(home, name):
    library, part, *_ = [*name.split("."), "__init__"]
    if library != "gpufgt":
        return LIBRARIES.get(library, home) == home
    if part in ("_cpu", "_cuda"):
        return home in (part, "_contract")
    return LEVELS.get(part, LEVELS["__init__"]) <= LEVELS[home]


def test_imports_run_downwards():
    upward = [
        (module, name) for module in MODULES for name in imports_of(module) if not is_allowed(home_of(module), name)
    ]
    assert not upward


@pytest.mark.parametrize(
    ("home", "name"), [("_plan", "gpufgt._devices.CPU"), ("video", "gpufgt._cpu.simd"), ("_cuda", "numba.njit")]
)
def test_a_wrong_import_is_noticed(home, name):
    assert not is_allowed(home, name)


def test_shared_code_does_not_ask_for_the_device():
    asks = re.compile(r'\.name (==|!=|in) .*"(cpu|cuda)"|(==|!=|\bis|\bis not) CPU\b|\bCPU (==|!=|in|not in) [\w(]')
    reporters = ("_devices", "cli")  # the one chooses a device, and the other names it to the user
    lines = (
        f"{module}: {line.strip()}"
        for module in MODULES
        if home_of(module) not in reporters
        for line in (PACKAGE / module).read_text(encoding="utf-8").splitlines()
    )
    assert not [line for line in lines if asks.search(line)]


def test_every_folder_is_installed():
    """The tests run on the clone, and so would not miss a folder that `pip install` leaves out."""
    root = PACKAGE.parent
    listed = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    files = [*PACKAGE.rglob("*.py"), *(root / "kernels").rglob("*.cu*")]
    folders = {".".join(file.parent.relative_to(root).parts) for file in files}
    assert {re.sub("^kernels", "gpufgt._kernels", folder) for folder in folders} == set(listed)
