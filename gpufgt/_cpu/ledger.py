"""When the CPU's loops are worth loading. It does not import Numba.

Loading takes a second or several, so calls are served by NumPy until they have together taken about as long. The
account is kept in modelled seconds, never by a clock or by what the disk cache holds, so that a script takes the
same routes on every run.
"""

from gpufgt._threads import in_a_job

# Each lies between loading from the cache and compiling, so that the wrong guess costs little either way.
_FIRST_LOAD_SECONDS = 1.5
_FURTHER_LOAD_SECONDS = 0.3  # with Numba imported and its compiler started

_spent: dict[str, float] = {}
_loaded: set[str] = set()
_always_compile = False


def has_loaded(loops: str) -> bool:
    """See `_layouts/machine.py`. Jobs run in an order that varies, so they neither read the account nor add to it."""
    return _always_compile or loops in _loaded or in_a_job()


def numpy_serves(loops: str, seconds: float, *, charge: bool = True) -> bool:
    """See `_layouts/machine.py`."""
    if has_loaded(loops):
        return False
    spent = _spent.get(loops, 0.0) + seconds
    serves = spent < _FURTHER_LOAD_SECONDS if _loaded else sum(_spent.values()) + seconds < _FIRST_LOAD_SECONDS
    if charge and serves:
        _spent[loops] = spent
    elif charge:
        _loaded.add(loops)
    return serves


def always_compile() -> None:
    """See `_layouts/machine.py`."""
    global _always_compile
    _always_compile = True
