"""The exported page, in Chromium."""
import re
from pathlib import Path

import pytest
from selenium.webdriver import Keys

import export_cases as cases
from export_cases import HOSTILE, charged_report, report
from harness import program, ringside
from pages import pointed, table
from traces import TRACE
from written import MS, Written, written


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
        assert table(page) == charged_report(f"--measure={measure}")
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


def test_options_of_export(page, export):
    assert not page.find("#filter").is_displayed()
    options = "--measure=off-cpu", "--pid=10", "--from=400ms", "--to=900ms"
    page = export(*options)
    assert table(page) == charged_report(*options)
    assert page.text("#facts").startswith("400 samples of cpu-clock · 500 ms")
    assert page.text("#filter") == "Only --pid 10, 08:00:00.400 – 08:00:00.900"
    assert page.texts(".badge") == ["7 lost before the filter (1.38%)", "0 incomplete"]
    page.drag_time(0.001, 0.199)
    assert page.chips() == ["08:00:00.400 – 08:00:00.500 (100 ms)"]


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
    assert page.frame_at(2, 0.9) == "render"
    assert page.chips() == ["Showing 40.84% of the width"]
    page.travel(-1)
    assert page.frame_at(2, 0.9) == "parse"
    page.travel(1)
    page.reload()
    assert page.frame_at(2, 0.9) == "render" and page.chips()
    page.mouse(page.point(0, 0.5), "down", "up")
    assert page.frame_at(1, 0.9) == "tick" and not page.chips()


def test_inverted(page):
    page.click("[value=inverted]")
    assert [page.frame_at(*at) for at in [(1, 0.5), (2, 0.3), (2, 0.5), (3, 0.5), (4, 0.5)]] == [
        "hash", "parse", "walk", "walk", "render"]
    assert "Total 20.00%" in page.text("#tip")


def test_search(page):
    plain = page.color_at(2, 0.25), page.color_at(3, 0.6)
    page.keys("/WALK")
    assert page.text("#matches") == "0 matches · 0.00%"
    page.keys(Keys.ESCAPE, "/walk")
    assert page.text("#matches") == "1 match · 20.00%" and list(table(page)) == ["walk"]
    assert page.color_at(2, 0.25) != plain[0] and page.color_at(3, 0.6) == plain[1]
    page.keys(Keys.ESCAPE, "/", "/^(walk|hash")
    assert page.text("#matches") == "not a regular expression"
    page.keys(")$/")
    assert page.text("#matches") == "2 matches · 55.00%"
    for key, name in (Keys.ENTER, "hash"), ("n", "walk"), ("n", "hash"), ("N", "walk"):
        page.keys(key)
        assert pointed(page) == name


def test_search_steps_and_keeps_to_the_view(page):
    page.keys("/hash")
    for button, place in ("next", 1), ("next", 2), ("next", 1), ("previous", 2):
        page.click(f"#match-{button}")
        assert page.text("#matches") == f"{place} of 2 · 55.00%"
    page.mouse(page.point(2, 0.65), "down", "up")
    assert page.text("#matches") == "1 match in view · 20.00%"
    page.keys("i")
    assert page.text("#matches") == "1 match · 55.00%"
    page.keys(Keys.ESCAPE, "/[kernel]")
    assert list(table(page)) == ["write_[k]"]


def test_stepping_to_a_narrow_match_can_be_undone(export):
    written({"main;wide": 1999, "main;needle": 1})
    page = export()
    page.keys("/needle", Keys.ENTER)
    assert page.chips() == ["Showing 1.00% of the width"]
    assert (page.text("#matches"), page.frame_at(2, 0.98)) == ("1 of 1 · 0.05%", "needle")
    page.mouse(page.point(0, 0.5), "down", "up")
    assert page.frame_at(2, 0.98) == "wide" and not page.chips()


def test_process_and_thread(page):
    page.choose("#process", "server (10) · 80.00%")
    assert table(page) == report("--pid=10")
    assert page.texts("#thread option") == [
        "All threads (2)", "server (10) · 62.50%", "worker (11) · 37.50%"]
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
        "All processes (2)", "app (10) · 57.75%", "app (11) · 42.25%"]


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
    area = page.find("#callers").rect
    above = [(area["x"] + 50, area["y"] + area["height"] - 10 - 20 * row) for row in range(2)]
    for point, caller in zip(above, ["render", "main"]):
        page.mouse(point)
        assert pointed(page) == caller and "Total 20.00%" in page.text("#tip")
    page.mouse("down", "up")
    assert page.chips() == ["Callers and callees of main"]
    page.travel(-1)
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
    assert pointed(page) == "f839"


def test_keyboard_alone(page):
    def tab_to(selector):
        for _ in range(30):
            page.keys(Keys.TAB)
            if page.script("return document.activeElement.matches(arguments[0])", selector):
                return
        raise AssertionError(f"Tab does not reach {selector}")

    tab_to("#strip")
    page.keys(Keys.RIGHT, Keys.RIGHT)
    page.keys(Keys.RIGHT, holding=Keys.SHIFT)
    assert page.texts(".chip") == ["08:00:00.051 – 08:00:00.153 (102 ms)"]
    page.keys(Keys.ESCAPE)
    tab_to("#flame")
    page.keys(Keys.DOWN, Keys.DOWN, Keys.RIGHT, Keys.ENTER, Keys.DOWN, Keys.RIGHT)
    assert (pointed(page), page.texts(".chip")) == ("write_[k]", ["Zoomed to render"])
    page.keys(Keys.LEFT, "f")
    assert page.texts(".chip") == ["Callers and callees of walk"]
    page.keys(Keys.ESCAPE, Keys.DOWN, "+")
    assert page.frame_at(1, 0.95) == "main"
    page.keys(Keys.ESCAPE)
    assert page.frame_at(1, 0.9) == "tick"
    tab_to("tbody tr")
    page.keys(Keys.DOWN, Keys.ENTER)
    assert page.texts(".chip") == ["Callers and callees of parse"]
    page.keys("t", "?")
    assert page.find("#help").is_displayed() and not page.find("#functions").is_displayed()


def test_lost_and_incomplete_are_in_sight(page):
    assert page.texts(".badge") == ["7 lost (0.70%)", "50 incomplete (5.00%)"]
    marks = page.script("const strip = document.querySelector('#strip');"
                        "const row = strip.getContext('2d').getImageData(0, 20, 9999, 1).data;"
                        "return [...row.keys()].filter(at =>"
                        "    at % 4 == 3 && row[at] && row[at - 3] > 190 && row[at - 2] < 50)"
                        ".map(at => (at / 4 - 190) / (strip.width - 204))")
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
    assert page.tip_at(0.05, lane=0)[1] == shown[:1]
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


@pytest.mark.parametrize("width", [360, 480])
def test_narrow_window(export, width):
    cases.server()
    page = export(size=(width, 740))
    page.choose("#thread", "worker")
    page.script("document.querySelector('#strip').focus()")
    page.keys(*[Keys.RIGHT] * 12)
    page.find("tbody tr").send_keys(Keys.ENTER)
    for selector in "#search", "#thread", "#strip", "#flame", "#functions", ".badge", "#theme":
        area = page.find(selector).rect
        assert area["width"] > 20 and area["x"] + area["width"] <= width, selector
    assert page.script("return document.documentElement.scrollWidth") <= width
    whole = page.script("""return [...document.querySelectorAll('.chip span, #status span')]
        .filter(part => part.offsetWidth && part.scrollWidth <= part.clientWidth &&
                        part.getBoundingClientRect().bottom <= innerHeight)
        .map(part => part.textContent)""")
    assert len(page.chips()) == 3 and whole[:4] == [*page.chips(), "hash"]
    assert [text.split()[0] for text in whole[4:]] == ["Total", "Self"]


def test_marks_and_colours_have_a_key(page):
    assert page.find("#status").text.startswith("_[k] kernel")
    assert page.texts("#time-key span") == ["running", "runnable", "waiting", "incomplete", "lost"]
    page.keys("?")
    assert all(mark in page.find("#key").text for mark in ("_[j]", "_[k]", "_[a]", "_[i]", "stall"))
