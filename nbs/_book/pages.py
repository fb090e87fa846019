"""What nbdev does to each notebook on its way to the site. pyproject.toml lists these steps."""

import ast
import re
from functools import cache
from pathlib import Path
from typing import Any

import api
import yaml
from fastcore.nbio import mk_cell
from nbdev.process import Processor

NBS = Path(__file__).resolve().parents[1]
API_PAGE = "/guide/90_api.ipynb"
API_MARKER = "<!-- The site lists every public name here. -->"
CHAPTERS = "[0-9]_*/*.ipynb"  # the folders of the syllabus are numbered

# Fenced code, headings and links come first, so that a name inside one of them is left alone.
NAME = re.compile(r"(?ms)^```.*?^```|^#[^\n]*|\[[^\]\n]*\]\(|(?<!`)`(\w+)(?:\([^`\n]*\))?`")


def _defined(statements: list[ast.stmt]) -> list[str]:
    """Name a cell's functions and classes or, if it has none, its first few constants."""
    targets = [
        node.id
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
    return [node.name for node in statements if hasattr(node, "name")] or targets[:4]


def fold_plumbing(cell: Any) -> None:
    """Fold `#| export` cells away under the names that they define, and drop bare imports."""
    if cell.cell_type != "code" or not (found := cell.directives_.keys()):
        return
    statements = ast.parse(cell.source).body if found & {"export", "exporti"} else None
    if "default_exp" in found or (
        statements and all(isinstance(node, ast.Import | ast.ImportFrom) for node in statements)
    ):
        del cell["source"]
    elif statements:
        names = ", ".join(f"`{name}`" for name in _defined(statements))
        summary = f"Source of {names}" if names else "Source"
        cell.source = f'#| code-fold: true\n#| code-summary: "{summary}"\n{cell.source}'


def list_api(cell: Any) -> None:
    """Fill in the API page from the package as it stands."""
    if API_MARKER in cell.source:
        cell.source = cell.source.replace(API_MARKER, api.reference())


@cache
def _anchors() -> dict[str, str]:
    # An experiment is named by a common word, such as `bias`, which is an argument's name too.
    modules = [name for name in api.SECTIONS if name != "kernelthesis.experiments"]
    return {
        name: api.anchor(module, name) for module in modules[::-1] for name in api.public(module)
    }


def shorten_docstrings(cell: Any) -> None:
    """Cut a public docstring at its first section, to keep the algorithm in view."""
    if cell.cell_type != "code" or "exports" not in cell.directives_:
        return
    for node in ast.parse(cell.source).body:
        if getattr(node, "name", None) in _anchors():
            text = ast.get_docstring(node, clean=False) or ""
            if section := re.search(r"\n +[A-Z][\w ]+\n +-{3,}\n", text):
                rest = text[section.start() :]
                cell.source = cell.source.replace(rest, "\n    The API page has the rest.\n    ")


def link_names(cell: Any) -> None:
    """Link each public name that stands in backticks to its entry on the API page."""

    def link(match: re.Match[str]) -> str:
        target = _anchors().get(match[1])
        return f"[{match[0]}]({API_PAGE}#{target})" if target else match[0]

    if cell.cell_type == "markdown":
        cell.source = NAME.sub(link, cell.source)


class NumberChapter(Processor):
    """Put a chapter's number, which starts the name of its file, before its title."""

    def begin(self) -> None:
        path = Path(self.nb.path_).resolve().relative_to(NBS)
        if path.match(CHAPTERS):
            number = int(path.name.partition("_")[0])
            header = self.nb.frontmatter_ | {"title": f"{number} · {self.nb.frontmatter_['title']}"}
            self.nb.cells[0].source = f"---\n{yaml.dump(header)}---\n"


class LinkNotebook(Processor):
    """Open each page with links to its notebook and to the source, which finish.py ships."""

    def begin(self) -> None:
        path = Path(self.nb.path_).resolve().relative_to(NBS)
        up = "../" * len(path.parent.parts)
        # Unless told not to, Quarto looks for a page to put in the place of a link to a notebook.
        links = (
            f'<p class="downloads">Download <a href="{up}notebooks/{path.as_posix()}" download '
            'data-noresolveinput="true">this notebook</a> or '
            f'<a href="{up}kernelthesis.zip" download>the whole source</a></p>'
        )
        self.nb.cells.insert(1, mk_cell(f"```{{=html}}\n{links}\n```", "markdown"))
