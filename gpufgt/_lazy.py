"""Attributes that are computed, or imported, on first use."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """`functools.cached_property` without the lock that all instances share in Python 3.11.

    That lock would make threads take turns at unrelated transforms, and a fork could inherit it held.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))


def import_on_use(package: str, **homes: str) -> Callable[[str], Any]:
    """A `__getattr__` for `package`, which takes each name from its home module there when it is first asked for."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return vars(sys.modules[package]).setdefault(name, getattr(import_module(f"{package}.{homes[name]}"), name))

    return find
