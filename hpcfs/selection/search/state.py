"""Type-preserving serialization of a search's attributes to arrays and JSON values."""

from typing import Any

import numpy as np

from hpcfs.errors import InputError
from hpcfs.stage import Record

ATTRIBUTES = "attributes"


def encode_attributes(attributes: dict[str, Any]) -> Record:
    """Encode each of `attributes` as a [kind, content] pair. Arrays are stored separately and referenced by name."""
    arrays: dict[str, np.ndarray] = {}
    names: dict[int, str] = {}

    def encode_value(value: Any, attribute: str) -> list:
        if isinstance(value, np.ndarray | np.generic) and np.asarray(value).dtype.kind in "biufU":
            name = names.setdefault(id(value), f"array_{len(names)}")  # preserves aliasing
            arrays[name] = np.asarray(value)
            return ["array" if isinstance(value, np.ndarray) else "scalar", name]
        if value is None or type(value) in (bool, int, float, str):
            return ["value", value]
        if type(value) in (list, tuple):
            return [type(value).__name__, [encode_value(item, attribute) for item in value]]
        if type(value) is dict:
            return ["dict", [encode_value(pair, attribute) for pair in value.items()]]
        hint = "keep only arrays, numbers, text, lists, tuples and dictionaries"
        raise InputError(f"its attribute {attribute!r} holds a {type(value).__name__}, which cannot be saved; {hint}")

    return {ATTRIBUTES: {name: encode_value(value, name) for name, value in attributes.items()}} | arrays


def decode_attributes(record: Record) -> dict[str, Any]:
    def decode_value(kind: str, content: Any) -> Any:
        if kind in ("array", "scalar"):
            return record[content] if kind == "array" else record[content][()]
        if kind == "value":
            return content
        return {"list": list, "tuple": tuple, "dict": dict}[kind](decode_value(*item) for item in content)

    return {name: decode_value(*pair) for name, pair in record[ATTRIBUTES].items()}
