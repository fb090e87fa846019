"""The package as a whole: in step with its notebooks, light to import, and layered."""

import ast
import json
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "kernelthesis"

# A module may import from its own floor and from those below.
FLOORS = [
    {"_core", "solution"},
    {"data"},
    {"chem", "kernels", "losses"},
    {"features", "operators", "outputs"},
    {"solvers"},
    {"model"},
    {"selection"},
    {"autoencoder", "bias", "duality", "mom", "tables"},
    {"migrations"},
    {"benchmarks", "cli", "datasets", "experiments", "plots", "reference", "report"},
]
PARTS = 7  # the floor of the estimators' packages, which may not import each other


def sources(package):
    return {
        path.relative_to(package).as_posix(): path.read_text(encoding="utf-8")
        for path in package.rglob("*.py")
    }


def imports():
    """Map each generated module to the modules that it imports, inside functions too."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for path in PACKAGE.rglob("[!_]*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name(
                    "." * node.level + (node.module or ""), module.rpartition(".")[0]
                )
                graph[module] |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return graph


def part(module):
    package, _, rest = module.partition(".")
    return rest.partition(".")[0] if package == "kernelthesis" else None


def floor(module):
    """Return the floor of a module. Other libraries lie below ours, and `kernelthesis` on top."""
    if not module.startswith("kernelthesis"):
        return -1
    return next((at for at, parts in enumerate(FLOORS) if part(module) in parts), len(FLOORS) - 1)


def test_the_package_equals_a_fresh_export(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    # Only the hand-written files are copied, so a module whose notebook is gone stands out.
    shutil.copytree(PACKAGE, tmp_path / "kernelthesis", ignore=shutil.ignore_patterns("[!_]*.py"))
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=tmp_path, check=True)
    fresh, committed = sources(tmp_path / "kernelthesis"), sources(PACKAGE)
    assert sorted(committed.keys() - fresh.keys()) == [], "these modules have no notebook"
    assert [name for name in fresh if fresh[name] != committed.get(name)] == [], "run `make export`"


def test_a_title_cell_holds_no_prose():
    # The site silently drops whatever follows the subtitle.
    for path in ROOT.glob("nbs/**/*.ipynb"):
        title = "".join(json.loads(path.read_bytes())["cells"][0]["source"])
        assert re.fullmatch(r"# .+\n+> .+\s*", title), path


def test_importing_the_package_loads_nothing_heavy():
    # Some versions of scikit-learn import pandas where it is installed, which is not our doing.
    heavy = ["cvxpy", "dask", "distributed", "matplotlib", "nbdev", "pandas", "pooch", "rdkit"]
    program = f"""
import sys
import sklearn.base
heavy = set({heavy}) - sys.modules.keys()
import kernelthesis
print(*sorted(heavy & sys.modules.keys()), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) == ""


def test_the_command_starts_without_any_extra():
    extras = ["cvxpy", "dask", "distributed", "himalaya", "pymbar", "rdkit"]
    tools = ["fastcore", "IPython", "nbdev", "networkx", "pandas"]
    program = f"""
import sys
sys.modules.update(dict.fromkeys({extras + tools}))
from kernelthesis.cli import main
main(["--help"])
"""
    assert "benchmark" in subprocess.check_output(
        [sys.executable, "-c", program], cwd=ROOT, text=True
    )


def test_imports_point_one_way():
    graph = imports()
    links = [(a, b) for a, targets in graph.items() for b in targets]
    assert [(a, b) for a, b in links if floor(b) > floor(a)] == []
    assert [(a, b) for a, b in links if floor(a) == floor(b) == PARTS and part(a) != part(b)] == []
    TopologicalSorter(graph).prepare()  # raises on a cycle


def test_every_module_has_a_floor():
    assert {part(module) for module in imports()} <= set().union(*FLOORS)


def test_a_module_is_named_as_its_notebook():
    for path in ROOT.glob("nbs/**/*.ipynb"):
        if found := re.search(r"#\| default_exp ([\w.]+)", path.read_text(encoding="utf-8")):
            assert path.stem.partition("_")[2] == found[1].rpartition(".")[2], path


def test_the_references_share_no_code_with_the_fast_path():
    graph = imports()
    assert not [name for name in graph["kernelthesis.reference"] if name.startswith("kernelthesis")]
    users = [module for module, targets in graph.items() if "kernelthesis.reference" in targets]
    assert [module for module in users if floor(module) <= PARTS] == []


def test_the_readme_example_runs(tmp_path, monkeypatch):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)
    assert examples, "the README shows no example"
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples), "README.md", "exec"), {})


def test_the_package_runs_as_a_module():
    command = [sys.executable, "-m", "kernelthesis", "--version"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).startswith("kernelthesis 0.")
