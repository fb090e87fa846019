"""Say which names are public, and write their numpydoc docstrings as Markdown."""

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import examples
from numpydoc.docscrape import NumpyDocString, Parameter

SECTIONS = {
    "kernelthesis": "Estimators and functions",
    "kernelthesis.kernels": "Kernels",
    "kernelthesis.chem": "Molecules",
    "kernelthesis.losses": "Losses",
    "kernelthesis.operators": "Operators",
    "kernelthesis.plots": "Plots",
    "kernelthesis.datasets": "Data sets",
    "kernelthesis.experiments": "Experiments",
    "kernelthesis.report": "Reports",
    "kernelthesis.reference": "Reference solvers",
}
FIELDS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns")


def chapter(item: Any) -> str:
    """Return the notebook that defines a function or a class, from the marker above its cell."""
    # nbdev's own index leaves out every notebook with "auto" in its path.
    lines, start = inspect.findsource(inspect.unwrap(item))
    return re.findall(r"(?m)^# %% .*nbs/(\S+\.ipynb)", "".join(lines[:start]))[-1]


def public(module_name: str) -> dict[str, Any]:
    """Return the public objects of one of the SECTIONS, in the order of the book.

    A hand-written `__init__.py` lists just these. nbdev lists every name of a generated module,
    so there an example in the docstring is what makes a name public.
    """
    if not find_spec(module_name):
        return {}
    module = import_module(module_name)
    found = {name: getattr(module, name) for name in module.__all__}
    if hasattr(module, "__path__"):
        return dict(sorted(found.items(), key=lambda pair: chapter(pair[1])))
    return {
        name: item
        for name, item in found.items()
        if getattr(item, "__module__", None) == module_name
        and (module_name == "kernelthesis.reference" or ">>>" in (item.__doc__ or ""))
    }


def anchor(module_name: str, name: str) -> str:
    return f"{module_name.rpartition('.')[2]}-{name}"


def signature(name: str, item: Any) -> str:
    """Write a call with its defaults. The types are left to the list of parameters."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    call = f"{name}{inspect.Signature(parameters)}".replace("'", '"').replace("<factory>", "...")
    return textwrap.fill(call, 80, subsequent_indent="    ", break_on_hyphens=False)


def _field(field: Parameter) -> str:
    name = f"`{field.name}`" if field.name else ""
    kind = f"<span class='type'>{field.type}</span>" if field.type else ""
    text = textwrap.indent("\n".join(field.desc) or "<span></span>", "    ")
    return f"{name} {kind}".strip() + f"\n:{text[1:]}"


@cache
def homes() -> dict[str, str]:
    """Map each public name to the module to import it from."""
    return {name: module for module in reversed(SECTIONS) for name in public(module)}


def example(item: Any) -> str:
    """Return the example of a public object, or of a method, as a script that runs alone."""
    item = getattr(item, "fget", item)
    text = "\n".join(NumpyDocString(inspect.getdoc(item) or "")["Examples"])
    if not text and item.__module__.startswith("kernelthesis.experiments"):
        text = f">>> report = {item.__name__}(quick=True)\n>>> print(report)"
    scope = vars(sys.modules[item.__module__])
    return examples.script(text, examples.imports(text, scope, homes()))


def docstring(item: Any) -> Iterator[str]:
    """Yield the Markdown blocks of a docstring."""
    parts = NumpyDocString(inspect.getdoc(item) or "")
    yield "\n".join(parts["Summary"])
    yield "\n".join(parts["Extended Summary"]).replace("::\n", ":\n")
    blocks = {title: [_field(field) for field in parts[title]] for title in FIELDS}
    blocks["See also"] = [
        ", ".join(f"`{name}`" for name, _ in names) + (": " if text else "") + " ".join(text)
        for names, text in parts["See Also"]
    ]
    blocks |= {t: ["\n".join(parts[t])] for t in ("Warnings", "Notes", "References") if parts[t]}
    blocks["Example"] = [f"```{{.python .example}}\n{code}\n```"] if (code := example(item)) else []
    for title, content in blocks.items():
        if content:
            yield f"<div class='rubric'>{title}</div>"
            yield from content


def members(cls: type, listed: list[Any]) -> Iterator[str]:
    """Yield a class's methods and properties, only naming those that are described elsewhere."""
    parents = [base for base in cls.__mro__[1:] if base in listed]
    shared = []
    for name, member in inspect.getmembers(cls):
        hidden = name.startswith("_") and name != "__call__"
        routing = name.endswith(("_request", "_routing"))
        if hidden or routing or not (inspect.isfunction(member) or isinstance(member, property)):
            continue
        owner = next(base for base in cls.__mro__ if name in vars(base))
        from_sklearn = owner.__module__.startswith("sklearn") or name == "set_params"
        from_parent = any(hasattr(parent, name) for parent in parents)
        if from_sklearn or (from_parent and not (owner is cls and member.__doc__)):
            shared.append(f"`{name}`")
            continue
        call = name if isinstance(member, property) else signature(name, member)
        yield from ("::: {.member}", f"```python\n.{call}\n```", *docstring(member), ":::")
    if shared:
        sources = [f"`{parent.__name__}`" for parent in parents] or ["scikit-learn"]
        yield f"As in {sources[0]}: {', '.join(shared)}."


def entry(module_name: str, name: str, item: Any, listed: list[Any]) -> Iterator[str]:
    yield f"## {name} {{#{anchor(module_name, name)} .api}}"
    kind = "reference page" if chapter(item).startswith("appendix/") else "chapter"
    yield f"[Read the {kind}](../{chapter(item)}){{.chapter}}"
    yield f"```python\n{signature(name, item)}\n```"
    yield from docstring(item)
    if inspect.isclass(item) and (methods := list(members(item, listed))):
        yield from ("<div class='rubric'>Methods</div>", *methods)


def overview(module_name: str, items: dict[str, Any]) -> Iterator[str]:
    yield "| | |"
    yield "|---|---|"
    for name, item in items.items():
        summary = " ".join(next(docstring(item)).split())
        yield f"| [`{name}`](#{anchor(module_name, name)}) | {summary} |"


def reference() -> str:
    """Return the body of the API page."""
    blocks = []
    for module_name, title in SECTIONS.items():
        if not (items := public(module_name)):
            continue
        blocks += [f"# {title}", f"Import these from `{module_name}`."]
        blocks.append("\n".join(overview(module_name, items)))
        for name, item in items.items():
            blocks += entry(module_name, name, item, list(items.values()))
    return "\n\n".join(filter(None, blocks))
