"""The report in Chromium, with the network off."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from evdist import ECM, GraphClustering
from evdist.base.estimator import suggested_counts
from evdist.reporting import report
from tests.reporting.pages import HOSTILE, contents_of, make_posts

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
# Without these, Chromium itself would contact its maker.
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "is_mobile": True}

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="Chromium is absent")]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def posts():
    return make_posts().rename(columns={"secret": "<b>note"})


@pytest.fixture(scope="module")
def model(posts):
    return GraphClustering(random_state=0).fit(posts[["x", "y"]])


@pytest.fixture(scope="module")
def made(model, posts):
    names = {0: HOSTILE}
    return report(model, posts, names=names, title=HOSTILE, coordinates=posts[["x", "y"]])


@pytest.fixture
def visit(tmp_path):
    """Open some HTML as a file. The test fails on any request, dialog or error of the page."""
    troubles, path = [], tmp_path / "report.html"

    def visit(html, script="", **device):
        path.write_text(html, "utf-8")
        page = browser.new_page(offline=True, **device)
        page.add_init_script(script)
        page.on("request", lambda own: own.url != path.as_uri() and troubles.append(own.url))
        page.on("console", lambda own: own.type == "error" and troubles.append(own.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        page.frames[-1].wait_for_selector("body[data-ready]")
        return page

    # Playwright runs an event loop in this thread, which must not outlast the test.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield visit
    assert troubles == []


def pixel_of(page, row):
    box = page.locator("#map").bounding_box()
    x, y = page.evaluate("row => pixelOf(contents.x[row], contents.y[row])", row)
    return box["x"] + x, box["y"] + y


def highlighted(page):
    return sorted(page.evaluate("map.data.slice(1).flatMap(trace => trace.customdata)"))


def view_width(page):
    return np.ptp(page.evaluate("map.layout.xaxis.range"))


@pytest.mark.parametrize("webgl", [True, False])
def test_pointing_at_a_dot_shows_its_row_as_text(visit, made, webgl):
    page = visit(made.html, "" if webgl else "HTMLCanvasElement.prototype.getContext = () => null")
    page.click("#show-all")
    page.mouse.move(*pixel_of(page, 0))
    expect(page.locator("#tip dd").first).to_have_text(HOSTILE)
    expect(page.locator("#tip dt")).to_have_text(["text", "<b>note", "x", "y"])
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator(".cluster bdi").first).to_have_text(HOSTILE)
    assert HOSTILE in page.locator("#map-names span").all_text_contents()
    assert page.title() == HOSTILE
    assert page.locator("img, b:text-is('bold')").count() == 0
    page.mouse.move(*pixel_of(page, 1))
    expect(page.locator("#tip")).to_contain_text("n1x")
    page.mouse.move(5, pixel_of(page, 1)[1])
    expect(page.locator("#tip")).to_be_hidden()


def test_search_levels_and_zoom(visit, made, model, posts):
    page = visit(made.html)
    page.fill("#search", "CAFE rome")
    expect(page.locator("#list")).to_contain_text("150 of the 600 rows")
    assert highlighted(page) == np.flatnonzero(posts["text"].str.contains("café")).tolist()
    page.get_by_text("Show more (50 left)").click()
    expect(page.locator("#list > .row")).to_have_count(150)
    page.fill("#search", "</script>")
    expect(page.locator("#list > .row dd").first).to_have_text(HOSTILE)
    page.fill("#search", "")

    counts = suggested_counts(model)
    assert len(counts) > 1
    for count in counts:
        page.locator("#levels").get_by_text(f"{count} clusters", exact=True).click()
        expect(page.locator("#totals")).to_contain_text(f"600 rows in {count} clusters")
        level, whole = model.cut(count), view_width(page)
        expect(page.locator(".cluster")).to_have_count(len(level.partition_.summary()))
        page.locator(".cluster > summary").first.click()
        expect(page.locator(".cluster[open] .row")).to_have_count(3)
        largest = np.bincount(level.labels_[level.labels_ >= 0]).argmax()
        assert highlighted(page) == np.flatnonzero(level.labels_ == largest).tolist()
        assert view_width(page) < whole
        page.click("#show-all")

    whole = view_width(page)
    page.click("#zoom-in")
    assert view_width(page) == pytest.approx(whole / 2)
    page.mouse.move(400, 300)
    page.mouse.wheel(0, -300)
    narrower = "width => map.layout.xaxis.range[1] - map.layout.xaxis.range[0] < width"
    page.wait_for_function(narrower, arg=0.49 * whole)


def test_the_first_view_leaves_out_a_stray_row_and_that_of_the_outliers_has_it(visit, model, posts):
    places = posts[["x", "y"]].to_numpy(copy=True)
    places[0] = 1000
    page = visit(report(model, posts, coordinates=places).html)
    width = page.locator("#map").bounding_box()["width"]
    assert pixel_of(page, 0)[0] > width
    page.locator("#tabs").get_by_text("Outliers").click()
    assert pixel_of(page, 0)[0] < width


def test_on_a_phone_a_tap_shows_a_row_and_the_lists_fit(visit, posts):
    model = ECM(4, random_state=0).fit(posts[["x", "y"]])
    html = report(model, posts, coordinates=posts[["x", "y"]]).html
    page, [level] = visit(html, **PHONE), contents_of(html)["levels"]
    page.tap("#show-all")
    page.touchscreen.tap(*pixel_of(page, 1))
    expect(page.locator("#tip")).to_contain_text("n1x")
    for tab, rows in {"Ambiguous": level["ambiguous"], "Outliers": level["outliers"]}.items():
        page.locator("#tabs").get_by_text(tab).tap()
        assert rows
        expect(page.locator("#list .verdict")).to_contain_text([f"row {row} ·" for row in rows])
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_it_works_in_a_notebooks_frame(visit, made):
    frame = visit(f'<meta charset="utf-8">{made._repr_html_()}').frames[-1]
    expect(frame.locator("h1")).to_have_text(HOSTILE)
    frame.fill("#search", "n7x")
    expect(frame.locator("#list")).to_contain_text("1 of the 600 rows")


def test_search_finds_the_start_of_a_greek_word_in_capitals(visit, model, posts):
    table = posts.assign(text=np.where(posts.index == 7, "φυσική", "other"))
    page = visit(report(model, table, coordinates=posts[["x", "y"]]).html)
    page.fill("#search", "ΦΥΣ")
    expect(page.locator("#list")).to_contain_text("Found: 1 of the 600 rows")
