"""The book's conventions, read from the notebooks. CONTRIBUTING.md states them."""

import json
import re
from collections import Counter
from difflib import SequenceMatcher
from itertools import combinations
from pathlib import Path

import finish
import pages

NBS = Path(__file__).parents[1] / "nbs"
BOOK = {
    path.relative_to(NBS).as_posix(): json.loads(path.read_bytes())["cells"]
    for path in sorted(NBS.rglob("*.ipynb"))
    if ".ipynb_checkpoints" not in path.parts
}
CHAPTERS = [name for name in BOOK if Path(name).match(pages.CHAPTERS)]
KEYS = Counter(
    key
    for path in NBS.glob("_bib/*.bib")
    for key in re.findall(r"(?m)^@\w+\{([^,]+),", path.read_text(encoding="utf-8"))
)


def sources(name, kind):
    return ["".join(cell["source"]) for cell in BOOK[name] if cell["cell_type"] == kind]


def prose(name):
    """Return a notebook's text without its code and its formulas."""
    text = "\n\n".join(sources(name, "markdown"))
    return re.sub(r"(?s)```.*?```|`[^`]*`|\$\$.*?\$\$|\$[^$]*\$", "…", text)


def found(pattern, names=BOOK):
    return [(name, match) for name in names for match in re.findall(pattern, prose(name))]


def exercises(name):
    """Return the question of each exercise, with its written solution or None."""
    text = "\n\n".join(sources(name, "markdown"))
    parts = re.split(r"(?m)^\*\*\d+\.\*\* ", text)[1:]
    solution = r"(?:<summary>(?:Solution|Proof)</summary>|\*Solution\.\*)"
    return [re.fullmatch(rf"(?s)(.*?)(?:{solution}(.*))?", part).groups() for part in parts]


def assert_none(faults):
    assert not faults, "\n".join(map(str, faults))


def test_every_figure_has_alt_text():
    bare = [
        name
        for name, cells in BOOK.items()
        for cell in cells
        if any("image/png" in output.get("data", {}) for output in cell.get("outputs", []))
        and "#| fig-alt:" not in "".join(cell["source"])
    ]
    assert_none(bare)


def test_every_notebook_was_run_before_it_was_stored():
    # The site shows stored outputs, so a cell that prints or draws must have one.
    silent = {
        name
        for name, cells in BOOK.items()
        for cell in cells
        if re.search(r"(?m)^(print\(|#\| fig-alt)", "".join(cell["source"]))
        and cell.get("outputs") == []
    }
    assert_none(sorted(silent))


def test_every_chapter_has_a_solution_that_checks_itself():
    def solved(name):
        codes = sources(name, "code")
        return any('code-summary: "Solution"' in code and "assert" in code for code in codes)

    assert_none([name for name in CHAPTERS if not solved(name)])


def test_an_exercise_that_asks_for_a_proof_has_a_written_solution():
    proofs = [
        (name, question, solution)
        for name in CHAPTERS
        for question, solution in exercises(name)
        if re.search(r"(?i)\bshow\s+that\b|\bprove\b|\bderive\b", question)
    ]
    assert proofs
    assert_none([(name, question) for name, question, solution in proofs if not solution])


def test_no_exercise_is_set_twice():
    questions = [
        (name, question.partition("\n\n")[0].split())
        for name in CHAPTERS
        for question, _ in exercises(name)
    ]
    assert len(questions) >= len(CHAPTERS)
    twins = [
        (first, second, " ".join(a))
        for (first, a), (second, b) in combinations(questions, 2)
        if len({*a} & {*b}) > len({*a}) / 2 and SequenceMatcher(None, a, b).ratio() > 0.7
    ]
    assert_none(twins)


def test_no_chapter_repeats_a_heading_or_a_paragraph():
    twice = [
        (name, paragraph[:60])
        for name in CHAPTERS
        for paragraph, count in Counter(prose(name).split("\n\n")).items()
        if count > 1 and (paragraph.startswith("#") or len(paragraph) > 100)
    ]
    assert_none(twice)


def test_a_chapter_numbers_its_equations_in_order_and_cites_no_other():
    faults = []
    for name in CHAPTERS:
        tags = re.findall(r"\\tag\{(\d+)\}", "\n".join(sources(name, "markdown")))
        cited = set(re.findall(r"(?<![\w\]])\((\d\d?)\)", prose(name)))
        if list(map(int, tags)) != list(range(1, len(tags) + 1)) or cited - set(tags):
            faults.append((name, tags, sorted(cited)))
    assert_none(faults)


def test_the_prose_has_no_private_words():
    words = r"(?i)\b(?:pull(?:s|ed|ing)?|laws?(?! of (?:large|total))|radius|radii|wild|shunned)\b"
    # A fingerprint's radius is the chemists' own word.
    assert_none(found(words + ".{0,30}", BOOK.keys() - {"appendix/kernels/03_chem.ipynb"}))


def test_every_statement_says_whether_it_is_proved_or_cited():
    statements = found(r"\*\*((?:Theorem|Proposition|Lemma|Corollary)\b[^*]*)\*\*")
    assert statements
    assert_none([pair for pair in statements if not re.search("proved here|cited", pair[1])])


def test_every_citation_has_one_entry_and_every_entry_is_cited():
    assert_none([key for key, count in KEYS.items() if count > 1])
    cited = found(r"(?<![\w\"])@(?!eq-|fig-|tbl-|sec-)(\w+)")
    assert cited
    assert_none([(name, key) for name, key in cited if key not in KEYS])
    assert_none(sorted(KEYS.keys() - {key for _, key in cited}))


def test_every_link_to_a_notebook_resolves():
    def anchors(path):
        text = "\n".join(sources(path.relative_to(NBS.resolve()).as_posix(), "markdown"))
        titles = re.findall(r"(?m)^#+ (.*)", text.lower())
        slugs = {"-".join(re.sub(r"[^\w\s.-]", "", title).split()) for title in titles}
        return slugs | set(re.findall(r"\{#([\w-]+)", text))

    broken = []
    for name, (target, anchor) in found(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)"):
        path = ((NBS / name).parent / (target or Path(name).name)).resolve()
        generated = path.match(pages.API_PAGE.lstrip("/"))  # test_site.py checks its anchors
        if not path.exists() or (anchor and not generated and anchor not in anchors(path)):
            broken.append((name, target, anchor))
    assert_none(broken)


def test_no_two_notebooks_share_a_page():
    assert_none([page for page, count in Counter(map(finish.page_of, BOOK)).items() if count > 1])


def test_the_chapters_are_numbered_through_the_parts():
    numbers = [int(Path(name).name.partition("_")[0]) for name in CHAPTERS]
    assert numbers == list(range(1, len(CHAPTERS) + 1))


def test_every_gallery_page_has_a_thumbnail_on_the_index():
    index, *jobs = [name for name in BOOK if name.startswith("gallery/")]
    shown = re.findall(r"\[!\[.+?\]\((\S+)\)\]\((\S+)\)", prose(index))
    assert [f"gallery/{job}" for _, job in shown] == jobs
    assert_none([image for image, _ in shown if not (NBS / "gallery" / image).is_file()])


def test_every_folder_is_in_the_sidebar():
    sidebar = (NBS / "_quarto.yml").read_text(encoding="utf-8")
    listed = {name for name in BOOK if name in sidebar or f"{Path(name).parent}/*" in sidebar}
    assert_none(sorted(BOOK.keys() - listed))
