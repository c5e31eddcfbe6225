"""The modules that a plug-in imports from its own directory."""

import ast
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from itertools import repeat
from pathlib import Path

from hpcfs.errors import InputError

_RESERVED_NAMES = sys.stdlib_module_names | {"hpcfs"}


def _iter_imported_paths(tree: ast.Module, file: Path, directory: Path) -> Iterator[Path]:
    """Yield each file under `directory` that an import statement of `file` could load, at any nesting depth."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            for alias in node.names:
                parts = (f"{module}.{alias.name}" if module else alias.name).split(".")
                base = file.joinpath(*repeat("..", level)) if level else directory
                if level or parts[0] not in _RESERVED_NAMES:
                    for count in range(1, len(parts) + 1):
                        stem = Path(os.path.normpath(base.joinpath(*parts[:count])))
                        yield from (stem.with_suffix(".py"), stem / "__init__.py")


def read_sources(path: Path, source: bytes) -> dict[Path, str]:
    """Return the code, without comments or layout, of a plug-in and of the sibling modules that it imports."""
    trees = {path: ast.parse(source, path)}
    for file in (queue := [path]):
        for imported in _iter_imported_paths(trees[file], file, path.parent):
            if imported not in trees and imported.is_relative_to(path.parent):
                with suppress(OSError, SyntaxError):  # the import statement reports these, if it is ever executed
                    trees[imported] = ast.parse(imported.read_bytes())
                    queue.append(imported)
    return {file: ast.unparse(tree) for file, tree in trees.items()}


class _SiblingFinder:
    """An import finder for a plug-in's sibling modules. Prepending to sys.path would let any file shadow a library."""

    def __init__(self) -> None:
        self.directories: dict[str, Path] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self.directories[name])]) if name in self.directories else None


_finder = _SiblingFinder()


def register_siblings(directory: Path, files: Sequence[Path], reload: bool) -> None:
    """Make `files` importable from now on. With `reload`, drop the versions of them that were imported earlier."""
    for name in {file.relative_to(directory).parts[0].removesuffix(".py") for file in files}:
        if (other := _finder.directories.setdefault(name, directory)) != directory:
            raise InputError(f"its module {name!r} in {directory} has the name of one in {other}; rename one of them")
    if reload:
        paths = set(map(str, files))
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in _finder.directories and getattr(module, "__file__", None) in paths:
                del sys.modules[name]
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    if str(directory) not in sys.path:  # for computed module names and extension modules
        sys.path.append(str(directory))
    importlib.invalidate_caches()
