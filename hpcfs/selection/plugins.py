"""Loads users' searches: from a file, from a package's entry point, or from a class passed in Python."""

import ast
import hashlib
import inspect
import os
import sys
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path
from typing import ClassVar, get_origin, get_type_hints

import msgspec

from hpcfs.errors import InputError, build_unknown_error
from hpcfs.selection.method import Method
from hpcfs.selection.parameters import SearchParameters
from hpcfs.selection.registry import METHODS, SEARCH_DEFAULTS
from hpcfs.selection.search.driver import wrap_search_errors
from hpcfs.selection.search.public import Search
from hpcfs.selection.sibling_modules import read_sources, register_siblings

ENTRY_POINT_GROUP = "hpcfs.methods"
PYTHON_PREFIX = "python:"
_registered_classes: dict[str, type[Search]] = {}
_loaded_files: dict[Path, tuple[str, dict[str, object]]] = {}


def register_search_class(search: type) -> str:
    """Register `search` in this process, and return its source string for `Plugin.load`."""
    _registered_classes[PYTHON_PREFIX + search.__name__] = search
    return PYTHON_PREFIX + search.__name__


def _load_file(path: Path, source: bytes) -> tuple[str, dict[str, object]]:
    """Return a plug-in's code, followed by its sibling modules', and its namespace. Reload it if it changed."""
    sources = read_sources(path, source)
    code = "\n".join(sources.values())
    if path not in _loaded_files or _loaded_files[path][0] != code:
        register_siblings(path.parent, [file for file in sources if file != path], reload=path in _loaded_files)
        name = f"hpcfs_search_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
        module = sys.modules[name] = util.module_from_spec(util.spec_from_file_location(name, path))  # type: ignore[arg-type]
        exec(compile(source, path, "exec"), vars(module))  # not from a .pyc, which can miss a quick edit
        _loaded_files[path] = code, vars(module)
    return _loaded_files[path]


def _load_class(path: str, name: str) -> tuple[object, str]:
    """Return the object `name` of the file `path`, and the code that determines its revision."""
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the search {path}: {error.strerror}") from None
    with wrap_search_errors(name, "loading"):
        code, namespace = _load_file(Path(os.path.abspath(path)), source)
    if name not in namespace:
        searches = [key for key, value in namespace.items() if inspect.isclass(value) and issubclass(value, Search)]
        raise build_unknown_error(f"class in {Path(path).name}", name, searches)
    return namespace[name], code


def _get_source_code(search: object) -> str:
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(search))))  # type: ignore[arg-type]
    except OSError, TypeError:  # defined in an interactive session
        codes = [member.__code__ for member in vars(search).values() if inspect.isfunction(member)]
        return repr([(code.co_code, [item for item in code.co_consts if not inspect.iscode(item)]) for code in codes])


@dataclass(frozen=True)
class Plugin:
    name: str
    search: type[Search]
    revision: str

    @classmethod
    def load(cls, source: str) -> Plugin:
        """Load and validate `source`: FILE.py:CLASS, an entry point, or a result of `register_search_class`."""
        path, _, name = source.rpartition(":")
        if source in _registered_classes:
            search: object = _registered_classes[source]
            code = _get_source_code(search)
        elif source.startswith(PYTHON_PREFIX):
            raise InputError(f"the search {name} was passed to hpcfs.run as a class; repeat that call to resume")
        elif path:
            search, code = _load_class(path, name)
        else:
            points = {point.name.lower(): point for point in metadata.entry_points(group=ENTRY_POINT_GROUP)}
            if source not in points:
                if source.endswith(".py"):
                    raise InputError("name a search as FILE.py:CLASS")
                raise build_unknown_error("method", source, [*METHODS, *points])
            with wrap_search_errors(name, "loading"):
                search = points[source].load()
            code = _get_source_code(inspect.getmodule(search))
        if not (inspect.isclass(search) and issubclass(search, Search)):
            raise InputError(f"{name} must be a subclass of hpcfs.Search")
        if inspect.isabstract(search):
            raise InputError(f"search {name} lacks {', '.join(sorted(search.__abstractmethods__))}")
        if name.lower() in METHODS or not name.replace("-", "_").isidentifier():
            raise InputError(f"a search cannot be called {name}; that name is taken, or is not an identifier")
        digest = hashlib.sha256(code.encode()).hexdigest()[:8]
        return cls(name, search, digest if search.revision is None else str(search.revision))

    def parse_settings(self, options: Mapping[str, object]) -> dict[str, object]:
        """Return each setting of the search, from `options` or its default, converted to its annotated type."""
        with wrap_search_errors(self.name, "its annotations"):
            hints = get_type_hints(self.search)
        values = {}
        for name, hint in hints.items():
            if get_origin(hint) is ClassVar or not hasattr(self.search, name) or name.startswith("_"):
                continue
            value = options.get(name, getattr(self.search, name))
            try:
                values[name] = msgspec.convert(value, hint, strict=False)
                msgspec.json.encode(values[name])
            except (msgspec.ValidationError, TypeError) as error:
                raise InputError(f"setting {name} of {self.name} cannot be {value!r}: {error}") from None
        return values

    def to_method(self, settings: Mapping[str, object]) -> Method:
        summary = (self.search.__doc__ or "a search of the user's own").strip().splitlines()[0].rstrip(".")
        selector, arguments = "swarm.selectors:SearchSelector", {"search": self.search, "search_settings": settings}
        return Method(self.name, summary, selector, SearchParameters, arguments, {}, SEARCH_DEFAULTS, self.revision)
