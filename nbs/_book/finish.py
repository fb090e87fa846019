"""Finish the site that Quarto has rendered: add the downloads, and prepare the search."""

import json
import re
import shutil
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

ROOT = Path(__file__).resolve().parents[2]
NBS, SITE = ROOT / "nbs", ROOT / "_docs"

# Patterns and not `git ls-files`, so that the download can build the site in its turn.
SOURCE = [
    *("*.md", "*.in", "*.ini", "*.toml", "setup.py", "Makefile", ".gitignore", ".ci/*"),
    *("kernelthesis/**/*.py", "kernelthesis/py.typed", "tests/**/*.*"),
    *("nbs/**/*.ipynb", "nbs/_b*/*.*", "nbs/_quarto.yml", "nbs/*.scss", "nbs/*.js"),
    "nbs/**/*.png",
]


def source_files() -> list[Path]:
    paths = {path for pattern in SOURCE for path in ROOT.glob(pattern)}
    return sorted(
        path for path in paths if not {"__pycache__", ".ipynb_checkpoints"} & {*path.parts}
    )


def add_downloads() -> None:
    with ZipFile(SITE / "kernelthesis.zip", "w", ZIP_DEFLATED) as archive:
        for path in source_files():
            archive.write(path, "kernelthesis" / path.relative_to(ROOT))
            if path.suffix == ".ipynb":
                copy = SITE / "notebooks" / path.relative_to(NBS)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)


def page_of(notebook: str) -> str:
    """Return the page that nbdev makes of a notebook, both as paths from the top."""
    return re.sub(r"(?:\b\d+[a-z]?_)?(\w+)\.ipynb$", r"\1.html", notebook)


def glossary() -> dict[str, str]:
    """Map each term of the glossary, synonyms apart, to the page that it links to first."""
    cells = json.loads((NBS / "guide/70_glossary.ipynb").read_bytes())["cells"]
    text = "\n".join("".join(cell["source"]) for cell in cells)
    return {
        term.strip().lower(): page_of(notebook)
        for terms, notebook in re.findall(r"(?ms)^\*\*(.+?)\.\*\*.*?\]\(\.\./(\S+?\.ipynb)", text)
        for term in terms.split(",")
    }


def add_terms() -> None:
    """Tell the search, in site.js, which concepts each page defines."""
    terms, path = glossary(), SITE / "search.json"
    sections = json.loads(path.read_bytes())
    for section in sections:
        page = section["href"].partition("#")[0]
        section["terms"] = [term for term in terms if terms[term] == page]
    path.write_text(json.dumps(sections), encoding="utf-8")


# Quarto adds these to a page that shows a pandas frame, for widgets that we do not have.
WIDGET_SCRIPTS = re.compile(
    r'<script src="https://[^"]*/(?:jquery|require)\.min\.js"[^>]*></script>'
    r"|<script[^>]*>define\('jquery'.*?</script>"
)


def drop_widget_scripts() -> None:
    """Keep every page from asking the web for anything."""
    for path in SITE.rglob("*.html"):
        text = path.read_text(encoding="utf-8")
        path.write_text(WIDGET_SCRIPTS.sub("", text), encoding="utf-8")


if __name__ == "__main__":
    drop_widget_scripts()
    add_downloads()
    add_terms()
