"""report.html in headless Chromium."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect

from underwatch._eval.sandbox.browser import chromium
from underwatch._eval.sandbox.page import strace_log
from underwatch._report.page.defanging import defanged

from .incidents import vault_with
from .runs import run


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        expect.set_options(timeout=60_000)
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a copy of the page, alone and offline. Any request, error or dialog fails the test."""
    pages, errors = [], []

    def open_page(done, **options):
        address = shutil.copyfile(done.folder / "report.html", tmp_path / "forwarded.html").as_uri()
        pages.append(page := browser.new_page(offline=True, **options))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, errors.append)
        page.on("request", lambda it: it.url == address or errors.append(it.url))
        page.goto(address)
        if done.report["calls"]["count"]:
            expect(page.locator("#rows tr").first).to_be_attached()
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


@pytest.mark.parametrize(
    ("case", "shown"),
    [
        ("scrambler", ["ransomware", "T1486", ".scrambled", "alarm"]),
        ("dropper", ["suspicious", "T1053.003", "updates[.]example:80", "unpacked-31337"]),
        ("tar", ["clean", "/tmp/backup.tar"]),
    ],
)
def test_the_verdict_comes_first_and_the_evidence_follows(request, show, case, shown):
    done = request.getfixturevalue(case)
    page = show(done)
    expect(page.locator(".verdict .word")).to_be_in_viewport()
    assert page.locator(".verdict .word").text_content() == shown[0]
    titles = [it["title"] for it in done.report["findings"]]
    assert page.locator(".behaviours b").all_text_contents() == titles
    said = page.locator(".verdict li").all_text_contents()
    assert len(said) + len(titles) == len(done.report["reasons"])
    assert set(said) <= set(done.report["reasons"])
    text = page.locator("main").text_content()
    assert [word for word in [*shown, done.report["subject"]["sha256"]] if word not in text] == []
    assert page.locator(".top tbody tr").count() == 10
    assert page.locator("#timeline .bars").first.bounding_box()["width"] > 400
    assert page.locator("#score .steps").count() == (2 if case == "scrambler" else 0)
    if folder := os.environ.get("UNDERWATCH_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{case}.png", full_page=True)


def test_the_page_leads_with_what_an_analyst_takes_away_and_has_no_empty_panel(show, dropper, tar):
    def sections(done):
        return show(done).locator("section").evaluate_all("all => all.map(it => it.id)")

    assert sections(dropper)[:3] == ["behaviour", "indicators", "network"]
    assert not {"behaviour", "network", "score", "output", "members"} & set(sections(tar))


@pytest.mark.parametrize("case", ["scrambler", "dropper", "hostile"])
def test_each_count_on_the_page_is_that_of_its_rows(request, show, case):
    page = show(request.getfixturevalue(case))

    def tile(place):
        return int(page.locator(f'.tiles a[href="#{place}"] b').text_content().replace(",", ""))

    for place, rows in {
        "behaviour": ".behaviours tbody tr",
        "indicators": ".indicators tbody tr",
        "processes": ".tree tbody tr",
        "files": ".files tbody tr",
    }.items():
        assert tile(place) == page.locator(rows).count()
    chips = page.locator("#files .chips .tag").all_text_contents()
    assert sum(int(it.split()[0]) for it in chips) == tile("files")
    expect(page.locator("#status")).to_contain_text(f"{tile('calls'):,} calls")
    assert case != "scrambler" or f"{tile('files')} files" in page.text_content(".headline")


def test_hosts_are_defanged_and_the_made_up_addresses_left_out(show, dropper):
    page = show(dropper)
    text = "".join(page.locator("header, section:not(#calls)").all_text_contents())
    assert "hxxp://updates[.]example/hello" in text and "192[.]0[.]2[.]7" in text
    assert not re.search(r"https?://|updates\.example|192\.0\.2|198\.18\.|10\.0\.2\.", text)


def test_a_url_is_defanged_even_if_nothing_parts_it_from_the_text_before():
    said = r"a\x00http://a.example/xhttps://b.examplehttp://c.example tftp://d.example"
    assert defanged({"indicators": [], "static": None, "said": said})["said"] == (
        r"a\x00hxxp://a[.]example/xhxxps://b[.]examplehxxp://c[.]example tfxp://d[.]example"
    )


def test_the_page_fits_a_phone_follows_the_dark_theme_and_prints_on_white(show, dropper):
    page = show(dropper, viewport={"width": 380, "height": 700}, color_scheme="dark")
    assert page.locator("html").bounding_box()["width"] == 380
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    for section in ("processes", "files", "calls"):
        table = page.locator(f"#{section} .scroll").first
        assert table.evaluate("it => it.scrollWidth <= it.clientWidth"), section
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_guests_markup_stays_text(show, hostile):
    page = show(hostile)
    page.fill("#search", "onerror")
    expect(page.locator("#rows tr").first).to_contain_text("<img src=x onerror=alert(1)>")
    assert page.locator("img, [onload], [onerror], h1 *, pre *").count() == 0
    assert page.locator("script:not([data-rows])").count() == 1
    assert page.locator("h1").text_content() == "<i>\\x1b[2J'\".sh"
    assert "</pre><script>alert(4)</script>\\x1b[2J" in page.locator("#output").text_content()
    assert "/tmp/{{7*7}}" in page.locator("#files").text_content()


def test_the_policy_would_stop_a_script_that_got_in(browser, tar, tmp_path):
    injected = "<script>document.title = 'owned'</script><footer>"
    html = (tar.folder / "report.html").read_text().replace("<footer>", injected)
    (tmp_path / "page.html").write_text(html)
    page = browser.new_page(offline=True)
    page.goto((tmp_path / "page.html").as_uri())
    assert page.title() == "tar: clean · underwatch"
    page.close()


def test_a_million_calls_can_be_paged_and_searched_with_few_elements(show, tmp_path):
    page = show(run("report", tmp_path / "report", strace_log(tmp_path, 1_000_000)))
    status, last = page.locator("#status"), page.locator("#rows tr").last
    expect(status).to_have_text("1,000,000 calls, on 40,000 pages")
    page.fill("#page", "40000")
    page.press("#page", "Enter")
    expect(last).to_contain_text("/srv/file-1000000.txt")
    page.fill("#search", "FILE-987654.txt")
    expect(status).to_have_text("1 of 1,000,000 calls, on 1 page")
    assert last.locator("td").first.text_content() == "987654"
    page.fill("#search", "")
    page.check("#failed")
    expect(status).to_have_text("1,000 of 1,000,000 calls, on 40 pages")
    page.click("#next")
    expect(last).to_contain_text("/srv/file-50000.txt")
    page.fill("#pid", "8")
    expect(status).to_have_text("0 of 1,000,000 calls, on 1 page")
    assert page.locator("body *").count() < 1000


@pytest.mark.parametrize("points", [2, 30, 500])
def test_an_incident_shows_each_point_and_the_last_clean_one(show, tmp_path, points):
    left = [b"/srv/<img src=x onerror=alert(1)>\x1b\xff", b"/srv/" + b"long" * 60]
    lost = [{"path": b"/srv/new.txt", "reason": "it is in no restore point"}]
    vault = vault_with(tmp_path / "vault", points, leftovers=left, losses=lost)
    done = run("report", tmp_path / "report", "--vault", vault)
    timeline = done.report["incident"]["timeline"]
    for width in (1200, 360):
        page = show(done, viewport={"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        for lane in ("changed", "damaged"):
            bars = page.locator(f".points .{lane} rect")
            assert bars.count() == sum(it[lane] > 0 for it in timeline)
        edges = "bars => bars.map(it => it.getBoundingClientRect().left)"
        marker = page.locator("line.marker").evaluate("it => it.getBoundingClientRect().left")
        assert 0 < min(bars.evaluate_all(edges)) - marker < width / points
        label = page.locator("text.marker").bounding_box()
        assert 0 < label["x"] < width - label["width"]
        if folder := os.environ.get("UNDERWATCH_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/points-{points}-{width}.png", full_page=True)
    assert "/srv/<img src=x onerror=alert(1)>\\x1b\\xff" in page.locator("#leftovers").inner_text()
    sections = page.locator("section").evaluate_all("all => all.map(it => it.id)")
    assert sections == ["subject", "points", "behaviour", "files", "lost", "leftovers"]
    assert not re.search(r"\bpid\b|None|\b0 (call|process)", page.locator("main").text_content())
