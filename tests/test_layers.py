"""Each layer imports only from those above it, and keeps to its own libraries."""

import ast
import graphlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import mfcp_compiler

PACKAGE = Path(mfcp_compiler.__file__).parent
LAYERS = [
    "errors",
    "tables",
    "problem",
    "symbolic",
    "presentation",
    "definition",
    "model",
    "codegen",
    "compiler",
    "testing",
    "flow",
    "planning",
    "games",
    "agents",
    "equations",
    "dgm",
    "verify",
    "runs",
    "studies",
    "api",
    "report",
    "cli",
]
SYMBOLIC = {
    "sympy",
    "problem",
    "symbolic",
    "codegen",
    "presentation",
    "definition",
    "compiler",
    "testing",
}
BARRED = {
    "tables": {"jax", "sympy"},
    "problem": {"jax"},
    "symbolic": {"jax"},
    "presentation": {"jax"},
    "model": SYMBOLIC,
    **dict.fromkeys(
        ["flow", "planning", "games", "agents", "equations", "dgm", "verify"], SYMBOLIC
    ),
}


MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(path):
    """The modules that a file imports, wherever in it."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"a relative import in {path}"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def imports(layer):
    """The layers and libraries that a layer's files import, each with one such file."""
    return {
        name.removeprefix("mfcp_compiler.").split(".")[0]: path.name
        for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
        for name in imported(path)
    }


def test_no_imports_form_a_circle():
    """The package's own `__init__` names the public functions, and loads none until it is used."""
    graph = {name: set(imported(path)) for name, path in MODULES.items() if "." in name}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)


def test_no_two_files_share_a_name():
    names = [path.name for path in MODULES.values() if path.name != "__init__.py"]
    assert sorted(names) == sorted(set(names))


def test_every_module_has_a_layer():
    modules = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {name.removesuffix(".py") for name in modules} == {*LAYERS, "__init__", "__main__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_above(layer):
    barred = {*LAYERS[LAYERS.index(layer) + 1 :], *BARRED.get(layer, ())}
    assert {name: file for name, file in imports(layer).items() if name in barred} == {}


@pytest.mark.parametrize(
    ("statement", "unwanted"),
    [
        ("import mfcp_compiler", {"jax", "sympy", "numpy"}),
        ("import mfcp_compiler.cli", {"jax", "sympy", "numpy"}),
        ("from mfcp_compiler import load", {"jax", "matplotlib"}),
        ("from mfcp_compiler import compile", {"matplotlib", "hypothesis"}),
    ],
)
def test_imports_load_no_more_than_they_need(statement, unwanted):
    code = f"{statement}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert unwanted.isdisjoint(loaded)


def test_importing_the_public_names_changes_no_jax_setting():
    code = (
        "import jax; before = dict(jax.config.values)\n"
        "import mfcp_compiler.report; from mfcp_compiler import *\n"
        "assert report.__module__.startswith('mfcp_compiler.report')  # not the package itself\n"
        "assert all(jax.config.values[name] == value for name, value in before.items())"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
