"""Resolves the paths in a job's settings."""

from pathlib import Path
from typing import Any

from hpcfs.options import OptionValues

PATHS = ("data_dir", "out", "labels", "groups", "annotation", "test_labels", "measurable")
DATA_PATHS = ("path", "test")
MEMORY_PREFIX = "memory:"


def is_local(path: object) -> bool:
    return isinstance(path, str) and not path.startswith(("openml:", "builtin:", MEMORY_PREFIX))


def resolve_path(path: Any, base: Path) -> Any:
    """Return `path` made absolute against `base` if it is a local path, and otherwise unchanged."""
    return str((base / Path(path).expanduser()).absolute()) if is_local(path) else path


def resolve_paths(values: OptionValues, names: tuple[str, ...], base: Path) -> OptionValues:
    return {name: resolve_path(value, base) if name in names else value for name, value in values.items()}


def parse_method_names(value: object) -> list[str]:
    """Split `value` at commas into unique method names. All but FILE.py:CLASS are lowercased."""
    entries = value if isinstance(value, list | tuple) else [value]
    names = (name.strip() for entry in entries for name in str(entry).split(","))
    return list(dict.fromkeys(name if ":" in name else name.lower() for name in names if name))


def _resolve_plugin_path(name: str, base: Path) -> str:
    path, _, search = name.rpartition(":")
    return f"{(base / Path(path).expanduser()).absolute()}:{search}" if path.endswith(".py") else name


def resolve_option_paths(values: OptionValues, base: Path, has_data_dir: bool) -> OptionValues:
    """Return `values` with paths made absolute against `base`, so that a job resumes from any directory."""
    names = PATHS if has_data_dir else PATHS + DATA_PATHS
    values = resolve_paths(values, names, base)
    if "data" in values:
        entries = values["data"] if isinstance(values["data"], list) else [values["data"]]
        entries = [entry if has_data_dir else resolve_path(entry, base) for entry in entries]
        values["data"] = [resolve_paths(entry, names, base) if isinstance(entry, dict) else entry for entry in entries]
    if "method" in values:
        values["method"] = [_resolve_plugin_path(name, base) for name in parse_method_names(values["method"])]
    return values
