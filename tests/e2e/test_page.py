"""The exported page, in Chromium."""
import random
import re
from pathlib import Path

import pytest
from selenium.webdriver import Keys

import diff_cases
import export_cases as cases
from browser import Page, chromium
from export_cases import HOSTILE, report
from harness import program, ringside
from traces import TRACE
from written import MS, Written


@pytest.fixture(scope="module")
def driver():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(driver):
    """Opens a file. Afterwards it must have raised nothing, and asked for nothing but itself."""
    pages = []

    def check():
        for page in pages[-1:]:
            assert page.problems() == []
            assert {url.partition("#")[0] for url in page.requests()} - {"data:,"} == {page.url}

    def open_page(path="page.html", **window):
        check()
        pages.append(Page(driver, path, **window))
        return pages[-1]

    yield open_page
    check()


@pytest.fixture
def export(visit):
    def export_and_visit(*options, **window):
        ringside("export", "-o", "page.html", *options)
        return visit(**window)

    return export_and_visit


@pytest.fixture
def page(export):
    cases.server()
    return export()


def table(page):
    return {name: (own, total) for own, total, name, _ in page.rows()}


def pointed(page):
    return page.text("#status .name")


def test_a_real_program_in_one_step(visit):
    result = ringside("record", "-o", "page.html", program(), 300)
    page = visit()
    assert page.text("#total").endswith(re.search(r"[\d,]+ samples", result.stderr)[0])
    assert page.rows()[0][2:] == ["crunch", "app"]
    assert page.frame_at(1, 0.1) == "_start"


def test_each_measure_equals_report(page):
    totals = {"off-cpu": "1.10 s", "wall": "2.21 s", "cpu": "1.00 s · 1,000 samples"}
    for measure, total in totals.items():
        page.click(f"#measure [value={measure}]")
        assert page.text("#total") == total
        assert table(page) == report(f"--measure={measure}")
    assert list(table(page))[0] == "hash"


def test_a_choice_of_each_event(export):
    cases.two_events()
    page = export()
    assert page.text("#total") == "100 ms · 100 samples"
    assert "100 samples of cpu-clock · 40 samples of page-faults" in page.text("#facts")
    totals = {"page-faults": "2,000 page-faults · 40 samples", "wall": "200 ms",
              "off-cpu": "80.0 ms", "cpu": "100 ms · 100 samples"}
    for measure, total in totals.items():
        page.click(f"#measure [value={measure}]")
        assert page.text("#total") == total
        assert table(page) == report(f"--measure={measure}")
    assert export("--measure=page-faults").text("#total") == totals["page-faults"]


def test_options_of_export(export):
    cases.server()
    options = "--measure=off-cpu", "--pid=10", "--from=400ms", "--to=900ms"
    page = export(*options)
    assert table(page) == report(*options)
    page.drag_time(0.001, 0.199)
    assert page.texts(".chip") == ["0.400 – 0.500 s"]


def test_click_zooms(page):
    assert [page.frame_at(2, across) for across in (0.25, 0.65, 0.9)] == ["parse", "render", None]
    page.mouse(page.point(2, 0.65), "down", "up")
    assert page.texts(".chip") == ["Zoomed to render"]
    assert [page.frame_at(3, x) for x in (0.02, 0.64, 0.7)] == ["walk", "walk", "write_[k]"]
    assert page.texts("#tip span")[1:] == [
        "[kernel]", "Total 10.00% · 100 ms · 100 samples", "Self 10.00% · 100 ms · 100 samples"]
    page.mouse(page.point(0, 0.5), "down", "up")
    assert page.frame_at(2, 0.25) == "parse" and not page.texts(".chip")


def test_wheel_zooms_and_dragging_pans(page):
    for _ in range(3):
        page.control_wheel(page.point(1, 0.001), -100)
    assert page.frame_at(2, 0.98) == "parse"
    page.mouse(page.point(1, 0.95), "down", page.point(1, 0.15), "up")
    assert page.frame_at(2, 0.9) == "render" and not page.texts(".chip")


def test_inverted(page):
    page.click("[value=inverted]")
    assert [page.frame_at(*at) for at in [(1, 0.5), (2, 0.3), (2, 0.5), (3, 0.5), (4, 0.5)]] == [
        "hash", "parse", "walk", "walk", "render"]
    assert "Total 20.00%" in page.text("#tip")


def test_search(page):
    plain = page.color_at(2, 0.25), page.color_at(3, 0.6)
    page.keys("/WALK")
    assert page.text("#matches") == "0 functions · 0.00%"
    page.keys(Keys.ESCAPE, "/walk")
    assert page.text("#matches") == "1 function · 20.00%" and list(table(page)) == ["walk"]
    assert page.color_at(2, 0.25) != plain[0] and page.color_at(3, 0.6) == plain[1]
    page.keys(Keys.ESCAPE, "/", "/^(walk|hash")
    assert page.text("#matches") == "not a regular expression"
    page.keys(")$/")
    assert page.text("#matches") == "2 functions · 55.00%"
    for key, name in (Keys.ENTER, "hash"), ("n", "walk"), ("n", "hash"), ("N", "walk"):
        page.keys(key)
        assert pointed(page) == name


def test_drag_selects_a_range(page):
    page.drag_time(0.75, 0.3)
    start, end = re.fullmatch(r"([\d.]+) – ([\d.]+) s", page.text(".chip")).groups()
    assert (float(start), float(end)) == pytest.approx((0.3, 0.75), abs=0.003)
    for key, measure in ("2", "off-cpu"), ("1", "cpu"):
        page.keys(key)
        assert table(page) == report(f"--from={start}", f"--to={end}", f"--measure={measure}")
    page.drag_time(0.75, 0.9)
    assert re.fullmatch(rf"{start} – 0\.(899|90\d) s", page.text(".chip"))
    page.drag_time(0.1, 0.1)
    assert table(page) == report()


def test_process_and_thread(page):
    page.choose("#process", "server (10) · 80.00%")
    assert table(page) == report("--pid=10")
    assert page.texts("#thread option") == [
        "All threads (2)", "server (10) · 50.00%", "worker (11) · 30.00%"]
    page.choose("#thread", "worker")
    assert table(page) == report("--thread=11")
    page.drag_time(0.1, 0.2)
    assert page.find("#empty").is_displayed() and not page.rows()


def test_containers(page, export):
    assert not page.find("#container").is_displayed()
    cases.pods()
    page = export()
    assert page.texts("#container option") == [
        "All containers (4)", "shop/cache-0/redis (a1a1a1a1a1a1) · 71.00%",
        "shop/cache-0/proxy (b2b2b2b2b2b2) · 20.00%", "test/cache-0/proxy (d4d4d4d4d4d4) · 5.00%",
        "c3c3c3c3c3c3 · 4.00%"]
    page.choose("#container", "shop/cache-0/redis")
    assert table(page) == report("--container=redis")
    assert page.texts("#process option") == [
        "All processes (2)", "app (10) · 41.00%", "app (11) · 30.00%"]


def test_a_process_that_changes_container_is_one_choice(export):
    trace = Written()
    for name, samples in ("web", 10), ("db", 30):
        trace.event("process", pid=10, cgroup=f"/docker/{name[-2] * 64}", container_name=name)
        trace.sample(f"in_{name}", samples)
    trace.save()
    page = export()
    assert page.texts("#process option") == ["All processes (1)", "app (10) · 100.00%"]
    assert page.texts("#thread option") == ["All threads (1)", "app (10) · 100.00%"]
    page.choose("#container", "db")
    page.choose("#thread", "app")
    assert table(page) == report("--container=db", "--thread=10")


def test_settings_that_change(export):
    trace = Written(recording="web", frequency=1000).sample("before", 100)
    trace.change(frequency=500, off_cpu=True).sample("during", 100, weight=2 * MS)
    trace.wait("sleep", running=60, blocked=40).change(event="cycles").sample("other", 56).save()
    page = export()
    assert page.text("#facts") == "200 samples of cpu-clock · 256 ms · 2 changes of settings"
    assert [("waits" in text, "cycles (56" in text) for text in page.texts("#warnings li")] == [
        (True, False), (False, True)]
    for measure in "cpu", "wall":
        page.click(f"#measure [value={measure}]")
        assert table(page) == report(f"--measure={measure}")


def test_a_renamed_thread_is_one_choice(export):
    made = cases.Made()
    for time, name in (0, "young"), (10, "old"):
        made.name(10, 10, name, time)
        made.run(time, 10, name)
    made.finish(20)
    page = export()
    page.choose("#thread", "old (10) · 100.00%")
    assert set(table(page)) == {"young", "old"}


def test_table_sorts_and_shows_one_function(page):
    page.click("th:nth-child(2) button")
    assert list(table(page))[:3] == ["main", "hash", "parse"]
    page.click("th.name button")
    assert list(table(page)) == sorted(report())
    page.click("th.name button")
    assert list(table(page)) == sorted(report(), reverse=True)
    page.click(f"tbody tr:nth-child({list(table(page)).index('walk') + 1})")
    assert [page.frame_at(depth, 0.5) for depth in range(4)] == ["walk", "walk", "hash", None]
    page.keys("i")
    assert page.texts(".chip") == ["Callers of walk"]
    assert [page.frame_at(depth, 0.5) for depth in range(4)] == ["walk", "render", "main", None]


def test_many_functions_and_a_deep_stack(export):
    made = cases.Made()
    made.run(0, 5, [f"f{depth}" for depth in range(1000)])
    made.finish(5)
    page = export()
    page.keys("/f999", Keys.ENTER)
    assert pointed(page) == "f999" and page.find("#scroller").get_property("scrollTop") > 19000
    page.drag_time(0, 0.5)
    assert page.texts(".chip") and page.find("#scroller").get_property("scrollTop") > 19000
    page.keys(Keys.ESCAPE)
    page.script("document.querySelector('tbody tr').focus()")
    page.keys(Keys.PAGE_DOWN * 8)
    assert pointed(page) == "f159"


def test_keyboard_alone(page):
    def tab_to(selector):
        for _ in range(20):
            page.keys(Keys.TAB)
            if page.script("return document.activeElement.matches(arguments[0])", selector):
                return
        raise AssertionError(f"Tab does not reach {selector}")

    tab_to("#strip")
    page.keys(Keys.RIGHT, Keys.RIGHT)
    page.keys(Keys.RIGHT, holding=Keys.SHIFT)
    assert page.texts(".chip") == ["0.051 – 0.153 s"]
    page.keys(Keys.ESCAPE)
    tab_to("#flame")
    page.keys(Keys.DOWN, Keys.DOWN, Keys.RIGHT, Keys.ENTER, Keys.DOWN, Keys.RIGHT)
    assert (pointed(page), page.texts(".chip")) == ("write_[k]", ["Zoomed to render"])
    page.keys(Keys.LEFT, "f")
    assert page.texts(".chip") == ["Callees of walk"]
    page.keys(Keys.ESCAPE, Keys.DOWN, "+")
    assert page.frame_at(1, 0.95) == "main"
    page.keys(Keys.ESCAPE)
    assert page.frame_at(1, 0.9) == "tick"
    tab_to("tbody tr")
    page.keys(Keys.DOWN, Keys.ENTER)
    assert page.texts(".chip") == ["Callees of parse"]
    page.keys("t", "?")
    assert page.find("#help").is_displayed() and not page.find("#functions").is_displayed()


def test_the_address_keeps_the_view(page):
    page.keys("3", "i", Keys.DOWN, Keys.ENTER, "/ha")
    page.drag_time(0.1, 0.9)
    view = page.texts(".chip"), page.rows(), page.text("#total")
    assert len(view[0]) == 2
    page.driver.refresh()
    page.wait()
    assert (page.texts(".chip"), page.rows(), page.text("#total")) == view
    page.driver.get("about:blank")
    page.driver.get(f"{page.url}#measure=9&thread=99&range=9-1&focus=99&zoom=x-77&mix=2")
    page.wait()
    assert table(page) == report() and not page.texts(".chip")


def test_lost_and_incomplete_are_in_sight(page):
    assert page.texts(".badge") == ["7 lost (0.70%)", "50 incomplete (5.00%)"]
    marks = page.script("const strip = document.querySelector('#strip');"
                        "const row = strip.getContext('2d').getImageData(0, 3, 9999, 1).data;"
                        "return [...row.keys()].filter(at => at % 4 == 3 && row[at])"
                        ".map(at => (at / 4 - 14) / (strip.width - 28))")
    assert marks and marks == pytest.approx([0.6] * len(marks), abs=0.005)
    page.click(".badge.incomplete")
    assert list(table(page)) == ["[incomplete: no unwind data]"]


def test_empty_and_cut_short(export):
    cases.Made().finish(10)
    Path(TRACE).write_bytes(Path(TRACE).read_bytes()[:-20])
    page = export()
    page.keys("2", "i", Keys.DOWN, Keys.ENTER, "/x", Keys.ENTER)
    assert "raise -F" in page.find("#empty").text and "not closed" in page.find("#warnings").text
    assert not page.find("[value=off-cpu]").is_enabled()


def test_hostile_names(export):
    cases.hostile()
    page = export("--arguments")
    shown = list(HOSTILE.values())
    assert list(table(page)) == shown
    assert [page.frame_at(1, (index + 0.5) / len(shown)) for index in range(len(shown))] == shown
    assert page.text("#title") == " ".join(shown)
    assert [text.rpartition(" (")[0] for text in page.texts("#thread option")[1:]] == shown
    page.mouse(page.point(1, 0.01), "down", "up")
    assert page.texts(".chip") == [f"Zoomed to {shown[0]}"]
    assert page.script("return window.hacked") is None
    assert (len(page.texts("img")), len(page.texts("script"))) == (0, 2)


def test_light_and_dark(export):
    def brightness(page):
        colour = page.find("body").value_of_css_property("background-color")
        return int(re.search(r"\d+", colour)[0]), max(page.color_at(1, 0.5)[:3])

    cases.server()
    assert min(brightness(export())) > 200
    page = export(dark=True)
    assert max(brightness(page)) < 140
    page.keys("d")
    assert min(brightness(page)) > 200


def test_narrow_window(export):
    cases.hostile()
    page = export(size=(360, 740))
    for selector in "#search", "#thread", "#strip", "#flame", "#functions", ".badge", "#theme":
        area = page.find(selector).rect
        assert area["width"] > 20 and area["x"] + area["width"] <= 360, selector
        assert area["height"] > 20 and area["y"] + area["height"] <= 740, selector
    assert page.script("return document.documentElement.scrollWidth") == 360
    assert page.frame_at(1, 0.5) == list(HOSTILE.values())[4]


def test_comparison(visit):
    """The second trace is twice as long. `steady` keeps its share, and `wobbly` nearly does."""
    sides = {"before": dict(steady=400, slower=100, faster=250, gone=150, wobbly=100),
             "after": dict(steady=800, slower=700, faster=180, new=100, wobbly=220)}
    for side, counts in sides.items():
        made = cases.Made(f"./{side}", module=f"/opt/{side}")
        for name, count in counts.items():
            made.run(0, count, f"main;{name}")
        made.finish(1000, side)
    ringside("diff", "before", "after", "-o", "page.html")
    page = visit()
    assert page.text("#title") == "./before → ./after"
    assert [(row[4], row[0], row[2], row[3]) for row in page.rows()[:5]] == [
        ("slower", "+25.00", "10.00%", "35.00%"), ("faster", "−16.00", "25.00%", "9.00%"),
        ("gone", "−15.00", "15.00%", "0.00%"), ("new", "+5.00", "0.00%", "5.00%"),
        ("wobbly", "+1.00", "10.00%", "11.00%")]

    def colour(across):
        red, _, blue, _ = page.color_at(2, across)
        return "red" if red > blue + 20 else "blue" if blue > red + 20 else "grey"

    assert [(colour(x), page.frame_at(2, x)) for x in (0.2, 0.5, 0.7, 0.85, 0.93, 0.99)] == [
        ("grey", "steady"), ("red", "slower"), ("blue", "faster"), ("grey", "wobbly"),
        ("blue", "gone"), ("red", "new")]
    page.frame_at(2, 0.85)
    assert "10.00% → 11.00% (+1.00 points, within noise)" in page.text("#tip")
    for widths, second in ("before", "faster"), ("after", "slower"):
        page.click(f"[value={widths}]")
        assert page.frame_at(2, 0.5) == second


@pytest.mark.parametrize("options", [[], ["--shares"], ["--absolute"], ["--measure=wall"],
                                     ["--measure=wall", "--shares"], ["--measure=off-cpu"]])
def test_the_comparison_agrees_with_the_table(visit, options):
    """Changes of every size, in samples of unequal weights, of two builds with unnamed frames."""
    chance = random.Random(1)
    for path, spread in ("a", 1), ("b", 2.5):
        trace = diff_cases.Run(build=path, off_cpu=True)
        for number in range(90):
            stack = f"main;group{number % 6};" + (
                f"f{number}" if number % 10 else f"lib+0x{chance.randrange(999)}")
            trace.sample(stack, round((5 + 2 * number) * spread ** chance.uniform(-1, 1)))
            trace.sample(stack, int(chance.random() < 0.1), weight=100 * MS)
            if number % 3 == 0:
                blocked = round(20 * spread ** chance.random())
                trace.idle(300).wait(stack, running=200, blocked=blocked)
        trace.sample("main;group0;slower", round(300 * spread ** 2)).save(path)
    ringside("diff", "a", "b", "-o", "page.html", *options)
    page = visit()
    cells = page.script("return [...document.querySelectorAll('tbody tr')].map(row =>"
                        " [...row.cells].map(cell => [cell.textContent, cell.classList[1]]))")
    verdicts = {"more": "grew", "less": "shrank", "faint": "noise"}
    for column, order in enumerate([[], ["--total"]]):
        rows = {name: row.split() for name, row in diff_cases.rows(*options, *order).items()}
        shown = {row[4][0]: row[column] for row in cells if row[4][0] in rows}
        assert {name: verdicts[way] for name, (_, way) in shown.items()} == {
            name: row[3] for name, row in rows.items()}
        assert {"noise", "grew"} <= {row[3] for row in rows.values()}
        for name, (change, _) in shown.items():
            assert float(change.replace("−", "-")) == pytest.approx(float(rows[name][2]), abs=0.011)
    for across in 0.1, 0.5, 0.9:
        name = page.frame_at(2, across)
        assert ("within noise" in page.texts("#tip span")[2]) == (rows[name][3] == "noise")
