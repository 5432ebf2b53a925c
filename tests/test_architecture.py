import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "mcaurora_jax"
LAYERS = [
    *("errors", "text", "types", "sharding", "physics", "tasks", "containers", "descriptors", "emitters"),
    *("placement", "algorithm", "metrics", "experiment", "report", "launch"),
    *("study_commands", "viewing_commands", "cli", "_exports", "__init__"),
]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{prefix}{alias.name}".split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == PACKAGE.name)


def test_imports_run_one_way():
    upwards = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
        if LAYERS.index(part) > LAYERS.index(Path(path.relative_to(PACKAGE).parts[0]).stem)
    ]
    assert upwards == []
