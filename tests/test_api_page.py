"""The API page, as Markdown: every public name is on it, with an example."""

import inspect
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import api
import examples
import numpy as np
import pages
import pytest
from sklearn.base import clone

import kernelthesis
from kernelthesis import datasets, experiments, kernels, losses, plots, reference

PUBLIC = [(module, name) for module in api.SECTIONS for name in api.public(module)]


@pytest.fixture(scope="module")
def page():
    notebook = Path(__file__).parents[1] / "nbs" / pages.API_PAGE.lstrip("/")
    cell = SimpleNamespace(source=notebook.read_text(encoding="utf-8"))
    pages.list_api(cell)
    return cell.source


def test_every_public_name_is_on_the_page(page):
    expected = {package: package.__all__ for package in (kernelthesis, experiments, plots)}
    expected[datasets] = [f"load_{name}" for name in datasets.SOURCES]
    expected[reference] = [n for n in reference.__all__ if inspect.isfunction(vars(reference)[n])]
    for module, names in expected.items():
        assert [
            name for name in names if f"#{api.anchor(module.__name__, name)} " not in page
        ] == []


@pytest.mark.parametrize("module", [kernels, losses])
def test_every_kernel_and_loss_that_a_user_builds_is_on_the_page(page, module):
    made_for_the_user = {"FromCallable", "GramRows", "Product", "Scaled", "Sum"}
    classes = {name for name in module.__all__ if inspect.isclass(vars(module)[name])}
    anchors = [api.anchor(module.__name__, name) for name in classes - made_for_the_user]
    assert [anchor for anchor in anchors if f"#{anchor} " not in page] == []


def test_a_chapter_shows_a_public_class_without_its_reference_text():
    source = inspect.getsource(losses.Huber)
    cell = SimpleNamespace(cell_type="code", directives_={"exports": ""}, source=source)
    pages.shorten_docstrings(cell)
    assert ">>>" not in cell.source
    assert cell.source.split('"""', 2)[::2] == source.split('"""', 2)[::2]


def test_plumbing_stays_off_the_page(page):
    for name in ("fetch", "check_number", "format_table"):
        assert f"## {name} " not in page


def test_every_public_name_has_an_example():
    # conftest.py runs each of them as a doctest, with nothing but the imports that the page shows.
    items = {n: api.public(m)[n] for m, n in PUBLIC}
    assert [name for name, item in items.items() if not (item.__doc__ and api.example(item))] == []


@pytest.mark.parametrize("name", experiments.__all__)
def test_the_example_written_for_an_experiment_calls_it(name, monkeypatch):
    # The experiments' own tests make this call for real.
    experiment = getattr(experiments, name)
    monkeypatch.setattr(experiment, "__doc__", "Have no example.")
    code = api.example(experiment)
    monkeypatch.setattr(experiments, name, stand_in := create_autospec(experiment))
    exec(code, {})
    stand_in.assert_called_once_with(quick=True)


def test_an_example_gains_its_imports_and_loses_its_prompts():
    text = ">>> for t in np.ones(1):\n...     Huber(t), clone\n(1, 2)\n\nThen:\n\n>>> _inner(t)"
    scope = {"np": np, "Huber": losses.Huber, "clone": clone, "t": np, "_inner": datasets.fetch}
    assert examples.script(text, examples.imports(text, scope, api.homes())).splitlines() == [
        "import numpy as np",
        "from sklearn import clone",
        "from kernelthesis.losses import Huber",
        "",
        "for t in np.ones(1):",
        "    Huber(t), clone",
        "#> (1, 2)",
        "",
        "# Then:",
        "_inner(t)",
    ]


def test_a_signature_shows_defaults_and_no_types():
    def fit(self, X: list[float], *, loss: str = "huber") -> None: ...

    assert api.signature("fit", fit) == 'fit(X, *, loss="huber")'


def test_names_are_linked_in_prose_only():
    untouched = "\n## `Solution`\n[the `Solution`](a.ipynb) `other`\n```\n`Solution`\n```\n"
    cell = SimpleNamespace(cell_type="markdown", source="`Solution`" + untouched)
    pages.link_names(cell)
    assert cell.source == "[`Solution`](/guide/90_api.ipynb#kernelthesis-Solution)" + untouched
