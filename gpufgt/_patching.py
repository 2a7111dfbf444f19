"""`patch`: give our estimators to code that asks SciPy or scikit-learn for theirs."""

import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

import gpufgt

REPLACED = {
    "gaussian_kde": "scipy.stats",
    "KernelDensity": "sklearn.neighbors",
    "MeanShift": "sklearn.cluster",
    "mean_shift": "sklearn.cluster",
    "estimate_bandwidth": "sklearn.cluster",
    "get_bin_seeds": "sklearn.cluster",
}
"""Each of our names, and the module whose object of that name it stands in for."""


def patch() -> "Patch":
    """Make other libraries use gpufgt's `gaussian_kde`, `KernelDensity`, `MeanShift` and its functions.

    It reaches every module, whether imported before or after, in all threads of this process. It lasts until
    the `with` block ends or `undo()` is called on the result, and otherwise for good. Patches nest.

    Examples
    --------
    >>> import scipy.stats
    >>> with patch():
    ...     scipy.stats.gaussian_kde([0.0, 1.0, 3.0]).rtol
    1e-06
    """
    return Patch()


class Patch:
    """A patch in force. The originals return when the last one is undone."""

    def __init__(self) -> None:
        global _swap
        with _lock:
            _swap = _swap or _Swap()
            _in_force.add(self)

    def undo(self) -> None:
        """End this patch. A second call does nothing."""
        global _swap
        with _lock:
            _in_force.discard(self)
            if _swap and not _in_force:
                _swap.reverse()
                _swap = None

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return f"<gpufgt patch, {'in force' if self in _in_force else 'undone'}>"


class _Swap:
    """Puts our objects wherever a module holds an original, and remembers enough to take them out again."""

    def __init__(self) -> None:
        # Ours load first, since they subclass the originals.
        self._ours = {name: getattr(gpufgt, name) for name in REPLACED}
        self._originals = {name: getattr(import_module(home), name) for name, home in REPLACED.items()}
        self._chosen = {(_package(names), name) for names, _, name in _holders(self._ours)}
        """The packages that took a name from gpufgt itself, and so keep it."""
        # The module that defines an original keeps it, or its instances would no longer pickle.
        self._replaced = [
            (names, alias, name)
            for names, alias, name in _holders(self._originals)
            if names.get("__name__") != self._originals[name].__module__
        ]
        for names, alias, name in self._replaced:
            names[alias] = self._ours[name]
        self._load = vars(gpufgt)["__getattr__"]
        vars(gpufgt)["__getattr__"] = self._serve
        for name in REPLACED:
            del vars(gpufgt)[name]

    def _serve(self, name: str) -> Any:
        """gpufgt's `__getattr__` meanwhile. Afterwards nothing else would tell from where a module got a name."""
        if name not in self._ours:
            return self._load(name)
        self._chosen.add((_package(sys._getframe(1).f_globals), name))
        return self._ours[name]

    def reverse(self) -> None:
        vars(gpufgt).update(self._ours, __getattr__=self._load)
        imported_since = [held for held in _holders(self._ours) if (_package(held[0]), held[2]) not in self._chosen]
        for names, alias, name in self._replaced + imported_since:
            if names.get(alias) is self._ours[name]:
                names[alias] = self._originals[name]


def _holders(objects: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Where modules other than ours hold one of `objects`: their namespace, its name there, and its own."""
    own_names = {id(value): name for name, value in objects.items()}
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
            if _package(names) != "gpufgt":
                for alias, value in names.copy().items():
                    if id(value) in own_names:
                        yield names, alias, own_names[id(value)]


def _package(names: dict[str, Any]) -> str:
    return str(names.get("__name__")).partition(".")[0]


_lock = threading.RLock()
_in_force: set[Patch] = set()
_swap: _Swap | None = None
