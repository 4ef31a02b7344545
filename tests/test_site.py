"""The built site, as files and in a headless browser that can reach nothing else."""

import base64
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urldefrag

import pytest

from fslib.storage import PROJECT

NOTEBOOKS = sorted((PROJECT / "notebooks").glob("*.ipynb"))
CHAPTERS = [f"chapters/{path.stem}" for path in NOTEBOOKS]
PAGES = ["index", *CHAPTERS]
PAGES += [f"reference/{path.stem}" for path in sorted(PROJECT.glob("book/reference/*.md"))]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def build(folder):
    words = [sys.executable, "-m", "fslib", "book", folder, "--profile", "smoke"]
    return subprocess.run(words, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    built = build(folder := tmp_path_factory.mktemp("site"))
    assert built.returncode == 0 and built.stderr == "", built.stderr
    return folder


@pytest.fixture(scope="module")
def html(folder):
    return cache(lambda name: (folder / "book/_build/html" / name).read_text("utf-8"))


@pytest.fixture(scope="module")
def address(folder):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    handler = partial(Handler, directory=folder / "book/_build/html")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    program = os.environ.get("FSLIB_BROWSER") or next(filter(None, found), None)
    if not program:
        pytest.skip("needs Chromium or Chrome on the PATH, or in FSLIB_BROWSER")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def tab(browser, address):
    """A phone's screen. Any error, failed request or request to another host fails the test."""
    page, problems = browser.new_page(viewport={"width": 390, "height": 800}, base_url=address), []

    def refuse(route):
        problems.append(route.request.url)
        route.abort()

    page.route(lambda url: not url.startswith(address), refuse)
    page.on("pageerror", problems.append)
    page.on("console", lambda said: said.type == "error" and problems.append(said.text))
    page.on("response", lambda response: response.ok or problems.append(response.url))
    yield page
    page.close()
    assert problems == []


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_chapter_has_pictures_and_no_trace_of_the_machine(name, html, folder):
    text = html(f"{name}.html")
    pictures = re.findall(r'<img src="data:image/webp;base64,([^"]+)" alt="[^"]+"', text)
    assert pictures and all(base64.b64decode(p)[8:12] == b"WEBP" for p in pictures)
    assert str(folder.parent) not in text and str(PROJECT) not in text
    assert not re.search(r"Warning:|\d+%\|", text)  # the second is a progress bar


@pytest.mark.parametrize("name", PAGES)
def test_a_page_works_offline_on_a_phone(name, tab, address, html, folder):
    tab.goto(f"{name}.html")

    def each(selector, expression):
        return tab.eval_on_selector_all(selector, f"all => all.map(e => {expression})")

    assert all(each("article img", "e.naturalWidth > 0 && e.alt.length > 0"))
    for link in set(each("a[href]", "e.href")):
        if link.startswith(address):
            target, anchor = urldefrag(link.removeprefix(address))
            assert (folder / "book/_build/html" / target).is_file(), link
            assert not anchor or f'id="{unquote(anchor)}"' in html(target), link
    if each(".math", "1"):
        tab.wait_for_function("window.MathJax?.startup?.promise?.then(() => true)")
        assert all(each(".math", "e.querySelector('mjx-container') !== null"))
        assert each("mjx-merror", "e.textContent") == []
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_no_table_of_results_is_cut_off_on_a_laptop(tab):
    tab.set_viewport_size({"width": 1280, "height": 800})
    for name in CHAPTERS:
        tab.goto(f"{name}.html")
        hidden = "all => all.map(e => e.scrollWidth - e.clientWidth)"
        assert not any(tab.eval_on_selector_all("figure.fslib .scroll", hidden)), name


def test_on_a_phone_each_table_shows_its_first_result_and_keeps_its_labels(tab):
    faults = """all => all.filter(box => {
        const row = box.querySelector('tbody tr:not(.group)'), frame = box.getBoundingClientRect();
        const cut = row.querySelector('td').getBoundingClientRect().right > frame.right + 1;
        box.scrollLeft = box.scrollWidth;
        return cut || row.querySelector('th').getBoundingClientRect().left < frame.left - 1;
    }).map(box => box.innerText.slice(0, 80))"""
    for name in CHAPTERS:
        tab.goto(f"{name}.html")
        assert tab.eval_on_selector_all("figure.fslib .scroll:visible", faults) == [], name


def test_each_explorer_changes_its_picture(tab):
    moved = 0
    for name in CHAPTERS:
        tab.goto(f"{name}.html")
        for explorer in tab.locator("figure.fslib:has(input)").all():
            picture, label = explorer.locator("img:visible"), explorer.locator("output")
            seen = []
            for key in ("Home", "End"):
                explorer.locator("input").press(key)
                seen.append((picture.get_attribute("src"), label.inner_text()))
            assert all(first != last for first, last in zip(*seen, strict=True)), name
            moved += 1
    assert moved >= 5


def test_search_finds_entropy(tab):
    tab.goto("search.html?q=entropy")
    tab.locator("#search-results a[href*='03-entropy-attention']").first.click()
    assert "Entropy attention" in tab.locator("article h1").inner_text()


def test_a_failing_cell_fails_the_build_and_an_edit_survives_it(folder, tmp_path):
    shutil.copytree(folder, mine := tmp_path / "mine", ignore=shutil.ignore_patterns("_build"))
    first = mine / "notebooks" / NOTEBOOKS[0].name
    edited = first.read_text("utf-8").replace("import torch\\n", "1 / 0\\n", 1)
    first.write_text(edited, "utf-8")
    failed = build(mine)
    assert failed.returncode == 1 and f"{first.name} failed with ZeroDivisionError" in failed.stderr
    assert first.read_text("utf-8") == edited
    assert not (mine / "book" / "chapters" / NOTEBOOKS[1].name).exists()
