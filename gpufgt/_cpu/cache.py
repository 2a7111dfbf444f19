"""Compiled loops on disk. Whatever happens to the files, the worst outcome is another compilation.

Numba's own store keeps an index beside numbered files and checks neither. A cut file then raises, a damaged one
crashes, and a full disk or two processes writing at once can file one signature's code under another's name.
"""

import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_DIGEST_BYTES = sha256().digest_size
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^ *from gpufgt\.((?:_cpu|_layouts|_plan\.series)[\w.]*) import (.*)", re.MULTILINE)


class LoopCache(FunctionCache):
    """One file for each signature, which opens with a checksum of its contents and of what they were made from."""

    def __init__(self, loop: Callable[..., Any]) -> None:
        super().__init__(loop)
        self._origin = (numba.__version__, llvmlite.__version__, np.__version__, _stamp(loop.__code__.co_filename))

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # Numba would import all its rules for compiling, too.
        with suppress(Exception):
            path = self._path(signature, context.codegen())
            stored = path.read_bytes()
            digest, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if digest == self._digest(path, payload):
                return self._impl.rebuild(context, pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._impl.check_cachable(compiled):
            return
        path, payload = self._path(signature, compiled.codegen), dumps(self._impl.reduce(compiled))
        draft = path.with_suffix(f".{uuid4().hex}")
        with suppress(OSError):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self._digest(path, payload) + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, signature: Any, codegen: Any) -> Path:
        variant = sha256(repr(self._index_key(signature, codegen)).encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{self._impl.filename_base}.{variant}.nbc")

    def _digest(self, path: Path, payload: bytes) -> bytes:
        return sha256(repr((path.name, self._origin)).encode() + payload).digest()


@cache
def _stamp(file_name: str) -> str:
    """A checksum of a loop's file and of those from which it may take callees, constants and records."""
    files = [Path(file_name)]
    for file in files:
        files += [other for other in _imported_by(file) if other not in files]
    return sha256(b"".join(map(_read, files))).hexdigest()


@cache
def _imported_by(file: Path) -> list[Path]:
    found = []
    for module, names in _IMPORT.findall(_read(file).decode()):
        path = _PACKAGE.joinpath(*module.split("."))
        found += [path.with_suffix(".py"), *(path / f"{name}.py" for name in re.findall(r"\w+", names))]
    return [path for path in found if path.is_file()]


_read = cache(Path.read_bytes)
