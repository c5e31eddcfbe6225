"""The rules of docs/architecture.md, checked on the syntax trees of the package."""

import ast
import re
from graphlib import TopologicalSorter

import pytest
from running import ROOT

import hpcfs
from hpcfs.data.targets.kinds import TARGET_TYPES
from hpcfs.selection.filters.entropy import CRITERIA
from hpcfs.selection.registry import METHODS

LAYERS = [
    {"__main__"},
    {"cli", "api"},
    {"report"},
    {"workflow"},
    {"evaluation"},
    {"selection"},
    {"models"},
    {"scoring"},
    {"readers", "preprocessing"},
    {"linear"},
    {"data"},
    {"matrix"},
    {"parallel", "storage", "kernels"},
    {"options", "stage", "plots"},
    {"errors", "__init__"},
]
FORBIDDEN_IMPORTS = {package: {"storage", "readers"} for package in ("evaluation", "selection", "models", "scoring")}
FORBIDDEN_IMPORTS |= {"workflow": {"kernels"}, "report": {"kernels", "readers"}}
STORAGE_NAMES = {"issparse", "indptr", "nnz", "toarray", "FileArray"}
STORAGE_NAMES |= {"InMemoryMatrix", "DenseMatrix", "SparseMatrix", "MappedMatrix", "PackedGenotypeMatrix"}
TARGET_MODULES = ("data.targets.", "linear.losses", "models.links", "evaluation.", "scoring.", "readers.")
SOURCE = ROOT / "hpcfs"
TREES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in SOURCE.rglob("*.py")
}


def iter_imports(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def find_imported_modules(module):
    names = [name.removeprefix("hpcfs.") for name in iter_imports(module) if name.startswith("hpcfs.")]
    return {name if name in TREES else name.rpartition(".")[0] for name in names} & TREES.keys()


def find_identifiers(module):
    return {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(TREES[module])}


def get_depth(package):
    return next(index for index, layer in enumerate(LAYERS) if package in layer)


@pytest.mark.parametrize("package", sorted({module.split(".")[0] for module in TREES} - {"__init__"}))
def test_imports_point_down(package):
    names = {name for module in TREES if module.split(".")[0] == package for name in iter_imports(module)}
    imported = {name.split(".")[1] for name in names if name.startswith("hpcfs.")} - {package}
    assert {other for other in imported if get_depth(other) <= get_depth(package)} == set()
    assert not imported & FORBIDDEN_IMPORTS.get(package, set())
    assert package == "parallel" or not any(name.startswith(("mpi4py", "hpcfs.parallel.mpi")) for name in names)


def test_no_import_forms_a_cycle():
    assert len(list(TopologicalSorter({module: find_imported_modules(module) for module in TREES}).static_order()))


def test_no_method_family_imports_another_or_is_imported_by_shared_code():
    families = tuple(f"selection.{family}." for family in ("consensus", "swarm", "frogs", "baselines", "ratio"))
    for module in (module for module in TREES if module.startswith("selection.")):
        others = tuple(family for family in families if not module.startswith(family))
        assert not [name for name in find_imported_modules(module) if name.startswith(others)], module


def test_only_the_matrix_package_readers_and_kernels_ask_how_values_are_stored():
    for module in TREES:
        if not (module.startswith(("matrix.", "readers.")) or "kernels.jit" in find_imported_modules(module)):
            assert not find_identifiers(module) & STORAGE_NAMES, module


def test_only_the_target_packages_branch_on_the_kind_of_outcome():
    class_names = {target_type.__name__ for target_type in TARGET_TYPES.values()} | {"ScalarTarget"}
    for module in (module for module in TREES if not module.startswith(TARGET_MODULES)):
        assert not find_identifiers(module) & class_names, module
        for comparison in (node for node in ast.walk(TREES[module]) if isinstance(node, ast.Compare)):
            operands = [ast.unparse(operand) for operand in (comparison.left, *comparison.comparators)]
            names_kind = any(f"'{kind}'" in operand for kind in TARGET_TYPES for operand in operands)
            assert not (names_kind and re.search(r"kind|outcome", " ".join(operands))), (module, operands)


def test_no_method_is_known_by_its_name_outside_the_registry():
    names = set(METHODS) - set(CRITERIA) - set(hpcfs.__all__)  # the information filters are named for their criteria
    for module in (module for module in TREES if not module.startswith(("readers.", "selection.registry"))):
        assert not {node.value for node in ast.walk(TREES[module]) if isinstance(node, ast.Constant)} & names, module


def test_aggregation_does_not_import_the_execution_of_jobs():
    imported = [find_imported_modules(module) for module in TREES if module.startswith("workflow.aggregation.")]
    assert imported and not any(name.startswith("workflow.execution") for names in imported for name in names)


def test_type_checkers_see_every_public_name():
    assert {name.rpartition(".")[2] for name in iter_imports("__init__") if "hpcfs" in name} == set(hpcfs.__all__)
    assert all(getattr(hpcfs, name).__doc__ for name in hpcfs.__all__) and (SOURCE / "py.typed").exists()


def test_the_architecture_page_names_only_what_exists():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    source = "".join(map(ast.unparse, TREES.values()))
    for path in re.findall(r"`([\w/]+(?:\.py|/))`", page):
        assert (SOURCE / path).exists() or (ROOT / path).exists(), path
    for name in re.findall(r"`([A-Z]\w+|[a-z]+_\w+)`", page):
        assert re.search(rf"\b{name}\b", source), name
