"""Other packages extend the kernel through `kernel.extension`, and touch none of its private names."""

import ast
from pathlib import Path

import pytest

import ripstop
import ripstop_workers
import ripstop_workflows

ENGINE = Path(ripstop.__file__).parent
PACKAGES = [
    *(each for each in ENGINE.iterdir() if each.name != "kernel"),
    *(Path(each.__file__).parent for each in (ripstop_workers, ripstop_workflows)),
]


def nodes_in(package):
    for file in [package] if package.suffix == ".py" else package.rglob("*.py"):
        yield from ((file, node) for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))))


def private_names(package):
    """The private methods and attributes that a package defines."""
    names = set()
    for _, node in nodes_in(package):
        if isinstance(node, ast.ClassDef):
            names.update(getattr(each, "name", "") for each in node.body)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            names.add(node.attr)
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


@pytest.fixture(scope="module")
def kernels():
    """The private names that only the kernel has. No types are known here, so a shared name could be anybody's."""
    return private_names(ENGINE / "kernel").difference(*map(private_names, PACKAGES))


def trespasses(package, kernels):
    for file, node in nodes_in(package):
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            owner = ast.unparse(node.value)
            if owner.endswith("ctx") or (node.attr in kernels and owner not in ("self", "super()")):
                yield f"{file.name}:{node.lineno} {ast.unparse(node)}"
        elif isinstance(node, ast.Import | ast.ImportFrom) and package.name != "runtime":
            names = [f"{getattr(node, 'module', '')}.{each.name}" for each in node.names]
            if any("ripstop.kernel.execution" in name for name in names):
                yield f"{file.name}:{node.lineno} {ast.unparse(node)}"


def test_no_package_reaches_into_the_kernel(kernels):
    assert [each for package in PACKAGES for each in trespasses(package, kernels)] == []


@pytest.mark.parametrize(
    "code",
    [
        "self._ctx._execution.start",
        "step._configure({}, ())",
        "from ripstop.kernel.execution import SCOPE",
        "from ripstop.kernel import execution",
        "import ripstop.kernel.execution",
    ],
)
def test_a_reach_is_found(kernels, tmp_path, code):
    (tmp_path / "feature.py").write_text(code)
    assert len(list(trespasses(tmp_path, kernels))) == 1
