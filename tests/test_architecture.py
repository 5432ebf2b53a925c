import ast
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "mcaurora_jax"


def layers():
    """The parts of the package from the lowest up, as the manual lists them."""
    manual = (PACKAGE.parent / "docs/architecture.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| (`.*?) \|", manual.split("\n## ")[1], re.MULTILINE)
    return re.findall(r"`(\w+)", " ".join(cells))


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{prefix}{alias.name}".split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == PACKAGE.name)


def test_imports_run_one_way():
    order = layers()
    upwards = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
        if order.index(part) > order.index(Path(path.relative_to(PACKAGE).parts[0]).stem)
    ]
    assert upwards == []
