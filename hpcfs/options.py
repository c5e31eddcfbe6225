"""Parsing of settings, which are fields of frozen structs. Flags, job files and docs derive from those fields."""

from typing import Any

import msgspec

from hpcfs.errors import InputError, build_unknown_error

OptionValues = dict[str, Any]
"""Unvalidated settings by name."""
OneOrMore = str | tuple[str, ...] | None
"""A setting with any number of values. A single value is stored as a string."""


def to_tuple(value: OneOrMore) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value or ()


def is_multivalued(field: msgspec.structs.FieldInfo) -> bool:
    return bool(field.type.__origin__ == OneOrMore)


def with_help(description: str) -> msgspec.Meta:
    return msgspec.Meta(description=description)


def parse_options[S: msgspec.Struct](kind: type[S], values: OptionValues) -> S:
    """Validate `values` and convert them to the struct `kind`. Numbers may be given as strings, and vice versa."""
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    for name in values.keys() - fields.keys():
        raise build_unknown_error("setting", name, fields)
    values = {name: _coerce_value(fields[name], value) for name, value in values.items()}
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        message, _, location = str(error).partition(" - at `$.")
        name = location.rstrip("`").partition("[")[0]
        if name in fields:
            choices = describe_field(fields[name])[2]
            message = f"choose from {', '.join(choices)}" if choices else message[0].lower() + message[1:]
            message = f"setting {name} cannot be {values[name]!r}: {message}"
        raise InputError(message) from None


def describe_field(field: msgspec.structs.FieldInfo) -> tuple[str, type, tuple[str, ...]]:
    """Return the description, the base type and the choices (possibly none) of `field`."""
    kind, meta = field.type.__origin__, field.type.__metadata__[-1]
    while not isinstance(kind, type):
        if all(isinstance(choice, str) for choice in kind.__args__):
            return meta.description, str, kind.__args__
        kind = kind.__origin__ if getattr(kind, "__origin__", None) in (tuple, dict) else kind.__args__[0]
    return meta.description, kind, ()


def _coerce_value(field: msgspec.structs.FieldInfo, value: Any) -> Any:
    """Wrap a scalar `value` in a list, or convert a number or path to a string, as the type of `field` requires."""
    kind = describe_field(field)[1]
    value = value.tolist() if hasattr(value, "tolist") else value
    if is_multivalued(field) and isinstance(value, list | tuple | set):
        strings = list(dict.fromkeys(map(str, value)))
        return strings if len(strings) > 1 else next(iter(strings), None)
    if kind is tuple:
        items = value if isinstance(value, list | tuple | set) else [] if value is None else [value]
        return [item if isinstance(item, dict) else str(item) for item in items]
    return str(value) if kind is str and value is not None else value


def parse_known_options[S: msgspec.Struct](kind: type[S], values: OptionValues) -> S:
    """Parse the entries of `values` that are fields of `kind`, and ignore the others."""
    return parse_options(kind, {name: values[name] for name in kind.__struct_fields__ if name in values})


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
