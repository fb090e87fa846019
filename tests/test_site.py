"""The built site, in headless Chromium with no network. `make check-docs` runs these."""

import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urldefrag
from zipfile import ZipFile

import api
import finish
import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.site

ROOT = Path(__file__).parents[1]
SITE = ROOT / "_docs"
CHAPTERS = [
    finish.page_of(path.relative_to(finish.NBS).as_posix())
    for path in sorted(finish.NBS.glob("[0-9]_*/*.ipynb"))
]

SURVEY = """() => {
    const all = (selector, read) => [...document.querySelectorAll(selector)].map(read);
    const prose = document.querySelector("main").cloneNode(true);
    prose.querySelectorAll("pre, code, script, .math").forEach(node => node.remove());
    return {
        ids: all("[id]", node => node.id),
        links: all("a[href]", node => node.href),
        sidebar: all("#quarto-sidebar a[href]", node => node.href),
        formulas: all(".math", node => ({
            text: node.textContent,
            // KaTeX draws a command that it does not know in this red, and raises nothing.
            drawn: !!node.querySelector(".katex") && !node.querySelector("[style*='cc0000']"),
        })),
        prose: prose.textContent,
        notebook: all(".downloads a", node => node.href)[0],
        next: all(".nav-page-next a", node => node.href)[0],
        unlabelled: all("main img", node => node.alt ? null : node.src).filter(Boolean),
        uncited: all(".citation", node => node.textContent).filter(text => text.includes("?")),
        works: all(".csl-entry", node => node.id),
    };
}"""

LAYOUT = """async () => {
    document.querySelectorAll("main details").forEach(node => node.open = true);
    await document.fonts.ready;
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    const all = (selector, root = document) => [...root.querySelectorAll(selector)];
    const overlap = (first, second) => {
        const [a, b] = [first.getBoundingClientRect(), second.getBoundingClientRect()];
        return Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
            && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
    };
    const name = node => node.textContent.slice(0, 60);
    const page = document.documentElement;
    return {
        sideways: page.scrollWidth > page.clientWidth,
        covered: [
            ...all(".katex-html > .tag").filter(
                tag => all(":scope > .base", tag.parentNode).some(part => overlap(tag, part))),
            ...all(".chapter").filter(
                link => overlap(link, link.closest("section").querySelector("h2"))),
        ].map(node => name(node.parentNode)),
        clipped: all("main table, .katex-display").filter(
            node => node.scrollWidth > node.clientWidth + 2
                && !getComputedStyle(node, "::before").content.includes("Scroll")).map(name),
        scrolling: all("main table").filter(node => node.matches(".wide")).map(name),
    };
}"""
WIDTHS = [1280, 390]

# The text whose contrast with its background, as WCAG 2 defines it, is under 4.5.
FAINT = """() => {
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const over = ([red, green, blue, alpha = 1], below) =>
        [red, green, blue].map((value, at) => alpha * value + (1 - alpha) * below[at]);
    const papers = new Map([[null, [255, 255, 255]]]);
    const paper = node => papers.get(node) ?? papers.set(node, over(
        channels(getComputedStyle(node).backgroundColor), paper(node.parentElement))).get(node);
    const luminance = colour => colour.reduce((sum, value, at) =>
        sum + [0.2126, 0.7152, 0.0722][at] * ((value / 255 + 0.055) / 1.055) ** 2.4, 0.05);
    const faint = {};
    for (const node of document.querySelectorAll("body *:not(.katex-mathml *)")) {
        const written = [...node.childNodes].some(child => child.nodeValue?.trim());
        if (!written || !node.checkVisibility()) continue;
        const {color} = getComputedStyle(node);
        if (channels(color)[3] === 0) continue;  // a formula's spacing
        const ratio = luminance(over(channels(color), paper(node))) / luminance(paper(node));
        if (Math.max(ratio, 1 / ratio) < 4.5) {
            faint[`${node.localName}.${node.className} in ${color}`] = node.textContent;
        }
    }
    // A figure's labels are black, and its background may be transparent.
    for (const image of document.querySelectorAll("main img")) {
        if (Math.min(...paper(image)) < 255) faint[image.src] = image.alt;
    }
    return faint;
}"""

# The links and controls on which a finger would land on something else.
UNTAPPABLE = """region => [...document.querySelectorAll(
    `:is(${region}) :is(a[href], a[role], button, summary):not([aria-hidden=true])`
)].filter(node => {
    if (!node.checkVisibility({visibilityProperty: true})) return false;
    node.scrollIntoView({block: "center", inline: "center", behavior: "instant"});
    const lines = [...node.getClientRects()].filter(box => box.width && box.height);
    return lines.length && !lines.some(box => node.contains(
        document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)));
}).map(node => node.outerHTML.slice(0, 120))"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def home():
    assert (SITE / "index.html").exists(), "build the site first, with `make docs`"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=SITE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser(home):
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = chromium.new_context(base_url=home, permissions=["clipboard-read"])
        context.set_default_timeout(120_000)  # the API page is long, and the machine may be busy
        context.route(lambda url: not url.startswith(home), lambda route: route.abort())
        yield context


@pytest.fixture(scope="module")
def pages(browser, home):
    """Visit every page once, and keep what the tests ask about."""
    found = {}
    for path in sorted(SITE.rglob("*.html")):
        name, faults = path.relative_to(SITE).as_posix(), []
        tab = browser.new_page()
        tab.on("pageerror", lambda error, faults=faults: faults.append(error.message))
        tab.on("requestfailed", lambda request, faults=faults: faults.append(request.url))
        tab.on("response", lambda reply, faults=faults: reply.ok or faults.append(reply.url))
        tab.emulate_media(color_scheme="dark")
        tab.goto(name)
        found[name] = tab.evaluate(SURVEY) | {"faults": list(faults)}
        for width in WIDTHS:
            tab.set_viewport_size({"width": width, "height": 800})
            found[name][width] = tab.evaluate(LAYOUT)
        found[name]["faint"] = tab.evaluate(FAINT)
        found[name]["untappable"] = tab.evaluate(UNTAPPABLE, "header, main, .page-navigation")
        tab.close()
    return found


def resolve(link, home):
    """Return the file and the anchor that an internal link points to."""
    address, anchor = map(unquote, urldefrag(link.removeprefix(home)))
    return address + "index.html" if address.endswith("/") or not address else address, anchor


def test_every_page_loads_whole_with_no_network(pages):
    assert {name: page["faults"] for name, page in pages.items() if page["faults"]} == {}


def test_every_formula_renders(pages):
    formulas = [(name, formula) for name, page in pages.items() for formula in page["formulas"]]
    assert formulas
    assert [(name, formula["text"]) for name, formula in formulas if not formula["drawn"]] == []


def test_no_tex_is_left_in_the_prose(pages):
    tex = re.compile(r".{0,30}(?:\$(?!\d)|\\[a-zA-Z]{2}).{0,30}")  # $5 is a price
    assert [(name, text) for name in pages for text in tex.findall(pages[name]["prose"])] == []


def test_no_internal_link_is_broken(pages, home):
    broken = set()
    for name, page in pages.items():
        for link in filter(lambda link: link.startswith(home), page["links"]):
            target, anchor = resolve(link, home)
            if not (SITE / target).is_file() or (anchor and anchor not in pages[target]["ids"]):
                broken.add((name, link.removeprefix(home)))
    assert not broken, "\n".join(f"{name} links to {link}" for name, link in sorted(broken))


def test_every_notebook_has_a_page_in_the_sidebar(pages, home):
    notebooks = [path for path in ROOT.glob("nbs/**/*.ipynb") if path.parent.name[0] != "."]
    assert len(pages) == len(notebooks)
    assert {resolve(link, home)[0] for link in pages["index.html"]["sidebar"]} == pages.keys()


def test_the_api_page_has_an_entry_for_every_public_name(pages):
    anchors = {api.anchor(module, name) for module in api.SECTIONS for name in api.public(module)}
    assert anchors - set(pages["guide/api.html"]["ids"]) == set()


def test_the_next_page_leads_through_the_book_and_stops_before_the_reference(pages, home):
    path = ["index.html"]
    while link := pages[path[-1]]["next"]:
        path.append(resolve(link, home)[0])
    assert set(path) == {name for name in pages if not name.startswith("appendix/")}
    assert path[-len(CHAPTERS) :] == CHAPTERS


def test_the_sidebar_shows_the_numbered_chapters_and_folds_the_reference(browser, home):
    with browser.new_page() as tab:
        tab.goto("index.html")
        links = tab.locator("#quarto-sidebar .sidebar-section a[href]:visible")
        shown = links.evaluate_all("links => links.map(link => [link.href, link.innerText])")
    assert [resolve(link, home)[0] for link, _ in shown] == CHAPTERS
    assert [int(title.split()[0]) for _, title in shown] == list(range(1, len(CHAPTERS) + 1))


def test_the_gallery_is_one_click_from_the_front_page_and_shows_every_job(browser, pages):
    with browser.new_page() as tab:
        tab.goto("index.html")
        tab.locator("main").get_by_role("link", name="The gallery").first.click()
        tab.wait_for_url(re.compile(r"/gallery/(index\.html)?$"))  # Quarto may drop the file's name
        widths = tab.locator("main a img").evaluate_all("all => all.map(img => img.naturalWidth)")
    assert len(widths) == sum(name.startswith("gallery/") for name in pages) - 1
    assert all(widths)


def test_every_page_offers_its_own_notebook_unchanged(pages, home):
    for name, page in pages.items():
        copy = resolve(page["notebook"], home)[0]
        notebook = copy.removeprefix("notebooks/")
        assert finish.page_of(notebook) == name
        assert (SITE / copy).read_bytes() == (ROOT / "nbs" / notebook).read_bytes()


def test_the_source_download_runs(browser, tmp_path):
    tab = browser.new_page()
    tab.goto("guide/start.html")
    with tab.expect_download() as download:
        tab.get_by_role("link", name="the whole source").first.click()
    with ZipFile(download.value.path()) as archive:
        archive.extractall(tmp_path)
    program = [sys.executable, "-c", "import kernelthesis.cli; print(kernelthesis.cli.__file__)"]
    assert str(tmp_path) in subprocess.check_output(program, cwd=tmp_path / "kernelthesis").decode()


def test_every_figure_has_alt_text(pages):
    assert [image for page in pages.values() for image in page["unlabelled"]] == []


def test_every_citation_resolves_and_is_in_the_bibliography(pages):
    assert [(name, key) for name, page in pages.items() for key in page["uncited"]] == []
    cited = {work for page in pages.values() for work in page["works"]}
    assert "ref-aronszajn1950" in pages["0_foundations/primer.html"]["works"]
    assert cited == set(pages["guide/bibliography.html"]["works"])


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("fault", ["sideways", "covered", "clipped"])
def test_nothing_is_hidden_at_any_width(pages, width, fault):
    assert {name: page[width][fault] for name, page in pages.items() if page[width][fault]} == {}


def test_everything_is_legible_in_the_dark(pages):
    faint = {kind: name for name, page in pages.items() for kind in page["faint"]}
    assert faint == {}


def test_every_link_and_control_of_a_page_can_be_tapped_on_a_phone(pages):
    assert {name: page["untappable"] for name, page in pages.items() if page["untappable"]} == {}


def test_a_phone_reaches_the_chapters_the_themes_and_the_search(browser):
    with browser.new_page() as tab:
        tab.set_viewport_size({"width": 390, "height": 800})
        tab.goto("0_foundations/primer.html")
        tab.locator(".quarto-secondary-nav .quarto-btn-toggle").click()
        expect(tab.locator("#quarto-sidebar")).to_contain_class("show")
        assert tab.evaluate(UNTAPPABLE, "#quarto-sidebar") == []
        tab.locator("#quarto-sidebar a[href$='2_duality/problem.html']").click()
        tab.wait_for_url("**/2_duality/problem.html")
        tab.locator(".quarto-secondary-nav .quarto-search-button").click()
        tab.locator(".aa-Input").fill("tournament")
        tab.locator(".aa-Panel a.search-result-link").first.click()
        tab.wait_for_url("**/3_median_of_means/tournament.html*")


def test_a_phone_shows_our_figures_beside_the_published_ones(pages):
    assert "published" in pages["guide/thesis.html"]["prose"]
    assert pages["guide/thesis.html"][390]["scrolling"] == []


def test_the_dark_theme_follows_the_reader_and_can_be_switched_off(browser):
    def brightness(selector, part):
        colour = tab.locator(selector).first.evaluate(f"node => getComputedStyle(node).{part}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    tab = browser.new_page()
    tab.emulate_media(color_scheme="dark")
    tab.goto("0_foundations/primer.html")
    for paper, ink in [("body", "section p"), ("div.sourceCode", "div.sourceCode code > span")]:
        assert brightness(paper, "backgroundColor") < 60 < 180 < brightness(ink, "color")
    assert brightness("main img", "backgroundColor") == 255  # a figure's labels are black
    tab.locator(".quarto-color-scheme-toggle").click()
    expect(tab.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    tab.evaluate("localStorage.clear()")


@pytest.mark.parametrize("name", ["OVKRegressor", "Huber", "debias", "primal_reference"])
def test_a_copied_example_is_code_that_runs_alone(browser, name):
    tab = browser.new_page()
    tab.goto("guide/api.html")
    entry = tab.locator(f"#{api.anchor(api.homes()[name], name)}")
    block = entry.locator(".code-copy-outer-scaffold:has(.example)").first
    assert "#> " in block.inner_text()
    block.hover()
    block.locator(".code-copy-button").click()
    code = tab.evaluate("navigator.clipboard.readText()")
    tab.close()
    assert name in code and ">>>" not in code and "#>" not in code
    exec(code, {})


@pytest.fixture(scope="module")
def search(browser, home):
    tab = browser.new_page()
    tab.goto("index.html")
    tab.locator("#quarto-search button").click()

    def results(query):
        tab.locator(".aa-Input").fill("")
        links = tab.locator(".aa-Panel a.search-result-link")
        expect(links).to_have_count(0)
        tab.locator(".aa-Input").fill(query)
        expect(links.first).to_be_visible(timeout=30_000)
        found = links.evaluate_all("links => links.map(link => link.href)")
        return [re.sub(r"\?[^#]*", "", link.removeprefix(home)) for link in found]

    return results


CLASSES = [name for name in api.homes() if name[0].isupper()]


@pytest.mark.parametrize("name", [*CLASSES, "debias", "load_yeast"])
def test_search_leads_from_a_name_to_its_entry(search, name):
    assert search(name)[0] == f"guide/api.html#{api.anchor(api.homes()[name], name)}"


def test_search_completes_a_name(search):
    assert search("MoMReg")[0] == "guide/api.html#kernelthesis-MoMRegressor"


def test_search_leads_from_every_concept_to_its_chapter(search):
    terms = finish.glossary() | {"huber": "2_duality/radial.html"}
    assert terms["duality gap"] == "2_duality/problem.html"
    wrong = {}
    for term, chapter in terms.items():
        links = search(term)
        # A term that is a name too has that name's entry above its chapter.
        entry = re.compile(rf"guide/api\.html#\w+-{re.escape(term)}", re.IGNORECASE)
        links = [link for link in links if not entry.fullmatch(link)]
        if links[0].partition("#")[0] != chapter:
            wrong[term] = links[:2]
    assert not wrong, str(wrong)


def test_search_puts_the_chapters_above_the_internals(search):
    assert search("Huber")[1].startswith("2_duality/radial.html")
    for query in ["Huber", "intercept", "outliers"]:
        assert not any(link.startswith("appendix/") for link in search(query)[:5])


FIELD_TERMS = {
    "0_foundations/primer": ["reproducing kernel", "kernel ridge regression"],
    "0_foundations/kernels": ["kernel trick", "RBF", "bandwidth", "median heuristic"],
    "0_foundations/operators": ["vector-valued", "multi-task", "decomposable", "output kernel"],
    "1_autoencoders/layers": ["kernel autoencoder", "backpropagation"],
    "1_autoencoders/kernel_pca": ["principal component analysis"],
    "1_autoencoders/training": ["alternating descent", "denoising autoencoder"],
    "1_autoencoders/generalisation": ["generalization bound"],
    "1_autoencoders/estimator": ["dimensionality reduction", "reconstruction error"],
    "2_duality/radial": ["Fenchel-Young inequality", "epsilon-insensitive"],
    "2_duality/problem": ["strong duality", "group lasso"],
    "2_duality/splitting": ["proximal gradient", "Douglas-Rachford"],
    "2_duality/structured": ["multi-label", "label sets"],
    "2_duality/functional": ["function-to-function", "truncated eigenbasis", "splines"],
    "2_duality/robust": ["robust autoencoder"],
    "3_median_of_means/means": ["median of means", "geometric median", "trimmed mean"],
    "3_median_of_means/pairs": ["incomplete U-statistic", "Hoeffding decomposition"],
    "3_median_of_means/descent": ["MoM gradient descent", "RANSAC"],
    "3_median_of_means/metric_learning": ["Mahalanobis distance", "pairwise learning", "ranking"],
    "4_sample_bias/vardi": ["MBAR", "length-biased"],
    "4_sample_bias/estimator": ["importance weighting"],
    "5_beyond/table": ["mixed columns"],
    "5_beyond/conformal": ["jackknife", "exchangeability"],
    "5_beyond/classifier": ["classification"],
    "5_beyond/inference": ["S-estimator", "cluster-robust", "confidence interval", "bisquare"],
    "appendix/kernels/stationary": ["Matern"],
    "appendix/kernels/chem": ["Morgan fingerprint", "ECFP"],
    "appendix/kernels/text": ["n-gram"],
    "appendix/kernels/vectors": ["Savitzky-Golay"],
    "appendix/features/landmarks": ["Nystrom"],
    "appendix/duality/tuning": ["cross-validation", "hyperparameter"],
    "appendix/duality/rank": ["reduced-rank regression"],
    "appendix/solvers/interior_point": ["interior-point method"],
    "appendix/bias/tilting": ["post-stratification", "kernel mean matching", "entropy balancing"],
    "appendix/tables/detector": ["anomaly detection"],
    "appendix/experiments/screening": ["isolation forest"],
    "appendix/experiments/potency": ["QSAR"],
}


def test_search_finds_the_terms_of_the_field_among_its_first_three(search):
    wrong = {}
    for page, terms in FIELD_TERMS.items():
        for term in terms:
            first = [link.partition("#")[0] for link in search(term)[:3]]
            if f"{page}.html" not in first:
                wrong[term] = first
    assert not wrong, str(wrong)
