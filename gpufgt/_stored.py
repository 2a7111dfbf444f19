"""How public objects pickle: as their public class, a format number and plain data.

A stored class declares its fields. `_points` is stored under the key `points`; to rename that attribute, write
`points=_new_name` and keep the key. Keys and kinds are the format, so changing one needs a new `FORMAT` and an upgrade
from the last. Private classes become dictionaries that name their kind, and so may move or be renamed.
"""

from collections import deque
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np

FORMAT = 4
"""Format 3 only adds classes and optional keys to format 2, so one upgrade serves both."""
KIND = "gpufgt kind"
"""The key that tells a stored object from a dictionary of the user's."""
ATTRIBUTES = "attributes"
"""The key of a public object's other attributes: the public ones, and those of users and subclasses."""

Class = TypeVar("Class", bound=type)


class Schema(NamedTuple):
    cls: type
    kind: str
    fields: dict[str, str]
    """From each key to its attribute."""
    derived: tuple[str, ...]
    """Attributes that are not stored. The class's `_restore` method makes any that it needs."""


SCHEMAS: dict[type, Schema] = {}
"""Of the private classes, which are stored within public ones."""
_BY_KIND: dict[str, Schema] = {}


def stored(kind: str, fields: str, derived: str = "") -> Callable[[Class], Class]:
    """Declare a private class or named tuple that public objects hold."""

    def declare(cls: Class) -> Class:
        SCHEMAS[cls] = _BY_KIND[kind] = _schema(cls, kind, fields, derived)
        return cls

    return declare


def public(home: str, fields: str = "", derived: str = "") -> Callable[[Class], Class]:
    """Declare a class that users import from the module `home`, and its private `fields`."""

    def declare(cls: Any) -> Any:
        schema = _schema(cls, cls.__name__, fields, derived)

        def get_state(self: Any) -> tuple[int, dict[str, Any]]:
            return FORMAT, _pack_fields(self, schema)

        def set_state(self: Any, state: Any) -> None:
            if isinstance(state, dict):
                state = 2, import_module("gpufgt._format_1").upgrade(state, schema)
            if state[0] > FORMAT:
                raise ValueError(f"this {schema.kind} is in format {state[0]}, from a later gpufgt; upgrade gpufgt")
            if state[0] <= 3:
                state = 4, import_module("gpufgt._format_3").upgrade(state[1], schema.kind)
            _fill(self, state[1], schema)

        cls.__module__, cls.__getstate__, cls.__setstate__ = home, get_state, set_state
        return cls

    return declare


def attributes_of(value: Any) -> dict[str, Any]:
    """The attributes of an object, or the fields of a named tuple."""
    return value._asdict() if isinstance(value, tuple) else vars(value)  # type: ignore[attr-defined]


def pack(value: Any, pack_object: Callable[[Any, Schema], dict[str, Any]]) -> Any:
    """`value`, with each private object in it made a dictionary by `pack_object`."""
    kind = type(value)
    if kind in SCHEMAS:
        return {KIND: SCHEMAS[kind].kind, **pack_object(value, SCHEMAS[kind])}
    if kind in (list, tuple):
        return kind(pack(item, pack_object) for item in value)
    if kind is dict:
        return {key: pack(item, pack_object) for key, item in value.items()}
    if kind is deque:
        return {KIND: "deque", "items": pack(list(value), pack_object), "limit": value.maxlen}
    if kind is np.random.Generator:
        return {KIND: "random", "state": value.bit_generator.state}
    return value


def _schema(cls: type, kind: str, fields: str, derived: str) -> Schema:
    pairs = (field.split("=") if "=" in field else (field.lstrip("_"), field) for field in fields.split())
    return Schema(cls, kind, {key: name for key, name in pairs}, tuple(derived.split()))


def _pack_fields(value: Any, schema: Schema) -> dict[str, Any]:
    attributes = {name: item for name, item in attributes_of(value).items() if name not in schema.derived}
    data = {key: attributes.pop(name) for key, name in schema.fields.items() if name in attributes}
    if attributes:
        data[ATTRIBUTES] = attributes
    return pack(data, _pack_fields)


def _unpack(data: Any) -> Any:
    if type(data) in (list, tuple):
        return type(data)(map(_unpack, data))
    if type(data) is not dict:
        return data
    if KIND not in data:
        return {key: _unpack(item) for key, item in data.items()}
    if data[KIND] == "deque":
        return deque(_unpack(data["items"]), data["limit"])
    if data[KIND] == "random":
        bits = getattr(np.random, data["state"]["bit_generator"])()
        bits.state = data["state"]
        return np.random.Generator(bits)
    schema = _BY_KIND[data[KIND]]
    if issubclass(schema.cls, tuple):
        return schema.cls(**_unpack_fields(data, schema))
    return _fill(object.__new__(schema.cls), data, schema)


def _unpack_fields(data: dict[str, Any], schema: Schema) -> dict[str, Any]:
    return _unpack({name: data[key] for key, name in schema.fields.items() if key in data} | data.get(ATTRIBUTES, {}))


def _fill(value: Any, data: dict[str, Any], schema: Schema) -> Any:
    if not isinstance(value, tuple):  # whose fields came with it
        vars(value).update(_unpack_fields(data, schema))
    if restore := getattr(schema.cls, "_restore", None):
        restore(value)
    return value
