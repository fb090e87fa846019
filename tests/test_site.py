"""The built site, in headless Chromium with no network. `make check-docs` runs these."""

import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urldefrag

import api
import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.site

ROOT = Path(__file__).parents[1]
SITE = ROOT / "_docs"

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
    };
}"""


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
        context = chromium.new_context(base_url=home)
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
        tab.goto(name)
        found[name] = tab.evaluate(SURVEY) | {"faults": list(faults)}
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
    tex = re.compile(r".{0,30}(?:\$|\\[a-zA-Z]{2}).{0,30}")
    assert [(name, text) for name in pages for text in tex.findall(pages[name]["prose"])] == []


def test_no_internal_link_is_broken(pages, home):
    broken = set()
    for name, page in pages.items():
        for link in filter(lambda link: link.startswith(home), page["links"]):
            target, anchor = resolve(link, home)
            if target not in pages or (anchor and anchor not in pages[target]["ids"]):
                broken.add((name, link.removeprefix(home)))
    assert not broken, "\n".join(f"{name} links to {link}" for name, link in sorted(broken))


def test_every_notebook_has_a_page_in_the_sidebar(pages, home):
    notebooks = [path for path in ROOT.glob("nbs/**/*.ipynb") if path.parent.name[0] != "."]
    assert len(pages) == len(notebooks)
    assert {resolve(link, home)[0] for link in pages["index.html"]["sidebar"]} == pages.keys()


def test_the_api_page_has_an_entry_for_every_public_name(pages):
    anchors = {api.anchor(module, name) for module in api.SECTIONS for name in api.public(module)}
    assert anchors - set(pages["guide/api.html"]["ids"]) == set()


def test_search_finds_an_estimator(browser):
    tab = browser.new_page()
    tab.goto("index.html")
    tab.locator("#quarto-search button").click()
    tab.locator(".aa-Input").fill("OVKRegressor")
    expect(tab.locator(".aa-Panel a[href*='guide/api.html']").first).to_be_visible(timeout=30_000)
