"""What import-linter's contracts cannot say about the source."""

import ast
import graphlib
from collections import Counter

from tests.support import ROOT

SOURCE = ROOT / "src"
TREES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts): ast.parse(path.read_text())
    for path in SOURCE.rglob("*.py")
}


def imported_by(tree):
    """Imports inside functions and for type checking count too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                module = f"{node.module}.{alias.name}"
                yield module if module in TREES else node.module


def test_no_files_import_each_other():
    graph = {name: TREES.keys() & set(imported_by(tree)) for name, tree in TREES.items()}
    # Sorting raises CycleError, which names the files.
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES) > 100


def test_no_two_shared_classes_have_one_name():
    names = Counter(
        node.name
        for tree in TREES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []
