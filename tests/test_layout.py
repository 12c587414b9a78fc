"""What keeps the source easy to find one's way in."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import finegrid


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions count too. Those for annotations alone never run."""
    graph = grimp.build_graph("finegrid", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()


def type_names(path):
    """The public classes and type aliases that a module defines."""
    for node in ast.parse(path.read_text("utf-8")).body:
        targets = node.targets if isinstance(node, ast.Assign) else []
        names = [node.name] if isinstance(node, ast.ClassDef) else map(ast.unparse, targets)
        for name in names:
            if re.fullmatch(r"[A-Z]\w*", name) and (not targets or not name.isupper()):
                yield name


def test_a_class_name_has_one_meaning():
    homes = defaultdict(list)
    for path in Path(finegrid.__file__).parent.rglob("*.py"):
        for name in type_names(path):
            homes[name].append(path)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
