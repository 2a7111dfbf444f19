"""Holds calls to the signatures of the installed CuPy, which imports without a GPU."""

import inspect
import re
from functools import cache
from typing import Any


def check_call(function: Any, positional_count: int, keywords: dict[str, Any]) -> None:
    """Raise TypeError if CuPy's `function` would not take these arguments."""
    if signature := _signature(function):
        try:
            signature.bind_partial(*[None] * positional_count, **keywords)
        except TypeError as error:
            raise TypeError(f"CuPy's {function.__name__}{signature}: {error}") from None


@cache
def _signature(function: Any) -> inspect.Signature | None:
    if inspect.isfunction(function):
        return inspect.signature(function)
    # Compiled functions give theirs on the docstring's first line, with Cython's types in it.
    documented = re.match(r"[\w.]+\((.*)\)", (function.__doc__ or "").partition("\n")[0])
    if not documented:
        return None
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = []
    for text in documented[1].replace("\\", "").split(","):
        word = re.split("[=:]", text)[0].split()[-1] if text.strip() else "/"
        if word.startswith("**"):
            parameters.append(inspect.Parameter(word[2:], inspect.Parameter.VAR_KEYWORD))
        elif word.startswith("*"):
            parameters += [inspect.Parameter(word[1:], inspect.Parameter.VAR_POSITIONAL)] if word[1:] else []
            kind = inspect.Parameter.KEYWORD_ONLY
        elif word not in ("/", "self"):
            parameters.append(inspect.Parameter(word, kind))
    return inspect.Signature(parameters)
