import ast
from pathlib import Path

import finegrid.models


def test_models_use_cells_and_regions_and_never_their_blocks():
    reaching = [
        f"{path.name}:{node.lineno}"
        for path in Path(finegrid.models.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in ("block", "zonal")
    ]
    assert reaching == []
