"""Turn a docstring's example into a script that runs alone."""

import ast
import doctest
import inspect
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

OUTPUT = "#> "  # starts a line of expected output; the site's copy button leaves these out


def _free_names(code: str) -> set[str]:
    """Return the names that some code reads and never binds."""
    read, bound = set(), set()
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Name(id=name, ctx=context):
                (read if isinstance(context, ast.Load) else bound).add(name)
            case ast.alias(name=name, asname=alias):
                bound.add(alias or name.partition(".")[0])
            case ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                bound.add(name)
    return read - bound


def _home(name: str, item: Any) -> str | None:
    """Return the shortest path from which another library offers an object."""
    parts = (getattr(item, "__module__", None) or "kernelthesis").split(".")
    paths = (".".join(parts[: end + 1]) for end in range(len(parts)))
    found = (path for path in paths if getattr(sys.modules[path], name, None) is item)
    return None if parts[0] == "kernelthesis" else next(found, None)


def imports(text: str, scope: Mapping[str, Any], homes: Mapping[str, str]) -> str:
    """Write the imports that the doctest `text` takes for granted from its module's `scope`.

    `homes` maps each public name to its module. An internal name gets no import, so that an
    example that needs one fails.
    """
    code = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
    lines, names = [], defaultdict(list)
    for name in sorted(_free_names(code) & scope.keys()):
        if inspect.ismodule(item := scope[name]):
            lines.append(f"import {item.__name__} as {name}".replace(f"{name} as {name}", name))
        elif home := _home(name, item) or homes.get(name):
            names[home].append(name)
    for home in sorted(names, key=lambda home: (home.startswith("kernelthesis"), home)):
        lines.append(f"from {home} import {', '.join(names[home])}")
    return "\n".join(lines)


def _lines(text: str) -> Iterator[str]:
    for part in doctest.DocTestParser().parse(text):
        if isinstance(part, doctest.Example):
            yield part.source.rstrip()
            for line in part.want.replace("<BLANKLINE>", "").splitlines():
                yield OUTPUT + line
        elif part:
            yield textwrap.indent(f"\n{part.strip()}".rstrip(), "# ")


def script(text: str, header: str) -> str:
    """Rewrite a doctest without prompts, below the imports in `header`, with prose as comments."""
    body = "\n".join(_lines(text)).strip()
    joint = "\n" if body.startswith(("import ", "from ")) else "\n\n"
    return f"{header}{joint}{body}".strip()
